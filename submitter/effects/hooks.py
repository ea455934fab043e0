"""Runs the workflow's hooks and exports off the loop."""

from walkaway.eventstore.fold.blocks import idle_revisions
from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, SUCCEEDED, UNMATERIALIZED, State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.clock import Clock, Task
from walkaway.submitter.effects.ports import Host
from walkaway.submitter.planning.inputs import RoundInputs

PROGRESS_GAP_MIN_S = 10.0
PROGRESS_GAP_RATIO = 20  # To the time that the last export took, which keeps its cost to a twentieth.
CACHED_JOBS_MIN = 20_000  # With fewer jobs than this, queries are quick without the cache.


class HookRunner:
    def __init__(self, host: Host, clock: Clock) -> None:
        self._host = host
        self._clock = clock
        self._hook: Task[ev.HookEnded] | None = None
        self._export: Task[None] | None = None
        self._exported_progress = 0
        self._export_due_s = clock.monotonic() + PROGRESS_GAP_MIN_S
        self._caching: Task[None] | None = None
        self._cached: dict[int, int] = {}  # The revision of each block when the cache was last filled.
        self._cache_due_s = self._export_due_s

    @property
    def busy(self) -> bool:
        return self._hook is not None

    @property
    def exporting(self) -> bool:
        return self._export is not None and not self._export.done

    @property
    def caching(self) -> bool:
        return self._caching is not None and not self._caching.done

    def collect(self, state: State, inputs: RoundInputs) -> None:
        if self._hook is not None and self._hook.done:
            ended, self._hook = self._hook.result(), None
            # The scheduler's SIGTERM may have reached the hook too, and then its exit code says nothing.
            if not self._host.terminated or ended.hook == "notify":
                inputs.hook_ended = ended
        inputs.hook_busy = self.busy
        # Jobs may have ended while the cache was being filled, and the closing hooks wait for those too.
        must_cache = state.closing is not None and not inputs.terminated and self._is_cache_behind(state)
        inputs.exporting = self.exporting or self.caching or must_cache

    def start(self, state: State, started: ev.HookStarted) -> None:
        settings = state.settings
        env = {
            "WALKAWAY_HOOK": state.workflow,
            "WALKAWAY_NAME": settings.name,
            "WALKAWAY_STATE": state.closing or ("paused" if state.paused else "running"),
            "WALKAWAY_REASON": f"{state.paused.cause}: {state.paused.detail}".strip(": ")
            if state.paused
            else "",
            "WALKAWAY_TOTAL": str(state.total),
            "WALKAWAY_SUCCEEDED": str(state.counts[SUCCEEDED]),
            "WALKAWAY_FAILED": str(state.counts[FAILED]),
            "WALKAWAY_CANCELED": str(state.count(CANCELED, DROPPED)),
            "WALKAWAY_UNFINISHED": str(state.unfinished),
        }

        def run() -> ev.HookEnded:
            code, tail = self._host.run_hook(started.hook, started.run, settings, env)
            return ev.HookEnded(started.hook, started.run, code, tail if code else "")

        self._hook = self._clock.background(run)

    def export_progress(self, state: State) -> None:
        settings, began_s = state.settings, self._clock.monotonic()
        if not settings.exports.progress or self.exporting or began_s < self._export_due_s:
            return
        if state.progress == self._exported_progress or state.closing or state.finished:
            return
        self._exported_progress = state.progress

        def run() -> None:
            self._host.run_hook("progress", 0, settings, {})
            now_s = self._clock.monotonic()
            self._export_due_s = now_s + max(PROGRESS_GAP_MIN_S, PROGRESS_GAP_RATIO * (now_s - began_s))

        self._export = self._clock.background(run)

    def fill_query_cache(self, state: State) -> None:
        """Now and then, and as the workflow closes. It takes a process of its own, which frees its memory."""
        began_s = self._clock.monotonic()
        if self.caching or state.finished or (began_s < self._cache_due_s and not state.closing):
            return
        self._cache_due_s = began_s + PROGRESS_GAP_MIN_S
        if not self._is_cache_behind(state):
            return
        settings, self._cached = state.settings, idle_revisions(state)

        def run() -> None:
            self._host.run_hook("cache", 0, settings, {})
            now_s = self._clock.monotonic()
            self._cache_due_s = now_s + max(PROGRESS_GAP_MIN_S, PROGRESS_GAP_RATIO * (now_s - began_s))

        self._caching = self._clock.background(run)

    def _is_cache_behind(self, state: State) -> bool:
        if state.finished or state.canceled:  # The user's `cancel` would wait for it.
            return False
        if state.total - state.count(UNMATERIALIZED, DROPPED) < CACHED_JOBS_MIN:
            return False
        return not idle_revisions(state).items() <= self._cached.items()
