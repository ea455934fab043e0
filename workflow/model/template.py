"""Strings with places for a sweep's values, and the grid of points that fills them."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from math import prod

from walkaway.workflow.model.batch import Axis, Field, Template

_FORMAT = r"(?:[^{}\s]?[<>^])?[+-]?#?[0-9]{0,3}[,_]?(?:\.[0-9]{1,2})?[bdeEfFgGosxX%]?"
_PLACE = rf"(?<!\$)\{{([^{{}}:\n]{{1,200}})(?::({_FORMAT}))?\}}"


def names_in(text: str) -> list[str]:
    """What stands in braces, whether or not a sweep declares it."""
    return [place[1] for place in re.finditer(_PLACE, text)]


def parse_template(text: str, find: Callable[[str], tuple[int, int] | None]) -> Template:
    """`find` gives the axis and column of a declared name. All other braces stay as they are."""
    parts: list[str | Field] = []
    done = 0
    for place in re.finditer(_PLACE, text):
        if found := find(place[1]):
            parts += [text[done : place.start()], Field(*found, place[2] or "")]
            done = place.end()
    return tuple(part for part in [*parts, text[done:]] if part != "")


def fields_of(template: Template) -> list[Field]:
    return [part for part in template if isinstance(part, Field)]


def literals_of(template: Template) -> list[str]:
    """The text before, between and after the fields: one more than there are fields."""
    literals = [""]
    for part in template:
        if isinstance(part, str):
            literals[-1] += part
        else:
            literals.append("")
    return literals


def format_value(text: str, spec: str) -> str:
    """Raises ValueError if the format wants a number and the text is none."""
    if spec[-1] in "eEfFgG%":
        return format(float(text), spec)
    if spec[-1] in "bdoxX" or (spec[-1] != "s" and re.fullmatch(r"-?[0-9]+", text)):
        return format(int(text), spec)
    return format(text, spec)


class Grid:
    """The points of a sweep, numbered from 0. Methods work on many points at once, for speed."""

    def __init__(self, axes: list[Axis]) -> None:
        self.axes = axes
        self.sizes = [axis.size for axis in axes]
        self.strides = [prod(self.sizes[number + 1 :]) for number in range(len(axes))]
        self.count = prod(self.sizes)

    def cells(self, field: Field, rows: Iterable[int] | None = None) -> list[str]:
        """The field's text in these rows of its axis; by default, in all."""
        axis = self.axes[field.axis]
        rows = range(axis.size) if rows is None else rows
        if axis.span:
            start, _, step = axis.span
            texts = [str(start + row * step).zfill(axis.width) for row in rows]
        else:
            texts = list(map(axis.columns[field.column].__getitem__, rows))
        return [format_value(text, field.format) for text in texts] if field.format else texts

    def values(self, field: Field, points: Sequence[int]) -> list[str]:
        stride, size = self.strides[field.axis], self.sizes[field.axis]
        return self.cells(field, [point // stride % size for point in points])

    def value_rows(self, fields: Sequence[Field], points: Sequence[int]) -> Iterable[tuple[str, ...]]:
        if not fields:
            return repeat((), len(points))
        return zip(*(self.values(field, points) for field in fields), strict=True)

    def render(self, template: Template, points: Sequence[int]) -> list[str]:
        form = printf_form(literals_of(template))
        return [form % values for values in self.value_rows(fields_of(template), points)]

    def count_along(self, axes: Iterable[int]) -> int:
        return prod(self.sizes[axis] for axis in set(axes))

    def points_along(self, axes: Iterable[int]) -> list[int]:
        """A point for each combination of these axes, in order, with the others at their first row."""
        points = [0]
        for axis in sorted(set(axes)):
            points = [point + row * self.strides[axis] for point in points for row in range(self.sizes[axis])]
        return points

    def place_along(self, axes: Iterable[int], point: int) -> int:
        """Where this point's combination stands in points_along(axes)."""
        place = 0
        for axis in sorted(axes):
            place = place * self.sizes[axis] + point // self.strides[axis] % self.sizes[axis]
        return place


def printf_form(literals: Iterable[str]) -> str:
    return "%s".join(literal.replace("%", "%%") for literal in literals)
