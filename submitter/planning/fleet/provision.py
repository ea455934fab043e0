"""Orders the nodes that the work is worth, gives up those that it is not, and pauses when none can be had."""

import math
from collections import Counter

from walkaway.eventstore.fold.state import ASSIGNED, BLOCKED, RUNNING, UNMATERIALIZED, Allocation
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.fleet import budget, successors
from walkaway.submitter.planning.fleet.chain import extend_chain
from walkaway.submitter.planning.fleet.demand import Demand, groups_without_nodes
from walkaway.submitter.planning.fleet.idle import (
    dismiss_idle,
    idle_allocations,
    leave_own_allocation_if_stuck,
)
from walkaway.submitter.planning.fleet.lengths import least_time_s, longest_job_s, time_to_ask_s
from walkaway.submitter.planning.fleet.orders import (
    Terms,
    is_standby_unobtainable,
    knows_queue,
    may_order,
    request_allocations,
)
from walkaway.submitter.planning.fleet.standby import keep_standby, uses_standby
from walkaway.submitter.planning.instructions import PollQueue, Stay
from walkaway.submitter.planning.placement.estimates import time_left_s
from walkaway.submitter.planning.policy import DRAINING_SOON_S, WASTED_ALLOCATIONS_MAX
from walkaway.submitter.planning.round import Round


def manage_allocations(turn: Round, demands: dict[str, Demand]) -> None:
    state, idle = turn.state, idle_allocations(turn, demands)
    if not state.settings.limits.orders_nodes:
        leave_own_allocation_if_stuck(turn, demands)
        return
    if not turn.capabilities.has_queue:
        _keep_one_runner(turn)
    elif not uses_standby(turn):
        extend_chain(turn, demands)
        _pause_if_stuck(turn, demands)
    else:
        # This comes first, so that a standby that waited for one of these is moved in the same round.
        successors.cancel_surplus_successors(turn, demands)
        standby_lacking = keep_standby(turn, demands, idle)
        standby_coming = standby_lacking and not is_standby_unobtainable(state)
        if not standby_coming:  # Until it is queued, a pending allocation is all the cover that there is.
            _cancel_surplus(turn, demands)
        _cancel_over_budget(turn, demands)
        _order_nodes(turn, demands, standby_first=standby_lacking)
        _pause_if_stuck(turn, demands)
        if turn.inputs.may_submit and standby_lacking and not is_standby_unobtainable(state):
            turn.instruct(Stay("no standby is queued yet"))
            return  # Idle runners stay too, since the standby is to follow them.
        uncovered = groups_without_nodes(demands) and not turn.waiting_standbys() and not state.runners
        if turn.inputs.may_submit and uncovered:
            turn.instruct(Stay("jobs are ready, and no allocation is on its way"))
    dismiss_idle(turn, demands, idle)


def _keep_one_runner(turn: Round) -> None:
    state = turn.state
    quiet = {runner.allocation for runner in state.open_runners() if turn.is_quiet(runner)}
    # A dismissed runner may take long over its last jobs, so its successor starts now and waits for it.
    if all(
        each.condemned or each.dismissed_by_us or each.number in quiet for each in state.allocations.values()
    ):
        turn.instruct(Stay("no runner is started yet"))
        if may_order(turn):
            request_allocations(turn, "default", 1)
        elif state.refusal is not None and state.refusal_kind == "permanent":
            turn.pause("refused", state.refusal.detail)


def _cancel_surplus(turn: Round, demands: dict[str, Demand]) -> None:
    state, unneeded_since_s = turn.state, turn.memory.unneeded_since_s
    more_to_come, anchors = state.count(BLOCKED, UNMATERIALIZED) > 0, turn.standby_anchors()
    for name, demand in demands.items():
        size = state.settings.groups[name].nodes_per_allocation
        ordinary = [each for each in demand.pending_allocations if not budget.is_waiting_successor(each)]
        pending = [each for each in ordinary if each.state == "pending" and each.number not in anchors]
        leaving = budget.count_nodes([each for each in budget.holding_places(state) if each.leaving])
        too_many = math.ceil((-budget.spare_nodes(state, name) - leaving) / size)
        if too_many > 0:
            # A throttled array would fill the places again.
            throttled = [each for each in budget.waiting_successors(state) if each.intent.throttle]
            turn.cancel_allocations([*throttled, *pending[-too_many:]], "it is over max_nodes")
        unneeded = len(ordinary) - math.ceil(demand.waiting_nodes / size)
        if unneeded <= 0 or not pending:
            unneeded_since_s.pop(name, None)
            continue
        # A place in the queue is worth keeping for a moment if blocked jobs may soon want it.
        unneeded_s = turn.now_s - unneeded_since_s.setdefault(name, turn.now_s)
        if not more_to_come or unneeded_s >= state.settings.timing.idle_s:
            turn.cancel_allocations(pending[-unneeded:], "no job needs it")


def _cancel_over_budget(turn: Round, demands: dict[str, Demand]) -> None:
    hours_come_back = _gives_hours_back(turn)
    for allocation in reversed([each for each in turn.state.allocations.values() if not each.runners]):
        if budget.spare_node_s(turn.state) >= 0:
            break
        if allocation.after and hours_come_back:
            continue  # The standby may be affordable in a moment, and would not be admitted until then.
        turn.cancel_allocations([allocation], "it is over max_node_hours")
    for demand in demands.values():
        demand.pending_allocations = [each for each in demand.pending_allocations if not each.condemned]


def _gives_hours_back(turn: Round) -> bool:
    """Whether an allocation is leaving early, so that the hours that it has not used will be free again."""
    live = turn.state.allocations.values()
    return any(each.runners and each.leaving and not turn.is_own(each) for each in live)


def _order_nodes(turn: Round, demands: dict[str, Demand], *, standby_first: bool) -> None:
    """Under a submit limit or max_node_hours, one node comes first, then the standby, then the others."""
    state = turn.state
    if not any(demand.waiting_nodes for demand in demands.values()):
        return
    if not knows_queue(turn):
        turn.instruct(PollQueue("nodes are wanted, and the queue has not been read"))
        return
    about_to_be_wasted = _about_to_be_wasted(turn, demands)
    wasted = state.wasted_in_a_row + len(about_to_be_wasted)
    if wasted >= WASTED_ALLOCATIONS_MAX:
        if about_to_be_wasted:
            turn.instruct(PollQueue("allocations that achieved nothing are about to end"))
        return
    allowed, only_first_nodes = may_order(turn), standby_first
    unserved = groups_without_nodes(demands)
    for name, demand in sorted(demands.items(), key=lambda item: not item[1].has_jobs_but_no_nodes):
        group = state.settings.groups[name]
        # A first node that goes ahead alone, to learn the jobs' length, would make the others wait twice.
        at_once = (
            demand.ready > 0
            and not group.jobs_per_node
            and longest_job_s(turn, demand.queues) is None
            and successors.has_long_queue(turn, name)
        )
        if at_once:
            demand.wanted_nodes = demand.serving_nodes + math.ceil(demand.waiting_nodes)
        nodes = min(demand.wanted_nodes - demand.serving_nodes, math.ceil(demand.waiting_nodes))
        # The tasks that wait behind an array's throttle fill no further place.
        holding = budget.holding_places(state)
        timed = [each for each in budget.waiting_successors(state) if not each.intent.throttle]
        coming = {each.number for each in (*holding, *timed)}
        coming_nodes = budget.count_nodes(
            [each for each in demand.pending_allocations if each.number in coming]
        )
        count = math.ceil((nodes - coming_nodes) / group.nodes_per_allocation)
        free_nodes = budget.spare_nodes(state, name, holding) - budget.count_nodes(timed, name)
        possible = min(free_nodes // group.nodes_per_allocation, budget.affordable(state, group))
        has_successors = any(map(budget.is_waiting_successor, demand.pending_allocations))
        if count > max(possible, 0) and not has_successors and _will_have_room(turn):
            turn.instruct(PollQueue("an allocation is about to free its place"))
            if turn.inputs.own_runner:
                turn.instruct(Stay("replacements would otherwise queue only after the standby has started"))
        if demand.has_jobs_but_no_nodes and possible <= 0:
            only_first_nodes = True  # The room that frees up is for the group that has none.
            _make_room(turn, name)
        if wasted and not demand.serving_nodes:  # Each further one may be wasted too.
            count = min(count, WASTED_ALLOCATIONS_MAX - wasted - len(demand.pending_allocations))
        count, in_array = min(count, possible), 0
        if count > 0 and (unserved == [name] or not only_first_nodes):
            in_array = successors.successors_in_array(turn, name, demand, count)
        if only_first_nodes and not in_array:
            count = min(count, 1 if demand.has_jobs_but_no_nodes else 0)
        if allowed and count > 0:
            _order(turn, name, demand, count, in_array=in_array)
        elif allowed and not only_first_nodes and (due := successors.successors_due(turn, name, demand)):
            _order(turn, name, demand, due, ahead=True)


def _order(
    turn: Round, name: str, demand: Demand, count: int, *, ahead: bool = False, in_array: int = 0
) -> None:
    state = turn.state
    group, first = state.settings.groups[name], state.next_allocation
    nodes = min(
        demand.serving_nodes + demand.pending_nodes + count * group.nodes_per_allocation, group.node_limit
    )
    terms = Terms(time_to_ask_s(turn, name, demand, nodes), least_time_s(turn, name, demand), ahead, in_array)
    request_allocations(turn, name, count, terms=terms)
    demand.pending_allocations += [state.allocations[n] for n in range(first, state.next_allocation)]


def _about_to_be_wasted(turn: Round, demands: dict[str, Demand]) -> list[Allocation]:
    """Those that have left with nothing done, or idle because no job that waits fits their nodes."""
    state = turn.state
    holding = {runner.allocation for runner in state.runners.values() if runner.held}
    found = []
    for each in state.allocations.values():
        if not each.runners or each.produced_a_result or each.dismissed_by_us:
            continue
        demand = demands[each.intent.group]
        fits_nothing = demand.ready and not demand.serving_nodes and each.number not in holding
        if each.departed >= each.intent.nodes or fits_nothing:
            found.append(each)
    return found


def _will_have_room(turn: Round) -> bool:
    state = turn.state
    if any(each.leaving and not turn.is_own(each) for each in state.allocations.values()):
        return True
    draining = (time_left_s(state, runner) < DRAINING_SOON_S for runner in state.open_runners())
    return turn.inputs.stepping_down and any(draining)


def _make_room(turn: Round, name: str) -> None:
    """Groups share the limit on nodes, so one that has none takes a node from one that has several."""
    state = turn.state
    live = budget.holding_places(state)
    room_is_coming = any(each.leaving or each.dismissed_by_us for each in live)
    if room_is_coming or not budget.affordable(state, state.settings.groups[name]):
        return
    sizes, anchors = Counter(each.intent.group for each in live), turn.standby_anchors()
    spare = [each for each in live if each.intent.group != name and sizes[each.intent.group] > 1]
    spare = [each for each in spare if each.number not in anchors and not turn.is_own(each)]
    if not spare:
        return
    newest = max(spare, key=lambda each: (not each.runners, each.number))
    reason = f"group {name} needs its place"
    if not newest.runners:
        turn.cancel_allocations([newest], reason)
    for runner in state.open_runners():
        if runner.allocation == newest.number:
            turn.emit(ev.Dismissed(runner.id, "sent_home", f"Under max_nodes, {reason}."))


def _pause_if_stuck(turn: Round, demands: dict[str, Demand]) -> None:
    """While any job runs or any node is on its way, a refusal is no reason to stop."""
    state, unserved = turn.state, groups_without_nodes(demands)
    if not unserved or state.count(ASSIGNED, RUNNING) or turn.memory.ended or turn.inputs.submitting:
        return
    if any(each.pending_allocations or (each.ready and each.serving_nodes) for each in demands.values()):
        return
    if any(demands[standby.intent.group].ready for standby in turn.waiting_standbys()):
        return
    if state.refusal is not None and state.refusal_kind == "permanent":
        turn.pause("refused", state.refusal.detail)
        return
    if not knows_queue(turn) or any(
        budget.affordable(state, state.settings.groups[name]) for name in unserved
    ):
        return
    if not _gives_hours_back(turn):
        turn.pause(
            "max_node_hours",
            f"{budget.committed_node_s(state) / 3600:.4g} of {state.settings.limits.max_node_hours:.4g} "
            "node-hours are spent or reserved, and the next allocation would pass the limit.",
        )
