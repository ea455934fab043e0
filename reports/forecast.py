"""How many node-hours some jobs will take, and how long, with the waits in the queue."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group, Limits, drain_margin_s


class Work(NamedTuple):
    node_s: float
    run_s: float  # If the group has all the nodes that it may, and no job waits for another.


def measure_work(group: Group, node: Resources, jobs: Mapping[Needs, tuple[int, float]]) -> Work:
    """`jobs` has the count and the length of the jobs with each set of needs."""
    node_s = longest_s = 0.0
    for needs, (count, each_s) in jobs.items():
        at_once = max(node.as_room().count_fitting(needs), 1)
        node_s += count * each_s * (needs.nodes if needs.nodes > 1 else 1 / at_once)
        longest_s = max(longest_s, each_s)
    return Work(max(node_s, longest_s), max(node_s / group.node_limit, longest_s))


def later_waits_s(group: Group, limits: Limits, run_s: float, wait_s: float, in_array: float) -> float:
    """The time with no node, before the further generations of allocations that `run_s` of work takes.

    `in_array` is the number of generations that are queued already, and so add no wait.
    """
    if group.walltime_s is None or run_s <= 0:
        return 0.0
    generations = math.ceil(run_s / max(group.walltime_s - drain_margin_s(group.walltime_s), 1.0))
    if limits.queue_ahead == 0 or limits.chain is not None:
        return generations * wait_s
    # A successor can be ordered only while an allocation runs, so at most one walltime early.
    return max(generations - in_array, 0) * max(wait_s - group.walltime_s, 0.0)
