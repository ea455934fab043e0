"""Values by job id, as a sorted list of (start, stop, value), so that a million neighbours share one."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import pairwise
from operator import itemgetter
from typing import TypeVar

from walkaway.common.ranges import Ranges

V = TypeVar("V")
RangeMap = list[tuple[int, int, V]]

_STOP = itemgetter(1)


def lookup(spans: RangeMap[V], job: int) -> V | None:
    index = bisect_right(spans, job, key=_STOP)
    return spans[index][2] if index < len(spans) and spans[index][0] <= job else None


def overlaps(spans: RangeMap[V], start: int, stop: int) -> bool:
    index = bisect_right(spans, start, key=_STOP)
    return index < len(spans) and spans[index][0] < stop


def update(spans: RangeMap[V], jobs: Ranges, change: Callable[[V | None], V | None]) -> None:
    """Give each of these jobs the value that `change` makes of its old one. None stands for no value."""
    if not jobs:
        return
    # One more span on each side, so that equal neighbours are joined.
    first = max(bisect_right(spans, jobs[0][0], key=_STOP) - 1, 0)
    last = bisect_right(spans, jobs[-1][1], key=_STOP) + 1
    old, chosen = spans[first:last], [(start, stop, True) for start, stop in jobs]
    edges = sorted({edge for each in (old, chosen) for span in each for edge in span[:2]})
    new: RangeMap[V] = []
    for start, stop in pairwise(edges):
        value = lookup(old, start)
        if lookup(chosen, start):
            value = change(value)
        if value is not None:
            new.append((new.pop()[0] if new and new[-1][1:] == (start, value) else start, stop, value))
    spans[first:last] = new
