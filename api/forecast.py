"""What `submit` expects a workflow to cost, and when it expects the end."""

from typing import NamedTuple

from walkaway.reports.forecast import later_waits_s, measure_work
from walkaway.submitter.planning.fleet.budget import ahead_limit
from walkaway.workflow.compile.fit import group_shape
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Settings


class Forecast(NamedTuple):
    node_hours: float
    finish_s: float  # From now.
    queue_s: float  # The part of that which is spent in the queue.
    unknown_jobs: int  # Left out, for want of an estimate or of their nodes' size.


def forecast_of(settings: Settings, total_by_needs: dict[Needs, int]) -> Forecast:
    node_s = run_s = queue_s = 0.0
    unknown_jobs = sum(total_by_needs.values())
    for name, group in settings.groups.items():
        jobs = {
            needs: (count, needs.estimate_s)
            for needs, count in total_by_needs.items()
            if needs.group == name and needs.estimate_s is not None
        }
        if not jobs or (node := group_shape(group)) is None:
            continue
        unknown_jobs -= sum(count for count, _ in jobs.values())
        work, wait_s = measure_work(group, node, jobs), group.expected_wait_s or 0.0
        node_s += work.node_s
        run_s = max(run_s, work.run_s, node_s / settings.node_limit)
        beyond_s, in_array = work.run_s - (group.walltime_s or 0.0), ahead_limit(settings) / group.node_limit
        queue_s = max(queue_s, wait_s + later_waits_s(group, settings.limits, beyond_s, wait_s, in_array))
    return Forecast(node_s / 3600, run_s + queue_s, queue_s, unknown_jobs)


def budget_warnings(settings: Settings, total_by_needs: dict[Needs, int]) -> list[str]:
    limit = settings.limits.max_node_hours
    if limit is None or settings.backend == "local":
        return []
    hours = forecast_of(settings, total_by_needs).node_hours
    if hours <= limit:
        return []
    return [
        f"By their estimates the jobs need {hours:,.4g} node-hours, and --max-node-hours is {limit:,.4g}. "
        "The workflow will pause before it is done, until `walkaway set --max-node-hours` raises the limit."
    ]
