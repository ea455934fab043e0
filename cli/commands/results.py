"""`results`."""

import sys
from collections.abc import Iterator, Sequence
from itertools import tee
from operator import itemgetter
from typing import Any

import click

from walkaway.cli.commands.damaged import pass_view
from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option, selection_options
from walkaway.cli.output import NEGATIVE_NUMBER, NumberAsText, print_tuples, write_csv
from walkaway.common.ranges import Ranges
from walkaway.reports.results import COLUMNS, parameter_names, result_tuples
from walkaway.reports.selection import Selection, select_jobs
from walkaway.reports.why.advice import relative_path
from walkaway.reports.workflow_view import WorkflowView


@click.command(
    epilog=examples(
        "walkaway results --failed",
        "walkaway results 'sim-a-*' --all-attempts",
        "walkaway results --where 'attempts > 1' --format csv > retried.csv",
        "walkaway results --params --format csv > cases.csv",
    )
)
@selection_options
@output_option
@format_option
@click.option("--all-attempts", is_flag=True, help="Print a row for each attempt that started.")
@click.option("--params", is_flag=True, help="Add a column for each parameter of a sweep.")
@pass_view
def results(view: WorkflowView, format: str, all_attempts: bool, params: bool, **selection: Any) -> None:
    """List the jobs, each with its last attempt.

    JSON and CSV have every column, with the paths of the job's, its runner's and Slurm's logs.
    """
    jobs = select_jobs(view, Selection(**selection))
    names = parameter_names(view, jobs) if params else []
    columns = list(COLUMNS)
    if format == "table":
        columns = ["name", "outcome" if all_attempts else "state", "exit_code", "attempt", "seconds", "host"]
        if not view.state.local:
            columns.append("slurm_id")

    def make_rows(view: WorkflowView, jobs: Ranges) -> Iterator[Sequence[Any]]:
        rows: Iterator[Sequence[Any]] = result_tuples(view, jobs, all_attempts)
        if names:
            rows, whole_rows = tee(rows)
        if format == "table":
            rows = _compact(view, rows, columns, all_attempts)
        if not names:
            return rows
        return (
            (row[0], *_parameter_cells(whole, names), *row[1:])
            for row, whole in zip(rows, whole_rows, strict=True)
        )

    header = [*columns, "log"] if format == "table" else list(columns)
    header[1:1] = [f"params.{name}" if name in (*COLUMNS, "log") else name for name in names]
    if format == "csv" and jobs and not sys.stdout.isatty():
        from walkaway.cli.results_csv import write_results

        write_csv([header])
        write_results(view, jobs, all_attempts, names, make_rows)
    else:
        print_tuples(header, make_rows(view, jobs), format)


def _parameter_cells(row: Sequence[Any], names: list[str]) -> list[str | None]:
    values = map(row[COLUMNS.index("params")].get, names)
    return [NumberAsText(value) if value and NEGATIVE_NUMBER.fullmatch(value) else value for value in values]


def _compact(
    view: WorkflowView, rows: Iterator[Sequence[Any]], columns: list[str], all_attempts: bool
) -> Iterator[list[Any]]:
    """The one log shown is the one to read first."""
    pick = itemgetter(*map(COLUMNS.index, columns))
    extras = itemgetter(*map(COLUMNS.index, ("state", "outcome", "stdout", "stderr")))
    root = view.layout.root
    near_root = relative_path(root)
    for row in rows:
        cells, (state, outcome, stdout, stderr) = list(pick(row)), extras(row)
        if all_attempts:
            cells[1] = outcome or "running"
        elif outcome not in (None, state):
            cells[1] = f"{state} ({outcome})"
        log = (stdout or stderr) if outcome in (None, "succeeded") else (stderr or stdout)
        yield [*cells, log and near_root + log[len(root) :]]
