"""`replay`."""

import datetime
from collections.abc import Callable

import click
from msgspec import structs

from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option
from walkaway.cli.output import print_json, print_rows
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.errors import InputError
from walkaway.common.ranges import count_ids
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.reports.liveness import recorded_status, workflow_status
from walkaway.reports.selection import find_jobs
from walkaway.reports.summary import progress_line, summarize
from walkaway.reports.workflow_view import read


@click.command(
    epilog=examples(
        "walkaway replay --until 41",
        "walkaway replay --until '2026-03-01 02:30'",
        "walkaway replay --job sim-a-17",
        "walkaway replay --verify",
    )
)
@output_option
@format_option
@click.option(
    "--until", metavar="N|TIME", help="Stop at this control commit, or at this time (UTC unless given)."
)
@click.option("--before", is_flag=True, help="With --until N: the state from which decision N was taken.")
@click.option("--job", metavar="NAME", help="Tell this job's story.")
@click.option("--verify", is_flag=True, help="Check checksums, gaps, both folds and the promises.")
def replay(output: str, format: str, until: str | None, before: bool, job: str | None, verify: bool) -> None:
    """Rebuild the state from the events alone."""
    if verify and (until or job):
        raise click.UsageError("--verify checks the whole history, so it takes neither --until nor --job.")
    if before and not (until or "").isdecimal():
        raise click.UsageError("--before needs --until with the number of a control commit.")
    if verify:
        _verify(output, format)
        return
    if job is not None and until is None:
        _tell(output, job, None, format)
        return
    history = History(open_store(output), stop=_stop_rule(until, before), stop_after_cut=before)
    if until is not None and until.isdecimal() and history.state.position < int(until) - before:
        raise InputError(f"--until {until}: the last control commit is {history.state.position}.")
    if job is not None:
        _tell(output, job, history.state.position, format)
        return
    if until is None:
        history.include_tails()
    _show(
        history.state, workflow_status(history) if until is None else recorded_status(history.state), format
    )


def _stop_rule(until: str | None, before: bool) -> Callable[[State, Commit], bool]:
    if until is None:
        return lambda state, commit: False
    if until.isdecimal() and int(until) > before:
        return lambda state, commit: commit.number > int(until) - before
    try:
        time = datetime.datetime.fromisoformat(until)
    except ValueError:
        raise InputError(
            f"--until {until!r}: give a commit from {1 + before} on, or a time such as '2026-03-01 02:30'."
        ) from None
    limit = (time if time.tzinfo else time.replace(tzinfo=datetime.UTC)).timestamp()
    return lambda state, commit: commit.header.time > limit


def _show(state: State, word: str, format: str) -> None:
    summary = summarize(state, word)
    if format == "json":
        print_json(summary)
    elif format == "csv":
        print_rows([{"state": word, "position": state.position, **summary["jobs"]}], format)
    else:
        print(
            escape_control_chars(
                f"{state.settings.name}: {word} at commit {state.position}\n{progress_line(state)}"
            )
        )
        if holder := summary["submitter"]:
            print(escape_control_chars("submitter: epoch {epoch}, pid {pid} on {host}".format(**holder)))


def _tell(output: str, name: str, until: int | None, format: str) -> None:
    from walkaway.reports.story import tell_story

    reading = read(output)
    jobs = find_jobs(reading, name)
    if count_ids(jobs) > 1:
        raise InputError(f"--job {name!r} matches {count_ids(jobs):,} jobs. Name one.")
    columns = ("position", "time", "event", "attempt", "runner", "detail")
    print_rows(tell_story(reading, jobs[0][0], until), format, columns)


def _verify(output: str, format: str) -> None:
    from walkaway.reports.verify import verify

    checks = verify(open_store(output))
    print_rows(map(structs.asdict, checks), format)
    if not all(check.passed for check in checks):
        raise SystemExit(1)
