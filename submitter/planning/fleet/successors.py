"""Where the queue is long, queues allocations beyond max_nodes to start as the present ones end.

Nobody is there to order while everything pends, so the first order is one throttled array with all its
successors. Its tasks keep their place and gain age, and the scheduler starts each when an earlier one ends.
If the queue grows long only later, or the array runs out, each successor is ordered one expected wait before
its place comes free. A dependency would time it better, but a job that waits on one gains no age.
"""

import math
from itertools import accumulate

from walkaway.eventstore.fold.state import BLOCKED, UNMATERIALIZED, Allocation, State
from walkaway.submitter.planning import policy
from walkaway.submitter.planning.fleet import budget
from walkaway.submitter.planning.fleet.demand import Demand, groups_without_nodes
from walkaway.submitter.planning.fleet.lengths import longest_job_s
from walkaway.submitter.planning.fleet.waits import expected_wait_s, is_long_wait
from walkaway.submitter.planning.placement.estimates import time_left_s
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.settings import drain_margin_s


def has_long_queue(turn: Round, name: str) -> bool:
    state = turn.state
    return budget.ahead_limit(state.settings) > 0 and is_long_wait(state, name, expected_wait_s(state, name))


def successors_in_array(turn: Round, name: str, demand: Demand, count: int) -> int:
    """How many successors are to go out in one throttled array with `count` ordinary allocations."""
    state, live = turn.state, _live(turn.state, name)
    if not turn.capabilities.has_arrays or state.no_arrays or turn.memory.hit_submit_limit:
        return 0
    if count < len(live) or any(each.intent.throttle for each in live) or not has_long_queue(turn, name):
        return 0
    if any(each.intent.throttle and not each.scheduler_id for each in state.ended_allocations.values()):
        return 0  # The scheduler did not take such an array before.
    return max(min(_wanted(turn, name, demand, count, policy.WORK_MARGIN), policy.ARRAY_MAX - count), 0)


def successors_due(turn: Round, name: str, demand: Demand) -> int:
    """How many of the group's places would be empty by the time that an order of this moment starts."""
    state, group = turn.state, turn.state.settings.groups[name]
    if state.refusal is not None or group.walltime_s is None or not has_long_queue(turn, name):
        return 0
    wait_s, live = expected_wait_s(state, name), _live(state, name)
    ends_in_s = [_ends_in_s(state, each, wait_s) for each in live if not each.intent.throttle]
    if array := [each for each in live if each.intent.throttle]:
        ends_in_s += _array_ends_in_s(state, array, wait_s)
    elsewhere = [each for each in budget.holding_places(state) if each.intent.group != name]
    places = min(budget.spare_nodes(state, name, elsewhere), demand.wanted_nodes)
    empty = places // group.nodes_per_allocation - sum(each > wait_s for each in ends_in_s)
    return max(min(empty, _wanted(turn, name, demand, 0, 1.0)), 0)


def cancel_surplus_successors(turn: Round, demands: dict[str, Demand]) -> None:
    """Those whose place another group needs, those over the limit, and those that no job needs."""
    state = turn.state
    waiting = [each for each in budget.waiting_successors(state) if each.scheduler_id]
    for name in groups_without_nodes(demands):
        group = state.settings.groups[name]
        if budget.spare_nodes(state, name) < group.nodes_per_allocation or not budget.affordable(
            state, group
        ):
            turn.cancel_allocations(waiting, f"group {name} needs its place or its node-hours")
    limit, totals = budget.ahead_limit(state.settings), accumulate(each.intent.nodes for each in waiting)
    over = [each for each, total in zip(waiting, totals, strict=True) if total > limit]
    turn.cancel_allocations(over, "it is over queue_ahead")
    _cancel_unneeded(turn, demands)


def _cancel_unneeded(turn: Round, demands: dict[str, Demand]) -> None:
    """They cost nothing while they wait, so they go in a few large calls and not one by one."""
    state, unneeded_since_s = turn.state, turn.memory.successors_unneeded_since_s
    for name, demand in demands.items():
        pending = [each for each in demand.pending_allocations if not each.condemned]
        waiting = [each for each in pending if budget.is_waiting_successor(each) and each.scheduler_id]
        size = state.settings.groups[name].nodes_per_allocation
        unneeded = len(pending) - math.ceil(demand.waiting_nodes / size)
        if not waiting or unneeded < len(waiting) / 2:
            unneeded_since_s.pop(name, None)
        else:
            unneeded_s = turn.now_s - unneeded_since_s.setdefault(name, turn.now_s)
            if not state.count(BLOCKED, UNMATERIALIZED) or unneeded_s >= state.settings.timing.idle_s / 2:
                turn.cancel_allocations(waiting[-unneeded:], "no job needs it")
        demand.pending_allocations = [each for each in pending if not each.condemned]


def may_wait_for_a_place(turn: Round, allocation: Allocation, working: list[Allocation]) -> bool:
    """A successor that has started a little early is worth keeping, since its wait would begin anew."""
    state = turn.state
    if not allocation.intent.ahead or allocation.started_time is None:
        return False
    patience_s = min(
        (allocation.intent.walltime_s or 0.0) * policy.EARLY_START_SHARE, policy.EARLY_START_MAX_S
    )
    left_s = allocation.started_time + max(patience_s, policy.DRAINING_SOON_S) - state.time
    staying = {runner.allocation for runner in state.open_runners() if time_left_s(state, runner) > left_s}
    still_working = [each for each in working if each.number in staying]
    return left_s > 0 and not budget.is_over_node_limit(state, allocation, still_working)


def _live(state: State, name: str) -> list[Allocation]:
    live = state.allocations.values()
    return [each for each in live if each.intent.group == name and not (each.after or each.leaving)]


def _wanted(turn: Round, name: str, demand: Demand, ordering: int, margin: float) -> int:
    """How many successors the work and the limits allow, beside `ordering` ordinary allocations."""
    state, group = turn.state, turn.state.settings.groups[name]
    size = group.nodes_per_allocation
    if state.wasted_in_a_row or group.walltime_s is None:
        return 0
    for_standby = 0 if turn.waiting_standbys() else 1
    wanted = min(
        (budget.ahead_limit(state.settings) - budget.count_nodes(budget.waiting_successors(state))) // size,
        budget.affordable(state, group) - ordering - for_standby,
        math.ceil(demand.waiting_nodes / size) - len(demand.pending_allocations) - ordering,
    )
    longest_s = longest_job_s(turn, demand.queues)
    if longest_s is None:
        return wanted  # For all we know, each job takes a whole allocation.

    def usable_s(seconds: float) -> float:
        """The end of an allocation is too short for another job."""
        return max(seconds - longest_s, min(longest_s, seconds), 1.0)

    work_s = demand.work_node_s / size * (1 + state.counts[UNMATERIALIZED] / max(demand.ready, 1))
    covered_s = ordering * usable_s(group.walltime_s)
    covered_s += sum(usable_s(_remaining_s(state, each)) for each in _live(state, name))
    return min(wanted, math.ceil(margin * (work_s - covered_s) / usable_s(group.walltime_s)))


def _remaining_s(state: State, allocation: Allocation) -> float:
    length_s = allocation.granted_s or allocation.intent.walltime_s or 0.0
    length_s -= drain_margin_s(length_s)  # Its runner leaves by then.
    if allocation.started_time is None:
        return length_s
    return max(allocation.started_time + length_s - state.time, 0.0)


def _ends_in_s(state: State, allocation: Allocation, wait_s: float) -> float:
    if allocation.started_time is not None:
        return _remaining_s(state, allocation)
    start_time = allocation.expected_start_time or (allocation.queued_time or state.time) + wait_s
    if start_time < state.time:  # It is overdue, and nothing that is ordered now should overtake it.
        return math.inf
    return start_time - state.time + _remaining_s(state, allocation)


def _array_ends_in_s(state: State, tasks: list[Allocation], wait_s: float) -> list[float]:
    """When each of the places that a throttled array holds comes free. A task takes the first that does."""
    tasks = sorted(tasks, key=lambda each: each.started_time is None)
    throttle = tasks[0].intent.throttle
    ends_s = [_ends_in_s(state, each, 0.0 if each.intent.ahead else wait_s) for each in tasks[:throttle]]
    for each in tasks[throttle:]:
        ends_s[ends_s.index(min(ends_s))] += _remaining_s(state, each)
    return ends_s
