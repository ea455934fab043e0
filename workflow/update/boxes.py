"""Parts of a sweep as boxes: some rows of each axis, in every combination. No point is spelled out."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges, count_ids, ids_in, intersect_ranges, subtract_ranges, to_ranges
from walkaway.workflow.model.batch import Axis, Field
from walkaway.workflow.model.template import Grid

RUNS_MAX = 2_000_000
SPAN_ROWS_LISTED_MAX = 4096  # More numbers than this stay a range, and are not written out.


class Run(NamedTuple):
    """Consecutive jobs or rows of the file, and the consecutive ones of the workflow that they are."""

    new: int
    old: int
    length: int


Box = list[Ranges]  # Rows, by axis.
RowMap = list[list[Run]]  # By axis: the rows of a box in one grid, and where they are in another.


def join_runs(runs: Sequence[Run]) -> list[Run]:
    joined: list[Run] = []
    for run in runs:
        last = joined[-1] if joined else None
        if last and (last.new + last.length, last.old + last.length) == run[:2]:
            joined[-1] = Run(last.new, last.old, last.length + run.length)
        else:
            joined.append(run)
    return joined


def pairs_in(runs: Sequence[Run]) -> list[tuple[int, int]]:
    return [(run.new + step, run.old + step) for run in runs for step in range(run.length)]


def box_of(rows: RowMap) -> Box:
    return [tuple((run.new, run.new + run.length) for run in runs) for runs in rows]


def overlap(one: Box, other: Box) -> bool:
    return all(map(intersect_ranges, one, other))


def subtract_box(box: Box, other: Box) -> list[Box]:
    """What is left of `box`, as at most one box for each axis."""
    if not overlap(box, other):
        return [box]
    common = list(map(intersect_ranges, box, other))
    rest = (
        [*common[:axis], subtract_ranges(box[axis], other[axis]), *box[axis + 1 :]]
        for axis in range(len(box))
    )
    return [each for each in rest if all(each)]


def boxes_around(grid: Grid, points: list[int]) -> Iterator[Box]:
    """Boxes that hold just these points."""
    axes = list(zip(grid.strides, grid.sizes, strict=True))
    box = [to_ranges({point // stride % size for point in points}) for stride, size in axes]
    if prod(map(count_ids, box)) == len(points):
        yield box
        return
    for start, stop in to_ranges(points):
        while start < stop:
            axis = next(
                at for at, stride in enumerate(grid.strides) if not start % stride and start + stride <= stop
            )
            rows = [start // stride % size for stride, size in axes]
            count = min((stop - start) // grid.strides[axis], grid.sizes[axis] - rows[axis])
            outer: Box = [((row, row + 1),) for row in rows[:axis]]
            inner: Box = [((0, size),) for size in grid.sizes[axis + 1 :]]
            yield [*outer, ((rows[axis], rows[axis] + count),), *inner]
            start += count * grid.strides[axis]


def point_runs(rows: RowMap, new: Grid, old: Grid) -> list[Run]:
    """The points of a box in both grids."""
    inner = len(rows) - 1
    while inner and new.sizes[inner] == old.sizes[inner] and rows[inner] == [Run(0, 0, new.sizes[inner])]:
        inner -= 1
    count = prod(sum(run.length for run in runs) for runs in rows[:inner]) * len(rows[inner])
    if count > RUNS_MAX:
        raise InputError(
            f"The change cuts a sweep into {count:,} separate runs of jobs, and `update` takes at most "
            f"{RUNS_MAX:,}. Leave the old sweep as it was, and give the new values an entry of their own."
        )
    stride = new.strides[inner]
    return [
        Run(new_start + run.new * stride, old_start + run.old * stride, run.length * stride)
        for new_start, old_start in points_along(rows, range(inner), new, old, at_row_zero=True)
        for run in rows[inner]
    ]


def points_along(
    rows: RowMap, axes: Sequence[int], new: Grid, old: Grid, *, at_row_zero: bool = False
) -> Iterator[tuple[int, int]]:
    """A point of the box in both grids, for each combination of these axes.

    The other axes are at the box's first row or, with `at_row_zero`, at the grid's.
    """
    offsets = []
    for axis, runs in enumerate(rows):
        if axis in axes or not at_row_zero:
            pairs = pairs_in(runs) if axis in axes else [runs[0][:2]]
            offsets.append([(a * new.strides[axis], b * old.strides[axis]) for a, b in pairs])
    for combination in product(*offsets):
        yield sum(pair[0] for pair in combination), sum(pair[1] for pair in combination)


def as_sweeps(grid: Grid, box: Box) -> Iterator[tuple[Grid, RowMap]]:
    """The box as sweeps of its own. It takes several if it has gaps in a long range of numbers."""
    choices = [
        [(span,) for span in rows] if axis.span and count_ids(rows) > SPAN_ROWS_LISTED_MAX else [rows]
        for axis, rows in zip(grid.axes, box, strict=True)
    ]
    for part in product(*choices):
        axes = [_narrowed(grid, number, rows) for number, rows in enumerate(part)]
        yield Grid(axes), [_packed(rows) for rows in part]


def _narrowed(grid: Grid, number: int, rows: Ranges) -> Axis:
    axis = grid.axes[number]
    if axis.span and len(rows) == 1:
        values = range(*axis.span)[rows[0][0] : rows[0][1]]
        return Axis(axis.names, span=(values.start, values.stop, values.step), width=axis.width)
    return Axis(axis.names, [grid.cells(Field(number, at), ids_in(rows)) for at in range(len(axis.names))])


def _packed(rows: Ranges) -> list[Run]:
    runs, taken = [], 0
    for start, stop in rows:
        runs.append(Run(start, taken, stop - start))
        taken += stop - start
    return runs
