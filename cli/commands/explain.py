"""`why` and `errors`."""

import time
from typing import Any

import click
import msgspec

from walkaway.cli.commands.damaged import pass_view
from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option
from walkaway.cli.output import Line, explanation_lines, print_lines, print_rows, quoted_lines, say
from walkaway.common.units import counted
from walkaway.reports.errors import LOGS_READ_MAX, ErrorGroup, error_groups
from walkaway.reports.why.advice import Explanation, relative_path, step
from walkaway.reports.workflow_view import WorkflowView, read

GROUPS_SHOWN = 20
_UNIT_OF_SOURCE = {"hook": "run", "runner": "runner", "slurm": "allocation", "output": "attempt"}


@click.command(epilog=examples("walkaway why", "walkaway why sim-a-7", "walkaway why post --format json"))
@click.argument("name", metavar="[JOB]", required=False)
@output_option
@format_option
@pass_view
def why(view: WorkflowView, name: str | None, format: str) -> None:
    """Say why a job or the workflow is waiting, has failed or has stopped, and what to do about it.

    In a suggested command, a word in capitals stands for a value that you choose.
    """
    from walkaway.reports.selection import find_one_job
    from walkaway.reports.why.job import JobExplainer
    from walkaway.reports.why.workflow import why_workflow

    now = time.time()
    if name is None:
        explanations = why_workflow(view, now)
    else:
        job = find_one_job(view, name)
        explanations = JobExplainer(view, now).explain(job)
    if format == "table":
        print_lines(
            [line for explanation in explanations for line in ([], *explanation_lines(explanation))][1:]
        )
    else:
        print_rows(
            msgspec.to_builtins(explanations) if format == "json" else map(_csv_row, explanations), format
        )


def _csv_row(explanation: Explanation) -> dict[str, str]:
    commands = "\n".join(each.command for each in explanation.steps)
    return {
        "topic": explanation.topic,
        "text": explanation.text,
        "steps": commands,
        "output": explanation.output,
    }


@click.command(
    epilog=examples("walkaway errors", "walkaway errors --all-attempts", "walkaway errors --format json")
)
@output_option
@format_option
@click.option("--all-attempts", is_flag=True, help="Count every attempt, even of jobs that ran again.")
@click.option(
    "--max-logs",
    type=click.IntRange(1),
    default=LOGS_READ_MAX,
    show_default=True,
    metavar="N",
    help="If there are more than N logs, read only a sample.",
)
def errors(output: str, format: str, all_attempts: bool, max_logs: int) -> None:
    """Group the failures by cause, each with its count and a sample.

    Failed hooks, runners that died and the errors in Slurm's own output are among them.
    """
    view = read(output)
    groups = error_groups(view, all_attempts=all_attempts, logs_read_max=max_logs)
    if format != "table":
        print_rows(groups, format, ErrorGroup.__struct_fields__)
        return
    if not groups:
        say(
            "Nothing has failed."
            if all_attempts
            else "No job or hook has failed, and Slurm reports no error."
        )
        return
    of_jobs = [group for group in groups if group["source"] == "job"]
    lines: list[Line] = []
    for part in (of_jobs, groups[len(of_jobs) :]):
        for group in part[:GROUPS_SHOWN]:
            lines += [*_group_lines(view, group, "attempt" if all_attempts else "job"), []]
        if rest := part[GROUPS_SHOWN:]:
            total = counted(sum(group["count"] for group in rest), "failure")
            lines += [[(f"And {total} with {counted(len(rest), 'other cause')}: see --format csv.", "")], []]
    if not all(group["exact"] for group in groups):
        text = "Counts with ~ come from a sample of the logs, which may miss a rare cause."
        if of_jobs:
            text += " --max-logs reads more."
        lines += [[(text, "yellow")], []]
    print_lines(lines[:-1])


def _group_lines(view: WorkflowView, group: dict[str, Any], unit: str) -> list[Line]:
    count = counted(group["count"], _UNIT_OF_SOURCE.get(group["source"], unit))
    if not group["exact"]:
        count = f"~{count}"
    hosts = group["hosts"]
    where = f"  on {', '.join(hosts)}" if 0 < len(hosts) <= 3 and not view.state.local else ""
    lines: list[Line] = [[(count, "bold red"), (f"  {group['cause']}", "bold"), (where, "dim")]]
    if group["sample"] and not group["cause"].endswith(group["sample"]):
        lines += quoted_lines(group["sample"])
    if group["sample_job"] is not None:
        words = ["why"]
        if unit == "attempt":
            channel = ["--stderr"] if group["sample_channel"] == "stderr" else []
            words = ["logs", *channel, "--attempt", str(group["sample_attempt"])]
        command = step(view, "", *words, job=group["sample_job"]).command
        lines.append([(f"  {command}", ""), ("  # the sample", "dim")])
    elif group["sample_log"] is not None:
        lines.append([(f"  See {relative_path(group['sample_log'])}", "")])
    return lines
