"""A sweep's rows, from a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from walkaway.common.errors import InputError
from walkaway.common.text import INVISIBLE, read_text
from walkaway.common.values import suggest
from walkaway.workflow.model.batch import Axis

ROWS_MAX = 2_000_000
COLUMNS_MAX = 16_384
_DELIMITERS = ",;\t|"
_SPREADSHEET_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!")
_TOTALS = re.compile(r"(?i)\s*(?:grand |sub-? ?)?totals?(?::|\s*\(.*\))?\s*")
_LAST_ROW_TOTALS = re.compile(r"(?i)\s*(?:sum|average|mean|totals? .*|.* totals?):?\s*")
_NUMBER = re.compile(r"\s*[-+]?[0-9][0-9.,]*\s*")
_HEAD_ROWS = 100  # The header is looked for among these.

_Row = tuple[int, list[str]]  # With its line.


def plain_name(name: str) -> str:
    """What is left of a column's name when case, padding and the kind of space do not count."""
    return re.sub(r"[\s_-]+", "_", INVISIBLE.sub(_space_or_nothing, name).strip()).casefold()


def _space_or_nothing(character: re.Match[str]) -> str:
    return " " if character[0].isspace() else ""


def read_rows(path: str, wanted: list[str], warnings: list[str]) -> Axis:
    """`wanted` is what the jobs have in braces. It tells the header from a title, and the delimiter."""
    text = read_text(path, warnings)
    delimiters = _DELIMITERS
    if declared := re.match(r'"?sep=([^"\n])"?[,;\t]*\n', text, re.IGNORECASE):
        delimiters, text = declared[1], text[declared.end() - 1 :]
    delimiter, (header_line, header) = _find_header(text, delimiters, wanted, path)
    if len(header) > COLUMNS_MAX:
        raise InputError(f"{path} has {len(header):,} columns; the most is {COLUMNS_MAX:,}.")
    # A space after every delimiter of the header is the file's style, and no part of its values.
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    rows: Iterator[_Row] = (
        row for row in _rows(text, delimiter, path, spaced=spaced) if row[0] > header_line
    )
    if "\n#" in text:
        rows = _without_comments(rows, text, path, warnings)
    names = [cell.strip().strip('"') for cell in header]
    kept = [column for column, name in enumerate(names) if name]
    columns: list[list[str]] = [[] for _ in kept]
    lines: list[int] = []
    for line, cells in rows:
        if len(kept) > 1 and [cell.strip() for cell in cells] == names:
            continue  # Joined files repeat their header.
        if len(cells) <= kept[-1] or any(map(str.strip, cells[len(names) :])):
            raise InputError(
                f"{path}, line {line}: the header on line {header_line} has {kept[-1] + 1} cells, but this "
                f"row {len(cells)}. Put a cell that holds {delimiter!r} in double quotes, and remove notes."
            )
        if len(columns[0]) >= ROWS_MAX:
            raise InputError(f"{path} has more than {ROWS_MAX:,} rows. Split it, and `add` the parts.")
        lines.append(line)
        for column, values in zip(kept, columns, strict=True):
            values.append(cells[column])
    if not columns[0]:
        raise InputError(f"{path} has a header on line {header_line} but no rows under it.")
    axis = Axis(_spell([names[column] for column in kept], wanted, f"{path}, line {header_line}"), columns)
    warnings += (f"{path}, line {lines[row]}: {doubt}" for row, doubt in _doubts(axis, wanted))
    if (row := _further_section(axis, lines)) is not None:
        warnings.append(
            f"{path}, line {lines[row]}: this looks like a note or the start of another table, but it and "
            "the rows below it become jobs too. Remove them if they are not data."
        )
    return axis


def _without_comments(rows: Iterator[_Row], text: str, path: str, warnings: list[str]) -> Iterator[_Row]:
    """Skips the rows that start with an unquoted #, unless all do: then it is data, such as a colour."""
    marked = {
        number
        for number, line in enumerate(io.StringIO(text), 1)
        if line.startswith("#") and not line.startswith(_SPREADSHEET_ERRORS)
    }
    comments: list[_Row] = []
    has_data = False
    for row in rows:
        if row[0] in marked:
            comments.append(row)
        else:
            has_data = True
            yield row
    if comments and has_data:
        warnings.append(
            f"{path}, line {comments[0][0]}: rows that start with # are skipped ({len(comments):,} in all). "
            "If such a row is data, put its first cell in double quotes."
        )
    elif comments:
        warnings.append(f"{path}, line {comments[0][0]}: every row starts with #, so all are taken as data.")
        yield from comments


def _further_section(axis: Axis, lines: list[int]) -> int | None:
    """The first row that is a [heading], or that follows a gap and is unlike the row above it."""
    names = set(map(plain_name, axis.names))
    for row, first in enumerate(axis.columns[0]):
        after_gap = row > 0 and lines[row] > lines[row - 1] + 1
        if not after_gap and not first.startswith("["):
            continue
        cells = [column[row] for column in axis.columns]
        alone = not any(cells[1:])
        if alone and re.fullmatch(r"\[[A-Za-z][\w ]*\]", first):
            return row
        if after_gap and ((alone and len(cells) > 1) or names.intersection(map(plain_name, cells))):
            return row
        for column in axis.columns:
            if after_gap and _NUMBER.fullmatch(column[row - 1]) and re.match(r"[^\W\d]{3}", column[row]):
                return row
    return None


def _doubts(axis: Axis, wanted: list[str]) -> Iterator[tuple[int, str]]:
    """Cells are never changed, so those that look unintended are pointed out: the first of each column."""
    for name, cells in zip(axis.names, axis.columns, strict=True):
        joined = "".join(cells)
        totals = [len(cells) - 1] if _LAST_ROW_TOTALS.fullmatch(cells[-1]) else []
        if "total" in joined.lower():
            totals = [row for row, cell in enumerate(cells) if _TOTALS.fullmatch(cell)] or totals
        if totals:
            yield totals[0], "this looks like a row of totals, and it becomes a job too."
        if name not in wanted:
            continue
        has_invisible = not joined.isascii() and INVISIBLE.search(joined)
        for row, cell in enumerate(cells):
            odd = not cell or cell != cell.strip() or cell.startswith(_SPREADSHEET_ERRORS)
            if odd or (has_invisible and INVISIBLE.search(cell)):
                yield row, f"{name!r} is {cell!r:.80}, and the job gets it unchanged."
                break


def _rows(
    text: str, delimiter: str, path: str, *, spaced: bool = False, strict: bool = True
) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(
                f'{path}, line {line}: not valid CSV: {error}. Close each quote, and write one inside as "".'
            ) from None


def _find_header(text: str, delimiters: str, wanted: list[str], path: str) -> tuple[str, _Row]:
    """The row that names the most wanted columns; of equals, the one whose width the next rows share."""
    plain = set(map(plain_name, wanted))
    best: tuple[tuple[int, bool, int], str, _Row] | None = None
    seen: list[str] = []
    for delimiter in delimiters:
        head = list(islice(_rows(text[: 4 << 20], delimiter, path, strict=False), _HEAD_ROWS))
        seen += [cell.strip() for _, cells in head[:3] for cell in cells]
        for at, (line, cells) in enumerate(head):
            named = len(plain & {plain_name(cell.strip().strip('"')) for cell in cells})
            even = all(len(below) == len(cells) for _, below in head[at + 1 : at + 3])
            score = (named, even, -line)
            # Rows that break the header's shape are errors to report, not a reason to start further down.
            if named and (best is None or score > best[0]):
                best = score, delimiter, (line, cells)
    if best:
        return best[1:]
    if not seen:
        raise InputError(f"{path} is empty. It needs a header, and a row for each case.")
    used = ", ".join(f"{{{name}}}" for name in dict.fromkeys(wanted)) or "none"
    hint = next(filter(None, (suggest(name, seen) for name in wanted[:20])), "")
    raise InputError(
        f"{path}: no header names a column that the job uses ({used:.200}). The file starts with "
        f"{text.lstrip().partition(chr(10))[0]!r:.120}. Write a column's name in braces.{hint}"
    )


def _spell(names: list[str], wanted: list[str], place: str) -> list[str]:
    """Names as the jobs spell them, or else in plain form, so that a header's style changes no result."""
    spellings = {plain_name(name): name for name in reversed(wanted)}
    alike, exact = Counter(map(plain_name, names)), Counter(names)
    spelled = []
    for name in names:
        plain = plain_name(name)
        if exact[name] > 1 or (alike[plain] > 1 and spellings.get(plain, name) not in exact):
            raise InputError(f"{place}: two columns are named {name!r}. Rename one.")
        spelled.append(name if alike[plain] > 1 else spellings.get(plain, plain))
    return spelled
