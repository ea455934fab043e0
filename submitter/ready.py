"""The ready jobs, in lots of interchangeable ones, so that planning does not grow with their number."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from itertools import count

from msgspec import Struct

from walkaway.eventstore.state import DEATHS_MAX, State
from walkaway.submitter.definitions import Definitions
from walkaway.workflow.jobs import Needs
from walkaway.workflow.range_map import overlaps
from walkaway.workflow.ranges import Ranges

# A job that the walltime cut off is next given this much more time than it had.
PATIENCE_GROWTH = 1.5
SHAPE_STEP = 1.25  # Memory and estimates within this factor of each other count as one shape.
LOTS_PER_SHAPE = 256  # Further lots of one shape wait for the next round, which bounds its work.


class Handling(Struct, frozen=True):
    """A job's needs, and the care that its past calls for."""

    needs: Needs
    at_least_s: float = 0.0
    announce: bool = False
    alone: bool = False
    failed_on: str | None = None


class Lot:
    """Jobs with equal needs, oldest first."""

    def __init__(self, handling: Handling, shape: "Shape") -> None:
        self.handling = handling
        self.needs = handling.needs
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


class Shape:
    """Lots that need about the same. While the first of them finds no room, the others need no look."""

    def __init__(self) -> None:
        self.count = 0
        self._lots: dict[Handling, Lot] = {}
        self._line: list[tuple[tuple[int, int], int, Lot]] = []
        self._arrivals = count()

    @property
    def front(self) -> Lot:
        while True:
            order, arrival, lot = self._line[0]
            if not lot.count:
                heapq.heappop(self._line)
                del self._lots[lot.handling]
            elif order != serving_order(lot):
                heapq.heapreplace(self._line, (serving_order(lot), arrival, lot))
            else:
                return lot

    def push(self, handling: Handling, start: int, stop: int) -> None:
        lot = self._lots.get(handling)
        if lot is None:
            lot = self._lots[handling] = Lot(handling, self)
            heapq.heappush(self._line, ((-handling.needs.priority, start), next(self._arrivals), lot))
        lot.push(start, stop)

    def remove(self, handling: Handling, start: int, stop: int) -> None:
        if handling in self._lots:
            self._lots[handling].remove(start, stop)


class ReadyJobs:
    def __init__(self, state: State, definitions: Definitions) -> None:
        self._state = state
        self._definitions = definitions
        self._shapes: dict[Hashable, Shape] = {}

    def push(self, jobs: Ranges) -> None:
        for handling, start, stop in self._runs(jobs):
            key = _shape_key(handling)
            shape = self._shapes.get(key) or self._shapes.setdefault(key, Shape())
            shape.push(handling, start, stop)

    def remove(self, jobs: Ranges) -> None:
        """Call it before the event that changes their state or their needs."""
        for handling, start, stop in self._runs(jobs):
            if shape := self._shapes.get(_shape_key(handling)):
                shape.remove(handling, start, stop)

    def handling(self, job: int) -> Handling:
        needs = self._definitions.needs(job)
        trouble = self._state.trouble.get(job)
        if trouble is None:
            return Handling(needs, announce=not needs.rerun)
        return Handling(
            needs,
            _coarse(trouble.at_least_s * PATIENCE_GROWTH),
            announce=not needs.rerun or trouble.deaths > 0,
            alone=trouble.deaths >= DEATHS_MAX - 1,
            failed_on=trouble.failed_on,
        )

    def by_group(self) -> dict[str, list[Lot]]:
        """The first lot of each shape, by group, in the order in which they are served."""
        self._shapes = {key: shape for key, shape in self._shapes.items() if shape.count}
        groups: dict[str, list[Lot]] = {}
        for lot in sorted((shape.front for shape in self._shapes.values()), key=serving_order):
            groups.setdefault(lot.needs.group, []).append(lot)
        return groups

    def _runs(self, jobs: Ranges) -> Iterator[tuple[Handling, int, int]]:
        """Cut ranges wherever the handling changes."""
        state = self._state
        for ref, start, stop in self._definitions.pieces(jobs):
            ids = range(start, stop)
            troubled = state.trouble and not state.trouble.keys().isdisjoint(ids)
            varied = len(self._definitions.outline(ref).needs) > 1 or overlaps(state.resized, start, stop)
            run_start, current = start, self.handling(start)
            if troubled or varied:
                for job in ids[1:]:
                    if (handling := self.handling(job)) != current:
                        yield current, run_start, job
                        run_start, current = job, handling
            yield current, run_start, stop


def serving_order(lot: Lot) -> tuple[int, int]:
    return -lot.needs.priority, lot.oldest


def in_serving_order(shapes: Iterable[Shape]) -> Iterator[Lot]:
    """Each shape's first lot. Once the caller has emptied a lot, the next of its shape gets its turn."""
    line = [(serving_order(shape.front), 1, shape) for shape in shapes if shape.count]
    heapq.heapify(line)
    while line:
        _, turns, shape = heapq.heappop(line)
        lot = shape.front
        yield lot
        if not lot.count and shape.count and turns < LOTS_PER_SHAPE:
            heapq.heappush(line, (serving_order(shape.front), turns + 1, shape))


def _shape_key(handling: Handling) -> Hashable:
    needs = handling.needs
    size = (needs.group, needs.cpus, _step(needs.memory_bytes), needs.gpus, needs.nodes, handling.alone)
    length = needs.kind if needs.estimate_s is None else _step(needs.estimate_s)
    return size, length, handling.at_least_s, needs.checkpoint, handling.failed_on


def _step(value: float) -> int:
    return math.ceil(math.log(value, SHAPE_STEP)) if value > 1 else 0


def _coarse(seconds: float) -> float:
    """Round up by at most a tenth, so that jobs cut off together share a lot."""
    return round(1.1 ** math.ceil(math.log(seconds, 1.1)), 1) if seconds > 1 else 0.0
