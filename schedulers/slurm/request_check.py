"""Asks Slurm whether it would take an order and ever start it. Nothing here creates anything."""

import math
import os
import re
import time
from collections.abc import Mapping

from walkaway.common.errors import InputError
from walkaway.common.units import format_duration
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm.commands import (
    NOT_STARTED,
    call,
    parse_time_s,
)
from walkaway.schedulers.slurm.options import user_value, with_overrides
from walkaway.schedulers.slurm.paths import check_paths
from walkaway.schedulers.slurm.preflight import (
    TIMEOUT_S,
    Partition,
    find_partitions,
    largest_node,
    named_partition,
    nodes_in,
    qos_field,
    requested_walltime_s,
)
from walkaway.schedulers.slurm.refusals import classify
from walkaway.schedulers.slurm.resources import options_in_force, read_request
from walkaway.schedulers.slurm.saved_environment import without_job_variables
from walkaway.schedulers.slurm.script import batch_script, sbatch_arguments
from walkaway.workflow.model.settings import Group

WAIT_MIN_S = 10  # An idle cluster's forecast is this close to the present.

# What these take away depends on the site's settings and on Slurm's version.
_FEWER_CPUS = ("core-spec", "thread-spec", "threads-per-core", "hint")


def check_request(order: Order, layout: Layout, environ: Mapping[str, str] = os.environ) -> list[str]:
    """Raises InputError if Slurm refuses this order for good, or would never start it. Returns warnings."""
    return try_request(order, layout, environ)[0]


def try_request(order: Order, layout: Layout, environ: Mapping[str, str]) -> tuple[list[str], float | None]:
    """As `check_request`, and also the wait in the queue that Slurm forecasts, if there is one."""
    group = order.group
    place = f"group {order.group_name!r}"
    try:
        argv = ["sbatch", "--test-only", *sbatch_arguments(order, layout)]
        check_paths(group)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    folder = os.getcwd()
    environment = {**without_job_variables(environ), "SLURM_TIME_FORMAT": "%s"}
    answer = call(argv, environment, stdin=batch_script(order), cwd=folder, timeout_s=TIMEOUT_S)
    start = re.search(r" to start at (\d+) ", answer.err)
    wait_s = round(int(start[1]) - time.time()) if start else 0
    if answer.code == NOT_STARTED:
        raise InputError(f"{answer.words}\nLoad your site's Slurm module, or run here with --local.")
    refusal = None if answer.ok else classify(answer, array=order.count > 1)

    # A site may route a job to a partition of its own choice, and then that one's limits count.
    routed = re.search(r" to start at .* in partition (\S+)", answer.err)
    named = named_partition(group, environ)
    partitions = find_partitions(routed[1] if routed and "," not in (named or "") else named, environ)
    obstacles = [_obstacle(group, partition, environ) for partition in partitions]
    obstacle = obstacles[0] if obstacles and all(obstacles) else None
    if (
        refusal
        and refusal.kind == "permanent"
        and not _only_waits(refusal.message, group, partitions, environ)
    ):
        mend = obstacle or "Check the account, partition, walltime and node shape against `sinfo`."
        raise InputError(f"{place}: Slurm refuses the request:\n{refusal.message}\n{mend}")
    if obstacle:
        raise InputError(f"{place}: the allocation would wait for ever. {obstacle}")

    warnings = _option_warnings(group, environ)
    if refusal and refusal.kind != "arrays":
        warnings.append(f"Slurm cannot take or check the request just now: {refusal.message}")
    if partitions and all(partition.state != "UP" for partition in partitions):
        warnings.append(
            f"partition {partitions[0].name} is {partitions[0].state}: nothing starts until it is up"
        )
    return [f"{place}: {warning}" for warning in warnings], float(wait_s) if wait_s >= WAIT_MIN_S else None


def _only_waits(message: str, group: Group, partitions: list[Partition], environ: Mapping[str, str]) -> bool:
    """--test-only also fails for want of working nodes, where a real job would be taken and wait."""
    if "node configuration is not available" not in message or largest_node(group, environ) is None:
        return False
    nodes = nodes_in(partitions, environ)
    working = sum(each.number for each in nodes if each.working)
    return working < group.nodes_per_allocation <= sum(each.number for each in nodes)


def _obstacle(group: Group, partition: Partition, environ: Mapping[str, str]) -> str | None:
    """What keeps the request pending in this partition, although sbatch accepts it."""
    walltime_s = parse_time_s(user_value(group, "time-min") or "") or requested_walltime_s(group, environ)
    limit_s, nodes = partition.max_time_s, group.nodes_per_allocation
    if walltime_s and limit_s and walltime_s > limit_s and not _exempt(group, environ, "PartitionTimeLimit"):
        asked = format_duration(walltime_s) if walltime_s < math.inf else "unlimited length"
        return (
            f"The walltime of {asked} is over the {format_duration(limit_s)} that "
            f"partition {partition.name} allows (PartitionTimeLimit). Lower --walltime or change --partition."
        )
    mend = "(PartitionNodeLimit). Change --nodes-per-allocation or --partition."
    if (
        partition.max_nodes
        and nodes > partition.max_nodes
        and not _exempt(group, environ, "PartitionMaxNodes")
    ):
        return (
            f"Partition {partition.name} gives a job at most {partition.max_nodes} nodes, not {nodes} {mend}"
        )
    if nodes < partition.min_nodes and not _exempt(group, environ, "PartitionMinNodes"):
        return (
            f"Partition {partition.name} gives a job at least {partition.min_nodes} nodes, not {nodes} {mend}"
        )
    return None


def _exempt(group: Group, environ: Mapping[str, str], flag: str) -> bool:
    """A QOS may carry a flag that lifts a partition's limit."""
    qos = with_overrides(group).qos or environ.get("SBATCH_QOS")
    if not qos:
        return False
    return flag in qos_field(qos, "flags")


def _option_warnings(group: Group, environ: Mapping[str, str]) -> list[str]:
    options = options_in_force(group, environ).keys()
    warnings = []
    if not read_request(group, environ).names_cpus:
        warnings.append(
            "the node shape names no CPUs, so Slurm may grant only one CPU on each node. "
            "Add --cpus-per-node N, or --sbatch=--exclusive for whole nodes"
        )
    for name in _FEWER_CPUS:
        if name in options:
            warnings.append(f"with --{name}, a node may bring fewer CPUs than the plan counts")
    if "time-min" in options:
        warnings.append("with --time-min, an allocation may be shorter than the plan says, and cut jobs off")
    if "signal" in options:
        warnings.append(
            "--signal does not reach the jobs, and may end a runner early. Use a job's `checkpoint`"
        )
    if "chdir" in options:
        warnings.append("--chdir does not move the jobs. Give them a `cwd` instead")
    if options & {"output", "error"}:
        warnings.append(
            "Slurm's output goes to a file of your own, so walkaway cannot quote it after a failure"
        )
    return warnings
