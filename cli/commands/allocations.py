"""`allocations`."""

import time
from typing import Any

import click
import msgspec

from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option
from walkaway.cli.output import print_lines, print_rows
from walkaway.common.units import format_duration
from walkaway.reports.allocations import ACTIVE, AllocationRow, allocation_rows
from walkaway.reports.workflow_view import read


@click.command(
    epilog=examples(
        "walkaway allocations", 'scontrol show job "$(walkaway allocations --active-ids | head -1)"'
    )
)
@output_option
@format_option
@click.option("--active-ids", is_flag=True, help="Print only the Slurm ids of those pending or running.")
def allocations(output: str, format: str, active_ids: bool) -> None:
    """List the workflow's Slurm jobs, with their states and the reasons why they pend."""

    view = read(output)
    rows = allocation_rows(view, time.time(), ended=not active_ids)
    if active_ids:
        ids = [row.slurm_id for row in rows if row.state in ACTIVE and row.slurm_id and not view.state.local]
        if format == "table":
            print_lines([(slurm_id, "")] for slurm_id in ids)
        else:
            print_rows(({"slurm_id": slurm_id} for slurm_id in ids), format, ["slurm_id"])
    elif format != "table":
        print_rows(msgspec.to_builtins(rows), format, AllocationRow.__struct_fields__)
    else:
        columns = ("number", "slurm_id", "group", "nodes", "state", "time", "walltime", "reason")
        print_rows(map(_allocation_cells, msgspec.to_builtins(rows)), format, columns)


def _allocation_cells(row: dict[str, Any]) -> dict[str, Any]:
    notes = [row["end_state"]] if row["end_state"] else []
    if row["standby"]:
        notes.append("standby")
    return row | {
        "group": row["group_name"],
        "state": f"{row['state']} ({', '.join(notes)})" if notes else row["state"],
        "time": format_duration(row["seconds"]) if row["seconds"] else None,
        "walltime": row["walltime_seconds"] and format_duration(row["walltime_seconds"]),
        "reason": (row["reason"] or "").partition("\n")[0][:100],
    }
