"""Runs the workflow's hooks and exports off the loop."""

from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, SUCCEEDED, State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.clock import Clock, Task
from walkaway.submitter.effects.ports import Host
from walkaway.submitter.planning.inputs import RoundInputs

PROGRESS_GAP_MIN_S = 10.0
PROGRESS_GAP_RATIO = 20  # To the time that the last export took, which keeps its cost to a twentieth.


class HookRunner:
    def __init__(self, host: Host, clock: Clock) -> None:
        self._host = host
        self._clock = clock
        self._hook: Task[ev.HookEnded] | None = None
        self._export: Task[None] | None = None
        self._exported_progress = 0
        self._export_due_s = clock.monotonic() + PROGRESS_GAP_MIN_S

    @property
    def busy(self) -> bool:
        return self._hook is not None

    @property
    def exporting(self) -> bool:
        return self._export is not None and not self._export.done

    def collect(self, inputs: RoundInputs) -> None:
        if self._hook is not None and self._hook.done:
            ended, self._hook = self._hook.result(), None
            # The scheduler's SIGTERM may have reached the hook too, and then its exit code says nothing.
            if not self._host.terminated or ended.hook == "notify":
                inputs.hook_ended = ended
        inputs.hook_busy = self.busy
        inputs.exporting = self.exporting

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
