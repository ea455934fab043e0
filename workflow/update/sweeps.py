"""Compares and rewrites a large sweep by its templates and its axes, and not job by job."""

from collections.abc import Iterator

from msgspec import structs

from walkaway.workflow.model.batch import Axis, Field, Swept, Template
from walkaway.workflow.model.template import Grid, fields_of
from walkaway.workflow.names.columns import ENUMERATED_MAX
from walkaway.workflow.update import boxes
from walkaway.workflow.update.boxes import RowMap, Run
from walkaway.workflow.update.differences import DETAILS, RESOURCES, same_needs
from walkaway.workflow.update.matching import SweepMatch
from walkaway.workflow.update.reader import SweptSource


def _templates(source: Swept) -> dict[str, list[Template]]:
    """By the cause under which a change in them is counted."""
    return {
        "command": [source.command, (str(source.shell),)],
        "environment": [(name, "=", *value) for name, value in sorted(source.env, key=lambda pair: pair[0])],
        "folder": [source.cwd],
        "dependencies": [(str(wait.any_outcome), *wait.pattern) for wait in source.waits],
    }


def sweep_differences(match: SweepMatch, old: SweptSource) -> Iterator[tuple[str, RowMap]]:
    """Each way in which some of the matched jobs differ, with those jobs. Fixed gates are left out."""
    templates, old_templates = _templates(match.new.source), _templates(old.source)
    for cause, ours in templates.items():
        if ours != old_templates[cause]:
            yield cause, match.rows
    for number, axis in enumerate(match.new.grid.axes):
        for column in range(len(axis.names)):
            if changed := _rows_with_other_values(match, Field(number, column)):
                causes = (
                    cause
                    for cause, texts in templates.items()
                    for text in texts
                    if any((field.axis, field.column) == (number, column) for field in fields_of(text))
                )
                yield next(causes, DETAILS), [*match.rows[:number], changed, *match.rows[number + 1 :]]
    if _needs_differ(match, old):
        yield RESOURCES, match.rows


def _rows_with_other_values(match: SweepMatch, field: Field) -> list[Run]:
    ours, theirs = match.new.grid.axes[field.axis], match.grid.axes[field.axis]
    if ours == theirs or (
        ours.span and theirs.span and field in fields_of(match.new.source.name or (field,))
    ):
        return []
    pairs = boxes.pairs_in(match.rows[field.axis])
    new_cells = match.new.grid.cells(field, [new for new, _ in pairs])
    old_cells = match.grid.cells(field, [old for _, old in pairs])
    cells = zip(pairs, new_cells, old_cells, strict=True)
    return boxes.join_runs([Run(*pair, 1) for pair, new, old in cells if new != old])


def _needs_differ(match: SweepMatch, old: SweptSource) -> bool:
    axes = sorted({*match.new.source.needs_axes, *old.source.needs_axes})
    if match.new.grid.count_along(axes) > ENUMERATED_MAX:
        return True
    points = list(boxes.points_along(match.rows, axes, match.new.grid, old.grid))
    ours = match.new.jobs.needs([point for point, _ in points])
    return not all(map(same_needs, ours, old.jobs.needs([point for _, point in points])))


def with_new_values(match: SweepMatch) -> Grid:
    """The old sweep's grid, in which the rows that the file still has take the file's values."""
    axes = []
    for number, axis in enumerate(match.grid.axes):
        fields = [Field(number, column) for column in range(len(axis.names))]
        changed = [boxes.pairs_in(_rows_with_other_values(match, field)) for field in fields]
        if any(changed):
            axis = Axis(axis.names, [match.grid.cells(field) for field in fields])
            for field, pairs in zip(fields, changed, strict=True):
                cells = match.new.grid.cells(field, [new for new, _ in pairs])
                for (_, row), cell in zip(pairs, cells, strict=True):
                    axis.columns[field.column][row] = cell
        axes.append(axis)
    return Grid(axes)


def on_matched_grid(match: SweepMatch) -> Swept:
    """The file's sweep, for the jobs and in the order of the workflow's. Its gates are still the file's."""
    source, axes, index = match.new.source, match.new.source.needs_axes, []
    if source.needs_index:
        index = [0] * match.grid.count_along(axes)
        for new, old in boxes.points_along(match.rows, axes, match.new.grid, match.grid):
            index[match.grid.place_along(axes, old)] = source.needs_index[
                match.new.grid.place_along(axes, new)
            ]
    return structs.replace(source, count=match.grid.count, needs_index=index)
