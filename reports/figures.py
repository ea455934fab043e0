"""Tables of figures for people, as text."""

from collections.abc import Sequence

from walkaway.common.control_chars import escape_control_chars
from walkaway.reports.usage import formatting
from walkaway.reports.usage.formatting import Table
from walkaway.reports.usage.stats import Row

WIDTH_MAX = 60  # A longer cell pushes its own row to the right, and no other.


def table_text(table: Table) -> str:
    columns = []
    for cells, numeric in zip(zip(table.titles, *table.rows, strict=True), table.numeric, strict=True):
        texts = [cell if cell.isprintable() else escape_control_chars(cell, one_line=True) for cell in cells]
        widths = list(map(len if all(map(str.isascii, texts)) else _wide_len, texts))
        width = min(max(widths), WIDTH_MAX)
        padded = [
            " " * (width - used) + text if numeric else text + " " * (width - used)
            for text, used in zip(texts, widths, strict=True)
        ]
        columns.append([padded[0], "-" * width, *padded[1:]])
    return "".join("  ".join(cells).rstrip() + "\n" for cells in zip(*columns, strict=True))


def _wide_len(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)


def stats_text(kinds: Sequence[Row] | None, nodes: Sequence[Row] | None) -> str:
    parts = []
    if kinds:
        parts.append("Use against request\n\n" + table_text(formatting.use_table(kinds)))
        parts.append("Suggested\n\n" + table_text(formatting.suggestion_table(kinds)))
    if nodes:
        parts.append("Nodes\n\n" + table_text(formatting.node_table(nodes)))
    return "\n".join(parts) or "No job has started yet.\n"
