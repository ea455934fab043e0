"""Where compute nodes may not order allocations, whole generations of them are queued up front."""

import math

from walkaway.eventstore.fold.state import BLOCKED, UNMATERIALIZED
from walkaway.submitter.planning.fleet.budget import affordable
from walkaway.submitter.planning.fleet.demand import Demand
from walkaway.submitter.planning.fleet.orders import knows_queue, may_order, request_allocations
from walkaway.submitter.planning.instructions import PollQueue, Stay
from walkaway.submitter.planning.placement.estimates import expected_s
from walkaway.submitter.planning.round import Round


def extend_chain(turn: Round, demands: dict[str, Demand]) -> None:
    """Queue generations, each behind the one before, until there are as many as --chain asks for."""
    state = turn.state
    if not turn.inputs.may_submit or turn.memory.chain_extended:
        return
    live = [each for each in state.allocations.values() if not each.leaving]
    depth: dict[int, int] = {}
    for allocation in live:
        depth[allocation.number] = 1 + max((depth.get(number, 0) for number in allocation.after), default=0)
    generations = max(depth.values(), default=0)
    if generations >= (state.settings.limits.chain or 0):
        # Once for each command, or one that stays would feed idle generations without end.
        known = knows_queue(turn) and not turn.memory.ended and not state.requests
        turn.memory.chain_extended = known and all(each.scheduler_id for each in live)
        return
    if not knows_queue(turn) and any(each.state == "running" for each in live):
        turn.instruct(PollQueue("the running generation may have ended"))
        turn.instruct(Stay("the chain is too short"))
        return
    widths = _widths(turn, demands, generations)
    refused = state.refusal_kind not in (None, "passing")
    if not any(affordable(state, state.settings.groups[name]) for name in widths) or (refused and live):
        return
    turn.instruct(Stay("the chain is too short"))
    if may_order(turn) and all(each.scheduler_id for each in state.allocations.values()):
        last = [each for each in live if depth[each.number] == generations]
        last += [each for each in state.allocations.values() if each.leaving and not each.after]
        for name, width in widths.items():
            if count := min(width, affordable(state, state.settings.groups[name])):
                request_allocations(turn, name, count, after=tuple(last))


def _widths(turn: Round, demands: dict[str, Demand], generation: int) -> dict[str, int]:
    """How many allocations each group gets in this generation, sharing the workflow's node limit."""
    settings = turn.state.settings
    names = _groups_with_work(turn, demands)
    if sum(settings.groups[name].nodes_per_allocation for name in names) > settings.node_limit:
        # They cannot all have one, so a different group goes first in each generation.
        first = generation % len(names)
        names = names[first:] + names[:first]

    free_nodes, widths = settings.node_limit, {}
    for index, name in enumerate(names):
        group = settings.groups[name]
        size = group.nodes_per_allocation
        groups_after = len(names) - index - 1
        # Leave a node for each later group, unless that would cost this one its only allocation.
        share = max(free_nodes - groups_after, min(free_nodes, size))
        wanted = math.ceil(_nodes_wanted(turn, name, demands[name]) / size)
        if width := min(wanted, min(share, group.node_limit) // size):
            widths[name] = width
            free_nodes -= width * size
    return widths


def _groups_with_work(turn: Round, demands: dict[str, Demand]) -> list[str]:
    """Those with work now, then those with blocked jobs, then any that a sweep may still need."""
    names = [name for name, demand in demands.items() if demand.ready or demand.held]
    names += turn.jobs.definitions.groups_of(turn.state.select(BLOCKED))
    if turn.state.counts[UNMATERIALIZED]:
        names += demands
    return list(dict.fromkeys(names))


def _nodes_wanted(turn: Round, name: str, demand: Demand) -> int:
    """A chain cannot grow later, so jobs of unknown length get all the nodes that they could fill."""
    state, nodes = turn.state, max(demand.wanted_nodes, 1)
    # Held jobs count too, because the first generation can start while later ones are still being queued.
    held = {index for runner in state.runners.values() for index in runner.held.values()}
    all_needs = [*(state.needs[index] for index in held), *(queue.needs for queue in demand.queues)]
    length_unknown = any(needs.group == name and expected_s(turn, needs) is None for needs in all_needs)
    if length_unknown and not state.settings.groups[name].jobs_per_node:
        nodes = max(nodes, math.ceil(demand.filled_nodes - 1e-9))
    return nodes
