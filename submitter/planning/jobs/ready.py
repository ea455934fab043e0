"""The ready jobs, in lots of interchangeable ones, so that planning does not grow with their number."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from itertools import count

from msgspec import Struct

from walkaway.common.range_map import overlaps
from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import DEATHS_MAX, State
from walkaway.workflow.model.jobs import Needs

# A job that the walltime cut off is next given this much more time than it had.
TIME_NEEDED_GROWTH = 1.5
SHAPE_STEP = 1.25  # Memory and estimates within this factor of each other count as one shape.
QUEUES_PER_SHAPE = 256  # Further lots of one shape wait for the next round, which bounds its work.


class PlacementNeeds(Struct, frozen=True):
    """A job's needs, and the care that its past calls for."""

    needs: Needs
    at_least_s: float = 0.0
    announce: bool = False
    alone: bool = False
    failed_on: str | None = None


class ReadyQueue:
    """Jobs with equal needs, oldest first."""

    def __init__(self, placement: PlacementNeeds, shape: "SimilarQueues") -> None:
        self.placement = placement
        self.needs = placement.needs
        self.shape = shape
        self.count = 0
        self._spans: list[tuple[int, int]] = []

    @property
    def oldest(self) -> int:
        return self._spans[0][0]

    @property
    def waiting(self) -> int:
        """Its jobs and those that wait behind it, or 0 once it is empty and the next lot has its turn."""
        return self.shape.count if self.count else 0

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
        self.shape.count += count


class SimilarQueues:
    """Lots that need about the same. While the first of them finds no room, the others need no look."""

    def __init__(self) -> None:
        self.count = 0
        self._lots: dict[PlacementNeeds, ReadyQueue] = {}
        self._line: list[tuple[tuple[int, int], int, ReadyQueue]] = []
        self._arrivals = count()

    @property
    def front(self) -> ReadyQueue:
        while True:
            order, arrival, queue = self._line[0]
            if not queue.count:
                heapq.heappop(self._line)
                del self._lots[queue.placement]
            elif order != serving_order(queue):
                heapq.heapreplace(self._line, (serving_order(queue), arrival, queue))
            else:
                return queue

    def push(self, placement: PlacementNeeds, start: int, stop: int) -> None:
        queue = self._lots.get(placement)
        if queue is None:
            queue = self._lots[placement] = ReadyQueue(placement, self)
            heapq.heappush(self._line, ((-placement.needs.priority, start), next(self._arrivals), queue))
        queue.push(start, stop)

    def remove(self, placement: PlacementNeeds, start: int, stop: int) -> None:
        if placement in self._lots:
            self._lots[placement].remove(start, stop)


class ReadyJobs:
    def __init__(self, state: State, definitions: Definitions) -> None:
        self._state = state
        self._definitions = definitions
        self._shapes: dict[Hashable, SimilarQueues] = {}

    def push(self, jobs: Ranges) -> None:
        for placement, start, stop in self._runs(jobs):
            key = _shape_key(placement)
            shape = self._shapes.get(key) or self._shapes.setdefault(key, SimilarQueues())
            shape.push(placement, start, stop)

    def remove(self, jobs: Ranges) -> None:
        """Call it before the event that changes their state or their needs."""
        for placement, start, stop in self._runs(jobs):
            if shape := self._shapes.get(_shape_key(placement)):
                shape.remove(placement, start, stop)

    def placement(self, job: int) -> PlacementNeeds:
        needs = self._definitions.needs(job)
        past = self._state.failure_history.get(job)
        if past is None:
            return PlacementNeeds(needs, announce=not needs.rerun)
        return PlacementNeeds(
            needs,
            _coarse(past.at_least_s * TIME_NEEDED_GROWTH),
            announce=not needs.rerun or past.deaths > 0,
            alone=past.deaths >= DEATHS_MAX - 1,
            failed_on=past.failed_on,
        )

    def by_group(self) -> dict[str, list[ReadyQueue]]:
        """The first lot of each shape, by group, in the order in which they are served."""
        self._shapes = {key: shape for key, shape in self._shapes.items() if shape.count}
        groups: dict[str, list[ReadyQueue]] = {}
        for queue in sorted((shape.front for shape in self._shapes.values()), key=serving_order):
            groups.setdefault(queue.needs.group, []).append(queue)
        return groups

    def _runs(self, jobs: Ranges) -> Iterator[tuple[PlacementNeeds, int, int]]:
        """Cut ranges wherever the handling changes."""
        state = self._state
        for ref, start, stop in self._definitions.pieces(jobs):
            ids = range(start, stop)
            troubled = state.failure_history and not state.failure_history.keys().isdisjoint(ids)
            varied = len(self._definitions.metadata(ref).needs) > 1 or overlaps(state.resized, start, stop)
            run_start, current = start, self.placement(start)
            if troubled or varied:
                for job in ids[1:]:
                    if (placement := self.placement(job)) != current:
                        yield current, run_start, job
                        run_start, current = job, placement
            yield current, run_start, stop


def serving_order(queue: ReadyQueue) -> tuple[int, int]:
    return -queue.needs.priority, queue.oldest


def in_serving_order(shapes: Iterable[SimilarQueues]) -> Iterator[ReadyQueue]:
    """Each shape's first lot. Once the caller has emptied a lot, the next of its shape gets its turn."""
    line = [(serving_order(shape.front), 1, shape) for shape in shapes if shape.count]
    heapq.heapify(line)
    while line:
        _, turns, shape = heapq.heappop(line)
        queue = shape.front
        yield queue
        if not queue.count and shape.count and turns < QUEUES_PER_SHAPE:
            heapq.heappush(line, (serving_order(shape.front), turns + 1, shape))


def _shape_key(placement: PlacementNeeds) -> Hashable:
    needs = placement.needs
    size = (needs.group, needs.cpus, _step(needs.memory_bytes), needs.gpus, needs.nodes, placement.alone)
    length = needs.kind if needs.estimate_s is None else _step(needs.estimate_s)
    return size, length, placement.at_least_s, needs.checkpoint, placement.failed_on


def _step(value: float) -> int:
    return math.ceil(math.log(value, SHAPE_STEP)) if value > 1 else 0


def _coarse(seconds: float) -> float:
    """Round up by at most a tenth, so that jobs cut off together share a lot."""
    return round(1.1 ** math.ceil(math.log(seconds, 1.1)), 1) if seconds > 1 else 0.0
