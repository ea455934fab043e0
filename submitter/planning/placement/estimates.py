"""How long jobs take, and how much time runners have."""

import math
from itertools import islice

from walkaway.eventstore.fold.state import Allocation, RunnerState, State
from walkaway.submitter.planning.index.ready import PlacementNeeds
from walkaway.submitter.planning.policy import JOBS_SAMPLED, RUNNERS_SAMPLED
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import drain_margin_s


def typical_s(state: State, needs: Needs) -> float | None:
    if needs.estimate_s is not None:
        return needs.estimate_s
    seen = state.durations.get(needs.kind)
    if seen is not None and seen.count:
        return seen.mean_s
    return None


def expected_s(turn: Round, needs: Needs) -> float | None:
    """As `typical_s`, or else how long such a job took to fail, unless that may have been a node's doing."""
    seconds, seen = typical_s(turn.state, needs), turn.state.durations.get(needs.kind)
    return seen.failing_s if seconds is None and seen is not None and trusts_nodes(turn) else seconds


def trusts_nodes(turn: Round) -> bool:
    """Whether failures are the jobs' own: there is no other node to try, or they fail there too."""
    return not turn.capabilities.excludes_hosts or turn.state.jobs_fail_everywhere


def time_needed_s(state: State, placement: PlacementNeeds) -> float:
    """The time that a runner must have left to start such a job."""
    needs = placement.needs
    needed_s = needs.estimate_s
    if needed_s is None:
        seen = state.durations.get(needs.kind)
        needed_s = min(seen.longest_s, seen.mean_s + 2 * seen.spread_s) if seen else 0.0
    needed_s = min(max(needed_s, placement.at_least_s), needs.timeout_s or math.inf)
    if needs.checkpoint is not None:
        return min(needed_s or math.inf, 2 * needs.checkpoint.before_s)
    return needed_s


def running_ages_s(state: State, runners: list[RunnerState]) -> dict[str, float]:
    """By kind, the mean age of a sample of running jobs: a floor under an unknown or wrong duration."""
    ages: dict[str, list[float]] = {}
    for runner in islice((runner for runner in runners if runner.running), RUNNERS_SAMPLED):
        for job, started_time in islice(runner.running.items(), JOBS_SAMPLED):
            ages.setdefault(state.needs[runner.held[job]].kind, []).append(max(state.time - started_time, 0))
    return {kind: sum(each) / len(each) for kind, each in ages.items()}


def time_left_s(state: State, runner: RunnerState) -> float:
    return math.inf if runner.drains_time is None else runner.drains_time - state.time


def was_shortened_by_us(state: State, allocation: Allocation, runner: RunnerState | None = None) -> bool:
    """Whether we asked for less than the group's walltime, or offered to take less and were given that."""
    intent, walltime_s = allocation.intent, state.settings.groups[allocation.intent.group].walltime_s
    if intent.time_min_s is None or intent.walltime_s is None or walltime_s is None:
        return False
    granted_s = allocation.granted_s or intent.walltime_s
    if runner is not None and runner.life_s is not None:  # It knows before the queue is read.
        granted_s = min(granted_s, runner.life_s + drain_margin_s(runner.life_s))
    return granted_s < walltime_s - 30  # The scheduler shortens by whole minutes.


def is_fresh(state: State, runner: RunnerState) -> bool:
    """Whether no later allocation would offer more time, so that this runner takes a job of any length."""
    if runner.life_s is None or runner.allocation is None:
        return False
    allocation = state.allocations.get(runner.allocation)
    if allocation is not None and (allocation.granted_s or was_shortened_by_us(state, allocation, runner)):
        return False
    used_s = runner.life_s - time_left_s(state, runner)
    return used_s <= runner.life_s * 0.02 or (not runner.was_assigned and used_s <= runner.life_s / 2)
