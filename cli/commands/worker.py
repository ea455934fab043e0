"""`worker`."""

import os

import click

from walkaway.api.moved_folder import refuse_if_moved
from walkaway.api.sender import refuse_if_not_ours
from walkaway.cli.lazy import examples
from walkaway.cli.options import output_option
from walkaway.cli.output import say
from walkaway.common.errors import InputError
from walkaway.common.values import to_count, to_seconds
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.machine.capacity import detect_grant
from walkaway.machine.processes import this_process
from walkaway.wiring.boot import RunnerStart
from walkaway.wiring.runner_main import run_here


@click.command(epilog=examples("walkaway worker -o /shared/study", "walkaway worker --group gpu -j 8 -t 2h"))
@output_option
@click.option("--group", metavar="NAME", help="Take only this group's jobs.")
@click.option("-j", "--slots", metavar="N", help="Fill N CPUs.  [default: the workflow's, or all]")
@click.option("-t", "--walltime", metavar="DURATION", help="Leave within this long.")
def worker(output: str, group: str | None, slots: str | None, walltime: str | None) -> None:
    """Join this machine to the workflow as one more runner, until the end or Ctrl-C.

    It must see the output folder and the jobs' files at the same paths as the other runners.
    """
    store = open_store(output)
    refuse_if_not_ours(store)
    state = History(store).state
    refuse_if_moved(store, state)
    groups = list(state.settings.groups)
    if group is not None and group not in groups:
        raise InputError(f"There is no group {group!r}. The groups are {', '.join(groups)}.")
    start = RunnerStart(
        this_process(),
        detect_grant(os.environ),
        left_s=None if walltime is None else to_seconds(walltime, "--walltime"),
        group=group,
        slots=None if slots is None else to_count(slots, "--slots"),
    )
    seal = run_here(output, start)
    if seal is None:
        say("The workflow has finished or is paused, so it needs no runner.")
    elif seal.reason in ("setup_failed", "silent", "abandoned"):
        raise SystemExit(1)
