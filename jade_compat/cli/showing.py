"""show-status, show-results and show-events."""

import json
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from walkaway.common.errors import InputError
from walkaway.jade.cli.common import examples, output_option, verbose_option
from walkaway.jade.tables import format_table, printable

if TYPE_CHECKING:
    from walkaway.reports.workflow_view import WorkflowView


@click.command(epilog=examples("show-status -o output", "show-status -j"))
@output_option
@click.option("-j", "--job-status", is_flag=True, help="List every job too.")
@click.option("-n", "--no-prompts", is_flag=True, help="Revive a stalled run without asking.")
@verbose_option
@click.pass_context
def show_status(ctx: click.Context, output: str, job_status: bool, no_prompts: bool) -> None:
    """Show how far a run is. `walkaway status` says more."""
    from walkaway.eventstore.fold.state import BLOCKED, READY, UNMATERIALIZED
    from walkaway.jade.cli.running import try_submit_jobs
    from walkaway.jade.runs import read_run
    from walkaway.reports.liveness import workflow_status

    view = read_run(output)
    state = view.state
    active = [
        each.scheduler_id for each in state.allocations.values() if each.scheduler_id and not each.leaving
    ]
    figures = {
        "is_complete": bool(state.finished),
        "is_canceled": state.canceled,
        "num_jobs": state.total,
        "completed_jobs": state.total - state.unfinished,
        "not_submitted_jobs": state.count(UNMATERIALIZED, BLOCKED, READY),
        "active_hpc_job_ids": [] if state.local or state.finished else active,
    }
    click.echo(printable(f"Summary of the jobs in {output}:"))
    click.echo("\n".join(f"  {name}: {value}" for name, value in figures.items()))
    if job_status:
        columns = ("name", "blocked_by", "cancel_on_blocking_job_failure", "state")
        click.echo(f"\nJob Status:\n{format_table(columns, _job_rows(view))}")
    status = workflow_status(view.history)
    if status in ("paused", "stalled"):
        detail = state.paused.detail if state.paused else "Nothing of it is queued or running."
        click.echo(printable(f"\nThe run is {status}. {detail}", keep="\n"))
        if status == "stalled" and (no_prompts or (sys.stdin.isatty() and click.confirm("Revive it?"))):
            ctx.invoke(try_submit_jobs, output=output)
        else:
            click.echo(f"To carry on, run: walkaway jade try-submit-jobs {shlex.quote(output)}")


def _job_rows(view: "WorkflowView") -> Iterator[tuple[str, str, bool, str]]:
    from walkaway.common.ranges import ids_in
    from walkaway.eventstore.fold.state import HELD, SUCCEEDED
    from walkaway.jade.outputs.outcomes import job_names

    names, codes = job_names(view), view.state.job_states
    for job, name in enumerate(names):
        ref = view.definitions.locate(job)
        gates = view.definitions.catalog.chunk(ref).gates_of(job - ref.first)
        blockers = (other for gate in gates for other in ids_in(view.definitions.catalog.members(gate, ref)))
        waits_for = ", ".join(names[other] for other in blockers if codes[other] < SUCCEEDED)
        status = "submitted" if codes[job] in HELD else "not_submitted"
        if codes[job] >= SUCCEEDED:
            status = "done"
        yield name, waits_for, any(not gate.any_outcome for gate in gates), status


@click.command(epilog=examples("show-results -o output", "show-results --failed"))
@output_option
@click.option("-f", "--failed", is_flag=True, help="List only failed and canceled jobs.")
@click.option("-s", "--successful", is_flag=True, help="List only jobs that passed.")
@click.option("-j", "--job-name", help="List only this job.")
@click.option("-p", "--post-process", is_flag=True, help="Not supported.")
@verbose_option
def show_results(
    output: str, failed: bool, successful: bool, job_name: str | None, post_process: bool
) -> None:
    """List a complete run's results."""
    from walkaway.jade.results import ResultsSummary

    if post_process:
        raise InputError("Post-processing belongs to custom extensions, which walkaway does not run.")
    click.echo(ResultsSummary(output).describe(failed, successful, job_name))


@click.command(epilog=examples("show-events -n", "show-events hpc_submit", "show-events -c Error"))
@click.argument("names", nargs=-1)
@output_option
@click.option("-c", "--categories", is_flag=True, help="NAMES are categories.")
@click.option("-j", "--json-fmt", is_flag=True, help="Print JSON.")
@click.option("-n", "--names-only", is_flag=True, help="List the names that occur.")
@click.option("-C", "--categories-only", is_flag=True, help="List the categories that occur.")
@verbose_option
def show_events(
    names: tuple[str, ...],
    output: str,
    categories: bool,
    json_fmt: bool,
    names_only: bool,
    categories_only: bool,
) -> None:
    """List a run's structured events: those with these NAMES, or all."""
    from walkaway.jade.events import EventsSummary

    events = EventsSummary(output)
    if names_only:
        events.show_event_names()
    elif categories_only:
        events.show_event_categories()
    elif json_fmt:
        if names and not categories:
            chosen = [event for name in names for event in events.iter_events(name)]
        else:
            chosen = [event for event in events.events if not names or event.category in names]
        click.echo(json.dumps([event.to_dict() for event in chosen], indent=2))
    elif categories:
        click.echo("\n".join(map(events.describe_category, names or events.list_unique_categories())))
    else:
        click.echo("\n".join(map(events.describe, names or events.list_unique_names())))
