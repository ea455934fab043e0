"""Checks the parts of a state that are kept up step by step against the parts that they follow from."""

from collections.abc import Iterator

from walkaway.common.ranges import ids_in
from walkaway.eventstore.fold.state import FAILED, HELD, READY, RUNNING, RunnerState, State
from walkaway.workflow.model.resources import NOTHING


def state_problems(state: State) -> Iterator[str]:
    """Each one is a bug in the fold."""
    counted = [state.job_states.count(code) for code in range(len(state.counts))]
    if counted != state.counts:
        yield f"the jobs' states add up to {counted}, and the counts are {state.counts}"
    held = sorted(job for runner in state.runners.values() for job in runner.held)
    if held != list(ids_in(state.select(*HELD))):
        yield "the assigned and running jobs are not those that the runners hold, once each"
    running = sorted(job for runner in state.runners.values() for job in runner.running)
    if running != list(ids_in(state.select(RUNNING))):
        yield "the running jobs are not those that the runners have started"
    for runner in state.runners.values():
        yield from (f"runner {runner.id}: {problem}" for problem in _runner_problems(state, runner))
    for number, allocation in state.allocations.items():
        still_open = sum(runner.allocation == number for runner in state.open_runners())
        if allocation.runners - allocation.departed != still_open:
            yield f"allocation {number} has {still_open} open runners, and counts otherwise"
    ended_ids = {each.scheduler_id: number for number, each in state.ended_allocations.items()}
    if state.ended_by_id != {key: number for key, number in ended_ids.items() if key is not None}:
        yield "the index of ended allocations by id differs from the allocations"
    for job, failure in state.pending_failures.items():
        if state.job_states[job] not in (READY, FAILED) and failure.outcome != "canceled":
            yield f"job {job} awaits a ruling on its last attempt, and has moved on"


def _runner_problems(state: State, runner: RunnerState) -> Iterator[str]:
    load, constrained = NOTHING, runner.constrained_assignments
    for job, needs in runner.held.items():
        if job in runner.running or job not in constrained or not constrained[job].after:
            load = load.plus(state.needs[needs])
    if load != runner.load:
        yield f"its jobs need {load}, and its load is {runner.load}"
    if not constrained.keys() <= runner.held.keys():
        yield "it has constraints on jobs that it does not hold"
    if runner.exclusive_job is not None and state.job_states[runner.exclusive_job] not in HELD:
        yield f"it is kept for job {runner.exclusive_job}, which no runner holds"
