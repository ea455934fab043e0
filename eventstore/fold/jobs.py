"""The fold of the submitter's decisions about jobs."""

from msgspec import structs

from walkaway.common import range_map
from walkaway.common.ranges import Ranges, count_ids, ids_in
from walkaway.eventstore.fold.blocks import count_change
from walkaway.eventstore.fold.runner import give_back
from walkaway.eventstore.fold.state import (
    ASSIGNED,
    BLOCKED,
    CANCELED,
    DEATHS_MAX,
    DROPPED,
    FAILED,
    HELD,
    OMITTED,
    READY,
    REMOVED,
    UNMATERIALIZED,
    PendingFailure,
    State,
)
from walkaway.eventstore.fold.transitions import (
    failure_history_of,
    move,
    remove_from_runner,
    rule,
    runner_named,
)
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.errors import IllegalEventError
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, Needs, Resize

NEEDS_SEARCHED = 32
NEEDS_SPARE = 1024


@rule
def _add(state: State, event: ev.Added) -> None:
    if event.first != len(state.job_states):
        raise IllegalEventError(f"batch {event.batch} does not start at the next id")
    total = sum(event.counts)
    state.batches.append(event)
    state.job_states += bytes(total)
    state.attempt_counts += bytes(2 * total)
    state.counts[UNMATERIALIZED] += total


def _journal_ended(state: State, jobs: Ranges) -> None:
    if state.index_changes is not None:
        state.index_changes.ended += ids_in(jobs)


def _settle(state: State, jobs: Ranges) -> None:
    if state.pending_failures or state.stopping:
        for job in ids_in(jobs):
            state.pending_failures.pop(job, None)
            state.stopping.pop(job, None)


@rule
def _materialize(state: State, event: ev.Materialized) -> None:
    move(state, ((event.first, event.first + event.count),), "materialize", READY)
    move(state, event.blocked, "block", BLOCKED)
    state.chunks[event.chunk] = event.chunk_first
    move(state, event.canceled, "cancel", CANCELED)
    _journal_ended(state, event.canceled)


@rule
def _drop(state: State, event: ev.Dropped) -> None:
    if event.undo:
        move(state, event.jobs, "unomit" if event.removed else "undrop", UNMATERIALIZED)
    else:
        move(state, event.jobs, "drop", OMITTED if event.removed else DROPPED)


@rule
def _redefine(state: State, event: ev.Redefined) -> None:
    if not state.batches or state.batches[-1].batch != event.batch:
        raise IllegalEventError(f"batch {event.batch} redefines jobs, and was not just added")
    firsts = set(event.files.values())
    for name in [name for name, first in state.chunks.items() if first in firsts]:
        state.earlier_chunks[name] = state.chunks.pop(name)
    state.chunks.update(event.files)
    count_change(state, tuple((first, first + CHUNK_JOBS_MAX) for first in sorted(firsts)))
    state.redefinitions.append(structs.replace(event, files={}))


@rule
def _remove(state: State, event: ev.Removed) -> None:
    move(state, event.jobs, "remove", REMOVED)
    _settle(state, event.jobs)
    _forget_failures(state, event.jobs)
    _journal_ended(state, event.jobs)


def _forget_failures(state: State, jobs: Ranges) -> None:
    if state.failure_history:
        for job in ids_in(jobs):
            state.failure_history.pop(job, None)


@rule
def _unblock(state: State, event: ev.Unblocked) -> None:
    move(state, event.jobs, "unblock", READY)


def _needs_index(state: State, needs: Needs) -> int:
    try:
        return state.needs.index(needs, max(len(state.needs) - NEEDS_SEARCHED, 0))
    except ValueError:
        if len(state.needs) > 2 * (state.count(*HELD) + len(state.pending_failures)) + NEEDS_SPARE:
            _drop_unused_needs(state)
        state.needs.append(needs)
        return len(state.needs) - 1


def _drop_unused_needs(state: State) -> None:
    """Only held jobs and setbacks refer to the table."""
    kept: dict[int, int] = {}
    for runner in state.runners.values():
        runner.held = {job: kept.setdefault(index, len(kept)) for job, index in runner.held.items()}
    for job, failure in state.pending_failures.items():
        state.pending_failures[job] = structs.replace(
            failure, needs=kept.setdefault(failure.needs, len(kept))
        )
    state.needs = [state.needs[index] for index in kept]


@rule
def _assign(state: State, event: ev.Assigned) -> None:
    runner = runner_named(state, event.runner)
    if runner.sealed is not None or not runner.slots:
        raise IllegalEventError(f"runner {runner.id} is sealed or not admitted")
    move(state, event.jobs, "bind" if event.after else "assign", ASSIGNED)
    index = _needs_index(state, event.needs)
    runner.held.update(dict.fromkeys(ids_in(event.jobs), index))
    runner.was_assigned = True
    if not event.after:
        runner.load = runner.load.plus(event.needs, count_ids(event.jobs))
    if event.after or event.alone or event.fresh_only:
        runner.constrained_assignments.update(dict.fromkeys(ids_in(event.jobs), event))
    if event.alone:
        for name in (event.runner, *event.partners):
            runner_named(state, name).exclusive_job = event.jobs[0][0]


@rule
def _recall(state: State, event: ev.Recalled) -> None:
    runner_named(state, event.runner)  # Only the runner's own Returned frees the jobs.


@rule
def _stop(state: State, event: ev.Stopped) -> None:
    for job in ids_in(event.jobs):
        # An attempt that an update has outdated must not count as a success if it now beats a cancel.
        outdated = "updates" in state.features and state.stopping.get(job) in ("redo", "discard")
        if event.remove:
            state.stopping[job] = "remove"
        else:
            state.stopping[job] = "discard" if outdated and event.then == "cancel" else event.then


@rule
def _release_runner(state: State, event: ev.Released) -> None:
    runner = runner_named(state, event.runner)
    if runner.sealed is None:
        raise IllegalEventError(f"runner {runner.id} is released without a seal")
    move(state, event.lost, "lose", READY)
    blamed = event.death != "explained"
    for job in ids_in(event.lost):
        state.pending_failures[job] = PendingFailure(
            runner.id, remove_from_runner(state, runner, job), "lost", runner.joined.node, cause=event.death
        )
        failure_history_of(state, job).deaths += blamed
    culprit = blamed and any(state.failure_history[job].deaths >= DEATHS_MAX for job in ids_in(event.lost))
    # Finding the job that kills runners is an achievement, but a second with no result between is not.
    if culprit and state.explained_at != state.progress and runner.allocation in state.allocations:
        state.allocations[runner.allocation].produced_a_result = True
        state.wasted_in_a_row, state.explained_at = 0, state.progress
    give_back(state, runner, event.returned)
    if blamed:
        # One of these may have killed the runner before its start was committed. Next time that comes first.
        for job in ids_in(event.returned):
            past = failure_history_of(state, job)
            past.deaths = max(past.deaths, 1)
    if runner.held:
        raise IllegalEventError(f"runner {runner.id} is released with jobs unaccounted for")
    state.released_runners[runner.id] = state.runners.pop(runner.id).last_commit
    if state.freed.setdefault(runner.id, 0) >= runner.last_commit:
        del state.freed[runner.id]


@rule
def _requeue(state: State, event: ev.Requeued) -> None:
    move(state, event.jobs, event.reason, BLOCKED if event.blocked else READY)
    _settle(state, event.jobs)
    if event.reason in ("resubmit", "restored"):
        _forget_failures(state, event.jobs)
        if state.canceled_by_user:
            range_map.update(state.canceled_by_user, event.jobs, lambda _: None)
    if state.index_changes is not None:
        state.index_changes.came_back += event.jobs


@rule
def _resize(state: State, event: ev.Resized) -> None:
    count_change(state, event.jobs)
    if event.reset:
        range_map.update(state.resized, event.jobs, lambda _: None)
        return
    range_map.update(state.resized, event.jobs, lambda earlier: event.resize.applied_to(earlier or Resize()))


@rule
def _fail(state: State, event: ev.Failed) -> None:
    move(state, event.jobs, "fail", FAILED)
    state.failures += count_ids(event.jobs)
    _settle(state, event.jobs)
    _journal_ended(state, event.jobs)


@rule
def _cancel(state: State, event: ev.Canceled) -> None:
    move(state, event.jobs, "cancel", CANCELED)
    state.canceled |= event.reason == "workflow"
    if event.reason != "dependency":
        range_map.update(state.canceled_by_user, event.jobs, lambda _: True)
    _settle(state, event.jobs)
    _journal_ended(state, event.jobs)
