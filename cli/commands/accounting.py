"""`accounting`: node-hours, charge and energy."""

import os
from collections.abc import Sequence

import click

from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, rate_option
from walkaway.cli.output import print_rows, say
from walkaway.common.control_chars import escape_control_chars
from walkaway.reports.cost import accounting as cost_report
from walkaway.reports.cost.accounting import Cost, listed_costs
from walkaway.reports.cost.energy import SACCT_TIMEOUT_S, AllocationUse, read_listing
from walkaway.reports.plain_text import table_text
from walkaway.reports.summary import default_output
from walkaway.reports.usage import formatting
from walkaway.reports.usage.stats import Row
from walkaway.reports.usage.tallies import AttemptUsage
from walkaway.reports.usage.totals import UsageTotals
from walkaway.reports.workflow_view import read


@click.command(
    epilog=examples(
        "walkaway accounting --rate 10",
        "walkaway accounting -o run1 -o run2 --by workflow",
        "walkaway accounting --by kind --format csv",
        "walkaway accounting --from sacct.txt",
    )
)
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=click.Path(),
    metavar="DIR",
    help="A workflow's folder; repeatable.  [default: $WALKAWAY_OUTPUT, or output]",
)
@rate_option
@click.option(
    "--by",
    type=click.Choice(["allocation", "workflow", "total", "kind", "job"]),
    default="allocation",
    show_default=True,
    help="What a row stands for. The share of a kind or a job is an estimate.",
)
@click.option(
    "--from",
    "listing",
    metavar="FILE",
    help="Read a saved `sacct -P` listing: all of it or, with -o, the workflows' own rows.",
)
@click.option(
    "--fields", metavar="LIST", help="The listing's columns, as for `sacct -o`, if it has no header."
)
@click.option("--no-sacct", is_flag=True, help="Use only the events, and do not call sacct.")
@format_option
def accounting(
    outputs: Sequence[str],
    rate: float | None,
    by: str,
    listing: str | None,
    fields: str | None,
    no_sacct: bool,
    format: str,
) -> None:
    """Show node-hours, charge, the idle share and energy. Energy that is not believable is left out."""

    if fields is not None and listing is None:
        raise click.UsageError("--fields names the columns of --from FILE, which is missing.")
    uses = None if listing is None else read_listing(listing, fields)
    if uses is not None and not outputs:
        if by not in ("allocation", "total"):
            raise click.UsageError(f"--by {by} needs a workflow: add -o DIR.")
        _print(listed_costs(uses), [], by, rate, format)
    else:
        folders: dict[str, str] = {}  # A folder that is named twice is charged once.
        for output in outputs or [default_output()]:
            folders.setdefault(os.path.realpath(output), output)
        costs, rows = _account(list(folders.values()), uses, by, rate, ask=uses is None and not no_sacct)
        _print(costs, rows, by, rate, format)


def _account(
    outputs: Sequence[str], uses: list[AllocationUse] | None, by: str, rate: float | None, *, ask: bool
) -> tuple[list[Cost], list[Row]]:

    views = [read(output) for output in outputs]
    uses_by_cluster = {view.state.settings.cluster: uses for view in views}  # Each has job ids of its own.
    if ask:
        for cluster in uses_by_cluster:
            of_cluster = [view for view in views if view.state.settings.cluster == cluster]
            uses_by_cluster[cluster] = cost_report.ask_sacct(of_cluster, SACCT_TIMEOUT_S)
    if ask and None in uses_by_cluster.values():
        say("sacct gave no answer, so these figures come from the events.")
    held: list[tuple[int, str, float]] = []

    def watch(attempt: AttemptUsage) -> None:
        held.append((attempt.job, attempt.runner, attempt.cpus * (attempt.ended - attempt.started)))

    costs: list[Cost] = []
    rows: list[Row] = []
    for output, view in zip(outputs, views, strict=True):
        held.clear()
        totals = UsageTotals(view, watch, use_cache=False) if by == "job" else UsageTotals(view)
        own = cost_report.workflow_costs(totals, uses_by_cluster[view.state.settings.cluster], output)
        costs += own
        if by == "workflow":
            rows.append(cost_report.total_row(own, rate, output))
        elif by == "kind":
            rows += ({"output": output, **row} for row in cost_report.kind_shares(totals, own, rate))
        elif by == "job":
            rows += ({"output": output, **row} for row in cost_report.job_shares(totals, held, own, rate))
    return costs, rows


def _print(costs: list[Cost], rows: list[Row], by: str, rate: float | None, format: str) -> None:

    allocations, total = cost_report.allocation_rows(costs, rate), cost_report.total_row(costs, rate)
    rows = {"allocation": allocations, "total": [total]}.get(by, rows)
    if format != "table":
        columns = {
            "allocation": cost_report.ALLOCATION_COLUMNS,
            "kind": ("output", "kind", "group_name", *cost_report.SHARE_COLUMNS),
            "job": ("output", "job", *cost_report.SHARE_COLUMNS),
        }
        print_rows(rows, format, columns.get(by, cost_report.TOTAL_COLUMNS))
        return
    if rows and by == "allocation":
        print(table_text(formatting.allocation_table(rows)))
    elif rows and by == "workflow":
        print(table_text(formatting.total_table(rows)))
    elif rows and by != "total":
        print(table_text(formatting.share_table(rows, by)))
    print(escape_control_chars("\n".join(formatting.total_sentences(total, allocations))))
