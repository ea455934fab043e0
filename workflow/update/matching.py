"""Finds which of the workflow's jobs each job of the file is, and gives ids to those that are new.

A job is known by its name, and an unnamed one by its command. Large sweeps are matched axis by axis.
"new" is the file, compiled by itself, and "old" is the workflow.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from walkaway.common.errors import InputError
from walkaway.common.ranges import (
    Ranges,
    count_ids,
    intersect_ranges,
    merge_ranges,
    subtract_ranges,
    to_ranges,
)
from walkaway.workflow.catalog.expand import Jobs
from walkaway.workflow.model.batch import Field
from walkaway.workflow.model.jobs import Context
from walkaway.workflow.model.template import Grid, fields_of
from walkaway.workflow.names.columns import ENUMERATED_MAX
from walkaway.workflow.names.patterns import NamePattern
from walkaway.workflow.update import boxes
from walkaway.workflow.update.boxes import Box, RowMap, Run
from walkaway.workflow.update.reader import JobReader, SweptSource

SPELLED_OUT_MAX = 10_000  # A sweep of up to this many jobs is compared job by job.
BOXES_MAX = 256


class SweepMatch(NamedTuple):
    """A box of one of the file's sweeps, and the sweep of the workflow that has those jobs, or will."""

    new: SweptSource
    rows: RowMap
    first: int
    grid: Grid

    def runs(self, rows: RowMap | None = None) -> list[Run]:
        points = boxes.point_runs(rows or self.rows, self.new.grid, self.grid)
        return [Run(self.new.first + run.new, self.first + run.old, run.length) for run in points]


class Matching:
    def __init__(self, old: JobReader, new: JobReader, owned: Ranges, removed: Ranges) -> None:
        """`owned` are the jobs that the file gave last time. One that came by `add` matches only by name."""
        self.kept_sweeps: list[SweepMatch] = []
        self.added_sweeps: list[SweepMatch] = []
        self.added_listed: Ranges = ()  # By their ids in the file. They come before the added sweeps.
        self._old, self._new, self._owned, self._removed = old, new, owned, removed
        self._pairs: dict[int, int] = {}  # By the id in the file.

        large = [each for each in new.sweeps() if each.grid.count > SPELLED_OUT_MAX]
        small = subtract_ranges(new.all_jobs, merge_ranges(each.span for each in large))
        unnamed = self._match_by_name(small)
        for sweep in sorted(large, key=lambda each: not each.source.name):
            self._match_sweep(sweep)
        runs = [run for match in self.kept_sweeps for run in match.runs()]
        by_command = self._match_by_command(
            unnamed, merge_ranges((run.old, run.old + run.length) for run in runs)
        )
        self.paired = boxes.join_runs([Run(job, self._pairs[job], 1) for job in sorted(self._pairs)])
        self.paired += by_command
        self.kept = sorted(runs + self.paired)  # All matches: by a sweep's structure, or job by job.
        self._runs = sorted(self.kept + self._number_new_jobs(small, large))
        self._starts = [run.new for run in self._runs]

    def image(self, jobs: Ranges) -> Ranges:
        """The ids in the workflow of these jobs of the file."""
        found = []
        for start, stop in jobs:
            for run in self._runs[
                bisect_right(self._starts, start) - 1 : bisect_right(self._starts, stop - 1)
            ]:
                shift = run.old - run.new
                found.append((max(start, run.new) + shift, min(stop, run.new + run.length) + shift))
        return merge_ranges(found)

    def in_order(self) -> Ranges:
        """The ids of the file's jobs, in the file's order."""
        return tuple((run.old, run.old + run.length) for run in boxes.join_runs(self._runs))

    def _match_by_name(self, jobs: Ranges) -> Ranges:
        """Returns those that have no name."""
        unnamed: list[tuple[int, int]] = []
        for start, piece in self._new.pieces(jobs):
            if not any(piece.names):
                unnamed.append((start, start + len(piece.commands)))
                continue
            for job, name in enumerate(piece.names, start):
                if not name:
                    unnamed.append((job, job + 1))
                elif (found := self._old.names.exact(name)) is not None:
                    self._pairs[job] = found
        return merge_ranges(unnamed)

    def _match_by_command(self, unnamed: Ranges, taken: Ranges) -> list[Run]:
        """Jobs with one command are paired in order, first those with the same folder and variables."""
        if not unnamed:
            return []
        large = [each for each in self._old.sweeps() if each.grid.count > SPELLED_OUT_MAX]
        for sweep in large:
            if not sweep.source.name and self._was_ours(sweep):
                for job, old in _by_parameters(self._new, unnamed, sweep):
                    if not intersect_ranges(taken, ((old, old + 1),)):
                        self._pairs.setdefault(job, old)
        taken = merge_ranges((*taken, *(each.span for each in large)))

        runs: list[Run] = []
        waiting = subtract_ranges(unnamed, to_ranges(self._pairs))
        taken = merge_ranges((*taken, *to_ranges(self._pairs.values())))
        for key in (_command_and_context, _command):
            for jobs in (self._owned, self._removed):
                found = _pair_equals(self._new, waiting, self._old, subtract_ranges(jobs, taken), key)
                waiting = subtract_ranges(waiting, tuple((run.new, run.new + run.length) for run in found))
                taken = merge_ranges((*taken, *((run.old, run.old + run.length) for run in found)))
                runs += found
        return runs

    def _was_ours(self, sweep: SweptSource) -> bool:
        return any(intersect_ranges(jobs, (sweep.span,)) for jobs in (self._owned, self._removed))

    def _match_sweep(self, sweep: SweptSource) -> None:
        for old in self._old.sweeps():
            if not (sweep.source.name or self._was_ours(old)):
                continue
            rows = (
                None if any(each.first == old.first for each in self.kept_sweeps) else _match_rows(sweep, old)
            )
            if rows is None:
                self._match_names_between(sweep, old)
            elif all(rows) and not any(
                boxes.overlap(boxes.box_of(rows), box) for box in self._kept_boxes(sweep)
            ):
                self.kept_sweeps.append(SweepMatch(sweep, rows, old.first, old.grid))
        if sweep.source.name:
            self._match_listed_names(sweep)
            return
        ours = intersect_ranges(merge_ranges((*self._owned, *self._removed)), self._old.listed_jobs)
        kept = self._kept_boxes(sweep)
        for old_job, job in _by_parameters(
            self._old, subtract_ranges(ours, to_ranges(self._pairs.values())), sweep
        ):
            point = next(boxes.boxes_around(sweep.grid, [job - sweep.first]))
            if not any(boxes.overlap(point, box) for box in kept):
                self._pairs.setdefault(job, old_job)

    def _kept_boxes(self, sweep: SweptSource) -> list[Box]:
        return [boxes.box_of(each.rows) for each in self.kept_sweeps if each.new is sweep]

    def _match_listed_names(self, sweep: SweptSource) -> None:
        pattern = sweep.pattern()
        for start, piece in self._old.pieces(self._old.listed_jobs):
            for old, name in enumerate(piece.names, start):
                if name and (job := pattern.exact(name)) is not None:
                    self._pairs[job] = old

    def _match_names_between(self, sweep: SweptSource, old: SweptSource) -> None:
        """Two sweeps of different shapes can still share names. The smaller is then spelled out."""
        if not (sweep.source.name and old.source.name) or sweep.pattern().shared_name(old.pattern()) is None:
            return
        few, many = sorted((sweep, old), key=lambda each: each.grid.count)
        if few.grid.count > ENUMERATED_MAX:
            raise InputError(
                f"The sweep {sweep.pattern().shown()!r} has changed its shape, and has more than "
                f"{ENUMERATED_MAX:,} jobs to compare one by one. "
                "Keep its name and its parameters, in their order."
            )
        pattern = many.pattern()
        for one, name in enumerate(few.grid.render(few.source.name, range(few.grid.count)), few.first):
            if (other := pattern.exact(name)) is not None:
                job, old_job = (one, other) if few is sweep else (other, one)
                self._pairs[job] = old_job

    def _number_new_jobs(self, small: Ranges, large: list[SweptSource]) -> list[Run]:
        unmatched = subtract_ranges(
            self._new.all_jobs, merge_ranges((run.new, run.new + run.length) for run in self.kept)
        )
        left = {sweep.first: self._boxes_left(sweep) for sweep in large}
        listed = merge_ranges((*small, *(sweep.span for sweep in large if left[sweep.first] is None)))
        self.added_listed = intersect_ranges(unmatched, listed)
        if count_ids(subtract_ranges(self.added_listed, small)) > ENUMERATED_MAX:
            raise InputError(
                f"The workflow has a scattered part of a sweep, and more than {ENUMERATED_MAX:,} jobs of it "
                "would have to be listed one by one. Submit the whole into a new folder."
            )
        runs, first = [], self._old.catalog.total
        for start, stop in self.added_listed:
            runs.append(Run(start, first, stop - start))
            first += stop - start
        for sweep in large:
            for box in sorted(left[sweep.first] or ()):
                for grid, rows in boxes.as_sweeps(sweep.grid, box):
                    self.added_sweeps.append(SweepMatch(sweep, rows, first, grid))
                    runs += self.added_sweeps[-1].runs()
                    first += grid.count
        return runs

    def _boxes_left(self, sweep: SweptSource) -> list[Box] | None:
        """The sweep's new jobs, or None if they are too scattered for boxes."""
        start, stop = sweep.span
        taken = self._kept_boxes(sweep)
        if points := [job - start for job in self._pairs if start <= job < stop]:
            taken += boxes.boxes_around(sweep.grid, points)
        left: list[Box] = [[((0, size),) for size in sweep.grid.sizes]]
        for box in taken:
            left = [rest for each in left for rest in boxes.subtract_box(each, box)]
            if len(left) > BOXES_MAX:
                return None
        return left


def _command(jobs: Jobs) -> Sequence[Hashable]:
    return jobs.commands


def _command_and_context(jobs: Jobs) -> Sequence[Hashable]:
    plain = Context()
    pairs = zip(jobs.commands, jobs.contexts, strict=True)
    return [command if context == plain else (command, context) for command, context in pairs]


def _pair_equals(
    new: JobReader,
    new_jobs: Ranges,
    old: JobReader,
    old_jobs: Ranges,
    key: Callable[[Jobs], Sequence[Hashable]],
) -> list[Run]:
    """Each new job takes the first old one with its key that is still free."""
    if not (new_jobs and old_jobs):
        return []
    first_free: dict[Hashable, int] = {}
    next_alike: dict[int, int] = {}
    for start, piece in reversed(list(old.pieces(old_jobs))):
        for job, value in reversed(list(enumerate(key(piece), start))):
            if value in first_free:
                next_alike[job] = first_free[value]
            first_free[value] = job
    runs: list[list[int]] = []
    expected = (-1, -1)
    for start, piece in new.pieces(new_jobs):
        for job, value in enumerate(key(piece), start):
            if (found := first_free.pop(value, None)) is None:
                continue
            if found in next_alike:
                first_free[value] = next_alike[found]
            if (job, found) == expected:
                runs[-1][2] += 1
            else:
                runs.append([job, found, 1])
            expected = (job + 1, found + 1)
    return [Run(*run) for run in runs]


def _match_rows(new: SweptSource, old: SweptSource) -> RowMap | None:
    """The rows that two sweeps share on each axis. None if they differ in shape."""
    identity = attrgetter("name" if new.source.name else "command")
    same_axes = [axis.names for axis in new.grid.axes] == [axis.names for axis in old.grid.axes]
    if not same_axes or identity(new.source) != identity(old.source):
        return None
    rows = []
    for number, axis in enumerate(new.grid.axes):
        fields = [Field(number, column) for column in range(len(axis.names))]
        if new.source.name:
            fields = [field for field in fields_of(new.source.name) if field.axis == number]
        runs = _match_axis(new.grid, old.grid, number, fields)
        if runs is None:
            return None
        rows.append(runs)
    return rows


def _match_axis(new: Grid, old: Grid, number: int, fields: list[Field]) -> list[Run] | None:
    ours, theirs = new.axes[number], old.axes[number]
    if ours == theirs or not fields:  # An axis that is not in the name has one row.
        return [Run(0, 0, ours.size)]
    if ours.span and theirs.span and (ours.span[2], ours.width) == (theirs.span[2], theirs.width):
        shift, misaligned = divmod(ours.span[0] - theirs.span[0], ours.span[2])
        start, stop = max(0, -shift), min(ours.size, theirs.size - shift)
        return [] if misaligned or start >= stop else [Run(start, start + shift, stop - start)]
    if max(ours.size, theirs.size) > ENUMERATED_MAX:
        return None
    old_rows: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for row, key in reversed(list(enumerate(zip(*map(old.cells, fields), strict=True)))):
        old_rows[key].append(row)
    keys = enumerate(zip(*map(new.cells, fields), strict=True))
    return boxes.join_runs([Run(row, old_rows[key].pop(), 1) for row, key in keys if old_rows.get(key)])


def _by_parameters(reader: JobReader, jobs: Ranges, sweep: SweptSource) -> Iterator[tuple[int, int]]:
    """Each of these jobs that has the parameters and the command of a job of the sweep, with that job."""
    fields = {
        name: Field(number, column)
        for number, axis in enumerate(sweep.grid.axes)
        for column, name in enumerate(axis.names)
    }
    pattern = NamePattern(0, sweep.grid, tuple(part for field in fields.values() for part in (field, "\0")))
    found: set[int] = set()
    for start, piece in reader.pieces(jobs):
        for offset, params in enumerate(piece.params):
            if params.keys() != fields.keys():
                continue
            point = pattern.exact("".join(f"{params[name]}\0" for name in fields))
            if (
                point is not None
                and point not in found
                and sweep.jobs.commands([point]) == [piece.commands[offset]]
            ):
                found.add(point)
                yield start + offset, sweep.first + point
