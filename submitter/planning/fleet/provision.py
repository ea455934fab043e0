"""Orders the nodes that the work is worth, gives up those that it is not, and pauses when none can be had."""

import math
from collections import Counter

from walkaway.eventstore.fold.state import ASSIGNED, BLOCKED, RUNNING, UNMATERIALIZED, Allocation
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.fleet.budget import affordable, committed_node_s, spare_node_s, spare_nodes
from walkaway.submitter.planning.fleet.demand import Demand
from walkaway.submitter.planning.fleet.orders import (
    is_standby_unobtainable,
    knows_queue,
    may_order,
    request_allocations,
)
from walkaway.submitter.planning.lifecycle import WASTED_ALLOCATIONS_MAX
from walkaway.submitter.planning.placement.estimates import time_left_s
from walkaway.submitter.planning.round import Round

DRAINING_SOON_S = 20.0


def provide_locally(turn: Round) -> None:
    state = turn.state
    quiet = {runner.allocation for runner in state.open_runners() if turn.is_quiet(runner)}
    if not any(not each.condemned and each.number not in quiet for each in state.allocations.values()):
        turn.must_stay = True
        if may_order(turn):
            request_allocations(turn, "default", 1)
        elif state.refusal is not None and state.refusal.refusal == "permanent":
            turn.pause("refused", state.refusal.detail)


def trim_queue(turn: Round, demands: dict[str, Demand], *, standby_first: bool) -> None:
    state, memory = turn.state, turn.memory
    more_to_come = state.count(BLOCKED, UNMATERIALIZED) > 0
    anchors = {number for standby in turn.waiting_standbys() for number in standby.after}
    # Until the standby is queued, a pending allocation is all the cover that there is.
    for name, demand in () if standby_first and not is_standby_unobtainable(state) else demands.items():
        size = state.settings.groups[name].nodes_per_allocation
        # Canceling the allocation that the standby waits for would start the standby.
        pending = [
            each
            for each in demand.pending_allocations
            if each.state == "pending" and each.number not in anchors
        ]
        doomed = sum(
            each.intent.nodes for each in state.allocations.values() if each.leaving and not each.after
        )
        too_many = math.ceil((-spare_nodes(state, name) - doomed) / size)
        if too_many > 0 and pending:
            turn.cancel_allocations(pending[-too_many:], "it is over max_nodes")
        unneeded = len(demand.pending_allocations) - math.ceil(demand.waiting_nodes / size)
        if unneeded <= 0 or not pending:
            memory.unneeded_since_s.pop(name, None)
            continue
        # A place in the queue is worth keeping for a moment if blocked jobs may soon want it.
        since_s = memory.unneeded_since_s.setdefault(name, turn.facts.healthy_clock_s)
        if not more_to_come or turn.facts.healthy_clock_s - since_s >= state.settings.timing.idle_s:
            turn.cancel_allocations(pending[-unneeded:], "no job needs it")
    for allocation in reversed([each for each in state.allocations.values() if not each.runners]):
        if spare_node_s(state) >= 0:
            break
        turn.cancel_allocations([allocation], "it is over max_node_hours")
    for demand in demands.values():
        demand.pending_allocations = [each for each in demand.pending_allocations if not each.condemned]


def order_nodes(turn: Round, demands: dict[str, Demand], *, standby_first: bool) -> None:
    """The standby has first call on a submit limit and the node-hours, after the node that it waits for."""
    state = turn.state
    if not any(demand.waiting_nodes for demand in demands.values()):
        return
    if not knows_queue(turn):
        turn.poll_queue_soon = True
        return
    in_vain = _about_to_be_wasted(turn, demands)
    if state.wasted_in_a_row + len(in_vain) >= WASTED_ALLOCATIONS_MAX:
        turn.poll_queue_soon |= bool(in_vain)
        return
    allowed, yielding = may_order(turn), False
    for name, demand in sorted(demands.items(), key=lambda item: not item[1].has_jobs_but_no_nodes):
        group = state.settings.groups[name]
        lacking = min(
            demand.wanted_nodes - demand.serving_nodes - demand.pending_nodes,
            math.ceil(demand.waiting_nodes) - demand.pending_nodes,
        )
        count = math.ceil(lacking / group.nodes_per_allocation)
        possible = min(spare_nodes(state, name) // group.nodes_per_allocation, affordable(state, group))
        if count > max(possible, 0) and _will_have_room(turn):
            # Leaving now would have the replacements wait in the queue only after the standby has.
            turn.poll_queue_soon = True
            turn.must_stay |= bool(turn.facts.own_runner)
        if demand.has_jobs_but_no_nodes and possible <= 0:
            yielding = True  # The room that frees up is for the group that has none.
            _make_room(turn, name)
        if in_vain or state.wasted_in_a_row:
            # Until a node achieves something, each further one may be wasted too.
            tries_left = (
                WASTED_ALLOCATIONS_MAX
                - state.wasted_in_a_row
                - len(in_vain)
                - len(demand.pending_allocations)
            )
            count = min(count, tries_left) if not demand.serving_nodes else count
        if standby_first or yielding:
            count = min(count, demand.has_jobs_but_no_nodes)
        if allowed and min(count, possible) > 0:
            first = state.next_allocation
            request_allocations(turn, name, min(count, possible))
            demand.pending_allocations += [
                state.allocations[number] for number in range(first, state.next_allocation)
            ]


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
    state, facts = turn.state, turn.facts
    others = [each for each in state.allocations.values() if each.scheduler_id != facts.own_scheduler_id]
    draining = (time_left_s(state, runner) < DRAINING_SOON_S for runner in state.open_runners())
    return any(each.leaving for each in others) or (facts.stepping_down and any(draining))


def _make_room(turn: Round, name: str) -> None:
    """Groups share the limit on nodes, so one that has none takes a node from one that has several."""
    state = turn.state
    live = [each for each in state.allocations.values() if not each.after]
    if not affordable(state, state.settings.groups[name]) or any(
        each.leaving or each.dismissed_by_us for each in live
    ):
        return
    sizes = Counter(each.intent.group for each in live)
    anchors = {number for standby in turn.waiting_standbys() for number in standby.after}
    spare = [each for each in live if sizes[each.intent.group] > 1 and each.number not in anchors]
    spare = [
        each
        for each in spare
        if each.intent.group != name and each.scheduler_id != turn.facts.own_scheduler_id
    ]
    if not spare:
        return
    newest, reason = (
        max(spare, key=lambda each: (not each.runners, each.number)),
        f"group {name} needs its place",
    )
    if not newest.runners:
        turn.cancel_allocations([newest], reason)
    for runner in state.open_runners():
        if runner.allocation == newest.number:
            turn.emit(ev.Dismissed(runner.id, "sent_home", f"Under max_nodes, {reason}."))


def pause_if_stuck(turn: Round, demands: dict[str, Demand]) -> None:
    """While any job runs or any node is on its way, a refusal is no reason to stop."""
    state = turn.state
    starved = [name for name, demand in demands.items() if demand.has_jobs_but_no_nodes]
    if not starved or state.count(ASSIGNED, RUNNING) or turn.memory.ended or turn.facts.submitting:
        return
    if any(
        demand.pending_allocations or (demand.ready and demand.serving_nodes) for demand in demands.values()
    ):
        return
    if any(demands[standby.intent.group].ready for standby in turn.waiting_standbys()):
        return
    if state.refusal is not None and state.refusal.refusal == "permanent":
        turn.pause("refused", state.refusal.detail)
    elif knows_queue(turn) and not any(affordable(state, state.settings.groups[name]) for name in starved):
        others = [
            each for each in state.allocations.values() if each.scheduler_id != turn.facts.own_scheduler_id
        ]
        if not any(each.runners and each.leaving for each in others):
            turn.pause(
                "max_node_hours",
                f"{committed_node_s(state) / 3600:.4g} of {state.settings.limits.max_node_hours:.4g} "
                "node-hours are spent or reserved, and the next allocation would pass the limit.",
            )
