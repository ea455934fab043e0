"""`sbatch`."""

from typing import Any

import click

from walkaway.api.array_script import read_array_script
from walkaway.api.submission import refuse_if_in_use
from walkaway.cli import options as opt
from walkaway.cli.commands.starting import start_workflow
from walkaway.cli.lazy import examples
from walkaway.eventstore.log.store import open_store
from walkaway.reports.workflow_view import read
from walkaway.schedulers.slurm.array_script.directives import read_command_line
from walkaway.workflow.spec.options import Options

# Options of `submit` that sbatch has a word for, and those whose flag means something else to sbatch.
_LEFT_TO_SBATCH = (
    "account",
    "partition",
    "qos",
    "cluster",
    "cpus",
    "memory",
    "gpus",
    "tasks",
    "timeout",
    "wait",
)
_RENAMED = {"output": "--folder", "gres": "--node-gres"}


class SbatchCommand(opt.CommandWithHeadings):
    """Click sees only walkaway's own options. They are all long, so that every letter is left to sbatch."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params = [each for each in self.params if each.name not in _LEFT_TO_SBATCH]
        for each in self.params:
            long_flags = [flag for flag in each.opts if flag.startswith("--")]
            each.opts = [_RENAMED[each.name]] if each.name in _RENAMED else long_flags

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # Shell completion.
            return super().parse_args(ctx, args)
        own_options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        line = read_command_line(args, {flag: not each.is_flag for each in own_options for flag in each.opts})
        rest = super().parse_args(ctx, line.ours)
        ctx.obj = line
        return rest


@click.command(
    cls=SbatchCommand,
    options_metavar="[OPTIONS OF SBATCH] [OPTIONS] SCRIPT [ARG]...",
    epilog=examples(
        "walkaway sbatch job.sh",
        "walkaway sbatch --array=1-1000000%500 -t 10 --max-nodes 8 job.sh input.dat",
        "walkaway sbatch --local --limit 3 --folder trial job.sh",
    ),
)
@opt.submit_options
@click.pass_context
def sbatch(
    ctx: click.Context, /, output: str, local: bool, detach: bool, dry_run: bool, **given: Any
) -> None:
    """Run an unchanged array script, with its tasks packed into a few allocations.

    It reads #SBATCH lines, SBATCH_* variables and sbatch's options, which mean what they mean to sbatch:
    -o names a task's output file, and -t, -c and --mem describe one task. The options below are walkaway's.
    """
    options = Options.of(**given)
    refuse_if_in_use(open_store(output), "--folder")
    spec, task = read_array_script(ctx.obj, options, local=local)
    wait, dry_run = "wait" in task.directives, dry_run or "test-only" in task.directives
    try:
        start_workflow(
            spec,
            options,
            output,
            local=local,
            detach=detach,
            wait=wait,
            dry_run=dry_run,
            prints_folder="parsable" in task.directives,
        )
    except SystemExit as stop:
        if wait and stop.code == 1:
            raise SystemExit(_highest_exit_code(output)) from None
        raise


def _highest_exit_code(output: str) -> int:
    """As `sbatch --wait` gives it for an array."""
    sql = "select max(exit_code) from jobs where state = 'failed'"
    (code,) = read(output).tables.query(sql, lock=False).fetchall()[0]
    return max(code or 1, 1)
