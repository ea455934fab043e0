"""`results` and `logs`."""

import codecs
import sys
from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import Any

import click

from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option, selection_options
from walkaway.cli.output import print_tuples, say
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.errors import InputError
from walkaway.common.units import counted
from walkaway.eventstore.fold.state import FAILED, RUNNING, STATE_NAMES, SUCCEEDED, State
from walkaway.eventstore.format.layout import Channel
from walkaway.eventstore.log.job_output import read_log
from walkaway.reports import following
from walkaway.reports.liveness import StallWatch
from walkaway.reports.results import COLUMNS, AttemptRow, attempts_of, find_one_job, result_tuples
from walkaway.reports.selection import Selection, select_jobs
from walkaway.reports.why.advice import relative_path, step
from walkaway.reports.workflow_view import WorkflowView, read

BLOCK_BYTES = 4 << 20


@click.command(
    epilog=examples(
        "walkaway results --failed",
        "walkaway results 'sim-a-*' --all-attempts",
        "walkaway results --where 'attempts > 1' --format csv > retried.csv",
    )
)
@selection_options
@output_option
@format_option
@click.option("--all-attempts", is_flag=True, help="A row for each attempt that started.")
def results(output: str, format: str, all_attempts: bool, **selection: Any) -> None:
    """List the jobs, each with its last attempt.

    JSON and CSV have every column, with the paths of the job's, its runner's and Slurm's logs.
    """
    view = read(output)
    rows = result_tuples(view, select_jobs(view, Selection(**selection)), all_attempts)
    if format != "table":
        print_tuples(COLUMNS, rows, format)
        return
    columns = ["name", "outcome" if all_attempts else "state", "exit_code", "attempt", "seconds", "host"]
    if not view.state.local:
        columns.append("slurm_id")
    print_tuples([*columns, "log"], _compact(view, rows, columns, all_attempts), format)


def _compact(
    view: WorkflowView, rows: Iterator[tuple[Any, ...]], columns: list[str], all_attempts: bool
) -> Iterator[list[Any]]:
    """The one log shown is the one to read first."""
    pick = itemgetter(*map(COLUMNS.index, columns))
    extras = itemgetter(*map(COLUMNS.index, ("state", "outcome", "stdout", "stderr")))
    root = view.layout.root
    near_root = relative_path(root)
    for row in rows:
        cells, (state, outcome, stdout, stderr) = list(pick(row)), extras(row)
        if all_attempts:
            cells[1] = outcome or "running"
        elif outcome not in (None, state):
            cells[1] = f"{state} ({outcome})"
        log = (stdout or stderr) if outcome in (None, "succeeded") else (stderr or stdout)
        yield [*cells, log and near_root + log[len(root) :]]


@click.command(
    epilog=examples(
        "walkaway logs sim-a-7", "walkaway logs sim-a-7 --stderr --attempt 1", "walkaway logs post --follow"
    )
)
@click.argument("name", metavar="JOB")
@output_option
@click.option("--stderr", is_flag=True, help="Its stderr, not its stdout.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Which attempt.  [default: the last]")
@click.option("-f", "--follow", is_flag=True, help="Wait for it, and print what comes until it has ended.")
def logs(name: str, output: str, stderr: bool, attempt: int | None, follow: bool) -> None:
    """Print a job's output. A pipe or a file gets the very bytes; a terminal gets no control characters.

    Without --attempt, --follow goes on through retries until the job has ended for good.
    """
    channel: Channel = "err" if stderr else "out"
    views = following.follow(output)
    view = next(views) if follow else read(output)
    job = find_one_job(view, name)
    state, starts = view.state, view.state.starts(job)
    waits = follow and not _is_over(state, job)
    if attempt is not None and attempt > starts and not waits:
        raise InputError(f"Job {name!r} has no attempt {attempt}: it has made {counted(starts, 'attempt')}.")
    if waits:
        next_to_end = starts if state.job_states[job] == RUNNING else starts + 1
        try:
            _follow(chain([view], views), job, channel, attempt or next_to_end, only=attempt is not None)
        except KeyboardInterrupt:
            return
    elif not starts:
        why = step(view, "", "why", job=view.definitions.catalog.name_of(job)).command
        say(f"Job {name!r} has not started: it is {STATE_NAMES[state.job_states[job]]}. `{why}` says why.")
    else:
        _print_whole(view, attempts_of(view, job)[(attempt or starts) - 1], channel)


class _Copier:
    """Copies an attempt's output to ours, going on each time from where it stopped."""

    def __init__(self, view: WorkflowView, attempt: AttemptRow, channel: Channel) -> None:
        self._source = (view.layout, *attempt.log, channel)
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self.offset = 0

    def copy(self, *, final: bool) -> None:
        while data := read_log(*self._source, self.offset, BLOCK_BYTES):
            self.offset += len(data)
            self._write(data, final=False)
        self._write(b"", final=final)

    def _write(self, data: bytes, *, final: bool) -> None:
        if sys.stdout.isatty():
            # A progress bar redraws its line, which here becomes a line for each state.
            text = self._decoder.decode(data, final).replace("\r\n", "\n").replace("\r", "\n")
            sys.stdout.write(escape_control_chars(text))
        else:
            sys.stdout.buffer.write(data)
        sys.stdout.flush()


def _print_whole(view: WorkflowView, attempt: AttemptRow, channel: Channel) -> None:
    copier = _Copier(view, attempt, channel)
    copier.copy(final=True)
    recorded = attempt.stdout_bytes if channel == "out" else attempt.stderr_bytes
    if recorded and copier.offset < recorded:
        say(f"Warning: the job wrote {recorded:,} bytes here, and only {copier.offset:,} are on disk.")
    elif not copier.offset and channel == "out" and attempt.stderr_bytes and sys.stdout.isatty():
        say(f"It wrote nothing to stdout. --stderr shows {counted(attempt.stderr_bytes, 'byte')}.")


def _is_over(state: State, job: int) -> bool:
    """A failure that the submitter has not ruled on may yet be retried."""
    return state.job_states[job] >= SUCCEEDED and not (
        state.job_states[job] == FAILED and job in state.pending_failures
    )


def _follow(views: Iterator[WorkflowView], job: int, channel: Channel, number: int, *, only: bool) -> None:

    copier, stall, first = None, StallWatch(), number
    for view in views:
        state = view.state
        while state.starts(job) >= number:
            if copier is None:
                copier = _Copier(view, attempts_of(view, job)[number - 1], channel)
                if number > first:
                    say(f"--- attempt {number} ---")
            ended = state.starts(job) > number or state.job_states[job] != RUNNING
            copier.copy(final=ended)
            if not ended:
                break
            if only:
                return
            copier, number = None, number + 1
        if _is_over(state, job):
            return
        if stall.is_due and (status := stall.look(view.history)):
            say(f"The workflow is {status}. `{step(view, '', 'why').command}` says why.")
            raise SystemExit(3)
