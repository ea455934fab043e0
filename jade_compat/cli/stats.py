"""The `stats` commands."""

import datetime
import json
import math
import os
import shlex

import click

from walkaway.common.errors import InputError
from walkaway.jade.cli.common import examples, output_option, verbose_option
from walkaway.jade.events import EventsSummary
from walkaway.jade.tables import format_bytes, printable
from walkaway.jade.viewers import VIEWERS, StatsViewerBase, describe_stats

human_option = click.option("--human-readable/--no-human-readable", default=True, help="With units, or bare.")


def _viewers(names: tuple[str, ...]) -> list[type[StatsViewerBase]]:
    known = {name: viewer for viewer in VIEWERS for name in (viewer.kind.short, viewer.kind.title.lower())}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"There is no statistic {unknown[0]!r}. Choose from cpu, disk, mem, net and proc.")
    return list(dict.fromkeys(known[name] for name in names)) or list(VIEWERS)


@click.command(epilog=examples("stats show", "stats show cpu mem --summary-only"))
@click.argument("stats", nargs=-1)
@output_option
@click.option("-s", "--summary-only", is_flag=True, help="Leave out the single samples.")
@click.option("-j", "--json-summary", is_flag=True, help="Print the summary as JSON.")
@verbose_option
def show(stats: tuple[str, ...], output: str, summary_only: bool, json_summary: bool) -> None:
    """Print statistics as tables. STATS are any of cpu, disk, mem, net and proc."""
    viewers, events = _viewers(stats), EventsSummary(output)
    if json_summary:
        click.echo(
            json.dumps([item for each in viewers for item in each(events).get_stats_summary()], indent=2)
        )
    else:
        click.echo(describe_stats(events, viewers, every_sample=not summary_only))


@click.command(epilog=examples("stats plot", "stats plot cpu -o output"))
@click.argument("stats", nargs=-1)
@output_option
@verbose_option
def plot(stats: tuple[str, ...], output: str) -> None:
    """Draw periodic samples as HTML pages in the folder's stats/."""
    viewers, events = _viewers(stats), EventsSummary(output)
    paths = [path for each in viewers for path in each(events).plot_to_file(os.path.join(output, "stats"))]
    nothing = "There are no periodic samples to plot. Submit with -R periodic."
    click.echo("\n".join(printable(f"Wrote {path}") for path in paths) or nothing)


@click.command(epilog=examples("stats bytes-consumed -o output"))
@output_option
@human_option
def bytes_consumed(output: str, human_readable: bool) -> None:
    """Print the size of the output folder."""
    size = EventsSummary(output).get_bytes_consumed()
    click.echo(format_bytes(size) if human_readable else size)


@click.command(epilog=examples("stats exec-time -o output"))
@output_option
@human_option
def exec_time(output: str, human_readable: bool) -> None:
    """Print how long a complete run took, from the submission to the end of the last job."""
    seconds = EventsSummary(output).get_config_exec_time()
    click.echo(datetime.timedelta(seconds=seconds) if human_readable else seconds)


@click.command(epilog=examples("stats collect -d 600 --plots", "stats collect -P simulate --children"))
@click.option("-o", "--output", default="stats", show_default=True, help="The folder to write.")
@click.option("-f", "--force", is_flag=True, help="Empty the folder if it exists.")
@click.option("-d", "--duration", type=click.FloatRange(min=0), help="Stop after this many seconds.")
@click.option(
    "-i", "--interval", type=click.FloatRange(0.01, 86400), default=1, help="Seconds between samples."
)
@click.option("--plots/--no-plots", default=False, help="Draw the samples at the end.")
@click.option("--cpu/--no-cpu", default=True, help="Sample the CPUs.")
@click.option("--disk/--no-disk", default=True, help="Sample the disks.")
@click.option("--memory/--no-memory", default=True, help="Sample memory.")
@click.option("--network/--no-network", default=True, help="Sample the network.")
@click.option("-p", "--process-ids", "pids", type=int, multiple=True, help="Sample this process. May repeat.")
@click.option(
    "-P",
    "--process-ids-from-substrings",
    "substrings",
    multiple=True,
    help="Sample processes with this text in their command line. May repeat.",
)
@click.option("-u", "--process-ids-from-user", "user", help="Sample this user's processes.")
@click.option(
    "-r", "--refresh-process-IDs", "refresh", is_flag=True, help="Look for new processes each time."
)
@click.option("--children/--no-children", default=False, help="Count a process's children with it.")
@click.option("--recurse-children/--no-recurse-children", default=False, help="Count all its descendants.")
@click.pass_context
def collect(
    ctx: click.Context,
    /,
    output: str,
    duration: float | None,
    interval: float,
    pids: tuple[int, ...],
    substrings: tuple[str, ...],
    user: str | None,
    **flags: bool,
) -> None:
    """Sample this machine until the duration is over, Ctrl-C or SIGTERM."""
    from walkaway.jade import collection, runs

    if pids and (substrings or user):
        raise InputError("Choose processes either by id, with -p, or by -P and -u.")
    if math.isnan(interval + (duration or 0)):
        raise InputError("-i and -d take a number of seconds.")
    watchlist = collection.Watchlist(
        pids, substrings, user, flags["refresh"], flags["children"], flags["recurse_children"]
    )
    if absent := set(pids).difference(watchlist.find()):
        raise InputError(f"There is no process {min(absent)}. Check the id.")
    runs.check_output_is_free(output, flags["force"], [])
    runs.clear_output(output)
    click.echo(f"Sampling. `walkaway jade stats show -o {shlex.quote(output)}` prints the figures.")
    stats = [name for name in ("cpu", "disk", "memory", "network") if flags[name]]
    collection.collect(output, stats, watchlist, interval, math.inf if duration is None else duration)
    if flags["plots"]:
        ctx.invoke(plot, stats=(), output=output)
