"""Applies users' requests, each once and in order."""

from msgspec import structs

from walkaway.common.errors import WalkawayError
from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.state import (
    BLOCKED,
    READY,
    UNMATERIALIZED,
    State,
)
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.instructions import PollQueue, StopHook
from walkaway.submitter.planning.jobs.rerun import run_again, stop_jobs
from walkaway.submitter.planning.jobs.update import apply_update
from walkaway.submitter.planning.policy import UNSEEN_PATIENCE_POLLS
from walkaway.submitter.planning.round import Round
from walkaway.submitter.planning.settings import change_settings, reconfigure_nodes

UPDATE_OVERTAKEN = "other commands keep adding jobs while the update is worked out. Run it again"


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
        if state.read_of(runner) < number and not state.is_over(runner):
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
        case ev.UpdateRequested():
            return _update(turn, request)
        case ev.CancelRequested():
            _cancel(turn, request.jobs)
        case ev.ResubmitRequested():
            if request.nodes is not None:
                reconfigure_nodes(turn, request.nodes)
            if request.jobs:
                _reopen(turn)
            _lift_pause(turn)
            run_again(turn, request.jobs, request.resize)
        case ev.PauseRequested():
            if turn.state.paused is None and turn.state.expects_jobs:
                turn.emit(ev.Paused("requested", ""))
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
    if error := change_settings(turn, request):
        return error
    if list(request.limits) == ["keeps_open"]:
        return None  # An Executor's shutdown mends nothing, so it must not end a pause.
    _lift_pause(turn)
    if turn.state.refusal and not turn.state.paused:
        turn.emit(ev.Resumed())
    return None


def _update(turn: Round, request: ev.UpdateRequested) -> str | None:
    state = turn.state
    if request.batches_seen != len(state.batches):
        return UPDATE_OVERTAKEN
    changes_settings = request.groups or request.limits or request.hooks
    if changes_settings and (error := change_settings(turn, request)):
        return error
    if request.nodes is not None:
        reconfigure_nodes(turn, request.nodes)
    teardown = state.hooks_done.get("teardown")
    mends_teardown = "teardown" in request.hooks and teardown is not None and teardown.exit_code != 0
    if apply_update(turn, request) or mends_teardown:
        _reopen(turn)
    _lift_pause(turn)
    if changes_settings and state.refusal and not state.paused:
        turn.emit(ev.Resumed())
    return None


def _cancel(turn: Round, jobs: Ranges | None) -> None:
    state = turn.state
    hook = state.hook_running.hook if state.hook_running and turn.inputs.hook_busy else None
    if jobs is None and hook in ("setup", "teardown", "notify"):
        turn.instruct(StopHook())
    if not state.expects_jobs:
        return
    stop_jobs(turn, ((0, len(state.job_states)),) if jobs is None else jobs, "cancel")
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
