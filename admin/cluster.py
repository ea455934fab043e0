"""What `doctor` asks of Slurm from the login node."""

import os
import re

from walkaway.admin.checks import CheckResult
from walkaway.common.errors import InputError
from walkaway.common.units import format_duration, format_size
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm import preflight, request_check, site_config
from walkaway.schedulers.slurm.commands import call, query_environment
from walkaway.schedulers.slurm.options import user_options
from walkaway.schedulers.slurm.scheduler import SlurmScheduler
from walkaway.workflow.model.settings import Group

OLDEST_VERSION = (22, 5)
WORKFLOW = "doctor"


def check_version() -> CheckResult:
    answer = call(["sbatch", "--version"], query_environment(os.environ), timeout_s=preflight.TIMEOUT_S)
    match = re.search(r"^slurm\S* ((\d+)\.(\d+)\S*)", answer.out, re.MULTILINE)
    if not match:
        mend = "Load your site's Slurm module, or run workflows here with --local."
        return CheckResult("slurm version", "failed", answer.words, mend)
    if (int(match[2]), int(match[3])) < OLDEST_VERSION:
        detail = f"{match[1]} is older than 22.05, the oldest that walkaway is tested with"
        return CheckResult(
            "slurm version", "warning", detail, "Try a small workflow first, or ask for an upgrade."
        )
    return CheckResult("slurm version", "ok", match[1])


def check_queue(folder: str, cluster: str | None) -> CheckResult:
    if SlurmScheduler(Layout(folder), WORKFLOW, preflight.TIMEOUT_S, cluster).queue() is None:
        mend = (
            "Run `scontrol ping` and `squeue`. A wrapper around squeue must pass on --format and the header."
        )
        if cluster:
            mend = f"Check that `sacctmgr list clusters` shows {cluster}, and run `squeue -M {cluster}`."
        return CheckResult("slurm queue", "failed", "squeue gives no answer that walkaway can read", mend)
    return CheckResult("slurm queue", "ok", f"the controller{f' of {cluster}' if cluster else ''} answers")


def check_request(folder: str, group: Group, cluster: str | None) -> list[CheckResult]:
    order = Order(WORKFLOW, folder, number=0, token="0", group_name="default", group=group, cluster=cluster)
    environ = preflight.on_cluster(cluster)
    try:
        warnings = request_check.check_request(order, Layout(folder), environ)
    except InputError as error:
        detail, _, mend = str(error).removeprefix("group 'default': ").rpartition("\n")
        return [CheckResult("request", "failed", detail or mend, mend if detail else "Change the request.")]
    if warnings:
        mend = "Change the request, or check again later."
        return [
            CheckResult("request", "warning", each.removeprefix("group 'default': "), mend)
            for each in warnings
        ]
    detail = "Slurm accepts it"
    if walltime_s := preflight.partition_walltime_s(group, environ):
        detail += f", for {format_duration(walltime_s)}"
    if node := preflight.largest_node(group, environ):
        detail += (
            f"; a node brings up to {node.cpus} CPUs, {format_size(node.memory_bytes)} and {node.gpus} GPUs"
        )
    return [CheckResult("request", "ok", detail)]


def check_settings(group: Group, cluster: str | None) -> list[CheckResult]:
    """What the site's own settings mean for a workflow's jobs."""
    environ = preflight.on_cluster(cluster)
    config = site_config.read_config(environ, cluster)
    if not config:
        return [CheckResult("slurm settings", "skipped", "`scontrol show config` gives no answer")]
    results = [_preemption(config, group, environ), _memory_kills(config, group)]
    if "SLURM_JWT" in environ:
        detail = "SLURM_JWT is set, and every later call to Slurm will use this same token"
        mend = "Use a token that outlasts the workflow, or unset it if Slurm works without one."
        results.append(CheckResult("authentication", "warning", detail, mend))
    return results


def _preemption(config: dict[str, str], group: Group, environ: dict[str, str]) -> CheckResult:
    if not site_config.may_preempt(config):
        return CheckResult("preemption", "ok", "this cluster preempts no job")
    if "qos" in config.get("PreemptType", ""):
        detail = "this cluster preempts by QOS, and a job's checkpoint gets the GraceTime of its QOS"
        return CheckResult("preemption", "ok", detail)
    exposed = preflight.preemptible_partitions(group, environ)
    if not exposed:
        return CheckResult("preemption", "ok", "no other partition's jobs can end these allocations")
    partition = min(exposed, key=lambda each: each.grace_s)
    detail = f"allocations in partition {partition.name} can be preempted"
    if partition.grace_s:
        return CheckResult(
            "preemption", "ok", f"{detail}, with {format_duration(partition.grace_s)} of grace"
        )
    detail += f" with no grace, so a checkpoint has only the KillWait of {config.get('KillWait', '30 sec')}"
    return CheckResult("preemption", "warning", detail, "Have long jobs save their work as they go.")


def _memory_kills(config: dict[str, str], group: Group) -> CheckResult:
    own = [option for option in user_options(group) if option.name == "oom-kill-step"]
    if own and own[-1].value != "0":
        detail = f"with {own[-1]}, one job that runs out of memory ends its runner and the jobs beside it"
        return CheckResult("memory kills", "warning", detail, "Leave that option out.")
    if "overmemorykill" in config.get("JobAcctGatherParams", "").lower():
        detail = "with the site's OverMemoryKill, Slurm ends a whole allocation that exceeds its memory"
        return CheckResult(
            "memory kills", "warning", detail, "Give each job a `memory` that covers its peak."
        )
    if config.get("ConstrainRAMSpace") != "yes" or "cgroup" not in config.get("TaskPlugin", ""):
        return CheckResult("memory kills", "ok", "Slurm's settings do not confine an allocation's memory")
    detail = "allocations are held to their memory, and a job that runs out does not end its runner"
    if "oomkillstep" in config.get("TaskPluginParam", "").lower():
        detail += ", because walkaway turns the site's OOMKillStep off for its allocations"
    return CheckResult("memory kills", "ok", detail)
