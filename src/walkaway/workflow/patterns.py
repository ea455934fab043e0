"""A path of 1.0, which a process of that release imports when it first looks up a sweep's names."""

from typing import Any

from msgspec import convert, to_builtins

from walkaway.workflow.model.batch import Axis, Template
from walkaway.workflow.model.template import Grid
from walkaway.workflow.names import patterns


def todays_grid(grid: Any) -> Grid:
    return Grid(convert(to_builtins(grid.axes), list[Axis]))


def NamePattern(first: int, grid: Any, template: Any) -> patterns.NamePattern:
    return patterns.NamePattern(first, todays_grid(grid), convert(to_builtins(template), Template))
