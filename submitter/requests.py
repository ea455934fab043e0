"""Applies users' requests, each once and in order."""

from typing import Literal

import msgspec
from msgspec import structs

from walkaway.eventstore import events as ev
from walkaway.eventstore.state import (
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    HELD,
    READY,
    SUCCEEDED,
    UNMATERIALIZED,
    State,
)
from walkaway.submitter.round import Round
from walkaway.workflow.errors import WalkawayError
from walkaway.workflow.jobs import Resize
from walkaway.workflow.range_map import lookup
from walkaway.workflow.ranges import Ranges, ids_in, merge_ranges, to_ranges
from walkaway.workflow.settings import Group, Limits

# Reading lists a folder after three misses, so by then a runner's commit that is still unseen is lost.
UNSEEN_PATIENCE_POLLS = 10


def apply_requests(round: Round) -> None:
    state, memory = round.state, round.memory
    canceling = any(isinstance(request, ev.CancelRequested) for request in state.requests.values())
    for request in list(state.requests.values()):
        if unread := _first_unread(state, request):
            since_s = memory.unread_since_s.setdefault(request.id, round.facts.watched_s)
            if round.facts.watched_s - since_s < UNSEEN_PATIENCE_POLLS * state.settings.timing.poll_s:
                return
            error: str | None = f"the command saw {unread}, which the submitter cannot find. Run it again"
        elif not canceling and _waits_for_queue(round, request):
            round.wants_view = True
            return
        else:
            error = _apply(round, request)
        memory.unread_since_s.pop(request.id, None)
        round.emit(ev.Acknowledged(request.id, error))


def _first_unread(state: State, request: ev.AnyRequest) -> str | None:
    """A runner's commit that the user saw and we have not. Stopping work is right whatever it holds."""
    if isinstance(request, ev.CancelRequested | ev.PauseRequested):
        return None
    for runner, number in request.seen.items():
        if state.read_of(runner) < number:
            return f"commit {number} of runner {runner}"
    return None


def _waits_for_queue(round: Round, request: ev.AnyRequest) -> bool:
    """What ended before the request, a scancel for instance, must not pause the workflow after it."""
    if not isinstance(request, ev.ResumeRequested | ev.SetRequested) or not round.state.allocations:
        return False
    view = round.memory.view
    return view is None or request.id not in view.requests or bool(round.memory.ended)


def _apply(round: Round, request: ev.AnyRequest) -> str | None:
    """Returns why the request is refused, if it is."""
    match request:
        case ev.AddRequested():
            return _add(round, request)
        case ev.SetRequested():
            return _set(round, request)
        case ev.CancelRequested():
            _cancel(round, request.jobs)
        case ev.ResubmitRequested():
            _reopen(round)
            _lift_pause(round)
            run_again(round, request.jobs, request.resize)
        case ev.PauseRequested():
            round.pause("requested", "")
        case ev.ResumeRequested():
            round.emit(ev.Resumed(tuple(round.state.excluded) if request.clear_hosts else ()))
    return None


def _reopen(round: Round) -> None:
    if round.state.finished or round.state.closing or round.state.canceled:
        round.emit(ev.Reopened())


def _lift_pause(round: Round) -> None:
    """A pause that the user asked for stays until `resume`."""
    if round.state.paused and round.state.paused.cause not in ("requested", "scancel"):
        round.emit(ev.Resumed())


def _add(round: Round, request: ev.AddRequested) -> str | None:
    state, catalog = round.state, round.jobs.definitions.catalog
    if request.from_job and state.canceled:
        return "the workflow was canceled"
    try:
        clash = request.batches_seen < len(state.batches) and catalog.clash(
            request.batch, request.batches_seen
        )
    except WalkawayError as error:
        return str(error)
    if clash:
        return f"another `add` has just taken the name {clash!r}"
    groups = state.settings.groups
    if taken := [name for name, group in request.groups.items() if groups.get(name, group) != group]:
        return f"another `add` has just defined the group {taken[0]!r} differently"
    _reopen(round)
    if request.groups:
        round.emit(ev.Configured(groups | request.groups, state.settings.limits))
    round.emit(ev.Added(request.batch, len(state.codes), request.counts))
    return None


def _set(round: Round, request: ev.SetRequested) -> str | None:
    settings = round.state.settings
    groups = dict(settings.groups)
    try:
        for name, changes in request.groups.items():
            groups[name] = msgspec.convert(structs.asdict(groups[name]) | changes, Group)
        limits = msgspec.convert(structs.asdict(settings.limits) | request.limits, Limits)
    except (KeyError, msgspec.ValidationError) as error:
        return f"the new settings are wrong: {error}"
    round.emit(ev.Configured(groups, limits))
    _lift_pause(round)
    if round.state.refusal and not round.state.paused:
        round.emit(ev.Resumed())
    changed = [
        name for name, group in groups.items() if _for_sbatch(group) != _for_sbatch(settings.groups[name])
    ]
    if limits.chain is None or round.facts.may_submit:
        waiting = (each for each in round.state.allocations.values() if each.state != "running")
        round.condemn(
            [each for each in waiting if each.intent.group in changed],
            "its options were changed",
            replaced=limits.chain is None,
        )
    return None


def _for_sbatch(group: Group) -> Group:
    return structs.replace(group, max_nodes=None, jobs_per_node=None, slots=None, largest_node=None)


def _cancel(round: Round, jobs: Ranges | None) -> None:
    state = round.state
    if jobs is None and round.facts.hook_busy and state.hook_running is not None:
        round.stops_hook |= state.hook_running.hook in ("setup", "teardown", "notify")
    if not state.unfinished:
        return
    _stop(round, ((0, len(state.codes)),) if jobs is None else jobs, "cancel")
    if jobs is None:
        round.jobs.clear()
    else:
        round.jobs.withdraw(jobs)
    if unborn := state.select(UNMATERIALIZED, within=jobs):
        round.emit(ev.Dropped(unborn))
        round.jobs.place_again(round.jobs.dependencies.discard_waits_on(unborn))
    waiting = state.select(BLOCKED, READY, within=jobs)
    if waiting or jobs is None:
        round.emit(ev.Canceled(waiting, "workflow" if jobs is None else "requested"))


def run_again(round: Round, jobs: Ranges, resize: Resize | None = None, *, bad_node: bool = False) -> None:
    """Put jobs back in line, with those that depend on them."""
    state, definitions = round.state, round.jobs.definitions
    dependents = round.jobs.dependents.find(jobs)
    affected = merge_ranges((*jobs, *dependents))
    round.jobs.withdraw(affected)
    if resize is not None:
        round.emit(ev.Resized(jobs, resize))
    if bad_node:
        # Only those that the failure canceled: nobody asked to repeat one that has run.
        canceled = state.select(CANCELED, within=dependents)
        dependents = to_ranges(job for job in ids_in(canceled) if not lookup(state.unwanted, job))
    once = [job for job in ids_in(dependents) if not definitions.needs(job).rerun]
    spared = {job for job in once if state.starts(job) or state.codes[job] not in (BLOCKED, READY, CANCELED)}
    if spared:
        dependents = to_ranges(job for job in ids_in(dependents) if job not in spared)
    everything = merge_ranges((*jobs, *dependents))
    _stop(round, everything, "redo")
    if dropped := state.select(DROPPED, within=everything):
        round.emit(ev.Dropped(dropped, undo=True))
    if idle := state.select(READY, SUCCEEDED, FAILED, CANCELED, within=everything):
        round.emit(ev.Requeued(idle, "bad_node" if bad_node else "resubmit", blocked=True))
    round.jobs.place_again(affected + round.jobs.dependencies.discard_waits_on(everything))


def _stop(round: Round, jobs: Ranges, then: Literal["cancel", "redo"]) -> None:
    held = set(ids_in(round.state.select(*HELD, within=jobs)))
    for runner in round.state.runners.values():
        if stopped := to_ranges(held.intersection(runner.held)):
            round.emit(ev.Stopped(runner.id, stopped, then))
