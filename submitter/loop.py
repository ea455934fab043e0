"""The lease holder's loop: read, plan, commit, then act."""

import contextlib
import math
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from walkaway.eventstore import events as ev
from walkaway.eventstore.commit import Commit, missing_file
from walkaway.eventstore.errors import PackedAwayError
from walkaway.eventstore.fold import apply, close_commit
from walkaway.eventstore.history import History
from walkaway.eventstore.state import Journal, State
from walkaway.submitter.errands import Errands
from walkaway.submitter.hooks import Hooks
from walkaway.submitter.host import Host
from walkaway.submitter.lease import hold_s, note_of
from walkaway.submitter.packer import Packer, PackSizes
from walkaway.submitter.planner import plan
from walkaway.submitter.retirement import Retirement, calls_follow
from walkaway.submitter.round import Facts, JobIndex, Memory, Round
from walkaway.submitter.scheduler import Scheduler

RENEWALS_PER_LEASE = 3
ROUNDS_PER_FULL_SEARCH = 60
VISIT_POLL_S = 0.2


class Post(Struct, frozen=True):
    """Where a submitter stands: beside a runner, or, with none, in a user's command."""

    runner: str | None = None
    slurm_id: str | None = None
    left_s: float | None = None
    on_compute_node: bool = False


class DeposedError(Exception):
    """Another submitter has the lease."""


class Submitter:
    def __init__(
        self,
        history: History,
        host: Host,
        scheduler: Scheduler,
        post: Post,
        say: Callable[[str], None],
        sizes: PackSizes,
    ) -> None:
        self.history = history
        self.state: State = history.state
        self._store = history.store
        self._clock = history.store.clock
        self._host = host
        self._post = post
        self._say = say
        self._jobs = JobIndex(self.state, self._store.read_job_file)
        self._memory = Memory()
        self._errands = Errands(scheduler, self._clock, host, history.control.secure, post.slurm_id)
        self._retirement = Retirement(self._errands, self._clock)
        self._hooks = Hooks(host, self._clock)
        self._packer = Packer(history, sizes, say)
        self._epoch = (self.state.lease.acquired.epoch if self.state.lease else 0) + 1
        self._rounds = 0
        self._unsettled = True
        self._watched_s = 0.0
        self._read_s = self._committed_s = self._clock.monotonic()

    def run(self, reason: str) -> bool:
        """Take the lease and hold it until retiring. False if another submitter took it, before or after."""
        try:
            self.acquire(reason)
            while not self.step():
                pass
        except (DeposedError, PackedAwayError):
            return False
        finally:
            self._host.stop_hooks()
        with contextlib.suppress(OSError):
            self.history.control.secure()
        self._errands.cancel_own(self.state)
        return True

    def acquire(self, reason: str) -> None:
        post, state = self._post, self.state
        state.time = self._clock.now()
        ends_at = None if post.left_s is None else state.time + post.left_s
        acquired = ev.LeaseAcquired(
            self._epoch, self._host.process, reason, post.runner, post.slurm_id, ends_at, self._store.features
        )
        apply(state, acquired)
        self._commit([acquired], {}, len(self.history.unpacked))
        state.journal, self._memory.acquired_at = Journal(), state.position

    def step(self) -> bool:
        """One round. Returns whether the lease was released."""
        state, began_s = self.state, self._clock.monotonic()
        facts = self._read()
        packing = self._packer.collect()
        mark = len(self.history.unpacked)
        state.time = self._clock.now()
        cut = self.history.fold_tails()
        facts.heard = list(cut)
        facts.packing = not facts.terminated and (self._packer.busy or self._packer.is_due())
        round = plan(state, self._jobs, self._memory, facts)
        if packing is not None:
            round.emit(packing)
        leaving = self._retirement.is_due(round)
        if leaving:
            round.emit(ev.LeaseReleased("terminated" if facts.terminated else "done"))
        news, self._unsettled = round.events or cut or self._unsettled != round.unsettled, round.unsettled
        if news or began_s - self._committed_s >= hold_s(state) / RENEWALS_PER_LEASE:
            self._store_chunks(round)
            self._commit(round.events, cut, mark)
            self._packer.step(may_start=not facts.terminated and (not facts.retiring or bool(state.closing)))
        elif state.closing and facts.packing and not self._packer.busy:
            self._committed_s = -math.inf  # A pack starts only from a commit.
            round.wants_more = True
        if not leaving:
            self._act(round)
            self._rest(round, began_s)
        return leaving

    def _read(self) -> Facts:
        state, history, host, post = self.state, self.history, self._host, self._post
        chained = state.settings.limits.chain is not None and not state.local
        facts = Facts(self._watched_s, self._store.layout.root, post.runner, post.slurm_id)
        facts.features, facts.on_compute_node = self._store.features, post.on_compute_node
        facts.retiring, facts.terminated = host.retiring, host.terminated
        facts.may_submit = not host.terminated and not (chained and post.on_compute_node)
        self._errands.collect(facts)
        self._hooks.collect(facts)
        try:
            history.discover(everywhere=self._rounds % ROUNDS_PER_FULL_SEARCH == 0 or bool(state.requests))
            history.read_tails(sure=self._rounds == 0 or facts.retiring)
            while commit := history.control.poll(sure=history.is_behind_runners()):
                self._fold_request(commit)
        except OSError as error:
            self._say(f"reading failed and will be tried again: {error}")
        else:
            if history.is_behind_runners():
                raise missing_file(history.control.path(state.position + 1))
            # Time in which we could not read, or did not run, is no evidence against any runner.
            self._watched_s += min(
                self._clock.monotonic() - self._read_s, 2 * state.settings.timing.poll_s + 5
            )
            self._rounds += 1
        self._read_s, facts.watched_s = self._clock.monotonic(), self._watched_s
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
            raise DeposedError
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
            self._store.patiently(control.confirm)
            winner = self._store.patiently(partial(control.append, draft))
            if winner is draft:
                break
            # A request changes nothing until it is applied, so what was decided still stands after it.
            rival: Commit | None = winner
            while rival is not None:
                self._fold_request(rival)
                history.unpacked.insert(mark, history.unpacked.pop())
                mark += 1
                rival = self._store.patiently(lambda: control.poll(sure=True))
        history.record(draft)
        close_commit(state, draft)
        if events:
            self._host.nudge()

    def _store_chunks(self, round: Round) -> None:
        expanded = self._jobs.definitions.expanded
        for event in round.events:
            if isinstance(event, ev.Materialized) and event.chunk in expanded:
                self._store.put_job_file(event.chunk, expanded[event.chunk])
                del expanded[event.chunk]

    def _act(self, round: Round) -> None:
        state = self.state
        self._errands.submit(state, round.orders)
        self._errands.tidy(state)
        self._errands.ask(state, self._watched_s, hurry=round.wants_view)
        for runner, seal in round.seals.items():
            self._seal(runner, seal)
        if round.stops_hook:
            self._host.stop_hooks()
        if round.hook is not None:
            self._hooks.start(state, round.hook)
        if not round.facts.retiring:
            self._hooks.export_progress(state)
        for event in round.events:
            if isinstance(event, ev.AllocationEnded) and event.refusal in ("passing", "limit"):
                self._say(f"Slurm refused for now, so walkaway will try again: {event.detail}")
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
            self._say(f"sealing {runner} failed and will be tried again: {error}")

    def _rest(self, round: Round, began_s: float) -> None:
        poll_s = self.state.settings.timing.poll_s
        if round.wants_more or (round.seals and any(self.history.tail(name).commits for name in round.seals)):
            return
        if round.facts.retiring:
            if (calls_follow(round) or (round.events and self.state.closing)) and not self._errands.busy:
                return
            poll_s = min(poll_s, VISIT_POLL_S if len(self.state.runners) < 10 else poll_s)
        self._clock.doze(began_s + poll_s - self._clock.monotonic())
        self._host.nudged()
        # Every runner reads every commit, so a larger fleet gets them no faster than its polls.
        gap_s = min(poll_s, 0.01 * (len(self.state.runners) ** 2 - 1))
        if (rest_s := began_s + gap_s - self._clock.monotonic()) > 0:
            self._clock.sleep(rest_s)
