"""`stats` and `stats collect`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from walkaway.cli.lazy import examples
from walkaway.cli.options import format_option, output_option
from walkaway.cli.output import print_rows, say
from walkaway.common import progress
from walkaway.common.errors import InputError

if TYPE_CHECKING:
    from walkaway.reports.usage.collect import Watch
    from walkaway.reports.usage.series import Series

SAMPLES_NAME = "samples.csv"
PLOTS_NAME = "plots.html"
INTERVAL_MIN_S = 0.05  # CPU time comes in ticks of a hundredth of a second.


@click.group(
    invoke_without_command=True,
    epilog=examples("walkaway stats", "walkaway stats --by node --format csv", "walkaway stats collect"),
)
@output_option
@format_option
@click.option(
    "--by",
    type=click.Choice(["kind", "node", "metric"]),
    help="Print a row for each kind of job, node, or metric.  [default: kind; a table adds the nodes]",
)
@click.pass_context
def stats(context: click.Context, output: str, format: str, by: str | None) -> None:
    """Compare the resources used with those requested, and suggest what to ask for."""
    if context.invoked_subcommand:
        for name in ("output", "format", "by"):
            if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
                context.fail(f"--{name} before `collect` has no effect. Put its options after it.")
        return
    from walkaway.reports.plain_text import stats_text, table_text
    from walkaway.reports.usage import stats as usage
    from walkaway.reports.usage.formatting import metric_table
    from walkaway.reports.usage.totals import UsageTotals
    from walkaway.reports.workflow_view import read

    totals = UsageTotals(read(output))
    if by == "metric":
        rows = usage.metric_rows(totals)
        if format != "table":
            print_rows(rows, format, usage.METRIC_COLUMNS)
        else:
            print(table_text(metric_table(rows, "host")) if rows else "No node was measured.\n", end="")
    elif format == "table":
        kinds = usage.kind_rows(totals) if by != "node" else None
        print(stats_text(kinds, usage.node_rows(totals) if by != "kind" else None), end="")
    elif by == "node":
        print_rows(usage.node_rows(totals), format, usage.NODE_COLUMNS)
    else:
        print_rows(usage.kind_rows(totals), format, usage.KIND_COLUMNS)


@stats.command(
    short_help="Measure this machine or some processes, and plot them.",
    epilog=examples(
        "walkaway stats collect --duration 10m",
        "walkaway stats collect --name julia --name postgres --interval 5s",
        "./simulate & walkaway stats collect --pid $! -o simulate-stats",
    ),
)
@click.option(
    "-o",
    "--output",
    default="stats",
    show_default=True,
    type=click.Path(file_okay=False),
    metavar="DIR",
    help=f"The folder for {SAMPLES_NAME} and {PLOTS_NAME}.",
)
@click.option(
    "--pid",
    "pids",
    multiple=True,
    type=click.IntRange(1, 2**22),
    metavar="ID",
    help="Measure this process. You can repeat this.",
)
@click.option(
    "--name", "names", multiple=True, help="Measure all processes of this name. You can repeat this."
)
@click.option(
    "--children/--no-children", default=True, show_default=True, help="Include their child processes."
)
@click.option(
    "--stats",
    "wanted",
    multiple=True,
    metavar="LIST",
    help="Measure the machine's cpu, memory, disk or network.  [default: all, unless processes are watched]",
)
@click.option(
    "--interval", default="1s", show_default=True, metavar="DURATION", help="Take a sample this often."
)
@click.option(
    "--duration",
    metavar="DURATION",
    help="Stop after this long.  [default: until Ctrl-C, or until every --pid ends]",
)
@click.option("--force", is_flag=True, help="Replace an earlier collection.")
@format_option
def collect(
    output: str,
    pids: tuple[int, ...],
    names: tuple[str, ...],
    children: bool,
    wanted: tuple[str, ...],
    interval: str,
    duration: str | None,
    force: bool,
    format: str,
) -> None:
    """Measure this machine, or some of its processes, with no workflow. Bare numbers are seconds."""
    from walkaway.common.values import to_seconds
    from walkaway.reports.plain_text import table_text
    from walkaway.reports.usage.collect import SUMMARY_COLUMNS, Watch, summary_rows
    from walkaway.reports.usage.formatting import metric_table

    watch = Watch(
        _machine_stats(wanted, by_default=not (pids or names)),
        pids,
        names,
        children,
        to_seconds(interval, "--interval", bare_unit_s=1),
        None if duration is None else to_seconds(duration, "--duration", bare_unit_s=1),
    )
    if watch.interval_s < INTERVAL_MIN_S:
        raise InputError(f"--interval must be at least {INTERVAL_MIN_S}s.")
    rows = list(summary_rows(_collect_into(output, watch, force=force)))
    if format == "table":
        print(table_text(metric_table(rows, "subject")), end="")
    else:
        print_rows(rows, format, SUMMARY_COLUMNS)


def _machine_stats(wanted: Sequence[str], *, by_default: bool) -> tuple[str, ...]:
    from walkaway.machine.samplers import MACHINE_STATS

    words = tuple(word for text in wanted for word in text.lower().replace(",", " ").split())
    for word in words:
        if word not in MACHINE_STATS:
            raise InputError(f"--stats: {word!r} is not one of {', '.join(MACHINE_STATS)}.")
    return words or (MACHINE_STATS if by_default else ())


def _collect_into(folder: str, watch: "Watch", *, force: bool = False) -> "dict[str, Series]":
    """Samples reach the disk as they are taken. Ctrl-C, SIGTERM and SIGHUP end it as its duration would."""
    import csv
    import signal
    import threading
    from datetime import UTC, datetime

    from walkaway.common.atomic_file import replace_file
    from walkaway.reports.html.page import collection_page
    from walkaway.reports.usage.collect import collect as run_monitor

    watch.check()
    progress.finish()
    samples_path, plots_path = os.path.join(folder, SAMPLES_NAME), os.path.join(folder, PLOTS_NAME)
    if not force and (taken := next(filter(os.path.lexists, (samples_path, plots_path)), None)):
        raise InputError(f"{taken} exists. Choose another folder with -o, or replace it with --force.")
    os.makedirs(folder, exist_ok=True)
    stop = threading.Event()
    stop_signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        stop_signals.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, lambda *_: stop.set()) for number in stop_signals}
    try:
        with open(samples_path, "w", newline="", encoding="utf-8", errors="replace") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(("time", "subject", "metric", "value"))

            def record(time: float, subject: str, values: dict[str, float]) -> None:
                moment = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
                writer.writerows((moment, subject, *measured) for measured in values.items())
                file.flush()

            say(f"Measuring every {watch.interval_s:g} s into {samples_path}. Ctrl-C ends it.")
            collected = run_monitor(watch, stop, record)
        replace_file(plots_path, collection_page(collected).encode(errors="replace"))
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    for subject, series in collected.items():
        if not series.samples:
            say(f"There is no sample of {subject}.")
    say(f"Wrote {plots_path}")
    return collected
