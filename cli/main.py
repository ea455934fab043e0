"""The `walkaway` command."""

import sys

import click

from walkaway.api.encoding import use_utf8
from walkaway.cli.lazy import CommandTable, LazyGroup, examples

COMMANDS: CommandTable = {
    "submit": ("walkaway.cli.commands.submit:submit", "Check a workflow and start it."),
    "run": ("walkaway.cli.commands.run:run", "Run a command for each argument, as GNU parallel does."),
    "sbatch": (
        "walkaway.cli.commands.sbatch:sbatch",
        "Run an unchanged array script, packed into few allocations.",
    ),
    "status": ("walkaway.cli.commands.status:status", "Show progress, allocations and time left."),
    "list": (
        "walkaway.cli.commands.listing:list_workflows",
        "Show your recent workflows and their progress.",
    ),
    "wait": ("walkaway.cli.commands.submit:wait", "Block until the workflow ends."),
    "results": ("walkaway.cli.commands.results:results", "List the jobs, with their outcomes and logs."),
    "logs": ("walkaway.cli.commands.logs:logs", "Print the output of a job, or of several."),
    "why": ("walkaway.cli.commands.explain:why", "Say why a job or the workflow waits or failed."),
    "errors": ("walkaway.cli.commands.explain:errors", "Group the failures by cause."),
    "add": ("walkaway.cli.commands.change:add", "Add jobs to a running or finished workflow."),
    "update": ("walkaway.cli.commands.change:update", "Make the workflow match its edited file."),
    "cancel": ("walkaway.cli.commands.change:cancel", "Cancel some jobs, or the whole workflow."),
    "pause": ("walkaway.cli.commands.change:pause", "Let running jobs finish, and start no more."),
    "resubmit": ("walkaway.cli.commands.change:resubmit", "Run jobs again, with those that depend on them."),
    "set": ("walkaway.cli.commands.change:set_options", "Change allocation options and limits."),
    "resume": ("walkaway.cli.commands.change:resume", "Restart a stalled or paused workflow."),
    "salvage": ("walkaway.cli.commands.salvage:salvage", "Save a damaged or full folder into a new one."),
    "worker": ("walkaway.cli.commands.worker:worker", "Join this machine to the workflow as a runner."),
    "replay": ("walkaway.cli.commands.replay:replay", "Rebuild the state from the events, or verify them."),
    "events": ("walkaway.cli.commands.events:events", "Query, follow, export or emit events."),
    "allocations": ("walkaway.cli.commands.allocations:allocations", "List the Slurm jobs."),
    "accounting": ("walkaway.cli.commands.accounting:accounting", "Show node-hours, charge and energy."),
    "stats": ("walkaway.cli.commands.stats:stats", "Compare the resources used with those requested."),
    "report": ("walkaway.cli.commands.report:report", "Write one self-contained HTML page."),
    "archive": ("walkaway.cli.commands.archive:archive", "Turn a finished workflow into one file."),
    "doctor": ("walkaway.cli.commands.doctor:doctor", "Test this filesystem and this Slurm."),
    "epilog": ("walkaway.cli.commands.epilog:epilog", "For administrators: remove an ended job's scratch."),
    "completion": ("walkaway.cli.commands.completion:completion", "Print the script for shell completion."),
    "jade": ("walkaway.jade.cli.main:jade", "JADE's own command line."),
}
READING_COMMANDS = (
    "status", "list", "results", "logs", "why", "errors", "replay", "events", "allocations", "accounting",
    "stats", "report",
)  # fmt: skip


@click.group(
    cls=LazyGroup,
    table=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        "walkaway submit jobs.txt -A proj -t 4:00:00",
        "walkaway run -A proj -t 4:00:00 'gzip {}' ::: *.dat",
        "walkaway status --watch",
        'walkaway events query "select state, count(*) from jobs group by 1"',
    ),
)
@click.version_option(package_name="walkaway", prog_name="walkaway")
@click.pass_context
def walkaway(context: click.Context) -> None:
    """Run thousands to millions of commands on a Slurm cluster, with no server and no babysitter."""
    if context.invoked_subcommand in READING_COMMANDS and sys.stderr.isatty():
        from walkaway.cli.slow_commands import showing_progress

        context.with_resource(showing_progress())


def main() -> None:
    use_utf8()
    walkaway(prog_name="walkaway")
