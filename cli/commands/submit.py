"""`submit` and `wait`."""

from typing import Any

import click

from walkaway.cli import options as opt
from walkaway.cli.lazy import examples
from walkaway.cli.output import say
from walkaway.common.control_chars import escape_control_chars


@click.command(
    epilog=examples(
        "walkaway submit jobs.txt -A proj -t 4:00:00",
        "walkaway submit study.toml --max-nodes 50 --max-node-hours 2000",
        "walkaway submit study.toml --local --limit 3 -o trial",
        "ls *.dat | sed 's/^/gzip /' | walkaway submit - --local",
    )
)
@click.argument("file", type=click.Path(allow_dash=True))
@opt.output_option
@click.option("--local", is_flag=True, help="Run on this machine, and stay until the end.")
@click.option("--detach", is_flag=True, help="Leave a local run going, and return at once.")
@opt.wait_option
@click.option("--dry-run", is_flag=True, help="Print the plan and the batch scripts, and write nothing.")
@opt.allocation_options
@opt.size_options
@opt.job_options
@opt.subset_options
@opt.node_options
def submit(
    file: str, output: str, local: bool, detach: bool, wait: bool, dry_run: bool, **given: Any
) -> None:
    """Check a workflow and start it.

    FILE has one shell command a line, or is a TOML or JSON workflow, or a JADE config. With -, commands
    come from standard input. On Slurm this returns at once, and you can log out.
    """
    from walkaway.api.plan_text import batch_scripts, describe, submitted_message
    from walkaway.api.submission import launch, prepare, was_created
    from walkaway.api.waiting import stop_local_run
    from walkaway.cli.progress import wait_in_terminal
    from walkaway.reports.summary import output_flag
    from walkaway.workflow.read.files import read_workflow
    from walkaway.workflow.spec.options import Options

    if detach and wait:
        raise click.UsageError("--detach leaves and --wait stays. Pass one of them.")
    submission = prepare(read_workflow(file, local=local), Options.of(**given), output, local=local or None)
    for warning in submission.warnings:
        say(f"Warning: {warning}")
    if dry_run:
        print(escape_control_chars(describe(submission)) + "\n" + batch_scripts(submission), end="")
        return
    say(describe(submission))
    owns_runner = submission.settings.backend == "local" and not detach
    try:
        state = launch(submission, say)
    except KeyboardInterrupt as interrupt:
        if not was_created(submission):
            interrupt.add_note("Nothing was submitted.")
            raise
        if owns_runner:
            stop_local_run(output, say)
        flag = output_flag(output)
        say(f"\nInterrupted. The workflow was already recorded. `walkaway resume{flag}` carries on.")
        raise SystemExit(3) from None
    message = submitted_message(state, output)
    del submission, state
    if wait or owns_runner:
        raise SystemExit(wait_in_terminal(output, owns_runner=owns_runner))
    say(message)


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
