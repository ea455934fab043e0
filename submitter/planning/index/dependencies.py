"""Which blocked jobs the end of a job makes ready or cancels. All of it is derived from the job states."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from walkaway.common.ranges import Ranges, count_ids, ids_in, intersect_ranges, merge_ranges, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import (
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    GONE,
    READY,
    SUCCEEDED,
    UNMATERIALIZED,
    State,
)
from walkaway.submitter.planning.index.reach import BUCKET_BITS, buckets_of
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.model.jobs import Gate

SMALL_GATE = 64
DISCARDED = -1  # The status of a GateWatch that is to be worked out anew.

_BAD = (FAILED, CANCELED, DROPPED)
_ANY_BAD = re.compile(b"[%s]" % bytes(_BAD))
_ENDED = (SUCCEEDED, *GONE, *_BAD)
_NOT_ENDED = re.compile(b"[^%s]" % bytes(_ENDED))


class GateWatch:
    """One gate. It watches its first member that has not ended, so N jobs before M cost N + M."""

    __slots__ = ("any_outcome", "cursor", "jobs", "key", "materialized", "members", "size", "span", "status")

    def __init__(self, key: tuple[Gate, str], members: Ranges) -> None:
        self.key = key
        self.members = members
        self.size = count_ids(members)
        self.any_outcome = key[0].any_outcome
        self.status = BLOCKED  # Or what it makes of its jobs: READY or CANCELED.
        self.span = 0
        self.cursor = 0
        self.materialized = 0  # So many of its first ranges are known to hold no unmaterialized job.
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

    def members_in(self, bucket: int) -> Ranges:
        start, stop = bucket << BUCKET_BITS, bucket + 1 << BUCKET_BITS
        first, last = bisect_left(self.members, (start,)), bisect_left(self.members, (stop,))
        return intersect_ranges(self.members[max(first - 1, 0) : last], ((start, stop),))

    def has_failed_member(self, codes: bytearray, among: Ranges) -> bool:
        return not self.any_outcome and any(_ANY_BAD.search(codes, *span) for span in among)

    def unmaterialized_spans(self, codes: bytearray) -> Iterator[tuple[int, int]]:
        """Its ranges from the first that holds an unmaterialized job."""
        members = self.members
        while (
            self.materialized < len(members) and codes.find(UNMATERIALIZED, *members[self.materialized]) < 0
        ):
            self.materialized += 1
        return (members[index] for index in range(self.materialized, len(members)))


class DependencyTracker:
    def __init__(self, state: State, definitions: Definitions) -> None:
        self._state = state
        self._definitions = definitions
        self._waits: dict[tuple[Gate, str], GateWatch] = {}
        # Large gates by chunk and index, because hashing such a gate is slow.
        self._large: dict[tuple[str, int], GateWatch] = {}
        self._watchers: dict[int, list[GateWatch]] = {}
        # Gates of several members, so that any member's failure cancels at once, even if it is not watched.
        self._buckets: dict[int, dict[GateWatch, None]] = {}
        self._blocked: dict[int, list[GateWatch]] = {}

    def classify(self, jobs: Ranges) -> dict[int, Ranges]:
        """Sort jobs into READY, BLOCKED and CANCELED by their gates, and keep watch for the blocked."""
        found: dict[int, list[tuple[int, int]]] = {READY: [], BLOCKED: [], CANCELED: []}
        for ref, start, stop in self._definitions.pieces(jobs):
            if not self._definitions.metadata(ref).gate_indexes:
                found[READY].append((start, stop))
                continue
            for job, waits in self._waits_of(ref, start, stop):
                status = _status(waits)
                found[status].append((job, job + 1))
                self._blocked.pop(job, None)
                if status == BLOCKED:
                    self._blocked[job] = [wait for wait in waits if wait.status == BLOCKED]
                    for wait in self._blocked[job]:
                        wait.jobs.append(job)
        return {status: merge_ranges(spans) for status, spans in found.items()}

    def after_ends(self, ended: Iterable[int]) -> dict[int, Ranges]:
        """The blocked jobs that these ends make READY or CANCELED."""
        if not self._watchers:
            return {READY: (), CANCELED: ()}
        codes, failed_buckets = self._state.job_states, set()
        affected: list[GateWatch] = []
        for job in ended:
            affected += self._watchers.pop(job, ())
            if codes[job] in _BAD:
                failed_buckets.add(job >> BUCKET_BITS)
        settled = [wait for wait in affected if wait.status == BLOCKED and self._follow(wait)]
        for bucket in sorted(failed_buckets):
            for wait in list(self._buckets.get(bucket, ())):
                if wait.status == BLOCKED and wait.has_failed_member(codes, wait.members_in(bucket)):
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

    def discard_waits_on(self, jobs: Ranges) -> Ranges:
        """Call it when jobs are dropped or will run again. Returns the blocked jobs to sort again."""
        waits = [wait for job in self.watched_among(jobs) for wait in self._watchers.pop(job)]
        for bucket in sorted({bucket for span in jobs for bucket in buckets_of(*span)}):
            near = self._buckets.get(bucket, ())
            waits += [wait for wait in near if intersect_ranges(wait.members_in(bucket), jobs)]
        waiting = []
        for wait in dict.fromkeys(waits):
            if self._waits.get(wait.key) is wait:
                waiting += [job for job in wait.jobs if job in self._blocked]
                self._remove(wait)
                wait.status, wait.jobs = DISCARDED, []
        found = to_ranges(waiting)
        self.forget(found)
        return found

    def watched_among(self, jobs: Ranges) -> list[int]:
        """Those of these jobs that a gate is watching."""
        if count_ids(jobs) < len(self._watchers):
            return [job for job in ids_in(jobs) if job in self._watchers]
        return list(ids_in(intersect_ranges(to_ranges(self._watchers), jobs)))

    def next_in_line(self, job: int) -> list[int]:
        """Blocked jobs that are waiting for this very job."""
        waits = (wait for wait in self._watchers.get(job, ()) if len(wait.jobs) <= SMALL_GATE)
        # A gate may still list a job that an update has given other gates.
        return [waiter for wait in waits for waiter in wait.jobs if wait in self._blocked.get(waiter, ())]

    def few_blockers(self, job: int) -> list[int] | None:
        """The jobs that a blocked job still waits for, unless they may be many."""
        waits = [wait for wait in self._blocked.get(job, ()) if wait.status == BLOCKED]
        if not waits or sum(wait.size for wait in waits) > SMALL_GATE:
            return None
        members = {member for wait in waits for member in ids_in(wait.members)}
        return sorted(member for member in members if self._state.job_states[member] not in _ENDED)

    def forget(self, jobs: Ranges) -> None:
        """These jobs are blocked no longer."""
        for job in ids_in(jobs):
            self._blocked.pop(job, None)

    def must_wait(self, ref: ChunkRef, job: int) -> bool:
        if not self._definitions.metadata(ref).gate_indexes:
            return False
        return any(_status(waits) == BLOCKED for _, waits in self._waits_of(ref, job, job + 1))

    def first_unmaterialized_blocker(self, ref: ChunkRef, start: int, stop: int) -> tuple[int, int] | None:
        """The first job in this range that waits for an unmaterialized job, and the job that it waits for.

        A blocker that comes earlier in the range does not count, since it is materialized first.
        """
        if not self._definitions.metadata(ref).gate_indexes:
            return None
        codes, checked = self._state.job_states, set()
        for job, waits in self._waits_of(ref, start, stop):
            for wait in waits:
                if wait in checked:
                    continue
                checked.add(wait)
                for low, high in wait.unmaterialized_spans(codes):
                    for span in ((low, min(high, start)), (max(low, job), high)):
                        if (lacking := codes.find(UNMATERIALIZED, *span)) >= 0:
                            return job, lacking
        return None

    def _waits_of(self, ref: ChunkRef, start: int, stop: int) -> Iterator[tuple[int, list[GateWatch]]]:
        metadata = self._definitions.metadata(ref)
        known: dict[int, GateWatch] = {}
        for job in range(start, stop):
            indexes = metadata.gate_indexes[job - ref.first]
            for index in indexes:
                if index not in known:
                    known[index] = self._wait(ref, index, metadata.gates[index])
            yield job, [known[index] for index in indexes]

    def _wait(self, ref: ChunkRef, index: int, gate: Gate) -> GateWatch:
        wait = self._large.get((ref.name, index))
        if wait is None or wait.status == DISCARDED:
            wait = self._waits.get((gate, ref.batch)) or self._new_wait(ref, gate)
            if len(wait.members) > SMALL_GATE:
                self._large[ref.name, index] = wait
        return wait

    def _new_wait(self, ref: ChunkRef, gate: Gate) -> GateWatch:
        key = (gate, ref.batch)
        wait = self._waits[key] = GateWatch(key, self._definitions.catalog.members(gate, ref))
        for bucket in _buckets_with(wait):
            self._buckets.setdefault(bucket, {})[wait] = None
        if wait.has_failed_member(self._state.job_states, wait.members):
            self._settle(wait, CANCELED)
        else:
            self._follow(wait)
        return wait

    def _follow(self, wait: GateWatch) -> bool:
        """Watch the next member, or settle the gate if there is none."""
        if wait.move_on(self._state.job_states):
            self._watchers.setdefault(wait.cursor, []).append(wait)
            return False
        self._settle(
            wait, CANCELED if wait.has_failed_member(self._state.job_states, wait.members) else READY
        )
        return True

    def _settle(self, wait: GateWatch, status: int) -> None:
        wait.status = status
        if wait.size <= SMALL_GATE:
            self._remove(wait)  # Cheaper to work out again than to keep.

    def _remove(self, wait: GateWatch) -> None:
        del self._waits[wait.key]
        for bucket in _buckets_with(wait):
            del self._buckets[bucket][wait]


def _status(waits: list[GateWatch]) -> int:
    statuses = [wait.status for wait in waits]
    return CANCELED if CANCELED in statuses else BLOCKED if BLOCKED in statuses else READY


def _buckets_with(wait: GateWatch) -> set[int]:
    """None for a wait of one member, which is always the one that it watches."""
    return {bucket for span in wait.members for bucket in buckets_of(*span)} if wait.size > 1 else set()
