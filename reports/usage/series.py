"""Measurements over time, thinned as they arrive, so that any number of them takes little room."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING

from msgspec import Struct, field

if TYPE_CHECKING:
    Numbers = array[float]
else:
    Numbers = array

POINTS_MAX = 256

Extent = tuple[float, float, float]  # Minimum, mean and maximum.


def numbers() -> Numbers:
    return array("d")


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def _merge(metric: str, values: Sequence[float]) -> float:
    """Memory keeps its peaks, because the peak is what kills a job. Rates are averaged."""
    if not values:
        return math.nan
    return _mean(values) if metric.endswith(("_per_s", "cpu_percent")) else max(values)


class Series(Struct):
    """At most `points_max` points for each metric, and the exact extent of all samples. A gap is NaN."""

    points_max: int = POINTS_MAX
    samples: int = 0
    times: Numbers = field(default_factory=numbers)
    points: dict[str, Numbers] = {}
    _stride: int = 1
    _waiting: list[tuple[float, dict[str, float]]] = []
    _totals: dict[str, tuple[float, float, float, int]] = {}

    def add(self, time: float, values: dict[str, float]) -> None:
        self.samples += 1
        self._waiting.append((time, values))
        if len(self._waiting) >= self._stride:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        if len(self.times) >= self.points_max:
            self._halve()
        for metric in sorted(set(self.points).union(*(values for _, values in waiting))):
            column = [values[metric] for _, values in waiting if metric in values]
            if metric not in self.points:
                self.points[metric] = array("d", [math.nan]) * len(self.times)
            self.points[metric].append(_merge(metric, column))
            if column:
                least, total, most, count = self._totals.get(metric, (math.inf, 0.0, -math.inf, 0))
                extent = (min(least, *column), total + sum(column), max(most, *column), count + len(column))
                self._totals[metric] = extent
        self.times.append(waiting[-1][0])

    def extents(self) -> dict[str, Extent]:
        self.flush()
        return {
            metric: (least, total / count, most)
            for metric, (least, total, most, count) in sorted(self._totals.items())
        }

    def _halve(self) -> None:
        self._stride *= 2
        starts = range(0, len(self.times), 2)
        self.times = array("d", (self.times[start : start + 2][-1] for start in starts))
        for metric, points in self.points.items():
            pairs = ([value for value in points[at : at + 2] if not math.isnan(value)] for at in starts)
            self.points[metric] = array("d", (_merge(metric, pair) for pair in pairs))


class Spans(Struct):
    """Stretches of time, each with a weight. For each weight it has their starts, and their ends."""

    edges: dict[int, tuple[Numbers, Numbers]] = {}

    @classmethod
    def of(cls, spans: Iterable[tuple[float, float, int]]) -> "Spans":
        made = cls()
        for span in spans:
            made.add(*span)
        return made

    def add(self, start: float, end: float, weight: int) -> None:
        starts, ends = self.edges.get(weight) or self.edges.setdefault(weight, (numbers(), numbers()))
        starts.append(start)
        ends.append(end)


def mean_load(groups: Sequence[Spans], start: float, end: float, bins: int) -> list[float]:
    """For each equal part of start..end, the mean sum of the weights of the spans."""
    width = max(end - start, 1e-6) / bins
    limits = [start + index * width for index in range(bins + 1)]
    loads = [0.0] * bins
    for weight in sorted({weight for spans in groups for weight in spans.edges}):
        for side, change in enumerate((weight, -weight)):
            times = sorted(
                chain.from_iterable(each.edges[weight][side] for each in groups if weight in each.edges)
            )
            for index, (first, stop) in enumerate(pairwise(bisect_left(times, limit) for limit in limits)):
                # An edge before a bin counts for all of it, and one inside it for the part that follows.
                late_s = math.fsum(times[first:stop] + [-limits[index]] * (stop - first))
                loads[index] += change * (stop - late_s / width)
    return [max(load, 0.0) for load in loads]
