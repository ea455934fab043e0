"""Writes what was proved as the history of a new workflow, in ordinary events that every reader folds."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec import structs

from walkaway.api.salvage.evidence import Evidence, RunnerRecord, unknown_allocation
from walkaway.api.salvage.history_writer import HistoryWriter
from walkaway.api.salvage.job_evidence import Attempt
from walkaway.api.salvage.job_files import JobFiles
from walkaway.common.ranges import Ranges, ids_in, subtract_ranges, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import (
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    OMITTED,
    READY,
    REMOVED,
    RUNNING,
    SUCCEEDED,
    Allocation,
)
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import End
from walkaway.submitter.planning.index.dependencies import DependencyTracker
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources

EVENTS_PER_COMMIT = 20_000
UNKNOWN_RUNNER = "0-unknown"  # It stands for whoever ran the attempts of which only their number is known.

FindLog = Callable[[str, int, int], int]  # From a runner, a job and an attempt to the folder of its logs.


class NewHistory:
    """With `still_running`, runners and allocations that have not ended stay open."""

    def __init__(
        self,
        writer: HistoryWriter,
        evidence: Evidence,
        files: JobFiles,
        find_log: FindLog,
        still_running: bool,
    ) -> None:
        self._writer = writer
        self._state = writer.state
        self._evidence = evidence
        self._jobs = evidence.jobs
        self._files = files
        self._find_log = find_log
        self._still_running = still_running
        self._definitions = Definitions(writer.state, writer.store.read_job_file)

    def write(self) -> None:
        self._define_jobs()
        self._record_allocations()
        if self._evidence.is_set_up and self._state.settings.hooks.setup:
            runs = self._evidence.state.hook_runs + 1
            self._writer.emit(ev.HookStarted("setup", runs), ev.HookEnded("setup", runs, 0))
        number, started = 1, list(ids_in(self._state.select(READY)))
        while started := [job for job in started if self._jobs.starts[job] >= number]:
            self._record_attempts(number, started)
            number += 1
        self._close_runners()
        self._settle_jobs()
        self._place_waiting_jobs()

    def _define_jobs(self) -> None:
        emit, jobs, batches = self._writer.emit, self._jobs, self._evidence.batches
        for name, data in self._files.files():
            self._writer.store.put_job_file(name, data)
        last_update = next((batch for batch in reversed(batches) if batch.redefined), None)
        for batch in batches:
            emit(batch.added)
            if batch.redefined is not None:
                files = self._name_earlier_chunks(batch.stop) if batch is last_update else {}
                emit(structs.replace(batch.redefined, files=files))
        for ref, start, stop in self._definitions.pieces(jobs.select(*range(BLOCKED, DROPPED), REMOVED)):
            self._store_swept_chunk(start)
            emit(ev.Materialized(start, stop - start, ref.name, ref.first))
        for code in (DROPPED, OMITTED):
            if dropped := jobs.select(code):
                emit(ev.Dropped(dropped, removed=code == OMITTED))
        for start, stop, resize in self._evidence.state.resized:
            if start < self._evidence.total:
                emit(ev.Resized(((start, min(stop, self._evidence.total)),), resize))
        self._writer.commit()

    def _name_earlier_chunks(self, total: int) -> dict[str, int]:
        """So that an attempt from before an update still shows the command that it ran."""
        attempts = (each for numbered in self._jobs.attempts for each in numbered.values())
        used = {each.assigned.chunk: each.assigned.chunk_first for each in attempts if each.assigned}
        known = {batch.batch for batch in self._state.batches}
        in_force = {}
        for name, first in used.items():
            if first < total and name.partition("/")[0] in known:
                ref = self._files.definitions.locate(first)
                if ref.name != name and ref.first == first and self._files.is_readable(name):
                    self._writer.emit(ev.Materialized(first, 0, name, first))
                    self._store_swept_chunk(first)
                    in_force[ref.name] = first
        return in_force

    def _store_swept_chunk(self, job: int) -> None:
        definitions, store = self._files.definitions, self._writer.store
        ref = definitions.locate(job)
        if ref.swept and not store.has_job_file(ref.name):
            definitions.expand(ref)
            store.put_job_file(ref.name, definitions.expanded.pop(ref.name))

    def _record_allocations(self) -> None:
        """What they have spent still counts against `max_node_hours`."""
        known, lives = self._evidence.allocations, defaultdict(list)
        for record in self._evidence.runners.values():
            if record.joined is not None and record.first_time:
                lives[record.joined.scheduler_id].append(record.last_time - record.first_time)
        for number in range(1, max(known, default=0) + 1):
            allocation = known.get(number) or unknown_allocation(number)
            self._writer.emit(
                *self._course_of(allocation, max(lives[allocation.scheduler_id or ""], default=0.0))
            )
        self._writer.commit()

    def _course_of(self, allocation: Allocation, lived_s: float) -> Iterator[ev.ControlEvent]:
        yield allocation.intent
        if allocation.scheduler_id is not None:
            yield ev.AllocationQueued(allocation.number, allocation.scheduler_id)
        if allocation.ended is not None:
            yield structs.replace(allocation.ended, wasted=False, refusal=None)
        elif not self._still_running:
            yield ev.AllocationEnded(allocation.number, End.ABSENT.value, lived_s)

    def _join(self, runner: str) -> RunnerRecord:
        record = self._evidence.runners[runner]
        if runner not in self._state.runners:
            joined = record.joined or ev.Joined(ev.Process("unknown", 0, ""), Resources(1, 0, 0))
            self._writer.report(runner, [joined], record.first_time)
            slots = joined.slots or joined.node.cpus or 1
            self._writer.emit(ev.Admitted(runner, slots, {}))
        return record

    def _record_attempts(self, number: int, jobs: list[int]) -> None:
        by_runner = defaultdict(list)
        for job in jobs:
            attempt = self._jobs.attempt(job, number) or Attempt(UNKNOWN_RUNNER, 0, False)
            by_runner[attempt.runner].append((job, attempt))
        for runner, attempts in by_runner.items():
            record, remaining = self._join(runner), iter(attempts)
            while part := list(islice(remaining, EVENTS_PER_COMMIT // 2)):
                if number > 1:
                    self._requeue({job: attempt.is_retry for job, attempt in part})
                self._assign(runner, number, part)
                self._writer.commit()
                events = [event for job, attempt in part for event in self._reports(job, number, attempt)]
                self._writer.report(runner, events, record.last_time)

    def _assign(self, runner: str, number: int, attempts: list[tuple[int, Attempt]]) -> None:
        alike: dict[tuple[Needs, str, int], list[int]] = defaultdict(list)
        for job, attempt in attempts:
            ref, assigned = self._definitions.locate(job), attempt.assigned
            chunk = assigned.chunk if assigned and assigned.chunk in self._state.earlier_chunks else ref.name
            alike[assigned.needs if assigned else self._definitions.needs(job), chunk, ref.first].append(job)
        for (needs, chunk, first), jobs in alike.items():
            self._writer.emit(ev.Assigned(runner, to_ranges(jobs), number, needs, chunk, first))

    def _reports(self, job: int, number: int, attempt: Attempt) -> Iterator[ev.RunnerEvent]:
        """Where an event is lost, the one in its place claims no more than is known."""
        started, ended = attempt.started, attempt.ended
        if started is None:
            heard = self._evidence.runners[attempt.runner].last_time or self._state.created_time
            time = heard if ended is None else ended.time - ended.seconds
            started = ev.Started(job, number, time, self._find_log(attempt.runner, job, number))
        yield started
        code = self._jobs.codes[job] if number == self._jobs.starts[job] else READY
        if code != RUNNING:
            outcome: ev.Outcome = "succeeded" if code == SUCCEEDED else "lost"
            yield ended or ev.Ended(job, number, started.time, outcome, 0.0, 0 if code == SUCCEEDED else None)

    def _requeue(self, is_retry: dict[int, bool]) -> None:
        """A retry keeps the count of the job's failures, and a resubmit clears it."""
        by_reason: dict[ev.RequeueReason, list[int]] = defaultdict(list)
        retries: dict[int, ev.RequeueReason] = {FAILED: "retry", READY: "interrupted"}
        for job, retried in is_retry.items():
            as_retry = retried and self._definitions.needs(job).rerun
            by_reason[
                retries.get(self._state.job_states[job], "resubmit") if as_retry else "resubmit"
            ].append(job)
        self._writer.emit(*(ev.Requeued(to_ranges(jobs), reason) for reason, jobs in by_reason.items()))

    def _close_runners(self) -> None:
        for runner in sorted(self._evidence.runners):
            record = self._join(runner)
            for start in range(0, len(record.others), EVENTS_PER_COMMIT):
                self._writer.report(
                    runner, record.others[start : start + EVENTS_PER_COMMIT], record.last_time
                )
            if record.sealed or not self._still_running or record.joined is None:
                seal = record.sealed or ev.Sealed(False, "dead", "its folder was salvaged")
                self._writer.report(runner, [seal], record.last_time)
                self._writer.emit(ev.Released(runner))

    def _settle_jobs(self) -> None:
        """Bring each job from the state that its last attempt left to the one that was decided."""
        jobs, state, emit = self._jobs, self._state, self._writer.emit
        moved = [
            job
            for job in ids_in(jobs.select(READY, FAILED, CANCELED))
            if jobs.starts[job] and (jobs.codes[job] == READY or state.job_states[job] != jobs.codes[job])
        ]
        self._requeue({job: bool(jobs.has_started[job]) for job in moved})
        by_reason: dict[str, list[int]] = defaultdict(list)
        for job in ids_in(jobs.select(FAILED)):
            if job in jobs.failure_reasons or job not in state.pending_failures:
                by_reason[jobs.failure_reasons.get(job, "")].append(job)
        emit(*(ev.Failed(to_ranges(failed), reason) for reason, failed in by_reason.items()))
        if canceled := jobs.select(CANCELED):
            emit(ev.Canceled(canceled, "requested"))
        if removed := jobs.select(REMOVED):
            emit(ev.Removed(removed))

    def _place_waiting_jobs(self) -> None:
        """A failure that still awaits its ruling may be retried, so it must not doom its dependents yet."""
        state, emit = self._state, self._writer.emit
        seen = structs.replace(state, job_states=bytearray(state.job_states))
        for job in state.pending_failures:
            seen.job_states[job] = BLOCKED
        tracker, waiting = DependencyTracker(seen, self._definitions), state.select(READY)
        found = tracker.classify(waiting)
        doomed: Ranges = found[CANCELED]
        if blocked := subtract_ranges(waiting, found[READY]):
            emit(ev.Requeued(blocked, "dependency", blocked=True))
        for job in ids_in(blocked):
            seen.job_states[job] = BLOCKED
        while doomed:
            emit(ev.Canceled(doomed, "dependency"))
            for job in ids_in(doomed):
                seen.job_states[job] = CANCELED
            doomed = tracker.after_ends(ids_in(doomed))[CANCELED]
