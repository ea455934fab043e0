"""The fold of the control stream, with the rules for the lease and the workflow's own course."""

from collections.abc import Sequence

from msgspec import structs

from walkaway.eventstore.fold import (
    allocations,  # noqa: F401 - they add their rules
    jobs,  # noqa: F401 - they add their rules
)
from walkaway.eventstore.fold.forgetting import forget_old
from walkaway.eventstore.fold.state import Lease, State
from walkaway.eventstore.fold.transitions import RULES, rule
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.format.errors import IllegalEventError
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.relocation import relocated_settings

_CLOSING_HOOKS = ("results", "teardown", "report", "notify")
_WITHOUT_LEASE = (ev.Request, ev.FeatureEnabled, ev.Relocated)


def first_state(commit: Commit, events: Sequence[ev.ControlEvent]) -> State:
    if not events or not isinstance(events[0], ev.Created):
        raise IllegalEventError("the first event is not Created")
    state = State(events[0].workflow, events[0].settings, commit.header.time, time=commit.header.time)
    fold_control_commit(state, commit, events[1:])
    return state


def fold_control_commit(state: State, commit: Commit, events: Sequence[ev.ControlEvent]) -> None:
    """Fold a commit's own events, after the runner commits in its cut."""
    for event in events:
        if not commit.header.epoch and not isinstance(event, _WITHOUT_LEASE):
            raise IllegalEventError(f"{type(event).__name__} was written without the lease")
        apply(state, event)
    close_commit(state, commit)


def apply(state: State, event: ev.ControlEvent) -> None:
    if isinstance(event, ev.Request):
        if event.id not in state.request_errors:
            state.requests.setdefault(event.id, event)
    elif isinstance(event, ev.Created):
        raise IllegalEventError("the workflow is created twice")
    else:
        RULES[type(event)](state, event)


def close_commit(state: State, commit: Commit) -> None:
    header, lease = commit.header, state.lease
    state.position, state.last_id = commit.number, header.id
    state.lines += header.count + 1
    if header.note is not None:
        state.base = header.note.base
    if header.epoch:
        if lease is None or lease.acquired.epoch != header.epoch:
            raise IllegalEventError(f"epoch {header.epoch} does not hold the lease")
        lease.decided = lease.renewed_at > 0
        lease.renewed_at, lease.renewed_time = commit.number, header.time


@rule
def _enable(state: State, event: ev.FeatureEnabled) -> None:
    state.features = tuple(dict.fromkeys((*state.features, *event.features)))


@rule
def _relocate(state: State, event: ev.Relocated) -> None:
    state.relocations += (event,)
    state.workflow, state.settings = event.workflow, relocated_settings(state.settings, (event,))


@rule
def _acquire(state: State, event: ev.LeaseAcquired) -> None:
    last = state.lease
    if event.epoch != (last.acquired.epoch if last else 0) + 1:
        raise IllegalEventError(f"epoch {event.epoch} is not the next")
    state.idle_epochs = state.idle_epochs + 1 if last and not last.decided else 0
    state.lease = Lease(event, 0, state.time)


@rule
def _release_lease(state: State, event: ev.LeaseReleased) -> None:
    if state.lease is not None:
        state.lease.released = True


@rule
def _acknowledge(state: State, event: ev.Acknowledged) -> None:
    if state.requests.pop(event.request, None) is None:
        raise IllegalEventError(f"request {event.request} is not open")
    state.request_errors[event.request] = event.error


@rule
def _configure(state: State, event: ev.Configured) -> None:
    for name, group in event.groups.items():
        if state.settings.groups.get(name) != group:
            state.shapes.pop(name, None)
    hooks = state.settings.hooks if event.hooks is None else event.hooks
    if hooks.setup != state.settings.hooks.setup:
        _forget_hooks(state, "setup")
    state.settings = structs.replace(state.settings, groups=event.groups, limits=event.limits, hooks=hooks)


@rule
def _reconfigure_nodes(state: State, event: ev.NodesReconfigured) -> None:
    state.node_settings, state.settings = event.change.file, event.change.settings.applied_to(state.settings)


def _forget_hooks(state: State, *hooks: str) -> None:
    for hook in hooks:
        state.hooks_done.pop(hook, None)
        state.hook_tries.pop(hook, None)
        if state.hook_running is not None and state.hook_running.hook == hook:
            state.hook_running = None


@rule
def _pause(state: State, event: ev.Paused) -> None:
    state.paused = event
    _forget_hooks(state, "notify")


@rule
def _resume(state: State, event: ev.Resumed) -> None:
    if state.paused is not None and state.paused.cause == "setup_failed":
        _forget_hooks(state, "setup")
    state.paused = state.refusal = None
    state.suspects = {name: suspect for name, suspect in state.suspects.items() if suspect.jobs}
    state.excluded = [host for host in state.excluded if host not in event.cleared_hosts]
    for runner in state.runners.values():
        if runner.joined.process.host in event.cleared_hosts:
            runner.quick_failures = []
    state.failures = state.wasted_in_a_row = state.refusals = 0


@rule
def _close(state: State, event: ev.Closing) -> None:
    if state.unfinished:
        raise IllegalEventError("the workflow closes with unfinished jobs")
    state.closing, state.paused = event.verdict, None
    _forget_hooks(state, *_CLOSING_HOOKS)


@rule
def _finish(state: State, event: ev.Finished) -> None:
    if state.closing is None:
        raise IllegalEventError("the workflow finishes without closing")
    state.closing, state.finished = None, event.verdict


@rule
def _reopen(state: State, event: ev.Reopened) -> None:
    state.closing = state.finished = state.refusal = None
    if state.canceled and "setup" in state.hooks_done and state.hooks_done["setup"].exit_code:
        _forget_hooks(state, "setup")  # The cancel may have killed it.
    state.canceled = False
    state.failures = state.wasted_in_a_row = state.refusals = 0
    _forget_hooks(state, *_CLOSING_HOOKS)


@rule
def _start_hook(state: State, event: ev.HookStarted) -> None:
    state.hook_runs, state.hook_running = event.run, event
    state.hook_tries[event.hook] = state.hook_tries.get(event.hook, 0) + 1


@rule
def _end_hook(state: State, event: ev.HookEnded) -> None:
    # A run that was overtaken, by a resubmit for instance, is recorded but settles nothing.
    if state.hook_running is not None and state.hook_running.run == event.run:
        state.hook_running = None
        state.hooks_done[event.hook] = event


@rule
def _pack(state: State, event: ev.Packed) -> None:
    state.packed = event


@rule
def _free(state: State, event: ev.Freed) -> None:
    for stream, number in event.through.items():
        if stream == CONTROL or not state.is_over(stream) or number < state.read_of(stream):
            state.freed[stream] = number
        else:
            state.freed.pop(stream, None)
    forget_old(state, state.packed.through if state.packed else 0)
