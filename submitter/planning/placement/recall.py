"""Asks for unstarted jobs back: from a backlog while another runner has room, or from one that must stop."""

import math
from itertools import islice

from walkaway.common.ranges import to_ranges
from walkaway.eventstore.fold.state import RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.index.ready import PlacementNeeds
from walkaway.submitter.planning.placement.capacity import RunnerCapacity
from walkaway.submitter.planning.placement.estimates import expected_s, running_ages_s, time_needed_s
from walkaway.submitter.planning.policy import RECALL_POLLS
from walkaway.submitter.planning.round import Round


def recall_jobs(turn: Round, capacities: list[RunnerCapacity]) -> None:
    serving = {capacity.runner.id for capacity in capacities}
    turn.memory.backlog_recalled -= serving
    for runner in turn.state.open_runners():
        if runner.id not in serving and not turn.is_quiet(runner):
            recall_backlog(turn, runner)
    with_room = [each for each in capacities if each.has_free_cpus]
    with_backlog = [each for each in capacities if with_room and each.runner.fullness > 1]
    for source in sorted(with_backlog, key=lambda each: -each.runner.fullness):
        _share_backlog(turn, source, with_room)


def recall_backlog(turn: Round, runner: RunnerState) -> None:
    if len(runner.held) > len(runner.running) and runner.id not in turn.memory.backlog_recalled:
        turn.memory.backlog_recalled.add(runner.id)
        _recall(turn, runner, [job for job in runner.held if job not in runner.running])


def _share_backlog(turn: Round, source: RunnerCapacity, with_room: list[RunnerCapacity]) -> None:
    """Recall its newest jobs for the runners with room, and take those runners off the list."""
    state, runner = turn.state, source.runner
    unstarted = (job for job in reversed(runner.held) if job not in runner.running)
    movable = (job for job in unstarted if job not in runner.constrained_assignments)
    newest = next(movable, None)
    if newest is None:
        return
    needs = state.needs[runner.held[newest]]
    needed_s = time_needed_s(state, PlacementNeeds(needs))
    takers = [
        each for each in with_room if each is not source and each.suits(needs, needed_s) and each.room(needs)
    ]
    loads_waiting = runner.fullness - 1
    each_s = max(expected_s(turn, needs) or 0, *running_ages_s(state, [runner]).values(), 0)
    trip_s = RECALL_POLLS * state.settings.timing.poll_s
    if not takers or max(loads_waiting, 1) * each_s < trip_s:
        return
    surplus, room = max(int(loads_waiting * source.node.count_fitting(needs) + 0.5), 1), 0
    for taker in takers:
        if room < surplus:
            room += taker.room(needs)
            with_room.remove(taker)
    if turn.now_s - turn.memory.recalled_s.get(runner.id, -math.inf) > 2 * trip_s:
        _recall(turn, runner, [newest, *islice(movable, min(surplus, max(room, surplus // 2)) - 1)])


def _recall(turn: Round, runner: RunnerState, jobs: list[int]) -> None:
    turn.memory.recalled_s[runner.id] = turn.now_s
    turn.emit(ev.Recalled(runner.id, to_ranges(jobs)))
