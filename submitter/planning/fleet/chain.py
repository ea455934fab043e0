"""Where compute nodes may not call sbatch, whole generations are queued up front."""

import math

from walkaway.eventstore.fold.state import BLOCKED, UNMATERIALIZED
from walkaway.submitter.planning.fleet.budget import affordable
from walkaway.submitter.planning.fleet.demand import Demand
from walkaway.submitter.planning.fleet.orders import knows_queue, may_order, request_allocations
from walkaway.submitter.planning.placement.estimates import typical_s
from walkaway.submitter.planning.round import Round


def extend_chain(turn: Round, demands: dict[str, Demand]) -> None:
    """Queue generations, each behind the one before, until there are as many as --chain asks for."""
    state = turn.state
    live = [each for each in state.allocations.values() if not each.leaving]
    depth: dict[int, int] = {}
    for allocation in live:
        depth[allocation.number] = 1 + max((depth.get(number, 0) for number in allocation.after), default=0)
    generations = max(depth.values(), default=0)
    if not turn.facts.may_submit or turn.memory.chain_extended:
        return
    if generations >= (state.settings.limits.chain or 0):
        # Once for each command, or one that stays would feed idle generations without end.
        known = knows_queue(turn) and not turn.memory.ended and not state.requests
        turn.memory.chain_extended = known and all(each.scheduler_id for each in live)
        return
    last = tuple(each for each in live if depth[each.number] == generations)
    last += tuple(
        each for each in state.allocations.values() if each.leaving and each.scheduler_id and not each.after
    )
    if not knows_queue(turn) and any(each.state == "running" for each in live):
        turn.poll_queue_soon = turn.must_stay = True
        return
    widths = _widths(turn, demands, generations)
    refused = state.refusal is not None and state.refusal.refusal != "passing"
    if not any(affordable(state, state.settings.groups[name]) for name in widths) or (refused and live):
        return
    turn.must_stay = True
    if may_order(turn) and all(each.scheduler_id for each in state.allocations.values()):
        for name, width in widths.items():
            if count := min(width, affordable(state, state.settings.groups[name])):
                request_allocations(turn, name, count, after=last)


def _widths(turn: Round, demands: dict[str, Demand], generation: int) -> dict[str, int]:
    """A chain cannot grow later, so jobs of unknown length get all the nodes that they could fill."""
    state = turn.state
    later = state.count(BLOCKED, UNMATERIALIZED) > 0
    names = [name for name, demand in demands.items() if demand.ready or demand.held]
    if later:
        names += [
            name for name in turn.jobs.definitions.groups_of(state.select(BLOCKED)) if name not in names
        ]
    if state.counts[UNMATERIALIZED]:
        names += [name for name in demands if name not in names]
    least_nodes = sum(state.settings.groups[name].nodes_per_allocation for name in names)
    first = generation % len(names) if least_nodes > state.settings.node_limit else 0
    room, widths = state.settings.node_limit, {}
    for index, name in enumerate(names[first:] + names[:first]):
        demand, group = demands[name], state.settings.groups[name]
        unknown = (
            any(typical_s(state, queue.needs) is None for queue in demand.queues) and not group.jobs_per_node
        )
        nodes = max(math.ceil(demand.waiting_nodes) if unknown else 0, demand.wanted_nodes, 1)
        allowed = min(
            group.node_limit, max(room - (len(names) - index - 1), min(room, group.nodes_per_allocation))
        )
        widths[name] = min(
            math.ceil(nodes / group.nodes_per_allocation), allowed // group.nodes_per_allocation
        )
        room -= widths[name] * group.nodes_per_allocation
    return {name: width for name, width in widths.items() if width}
