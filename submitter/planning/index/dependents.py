"""Finds the jobs that wait for given ones, reading only the chunks whose gates can reach those."""

from itertools import islice

from walkaway.common.ranges import Ranges, ids_in, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, DROPPED, State
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.model.jobs import Gate

REGION_BITS = 12  # A chunk's reach has a bit for each region of this many ids, as a power of two.
BUCKET_BITS = 8


def buckets_of(start: int, stop: int) -> range:
    return range(start >> BUCKET_BITS, (stop - 1 >> BUCKET_BITS) + 1)


def _regions(jobs: Ranges) -> int:
    bits = 0
    for start, stop in jobs:
        bits |= (2 << (stop - 1 >> REGION_BITS)) - (1 << (start >> REGION_BITS))
    return bits


class DependentFinder:
    def __init__(self, state: State, definitions: Definitions) -> None:
        self._state = state
        self._definitions = definitions
        self._reach: dict[ChunkRef, int] = {}  # The regions that hold what each chunk's jobs wait for.
        self._chunks_seen = 0

    def find(self, jobs: Ranges) -> Ranges:
        """Every materialized job that waits for one of these, directly or not."""
        self._note_new_chunks()
        unread = dict(self._reach)
        waiters: dict[tuple[Gate, str], list[int]] = {}
        spans: dict[int, list[tuple[int, int, list[int]]]] = {}  # By bucket: members, and who waits for them.
        reached, found = bytearray(len(self._state.job_states)), set[int]()
        frontier, regions = jobs, 0
        while frontier:
            for start, stop in frontier:
                reached[start:stop] = b"\1" * (stop - start)
            buckets = {bucket for span in frontier for bucket in buckets_of(*span)}
            if new_regions := _regions(frontier) & ~regions:
                regions |= new_regions
                for ref in [ref for ref, reach in unread.items() if reach & new_regions]:
                    del unread[ref]
                    self._read_gates(ref, waiters, spans)
            fresh: list[int] = []
            for bucket in buckets:
                for start, stop, waiting in spans.get(bucket, ()):
                    if waiting and reached.find(1, start, stop) >= 0:
                        found.update(waiting)
                        fresh += [job for job in waiting if not reached[job]]
                        waiting.clear()
            frontier = to_ranges(fresh)
        return to_ranges(found)

    def _note_new_chunks(self) -> None:
        definitions, regions = self._definitions, dict[tuple[Gate, str], int]()
        for first in list(islice(self._state.chunks.values(), self._chunks_seen, None)):
            ref, reach = definitions.locate(first), 0
            for gate in definitions.metadata(ref).gates:
                if (gate, ref.batch) not in regions:
                    regions[gate, ref.batch] = _regions(definitions.catalog.members(gate, ref))
                reach |= regions[gate, ref.batch]
            if reach:
                self._reach[ref] = reach
            self._chunks_seen += 1

    def _read_gates(
        self,
        ref: ChunkRef,
        waiters: dict[tuple[Gate, str], list[int]],
        spans: dict[int, list[tuple[int, int, list[int]]]],
    ) -> None:
        metadata, lists = self._definitions.metadata(ref), []
        for gate in metadata.gates:
            key = (gate, ref.batch)
            if key not in waiters:
                waiters[key] = []
                for start, stop in self._definitions.catalog.members(gate, ref):
                    for bucket in buckets_of(start, stop):
                        spans.setdefault(bucket, []).append((start, stop, waiters[key]))
            lists.append(waiters[key])
        chunk = ((ref.first, ref.first + ref.count),)
        for job in ids_in(self._state.select(*range(BLOCKED, DROPPED), within=chunk)):
            for index in metadata.gate_indexes[job - ref.first]:
                lists[index].append(job)
