"""`events tail`."""

import sys
from collections.abc import Iterator

import click
import msgspec

from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option
from walkaway.cli.output import Line, print_json, print_lines, print_tuples
from walkaway.reports import following
from walkaway.reports.feed import EventRow, bookmark, events_after, newest_events
from walkaway.reports.liveness import has_live_holder
from walkaway.reports.workflow_view import WorkflowView, read
from walkaway.workflow.catalog.catalog import Catalog

COUNT_MAX = 1 << 62


@click.command(
    epilog=examples(
        "walkaway events tail -n 50",
        "walkaway events tail --follow --format json | jq 'select(.type == \"Ended\")'",
    )
)
@output_option
@format_option
@click.option(
    "-n",
    "--lines",
    "count",
    type=click.IntRange(0),
    default=20,
    show_default=True,
    metavar="N",
    help="Show this many.",
)
@click.option("-f", "--follow", is_flag=True, help="Print each new event until the workflow ends.")
def tail(output: str, format: str, count: int, follow: bool) -> None:
    """Show the newest events, with times in UTC. With --follow, JSON has one object on each line."""
    count = min(count, COUNT_MAX)
    if follow:
        found = _followed(output, count)
    else:
        view = read(output)
        found = ((view, row) for row in newest_events(view, count))
    try:
        if format == "table":
            print_lines(_line(row, view.definitions.catalog) for view, row in found)
        elif format == "json" and follow:
            for _, row in found:
                print_json(row._asdict(), one_line=True)
        else:
            print_tuples(EventRow._fields, (row for _, row in found), format)
    except KeyboardInterrupt:
        if not follow:
            raise


def _followed(output: str, count: int) -> Iterator[tuple[WorkflowView, EventRow]]:
    mark = None
    for view in following.follow(output):
        rows = newest_events(view, count) if mark is None else events_after(view, mark)
        for row in rows:
            yield view, row
        sys.stdout.flush()
        state, mark = view.state, bookmark(view, mark)
        if state.finished and not state.requests and not has_live_holder(state):
            return


def _line(row: EventRow, catalog: Catalog) -> Line:
    """Events carry ids, and people know names."""
    fields = {
        key: value for key, value in row.data.items() if key not in ("type", "time") and value is not None
    }
    if isinstance(job := fields.get("job"), int):
        fields["job"] = catalog.name_of(job)
    words = " ".join(f"{key}={_word(value)}" for key, value in fields.items())
    place = f"{row.time:%Y-%m-%d %H:%M:%S}  {row.stream:<13} {row.seq:>5}  "
    return [(place, "dim"), (f"{row.type:<19}", "bold"), (words, "")]


def _word(value: object) -> str:
    plain = isinstance(value, str) and value.split() == [value]
    return str(value) if plain else msgspec.json.encode(value).decode()
