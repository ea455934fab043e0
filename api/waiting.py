"""Following a workflow to its end."""

import contextlib
import time
from collections.abc import Callable

from walkaway.api.own_allocation import stop_runners
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.machine.processes import is_gone
from walkaway.reports.following import LOCAL_POLL_S, follow
from walkaway.reports.liveness import StallWatch, has_live_holder, workflow_status
from walkaway.schedulers.registry import scheduler_for

EXIT_TIMEOUT_S = 5.0


def follow_to_end(
    output: str, timeout_s: float | None = None, show: Callable[[State], None] = lambda state: None
) -> tuple[str, State]:
    """Returns the workflow's status and state when it ends, pauses or stalls, or at the timeout."""
    stall = StallWatch()
    for view in follow(output, with_tails=False, timeout_s=timeout_s):
        state = view.state
        show(state)
        if state.finished and not state.requests:
            let_processes_exit(state)
            return state.finished, state
        if state.paused and not state.requests and not (state.runners or has_live_holder(state)):
            return "paused", state
        if stall.is_due:
            view.history.catch_up(sure=True)
            if status := stall.look(view.history):
                return status, view.history.state
    return ("paused" if state.paused else "running"), state


def stop_local_run(output: str, say: Callable[[str], None]) -> tuple[str, State]:
    """Stops the runner on this machine, or those in the allocation that we are in."""
    store = open_store(output)
    state = History(store).state
    with contextlib.suppress(KeyboardInterrupt):
        if state.local:
            scheduler = scheduler_for(store.layout, state.workflow, state.settings)
            scheduler.cancel([row.scheduler_id for row in scheduler.queue() or ()])
            while scheduler.queue():
                time.sleep(LOCAL_POLL_S)
        else:
            stop_runners(state)
    history = History(store)
    history.include_tails()
    if workflow_status(history) == "stalled":  # No runner had got far enough to record the pause.
        from walkaway.api.client import WorkflowClient  # Only now, so that `submit` starts sooner.

        WorkflowClient(store, say).pause()
        history = History(store)
    return workflow_status(history), history.state


def let_processes_exit(state: State) -> None:
    """So that a script may delete or move the folder as soon as we return."""
    deadline_s = time.monotonic() + EXIT_TIMEOUT_S
    holder = state.lease.acquired if state.lease else None
    while (
        state.local
        and holder
        and holder.runner
        and not is_gone(holder.holder)
        and time.monotonic() < deadline_s
    ):
        time.sleep(0.005)
