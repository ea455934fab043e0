"""`walkaway epilog`, for administrators. It never fails or hangs, since either would drain the node."""

import contextlib
import os

import click

from walkaway.admin.scratch import Cleanup, clean, within_time
from walkaway.common.units import parse_duration


def _say(text: str) -> None:
    # Unbuffered: Python would turn a failed flush at exit into an exit code.
    with contextlib.suppress(OSError):
        os.write(1, text.encode(errors="backslashreplace"))


class _EpilogCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if "SLURM_JOB_ID" not in os.environ:
                raise
            # One mistyped option must not drain the whole cluster.
            _say(f"removed nothing: {error.format_message()}\n")
            ctx.exit(0)


@click.command(cls=_EpilogCommand)
@click.option(
    "--root",
    "roots",
    required=True,
    multiple=True,
    metavar="DIR",
    help="The folder that holds scratch folders; {user} stands for the job's user. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option(
    "--node-local",
    is_flag=True,
    help="Each node has its own root, so array tasks on other nodes cannot be using a folder here.",
)
@click.option(
    "--timeout", default="60s", show_default=True, metavar="DURATION", help="Give up after this long."
)
@click.option("--squeue", metavar="PATH", help="Where squeue is, if not in a usual place.")
@click.option("-o", "--output", hidden=True, expose_value=False)
def epilog(roots: tuple[str, ...], dry_run: bool, node_local: bool, timeout: str, squeue: str | None) -> None:
    """Remove the ended Slurm job's scratch folders.

    Run it from Slurm's Epilog. It removes the folders named JOB, JOB_TASK and ARRAYJOB_TASK of that
    job alone, follows no symbolic link, crosses no mount, and exits 0 whatever happens.

    \b
    Examples:
      walkaway epilog --root '/work/{user}'
      SLURM_JOB_ID=1234 SLURM_JOB_USER=ann walkaway epilog --root '/work/{user}' --dry-run
    """
    cleanup = Cleanup(roots, dry_run, node_local, squeue)
    try:
        timeout_s = parse_duration(timeout, bare_unit_s=1)
        _say(within_time(lambda tell: clean(cleanup, os.environ, tell), timeout_s))
    except Exception as error:
        _say(f"removed nothing: {error}\n")
