"""How many nodes each group's work is worth, and how many it has."""

import math
from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from walkaway.eventstore.fold.state import READY, Allocation
from walkaway.submitter.planning.fleet.budget import ahead_limit, count_nodes
from walkaway.submitter.planning.index.ready import ReadyQueue
from walkaway.submitter.planning.placement.capacity import RunnerCapacity, in_time
from walkaway.submitter.planning.placement.estimates import expected_s, running_ages_s, time_needed_s
from walkaway.submitter.planning.placement.pools import Pools
from walkaway.submitter.planning.policy import QUEUES_COMPARED_MAX
from walkaway.submitter.planning.round import Round
from walkaway.workflow.catalog.catalog import Source
from walkaway.workflow.compile.fit import group_shape
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, Needs


class Demand(Struct):
    queues: list[ReadyQueue]  # The first of each line, which stands for the rest.
    pending_allocations: list[Allocation]  # Ordered, with no runner admitted yet.
    ready: int = 0
    held: int = 0
    waiting_nodes: float = 0.0  # What the jobs that cannot start yet would fill.
    filled_nodes: float = 0.0  # What the ready and held jobs would fill together.
    work_node_s: float = 0.0  # Of the ready and held jobs, as far as their length is known.
    wanted_nodes: int = 0
    serving_nodes: int = 0  # Runners that can take some of the waiting jobs.

    @property
    def pending_nodes(self) -> int:
        return count_nodes(self.pending_allocations)

    @property
    def has_jobs_but_no_nodes(self) -> bool:
        return self.ready > 0 and not self.serving_nodes and not self.pending_allocations


def groups_without_nodes(demands: dict[str, Demand]) -> list[str]:
    return [name for name, demand in demands.items() if demand.has_jobs_but_no_nodes]


def measure_demand(turn: Round, capacities: list[RunnerCapacity]) -> dict[str, Demand]:
    state, queues = turn.state, turn.jobs.ready.by_group()
    ages_s = running_ages_s(state, [capacity.runner for capacity in capacities])
    demands = {name: Demand(queues.get(name, []), []) for name in state.settings.groups}
    for each in state.allocations.values():
        if not (each.runners or each.after or each.condemned or each.number in turn.memory.ended):
            demands[each.intent.group].pending_allocations.append(each)
    startable = Pools(state, turn.jobs).share_out([each for group in queues.values() for each in group])
    for name, demand in demands.items():
        _measure(turn, name, demand, capacities, ages_s, startable)
    return demands


def has_enough_to_order(turn: Round, sources: Iterable[Source]) -> bool:
    """A user's command only orders nodes, so it leaves the other jobs to the submitter beside the first."""
    state, catalog = turn.state, turn.jobs.definitions.catalog
    if not turn.inputs.stepping_down or state.runners or state.counts[READY] < CHUNK_JOBS_MAX:
        return False
    if not (turn.capabilities.has_queue and state.settings.limits.orders_nodes):
        return True
    demands, ahead = measure_demand(turn, []), ahead_limit(state.settings)
    for source in sources:
        if not source.swept:
            return False
        for needs in catalog.swept_source(source)[0].source.needs:
            demand, group = demands[needs.group], state.settings.groups[needs.group]
            if demand.waiting_nodes < group.node_limit + ahead:
                return False
            if demand.wanted_nodes < group.node_limit and (group.jobs_per_node or expected_s(turn, needs)):
                return False
    return True


def _measure(
    turn: Round,
    name: str,
    demand: Demand,
    capacities: list[RunnerCapacity],
    ages_s: dict[str, float],
    startable: dict[ReadyQueue, int],
) -> None:
    def duration_s(needs: Needs) -> float:
        return max(expected_s(turn, needs) or 0.0, ages_s.get(needs.kind, 0.0))

    state, queues = turn.state, demand.queues
    group = state.settings.groups[name]
    node = state.shapes.get(name) or group_shape(group)

    # The ready jobs. Those that wait for a pool are work to come, but they could not fill another node.
    work_node_s = 0.0
    for queue in queues:
        demand.ready += startable[queue]
        if at_once := node and node.as_room().count_fitting(queue.needs):
            nodes_each = queue.needs.nodes if queue.needs_whole_nodes else 1 / at_once
            demand.waiting_nodes += startable[queue] * nodes_each
            work_node_s += (
                queue.waiting * nodes_each * max(duration_s(queue.needs), queue.placement.at_least_s)
            )
    queues = demand.queues = [queue for queue in queues if startable[queue]]
    demand.filled_nodes = demand.waiting_nodes

    # The runners, and the jobs that they hold.
    compared = [
        (queue.needs, time_needed_s(state, queue.placement))
        for queue in islice(in_time(state, queues, capacities), QUEUES_COMPARED_MAX)
    ]
    for capacity in capacities:
        runner = capacity.runner
        if name not in runner.groups or (queues and not any(capacity.suits(*each) for each in compared)):
            if runner.groups == (name,):
                demand.held += len(runner.held)
            continue
        demand.serving_nodes += 1
        if runner.held and (needs := state.needs[next(reversed(runner.held.values()))]).group == name:
            demand.held += len(runner.held)
            # While jobs wait, what room it has left is of no use to them.
            filled = max(runner.fullness, 1) if queues else runner.fullness
            demand.filled_nodes += filled
            demand.waiting_nodes += max(filled - 1, 0)
            work_node_s += filled * duration_s(needs)

    demand.work_node_s = work_node_s
    if group.jobs_per_node:
        demand.wanted_nodes = math.ceil((demand.ready + demand.held) / group.jobs_per_node)
        demand.waiting_nodes = max(demand.waiting_nodes, demand.ready / group.jobs_per_node)
    else:
        # A node is worth ordering for more work than it may waste in starting and idling.
        worth_s = max(min(state.settings.timing.idle_s / 3, (group.walltime_s or math.inf) / 4), 1.0)
        demand.wanted_nodes = min(math.ceil(demand.filled_nodes - 1e-9), math.ceil(work_node_s / worth_s))
    if demand.ready:  # Even jobs that seem to fit no node get one, which may turn out to be larger.
        demand.wanted_nodes = max(demand.wanted_nodes, 1)
        demand.waiting_nodes = max(demand.waiting_nodes, 1e-3)
