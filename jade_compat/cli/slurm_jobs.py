"""The `hpc-jobs` and `cluster` commands."""

import os
import subprocess

import click

from walkaway.common.errors import InputError
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.log.store import open_store
from walkaway.jade.cli.common import EXISTING_FOLDER, examples, folder_argument, verbose_option
from walkaway.jade.runs import state_of
from walkaway.jade.tables import format_table
from walkaway.machine.processes import host_name
from walkaway.reports.workflow_view import read
from walkaway.schedulers.base import QueueRow
from walkaway.schedulers.registry import scheduler_for
from walkaway.schedulers.slurm.commands import cluster_options, query_environment
from walkaway.schedulers.slurm.sacct import query_records

SLURM_TIMEOUT_S = 60.0

folders_argument = click.argument("outputs", metavar="DIR...", nargs=-1, type=EXISTING_FOLDER)


def _slurm_run(output: str) -> State:
    state = state_of(output)
    if state.local:
        raise InputError(f"The run in {output} is local, so it has no Slurm jobs.")
    return state


def _active(output: str) -> list[QueueRow]:
    state = _slurm_run(output)
    rows = scheduler_for(open_store(output).layout, state.workflow, state.settings).queue()
    if rows is None:
        raise InputError("squeue gave no answer. Try again later.")
    return [row for row in rows if row.phase != "ended"]


def _at_least_one(outputs: tuple[str, ...]) -> tuple[str, ...]:
    if not outputs:
        raise InputError("Name at least one output folder.")
    return outputs


@click.command(epilog=examples("hpc-jobs list-active-ids output"))
@folders_argument
@verbose_option
def list_active_ids(outputs: tuple[str, ...]) -> None:
    """Print the ids of pending and running Slurm jobs, the standby among them."""
    click.echo(" ".join(row.scheduler_id for output in _at_least_one(outputs) for row in _active(output)))


@click.command(epilog=examples("hpc-jobs show-times output"))
@folders_argument
@verbose_option
def show_times(outputs: tuple[str, ...]) -> None:
    """Show the hours that Slurm has recorded. `walkaway accounting` adds charge and energy."""
    records = []
    for output in _at_least_one(outputs):
        cluster = _slurm_run(output).settings.cluster
        ids = [each.scheduler_id for each in read(output).allocations.values() if each.scheduler_id]
        found = query_records(ids, SLURM_TIMEOUT_S, cluster)
        if found is None:
            raise InputError("sacct gave no answer. `walkaway accounting` counts hours without it.")
        records += found
    jobs = [(each, (each.elapsed_s or 0) / 3600) for each in records if each.step is None]
    rows = [(each.slurm_id, each.state, each.nodes, f"{hours:.3f}") for each, hours in jobs]
    click.echo(format_table(("job_id", "state", "nodes", "hours"), rows))
    click.echo(f"Total hours: {sum(hours for _, hours in jobs):.3f}")
    click.echo(f"Total node-hours: {sum(hours * (each.nodes or 0) for each, hours in jobs):.3f}")


@click.command(epilog=examples("cluster am-i-manager output"))
@folder_argument
@verbose_option
def am_i_manager(output: str) -> None:
    """Print true on the node where the job's command was started, and false elsewhere."""
    _slurm_run(output)
    if hosts := os.environ.get("JADE_COMPUTE_NODE_NAMES", "").split():
        first = hosts[0] in (host_name(), os.environ.get("SLURMD_NODENAME"))
    else:
        first = "JADE_JOB_NAME" in os.environ or os.environ.get("SLURM_NODEID") == "0"
    click.echo("true" if first else "false")


@click.command(epilog=examples("cluster hostnames output", "cluster hostnames output -j 1234"))
@folder_argument
@click.option("-j", "--job-id", help="Only this Slurm job's nodes.")
@verbose_option
def hostnames(output: str, job_id: str | None) -> None:
    """Print the names of the nodes that the run has now, on one line."""
    click.echo(" ".join(_hosts(output, job_id)))


@click.command(epilog=examples("cluster manager-node output 1234"))
@folder_argument
@click.argument("job_id")
@verbose_option
def manager_node(output: str, job_id: str) -> None:
    """Print the node of one of the run's Slurm jobs on which a managed job started, or else its first."""
    click.echo(_hosts(output, job_id)[0])


def _hosts(output: str, job_id: str | None) -> list[str]:
    running = [row.scheduler_id for row in _active(output) if row.phase == "running"]
    cluster = cluster_options(state_of(output).settings.cluster)
    listing = _ask("squeue", *cluster, "-h", "-o", "%i %A %N", "-j", ",".join(running)) if running else ""
    # An array's task has two ids, and $SLURM_JOB_ID is the second.
    lists = [
        words[2]
        for line in listing.splitlines()
        if len(words := line.split()) == 3 and job_id in (None, *words[:2])
    ]
    if not lists:
        raise InputError(f"The run in {output} has no running Slurm job{f' {job_id}' if job_id else ''}.")
    hosts = dict.fromkeys(_ask("scontrol", "show", "hostnames", ",".join(lists)).split())
    # A job on several nodes starts on whichever the engine chose, which need not be Slurm's first.
    held = (
        job for runner in state_of(output).runners.values() for job in runner.constrained_assignments.values()
    )
    managers = {job.hosts[0] for job in held if job.hosts}
    return sorted(hosts, key=lambda host: host not in managers)


def _ask(*command: str) -> str:
    env = query_environment(os.environ)
    try:
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=SLURM_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise InputError(f"{command[0]} gave no answer. Try again later.") from None
    if done.returncode:
        raise InputError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
