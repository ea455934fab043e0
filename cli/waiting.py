"""Following a workflow to its end."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

from walkaway.cli.output import say
from walkaway.cli.requests import Steward
from walkaway.eventstore.history import History
from walkaway.eventstore.state import FAILED, State
from walkaway.eventstore.store import open_store
from walkaway.reports.standing import StallWatch, has_live_holder, standing
from walkaway.reports.summary import output_flag, progress_line
from walkaway.runner.processes import is_gone
from walkaway.submitter.backends import scheduler_for

FIRST_POLL_S = 0.01
LOCAL_POLL_S = 0.05
LINE_EVERY_S = 30.0
EXIT_PATIENCE_S = 5.0
EXIT_CODES = {"succeeded": 0, "failed": 1, "canceled": 1}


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


def wait_in_terminal(output: str, timeout_s: float | None = None, *, owns_runner: bool = False) -> int:
    """Returns the exit code. With `owns_runner`, Ctrl-C stops the local run as well as the waiting."""
    try:
        with _progress() as show:
            word, state = follow(output, timeout_s, show)
    except KeyboardInterrupt:
        if not owns_runner:
            say("\nStopped waiting. The workflow goes on.")
            return 3
        say("\nStopping the jobs.")
        word, state = stop_local_run(output)
    say(f"{state.settings.name} {'is ' * (word not in EXIT_CODES)}{word}. {progress_line(state)}")
    if advice := _advice(word, state):
        say(advice.format(o=output_flag(output)))
    if state.paused and state.paused.detail:
        say(state.paused.detail)
    return EXIT_CODES.get(word, 3)


def stop_local_run(output: str) -> tuple[str, State]:
    store = open_store(output)
    scheduler = scheduler_for(store.layout, History(store).state.workflow, "local")
    scheduler.cancel([row.slurm_id for row in scheduler.queue() or ()])
    with contextlib.suppress(KeyboardInterrupt):
        while scheduler.queue():
            time.sleep(LOCAL_POLL_S)
    history = History(store)
    history.include_tails()
    if standing(history) == "stalled":  # No runner had got far enough to record the pause.
        Steward(store, say).pause()
        history = History(store)
    return standing(history), history.state


def _advice(word: str, state: State) -> str | None:
    if word in ("paused", "stalled"):
        return "`walkaway why{o}` says why, and `walkaway resume{o}` carries on."
    if word == "failed" and state.counts[FAILED]:
        return "`walkaway errors{o}` groups the failures, and `walkaway resubmit{o}` runs them again."
    return None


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


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[State], None]]:
    if not sys.stderr.isatty():
        due_s = time.monotonic() + LINE_EVERY_S
        said = ""

        def print_line(state: State) -> None:
            nonlocal due_s, said
            if time.monotonic() >= due_s and progress_line(state) != said:
                due_s, said = time.monotonic() + LINE_EVERY_S, progress_line(state)
                say(said)

        yield print_line
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)

        def move_bar(state: State) -> None:
            total = len(state.codes)
            bar.update(
                task, description=progress_line(state), total=total, completed=total - state.unfinished
            )

        yield move_bar
