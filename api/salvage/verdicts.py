"""Decides what becomes of each job. A result stands only if what is left proves that it still counts."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import msgspec
from msgspec import Struct

from walkaway.api.salvage.evidence import Evidence
from walkaway.api.salvage.job_evidence import Attempt, Rerun
from walkaway.api.salvage.job_files import JobFiles
from walkaway.common.errors import DamageError
from walkaway.common.ranges import Ranges, ids_in, intersect_ranges, merge_ranges, subtract_ranges, to_ranges
from walkaway.eventstore.fold.state import (
    CANCELED,
    FAILED,
    HELD,
    READY,
    REMOVED,
    RUNNING,
    SUCCEEDED,
    UNMATERIALIZED,
)
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.layout import CONTROL
from walkaway.submitter.planning.index.dependents import DependentFinder
from walkaway.workflow.model.jobs import Chunk

IN_DOUBT = "it has rerun = false, and the damaged folder does not show whether it has run"
DEFINITION_LOST = "its definition was lost with the damaged folder"
SCRIPT_LOST = "the copy of its script was lost, so submit the script again, with --array for these tasks"
BLOCKERS_LOST = "it waits for jobs by name, and some names were lost with the damaged folder"

HasValue = Callable[[str, ev.StoredValue], bool]


class Verdicts(Struct):
    run_again: Ranges  # They had started, or may have, and have no result that counts.
    held_back: dict[str, Ranges]  # By reason. They are marked as failed, so that they wait for the user.


def decide(evidence: Evidence, files: JobFiles, has_value: HasValue, *, still_running: bool) -> Verdicts:
    """It leaves each job's final state in `evidence.jobs`. With `still_running`, jobs may stay RUNNING."""
    return _JobDecider(evidence, files, has_value).decide(still_running)


class _JobDecider:
    def __init__(self, evidence: Evidence, files: JobFiles, has_value: HasValue) -> None:
        self._evidence = evidence
        self._jobs = evidence.jobs
        self._files = files
        self._store = evidence.remains.store
        self._definitions = files.definitions
        self._has_value = has_value
        self._all = ((0, evidence.total),)
        self._chunk_named = lru_cache(8)(self._read_chunk)

    def decide(self, still_running: bool) -> Verdicts:
        jobs, lost = self._jobs, self._evidence.remains.lost
        del jobs.codes[self._evidence.total :]  # Nothing says what the jobs with higher ids were.
        self._conclude_from_dependents()
        unproved = to_ranges(job for job in ids_in(jobs.select(SUCCEEDED)) if not self._is_proved(job))
        unheard = to_ranges(job for job, attempt in jobs.held() if attempt.runner in lost)
        # A runner that could not write may have run any job that it held, but for one that it must announce.
        unreported = to_ranges(job for job, _ in jobs.held())
        running = to_ranges(self._still_running() if still_running else ())
        self._set(merge_ranges((*unproved, *subtract_ranges(jobs.select(*HELD), running))), READY)
        for rerun in jobs.reruns:
            self._set(self._outdated_by(rerun), READY)
        for job, code in jobs.stopping.items():
            if job >= len(jobs.codes) or jobs.codes[job] == RUNNING:
                continue
            if code == REMOVED or jobs.codes[job] != SUCCEEDED:  # A success that beat its cancel stands.
                jobs.codes[job] = code

        waiting = jobs.select(UNMATERIALIZED, READY)
        started = to_ranges(job for job in ids_in(jobs.select(READY)) if jobs.has_started[job])
        again = intersect_ranges(waiting, merge_ranges((*started, *unheard)))
        # A lost assignment and a lost start together leave no trace of a job that ran.
        is_blind = self._evidence.may_miss_a_change or (CONTROL in lost and len(lost) > 1)
        undefined = merge_ranges((*self._files.lost, *self._files.unreadable_calls))
        reasons = {
            DEFINITION_LOST: undefined,
            SCRIPT_LOST: ((0, self._evidence.batches[0].stop),) if self._files.damaged_scripts else (),
            BLOCKERS_LOST: self._files.waiting_by_name() if self._files.lost else (),
            IN_DOUBT: self._once_only(waiting if is_blind else again),
        }
        held_back = {}
        for reason, candidates in reasons.items():
            if chosen := jobs.select(UNMATERIALIZED, READY, within=candidates):
                held_back[reason] = chosen
                self._set(chosen, FAILED)
                jobs.failure_reasons |= dict.fromkeys(ids_in(chosen), reason)
        return Verdicts(jobs.select(READY, within=merge_ranges((*again, *unreported))), held_back)

    def _set(self, jobs: Ranges, code: int) -> None:
        for start, stop in jobs:
            self._jobs.codes[start:stop] = bytes((code,)) * (stop - start)

    def _still_running(self) -> Iterator[int]:
        evidence = self._evidence
        for job, attempt in self._jobs.held():
            is_open = evidence.runners[attempt.runner].sealed is None
            if self._jobs.codes[job] == RUNNING and is_open and attempt.runner not in evidence.remains.lost:
                yield job

    def _conclude_from_dependents(self) -> None:
        """A job that needs another's success has started only after it, so it proves a lost result."""
        jobs, catalog, lost = self._jobs, self._definitions.catalog, self._evidence.remains.lost
        unheard = {
            job: attempt
            for job, attempt in jobs.held()
            if attempt.runner in lost and jobs.has_every_ruling_on(attempt) and job not in jobs.stopping
        }
        if not unheard:
            return
        candidates = to_ranges(unheard)
        for ref, start, stop in self._definitions.pieces(jobs.select(RUNNING, SUCCEEDED, FAILED)):
            chunk = self._definitions.metadata(ref)
            latest: dict[int, int] = {}  # By gate: when the last job that passed it was assigned.
            for job in range(start, stop) if chunk.gate_indexes else ():
                attempt = jobs.attempt(job, jobs.starts[job])
                if attempt and attempt.assigned and attempt.assigned.chunk == ref.name:
                    for index in chunk.gate_indexes[job - ref.first]:
                        latest[index] = max(latest.get(index, 0), attempt.assigned_at)
            for index, position in latest.items():
                gate = chunk.gates[index]
                if gate.any_outcome:
                    continue
                for job in ids_in(intersect_ranges(catalog.members(gate, ref), candidates)):
                    if jobs.codes[job] in HELD and unheard[job].assigned_at <= position:
                        jobs.conclude_success(job)

    def _is_proved(self, job: int) -> bool:
        attempt = self._jobs.attempt(job, self._jobs.starts[job])
        if self._evidence.may_miss_a_change and not self._ran_as_defined(job, attempt):
            return False
        if "calls" not in self._evidence.state.features:
            return True
        if attempt is not None and attempt.ended is not None and attempt.ended.value is not None:
            return self._has_value(attempt.runner, attempt.ended.value)
        ref = self._definitions.locate(job)
        return not self._definitions.catalog.chunk(ref).context(job - ref.first).calls

    def _ran_as_defined(self, job: int, attempt: Attempt | None) -> bool:
        """A whole `add` or `update` may be lost, so the job's id alone does not say what it ran."""
        evidence, ref = self._evidence, self._definitions.locate(job)
        may_be_updated = "updates" in evidence.state.features
        if attempt is None or attempt.assigned is None:
            return not may_be_updated and bool(intersect_ranges(evidence.certain_ids, ((job, job + 1),)))
        joined = evidence.runners[attempt.runner].joined
        if evidence.state.node_settings and (
            joined is None or joined.node_settings != evidence.state.node_settings
        ):
            return False  # It may have run with other environment variables.
        if (attempt.assigned.chunk, attempt.assigned.chunk_first) == (ref.name, ref.first):
            return True
        if (then := self._chunk_named(attempt.assigned.chunk)) is None:
            return False
        now, was, at = (
            self._definitions.catalog.chunk(ref),
            job - attempt.assigned.chunk_first,
            job - ref.first,
        )
        return (then.commands[was], then.context(was)) == (now.commands[at], now.context(at))

    def _read_chunk(self, name: str) -> Chunk | None:
        try:
            return msgspec.json.decode(self._files.read(name), type=Chunk)
        except (DamageError, msgspec.DecodeError):
            return None

    def _outdated_by(self, rerun: Rerun) -> Ranges:
        jobs, affected = self._jobs, intersect_ranges(rerun.jobs, self._all)
        if rerun.with_dependents:
            state = self._files.state
            state.job_states = jobs.codes
            state.counts = [jobs.codes.count(code) for code in range(len(state.counts))]
            refs = (ref for ref, _, _ in self._definitions.pieces(jobs.select(*range(READY, CANCELED + 1))))
            state.chunks = {ref.name: ref.first for ref in refs}
            for ref, _, _ in self._definitions.pieces(to_ranges(state.chunks.values())):
                if ref.swept:
                    self._definitions.expand(ref)
            dependents = DependentFinder(state, self._definitions, self._store.read_job_file).find(affected)
            spared = to_ranges(job for job in ids_in(self._once_only(dependents)) if jobs.starts[job])
            affected = merge_ranges((*affected, *subtract_ranges(dependents, spared)))
        ended = jobs.select(SUCCEEDED, FAILED, CANCELED, within=affected)
        return to_ranges(job for job in ids_in(ended) if jobs.since[job] < rerun.position)

    def _once_only(self, jobs: Ranges) -> Ranges:
        """Those of them that have `rerun = false`."""
        found = []
        for ref, start, stop in self._definitions.pieces(jobs):
            if not all(needs.rerun for needs in self._files.needs_in(ref)):
                chunk = self._definitions.catalog.chunk(ref)
                found += [job for job in range(start, stop) if not chunk.needs_of(job - ref.first).rerun]
        return to_ranges(found)
