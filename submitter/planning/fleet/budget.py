"""The limits on nodes and node-hours. They are read from history alone, so they hold across takeovers."""

import math

from walkaway.eventstore.fold.state import Allocation, State
from walkaway.workflow.model.settings import Group


def _node_s(nodes: int, walltime_s: float | None) -> float:
    return nodes * (walltime_s or 0.0)


def committed_node_s(state: State, *, working_only: bool = False) -> float:
    """Live allocations count at their full walltime. One condemned before it worked exits at once."""
    live = state.allocations.values()
    counted = (each for each in live if each.runners or not (each.condemned or working_only))
    return state.spent_node_s + sum(_node_s(each.intent.nodes, each.intent.walltime_s) for each in counted)


def spare_node_s(state: State, *, working_only: bool = False) -> float:
    hours = state.settings.limits.max_node_hours
    if hours is None or state.local:
        return math.inf
    return hours * 3600 - committed_node_s(state, working_only=working_only) + 1e-6


def is_over_budget(state: State, allocation: Allocation) -> bool:
    return _node_s(allocation.intent.nodes, allocation.intent.walltime_s) > spare_node_s(
        state, working_only=True
    )


def affordable(state: State, group: Group) -> int:
    """How many more allocations of a group the node-hours allow."""
    cost_s, spare_s = _node_s(group.nodes_per_allocation, group.walltime_s), spare_node_s(state)
    return 1_000_000 if spare_s == math.inf or not cost_s else max(int(spare_s // cost_s), 0)


def spare_nodes(state: State, name: str) -> int:
    """Under max_nodes, where all count but waiting standbys. Negative if there are too many."""
    counted = [each for each in state.allocations.values() if not each.after]
    in_group = sum(each.intent.nodes for each in counted if each.intent.group == name)
    in_all = sum(each.intent.nodes for each in counted)
    return min(state.settings.groups[name].node_limit - in_group, state.settings.node_limit - in_all)
