"""How many nodes each group's work is worth, and how many it has."""

import math
from itertools import islice

from msgspec import Struct

from walkaway.eventstore.fold.state import Allocation, RunnerState, State
from walkaway.submitter.planning.jobs.ready import ReadyQueue
from walkaway.submitter.planning.placement.dispatch import RunnerCapacity, in_time
from walkaway.submitter.planning.placement.estimates import (
    nodes_filled,
    per_node,
    running_ages_s,
    time_needed_s,
    typical_s,
)
from walkaway.submitter.planning.round import Round
from walkaway.workflow.compile.fit import group_shape
from walkaway.workflow.model.jobs import Needs

QUEUES_TRIED = 32


class Demand(Struct):
    queues: list[ReadyQueue]  # The first of each shape, which stands for the rest.
    pending_allocations: list[Allocation]  # Ordered, with no runner admitted yet.
    ready: int = 0
    held: int = 0
    waiting_nodes: float = 0.0  # What the jobs that cannot start yet would fill.
    wanted_nodes: int = 0
    serving_nodes: int = 0  # Runners that can take some of the waiting jobs.

    @property
    def pending_nodes(self) -> int:
        return sum(allocation.intent.nodes for allocation in self.pending_allocations)

    @property
    def has_jobs_but_no_nodes(self) -> bool:
        return self.ready > 0 and not self.serving_nodes and not self.pending_allocations


def measure_demand(turn: Round, capacities: list[RunnerCapacity]) -> dict[str, Demand]:
    state = turn.state
    queues = turn.jobs.ready.by_group()
    ages_s = running_ages_s(state, [capacity.runner for capacity in capacities])
    coming = [
        each for each in state.allocations.values() if not (each.runners or each.after or each.condemned)
    ]
    coming = [each for each in coming if each.number not in turn.memory.ended]
    return {
        name: _measure(state, name, queues.get(name, []), coming, capacities, ages_s)
        for name in state.settings.groups
    }


def _measure(
    state: State,
    name: str,
    queues: list[ReadyQueue],
    coming: list[Allocation],
    capacities: list[RunnerCapacity],
    ages_s: dict[str, float],
) -> Demand:
    def duration_s(needs: Needs) -> float:
        return max(typical_s(state, needs) or 0.0, ages_s.get(needs.kind, 0.0))

    group = state.settings.groups[name]
    demand = Demand(queues, [each for each in coming if each.intent.group == name])
    shape = state.shapes.get(name) or group_shape(group)
    work_node_s = 0.0
    for queue in queues:
        demand.ready += queue.waiting
        if at_once := shape and per_node(queue.needs, shape):
            whole = queue.needs.nodes > 1 or queue.placement.alone
            nodes = queue.waiting * (queue.needs.nodes if whole else 1 / at_once)
            demand.waiting_nodes += nodes
            work_node_s += nodes * max(duration_s(queue.needs), queue.placement.at_least_s)
    all_nodes = demand.waiting_nodes
    tried = [
        (queue.needs, time_needed_s(state, queue.placement))
        for queue in islice(in_time(state, queues, capacities), QUEUES_TRIED)
    ]
    for capacity in capacities:
        runner = capacity.runner
        if name not in runner.groups or (queues and not any(capacity.suits(*each) for each in tried)):
            demand.held += len(runner.held) if runner.groups == (name,) else 0
            continue
        demand.serving_nodes += 1
        if runner.held and (needs := _newest_needs(state, runner)).group == name:
            demand.held += len(runner.held)
            # While jobs wait, what room it has left is of no use to them.
            filled = max(nodes_filled(runner), bool(queues))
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


def _newest_needs(state: State, runner: RunnerState) -> Needs:
    return state.needs[next(reversed(runner.held.values()))]
