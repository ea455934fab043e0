"""The `replay` command, which rebuilds a workflow's state from its events."""

import datetime
from collections.abc import Callable
from typing import Any

import click
from msgspec import structs

from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option
from walkaway.cli.output import print_json, print_rows, say
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.errors import InputError
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.reports.liveness import recorded_status, workflow_status
from walkaway.reports.replay import replayed
from walkaway.reports.selection import find_one_job
from walkaway.reports.summary import counts_line, summarize
from walkaway.reports.workflow_view import read


@click.command(
    epilog=examples(
        "walkaway replay --until 41",
        "walkaway replay --until '2026-03-01 02:30'",
        "walkaway replay --job sim-a-17",
        "walkaway replay --verify",
        "walkaway replay --sql",
    )
)
@output_option
@format_option
@click.option(
    "--until", metavar="N|TIME", help="Stop at this control commit, or at this time (UTC unless given)."
)
@click.option("--before", is_flag=True, help="With --until N, show the state just before that commit.")
@click.option("--job", metavar="NAME", help="List all that happened to this job.")
@click.option(
    "--verify", is_flag=True, help="Check the folder for damage, and its history against the guarantees."
)
@click.option(
    "--sql", is_flag=True, help="Rebuild the state with DuckDB alone, and say where the SQL script is."
)
def replay(
    output: str, format: str, until: str | None, before: bool, job: str | None, verify: bool, sql: bool
) -> None:
    """Rebuild the state from the events."""
    if verify and (until or job):
        raise click.UsageError("--verify checks the whole history, so it takes neither --until nor --job.")
    if sql and (until or job or verify):
        raise click.UsageError("--sql sums up the whole history, so it takes no --until, --job or --verify.")
    if before and not (until or "").isdecimal():
        raise click.UsageError("--before needs --until with the number of a control commit.")
    if verify:
        _verify(output, format)
    elif sql:
        _print_summary(_summary_by_sql(output), format)
    elif job is not None:
        position = None if until is None else _state_until(output, until, before).position
        _print_job_events(output, job, position, format)
    elif until is not None:
        state = _state_until(output, until, before)
        _print_summary(summarize(state, recorded_status(state)), format)
    else:
        history = replayed(output)
        _print_summary(summarize(history.state, workflow_status(history)), format)


def _summary_by_sql(output: str) -> dict[str, Any]:
    from walkaway.eventstore.sql.fold import FOLD_SCRIPT, summarize_folder

    say(f"Rebuilding the state with {FOLD_SCRIPT}")
    return summarize_folder(output)


def _state_until(output: str, until: str, before: bool) -> State:
    store = open_store(output)
    if not until.isdecimal() or int(until) <= before:
        return History(store, stop=_stop_at_time(until, before)).state
    last = int(until) - 1 if before else int(until)
    state = History(store, stop=lambda state, commit: commit.number > last, stop_after_cut=before).state
    if state.position < last:
        raise InputError(f"--until {until}: the last control commit is {state.position}.")
    return state


def _stop_at_time(until: str, before: bool) -> Callable[[State, Commit], bool]:
    try:
        time = datetime.datetime.fromisoformat(until)
    except ValueError:
        first = 2 if before else 1
        raise InputError(
            f"--until {until!r}: give a commit from {first} on, or a time such as '2026-03-01 02:30'."
        ) from None
    limit = (time if time.tzinfo else time.replace(tzinfo=datetime.UTC)).timestamp()
    return lambda state, commit: commit.header.time > limit


def _print_summary(summary: dict[str, Any], format: str) -> None:
    if format == "json":
        print_json(summary)
    elif format == "csv":
        print_rows([{"state": summary["state"], "position": summary["position"], **summary["jobs"]}], format)
    else:
        lines = ["{name}: {state} at commit {position}".format(**summary), counts_line(summary["jobs"])]
        if holder := summary["submitter"]:
            lines.append("submitter: epoch {epoch}, pid {pid} on {host}".format(**holder))
        print(escape_control_chars("\n".join(lines)))


def _print_job_events(output: str, name: str, until: int | None, format: str) -> None:
    from walkaway.reports.story import tell_story

    view = read(output)
    columns = ("position", "time", "event", "attempt", "runner", "detail")
    print_rows(tell_story(view, find_one_job(view, name), until), format, columns)


def _verify(output: str, format: str) -> None:
    from walkaway.reports.verify import verify

    checks = verify(open_store(output))
    print_rows(map(structs.asdict, checks), format)
    if not all(check.passed for check in checks):
        raise SystemExit(1)
