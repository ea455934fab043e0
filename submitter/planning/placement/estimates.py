"""How long jobs take and how many fit a node."""

import math
from itertools import islice

from walkaway.eventstore.fold.state import RunnerState, State
from walkaway.submitter.planning.jobs.ready import PlacementNeeds
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources

RUNNERS_SAMPLED = 16
JOBS_SAMPLED = 64


def typical_s(state: State, needs: Needs) -> float | None:
    if needs.estimate_s is not None:
        return needs.estimate_s
    seen = state.durations.get(needs.kind)
    if seen is not None and seen.count:
        return seen.mean_s
    # Quick failures may be the node's doing, and must not earn it a backlog to fail as well.
    return seen.failing_s if seen is not None and (state.local or state.jobs_fail_everywhere) else None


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


def is_fresh(state: State, runner: RunnerState) -> bool:
    """No later allocation will offer more time than this one does, so it takes a job of any length."""
    if runner.life_s is None or runner.allocation is None:
        return False
    used_s = runner.life_s - time_left_s(state, runner)
    return used_s <= runner.life_s * 0.02 or (not runner.was_assigned and used_s <= runner.life_s / 2)


def shape_of(runner: RunnerState) -> Resources:
    return Resources(runner.slots, runner.joined.node.memory_bytes, runner.joined.node.gpus)


def how_many_fit(needs: Needs, cpus: float, memory_bytes: float, gpus: float) -> int:
    count = cpus // needs.cpus
    if needs.memory_bytes and memory_bytes != math.inf:
        count = min(count, memory_bytes // needs.memory_bytes)
    if needs.gpus:
        count = min(count, gpus // needs.gpus)
    return max(int(count), 0)


def per_node(needs: Needs, shape: Resources) -> int:
    return how_many_fit(needs, shape.cpus, shape.memory_bytes or math.inf, shape.gpus)


def nodes_filled(runner: RunnerState) -> float:
    """How many times over the jobs that it holds would fill it."""
    shape = shape_of(runner)
    used = (runner.cpus, shape.cpus), (runner.memory_bytes, shape.memory_bytes), (runner.gpus, shape.gpus)
    return max(runner.exclusive_job is not None, *(load / size if size else 0 for load, size in used))
