"""The fold of the submitter's decisions about jobs."""

from msgspec import structs

from walkaway.eventstore import events as ev
from walkaway.eventstore.errors import IllegalEventError
from walkaway.eventstore.fold_runner import give_back
from walkaway.eventstore.state import (
    ASSIGNED,
    BLOCKED,
    CANCELED,
    DEATHS_MAX,
    DROPPED,
    FAILED,
    HELD,
    READY,
    UNMATERIALIZED,
    Setback,
    State,
)
from walkaway.eventstore.transitions import add_load, let_go, move, rule, runner_named, trouble_of
from walkaway.workflow import range_map
from walkaway.workflow.jobs import Needs, Resize
from walkaway.workflow.ranges import Ranges, count_ids, ids_in

NEEDS_SEARCHED = 32
NEEDS_SPARE = 1024


@rule
def _add(state: State, event: ev.Added) -> None:
    if event.first != len(state.codes):
        raise IllegalEventError(f"batch {event.batch} does not start at the next id")
    total = sum(event.counts)
    state.batches.append(event)
    state.codes += bytes(total)
    state.start_bytes += bytes(2 * total)
    state.counts[UNMATERIALIZED] += total


def _journal_ended(state: State, jobs: Ranges) -> None:
    if state.journal is not None:
        state.journal.ended += ids_in(jobs)


def _settle(state: State, jobs: Ranges) -> None:
    if state.setbacks or state.stopping:
        for job in ids_in(jobs):
            state.setbacks.pop(job, None)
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
    move(state, event.jobs, *(("undrop", UNMATERIALIZED) if event.undo else ("drop", DROPPED)))


@rule
def _unblock(state: State, event: ev.Unblocked) -> None:
    move(state, event.jobs, "unblock", READY)


def _needs_index(state: State, needs: Needs) -> int:
    try:
        return state.needs.index(needs, max(len(state.needs) - NEEDS_SEARCHED, 0))
    except ValueError:
        if len(state.needs) > 2 * (state.count(*HELD) + len(state.setbacks)) + NEEDS_SPARE:
            _drop_unused_needs(state)
        state.needs.append(needs)
        return len(state.needs) - 1


def _drop_unused_needs(state: State) -> None:
    """Only held jobs and setbacks refer to the table."""
    kept: dict[int, int] = {}
    for runner in state.runners.values():
        runner.held = {job: kept.setdefault(index, len(kept)) for job, index in runner.held.items()}
    for job, setback in state.setbacks.items():
        state.setbacks[job] = structs.replace(setback, needs=kept.setdefault(setback.needs, len(kept)))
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
        add_load(runner, event.needs, count_ids(event.jobs))
    if event.after or event.alone or event.fresh_only:
        runner.special.update(dict.fromkeys(ids_in(event.jobs), event))
    if event.alone:
        for name in (event.runner, *event.partners):
            runner_named(state, name).taken_by = event.jobs[0][0]


@rule
def _recall(state: State, event: ev.Recalled) -> None:
    runner_named(state, event.runner)  # Only the runner's own Returned frees the jobs.


@rule
def _stop(state: State, event: ev.Stopped) -> None:
    state.stopping.update(dict.fromkeys(ids_in(event.jobs), event.then))


@rule
def _release_runner(state: State, event: ev.Released) -> None:
    runner = runner_named(state, event.runner)
    if runner.sealed is None:
        raise IllegalEventError(f"runner {runner.id} is released without a seal")
    move(state, event.lost, "lose", READY)
    blamed = event.death != "explained"
    for job in ids_in(event.lost):
        state.setbacks[job] = Setback(
            runner.id, let_go(state, runner, job), "lost", runner.joined.node, cause=event.death
        )
        trouble_of(state, job).deaths += blamed
    culprit = blamed and any(state.trouble[job].deaths >= DEATHS_MAX for job in ids_in(event.lost))
    # Finding the job that kills runners is an achievement, but a second with no result between is not.
    if culprit and state.explained_at != state.progress and runner.allocation in state.allocations:
        state.allocations[runner.allocation].achieved = True
        state.barren, state.explained_at = 0, state.progress
    give_back(state, runner, event.returned)
    if blamed:
        # One of these may have killed the runner before its start was committed. Next time that comes first.
        for job in ids_in(event.returned):
            trouble = trouble_of(state, job)
            trouble.deaths = max(trouble.deaths, 1)
    if runner.held:
        raise IllegalEventError(f"runner {runner.id} is released with jobs unaccounted for")
    state.gone[runner.id] = state.runners.pop(runner.id).read


@rule
def _requeue(state: State, event: ev.Requeued) -> None:
    move(state, event.jobs, event.reason, BLOCKED if event.blocked else READY)
    _settle(state, event.jobs)
    if event.reason == "resubmit" and state.trouble:
        for job in ids_in(event.jobs):
            state.trouble.pop(job, None)
    if state.journal is not None:
        state.journal.came_back += event.jobs


@rule
def _resize(state: State, event: ev.Resized) -> None:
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
        range_map.update(state.unwanted, event.jobs, lambda _: True)
    _settle(state, event.jobs)
    _journal_ended(state, event.jobs)
