"""The names of a sweep's jobs, searched and compared by their structure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from math import prod

from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges, count_ids, ids_in, intersect_ranges
from walkaway.workflow.model.batch import Axis, Field, Template
from walkaway.workflow.model.template import Grid, fields_of, literals_of
from walkaway.workflow.names.columns import (
    ALL,
    ENUMERATED_MAX,
    Column,
    Numbers,
    Texts,
    are_disjoint,
    column_of,
)
from walkaway.workflow.names.globs import Glob, Token, interleave

_COUNTED_STEP_MAX = 1000

Box = dict[int, Ranges]  # Rows by axis: the points of every combination. An absent axis has all its rows.


class NamePattern:
    def __init__(self, first: int, grid: Grid, template: Template) -> None:
        self.first, self.grid, self.template = first, grid, template
        self.fields = fields_of(template)
        self.literals = literals_of(template)

    @classmethod
    def of_numbers(cls, start: int, stop: int) -> "NamePattern":
        """The default names of these job ids."""
        return cls(start, Grid([Axis(["number"], span=(start + 1, stop + 1, 1))]), (Field(0),))

    @cached_property
    def columns(self) -> list[Column]:
        return [column_of(self.grid, field) for field in self.fields]

    def shown(self) -> str:
        names = [self.grid.axes[field.axis].names[field.column] for field in self.fields]
        return self.literals[0] + "".join(
            f"{{{n}}}{t}" for n, t in zip(names, self.literals[1:], strict=True)
        )

    def exact(self, name: str) -> int | None:
        if not name.startswith(self.literals[0]) or not name.endswith(self.literals[-1]):
            return None
        partial: list[tuple[int, Box]] = [(len(self.literals[0]), {})]
        for field, column, literal in zip(self.fields, self.columns, self.literals[1:], strict=True):
            partial = [
                (end + len(literal), narrowed)
                for at, box in partial
                for end, rows in column.starts(name, at)
                if name.startswith(literal, end) and (narrowed := _narrow(box, field.axis, rows))
            ]
        for at, box in partial:
            if at == len(name):
                return self.first + sum(rows[0][0] * self.grid.strides[axis] for axis, rows in box.items())
        return None

    @property
    def rows_read(self) -> int:
        """How much the searches so far have read of its tables of values."""
        return sum(column.rows_read for column in self.columns if isinstance(column, Texts))

    def boxes(self, glob: Glob, most: int = ALL) -> list[Box]:
        """The points whose names match, or at least the first `most` of them. No two boxes overlap."""
        matched: list[Box] = []
        partial: dict[int, list[Box]] = {glob.feed(glob.start, self.literals[0]): [{}]}
        for number, field in enumerate(self.fields):
            following: dict[int, list[Box]] = defaultdict(list)
            for state, boxes in partial.items():
                if glob.accepts_any_more(state):
                    matched += boxes
                elif state:
                    for after, rows in self._advance(number, glob, state, most).items():
                        following[after] += filter(None, (_narrow(box, field.axis, rows) for box in boxes))
            partial = following
        return matched + [box for state, boxes in partial.items() if glob.accepts(state) for box in boxes]

    def count_matches(self, glob: Glob) -> int | None:
        """How many names match, without listing them. None where that would be no quicker."""
        if len({field.axis for field in self.fields}) < len(self.fields):
            return None
        if any(isinstance(c, Numbers) and c.span.step > _COUNTED_STEP_MAX for c in self.columns):
            return None
        counts = Counter([glob.feed(glob.start, self.literals[0])])
        for column, literal in zip(self.columns, self.literals[1:], strict=True):
            following: Counter[int] = Counter()
            for state in filter(None, counts):
                for after, values in column.count(glob, state).items():
                    following[glob.feed(after, literal)] += counts[state] * values
            counts = following
        return sum(count for state, count in counts.items() if glob.accepts(state))

    def _advance(self, number: int, glob: Glob, state: int, most: int) -> dict[int, Ranges]:
        """A field's rows, by the state in which they and the text after them leave the glob."""
        column, literal = self.columns[number], self.literals[number + 1]
        is_last = number == len(self.fields) - 1

        def then(state: int) -> int:
            state = glob.feed(state, literal)
            return glob.matched_state(state) if is_last else state

        if isinstance(column, Texts):
            end = glob.literal_end() if is_last else ""
            return column.advance(glob, state, then, end[: max(0, len(end) - len(literal))])
        # Another field of this axis could rule out the first rows, and then later ones are needed.
        is_alone = sum(field.axis == self.fields[number].axis for field in self.fields) == 1
        return column.advance(glob, state, then, most if is_alone else ALL)

    def spans(self, boxes: list[Box]) -> Iterator[tuple[int, int]]:
        """The job ids in these boxes."""
        for box in boxes:
            narrow = [axis for axis, rows in box.items() if rows != ((0, self.grid.sizes[axis]),)]
            yield from self._spans(box, self.first, 0, max(narrow, default=0))

    def _spans(self, box: Box, base: int, axis: int, last_axis: int) -> Iterator[tuple[int, int]]:
        stride, rows = self.grid.strides[axis], box.get(axis, ((0, self.grid.sizes[axis]),))
        if axis == last_axis:
            yield from ((base + start * stride, base + stop * stride) for start, stop in rows)
        else:
            for row in ids_in(rows):
                yield from self._spans(box, base + row * stride, axis + 1, last_axis)

    def repeated_name(self) -> str | None:
        """A name that two of its own jobs have."""
        for axis in range(len(self.grid.axes)):
            if (row := self._repeated_row(axis)) is not None:
                return self.grid.render(self.template, [row * self.grid.strides[axis]])[0]
        left, right = 0, len(self.fields) - 1
        while left < right and self.columns[left].is_delimited(self.literals[left + 1], backwards=False):
            left += 1
        while left < right and self.columns[right].is_delimited(self.literals[right], backwards=True):
            right -= 1
        if left >= right:  # Each name can be taken apart in one way only.
            return None
        seen: set[str] = set()
        for name in self._names([{}], f"whether the names {self.shown()!r} all differ"):
            if name in seen:
                return name
            seen.add(name)
        return None

    def _repeated_row(self, axis: int) -> int | None:
        numbers = [number for number, field in enumerate(self.fields) if field.axis == axis]
        if not numbers:
            return 1 if self.grid.sizes[axis] > 1 else None
        if any(isinstance(self.columns[number], Numbers) for number in numbers):
            return None
        seen: dict[Sequence[str], int] = {}
        rows = enumerate(zip(*(self.grid.cells(self.fields[number]) for number in numbers), strict=True))
        return next((row for row, cells in rows if seen.setdefault(cells, row) != row), None)

    def shared_name(self, other: "NamePattern") -> str | None:
        if self._differs_from(other, 1) or self._differs_from(other, -1):
            return None
        mine = self.boxes(other._outline())
        theirs = other.boxes(self._outline()) if mine else []
        if not theirs:
            return None
        few, boxes, many = (
            (self, mine, other) if self._count(mine) <= other._count(theirs) else (other, theirs, self)
        )
        names = few._names(boxes, f"whether the names {self.shown()!r} and {other.shown()!r} differ")
        return next((name for name in names if many.exact(name) is not None), None)

    def _differs_from(self, other: "NamePattern", step: int) -> bool:
        """A quick proof that no name is shared, reading both from the left (1) or from the right (-1)."""
        mine = [text[::step] for text in self.literals[::step]]
        theirs = [text[::step] for text in other.literals[::step]]
        for at, (my_text, their_text) in enumerate(zip(mine, theirs, strict=False)):
            if not (my_text.startswith(their_text) or their_text.startswith(my_text)):
                return True
            if my_text != their_text or at + 1 in (len(mine), len(theirs)):
                break
            one, another = self.columns[::step][at], other.columns[::step][at]
            # Both values end at the same place if a sign that neither holds, or the name's end, comes next.
            for texts in (mine, theirs):
                sign = texts[at + 1][:1]
                if sign in one.alphabet or sign in another.alphabet or (not sign and at + 2 < len(texts)):
                    return False
            if are_disjoint(one, another):
                return True
        return False

    def _outline(self) -> Glob:
        """A glob that matches at least these names."""
        values: list[list[Token]] = [
            [None] if "" in column.initials else [column.initials.__contains__, None]
            for column in self.columns
        ]
        return interleave(self.literals, values)

    def _count(self, boxes: list[Box]) -> int:
        sizes = list(enumerate(self.grid.sizes))
        return sum(
            prod(count_ids(box[axis]) if axis in box else size for axis, size in sizes) for box in boxes
        )

    def _names(self, boxes: list[Box], question: str) -> Iterator[str]:
        points = (job - self.first for start, stop in self.spans(boxes) for job in range(start, stop))
        too_many = self._count(boxes) > ENUMERATED_MAX
        while some := list(islice(points, 20_000)):
            yield from self.grid.render(self.template, some)
            if too_many:
                raise InputError(
                    f"Cannot tell {question} without spelling out more than {ENUMERATED_MAX:,}. Start each "
                    "sweep's name with a word of its own, and separate its values with a character that "
                    "none of them contains."
                )


def _narrow(box: Box, axis: int, rows: Ranges) -> Box | None:
    rows = intersect_ranges(box[axis], rows) if axis in box else rows
    return box | {axis: rows} if rows else None
