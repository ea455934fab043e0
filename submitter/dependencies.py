"""Which blocked jobs the end of a job frees or dooms. All of it is derived from the job states."""

import re
from collections.abc import Iterable, Iterator

from walkaway.eventstore.state import (
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    READY,
    SUCCEEDED,
    UNMATERIALIZED,
    State,
)
from walkaway.submitter.definitions import Definitions
from walkaway.workflow.catalog import ChunkRef
from walkaway.workflow.ranges import Ranges, count_ids, ids_in, merge_ranges, to_ranges

BUCKET_BITS = 8
SMALL_GATE = 64

_BAD = (FAILED, CANCELED, DROPPED)
_ANY_BAD = re.compile(b"[%s]" % bytes(_BAD))
_NOT_ENDED = re.compile(b"[^%s]" % bytes((SUCCEEDED, *_BAD)))


class Wait:
    """One gate. It watches its first member that has not ended, so N jobs before M cost N + M."""

    __slots__ = ("any_outcome", "cursor", "jobs", "members", "span", "status")

    def __init__(self, members: Ranges, any_outcome: bool) -> None:
        self.members = members
        self.any_outcome = any_outcome
        self.status = BLOCKED  # Or what it makes of its jobs: READY or CANCELED.
        self.span = 0
        self.cursor = 0
        self.jobs: list[int] = []

    def move_on(self, codes: bytearray) -> bool:
        """Move the cursor to the next member that has not ended, if there is one."""
        while self.span < len(self.members):
            start, stop = self.members[self.span]
            if found := _NOT_ENDED.search(codes, max(start, self.cursor), stop):
                self.cursor = found.start()
                return True
            self.span += 1
        return False

    def is_doomed(self, codes: bytearray) -> bool:
        return not self.any_outcome and any(_ANY_BAD.search(codes, *span) for span in self.members)


class Dependencies:
    def __init__(self, state: State, definitions: Definitions) -> None:
        self._state = state
        self._definitions = definitions
        self._waits: dict[tuple[Ranges, bool], Wait] = {}
        self._watchers: dict[int, list[Wait]] = {}
        self._buckets: dict[int, list[Wait]] = {}  # So that a failure dooms at once, whoever is watched.
        self._blocked: dict[int, list[Wait]] = {}

    def sort(self, jobs: Ranges) -> dict[int, Ranges]:
        """Sort jobs into READY, BLOCKED and CANCELED by their gates, and keep watch for the blocked."""
        found: dict[int, list[tuple[int, int]]] = {READY: [], BLOCKED: [], CANCELED: []}
        for ref, start, stop in self._definitions.pieces(jobs):
            if not self._definitions.outline(ref).gate_indexes:
                found[READY].append((start, stop))
                continue
            for job, waits in self._waits_of(ref, start, stop):
                status = _status(waits)
                found[status].append((job, job + 1))
                if status == BLOCKED:
                    self._blocked[job] = [wait for wait in waits if wait.status == BLOCKED]
                    for wait in self._blocked[job]:
                        wait.jobs.append(job)
        return {status: merge_ranges(spans) for status, spans in found.items()}

    def after_ends(self, ended: Iterable[int]) -> dict[int, Ranges]:
        """The blocked jobs that these ends make READY or CANCELED."""
        if not self._watchers:
            return {READY: (), CANCELED: ()}
        codes, spoiled = self._state.codes, set()
        stirred: list[Wait] = []
        for job in ended:
            stirred += self._watchers.pop(job, ())
            if codes[job] in _BAD:
                spoiled.add(job >> BUCKET_BITS)
        settled = [wait for wait in stirred if wait.status == BLOCKED and self._follow(wait)]
        for bucket in sorted(spoiled):
            for wait in self._buckets.get(bucket, ()):
                if wait.status == BLOCKED and wait.is_doomed(codes):
                    self._settle(wait, CANCELED)
                    settled.append(wait)
        found: dict[int, list[int]] = {READY: [], CANCELED: []}
        for wait in settled:
            for job in wait.jobs:
                if job in self._blocked and (status := _status(self._blocked[job])) != BLOCKED:
                    del self._blocked[job]
                    found[status].append(job)
            wait.jobs = []
        return {status: to_ranges(jobs) for status, jobs in found.items()}

    def next_in_line(self, job: int) -> list[int]:
        """Blocked jobs that are waiting for this very job."""
        waits = (wait for wait in self._watchers.get(job, ()) if len(wait.jobs) <= SMALL_GATE)
        return [waiter for wait in waits for waiter in wait.jobs if waiter in self._blocked]

    def few_blockers(self, job: int) -> list[int] | None:
        """The jobs that a blocked job still waits for, unless they may be many."""
        waits = [wait for wait in self._blocked.get(job, ()) if wait.status == BLOCKED]
        if not waits or sum(count_ids(wait.members) for wait in waits) > SMALL_GATE:
            return None
        members = {member for wait in waits for member in ids_in(wait.members)}
        return sorted(member for member in members if self._state.codes[member] not in (SUCCEEDED, *_BAD))

    def forget(self, job: int) -> None:
        del self._blocked[job]

    def must_wait(self, ref: ChunkRef, job: int) -> bool:
        outline = self._definitions.outline(ref)
        indexes = outline.gate_indexes[job - ref.first] if outline.gate_indexes else []
        spans = (
            span for index in indexes for span in self._definitions.catalog.members(outline.gates[index], ref)
        )
        return any(_NOT_ENDED.search(self._state.codes, *span) for span in spans)

    def first_lacking(self, ref: ChunkRef, start: int, stop: int) -> tuple[int, int] | None:
        """The first job that waits for an unmaterialized one not before it in this run, and that one."""
        outline, codes = self._definitions.outline(ref), self._state.codes
        checked = set()
        for job in range(start, stop) if outline.gate_indexes else ():
            for index in outline.gate_indexes[job - ref.first]:
                if index in checked:
                    continue
                checked.add(index)
                for low, high in self._definitions.catalog.members(outline.gates[index], ref):
                    for span in ((low, min(high, start)), (max(low, job), high)):
                        if (lacking := codes.find(UNMATERIALIZED, *span)) >= 0:
                            return job, lacking
        return None

    def dependents(self, jobs: Ranges) -> Ranges:
        """Every materialized job that waits for one of these, directly or not."""
        codes = self._state.codes
        waiting: dict[Ranges, list[int]] = {}
        materialized = self._state.select(*range(BLOCKED, DROPPED))
        for ref, start, stop in self._definitions.pieces(materialized):
            outline = self._definitions.outline(ref)
            lists = [
                waiting.setdefault(self._definitions.catalog.members(gate, ref), []) for gate in outline.gates
            ]
            for job in range(start, stop) if outline.gate_indexes else ():
                for index in outline.gate_indexes[job - ref.first]:
                    lists[index].append(job)
        gates = list(waiting.items())
        spans_by_bucket: dict[int, list[tuple[int, int, int]]] = {}
        for number, (members, _) in enumerate(gates):
            for start, stop in members:
                for bucket in _buckets_of(start, stop):
                    spans_by_bucket.setdefault(bucket, []).append((start, stop, number))
        reached, found, frontier = bytearray(len(codes)), set(), list(ids_in(jobs))
        while frontier:
            for job in frontier:
                reached[job] = 1
            buckets, frontier = {job >> BUCKET_BITS for job in frontier}, []
            for start, stop, number in (
                span for bucket in buckets for span in spans_by_bucket.get(bucket, ())
            ):
                waiters = gates[number][1]
                if waiters and reached.find(1, start, stop) >= 0:
                    found.update(waiters)
                    frontier += [job for job in waiters if not reached[job]]
                    waiters.clear()
        return to_ranges(found)

    def _waits_of(self, ref: ChunkRef, start: int, stop: int) -> Iterator[tuple[int, list[Wait]]]:
        outline = self._definitions.outline(ref)
        known: dict[int, Wait] = {}
        for job in range(start, stop):
            indexes = outline.gate_indexes[job - ref.first]
            for index in indexes:
                if index not in known:
                    gate = outline.gates[index]
                    known[index] = self._wait(self._definitions.catalog.members(gate, ref), gate.any_outcome)
            yield job, [known[index] for index in indexes]

    def _wait(self, members: Ranges, any_outcome: bool) -> Wait:
        if (members, any_outcome) in self._waits:
            return self._waits[members, any_outcome]
        wait = self._waits[members, any_outcome] = Wait(members, any_outcome)
        if wait.is_doomed(self._state.codes):
            self._settle(wait, CANCELED)
        elif not self._follow(wait) and not any_outcome and count_ids(members) > 1:
            for bucket in {bucket for span in members for bucket in _buckets_of(*span)}:
                self._buckets.setdefault(bucket, []).append(wait)
        return wait

    def _follow(self, wait: Wait) -> bool:
        """Watch the next member, or settle the gate if there is none."""
        if wait.move_on(self._state.codes):
            self._watchers.setdefault(wait.cursor, []).append(wait)
            return False
        self._settle(wait, CANCELED if wait.is_doomed(self._state.codes) else READY)
        return True

    def _settle(self, wait: Wait, status: int) -> None:
        wait.status = status
        if count_ids(wait.members) <= SMALL_GATE:
            del self._waits[wait.members, wait.any_outcome]  # Cheaper to work out again than to keep.


def _status(waits: list[Wait]) -> int:
    statuses = [wait.status for wait in waits]
    return CANCELED if CANCELED in statuses else BLOCKED if BLOCKED in statuses else READY


def _buckets_of(start: int, stop: int) -> range:
    return range(start >> BUCKET_BITS, (stop - 1 >> BUCKET_BITS) + 1)
