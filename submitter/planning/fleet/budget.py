"""The limits on nodes and node-hours. They are read from history alone, so they hold across takeovers."""

import math
from collections import Counter

from walkaway.eventstore.fold.state import Allocation, State
from walkaway.submitter.planning.policy import ARRAY_MAX, GENERATIONS_AHEAD
from walkaway.workflow.model.settings import Group, Settings

UNLIMITED = 1_000_000


def _node_s(allocation: Allocation) -> float:
    return allocation.intent.nodes * (allocation.intent.walltime_s or 0.0)


def count_nodes(allocations: list[Allocation], group: str | None = None) -> int:
    return sum(each.intent.nodes for each in allocations if group in (None, each.intent.group))


def committed_node_s(state: State, *, working_only: bool = False) -> float:
    """Live allocations count at their full walltime. One that is condemned before it works exits at once."""
    live = state.allocations.values()
    counted = (each for each in live if each.runners or not (each.condemned or working_only))
    return state.spent_node_s + sum(map(_node_s, counted))


def spare_node_s(state: State, *, working_only: bool = False) -> float:
    hours = state.settings.limits.max_node_hours
    if hours is None:
        return math.inf
    return hours * 3600 - committed_node_s(state, working_only=working_only) + 1e-6


def is_over_budget(state: State, allocation: Allocation) -> bool:
    return _node_s(allocation) > spare_node_s(state, working_only=True)


def affordable(state: State, group: Group) -> int:
    """How many more allocations of a group the node-hours allow."""
    cost_s, spare_s = group.nodes_per_allocation * (group.walltime_s or 0.0), spare_node_s(state)
    return UNLIMITED if spare_s == math.inf or not cost_s else max(int(spare_s // cost_s), 0)


def ahead_limit(settings: Settings) -> int:
    """The most nodes that may wait as successors."""
    limit = settings.limits.queue_ahead
    return min(GENERATIONS_AHEAD * settings.node_limit, ARRAY_MAX) if limit is None else limit


def is_waiting_successor(allocation: Allocation) -> bool:
    return allocation.intent.ahead and allocation.state != "running"


def waiting_successors(state: State) -> list[Allocation]:
    return [each for each in state.allocations.values() if is_waiting_successor(each) and not each.condemned]


def holding_places(state: State) -> list[Allocation]:
    """All but waiting standbys and successors, except that a throttled array keeps the places that it has."""
    live = [each for each in state.allocations.values() if not each.after]
    holding = [each for each in live if not is_waiting_successor(each)]
    tasks = Counter(each.intent.group for each in holding if each.intent.throttle)
    for each in waiting_successors(state):
        if tasks[each.intent.group] < each.intent.throttle:
            tasks[each.intent.group] += 1
            holding.append(each)
    return holding


def spare_nodes(state: State, name: str, counted: list[Allocation] | None = None) -> int:
    """Under max_nodes, where by default those count that hold a place. Negative if there are too many."""
    if counted is None:
        counted = holding_places(state)
    in_group = state.settings.groups[name].node_limit - count_nodes(counted, name)
    return min(in_group, state.settings.node_limit - count_nodes(counted))


def is_over_node_limit(state: State, allocation: Allocation, working: list[Allocation]) -> bool:
    return allocation.intent.nodes > spare_nodes(state, allocation.intent.group, working)
