"""Stops jobs, and puts jobs back in line together with those that depend on them."""

from typing import Literal

from walkaway.common.range_map import lookup
from walkaway.common.ranges import Ranges, ids_in, merge_ranges, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, CANCELED, DROPPED, FAILED, HELD, READY, SUCCEEDED, State
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.jobs import Resize


def run_again(turn: Round, jobs: Ranges, resize: Resize | None = None, *, bad_node: bool = False) -> None:
    state = turn.state
    dependents = turn.jobs.dependents.find(jobs)
    affected = merge_ranges((*jobs, *dependents))
    turn.jobs.withdraw(affected)
    if resize is not None:
        turn.emit(ev.Resized(jobs, resize))
    if bad_node:
        # Only those that the failure canceled: nobody asked to repeat one that has run.
        dependents = not_canceled_by_user(state, state.select(CANCELED, within=dependents))
    everything = merge_ranges((*jobs, *repeatable(state, turn.jobs.definitions, dependents)))
    stop_jobs(turn, everything, "redo")
    if dropped := state.select(DROPPED, within=everything):
        turn.emit(ev.Dropped(dropped, undo=True))
    if idle := state.select(READY, SUCCEEDED, FAILED, CANCELED, within=everything):
        turn.emit(ev.Requeued(idle, "bad_node" if bad_node else "resubmit", blocked=True))
    turn.jobs.place_again(affected + turn.jobs.dependencies.discard_waits_on(everything))


def repeatable(state: State, definitions: Definitions, jobs: Ranges) -> Ranges:
    """Without the jobs that have `rerun = false` and may have started. Only the user can repeat those."""
    once = [job for job in ids_in(jobs) if not definitions.needs(job).rerun]
    spared = {
        job for job in once if state.starts(job) or state.job_states[job] not in (BLOCKED, READY, CANCELED)
    }
    return to_ranges(job for job in ids_in(jobs) if job not in spared) if spared else jobs


def not_canceled_by_user(state: State, jobs: Ranges) -> Ranges:
    return to_ranges(job for job in ids_in(jobs) if not lookup(state.canceled_by_user, job))


def stop_jobs(turn: Round, jobs: Ranges, then: Literal["cancel", "redo"]) -> None:
    """A job that is being removed is stopping already, and stays removed."""
    state = turn.state
    held = {job for job in ids_in(state.select(*HELD, within=jobs)) if state.stopping.get(job) != "remove"}
    for runner, stopped in by_holder(state, held):
        turn.emit(ev.Stopped(runner, stopped, then))


def by_holder(state: State, jobs: set[int]) -> list[tuple[str, Ranges]]:
    """Each runner that holds some of these jobs, with those jobs."""
    found = ((runner.id, to_ranges(jobs.intersection(runner.held))) for runner in state.runners.values())
    return [(runner, held) for runner, held in found if held]
