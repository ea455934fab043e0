"""Adds the waits in the queue to the time that a running workflow has left."""

from collections import Counter
from itertools import islice

from walkaway.common.ranges import ids_in
from walkaway.eventstore.fold.state import BLOCKED, READY, State
from walkaway.reports.allocations import AllocationRow
from walkaway.reports.forecast import later_waits_s, measure_work
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.fleet.budget import count_nodes, waiting_successors
from walkaway.submitter.planning.fleet.waits import expected_wait_s
from walkaway.submitter.planning.placement.estimates import time_left_s, typical_s
from walkaway.workflow.compile.fit import group_shape

JOBS_SAMPLED = 10_000


def with_queue_waits(
    view: WorkflowView, live: list[AllocationRow], run_s: float | None, now: float
) -> float | None:
    """`run_s` is the time left at the pace of the present runners, if there are any."""
    state = view.state
    runners = list(state.open_runners())
    if not runners:
        return _while_all_pend_s(view, live, now)
    last = max(runners, key=lambda runner: time_left_s(state, runner))
    name, beyond_s = last.joined.group, (run_s or 0.0) - (time_left_s(state, last) - (now - state.time))
    if run_s is None or name is None or beyond_s <= 0:
        return run_s
    return run_s + _later_waits_s(state, name, beyond_s)


def _later_waits_s(state: State, name: str, run_s: float) -> float:
    group = state.settings.groups[name]
    tasks = [each for each in waiting_successors(state) if each.intent.throttle]
    in_array = count_nodes(tasks, name) / group.node_limit
    return later_waits_s(group, state.settings.limits, run_s, expected_wait_s(state, name), in_array)


def _while_all_pend_s(view: WorkflowView, live: list[AllocationRow], now: float) -> float | None:
    """From the jobs' estimates. The first jobs that wait stand for all."""
    state = view.state
    sample = Counter(map(view.definitions.needs, islice(ids_in(state.select(BLOCKED, READY)), JOBS_SAMPLED)))
    scale, left_s = state.unfinished / max(sample.total(), 1), None
    for name in {needs.group for needs in sample}:
        group, jobs = state.settings.groups[name], {}
        node = state.shapes.get(name) or group_shape(group)
        for needs in (needs for needs in sample if needs.group == name):
            if (each_s := typical_s(state, needs)) is None:
                return None
            jobs[needs] = (round(sample[needs] * scale), each_s)
        if node is None:
            return None
        run_s, wait_s = measure_work(group, node, jobs).run_s, expected_wait_s(state, name)
        queue_s = _first_start_s(view, name, live, wait_s, now)
        queue_s += _later_waits_s(state, name, run_s - (group.walltime_s or 0.0))
        left_s = max(left_s or 0.0, run_s + queue_s)
    return left_s


def _first_start_s(
    view: WorkflowView, name: str, live: list[AllocationRow], wait_s: float, now: float
) -> float:
    """Slurm's forecast, or else what is left of the usual wait."""
    starts_s = []
    for row in live:
        record = view.state.allocations.get(row.number or 0)
        if row.group_name != name or row.standby or record is None:
            continue
        if row.starts_in_seconds is not None:
            starts_s.append(row.starts_in_seconds)
        elif row.state == "running":
            starts_s.append(0.0)
        elif not record.intent.ahead:
            starts_s.append(max((record.queued_time or now) + wait_s - now, 0.0))
    return min(starts_s, default=wait_s)
