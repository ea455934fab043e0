"""Lays out a table as lines of text."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain


def table_lines(
    titles: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: Sequence[bool],
    *,
    later_rows: Iterable[Iterable[str]] = (),
    width_max: int = sys.maxsize,
) -> Iterator[str]:
    """The titles and `rows` set the widths. `later_rows` are not measured, so any number of them streams.

    Numeric columns are aligned right. A cell wider than its column pushes only its own row to the right.
    """
    widths = [min(max(map(_width, column)), width_max) for column in zip(titles, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    for row in chain([titles, rule], rows, later_rows):
        cells = []
        for text, width, right in zip(row, widths, numeric, strict=True):
            padding = " " * (width - _width(text))
            cells.append(padding + text if right else text + padding)
        yield "  ".join(cells).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
