"""Applies an update to the jobs. The user's command has worked out what differs from the file."""

from collections.abc import Callable

from walkaway.common.ranges import Ranges, ids_in, intersect_ranges, merge_ranges, subtract_ranges, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import (
    ASSIGNED,
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    GONE,
    HELD,
    OMITTED,
    READY,
    REMOVED,
    SUCCEEDED,
    UNMATERIALIZED,
    State,
)
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.index.dependencies import DependencyTracker
from walkaway.submitter.planning.index.redefinition import Redefinition
from walkaway.submitter.planning.jobs.rerun import by_holder, not_canceled_by_user, run_again
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.batch import redefined_chunk_name
from walkaway.workflow.model.jobs import Resize

Emit = Callable[[ev.ControlEvent], None]


def apply_update(turn: Round, request: ev.UpdateRequested) -> bool:
    """Returns whether the workflow's verdict may be another now."""
    state, index = turn.state, turn.jobs
    files = _redefined_files(state, index.definitions, request)
    redefinition = Redefinition(state, index, files.values(), request.sweeps)
    _redefine(state, index.definitions, request, files, turn.emit)
    redefinition.update_index()
    resized_or_removed = merge_ranges((*request.resized, *request.removed))
    index.withdraw(resized_or_removed)
    index.place_again(resized_or_removed + index.dependencies.discard_waits_on(request.removed))
    to_run = _restore_and_remove(state, index.definitions, request, turn.emit)
    run_again(turn, to_run)
    # Those that wait on a runner would otherwise start with their old needs.
    unstarted = turn.state.select(ASSIGNED, within=request.resized)
    for runner, jobs in by_holder(turn.state, set(ids_in(unstarted)).difference(turn.state.stopping)):
        turn.emit(ev.Recalled(runner, jobs))
    return bool(to_run or request.removed)


def redefine_jobs(state: State, definitions: Definitions, request: ev.UpdateRequested, emit: Emit) -> Ranges:
    """For the user's command, which tries the update on a state of its own to say what it will do."""
    _redefine(state, definitions, request, _redefined_files(state, definitions, request), emit)
    return _restore_and_remove(state, definitions, request, emit)


def _redefine(
    state: State, definitions: Definitions, request: ev.UpdateRequested, files: dict[str, int], emit: Emit
) -> None:
    emit(ev.Added(request.batch, len(state.job_states), request.counts))
    emit(ev.Redefined(request.batch, request.sweeps, request.chunks, files))
    # More of a sweep may have been materialized since the command looked.
    for chunk_first in sorted(set(files.values()).difference(request.chunks, request.expanded)):
        definitions.expand(definitions.locate(chunk_first))


def _restore_and_remove(
    state: State, definitions: Definitions, request: ev.UpdateRequested, emit: Emit
) -> Ranges:
    """Returns the jobs that are to run, without their dependents."""
    if resized := intersect_ranges(request.resized, merge_ranges(span[:2] for span in state.resized)):
        emit(ev.Resized(resized, Resize(), reset=True))
    _restore(state, request.rerun, emit)
    _remove(state, request.removed, emit)
    freed = _no_longer_behind_a_failure(state, definitions, subtract_ranges(request.jobs, request.rerun))
    return merge_ranges((*request.rerun, *freed, (state.batches[-1].first, len(state.job_states))))


def _redefined_files(state: State, definitions: Definitions, request: ev.UpdateRequested) -> dict[str, int]:
    listed = set(request.chunks)
    swept = merge_ranges(
        (each.first, each.first + each.count)
        for each in definitions.catalog.sources()
        if each.first in request.sweeps
    )
    return {
        redefined_chunk_name(request.batch, first): first
        for first in state.chunks.values()
        if first in listed
        or (intersect_ranges(swept, ((first, first + 1),)) and definitions.locate(first).swept)
    }


def _restore(state: State, jobs: Ranges, emit: Emit) -> None:
    if omitted := state.select(OMITTED, within=jobs):
        emit(ev.Dropped(omitted, undo=True, removed=True))
    if removed := state.select(REMOVED, within=jobs):
        emit(ev.Requeued(removed, "restored", blocked=True))
    for runner, held in by_holder(state, set(ids_in(intersect_ranges(_being_removed(state), jobs)))):
        emit(ev.Stopped(runner, held, "redo"))


def removed_jobs(state: State) -> Ranges:
    """With those that are still being stopped."""
    return merge_ranges((*state.select(*GONE), *_being_removed(state))) if state.redefinitions else ()


def _being_removed(state: State) -> Ranges:
    return to_ranges(job for job, then in state.stopping.items() if then == "remove")


def _remove(state: State, jobs: Ranges, emit: Emit) -> None:
    for runner, held in by_holder(state, set(ids_in(state.select(*HELD, within=jobs)))):
        emit(ev.Stopped(runner, held, "cancel", remove=True))
    if dropped := state.select(DROPPED, within=jobs):
        emit(ev.Dropped(dropped, undo=True))
    if unmaterialized := state.select(UNMATERIALIZED, within=jobs):
        emit(ev.Dropped(unmaterialized, removed=True))
    if idle := state.select(BLOCKED, READY, SUCCEEDED, FAILED, CANCELED, within=jobs):
        emit(ev.Removed(idle))


def _no_longer_behind_a_failure(state: State, definitions: Definitions, jobs: Ranges) -> Ranges:
    """Those that a failed job canceled, and that wait for no failed job any more."""
    canceled = not_canceled_by_user(state, state.select(CANCELED, within=jobs))
    return subtract_ranges(canceled, DependencyTracker(state, definitions).classify(canceled)[CANCELED])
