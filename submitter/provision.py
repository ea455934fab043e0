"""Orders the nodes that the work is worth, gives up those that it is not, and pauses when none can be had."""

import math
from collections import Counter

from walkaway.eventstore import events as ev
from walkaway.eventstore.state import ASSIGNED, BLOCKED, RUNNING, UNMATERIALIZED, Allocation
from walkaway.submitter.budget import affordable, committed_node_s, spare_node_s, spare_nodes
from walkaway.submitter.demand import Demand
from walkaway.submitter.estimates import time_left_s
from walkaway.submitter.lifecycle import BARREN_MAX
from walkaway.submitter.orders import is_standby_hopeless, knows_queue, may_order, order
from walkaway.submitter.round import Round

DRAINING_SOON_S = 20.0


def provide_locally(round: Round) -> None:
    state = round.state
    quiet = {runner.allocation for runner in state.open_runners() if round.is_quiet(runner)}
    if not any(not each.condemned and each.number not in quiet for each in state.allocations.values()):
        round.unsettled = True
        if may_order(round):
            order(round, "default", 1)
        elif state.refusal is not None and state.refusal.refusal == "permanent":
            round.pause("refused", state.refusal.detail)


def trim_queue(round: Round, demands: dict[str, Demand], *, standby_first: bool) -> None:
    state, memory = round.state, round.memory
    more_to_come = state.count(BLOCKED, UNMATERIALIZED) > 0
    anchors = {number for standby in round.waiting_standbys() for number in standby.after}
    # Until the standby is queued, a pending allocation is all the cover that there is.
    for name, demand in () if standby_first and not is_standby_hopeless(state) else demands.items():
        size = state.settings.groups[name].nodes_per_allocation
        # Canceling the allocation that the standby waits for would start the standby.
        pending = [each for each in demand.coming if each.state == "pending" and each.number not in anchors]
        doomed = sum(
            each.intent.nodes for each in state.allocations.values() if each.leaving and not each.after
        )
        too_many = math.ceil((-spare_nodes(state, name) - doomed) / size)
        if too_many > 0 and pending:
            round.condemn(pending[-too_many:], "it is over max_nodes")
        unneeded = len(demand.coming) - math.ceil(demand.waiting_nodes / size)
        if unneeded <= 0 or not pending:
            memory.unneeded_since_s.pop(name, None)
            continue
        # A place in the queue is worth keeping for a moment if blocked jobs may soon want it.
        since_s = memory.unneeded_since_s.setdefault(name, round.facts.watched_s)
        if not more_to_come or round.facts.watched_s - since_s >= state.settings.timing.idle_s:
            round.condemn(pending[-unneeded:], "no job needs it")
    for allocation in reversed([each for each in state.allocations.values() if not each.runners]):
        if spare_node_s(state) >= 0:
            break
        round.condemn([allocation], "it is over max_node_hours")
    for demand in demands.values():
        demand.coming = [each for each in demand.coming if not each.condemned]


def order_nodes(round: Round, demands: dict[str, Demand], *, standby_first: bool) -> None:
    """The standby has first call on a submit limit and the node-hours, after the node that it waits for."""
    state = round.state
    if not any(demand.waiting_nodes for demand in demands.values()):
        return
    if not knows_queue(round):
        round.wants_view = True
        return
    in_vain = _about_to_be_barren(round, demands)
    if state.barren + len(in_vain) >= BARREN_MAX:
        round.wants_view |= bool(in_vain)
        return
    allowed, yielding = may_order(round), False
    for name, demand in sorted(demands.items(), key=lambda item: not item[1].starved):
        group = state.settings.groups[name]
        lacking = min(
            demand.wanted_nodes - demand.serving_nodes - demand.coming_nodes,
            math.ceil(demand.waiting_nodes) - demand.coming_nodes,
        )
        count = math.ceil(lacking / group.nodes_per_allocation)
        possible = min(spare_nodes(state, name) // group.nodes_per_allocation, affordable(state, group))
        if count > max(possible, 0) and _will_have_room(round):
            # Leaving now would have the replacements wait in the queue only after the standby has.
            round.wants_view = True
            round.unsettled |= bool(round.facts.own_runner)
        if demand.starved and possible <= 0:
            yielding = True  # The room that frees up is for the group that has none.
            _make_room(round, name)
        if in_vain or state.barren:
            # Until a node achieves something, each further one may be wasted too.
            tries_left = BARREN_MAX - state.barren - len(in_vain) - len(demand.coming)
            count = min(count, tries_left) if not demand.serving_nodes else count
        if standby_first or yielding:
            count = min(count, demand.starved)
        if allowed and min(count, possible) > 0:
            first = state.next_allocation
            order(round, name, min(count, possible))
            demand.coming += [state.allocations[number] for number in range(first, state.next_allocation)]


def _about_to_be_barren(round: Round, demands: dict[str, Demand]) -> list[Allocation]:
    """Those that have left with nothing done, or idle because no job that waits fits their nodes."""
    state = round.state
    holding = {runner.allocation for runner in state.runners.values() if runner.held}
    found = []
    for each in state.allocations.values():
        if not each.runners or each.achieved or each.excused:
            continue
        demand = demands[each.intent.group]
        fits_nothing = demand.ready and not demand.serving_nodes and each.number not in holding
        if each.departed >= each.intent.nodes or fits_nothing:
            found.append(each)
    return found


def _will_have_room(round: Round) -> bool:
    state, facts = round.state, round.facts
    others = [each for each in state.allocations.values() if each.slurm_id != facts.own_slurm_id]
    draining = (time_left_s(state, runner) < DRAINING_SOON_S for runner in state.open_runners())
    return any(each.leaving for each in others) or (facts.retiring and any(draining))


def _make_room(round: Round, name: str) -> None:
    """Groups share the limit on nodes, so one that has none takes a node from one that has several."""
    state = round.state
    live = [each for each in state.allocations.values() if not each.after]
    if not affordable(state, state.settings.groups[name]) or any(
        each.leaving or each.excused for each in live
    ):
        return
    sizes = Counter(each.intent.group for each in live)
    anchors = {number for standby in round.waiting_standbys() for number in standby.after}
    spare = [each for each in live if sizes[each.intent.group] > 1 and each.number not in anchors]
    spare = [
        each for each in spare if each.intent.group != name and each.slurm_id != round.facts.own_slurm_id
    ]
    if not spare:
        return
    newest, reason = (
        max(spare, key=lambda each: (not each.runners, each.number)),
        f"group {name} needs its place",
    )
    if not newest.runners:
        round.condemn([newest], reason)
    for runner in state.open_runners():
        if runner.allocation == newest.number:
            round.emit(ev.Dismissed(runner.id, "sent_home", f"Under max_nodes, {reason}."))


def pause_if_stuck(round: Round, demands: dict[str, Demand]) -> None:
    """While any job runs or any node is on its way, a refusal is no reason to stop."""
    state = round.state
    starved = [name for name, demand in demands.items() if demand.starved]
    if not starved or state.count(ASSIGNED, RUNNING) or round.memory.ended or round.facts.submitting:
        return
    if any(demand.coming or (demand.ready and demand.serving_nodes) for demand in demands.values()):
        return
    if any(demands[standby.intent.group].ready for standby in round.waiting_standbys()):
        return
    if state.refusal is not None and state.refusal.refusal == "permanent":
        round.pause("refused", state.refusal.detail)
    elif knows_queue(round) and not any(affordable(state, state.settings.groups[name]) for name in starved):
        others = [each for each in state.allocations.values() if each.slurm_id != round.facts.own_slurm_id]
        if not any(each.runners and each.leaving for each in others):
            round.pause(
                "max_node_hours",
                f"{committed_node_s(state) / 3600:.4g} of {state.settings.limits.max_node_hours:.4g} "
                "node-hours are spent or reserved, and the next allocation would pass the limit.",
            )
