"""`events`: query, follow, describe, export, emit and cache."""

from collections.abc import Iterator
from typing import Any

import click
import msgspec

from walkaway.cli.lazy import CommandTable, LazyGroup, examples
from walkaway.cli.options import format_option, output_option
from walkaway.cli.output import print_rows, print_tuples, say

COMMANDS: CommandTable = {
    "query": ("walkaway.cli.commands.events:query", "Run one SELECT over the views."),
    "tail": ("walkaway.cli.commands.tail:tail", "Show the newest events, or follow them."),
    "schema": ("walkaway.cli.commands.events:schema", "Describe the views."),
    "export": ("walkaway.cli.commands.export:export", "Write the views as Parquet or SQLite."),
    "emit": ("walkaway.cli.commands.events:emit", "From inside a job: record an event of its own."),
    "cache": ("walkaway.cli.commands.events:cache", "Write the files that make queries quick."),
}
_ZONED_TIME = "TIMESTAMP WITH TIME ZONE"


@click.group(
    cls=LazyGroup, table=COMMANDS, epilog=examples("walkaway events schema", "walkaway events tail -f")
)
def events() -> None:
    """Query, follow, export or emit events."""


@click.command(
    epilog=examples(
        'walkaway events query "select state, count(*) from jobs group by 1"',
        'walkaway events query "select host, median(seconds) from attempts group by 1" --format csv',
    )
)
@click.argument("sql")
@output_option
@format_option
def query(sql: str, output: str, format: str) -> None:
    """Run one read-only DuckDB statement over the views. `walkaway events schema` lists them."""
    from walkaway.reports.workflow_view import read

    tables = read(output).tables
    relation = tables.query(sql)
    columns, kinds = relation.columns, [str(kind) for kind in relation.types]
    if _ZONED_TIME in kinds:
        # DuckDB needs pytz to hand these over, and they are UTC like all other times.
        picks = (f"#{n}::timestamp" if kind == _ZONED_TIME else f"#{n}" for n, kind in enumerate(kinds, 1))
        relation = relation.project(", ".join(picks))
    rows: Iterator[Any] = tables.fetch(relation)
    if format == "json" and "JSON" in kinds:
        rows = (
            [msgspec.Raw(v) if k == "JSON" and v else v for v, k in zip(row, kinds, strict=True)]
            for row in rows
        )
    print_tuples(_distinct(columns), rows, format)


def _distinct(columns: list[str]) -> list[str]:
    """A JSON object would drop one of two columns with the same name."""
    return [
        f"{name}_{count}" if (count := columns[:index].count(name)) else name
        for index, name in enumerate(columns)
    ]


@click.command(epilog=examples("walkaway events schema", "walkaway events schema --format json"))
@output_option
@format_option
def schema(output: str, format: str) -> None:
    """Describe the views and their columns. It needs no workflow."""
    from walkaway.eventstore.sql.views import describe_views, views

    rows = describe_views()
    if format != "table":
        print_rows(rows, format)
        return
    for name in dict.fromkeys(row["view"] for row in rows):
        print(f"{name}: {views()[name].meaning}")
        print("".join(f"  {row['column']:<18}{row['type']}\n" for row in rows if row["view"] == name))


@click.command(
    epilog=examples(
        "walkaway events emit converged steps=412 residual=1e-9",
        "walkaway events emit best '{\"loss\": 0.1}'",
    )
)
@click.argument("name")
@click.argument("fields", metavar="[KEY=VALUE | JSON]...", nargs=-1)
def emit(name: str, fields: tuple[str, ...]) -> None:
    """From inside a job: record an event of its own, for the `notes` view.

    A value that is JSON is stored as such, and any other as text.
    """
    from walkaway.common.errors import InputError
    from walkaway.runner.execute import job_events

    data: dict[str, Any] = {}
    for field in fields:
        key, equals, value = field.partition("=")
        if isinstance(whole := _json_or_text(field), dict):
            data |= whole
        elif key and equals and not key.startswith("{"):
            data[key] = _json_or_text(value)
        else:
            raise InputError(f"{field!r} is neither KEY=VALUE nor a JSON object.")
    job_events.emit(name, data)


def _json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return text


@click.command(epilog=examples("walkaway events cache", "walkaway events cache -o old-study"))
@output_option
def cache(output: str) -> None:
    """Write the files that make queries and reports of a large workflow quick.

    A running workflow does this by itself. Use it on one that was canceled, that another release wrote, or
    whose events/query-cache folder was deleted. Every command gives the same answers without these files.
    """
    from walkaway.eventstore.sql.cache_writer import fill_cache
    from walkaway.reports.usage.totals import fill_tally_cache
    from walkaway.reports.workflow_view import read

    view = read(output)
    written = fill_cache(view.history) + fill_tally_cache(view)
    say(f"The query cache is up to date. Files written: {written:,}.")
