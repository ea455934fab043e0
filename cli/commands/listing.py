"""`list`."""

import os
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click

from walkaway.api.recent import KEPT_MAX, recent_outputs
from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option
from walkaway.cli.output import print_rows, say
from walkaway.common.errors import WalkawayError
from walkaway.eventstore.format.layout import Layout
from walkaway.reports.liveness import workflow_status
from walkaway.reports.workflow_view import read

COLUMNS = ("name", "state", "total", "succeeded", "failed", "canceled", "running", "submitted", "output")


@click.command("list", epilog=examples("walkaway list", "walkaway list -n 100 --format json"))
@format_option
@click.option(
    "-n", "count", type=click.IntRange(1), default=20, show_default=True, metavar="N", help="Show this many."
)
def list_workflows(format: str, count: int) -> None:
    """Show the workflows that you have submitted, newest first, with times in UTC.

    Those whose folders were deleted or moved are left out.
    """
    outputs = (output for output in recent_outputs() if os.path.exists(Layout(output).events))
    rows = [_row(output) for output in islice(outputs, min(count, KEPT_MAX))]
    if format != "table":
        print_rows(rows, format, COLUMNS)
    elif rows:
        columns = ("name", "state", "done", "running", "failed", "submitted", "output")
        print_rows(({**row, "done": _progress(row)} for row in rows), format, columns)
    else:
        say("No workflow is listed yet. Those that you submit will appear here.")


def _row(output: str) -> dict[str, Any]:
    try:
        view = read(output)
        status = workflow_status(view.history)
    except (WalkawayError, OSError) as error:
        say(f"Warning: {output} cannot be read: {error}")
        return {"state": "unreadable", "output": output}
    state = view.state
    submitted = datetime.fromtimestamp(state.created_time, UTC)
    return state.job_counts() | {
        "name": state.settings.name,
        "state": status,
        "submitted": submitted,
        "output": output,
    }


def _progress(row: dict[str, Any]) -> str:
    if not row.get("total"):
        return ""
    done = row["succeeded"] + row["failed"] + row["canceled"]
    return f"{done:,} of {row['total']:,} ({100 * done // row['total']}%)"
