"""How many nodes each group's work is worth, and how many it has."""

import math
from itertools import islice

from msgspec import Struct

from walkaway.eventstore.state import Allocation, Runner, State
from walkaway.submitter.dispatch import Offer, in_time
from walkaway.submitter.estimates import nodes_filled, per_node, running_ages_s, time_needed_s, typical_s
from walkaway.submitter.ready import Lot
from walkaway.submitter.round import Round
from walkaway.workflow.fit import group_shape
from walkaway.workflow.jobs import Needs

LOTS_TRIED = 32


class Demand(Struct):
    lots: list[Lot]  # The first of each shape, which stands for the rest.
    coming: list[Allocation]  # Ordered, with no runner admitted yet.
    ready: int = 0
    held: int = 0
    waiting_nodes: float = 0.0  # What the jobs that cannot start yet would fill.
    wanted_nodes: int = 0
    serving_nodes: int = 0  # Runners that can take some of the waiting jobs.

    @property
    def coming_nodes(self) -> int:
        return sum(allocation.intent.nodes for allocation in self.coming)

    @property
    def starved(self) -> bool:
        return self.ready > 0 and not self.serving_nodes and not self.coming


def measure_demand(round: Round, offers: list[Offer]) -> dict[str, Demand]:
    state = round.state
    lots = round.jobs.ready.by_group()
    ages_s = running_ages_s(state, [offer.runner for offer in offers])
    coming = [
        each for each in state.allocations.values() if not (each.runners or each.after or each.condemned)
    ]
    coming = [each for each in coming if each.number not in round.memory.ended]
    return {
        name: _measure(state, name, lots.get(name, []), coming, offers, ages_s)
        for name in state.settings.groups
    }


def _measure(
    state: State,
    name: str,
    lots: list[Lot],
    coming: list[Allocation],
    offers: list[Offer],
    ages_s: dict[str, float],
) -> Demand:
    def duration_s(needs: Needs) -> float:
        return max(typical_s(state, needs) or 0.0, ages_s.get(needs.kind, 0.0))

    group = state.settings.groups[name]
    demand = Demand(lots, [each for each in coming if each.intent.group == name])
    shape = state.shapes.get(name) or group_shape(group)
    work_node_s = 0.0
    for lot in lots:
        demand.ready += lot.waiting
        if at_once := shape and per_node(lot.needs, shape):
            whole = lot.needs.nodes > 1 or lot.handling.alone
            nodes = lot.waiting * (lot.needs.nodes if whole else 1 / at_once)
            demand.waiting_nodes += nodes
            work_node_s += nodes * max(duration_s(lot.needs), lot.handling.at_least_s)
    all_nodes = demand.waiting_nodes
    tried = [
        (lot.needs, time_needed_s(state, lot.handling))
        for lot in islice(in_time(state, lots, offers), LOTS_TRIED)
    ]
    for offer in offers:
        runner = offer.runner
        if name not in runner.groups or (lots and not any(offer.suits(*each) for each in tried)):
            demand.held += len(runner.held) if runner.groups == (name,) else 0
            continue
        demand.serving_nodes += 1
        if runner.held and (needs := _newest_needs(state, runner)).group == name:
            demand.held += len(runner.held)
            # While jobs wait, what room it has left is of no use to them.
            filled = max(nodes_filled(runner), bool(lots))
            all_nodes += filled
            demand.waiting_nodes += max(filled - 1, 0)
            work_node_s += filled * duration_s(needs)
    if group.jobs_per_node:
        demand.wanted_nodes = math.ceil((demand.ready + demand.held) / group.jobs_per_node)
        demand.waiting_nodes = max(demand.waiting_nodes, demand.ready / group.jobs_per_node)
    else:
        # A node is worth ordering for more work than it may waste in starting and idling.
        worth_s = max(min(state.settings.timing.idle_s / 3, (group.walltime_s or math.inf) / 4), 1.0)
        demand.wanted_nodes = min(math.ceil(all_nodes - 1e-9), math.ceil(work_node_s / worth_s))
    if demand.ready:
        demand.wanted_nodes = max(demand.wanted_nodes, 1)
        demand.waiting_nodes = max(demand.waiting_nodes, 1e-3)
    return demand


def _newest_needs(state: State, runner: Runner) -> Needs:
    return state.needs[next(reversed(runner.held.values()))]
