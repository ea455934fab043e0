"""The lease holder's loop: read, plan, commit, then act."""

import contextlib
import logging
import math
from functools import partial

from msgspec import Struct

from walkaway.eventstore.fold.control import apply, close_commit
from walkaway.eventstore.fold.state import IndexChanges, State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit, missing_file
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.history.reader import History
from walkaway.schedulers.base import Scheduler
from walkaway.submitter.effects.hooks import HookRunner
from walkaway.submitter.effects.packer import Packer, PackSizes
from walkaway.submitter.effects.ports import Host
from walkaway.submitter.effects.scheduler_calls import SchedulerCalls
from walkaway.submitter.lease import note_of, settings_to_repeat
from walkaway.submitter.planning.fleet.reconcile import awaited_verdicts
from walkaway.submitter.planning.index.job_index import JobIndex
from walkaway.submitter.planning.index.reach import REACH_FILE
from walkaway.submitter.planning.inputs import LeaseMemory, RoundInputs
from walkaway.submitter.planning.instructions import (
    Plan,
    PlanAgain,
    PollQueue,
    RunHook,
    SealRunner,
    Stay,
    StopHook,
    SubmitOrder,
)
from walkaway.submitter.planning.planner import plan
from walkaway.submitter.planning.policy import REACH_SAVE_GAP_S
from walkaway.submitter.step_down import StepDownPolicy, calls_follow

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 3
ROUNDS_PER_FULL_SEARCH = 60
COMMAND_POLL_S = 0.2


class SubmitterLocation(Struct, frozen=True):
    """Where a submitter runs: beside a runner, or in a user's command if `runner` is None."""

    runner: str | None = None
    scheduler_id: str | None = None
    left_s: float | None = None
    on_compute_node: bool = False


class LeaseLostError(Exception):
    """Another submitter has the lease."""


class Submitter:
    def __init__(
        self,
        history: History,
        host: Host,
        scheduler: Scheduler,
        location: SubmitterLocation,
        sizes: PackSizes,
    ) -> None:
        self.history = history
        self.state: State = history.state
        self._store = history.store
        self._clock = history.store.clock
        self._host = host
        self._location = location
        self._capabilities = scheduler.capabilities
        self._jobs = JobIndex(self.state, self._store.read_job_file)
        self._memory = LeaseMemory()
        self._scheduler_calls = SchedulerCalls(
            scheduler, self._clock, host, history.control.make_durable, location.scheduler_id
        )
        self._step_down = StepDownPolicy(self._scheduler_calls, self._clock)
        self._hooks = HookRunner(host, self._clock)
        self._packer = Packer(history, sizes)
        self._epoch = (self.state.lease.acquired.epoch if self.state.lease else 0) + 1
        self._rounds = 0
        self._must_stay = True
        self._healthy_clock_s = 0.0
        self._read_s = self._committed_s = self._reach_due_s = self._clock.monotonic()

    def run(self, reason: str) -> bool:
        """Take the lease, and hold it until stepping down. False if another submitter took it."""
        try:
            return self._hold_lease(reason)
        finally:
            self._packer.wait_for_step()

    def _hold_lease(self, reason: str) -> bool:
        try:
            self.acquire(reason)
            while not self.step():
                pass
        except (LeaseLostError, PackedAwayError):
            return False
        finally:
            self._host.stop_hooks()
        with contextlib.suppress(OSError):
            self.history.control.make_durable()
        self._scheduler_calls.cancel_own(self.state)
        return True

    def acquire(self, reason: str) -> None:
        location, state = self._location, self.state
        state.time = self._clock.now()
        ends_at = None if location.left_s is None else state.time + location.left_s
        acquired = ev.LeaseAcquired(
            self._epoch,
            self._host.process,
            reason,
            location.runner,
            location.scheduler_id,
            ends_at,
            self._store.features,
        )
        apply(state, acquired)
        self._commit([acquired], {}, len(self.history.unpacked))
        state.index_changes, self._memory.acquired_at = IndexChanges(), state.position

    def step(self) -> bool:
        """One round. Returns whether the lease was released."""
        state, began_s = self.state, self._clock.monotonic()
        inputs = self._read()
        packing_event = self._packer.collect()
        mark = len(self.history.unpacked)
        state.time = self._clock.now()
        cut = self.history.fold_tails()
        inputs.runners_with_new_commits = list(cut)
        inputs.packing = not inputs.terminated and (self._packer.busy or self._packer.is_due())

        decided = plan(state, self._jobs, self._memory, inputs)
        if packing_event is not None:
            self._add_event(decided, packing_event)
        leaving = self._step_down.is_due(state, inputs, decided, knows_queue=self._memory.queue is not None)
        if leaving:
            self._add_event(decided, ev.LeaseReleased("terminated" if inputs.terminated else "done"))

        has_news = decided.events or cut or self._must_stay != decided.has(Stay)
        self._must_stay = decided.has(Stay)
        if has_news or began_s - self._committed_s >= state.lease_duration_s / RENEWALS_PER_LEASE:
            self._store_chunks(decided)
            self._commit(decided.events, cut, mark)
            has_time = not inputs.stepping_down or bool(state.closing)
            self._packer.step(may_start=has_time and not inputs.terminated)
        elif state.closing and inputs.packing and not self._packer.busy:
            self._committed_s = -math.inf  # A pack starts only from a commit.
            decided.instructions.append(PlanAgain())
        if inputs.stepping_down or state.closing or began_s >= self._reach_due_s:
            self._save_reach()
        if not leaving:
            self._act(decided, inputs)
            self._rest(decided, inputs, began_s)
        return leaving

    def _add_event(self, decided: Plan, event: ev.ControlEvent) -> None:
        apply(self.state, event)
        decided.events.append(event)

    def _read(self) -> RoundInputs:
        state, host, location = self.state, self._host, self._location
        chained = state.settings.limits.chain is not None and self._capabilities.has_queue
        inputs = RoundInputs(
            capabilities=self._capabilities,
            output=self._store.layout.root,
            features=self._store.features,
            own_runner=location.runner,
            own_scheduler_id=location.scheduler_id,
            on_compute_node=location.on_compute_node,
            may_submit=not host.terminated and not (chained and location.on_compute_node),
            stepping_down=host.retiring,
            terminated=host.terminated,
        )
        self._scheduler_calls.collect(inputs)
        self._hooks.collect(state, inputs)
        self._read_streams(sure=self._rounds == 0 or inputs.stepping_down)
        inputs.healthy_clock_s = self._healthy_clock_s
        inputs.ended_processes = [
            runner.id
            for runner in state.runners.values()
            if runner.id not in self._memory.dead
            and (runner.sealed is None or not runner.sealed.by_runner)
            and host.is_gone(runner.joined.process)
            and host.end_leftovers(runner.id)
        ]
        return inputs

    def _read_streams(self, *, sure: bool) -> None:
        state, history = self.state, self.history
        try:
            history.discover(everywhere=self._rounds % ROUNDS_PER_FULL_SEARCH == 0 or bool(state.requests))
            history.read_tails(sure=sure)
            while commit := history.control.poll(sure=history.is_behind_runners()):
                self._fold_request(commit)
        except OSError as error:
            log.warning("reading the output folder failed and will be tried again: %s", error)
        else:
            if history.is_behind_runners():
                raise missing_file(history.control.path(state.position + 1))
            # Time in which we could not read, or did not run, is no evidence against any runner.
            longest_s = 2 * state.settings.timing.poll_s + 5
            self._healthy_clock_s += min(self._clock.monotonic() - self._read_s, longest_s)
            self._rounds += 1
        self._read_s = self._clock.monotonic()

    def _fold_request(self, commit: Commit) -> None:
        if commit.header.epoch:
            raise LeaseLostError
        self.history.fold_control(commit)

    def _commit(self, events: list[ev.ControlEvent], cut: dict[str, int], mark: int) -> None:
        """The events are folded already. `mark` is where this commit's cut starts in `history.unpacked`."""
        state, history, control = self.state, self.history, self.history.control
        self._committed_s = self._clock.monotonic()
        while True:
            packs = any(isinstance(event, ev.Packed) for event in events)
            note = note_of(
                state, control.position + 1 if packs else state.base, self._must_stay, self._packer.error
            )
            writer = f"{self._host.process.host}:{self._host.process.pid}"
            in_force = settings_to_repeat(state, events)
            draft = control.draft(
                events, writer, state.time, note=note, epoch=self._epoch, cut=cut, in_force=in_force
            )
            self._store.with_retries(control.check_head_unchanged)
            winner = self._store.with_retries(partial(control.append, draft))
            if winner is draft:
                break
            # A request changes nothing until it is applied, so what was decided still stands after it.
            rival: Commit | None = winner
            while rival is not None:
                self._fold_request(rival)
                history.unpacked.insert(mark, history.unpacked.pop())
                mark += 1
                rival = self._store.with_retries(lambda: control.poll(sure=True))
        log.debug("control commit %d: %.4000s", draft.number, events)
        history.record(draft)
        close_commit(state, draft)
        if events:
            self._host.wake_runner()

    def _store_chunks(self, decided: Plan) -> None:
        expanded = self._jobs.definitions.expanded
        for event in decided.events:
            if isinstance(event, ev.Materialized | ev.Redefined):
                names = [event.chunk] if isinstance(event, ev.Materialized) else event.files
                for name in filter(expanded.__contains__, names):
                    self._store.put_job_file(name, expanded[name])
                    del expanded[name]

    def _save_reach(self) -> None:
        if data := self._jobs.dependents.reaches.take_file():
            self._store.replace_cache_file(REACH_FILE, data)
            self._reach_due_s = self._clock.monotonic() + REACH_SAVE_GAP_S

    def _act(self, decided: Plan, inputs: RoundInputs) -> None:
        state, calls = self.state, self._scheduler_calls
        if decided.instructions:
            log.debug("instructions: %.4000s", decided.instructions)
        calls.submit(state, [each.order for each in decided.all(SubmitOrder)])
        calls.cancel_and_repoint(state)
        calls.poll_queue(state, self._healthy_clock_s, early=decided.has(PollQueue))
        for sealing in decided.all(SealRunner):
            self._seal(sealing.runner, sealing.seal)
        if decided.has(StopHook):
            self._host.stop_hooks()
        for hook in decided.all(RunHook):
            self._hooks.start(state, hook.started)
        if not inputs.stepping_down:
            self._hooks.export_progress(state)
        if not inputs.stepping_down or (state.closing and not inputs.terminated):
            self._hooks.fill_query_cache(state)
        for event in decided.events:
            if isinstance(event, ev.AllocationEnded) and event.refusal in ("passing", "limit"):
                log.warning(
                    "An allocation cannot be ordered at present, so walkaway will try again: %s", event.detail
                )
                break
        if inputs.own_runner is None and any(
            isinstance(each, ev.AllocationObserved) for each in decided.events
        ):
            for doubted in awaited_verdicts(state, self._memory)[:1]:
                log.warning(
                    "Allocation %s is pending with the reason %s, so it may never start. "
                    "walkaway is waiting to see whether that reason passes.",
                    doubted.scheduler_id,
                    doubted.reason,
                )

    def _seal(self, runner: str, seal: ev.Sealed) -> None:
        """If the runner's own commit takes the number first, the next round folds it and decides again."""
        tail = self.history.tail(runner)
        if tail.commits:
            return
        draft = tail.stream.draft([seal], f"epoch {self._epoch}", self._clock.now())
        try:
            tail.commits.append(tail.stream.append(draft))
        except OSError as error:  # If the link went through after all, reading will find it.
            log.warning("recording that runner %s is gone failed and will be tried again: %s", runner, error)

    def _rest(self, decided: Plan, inputs: RoundInputs, began_s: float) -> None:
        poll_s = self.state.settings.timing.poll_s
        sealed = any(self.history.tail(each.runner).commits for each in decided.all(SealRunner))
        if sealed or decided.has(PlanAgain):
            return
        if inputs.stepping_down:
            more_follows = calls_follow(decided) or (decided.events and self.state.closing)
            if more_follows and not self._scheduler_calls.busy:
                return
            poll_s = min(poll_s, COMMAND_POLL_S if len(self.state.runners) < 10 else poll_s)
        self._host.wait_for_commit(self.state.position, began_s + poll_s - self._clock.monotonic())
        # Every runner reads every commit, so a larger fleet gets them no faster than its polls.
        gap_s = min(poll_s, 0.01 * (len(self.state.runners) ** 2 - 1))
        if (rest_s := began_s + gap_s - self._clock.monotonic()) > 0:
            self._clock.sleep(rest_s)
