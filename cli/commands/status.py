"""`status`."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
import msgspec

from walkaway.cli.commands.damaged import show_partial
from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option
from walkaway.cli.output import Line, explanation_lines, print_json, print_lines, print_rows, to_rich
from walkaway.common.errors import DamageError
from walkaway.common.units import counted, format_duration, parse_duration
from walkaway.reports.causes import describe_ending, describe_exit
from walkaway.reports.damage import check_unfinished_jobs
from walkaway.reports.status import status_of
from walkaway.reports.why.advice import Explanation
from walkaway.reports.workflow_view import WorkflowView, read

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

ALLOCATIONS_NAMED = 4
BAR_CELLS_MAX = 60
PLAIN_REPEAT_S = 60.0

_STYLES = {
    "succeeded": "green", "failed": "red", "canceled": "yellow", "running": "cyan", "assigned": "blue",
    "paused": "yellow", "stalled": "red", "damaged": "red",
}  # fmt: skip
_ENDED = ("succeeded", "failed", "canceled")
_UNFINISHED = ("running", "assigned", "ready", "blocked", "unmaterialized")
_CSV_KEYS = ("position", "elapsed_seconds", "jobs_per_second", "seconds_left", "runners", "slots")

Status = dict[str, Any]


@click.command(
    epilog=examples("walkaway status", "walkaway status --watch", "walkaway status --format json | jq .jobs")
)
@output_option
@format_option
@click.option("-w", "--watch", is_flag=True, help="Keep refreshing until the workflow ends.")
@click.option(
    "--interval",
    default="2s",
    metavar="DURATION",
    show_default=True,
    help="With --watch, refresh this often.",
)
def status(output: str, format: str, watch: bool, interval: str) -> None:
    """Show progress, time left, allocations and the latest failures, and what you must do, if anything.

    With --watch, each refresh prints one line of JSON or one row of CSV.
    """

    interval_s = max(parse_duration(interval, bare_unit_s=1), 0.1)

    def show(reports: Iterator[Status]) -> None:
        if format == "table" and sys.stdout.isatty():
            _show_in_terminal(reports, watch)
        else:
            _show_plainly(_without_repeats(reports), format, watch)

    try:
        show(_watch(output, interval_s) if watch else iter([_checked_status(read(output))]))
    except DamageError as error:
        show_partial(output, error, lambda view: show(iter([status_of(view)])))
    except KeyboardInterrupt:
        if not watch:
            raise


def _checked_status(view: WorkflowView) -> Status:
    check_unfinished_jobs(view)
    return status_of(view)


def _watch(output: str, interval_s: float) -> Iterator[Status]:
    from walkaway.reports.following import follow

    for view in follow(output, interval_s=interval_s):
        report = status_of(view)
        if report["state"] in ("stalled", "paused"):  # The cause may be a file that the fold does not read.
            check_unfinished_jobs(view)
        yield report
        if view.state.finished and not view.state.requests:
            return


def _without_repeats(reports: Iterator[Status]) -> Iterator[Status]:
    """A log file should not fill with repeats."""
    last, due_s = None, 0.0
    for report in reports:
        places = [(row["slurm_id"], row["state"], row["reason"]) for row in report["allocations"]]
        summary = (report["state"], report["jobs"], report["notices"], report["submitter"], places)
        if summary != last or time.monotonic() >= due_s:
            last, due_s = summary, time.monotonic() + PLAIN_REPEAT_S
            yield report
            sys.stdout.flush()


def _show_plainly(reports: Iterator[Status], format: str, watch: bool) -> None:
    if format == "csv":
        print_rows(map(_csv_row, reports), format)
        return
    for index, report in enumerate(reports):
        if format == "json":
            print_json(report, one_line=watch)
        else:
            if index:
                print()
            print_lines([*_status_lines(report), *_advice(report)])


def _csv_row(report: Status) -> dict[str, Any]:
    states = Counter(row["state"] for row in report["allocations"])
    return {
        "name": report["name"],
        "state": report["state"],
        **report["jobs"],
        **{key: report[key] for key in _CSV_KEYS},
        "allocations_running": states["running"],
        "allocations_pending": states["pending"],
        "notice": " ".join(notice["text"] for notice in report["notices"]),
    }


def _show_in_terminal(reports: Iterator[Status], watch: bool) -> None:
    from rich.console import Console
    from rich.live import Live

    console = Console(highlight=False)
    report = next(reports)
    try:
        if watch:
            with Live(_screen(console, report), console=console, auto_refresh=False, screen=True) as live:
                live.refresh()
                for report in reports:
                    live.update(_screen(console, report), refresh=True)
    finally:
        # The last report stays behind, with its commands on unbroken lines, fit for pasting.
        console.print(_screen(console, report, advice=False))
        print_lines(_advice(report))


def _screen(console: "Console", report: Status, *, advice: bool = True) -> "RenderableType":
    from rich.console import Group

    title, *details = _status_lines(report)
    lines = [title, _bar(report["jobs"], min(console.width - 18, BAR_CELLS_MAX)), *details]
    wrapped = [to_rich(line) for line in _advice(report)] if advice else []
    # In a low window, what the user must do matters more than the last facts.
    room = console.height - sum(len(text.wrap(console, console.width)) for text in wrapped)
    return Group(*(to_rich(line, crop=True) for line in lines[: max(room, 3) if advice else None]), *wrapped)


def _bar(jobs: dict[str, int], cells: int) -> Line:
    line, count, filled = [_label("")], 0, 0
    for name in (*_ENDED, "running"):
        count += jobs[name]
        # One failure in a million still gets a cell.
        width = max(cells * count // max(jobs["total"], 1) - filled, 1) if jobs[name] else 0
        line.append((("▒" if name == "running" else "█") * width, _STYLES[name]))
        filled += width
    return [*line, ("░" * (cells - filled), "bright_black")]


def _label(text: str) -> tuple[str, str]:
    return f"{text:<13}", "dim"


def _section(label: str, lines: list[Line]) -> list[Line]:
    return [[_label("" if index else label), *line] for index, line in enumerate(lines)]


def _status_lines(report: Status) -> list[Line]:
    state, jobs = report["state"], report["jobs"]
    verb = {"succeeded": " ", "failed": " ", "canceled": " was "}.get(state, " is ")
    lines: list[Line] = [[(report["name"], "bold"), (verb, ""), (state, f"bold {_STYLES[state]}")]]
    lines += _section("Jobs", _job_lines(jobs))
    lines += _section("Time", [[(_describe_time(report), "")]])
    if state == "running" or (state == "paused" and report["runners"]):
        lines += _section("Runners", [[(_describe_runners(report), "")]])
    if report["backend"] != "local":
        lines += _section("Allocations", _allocation_lines(report["allocations"]))
    if report["excluded_hosts"]:
        lines += _section("Excluded", [[(", ".join(report["excluded_hosts"]), "yellow")]])
    lines += _section("Failed hooks", [_hook_line(hook) for hook in report["failed_hooks"]])
    return lines + _section("Failures", _failure_lines(report["latest_failures"], jobs["failed"]))


def _job_lines(jobs: dict[str, int]) -> list[Line]:
    done = sum(jobs[name] for name in _ENDED)
    progress = f"{done:,} of {counted(jobs['total'], 'job')} ended ({100 * done // max(jobs['total'], 1)}%)"
    first = [(f"{progress}: " if done else progress, ""), *_counts(jobs, _ENDED)]
    second = _counts(jobs, _UNFINISHED)
    return [first, second] if second else [first]


def _counts(jobs: dict[str, int], names: tuple[str, ...]) -> Line:
    line: Line = []
    for name in names:
        if jobs[name]:
            line += [(", ", ""), (f"{jobs[name]:,} {name}", _STYLES.get(name, ""))]
    return line[1:]


def _describe_time(report: Status) -> str:
    parts = [f"{format_duration(report['elapsed_seconds'])} elapsed"]
    if rate := report["jobs_per_second"]:
        units = ((1, "a second"), (60, "a minute"), (3600, "an hour"))
        factor, unit = next((each for each in units if rate * each[0] >= 1), units[-1])
        decimals = 1 if rate * factor < 10 else 0
        parts.append(f"{rate * factor:,.{decimals}f} jobs {unit}")
    if report["seconds_left"] is not None:
        parts.append(f"about {format_duration(report['seconds_left'])} left")
    return ", ".join(parts)


def _describe_runners(report: Status) -> str:
    runners = (
        f"{report['runners']:,} with {counted(report['slots'], 'slot')}" if report["runners"] else "none"
    )
    if not report["submitter_alive"]:
        return (
            f"{runners}; no submitter" if report["runners"] else "none; the next runner will be the submitter"
        )
    holder = report["submitter"]
    hook = f", running {report['hook_running']}" if report["hook_running"] else ""
    return f"{runners}; submitter on {holder['host']} (pid {holder['pid']}, epoch {holder['epoch']}){hook}"


def _allocation_lines(rows: list[dict[str, Any]]) -> list[Line]:
    """Those in the same situation share a line, so that 200 nodes take no more room than two."""
    alike: dict[tuple[str, str, str], list[str]] = {}
    for row in sorted(rows, key=lambda row: (row["state"] != "running", row["standby"])):
        waits = row["standby"] and row["state"] == "pending" and row["reason"] in (None, "Dependency")
        state, reason = ("standby", "") if waits else (row["state"], row["reason"] or "")
        alike.setdefault((state, reason, row["group_name"] or "default"), []).append(row["slurm_id"] or "")
    lines = []
    for (state, reason, group), ids in alike.items():
        line = [(f"{len(ids):,} {state}", _STYLES.get(state, ""))]
        if group != "default":
            line.append((f" in {group}", ""))
        if reason:
            line.append((f": {reason}", "yellow"))
        named = ", ".join(filter(None, ids[:ALLOCATIONS_NAMED]))
        if len(ids) > ALLOCATIONS_NAMED:
            named += ", ..."
        if named:
            line.append((f" ({named})", "dim"))
        lines.append(line)
    return lines


def _hook_line(hook: dict[str, Any]) -> Line:
    times = f" on {hook['count']} runners" if hook["count"] > 1 else ""
    words = f"{times}  {describe_exit(hook['exit_code'])}  {hook['message'] or ''}"
    return [(hook["hook"], "red"), (words, "")]


def _failure_lines(failures: list[dict[str, Any]], failed: int) -> list[Line]:
    width = min(max((len(each["name"]) for each in failures), default=0), 30)
    lines = [
        [
            (each["name"].ljust(width), "red"),
            (f"  {describe_ending(each['outcome'], each['exit_code'])}" if each["outcome"] else "", ""),
            (f"  {each['message'] or ''}", "dim"),
        ]
        for each in failures
    ]
    if failed > len(lines):
        lines.append([(f"and {failed - len(lines):,} more", "dim")])
    return lines


def _advice(report: Status) -> list[Line]:
    explanations = msgspec.convert(report["notices"], list[Explanation])
    return [line for explanation in explanations for line in ([], *explanation_lines(explanation))]
