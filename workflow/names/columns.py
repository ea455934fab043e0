"""The values that one place in a name can take, searchable without visiting each."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import pairwise

from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges, merge_ranges, to_ranges
from walkaway.workflow.model.batch import Field
from walkaway.workflow.model.template import Grid
from walkaway.workflow.names.globs import Glob

ALL = 1 << 62  # As a limit on the number of matches, none.
ENUMERATED_MAX = 2_000_000  # The most that any check spells out one by one.
_DIGITS = "0123456789"
_BLOCK_DIGITS = 4  # What a glob makes of the last digits of a number is worked out once.


def with_prefix(ordered: list[str], prefix: str) -> list[str]:
    start = bisect_left(ordered, prefix)
    return ordered[start : bisect_right(ordered, prefix, start, key=lambda text: text[: len(prefix)])]


class Texts:
    def __init__(self, cells: list[str]) -> None:
        self.size = len(cells)
        rows: dict[str, list[int]] = defaultdict(list)
        for row, cell in enumerate(cells):
            rows[cell].append(row)
        self.rows = {cell: to_ranges(found) for cell, found in rows.items()}
        self._lengths = sorted(set(map(len, rows)))
        self.rows_read = 0  # By all searches so far.

    @cached_property
    def _ordered(self) -> list[str]:
        return sorted(self.rows)

    @cached_property
    def _reversed(self) -> list[str]:
        return sorted(cell[::-1] for cell in self.rows)

    @cached_property
    def alphabet(self) -> set[str]:
        return set("".join(self.rows))

    @cached_property
    def initials(self) -> set[str]:
        return {cell[:1] for cell in self.rows}

    def starts(self, text: str, at: int) -> Iterator[tuple[int, Ranges]]:
        """The values that stand in `text` at `at`: where each ends, and its rows."""
        for length in self._lengths:
            if at + length <= len(text) and (rows := self.rows.get(text[at : at + length])):
                yield at + length, rows

    def advance(self, glob: Glob, state: int, then: Callable[[int], int], end: str) -> dict[int, Ranges]:
        """The rows, by what `then` makes of the state in which they leave the glob.

        `end` is text that must come last in the name up to the end of this value.
        """
        ahead = glob.literal_ahead(state)
        if len(end) > len(ahead):
            cells = [
                end[-size:] for size in self._lengths if 0 < size < len(end) and end[-size:] in self.rows
            ]
            cells += [cell[::-1] for cell in with_prefix(self._reversed, end[::-1])]
            if "" in self.rows:
                cells.append("")
        else:
            cells = [ahead[:stop] for stop, _ in self.starts(ahead[:-1], 0)] if ahead else []
            cells += with_prefix(self._ordered, ahead)
        found: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for cell in cells:
            self.rows_read += len(self.rows[cell])
            if after := then(glob.feed(state, cell)):
                found[after] += self.rows[cell]
        return {after: merge_ranges(rows) for after, rows in found.items()}

    def count(self, glob: Glob, state: int) -> Counter[int]:
        """How many of the values leave the glob in each state."""
        return Counter(glob.feed(state, cell) for cell in self.rows)

    def is_delimited(self, literal: str, backwards: bool) -> bool:
        """Whether a reader can always tell where a value ends, given the literal that comes next."""
        cells = sorted((literal + cell)[::-1] if backwards else cell + literal for cell in self.rows)
        return not any(longer.startswith(shorter) for shorter, longer in pairwise(cells))


class Numbers:
    """Rising numbers from zero up, padded with zeros to a width."""

    alphabet = initials = frozenset(_DIGITS)

    def __init__(self, span: range, width: int = 0) -> None:
        self.span, self.size, self.width = span, len(span), max(width, 1)
        self._lengths = range(max(self.width, len(str(span[0]))), max(self.width, len(str(span[-1]))) + 1)

    def starts(self, text: str, at: int) -> Iterator[tuple[int, Ranges]]:
        for length in self._lengths:
            digits = text[at : at + length]
            if len(digits) < length or not (digits.isascii() and digits.isdigit()):
                return
            if (length == self.width or digits[0] != "0") and (number := int(digits)) in self.span:
                row = self.span.index(number)
                yield at + length, ((row, row + 1),)

    def advance(self, glob: Glob, state: int, then: Callable[[int], int], most: int) -> dict[int, Ranges]:
        """As for Texts. Of each state's ranges, those after the first `most` may be left out."""
        found: dict[int, list[tuple[int, int]]] = defaultdict(list)

        @cache
        def steps(state: int) -> list[int]:
            return [glob.feed(state, digit) for digit in _DIGITS]

        @cache
        def outcomes(state: int, digits: int) -> set[int]:
            if not digits:
                return {then(state)}
            return set().union(*(outcomes(step, digits - 1) for step in set(steps(state))))

        @cache
        def block(state: int, digits: int) -> dict[int, Ranges]:
            """Sort out all numbers of this many digits, from zero."""
            if len(ends := outcomes(state, digits)) == 1:
                return {end: ((0, 10**digits),) for end in ends if end}
            spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
            for digit, step in enumerate(steps(state)):
                base = digit * 10 ** (digits - 1)
                for end, rows in block(step, digits - 1).items():
                    spans[end] += [(base + low, base + high) for low, high in rows]
            return {end: merge_ranges(rows) for end, rows in spans.items()}

        def visit(state: int, base: int, digits: int, least: int) -> None:
            """Sort out the numbers that share their leading digits with `base`."""
            start, stop = self._row_from(max(base, least)), self._row_from(base + 10**digits)
            if start >= stop:
                return
            if len(ends := outcomes(state, digits)) == 1:
                if min(ends):
                    found[min(ends)].append((start, stop))
                return
            if digits <= _BLOCK_DIGITS and stop - start == 10**digits:
                for end, rows in block(state, digits).items():
                    if len(found[end]) < most:
                        found[end] += [(start + low, start + high) for low, high in rows]
                return
            for digit, step in enumerate(steps(state)):
                if step:
                    visit(step, base + digit * 10 ** (digits - 1), digits - 1, least)

        for length in self._lengths:
            visit(state, 0, length, 0 if length == self.width else 10 ** (length - 1))
        return {after: merge_ranges(rows) for after, rows in found.items()}

    def count(self, glob: Glob, state: int) -> Counter[int]:
        """How many of the numbers leave the glob in each state. The cost grows with the span's step."""
        known: dict[tuple[int, int, int, int], Counter[int]] = {}

        def visit(state: int, base: int, digits: int, least: int) -> Counter[int]:
            numbers = self.span[self._row_from(max(base, least)) : self._row_from(base + 10**digits)]
            if not (numbers and state):
                return Counter()
            if not digits:
                return Counter([state])
            key = state, digits, numbers[0] - base, len(numbers)
            if key not in known:
                known[key] = Counter()
                for at, digit in enumerate(_DIGITS):
                    known[key] += visit(
                        glob.feed(state, digit), base + at * 10 ** (digits - 1), digits - 1, least
                    )
            return known[key]

        counts: Counter[int] = Counter()
        for length in self._lengths:
            counts += visit(state, 0, length, 0 if length == self.width else 10 ** (length - 1))
        return counts

    def is_delimited(self, literal: str, backwards: bool) -> bool:
        return len(self._lengths) == 1 or bool(literal.strip(_DIGITS))

    def _row_from(self, number: int) -> int:
        return min(self.size, max(0, -((self.span.start - number) // self.span.step)))


Column = Texts | Numbers


def column_of(grid: Grid, field: Field) -> Column:
    axis = grid.axes[field.axis]
    padded = re.fullmatch(r"(?:0([0-9]{1,2}))?d?", field.format)
    if axis.span and padded and axis.span[0] >= 0 and axis.span[2] > 0:
        return Numbers(range(*axis.span), int(padded[1] or 0) if field.format else axis.width)
    if axis.size > ENUMERATED_MAX:
        raise InputError(
            f"{axis.names[0]!r} has {axis.size:,} values. A job's name can use more than "
            f"{ENUMERATED_MAX:,} only if they are a rising range with no negative number, and have either no "
            "format or one like 08d."
        )
    return Texts(grid.cells(field))


def are_disjoint(one: Column, other: Column) -> bool:
    """True only if no text is in both."""
    if isinstance(one, Texts):
        return not any(end == len(cell) for cell in one.rows for end, _ in other.starts(cell, 0))
    if isinstance(other, Texts):
        return are_disjoint(other, one)
    a, b = one.span, other.span
    return a[-1] < b[0] or b[-1] < a[0] or (a.step == b.step and (a[0] - b[0]) % a.step != 0)
