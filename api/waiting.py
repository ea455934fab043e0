"""Following a workflow to its end."""

import contextlib
import math
import time
from collections.abc import Callable

from walkaway.api.client import WorkflowClient
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.machine.processes import is_gone
from walkaway.reports.liveness import StallWatch, has_live_holder, workflow_status
from walkaway.schedulers.registry import scheduler_for

FIRST_POLL_S = 0.01
LOCAL_POLL_S = 0.05
EXIT_PATIENCE_S = 5.0


def follow(
    output: str, timeout_s: float | None = None, show: Callable[[State], None] = lambda state: None
) -> tuple[str, State]:
    """Returns how the workflow stands when it ends, pauses or stalls, or at the timeout."""
    history = History(open_store(output))
    began_s = time.monotonic()
    deadline_s = math.inf if timeout_s is None else began_s + timeout_s
    pause_s, stall = FIRST_POLL_S, StallWatch()
    while True:
        history.catch_up()
        state, now_s = history.state, time.monotonic()
        show(state)
        if state.finished and not state.requests:
            _let_processes_exit(state)
            return state.finished, state
        if state.paused and not state.requests and not (state.runners or has_live_holder(state)):
            return "paused", state
        if stall.is_due:
            history.catch_up(sure=True)
            if word := stall.look(history):
                return word, history.state
        if now_s >= deadline_s:
            return ("paused" if state.paused else "running"), state
        time.sleep(min(pause_s, deadline_s - now_s))
        nearby = state.local and (state.closing or now_s - began_s < 60)
        pause_s = min(1.5 * pause_s, LOCAL_POLL_S if nearby else state.settings.timing.poll_s)


def stop_local_run(output: str, say: Callable[[str], None]) -> tuple[str, State]:
    store = open_store(output)
    scheduler = scheduler_for(store.layout, History(store).state.workflow, "local")
    scheduler.cancel([row.scheduler_id for row in scheduler.queue() or ()])
    with contextlib.suppress(KeyboardInterrupt):
        while scheduler.queue():
            time.sleep(LOCAL_POLL_S)
    history = History(store)
    history.include_tails()
    if workflow_status(history) == "stalled":  # No runner had got far enough to record the pause.
        WorkflowClient(store, say).pause()
        history = History(store)
    return workflow_status(history), history.state


def _let_processes_exit(state: State) -> None:
    """So that a script may delete or move the folder as soon as we return."""
    deadline_s = time.monotonic() + EXIT_PATIENCE_S
    holder = state.lease.acquired if state.lease else None
    while (
        state.local
        and holder
        and holder.runner
        and not is_gone(holder.holder)
        and time.monotonic() < deadline_s
    ):
        time.sleep(0.005)
