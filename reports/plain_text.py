"""Tables of figures for people, as text."""

from collections.abc import Sequence

from walkaway.common.control_chars import escape_control_chars
from walkaway.common.text_table import table_lines
from walkaway.reports.usage import formatting
from walkaway.reports.usage.formatting import Table
from walkaway.reports.usage.stats import Row

WIDTH_MAX = 60


def table_text(table: Table) -> str:
    titles, *rows = (
        [cell if cell.isprintable() else escape_control_chars(cell, one_line=True) for cell in row]
        for row in (table.titles, *table.rows)
    )
    return "".join(line + "\n" for line in table_lines(titles, rows, table.numeric, width_max=WIDTH_MAX))


def stats_text(kinds: Sequence[Row] | None, nodes: Sequence[Row] | None) -> str:
    parts = []
    if kinds:
        parts.append("Use against request\n\n" + table_text(formatting.use_table(kinds)))
        parts.append("Suggested\n\n" + table_text(formatting.suggestion_table(kinds)))
    if nodes:
        parts.append("Nodes\n\n" + table_text(formatting.node_table(nodes)))
    return "\n".join(parts) or "No job has started yet.\n"
