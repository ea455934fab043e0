"""Asks for unstarted jobs back: from a backlog while another runner has room, or from one that must stop."""

import math
from itertools import islice

from walkaway.common.ranges import to_ranges
from walkaway.eventstore.fold.state import RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.jobs.ready import PlacementNeeds
from walkaway.submitter.planning.placement.dispatch import RunnerCapacity
from walkaway.submitter.planning.placement.estimates import (
    nodes_filled,
    per_node,
    running_ages_s,
    time_needed_s,
    typical_s,
)
from walkaway.submitter.planning.round import Round

RECALL_POLLS = 4  # About how long a recalled job takes to reach another runner.


def recall_all(turn: Round, runner: RunnerState) -> None:
    if len(runner.held) > len(runner.running) and runner.id not in turn.memory.backlog_recalled:
        turn.memory.backlog_recalled.add(runner.id)
        _recall(turn, runner, [job for job in runner.held if job not in runner.running])


def rebalance(turn: Round, capacities: list[RunnerCapacity]) -> None:
    state = turn.state
    hungry = [
        capacity
        for capacity in capacities
        if not capacity.closed and capacity.runner.cpus < capacity.shape.cpus
    ]
    if not hungry:
        return
    trip_s = RECALL_POLLS * state.settings.timing.poll_s
    stocked = [capacity for capacity in capacities if nodes_filled(capacity.runner) > 1]
    for source in sorted(stocked, key=lambda capacity: -nodes_filled(capacity.runner)):
        runner = source.runner
        spare = (
            job
            for job in reversed(runner.held)
            if job not in runner.running and job not in runner.constrained_assignments
        )
        newest = next(spare, None)
        if newest is None or not hungry:
            continue
        needs = state.needs[runner.held[newest]]
        needed_s = time_needed_s(state, PlacementNeeds(needs))
        takers = [capacity for capacity in hungry if capacity.suits(needs, needed_s) and capacity.room(needs)]
        takers = [capacity for capacity in takers if capacity is not source]
        waves = nodes_filled(runner) - 1
        each_s = max(typical_s(state, needs) or 0, *running_ages_s(state, [runner]).values(), 0)
        if not takers or max(waves, 1) * each_s < trip_s:
            continue
        surplus = max(int(waves * per_node(needs, source.shape) + 0.5), 1)
        count = 0
        for taker in takers:
            if count < surplus:
                count += taker.room(needs)
                hungry.remove(taker)
        if turn.facts.healthy_clock_s - turn.memory.recalled_s.get(runner.id, -math.inf) > 2 * trip_s:
            _recall(turn, runner, [newest, *islice(spare, min(surplus, max(count, surplus // 2)) - 1)])


def _recall(turn: Round, runner: RunnerState, jobs: list[int]) -> None:
    turn.memory.recalled_s[runner.id] = turn.facts.healthy_clock_s
    turn.emit(ev.Recalled(runner.id, to_ranges(jobs)))
