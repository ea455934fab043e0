"""Options that several commands share. Values pass as typed; workflow/spec/options.py reads them."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _check_rate(context: click.Context, parameter: click.Parameter, rate: float | None) -> float | None:
    if rate is not None and not 0 <= rate < math.inf:
        raise click.BadParameter("the price of a node-hour is a number, 0 or more.")
    return rate


output_option = _together(
    click.option(
        "-o",
        "--output",
        default="output",
        envvar="WALKAWAY_OUTPUT",
        type=click.Path(),
        metavar="DIR",
        help="The workflow's output folder.  [default: $WALKAWAY_OUTPUT, or output]",
    )
)
format_option = _together(
    click.option(
        "--format",
        type=click.Choice(["table", "json", "csv"]),
        default="table",
        show_default=True,
        help="Print a table to read, or JSON or CSV for a program.",
    )
)
rate_option = _together(
    click.option(
        "--rate",
        type=float,
        metavar="PRICE",
        callback=_check_rate,
        help="The price of a node-hour, in any unit.",
    )
)
wait_option = _together(click.option("--wait", is_flag=True, help="Stay until the workflow ends."))

cluster_option = _together(
    click.option(
        "-M",
        "--cluster",
        metavar="NAME",
        help="The Slurm cluster to use, if the site has several.  [default: $SLURM_CLUSTERS]",
    )
)
allocation_options = _together(
    click.option("-A", "--account", help="The account to charge."),
    click.option("-p", "--partition", help="The partition to run in."),
    click.option(
        "-t",
        "--walltime",
        metavar="DURATION",
        help="The time limit of each allocation, such as 4:00:00 or 90m.",
    ),
    click.option("--qos", help="The Slurm QOS to use."),
    click.option("--cpus-per-node", metavar="N", help="Take this many CPUs of a node, not all of it."),
    click.option("--node-memory", metavar="SIZE", help="Take this much memory of a node: 512M or 8G."),
    click.option("--gres", help="Ask for these on each node, such as gpu:2."),
    click.option(
        "--nodes-per-allocation",
        metavar="N",
        help="Put N nodes in each allocation, for jobs that span nodes.  [default: 1]",
    ),
    click.option(
        "--sbatch",
        multiple=True,
        metavar="OPTION",
        help="Pass any other option to sbatch. You can repeat this.",
    ),
)
size_options = _together(
    click.option("--max-nodes", metavar="N", help="Use at most N nodes at once.  [default: 20]"),
    click.option(
        "--queue-ahead",
        metavar="N",
        help="In a long queue, order up to N more nodes to start as others end. 0 turns this off.",
    ),
    click.option("--jobs-per-node", metavar="N", help="Order a node for every N ready jobs."),
    click.option(
        "-j", "--slots", metavar="N", help="Fill N CPUs on each node.  [default: all that are granted]"
    ),
    click.option(
        "--max-materialize",
        metavar="N",
        help="Create a large workflow's jobs in parts, with at most N unfinished.",
    ),
    click.option(
        "--max-node-hours",
        metavar="H",
        help="Pause rather than spend over H node-hours. `none` means no limit.",
    ),
    click.option("--max-failures", metavar="N", help="Pause once N jobs have failed. `none` means no limit."),
    click.option("--max-running", metavar="N", help="Run at most N jobs at once. `none` means no limit."),
    click.option("--pool", multiple=True, metavar="NAME=N", help="Set the size of a pool that jobs use."),
    click.option(
        "--chain",
        metavar="N",
        help="Queue N generations of allocations now, for sites where compute nodes may not call sbatch.",
    ),
)
resize_options = _together(
    click.option(
        "--cpus", metavar="N", help="Reserve N CPUs for each job, or for each of its tasks.  [default: 1]"
    ),
    click.option("--memory", metavar="SIZE", help="Reserve this much memory for each job, such as 8G."),
    click.option(
        "--gpus", metavar="N", help="Reserve N GPUs for each job. A fraction such as 0.5 shares one."
    ),
    click.option("--estimate", metavar="DURATION", help="Expect each job to take this long, when planning."),
    click.option("--timeout", metavar="DURATION", help="Kill a job after this long."),
    click.option("--retries", metavar="N", help="Run a failed job again up to N times."),
)
job_options = _together(
    resize_options,
    click.option("--tasks", metavar="N", help="Give each job N MPI ranks, all on one node.  [default: 1]"),
    click.option("--pin/--no-pin", default=None, help="Bind each job to CPUs of its own."),
)
subset_options = _together(
    click.option(
        "--only", multiple=True, metavar="GLOB", help="Run only these jobs and those that they wait for."
    ),
    click.option("--limit", metavar="N", help="Run only the first N jobs."),
)
node_options = _together(
    click.option("--scratch", metavar="DIR", help="Make each job's scratch folder under DIR on the node."),
    click.option(
        "--monitor",
        metavar="MODE",
        help="Measure resource use: none, aggregation or periodic.  [default: aggregation]",
    ),
    click.option("--monitor-interval", metavar="DURATION", help="Measure this often.  [default: 10s]"),
    click.option(
        "--monitor-stats",
        multiple=True,
        metavar="LIST",
        help="Measure only these, out of cpu, memory, disk, network and process.",
    ),
    click.option(
        "--pack-output",
        is_flag=True,
        default=None,
        help="Keep the jobs' output in two files for each runner.",
    ),
    click.option(
        "--lease",
        metavar="DURATION",
        help="Replace a submitter that is silent for this long.  [default: 60s]",
    ),
    click.option("--poll", metavar="DURATION", help="Look for new events this often.  [default: 1s]"),
    click.option("--queue-poll", metavar="DURATION", help="Call squeue this often.  [default: 60s]"),
    click.option(
        "--idle", metavar="DURATION", help="Give a node back after it is idle for this long.  [default: 60s]"
    ),
)
selection_options = _together(
    click.argument("names", metavar="[JOB]...", nargs=-1),
    click.option("--failed", is_flag=True, help="Select the jobs that have failed."),
    click.option(
        "--outcome",
        "outcomes",
        multiple=True,
        metavar="X",
        help="Select the jobs whose last attempt had this outcome, such as timeout.",
    ),
    click.option("--where", metavar="SQL", help="Select jobs by a condition on the `jobs` view."),
)
notify_option = _together(
    click.option(
        "--notify", metavar="COMMAND", help="Run this shell command when the workflow ends or pauses."
    )
)
profile_option = _together(
    click.option("--profile", metavar="NAME", help="Take defaults from this profile of your config.toml.")
)
submit_options = _together(
    output_option,
    click.option("--local", is_flag=True, help="Run on this machine, and stay until the end."),
    click.option("--detach", is_flag=True, help="Leave a local run going, and return at once."),
    wait_option,
    click.option("--dry-run", is_flag=True, help="Print the plan and the first commands, and write nothing."),
    profile_option,
    notify_option,
    cluster_option,
    allocation_options,
    size_options,
    job_options,
    subset_options,
    node_options,
)

# The options under each heading of --help, in order. Those that are not named here come first.
_HEADINGS = {
    "Common options": "account walltime partition max-nodes local slots output profile dry-run wait notify",
    "What each job needs": "cpus memory gpus tasks estimate timeout retries",
    "Which jobs to run": "only limit",
    "Limits": "max-node-hours max-failures max-running pool max-materialize",
    "Allocations": "cluster qos cpus-per-node node-memory gres nodes-per-allocation jobs-per-node "
    "queue-ahead chain sbatch",
    "On the node": "scratch pin pack-output monitor monitor-interval monitor-stats",
    "Timing": "lease poll queue-poll idle",
    "Other options": "detach help",
}


class CommandWithHeadings(click.Command):
    """A command with so many options that its --help groups them."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        rows = {each.opts[-1].lstrip("-"): row for each in options if (row := each.get_help_record(ctx))}
        sections = {
            heading: [rows.pop(name) for name in names.split() if name in rows]
            for heading, names in _HEADINGS.items()
        }
        for heading, section in ({"Options": list(rows.values())} | sections).items():
            if section:
                with formatter.section(heading):
                    formatter.write_dl(section)
