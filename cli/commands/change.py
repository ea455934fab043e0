"""The commands that change a workflow: `add`, `update`, `cancel`, `pause`, `resubmit`, `set` and `resume`."""

from typing import Any

import click

from walkaway.api.client import WorkflowClient
from walkaway.api.own_allocation import runs_here
from walkaway.api.plan_text import stay_advice
from walkaway.api.sender import is_own_job_or_hook
from walkaway.api.update_text import describe_resubmit, describe_update
from walkaway.cli import options as opt
from walkaway.cli.lazy import examples
from walkaway.cli.output import say
from walkaway.cli.progress import wait_in_terminal
from walkaway.common.units import counted
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.reports.selection import Selection
from walkaway.reports.summary import output_flag, progress_line
from walkaway.workflow.read.files import read_workflow
from walkaway.workflow.spec.options import Options


def _client(output: str) -> WorkflowClient:
    """From here to the end of the command, Ctrl-C says whether the change was recorded."""
    client = WorkflowClient(open_store(output), say)
    # Not `with_resource`, to which an older click passes no exception.
    click.get_current_context().call_on_close(client.note_interrupt)
    return client


def _finish(output: str, message: str, wait: bool) -> None:
    """Prints the message. Exits with 3 if a limit or a failure keeps the new work from starting."""
    say(message)
    state = History(open_store(output)).state
    if wait:
        raise SystemExit(wait_in_terminal(output, owns_runner=state.local or runs_here(state)))
    if runs_here(state) and not state.paused:
        say(stay_advice(output))
    if state.paused is not None:
        say(f"The workflow is paused. {state.paused.detail}".strip())
        say(f"`walkaway why{output_flag(output)}` says what to do.")
        if state.paused.cause != "requested" and not is_own_job_or_hook(state):
            raise SystemExit(3)


@click.command(epilog=examples("walkaway add more.txt", "echo 'python refine.py' | walkaway add -"))
@click.argument("file", type=click.Path(allow_dash=True))
@opt.output_option
@opt.job_options
@opt.subset_options
@opt.wait_option
def add(file: str, output: str, wait: bool, **given: Any) -> None:
    """Add jobs to a running or finished workflow. A job may call this too.

    They may wait for jobs that are already there.
    """
    count = _client(output).add(read_workflow(file), Options.of(**given))
    _finish(output, f"Added {counted(count, 'job')}.", wait)


_refresh_env_option = click.option(
    "--refresh-env",
    is_flag=True,
    help="Run jobs from now on in this shell's environment, not that of `submit`.",
)


@click.command(
    epilog=examples("walkaway update --dry-run", "walkaway update --wait", "walkaway update study-2.toml")
)
@click.argument("file", type=click.Path(allow_dash=True), required=False)
@opt.output_option
@click.option("--dry-run", is_flag=True, help="Say what would be done and why, and change nothing.")
@opt.wait_option
@_refresh_env_option
def update(file: str | None, output: str, dry_run: bool, wait: bool, refresh_env: bool) -> None:
    """Make the workflow match FILE, which by default is the one last given.

    New jobs are added. Jobs that have changed, are stale or have failed run again, with those that depend
    on them. Jobs that are gone from the file are removed. Nothing else runs.
    """
    client = _client(output)
    spec = None if file is None else read_workflow(file, local=History(open_store(output)).state.local)
    text = describe_update(client.update(spec, dry_run=dry_run, refresh_env=refresh_env))
    if dry_run:
        print(text)
    else:
        _finish(output, text, wait)


@click.command(
    epilog=examples("walkaway cancel", "walkaway cancel 'sim-b-*'", "walkaway cancel --where 'cpus > 8'")
)
@opt.selection_options
@opt.output_option
def cancel(output: str, **selection: Any) -> None:
    """Cancel some jobs, and those that need them to succeed. With no selection, the whole workflow."""
    client = _client(output)
    count = client.cancel(Selection(**selection))
    if not client.stopped_unrecorded:
        say(f"Canceled {counted(count, 'job')}.")


@click.command(epilog=examples("walkaway pause && walkaway wait"))
@opt.output_option
def pause(output: str) -> None:
    """Let running jobs finish, and start no more until `resume`."""
    state = _client(output).pause()
    say(f"{'Paused' if state.paused else 'Nothing is left to pause'}. {progress_line(state)}")


@click.command(
    epilog=examples(
        "walkaway resubmit",
        "walkaway resubmit --outcome timeout --timeout 2h",
        "walkaway resubmit 'sim-*' --failed --group bigmem --memory 200G",
    )
)
@opt.selection_options
@opt.output_option
@opt.resize_options
@click.option("--group", metavar="NAME", help="Move the jobs to this group.")
@click.option("--dry-run", is_flag=True, help="Say which jobs would run, and change nothing.")
@_refresh_env_option
@opt.wait_option
def resubmit(
    output: str,
    names: tuple[str, ...],
    failed: bool,
    outcomes: tuple[str, ...],
    where: str | None,
    group: str | None,
    dry_run: bool,
    refresh_env: bool,
    wait: bool,
    **given: Any,
) -> None:
    """Run jobs again, with those that depend on them. Earlier attempts keep their logs.

    With no selection, every job that failed or was canceled.
    """
    client, selection = _client(output), Selection(names, failed, outcomes, where)
    if dry_run:
        view, jobs, _ = client.plan_resubmit(selection, Options.of(**given), group)
        print(describe_resubmit(view, jobs))
        return
    count = client.resubmit(selection, Options.of(**given), group, refresh_env=refresh_env)
    _finish(
        output,
        f"Resubmitted {counted(count, 'job')}, and what depends on them." if count else "No job matches.",
        wait,
    )


@click.command(
    "set",
    cls=opt.CommandWithHeadings,
    epilog=examples("walkaway set --max-nodes 50", "walkaway set --group gpu -t 8:00:00"),
)
@opt.output_option
@click.option(
    "--group",
    metavar="NAME",
    help="Change only this group.  [default: the default group and those that inherit from it]",
)
@opt.allocation_options
@opt.size_options
@opt.notify_option
@click.option(
    "--relocate",
    is_flag=False,
    flag_value="",
    metavar="[FOLDER]",
    help="After a move or a copy of the project: run the jobs in the new place, or in FOLDER.",
)
def set_options(output: str, group: str | None, relocate: str | None, **given: Any) -> None:
    """Change allocation options and limits. It lifts a pause that a limit or a refusal caused.

    Pending allocations are ordered again with the new options. Running ones keep theirs.
    """
    client, options = _client(output), Options.of(**given)
    if relocate is not None:
        message = f"Jobs now run in {client.relocate(relocate or None).settings.cwd}."
    if relocate is None or options != Options():
        client.set(options, group)
        message = "The settings are changed."
    _finish(output, message, wait=False)


@click.command(epilog=examples("walkaway resume", "walkaway resume --wait"))
@opt.output_option
@opt.wait_option
@click.option("--clear-hosts", is_flag=True, help="Use the hosts that were excluded as bad again.")
def resume(output: str, wait: bool, clear_hosts: bool) -> None:
    """Restart a stalled or paused workflow. It is always safe, and repeats no finished job.

    One that was submitted inside an allocation goes on in the allocation that you are in now, and this
    command then stays until the end. Outside any, it orders nodes like those that it had.
    """
    state = _client(output).resume(clear_hosts=clear_hosts)
    if state.finished:
        outcome = "Nothing is left to run"
    else:
        outcome = "It could not resume" if state.paused else "Resumed"
    here = runs_here(state) and not state.paused
    _finish(output, f"{outcome}. {progress_line(state)}", wait or here)
