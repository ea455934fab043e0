"""`logs`."""

import codecs
import contextlib
import sys
from collections.abc import Iterator
from functools import partial

import click

from walkaway.cli.lazy import examples
from walkaway.cli.options import output_option
from walkaway.cli.output import say
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges, count_ids, ids_in, to_ranges
from walkaway.common.units import counted
from walkaway.eventstore.fold.state import FAILED, RUNNING, STATE_NAMES, SUCCEEDED, State
from walkaway.eventstore.format.layout import Channel
from walkaway.eventstore.log.job_output import PackReader, read_log
from walkaway.reports import following
from walkaway.reports.liveness import StallWatch
from walkaway.reports.results import AttemptRow, attempts_of, last_attempts
from walkaway.reports.selection import find_jobs
from walkaway.reports.why.advice import step
from walkaway.reports.workflow_view import WorkflowView, read

BLOCK_BYTES = 4 << 20


@click.command(
    epilog=examples(
        "walkaway logs sim-a-7",
        "walkaway logs sim-a-7 --stderr --attempt 1",
        "walkaway logs post --follow",
        "walkaway logs 'sim-b-*'",
    )
)
@click.argument("name", metavar="JOB")
@output_option
@click.option("--stderr", is_flag=True, help="Print its stderr in place of its stdout.")
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="Print this attempt's output.  [default: the last]"
)
@click.option("-f", "--follow", is_flag=True, help="Wait for the job, and print its output as it comes.")
def logs(name: str, output: str, stderr: bool, attempt: int | None, follow: bool) -> None:
    """Print a job's output. A pipe or a file gets the exact bytes. A terminal shows control codes as text.

    Without --attempt, --follow goes on through retries until the job has ended for good. If JOB is a glob,
    the output of each job that matches is printed in turn, and its name goes to stderr.
    """
    channel: Channel = "err" if stderr else "out"
    views = following.follow(output)
    view = next(views) if follow else read(output)
    jobs = find_jobs(view, name)
    if count_ids(jobs) > 1:
        if follow:
            with contextlib.suppress(KeyboardInterrupt):
                _follow_many(view, views, jobs, channel, attempt)
        elif not _print_many(view, jobs, channel, attempt):
            say(f"None of the {count_ids(jobs):,} jobs that match has written to std{channel}.")
        return
    job = jobs[0][0]
    state, starts = view.state, view.state.starts(job)
    waits = follow and not _is_over(state, job)
    if attempt is not None and attempt > starts and not waits:
        raise InputError(f"Job {name!r} has no attempt {attempt}: it has made {counted(starts, 'attempt')}.")
    if waits:
        with contextlib.suppress(KeyboardInterrupt):
            _follow(view, views, job, channel, attempt)
    elif not starts:
        why = step(view, "", "why", job=view.definitions.catalog.name_of(job)).command
        say(f"Job {name!r} has not started: it is {STATE_NAMES[state.job_states[job]]}. `{why}` says why.")
    else:
        _print_whole(view, attempts_of(view, job)[(attempt or starts) - 1], channel)


class _Copier:
    """Copies an attempt's output to ours, going on each time from where it stopped."""

    def __init__(
        self, view: WorkflowView, attempt: AttemptRow, channel: Channel, packs: PackReader | None = None
    ) -> None:
        read_bytes = packs.read if packs else partial(read_log, view.layout)
        self._read = partial(read_bytes, *attempt.log, channel)
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self.offset = 0

    def copy(self, *, final: bool) -> None:
        while data := self._read(self.offset, BLOCK_BYTES):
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


def _recorded_bytes(attempt: AttemptRow, channel: Channel) -> int | None:
    return attempt.stdout_bytes if channel == "out" else attempt.stderr_bytes


def _print_whole(
    view: WorkflowView, attempt: AttemptRow, channel: Channel, packs: PackReader | None = None
) -> None:
    copier = _Copier(view, attempt, channel, packs)
    copier.copy(final=True)
    recorded = _recorded_bytes(attempt, channel)
    if recorded and copier.offset < recorded:
        say(f"Warning: the job wrote {recorded:,} bytes here, and only {copier.offset:,} are on disk.")
    elif not copier.offset and channel == "out" and attempt.stderr_bytes and sys.stdout.isatty():
        say(f"It wrote nothing to stdout. --stderr shows {counted(attempt.stderr_bytes, 'byte')}.")


def _say_name(view: WorkflowView, job: int) -> None:
    heading = f"==> {escape_control_chars(view.definitions.catalog.name_of(job), one_line=True)} <=="
    if sys.stdout.isatty():
        say(f"\n{heading}")
    elif not sys.stderr.isatty():  # A screen of names without their output would help nobody.
        say(heading)


def _print_many(view: WorkflowView, jobs: Ranges, channel: Channel, number: int | None) -> int:
    """Returns how many of the jobs had, or may have, output."""
    packs = PackReader(view.layout) if view.state.settings.pack_output else None
    printed = 0
    for attempt in last_attempts(view, jobs, number):
        if _recorded_bytes(attempt, channel) != 0:
            _say_name(view, attempt.job)
            _print_whole(view, attempt, channel, packs)
            printed += 1
    return printed


def _follow_many(
    view: WorkflowView, views: Iterator[WorkflowView], jobs: Ranges, channel: Channel, number: int | None
) -> None:
    """One job at a time, so that their lines never mix. Those that have ended meanwhile take one query."""
    ended: list[int] = []
    for job in ids_in(jobs):
        if _is_over(view.state, job):
            ended.append(job)
            continue
        _print_many(view, to_ranges(ended), channel, number)
        ended.clear()
        _say_name(view, job)
        view = _follow(view, views, job, channel, number)
    _print_many(view, to_ranges(ended), channel, number)


def _is_over(state: State, job: int) -> bool:
    """A failure that the submitter has not ruled on may yet be retried."""
    return state.job_states[job] >= SUCCEEDED and not (
        state.job_states[job] == FAILED and job in state.pending_failures
    )


def _follow(
    view: WorkflowView, later: Iterator[WorkflowView], job: int, channel: Channel, only: int | None
) -> WorkflowView:
    """Follows the attempt `only`, or else each from the next one to end. Returns the last view."""
    starts = view.state.starts(job)
    number = only or (starts if view.state.job_states[job] == RUNNING else starts + 1)
    copier, stall, first = None, StallWatch(), number
    while True:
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
                return view
            copier, number = None, number + 1
        if _is_over(state, job):
            return view
        if stall.is_due and (status := stall.look(view.history)):
            say(f"The workflow is {status}. `{step(view, '', 'why').command}` says why.")
            raise SystemExit(3)
        view = next(later)
