"""`submit` and `wait`."""

from typing import Any

import click

from walkaway.cli import options as opt
from walkaway.cli.lazy import examples


@click.command(
    cls=opt.CommandWithHeadings,
    epilog=examples(
        "walkaway submit jobs.txt -A proj -t 4:00:00",
        "walkaway submit study.toml --max-nodes 50 --max-node-hours 2000",
        "walkaway submit study.toml --local --limit 3 -o trial",
        "walkaway submit study.toml --profile gpu --dry-run",
    ),
)
@click.argument("file", type=click.Path(allow_dash=True))
@opt.submit_options
def submit(
    file: str, output: str, local: bool, detach: bool, wait: bool, dry_run: bool, **given: Any
) -> None:
    """Check a workflow and start it.

    FILE has one shell command a line, or is a TOML or JSON workflow, or a JADE config. With -, commands
    come from standard input. On Slurm this returns at once, and you can log out.
    """
    from walkaway.cli.commands.starting import start_workflow
    from walkaway.workflow.read.files import read_workflow
    from walkaway.workflow.spec.options import Options

    start_workflow(
        read_workflow(file, local=local),
        Options.of(**given),
        output,
        local=local or None,
        detach=detach,
        wait=wait,
        dry_run=dry_run,
    )


@click.command(epilog=examples("walkaway wait && python analyse.py", "walkaway wait --timeout 2h"))
@opt.output_option
@click.option("--timeout", metavar="DURATION", help="Give up after this long: 90s, 20m or 1h30m.")
def wait(output: str, timeout: str | None) -> None:
    """Block until the workflow ends.

    Exits with 0 if every job succeeded, 1 if some failed or were canceled, and 3 if it paused or stalled or
    the time ran out.
    """
    from walkaway.cli.progress import wait_in_terminal
    from walkaway.common.values import to_seconds

    timeout_s = None if timeout is None else to_seconds(timeout, "--timeout", zero=True)
    raise SystemExit(wait_in_terminal(output, timeout_s))
