"""What `update` and `resubmit --dry-run` say of their work."""

from itertools import islice

from walkaway.api.update import Update, dependents_of
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.ranges import Ranges, count_ids, ids_in
from walkaway.common.units import counted
from walkaway.reports.why.advice import and_more
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.jobs.rerun import repeatable
from walkaway.workflow.catalog.catalog import Catalog

JOBS_NAMED = 5

_LEFT = {
    "failed": "with rerun = false that failed",
    "canceled": "canceled by you, or depending on a job that stays failed or canceled",
    "behind removed": "that succeeded after a job that is now removed",
    "once": "with rerun = false, depending on a job that runs again",
}


def summary_line(jobs: dict[str, Ranges]) -> str:
    """Such as "30 changed: command; 10 new; 2 dependents"."""
    return "; ".join(_count_of(reason, chosen) for reason, chosen in jobs.items())


def job_lines(jobs: dict[str, Ranges], catalog: Catalog, files: dict[int, str] | None = None) -> list[str]:
    """A line for each reason, with the first of its jobs. `files` has the file that makes a job stale."""
    lines = []
    for reason, chosen in jobs.items():
        names = [
            f"{catalog.name_of(job)} ({files[job]})" if files and job in files else catalog.name_of(job)
            for job in islice(ids_in(chosen), JOBS_NAMED)
        ]
        shown = ", ".join(names) + and_more(count_ids(chosen) - len(names))
        lines.append(escape_control_chars(f"  {reason}: {shown}", one_line=True))
    return lines


def describe_update(update: Update) -> str:
    lines = []
    if update.jobs:
        lines += [
            summary_line(update.jobs),
            *job_lines(update.jobs, update.definitions.catalog, update.stale_files),
        ]
    if update.settings:
        lines.append(escape_control_chars(f"Changed settings: {', '.join(update.settings)}.", one_line=True))
    if update.request.nodes is not None:
        what = "today's environment" if update.request.nodes.environment else "the new settings"
        lines.append(f"Runners finish the jobs that they have started, and new ones start with {what}.")
    if not lines:
        lines.append(
            "No job needs to run again."
            if update.has_effect
            else "Nothing to do: the workflow is up to date."
        )
    for kind, jobs in update.left.items():
        count = counted(count_ids(jobs), "job")
        lines.append(f"Left as they are: {count} {_LEFT[kind]}. `walkaway resubmit JOB` runs one.")
    return "\n".join(lines)


def describe_resubmit(view: WorkflowView, chosen: Ranges) -> str:
    if not chosen:
        return "No job matches."
    jobs, downstream = {"chosen": chosen}, dependents_of(view, view.definitions, chosen)
    if dependents := repeatable(view.state, view.definitions, downstream):
        jobs["dependents"] = dependents
    return "\n".join([summary_line(jobs), *job_lines(jobs, view.definitions.catalog)])


def _count_of(reason: str, jobs: Ranges) -> str:
    count = count_ids(jobs)
    return counted(count, "dependent") if reason == "dependents" else f"{count:,} {reason}"
