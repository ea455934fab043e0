"""Finds the jobs that wait for given ones, reading only the chunks whose gates can reach those."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from walkaway.common.ranges import Ranges, ids_in, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, DROPPED, State
from walkaway.submitter.planning.index.reach import BUCKET_BITS, ChunkReaches, buckets_of, overlap, reach_of
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.model.jobs import Gate


class DependentFinder:
    def __init__(self, state: State, definitions: Definitions, read: Callable[[str], bytes]) -> None:
        self._state = state
        self._definitions = definitions
        self.reaches = ChunkReaches(state, definitions, read)

    def find(self, jobs: Ranges) -> Ranges:
        """Every materialized job that waits for one of these, directly or not."""
        unread = self.reaches.all() if jobs else {}
        if not unread:
            return ()
        waiters = _Waiters(self._state, self._definitions)
        reached, found = bytearray(len(self._state.job_states)), set[int]()
        frontier, searched, partly_read = jobs, set[int](), set[int]()
        while frontier:
            for start, stop in frontier:
                reached[start:stop] = b"\1" * (stop - start)
            buckets = {bucket for span in frontier for bucket in buckets_of(*span)}
            if not buckets <= searched:
                searched |= buckets
                wanted = reach_of(frontier)
                span = min(buckets) << BUCKET_BITS, max(buckets) + 1 << BUCKET_BITS
                # Most searches need only a few of a chunk's gates. One that comes back takes them all.
                for first in [first for first, reach in unread.items() if overlap(reach, wanted)]:
                    if first in partly_read:
                        del unread[first]
                        waiters.read(self._definitions.locate(first), 0, len(reached))
                    else:
                        partly_read.add(first)
                        waiters.read(self._definitions.locate(first), *span)
            fresh = list(waiters.take(frontier, buckets, reached))
            found.update(fresh)
            frontier = to_ranges(job for job in fresh if not reached[job])
        return to_ranges(found)


class _Waiters:
    """Who waits for whom in the chunks that one search has read. Each gate has one list of its jobs."""

    def __init__(self, state: State, definitions: Definitions) -> None:
        self._state = state
        self._definitions = definitions
        self._by_job: dict[int, list[list[int]]] = defaultdict(list)  # For a member that stands alone,
        self._by_bucket: dict[int, list[tuple[int, int, list[int]]]] = defaultdict(list)  # and for a range.
        self._shared: dict[tuple[Gate, str], list[int]] = {}  # Large gates, which many chunks may have.

    def read(self, ref: ChunkRef, low: int, high: int) -> None:
        """Take in at least those of a chunk's gates that have a member in this range of ids."""
        metadata, members = self._definitions.metadata(ref), self._definitions.catalog.members
        own_low, own_high = low - ref.batch_first, high - ref.batch_first
        gates = list(enumerate(metadata.gates))
        wanted = [at for at, gate in gates for start, stop in gate.own if start < own_high and stop > own_low]
        wanted += [at for at, gate in gates for start, stop in gate.earlier if start < high and stop > low]
        wanted += [at for at, gate in gates if not (gate.own or gate.earlier)]
        lists: dict[int, list[int]] = {at: [] for at in wanted}
        chunk = ((ref.first, ref.first + ref.count),)
        for job in ids_in(self._state.select(*range(BLOCKED, DROPPED), within=chunk)):
            for index in metadata.gate_indexes[job - ref.first]:
                if index in lists:
                    lists[index].append(job)
        for index, waiting in lists.items():
            gate = metadata.gates[index]
            if not (gate.own or gate.earlier):
                shared = self._shared.setdefault((gate, ref.batch), waiting)
                if shared is not waiting:
                    shared += waiting
                    continue
            for start, stop in members(gate, ref):
                if stop - start == 1:
                    self._by_job[start].append(waiting)
                else:
                    for bucket in buckets_of(start, stop):
                        self._by_bucket[bucket].append((start, stop, waiting))

    def take(self, jobs: Ranges, buckets: set[int], reached: bytearray) -> Iterator[int]:
        """Those that wait for these jobs, which lie in these buckets. A list is emptied as it is given."""
        lists = [waiting for job in ids_in(jobs) for waiting in self._by_job.pop(job, ())]
        for bucket in buckets:
            spans = self._by_bucket.get(bucket, ())
            lists += [
                waiting for start, stop, waiting in spans if waiting and reached.find(1, start, stop) >= 0
            ]
        for waiting in lists:
            yield from waiting
            waiting.clear()
