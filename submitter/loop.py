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
from walkaway.submitter.lease import lease_duration_s, note_of
from walkaway.submitter.planning.planner import plan
from walkaway.submitter.planning.round import JobIndex, LeaseMemory, Round, RoundInputs
from walkaway.submitter.step_down import StepDownPolicy, calls_follow

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 3
ROUNDS_PER_FULL_SEARCH = 60
COMMAND_POLL_S = 0.2


class SubmitterLocation(Struct, frozen=True):
    """Where a submitter stands: beside a runner, or, with none, in a user's command."""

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
        self._unsettled = True
        self._healthy_clock_s = 0.0
        self._read_s = self._committed_s = self._clock.monotonic()

    def run(self, reason: str) -> bool:
        """Take the lease and hold it until retiring. False if another submitter took it, before or after."""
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
        facts = self._read()
        packing = self._packer.collect()
        mark = len(self.history.unpacked)
        state.time = self._clock.now()
        cut = self.history.fold_tails()
        facts.runners_with_new_commits = list(cut)
        facts.packing = not facts.terminated and (self._packer.busy or self._packer.is_due())
        turn = plan(state, self._jobs, self._memory, facts)
        if packing is not None:
            turn.emit(packing)
        leaving = self._step_down.is_due(turn)
        if leaving:
            turn.emit(ev.LeaseReleased("terminated" if facts.terminated else "done"))
        news, self._unsettled = turn.events or cut or self._unsettled != turn.must_stay, turn.must_stay
        if news or began_s - self._committed_s >= lease_duration_s(state) / RENEWALS_PER_LEASE:
            self._store_chunks(turn)
            self._commit(turn.events, cut, mark)
            self._packer.step(
                may_start=not facts.terminated and (not facts.stepping_down or bool(state.closing))
            )
        elif state.closing and facts.packing and not self._packer.busy:
            self._committed_s = -math.inf  # A pack starts only from a commit.
            turn.run_again_now = True
        if not leaving:
            self._act(turn)
            self._rest(turn, began_s)
        return leaving

    def _read(self) -> RoundInputs:
        state, history, host, location = self.state, self.history, self._host, self._location
        chained = state.settings.limits.chain is not None and not state.local
        facts = RoundInputs(
            self._healthy_clock_s, self._store.layout.root, location.runner, location.scheduler_id
        )
        facts.features, facts.on_compute_node = self._store.features, location.on_compute_node
        facts.stepping_down, facts.terminated = host.retiring, host.terminated
        facts.may_submit = not host.terminated and not (chained and location.on_compute_node)
        self._scheduler_calls.collect(facts)
        self._hooks.collect(facts)
        try:
            history.discover(everywhere=self._rounds % ROUNDS_PER_FULL_SEARCH == 0 or bool(state.requests))
            history.read_tails(sure=self._rounds == 0 or facts.stepping_down)
            while commit := history.control.poll(sure=history.is_behind_runners()):
                self._fold_request(commit)
        except OSError as error:
            log.warning("reading failed and will be tried again: %s", error)
        else:
            if history.is_behind_runners():
                raise missing_file(history.control.path(state.position + 1))
            # Time in which we could not read, or did not run, is no evidence against any runner.
            self._healthy_clock_s += min(
                self._clock.monotonic() - self._read_s, 2 * state.settings.timing.poll_s + 5
            )
            self._rounds += 1
        self._read_s, facts.healthy_clock_s = self._clock.monotonic(), self._healthy_clock_s
        facts.gone = [
            runner.id
            for runner in state.runners.values()
            if runner.id not in self._memory.dead
            and (runner.sealed is None or not runner.sealed.by_runner)
            and host.is_gone(runner.joined.process)
            and host.end_leftovers(runner.id)
        ]
        return facts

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
                state, control.position + 1 if packs else state.base, self._unsettled, self._packer.error
            )
            writer = f"{self._host.process.host}:{self._host.process.pid}"
            draft = control.draft(events, writer, state.time, note=note, epoch=self._epoch, cut=cut)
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

    def _store_chunks(self, turn: Round) -> None:
        expanded = self._jobs.definitions.expanded
        for event in turn.events:
            if isinstance(event, ev.Materialized) and event.chunk in expanded:
                self._store.put_job_file(event.chunk, expanded[event.chunk])
                del expanded[event.chunk]

    def _act(self, turn: Round) -> None:
        state = self.state
        self._scheduler_calls.submit(state, turn.orders)
        self._scheduler_calls.cancel_and_repoint(state)
        self._scheduler_calls.poll_queue(state, self._healthy_clock_s, hurry=turn.poll_queue_soon)
        for runner, seal in turn.seals.items():
            self._seal(runner, seal)
        if turn.stops_hook:
            self._host.stop_hooks()
        if turn.hook is not None:
            self._hooks.start(state, turn.hook)
        if not turn.facts.stepping_down:
            self._hooks.export_progress(state)
        for event in turn.events:
            if isinstance(event, ev.AllocationEnded) and event.refusal in ("passing", "limit"):
                log.warning("Slurm refused for now, so walkaway will try again: %s", event.detail)
                break

    def _seal(self, runner: str, seal: ev.Sealed) -> None:
        """If the runner's own commit takes the number first, the next round folds it and decides again."""
        tail = self.history.tail(runner)
        if tail.commits:
            return
        draft = tail.stream.draft([seal], f"epoch {self._epoch}", self._clock.now())
        try:
            tail.commits.append(tail.stream.append(draft))
        except OSError as error:  # If the link went through after all, reading will find it.
            log.warning("sealing %s failed and will be tried again: %s", runner, error)

    def _rest(self, turn: Round, began_s: float) -> None:
        poll_s = self.state.settings.timing.poll_s
        if turn.run_again_now or (turn.seals and any(self.history.tail(name).commits for name in turn.seals)):
            return
        if turn.facts.stepping_down:
            if (
                calls_follow(turn) or (turn.events and self.state.closing)
            ) and not self._scheduler_calls.busy:
                return
            poll_s = min(poll_s, COMMAND_POLL_S if len(self.state.runners) < 10 else poll_s)
        self._host.wait_for_commit(self.state.position, began_s + poll_s - self._clock.monotonic())
        # Every runner reads every commit, so a larger fleet gets them no faster than its polls.
        gap_s = min(poll_s, 0.01 * (len(self.state.runners) ** 2 - 1))
        if (rest_s := began_s + gap_s - self._clock.monotonic()) > 0:
            self._clock.sleep(rest_s)
