"""Waiting in a terminal: a progress bar, Ctrl-C, and the final message and exit code."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from walkaway.api.waiting import follow_to_end, stop_local_run
from walkaway.cli.output import say
from walkaway.eventstore.fold.state import FAILED, State
from walkaway.reports.summary import output_flag, progress_line

LINE_EVERY_S = 30.0
EXIT_CODES = {"succeeded": 0, "failed": 1, "canceled": 1}


def wait_in_terminal(output: str, timeout_s: float | None = None, *, owns_runner: bool = False) -> int:
    """Returns the exit code. With `owns_runner`, Ctrl-C stops the local run as well as the waiting."""
    try:
        with _progress() as show:
            status, state = follow_to_end(output, timeout_s, show)
    except KeyboardInterrupt:
        if not owns_runner:
            say("\nStopped waiting. The workflow goes on.")
            return 3
        say("\nStopping the jobs.")
        status, state = stop_local_run(output, say)
    predicate = status if status in EXIT_CODES else f"is {status}"
    say(f"{state.settings.name} {predicate}. {progress_line(state)}")
    if advice := _advice(status, state):
        say(advice.format(o=output_flag(output)))
    if state.paused and state.paused.detail:
        say(state.paused.detail)
    return EXIT_CODES.get(status, 3)


def _advice(status: str, state: State) -> str | None:
    if status in ("paused", "stalled"):
        return "`walkaway why{o}` says why, and `walkaway resume{o}` carries on."
    if status == "failed" and state.counts[FAILED]:
        return "`walkaway errors{o}` groups the failures, and `walkaway resubmit{o}` runs them again."
    return None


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
            total = state.total
            bar.update(
                task, description=progress_line(state), total=total, completed=total - state.unfinished
            )

        yield move_bar
