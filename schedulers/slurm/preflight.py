"""What this cluster offers: its partitions, nodes and limits. Nothing here creates anything."""

import math
import os
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from walkaway.schedulers.slurm.commands import (
    CommandResult,
    call,
    cluster_options,
    parse_time_s,
    query_environment,
)
from walkaway.schedulers.slurm.options import user_value, with_overrides
from walkaway.schedulers.slurm.resources import Request, read_request
from walkaway.schedulers.slurm.script import MEBIBYTE
from walkaway.workflow.model.resources import Resources, gres_gpus
from walkaway.workflow.model.settings import Group

TIMEOUT_S = 30.0  # A person is waiting, and no answer only costs a warning.
REMEMBER_S = 10.0  # One submit asks the same for each group, and a dead controller takes 9 s to say so.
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


def qos_field(qos: str, field: str) -> str:
    return _ask("sacctmgr", "--noheader", "--parsable2", "show", "qos", f"name={qos}", f"format={field}").out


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


def named_partition(group: Group, environ: Mapping[str, str]) -> str | None:
    return with_overrides(group).partition or environ.get("SBATCH_PARTITION")


def find_partitions(names: str | None, environ: Mapping[str, str]) -> list[Partition]:
    """Those in a comma-separated list, or else the default one."""
    return [
        each
        for each in _all_partitions(environ)
        if (each.name in names.split(",") if names else each.is_default)
    ]


def _group_partitions(group: Group, environ: Mapping[str, str]) -> list[Partition]:
    return find_partitions(named_partition(group, environ), environ)


def preemptible_partitions(group: Group, environ: Mapping[str, str]) -> list[Partition]:
    """Those of the group's whose jobs are ended for a higher partition's, where a site preempts that way."""
    highest = max((each.priority_tier for each in _all_partitions(environ)), default=0)
    return [
        each
        for each in _group_partitions(group, environ)
        if each.priority_tier < highest and re.search("CANCEL|REQUEUE", each.preempt_mode)
    ]


def requested_walltime_s(group: Group, environ: Mapping[str, str]) -> float | None:
    """Infinite for the user's --time=0, which asks for no limit rather than for the default."""
    if (time_text := user_value(group, "time")) is not None:
        return parse_time_s(time_text) or math.inf
    return group.walltime_s or parse_time_s(environ.get("SBATCH_TIMELIMIT", "")) or None


def partition_walltime_s(group: Group, environ: Mapping[str, str] = os.environ) -> float | None:
    """The walltime that an allocation gets when the group names none. None: unlimited, or unknown."""
    if requested_s := requested_walltime_s(group, environ):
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
        limits_s.append(parse_time_s(qos_field(qos, "maxwall")))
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


def nodes_in(
    partitions: list[Partition], environ: Mapping[str, str], hosts: str | None = None
) -> list[Nodes]:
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
            for node, _, _ in nodes_in([partition], environ, hosts)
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
