"""What `submit`, `run` and `sbatch` do once they have a workflow."""

import click

from walkaway.api.plan_text import describe, dry_run_text, submitted_message
from walkaway.api.submission import launch, prepare, was_created
from walkaway.api.waiting import stop_local_run
from walkaway.cli.output import say
from walkaway.cli.progress import wait_in_terminal
from walkaway.reports.summary import output_flag
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec


def start_workflow(
    spec: WorkflowSpec,
    options: Options,
    output: str,
    *,
    local: bool | None = None,
    detach: bool = False,
    wait: bool = False,
    dry_run: bool = False,
    prints_folder: bool = False,
) -> None:
    """Adds the user's defaults, checks, and prints the plan or launches.

    If it stays, it exits as `wait` does. With `local` None, the options and this machine decide.
    """
    if detach and wait:
        raise click.UsageError("--detach returns at once, but --wait stays until the end. Pass one of them.")
    submission = prepare(spec, options, output, local=local)
    del spec  # It can be large, and this process may stay for days.
    for warning in submission.warnings:
        say(f"Warning: {warning}")
    if dry_run:
        print(dry_run_text(submission), end="")
        return
    say(describe(submission))
    owns_runner = not detach and (submission.settings.backend == "local" or submission.allocation is not None)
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
    if prints_folder:
        print(submission.output, flush=True)
    message = submitted_message(state, output)
    del submission, state
    if wait or owns_runner:
        raise SystemExit(wait_in_terminal(output, owns_runner=owns_runner))
    say(message)
