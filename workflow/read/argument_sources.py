"""The arguments of `walkaway run`: after `:::`, in files after `::::`, or on standard input."""

import os
import sys
from collections.abc import Sequence

from msgspec import Struct

from walkaway.common.errors import InputError
from walkaway.common.text import INVISIBLE, origin_of, read_text
from walkaway.common.units import counted
from walkaway.common.values import to_text
from walkaway.workflow.read.csv_rows import ROWS_MAX

SEPARATORS = (":::", ":::+", "::::", "::::+")


class Source(Struct):
    place: str  # What messages call it.
    values: list[str]
    linked: bool = False  # Its values are paired with those of the source before it, not combined.
    from_file: bool = False


def split_words(words: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The command's words, and each separator with the words that follow it."""
    groups: list[list[str]] = [[]]
    for word in words:
        if word in SEPARATORS:
            groups.append([])
        groups[-1].append(word)
    return groups[0], groups[1:]


def read_sources(groups: list[list[str]], warnings: list[str], *, null: bool) -> list[list[list[str]]]:
    """A table for each source and those that are linked to it, with a column for each.

    With `null`, the arguments in a file end at a NUL byte, and not at the end of a line.
    """
    sources: list[Source] = []
    for separator, *words in groups:
        linked = separator.endswith("+")
        if not words:
            raise InputError(f"Nothing follows {separator}, so there are no jobs. Give it an argument.")
        if linked and not sources:
            raise InputError(f"{separator} pairs with the source before it, and there is none. Drop the +.")
        if separator.startswith("::::"):
            sources += [_file_source(path, linked, null, warnings) for path in words]
        else:
            place = f"source {len(sources) + 1}"
            sources.append(Source(place, [to_text(word, place) for word in words], linked))
    tables: list[list[Source]] = []
    for source in sources:
        if not source.linked:
            tables.append([])
        tables[-1].append(source)
    return [_columns(table, warnings) for table in tables]


def _columns(table: list[Source], warnings: list[str]) -> list[list[str]]:
    """Rows are paired before any is skipped, so that a blank line cannot shift the pairs below it."""
    shortest = min(table, key=lambda source: len(source.values))
    rows = range(len(shortest.values))
    if any(len(source.values) > len(rows) for source in table):
        warnings.append(
            f"{shortest.place} has only {counted(len(rows), 'argument')}, so the rest of those that it is "
            "paired with are left out."
        )
    blank: set[int] = set()
    for source in table:
        if source.from_file:
            blank.update(_check_lines(source.place, source.values[: len(rows)], warnings))
    return [[source.values[row] for row in rows if row not in blank] for source in table]


def _check_lines(place: str, lines: list[str], warnings: list[str]) -> list[int]:
    """Returns the blank ones. An empty argument is rarely meant, and `rm -r data/{}` would act on it."""
    blank = [row for row, line in enumerate(lines) if not line.strip()]
    if blank:
        warnings.append(f"{place}, line {blank[0] + 1}: blank lines are skipped ({len(blank):,} in all).")
    for row, line in enumerate(lines):
        odd = line != line.strip() or line.startswith("#") or (not line.isascii() and INVISIBLE.search(line))
        if odd and line.strip():
            warnings.append(
                f"{place}, line {row + 1}: the argument is {line!r:.80}, and the job gets it unchanged."
            )
            break
    return blank


def _file_source(path: str, linked: bool, null: bool, warnings: list[str]) -> Source:
    origin = origin_of(path)
    if null:
        lines = [to_text(os.fsdecode(each), origin) for each in _read_bytes(path).split(b"\0")]
    else:
        try:
            lines = read_text(path, warnings).split("\n")
        except InputError as error:
            hint = (
                " If its arguments end in NUL, as from `find -print0`, pass -0."
                if "NUL" in str(error)
                else ""
            )
            raise InputError(f"{error}{hint}") from None
    while lines and not lines[-1]:
        lines.pop()
    if len(lines) > ROWS_MAX:
        raise InputError(f"{origin} has more than {ROWS_MAX:,} arguments. Split it.")
    if not any(map(str.strip, lines)):
        raise InputError(f"{origin} has no arguments, so nothing was submitted.")
    return Source(origin, lines, linked, from_file=True)


def _read_bytes(path: str) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read()
    with open(path, "rb") as file:
        return file.read()
