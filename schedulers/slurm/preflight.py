"""What this cluster offers and accepts, for the checks before a submission. Nothing here creates anything."""

import math
import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from walkaway.common.errors import InputError
from walkaway.common.units import format_duration
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm.commands import (
    NOT_STARTED,
    CommandResult,
    call,
    cluster_options,
    parse_time_s,
    query_environment,
)
from walkaway.schedulers.slurm.options import user_value, with_overrides
from walkaway.schedulers.slurm.paths import check_paths
from walkaway.schedulers.slurm.refusals import classify
from walkaway.schedulers.slurm.resources import Request, options_in_force, read_request
from walkaway.schedulers.slurm.saved_environment import without_job_variables
from walkaway.schedulers.slurm.script import MEBIBYTE, batch_script, sbatch_arguments
from walkaway.workflow.model.resources import Resources, gres_gpus
from walkaway.workflow.model.settings import Group

TIMEOUT_S = 30.0  # A person is waiting, and no answer only costs a warning.
REMEMBER_S = 10.0  # One submit asks the same for each group, and a dead controller takes 9 s to say so.
WAIT_MIN_S = 10  # An idle cluster's forecast is this close to the present.

# What these take away depends on the site's settings and on Slurm's version.
_FEWER_CPUS = ("core-spec", "thread-spec", "threads-per-core", "hint")
_NODES = re.compile(r"^(\S+?)\|(\d+)\|(\S+?)\|(\d+)\+?\|(\d+)\+?\|(.*)\|$", re.MULTILINE)

_answers: dict[tuple[str, ...], tuple[float, CommandResult]] = {}


class Partition(NamedTuple):
    name: str
    is_default: bool
    state: str
    default_time_s: float | None
    max_time_s: float | None
    min_nodes: int
    max_nodes: int | None
    whole_nodes: bool  # It never shares a node.
    default_cpus_per_gpu: int
    priority_tier: int
    preempt_mode: str
    grace_s: int


class Nodes(NamedTuple):
    """Some nodes of one partition that are alike."""

    shape: Resources
    number: int
    working: bool


def on_cluster(cluster: str | None, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment for which the functions here describe this cluster, or with None the local one."""
    return {**environ, "SLURM_CLUSTERS": cluster or ""}


def _ask_cluster(environ: Mapping[str, str], program: str, *arguments: str) -> CommandResult:
    return _ask(program, *cluster_options(environ.get("SLURM_CLUSTERS")), *arguments)


def _ask(*argv: str) -> CommandResult:
    key = (*argv, os.environ.get("PATH", ""), os.environ.get("SLURM_CONF", ""))
    if key not in _answers or time.monotonic() - _answers[key][0] > REMEMBER_S:
        answer = call(argv, query_environment(os.environ), timeout_s=TIMEOUT_S)
        _answers[key] = (time.monotonic(), answer)
    return _answers[key][1]


def _all_partitions(environ: Mapping[str, str]) -> list[Partition]:
    partitions = []
    for line in _ask_cluster(
        environ, "scontrol", "--all", "--oneliner", "show", "partition"
    ).out.splitlines():
        if not line.startswith("PartitionName="):
            continue
        fields = dict(word.split("=", 1) for word in line.split() if "=" in word)
        counts = {name: int(value) for name, value in fields.items() if value.isdecimal()}
        node_limits = [counts[name] for name in ("MaxNodes", "TotalNodes") if counts.get(name)]
        cpus_per_gpu = re.search(r"DefCpuPerGPU=(\d+)", line)
        partition = Partition(
            name=fields["PartitionName"],
            is_default=fields.get("Default") == "YES",
            state=fields.get("State", "UP"),
            default_time_s=parse_time_s(fields.get("DefaultTime", "")),
            max_time_s=parse_time_s(fields.get("MaxTime", "")),
            min_nodes=counts.get("MinNodes", 0),
            max_nodes=min(node_limits, default=None),
            # Slurm 26.05 shows this in a field of its own.
            whole_nodes=fields.get("OverSubscribe") == "EXCLUSIVE"
            or fields.get("Exclusive") in ("NODE", "TOPO"),
            default_cpus_per_gpu=int(cpus_per_gpu[1]) if cpus_per_gpu else 0,
            priority_tier=counts.get("PriorityTier", 1),
            preempt_mode=fields.get("PreemptMode", "OFF"),
            grace_s=counts.get("GraceTime", 0),
        )
        partitions.append(partition)
    return partitions


def _named_partition(group: Group, environ: Mapping[str, str]) -> str | None:
    return with_overrides(group).partition or environ.get("SBATCH_PARTITION")


def _partitions(names: str | None, environ: Mapping[str, str]) -> list[Partition]:
    """Those in a comma-separated list, or else the default one."""
    return [
        each
        for each in _all_partitions(environ)
        if (each.name in names.split(",") if names else each.is_default)
    ]


def _group_partitions(group: Group, environ: Mapping[str, str]) -> list[Partition]:
    return _partitions(_named_partition(group, environ), environ)


def preemptible_partitions(group: Group, environ: Mapping[str, str]) -> list[Partition]:
    """Those of the group's whose jobs are ended for a higher partition's, where a site preempts that way."""
    highest = max((each.priority_tier for each in _all_partitions(environ)), default=0)
    return [
        each
        for each in _group_partitions(group, environ)
        if each.priority_tier < highest and re.search("CANCEL|REQUEUE", each.preempt_mode)
    ]


def _requested_walltime_s(group: Group, environ: Mapping[str, str]) -> float | None:
    """Infinite for the user's --time=0, which asks for no limit rather than for the default."""
    if (time_text := user_value(group, "time")) is not None:
        return parse_time_s(time_text) or math.inf
    return group.walltime_s or parse_time_s(environ.get("SBATCH_TIMELIMIT", "")) or None


def partition_walltime_s(group: Group, environ: Mapping[str, str] = os.environ) -> float | None:
    """The walltime that an allocation gets when the group names none. None: unlimited, or unknown."""
    if requested_s := _requested_walltime_s(group, environ):
        if requested_s < math.inf:
            return requested_s
        limits_s = [each.max_time_s for each in _group_partitions(group, environ)]
        return max(filter(None, limits_s), default=None) if all(limits_s) else None
    times_s = [each.default_time_s or each.max_time_s for each in _group_partitions(group, environ)]
    return min((time_s for time_s in times_s if time_s), default=None)


def longest_walltime_s(group: Group, environ: Mapping[str, str] = os.environ) -> float:
    """The most that each of the group's partitions, and its QOS, allow. Infinite if none of them says."""
    limits_s = [each.max_time_s for each in _group_partitions(group, environ)]
    if qos := with_overrides(group).qos:
        answer = _ask("sacctmgr", "--noheader", "--parsable2", "show", "qos", f"name={qos}", "format=maxwall")
        limits_s.append(parse_time_s(answer.out))
    return min(filter(None, limits_s), default=math.inf)


def default_memory(group: Group, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variable by which a job that asks for no memory learns how much the site has given it."""
    names = [f"PartitionName={each.name} " for each in _group_partitions(group, environ)]
    lines = _ask_cluster(environ, "scontrol", "--all", "--oneliner", "show", "partition").out.splitlines()
    of_partition = "".join(line for line in lines if line.startswith(tuple(names[:1])))
    pattern = r"\bDefMemPer(CPU|Node) *= *([1-9]\d*)"
    found = re.search(pattern, of_partition) or re.search(
        pattern, _ask_cluster(environ, "scontrol", "show", "config").out
    )
    return {f"SLURM_MEM_PER_{found[1].upper()}": found[2]} if found else {}


def count_gpus(gres: str) -> int:
    """sinfo adds each resource's sockets, as in `gpu:a100:4(S:0,1),nvme:1`."""
    return gres_gpus(re.sub(r"\([^)]*\)", "", gres)) or 0


def _nodes(partitions: list[Partition], environ: Mapping[str, str], hosts: str | None = None) -> list[Nodes]:
    names = {partition.name for partition in partitions}
    if not names:
        return []
    # sinfo refuses --partition beside --all, which hidden partitions need.
    argv = ["sinfo", "--all", "--exact", "--noheader", "--format=%R|%D|%T|%c|%m|%G|"]
    if hosts:
        argv.append(f"--nodes={hosts}")
    listing = _ask_cluster(environ, *argv).out
    return [
        Nodes(
            Resources(int(cpus), int(memory) * MEBIBYTE, count_gpus(gres)),
            int(number),
            working=not state.startswith(("down", "drain", "fail", "maint", "inval")),
        )
        for name, number, state, cpus, memory, gres in _NODES.findall(listing)
        if name in names
    ]


def largest_node(group: Group, environ: Mapping[str, str] = os.environ) -> Resources | None:
    """The most of each resource that one node of an allocation can bring. None if that cannot be told."""
    hosts = user_value(group, "nodelist") or ""
    if "/" in hosts or group.nodes_per_allocation > 1:
        hosts = ""  # Slurm may add nodes that the list does not name.
    asked, grants = read_request(group, environ), []
    for partition in _group_partitions(group, environ):
        request = _with_defaults(asked, partition)
        least = request.least()
        # A site that leaves RealMemory unset reports 1 MB. None may fit where a site routes jobs elsewhere.
        grants += [
            request.granted_on(node)
            for node, _, _ in _nodes([partition], environ, hosts)
            if node.cpus >= least.cpus
            and node.memory_bytes >= (least.memory_bytes or 2 * MEBIBYTE)
            and node.gpus >= least.gpus
        ]
    if not grants:
        return None
    return Resources(
        cpus=max(grant.cpus for grant in grants),
        memory_bytes=max(grant.memory_bytes for grant in grants),
        gpus=max(grant.gpus for grant in grants),
    )


def _with_defaults(request: Request, partition: Partition) -> Request:
    if request.names_cpus:
        return request
    return request._replace(whole=partition.whole_nodes, cpus_per_gpu=partition.default_cpus_per_gpu)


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
    named = _named_partition(group, environ)
    partitions = _partitions(routed[1] if routed and "," not in (named or "") else named, environ)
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
    nodes = _nodes(partitions, environ)
    working = sum(each.number for each in nodes if each.working)
    return working < group.nodes_per_allocation <= sum(each.number for each in nodes)


def _obstacle(group: Group, partition: Partition, environ: Mapping[str, str]) -> str | None:
    """What keeps the request pending in this partition, although sbatch accepts it."""
    walltime_s = parse_time_s(user_value(group, "time-min") or "") or _requested_walltime_s(group, environ)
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
    return (
        flag
        in _ask("sacctmgr", "--noheader", "--parsable2", "show", "qos", f"name={qos}", "format=flags").out
    )


def _option_warnings(group: Group, environ: Mapping[str, str]) -> list[str]:
    options = options_in_force(group, environ).keys()
    warnings = []
    if not read_request(group, environ).names_cpus:
        warnings.append(
            "the node shape names no CPUs, so Slurm may grant only one a node. "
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
