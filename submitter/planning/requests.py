"""Applies users' requests, each once and in order."""

from typing import Literal

import msgspec
from msgspec import structs

from walkaway.common.errors import WalkawayError
from walkaway.common.range_map import lookup
from walkaway.common.ranges import Ranges, ids_in, merge_ranges, to_ranges
from walkaway.eventstore.fold.state import (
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
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.instructions import PollQueue, StopHook
from walkaway.submitter.planning.policy import UNSEEN_PATIENCE_POLLS
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.model.settings import Group, Hooks, Limits


def apply_requests(turn: Round) -> None:
    state, memory = turn.state, turn.memory
    canceling = any(isinstance(request, ev.CancelRequested) for request in state.requests.values())
    for request in list(state.requests.values()):
        if unread := _first_unread(state, request):
            since_s = memory.unread_since_s.setdefault(request.id, turn.now_s)
            # A command that took the lease to cancel may lose it to the next one before the wait is over.
            may_wait = not (canceling and turn.inputs.stepping_down)
            if may_wait and turn.now_s - since_s < UNSEEN_PATIENCE_POLLS * state.settings.timing.poll_s:
                return
            error: str | None = f"the command saw {unread}, which the submitter cannot find. Run it again"
        elif not canceling and _waits_for_queue(turn, request):
            turn.instruct(PollQueue("a request waits for the queue"))
            return
        else:
            error = _apply(turn, request)
        memory.unread_since_s.pop(request.id, None)
        turn.emit(ev.Acknowledged(request.id, error))


def _first_unread(state: State, request: ev.AnyRequest) -> str | None:
    """A runner's commit that the user saw and we have not. Stopping work is right whatever it holds."""
    if isinstance(request, ev.CancelRequested | ev.PauseRequested):
        return None
    for runner, number in request.seen.items():
        if state.read_of(runner) < number:
            return f"commit {number} of runner {runner}"
    return None


def _waits_for_queue(turn: Round, request: ev.AnyRequest) -> bool:
    """What ended before the request, such as a canceled standby, must not pause the workflow after it."""
    if not isinstance(request, ev.ResumeRequested | ev.SetRequested) or not turn.state.allocations:
        return False
    queue = turn.memory.queue
    return queue is None or request.id not in queue.requests or bool(turn.memory.ended)


def _apply(turn: Round, request: ev.AnyRequest) -> str | None:
    """Returns why the request is refused, if it is."""
    match request:
        case ev.AddRequested():
            return _add(turn, request)
        case ev.SetRequested():
            return _set(turn, request)
        case ev.CancelRequested():
            _cancel(turn, request.jobs)
        case ev.ResubmitRequested():
            _reopen(turn)
            _lift_pause(turn)
            run_again(turn, request.jobs, request.resize)
        case ev.PauseRequested():
            turn.pause("requested", "")
        case ev.ResumeRequested():
            turn.emit(ev.Resumed(tuple(turn.state.excluded) if request.clear_hosts else ()))
    return None


def _reopen(turn: Round) -> None:
    if turn.state.finished or turn.state.closing or turn.state.canceled:
        turn.emit(ev.Reopened())


def _lift_pause(turn: Round) -> None:
    """A pause that the user asked for stays until `resume`."""
    if turn.state.paused and turn.state.paused.cause not in ("requested", ev.STANDBY_CANCELED):
        turn.emit(ev.Resumed())


def _add(turn: Round, request: ev.AddRequested) -> str | None:
    state, catalog = turn.state, turn.jobs.definitions.catalog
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
    _reopen(turn)
    if request.groups or request.pools:
        limits = state.settings.limits
        turn.emit(
            ev.Configured(
                groups | request.groups, structs.replace(limits, pools=request.pools | limits.pools)
            )
        )
    turn.emit(ev.Added(request.batch, len(state.job_states), request.counts))
    return None


def _set(turn: Round, request: ev.SetRequested) -> str | None:
    settings = turn.state.settings
    groups = dict(settings.groups)
    try:
        for name, changes in request.groups.items():
            groups[name] = msgspec.convert(structs.asdict(groups[name]) | changes, Group)
        pools = settings.limits.pools | request.limits.get("pools", {})
        limits = msgspec.convert(structs.asdict(settings.limits) | request.limits | {"pools": pools}, Limits)
        hooks = msgspec.convert(structs.asdict(settings.hooks) | request.hooks, Hooks)
    except (KeyError, msgspec.ValidationError) as error:
        return f"the new settings are wrong: {error}"
    turn.emit(ev.Configured(groups, limits, hooks if request.hooks else None))
    if list(request.limits) == ["keeps_open"]:
        return None  # An Executor's shutdown mends nothing, so it must not end a pause.
    _lift_pause(turn)
    if turn.state.refusal and not turn.state.paused:
        turn.emit(ev.Resumed())
    changed = [
        name for name, group in groups.items() if _as_ordered(group) != _as_ordered(settings.groups[name])
    ]
    if limits.chain is None or turn.inputs.may_submit:
        waiting = (each for each in turn.state.allocations.values() if each.state != "running")
        turn.cancel_allocations(
            [each for each in waiting if each.intent.group in changed],
            "its options were changed",
            replaced=limits.chain is None,
        )
    return None


def _as_ordered(group: Group) -> Group:
    """Without the fields that make no difference to an allocation that is ordered already."""
    return structs.replace(
        group,
        max_nodes=None,
        jobs_per_node=None,
        slots=None,
        largest_node=None,
        expected_wait_s=None,
    )


def _cancel(turn: Round, jobs: Ranges | None) -> None:
    state = turn.state
    hook = state.hook_running.hook if state.hook_running and turn.inputs.hook_busy else None
    if jobs is None and hook in ("setup", "teardown", "notify"):
        turn.instruct(StopHook())
    if not state.unfinished:
        return
    _stop(turn, ((0, len(state.job_states)),) if jobs is None else jobs, "cancel")
    if jobs is None:
        turn.jobs.clear()
    else:
        turn.jobs.withdraw(jobs)
    if unmaterialized := state.select(UNMATERIALIZED, within=jobs):
        turn.emit(ev.Dropped(unmaterialized))
        turn.jobs.place_again(turn.jobs.dependencies.discard_waits_on(unmaterialized))
    waiting = state.select(BLOCKED, READY, within=jobs)
    if waiting or jobs is None:
        turn.emit(ev.Canceled(waiting, "workflow" if jobs is None else "requested"))


def run_again(turn: Round, jobs: Ranges, resize: Resize | None = None, *, bad_node: bool = False) -> None:
    """Put jobs back in line, with those that depend on them."""
    state, definitions = turn.state, turn.jobs.definitions
    dependents = turn.jobs.dependents.find(jobs)
    affected = merge_ranges((*jobs, *dependents))
    turn.jobs.withdraw(affected)
    if resize is not None:
        turn.emit(ev.Resized(jobs, resize))
    if bad_node:
        # Only those that the failure canceled: nobody asked to repeat one that has run.
        canceled = state.select(CANCELED, within=dependents)
        dependents = to_ranges(job for job in ids_in(canceled) if not lookup(state.canceled_by_user, job))
    once = [job for job in ids_in(dependents) if not definitions.needs(job).rerun]
    spared = {
        job for job in once if state.starts(job) or state.job_states[job] not in (BLOCKED, READY, CANCELED)
    }
    if spared:
        dependents = to_ranges(job for job in ids_in(dependents) if job not in spared)
    everything = merge_ranges((*jobs, *dependents))
    _stop(turn, everything, "redo")
    if dropped := state.select(DROPPED, within=everything):
        turn.emit(ev.Dropped(dropped, undo=True))
    if idle := state.select(READY, SUCCEEDED, FAILED, CANCELED, within=everything):
        turn.emit(ev.Requeued(idle, "bad_node" if bad_node else "resubmit", blocked=True))
    turn.jobs.place_again(affected + turn.jobs.dependencies.discard_waits_on(everything))


def _stop(turn: Round, jobs: Ranges, then: Literal["cancel", "redo"]) -> None:
    held = set(ids_in(turn.state.select(*HELD, within=jobs)))
    for runner in turn.state.runners.values():
        if stopped := to_ranges(held.intersection(runner.held)):
            turn.emit(ev.Stopped(runner.id, stopped, then))
