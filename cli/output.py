"""Prints data to stdout and messages to stderr. Users' text stays text in a terminal and in a spreadsheet."""

import csv
import datetime
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import msgspec

from walkaway.common.control_chars import REORDERING, escape_control_chars
from walkaway.common.text_table import table_lines

if TYPE_CHECKING:
    from rich.text import Text

    from walkaway.reports.why.advice import Explanation

Line = list[tuple[str, str]]  # Pieces of text, each with its style for a terminal.

ROWS_MEASURED = 2000  # Later rows of a table use the widths of these, so that any number of them streams.


class NumberAsText(str):
    """Keeps its spelling, and is no formula although it may start with a minus sign."""


NEGATIVE_NUMBER = re.compile(r"-(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")

_FORMULA_STARTS = frozenset("=+-@\t\r\n")
_PLAIN_CSV_TYPES = frozenset((int, float, NumberAsText, type(None)))
_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in range(128, 160)} | REORDERING
_json = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def say(message: str) -> None:
    print(escape_control_chars(message), file=sys.stderr, flush=True)


def print_json(value: object, *, one_line: bool = False) -> None:
    data = _json.encode(value)
    print(_json_text(data if one_line else msgspec.json.format(data)))


def print_lines(lines: Iterable[Line]) -> None:
    """In colour on a terminal, which also does the wrapping: a command that we broke could not be pasted."""
    if not sys.stdout.isatty():
        for line in lines:
            print(escape_control_chars("".join(text for text, _ in line), one_line=True).rstrip())
        return
    from rich.console import Console

    console = Console(highlight=False)
    for line in lines:
        console.print(to_rich(line), soft_wrap=True)


def to_rich(line: Line, *, crop: bool = False) -> "Text":
    """Never through rich's markup, to which a job named [red] would be an instruction."""
    from rich.text import Text

    pieces = ((escape_control_chars(text, one_line=True), style) for text, style in line)
    joined = Text.assemble(*pieces, no_wrap=crop, overflow="ellipsis" if crop else "fold")
    joined.rstrip()
    return joined


def quoted_lines(output: str) -> list[Line]:
    if not output:
        return []
    return [[("  | ", "dim"), (line.expandtabs(), "")] for line in output.rstrip().split("\n")]


def explanation_lines(explanation: "Explanation") -> list[Line]:
    sentences = [explanation.text]
    if sys.stdout.isatty():
        import shutil
        import textwrap

        width = min(shutil.get_terminal_size().columns, 120)
        text = escape_control_chars(explanation.text, one_line=True)
        sentences = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    width = min(max((len(step.command) for step in explanation.steps), default=0), 50)
    return [
        *([(sentence, "")] for sentence in sentences),
        *quoted_lines(explanation.output),
        *(
            [(f"  {step.command:<{width}}", "bold"), (f"  # {step.purpose}", "dim")]
            for step in explanation.steps
        ),
    ]


def print_rows(rows: Iterable[Mapping[str, Any]], format: str, columns: Sequence[str] | None = None) -> None:
    """Without `columns`, the first row names them."""
    remaining = iter(rows)
    first = list(islice(remaining, 1))
    names = list(first[0]) if first and columns is None else list(columns or ())
    print_tuples(names, (tuple(row.get(name) for name in names) for row in chain(first, remaining)), format)


def print_tuples(columns: Sequence[str], rows: Iterable[Sequence[Any]], format: str) -> None:
    if format == "json":
        _print_array(columns, rows)
    elif format == "csv":
        write_csv(chain([columns], rows))
    elif columns:
        _print_table(columns, iter(rows))


def write_csv(rows: Iterable[Sequence[Any]]) -> None:
    """results_csv.py has the same rules in SQL."""
    cell = _csv_cell_for_terminal if sys.stdout.isatty() else _csv_cell
    csv.writer(_UnixLines(), lineterminator="\r\n").writerows(
        [value if type(value) in _PLAIN_CSV_TYPES else cell(value) for value in row] for row in rows
    )


class _UnixLines:
    """Python 3.11 quotes a carriage return in a cell only if lines end with one too."""

    def write(self, line: str) -> int:
        return sys.stdout.write(line[:-2] + "\n")


def _print_array(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lead = "["
    for row in rows:
        values = [_with_zone(value) if type(value) is datetime.datetime else value for value in row]
        sys.stdout.write(f"{lead}\n{_json_text(_json.encode(dict(zip(columns, values, strict=True))))}")
        lead = ","
    print("[]" if lead == "[" else "\n]")


def _json_text(data: bytes) -> str:
    """JSON escapes the first 32 control characters by itself. These are the rest, and parse to the same."""
    return data.decode() if data.isascii() else data.decode().translate(_JSON_ESCAPES)


def _csv_cell_for_terminal(value: Any) -> Any:
    cell = _csv_cell(value)
    return escape_control_chars(cell) if isinstance(cell, str) else cell


def _with_zone(time: datetime.datetime) -> datetime.datetime:
    return time if time.tzinfo else time.replace(tzinfo=datetime.UTC)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        # A spreadsheet would run these as formulas.
        return "'" + value if value.lstrip(" ")[:1] in _FORMULA_STARTS else value
    if isinstance(value, datetime.datetime):
        return _with_zone(value).isoformat()
    return _json.encode(value).decode() if isinstance(value, dict | list | msgspec.Raw | bool) else value


def _table_cell(value: Any) -> str:
    if isinstance(value, str):
        return escape_control_chars(value, one_line=True)
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".") if abs(value) >= 0.1 else f"{value:.3g}"
    if isinstance(value, datetime.datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else escape_control_chars(str(_csv_cell(value)), one_line=True)


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    head = list(islice(rows, ROWS_MEASURED))
    titles = [escape_control_chars(name, one_line=True) for name in columns]
    cells = [[_table_cell(value) for value in row] for row in head]
    numeric = [any(type(row[index]) in (int, float) for row in head) for index in range(len(columns))]
    later_rows = (map(_table_cell, row) for row in rows)
    for line in table_lines(titles, cells, numeric, later_rows=later_rows):
        print(line)
