"""The ready jobs, in queues of interchangeable ones, so that planning does not grow with their number."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from itertools import count

from msgspec import Struct

from walkaway.common.range_map import overlaps
from walkaway.common.ranges import Ranges, merge_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import DEATHS_MAX, State
from walkaway.submitter.planning.policy import (
    QUEUES_PER_LINE,
    SIMILAR_NEEDS_FACTOR,
    TIME_NEEDED_GROWTH,
    UNKNOWN_LENGTH_S,
)
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.model.jobs import Needs


class PlacementNeeds(Struct, frozen=True):
    """A job's needs, and the care that its past calls for."""

    needs: Needs
    at_least_s: float = 0.0
    announce: bool = False
    alone: bool = False
    failed_on: str | None = None
    chain_rank: int = 0  # The `length_rank` of a long chain that it is part of.


class ReadyQueue:
    """Jobs with equal needs, oldest first."""

    def __init__(self, placement: PlacementNeeds, line: "Line") -> None:
        self.placement = placement
        self.needs = placement.needs
        self.line = line
        self.rank = max(length_rank(self.needs.estimate_s or UNKNOWN_LENGTH_S), placement.chain_rank)
        self.count = 0
        self._spans: list[tuple[int, int]] = []

    @property
    def oldest(self) -> int:
        return self._spans[0][0]

    @property
    def waiting(self) -> int:
        """Its jobs and those that wait behind it, or 0 once it is empty and the next queue has its turn."""
        return self.line.count if self.count else 0

    @property
    def needs_whole_nodes(self) -> bool:
        return self.needs.nodes > 1 or self.placement.alone

    def push(self, start: int, stop: int) -> None:
        insort(self._spans, (start, stop))
        self._add(stop - start)

    def take(self, count: int) -> Ranges:
        self._add(-count)
        taken: list[tuple[int, int]] = []
        used = 0
        while count:
            start, stop = self._spans[used]
            end = min(stop, start + count)
            if end < stop:
                self._spans[used] = (end, stop)
            else:
                used += 1
            count -= end - start
            taken.append((taken.pop()[0] if taken and taken[-1][1] == start else start, end))
        del self._spans[:used]
        return tuple(taken)

    def remove(self, start: int, stop: int) -> None:
        first = max(bisect_left(self._spans, (start,)) - 1, 0)
        last = bisect_left(self._spans, (stop,))
        kept = []
        for low, high in self._spans[first:last]:
            self._add(-max(min(high, stop) - max(low, start), 0))
            kept += [span for span in ((low, min(high, start)), (max(low, stop), high)) if span[0] < span[1]]
        self._spans[first:last] = kept

    def _add(self, count: int) -> None:
        self.count += count
        self.line.count += count


class Line:
    """Queues that need about the same. While the first of them finds no room, the others need no look."""

    def __init__(self) -> None:
        self.count = 0
        self._queues: dict[PlacementNeeds, ReadyQueue] = {}
        self._heap: list[tuple[tuple[int, int, int], int, ReadyQueue]] = []
        self._arrivals = count()

    @property
    def front(self) -> ReadyQueue:
        while True:
            order, arrival, queue = self._heap[0]
            if not queue.count:
                heapq.heappop(self._heap)
                del self._queues[queue.placement]
            elif order != serving_order(queue):
                heapq.heapreplace(self._heap, (serving_order(queue), arrival, queue))
            else:
                return queue

    def push(self, placement: PlacementNeeds, start: int, stop: int) -> None:
        queue = self._queues.get(placement)
        if queue is None:
            queue = self._queues[placement] = ReadyQueue(placement, self)
            heapq.heappush(
                self._heap, ((-placement.needs.priority, -queue.rank, start), next(self._arrivals), queue)
            )
        queue.push(start, stop)

    def remove(self, placement: PlacementNeeds, start: int, stop: int) -> None:
        if placement in self._queues:
            self._queues[placement].remove(start, stop)


class ReadyJobs:
    def __init__(self, state: State, definitions: Definitions) -> None:
        self._state = state
        self._definitions = definitions
        self._lines: dict[Hashable, Line] = {}
        self._chain_ranks = bytearray()  # By job, up to the last that has one.
        self._arrivals: list[tuple[int, int]] = []

    def take_arrivals(self) -> Ranges:
        """The jobs that were pushed since the last call."""
        arrivals, self._arrivals = self._arrivals, []
        return merge_ranges(arrivals)

    def chain_rank(self, job: int) -> int:
        return self._chain_ranks[job] if job < len(self._chain_ranks) else 0

    def set_chain_rank(self, job: int, rank: int) -> None:
        """Only while the job is in no queue."""
        self._chain_ranks += bytes(max(job + 1 - len(self._chain_ranks), 0))
        self._chain_ranks[job] = rank

    def push(self, jobs: Ranges) -> None:
        self._arrivals += jobs
        for placement, start, stop in self._runs(jobs):
            key = _line_key(placement)
            line = self._lines.get(key) or self._lines.setdefault(key, Line())
            line.push(placement, start, stop)

    def remove(self, jobs: Ranges, defined_by: ChunkRef | None = None) -> None:
        """Call it before the event that changes their state or their needs, or else give their old chunk."""
        for placement, start, stop in self._runs(jobs, defined_by):
            if line := self._lines.get(_line_key(placement)):
                line.remove(placement, start, stop)

    def placement(self, job: int, ref: ChunkRef | None = None) -> PlacementNeeds:
        needs = self._definitions.needs(job, ref)
        past = self._state.failure_history.get(job)
        if past is None:
            return PlacementNeeds(needs, announce=not needs.rerun, chain_rank=self.chain_rank(job))
        return PlacementNeeds(
            needs,
            _coarse(past.at_least_s * TIME_NEEDED_GROWTH),
            announce=not needs.rerun or past.deaths > 0,
            alone=past.deaths >= DEATHS_MAX - 1,
            failed_on=past.failed_on,
            chain_rank=self.chain_rank(job),
        )

    def by_group(self) -> dict[str, list[ReadyQueue]]:
        """The first queue of each line, by group, in the order in which they are served."""
        self._lines = {key: line for key, line in self._lines.items() if line.count}
        groups: dict[str, list[ReadyQueue]] = {}
        for queue in sorted((line.front for line in self._lines.values()), key=serving_order):
            groups.setdefault(queue.needs.group, []).append(queue)
        return groups

    def _runs(
        self, jobs: Ranges, defined_by: ChunkRef | None = None
    ) -> Iterator[tuple[PlacementNeeds, int, int]]:
        """Cut ranges wherever the placement changes."""
        state = self._state
        for current_ref, start, stop in self._definitions.pieces(jobs):
            ref, ids = defined_by or current_ref, range(start, stop)
            troubled = state.failure_history and not state.failure_history.keys().isdisjoint(ids)
            varied = len(self._definitions.metadata(ref).needs) > 1 or overlaps(state.resized, start, stop)
            run_start, current = start, self.placement(start, ref)
            if troubled or varied or any(self._chain_ranks[start:stop]):
                for job in ids[1:]:
                    if (placement := self.placement(job, ref)) != current:
                        yield current, run_start, job
                        run_start, current = job, placement
            yield current, run_start, stop


def serving_order(queue: ReadyQueue) -> tuple[int, int, int]:
    """Long jobs go first, which leaves short ones to fill the ends of allocations and of the run."""
    return -queue.needs.priority, -queue.rank, queue.oldest


def length_rank(seconds: float) -> int:
    """Lengths between the same two powers of two count as equal, and such jobs keep their order."""
    return int(min(seconds, 1e18)).bit_length()


def in_serving_order(lines: Iterable[Line]) -> Iterator[ReadyQueue]:
    """Each line's first queue. Once the caller has emptied a queue, the next of its line gets its turn."""
    heap = [(serving_order(line.front), 1, line) for line in lines if line.count]
    heapq.heapify(heap)
    while heap:
        _, turns, line = heapq.heappop(heap)
        queue = line.front
        yield queue
        if not queue.count and line.count and turns < QUEUES_PER_LINE:
            heapq.heappush(heap, (serving_order(line.front), turns + 1, line))


def _line_key(placement: PlacementNeeds) -> Hashable:
    needs = placement.needs
    size = (needs.group, needs.cpus, _step(needs.memory_bytes), needs.gpu_parts, needs.nodes, placement.alone)
    length = needs.kind if needs.estimate_s is None else _step(needs.estimate_s)
    return (
        size,
        length,
        placement.at_least_s,
        needs.checkpoint,
        placement.failed_on,
        needs.uses,
        needs.max_running,
    )


def _step(value: float) -> int:
    return math.ceil(math.log(value, SIMILAR_NEEDS_FACTOR)) if value > 1 else 0


def _coarse(seconds: float) -> float:
    """Round up by at most a tenth, so that jobs cut off together share a queue."""
    return round(1.1 ** math.ceil(math.log(seconds, 1.1)), 1) if seconds > 1 else 0.0
