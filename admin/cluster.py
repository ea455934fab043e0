"""What `doctor` asks of Slurm from the login node."""

import os
import re

from walkaway.admin.checks import CheckResult
from walkaway.common.errors import InputError
from walkaway.common.units import format_duration, format_size
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm import preflight
from walkaway.schedulers.slurm.commands import call, query_environment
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


def check_queue(folder: str) -> CheckResult:
    if SlurmScheduler(Layout(folder), WORKFLOW, preflight.TIMEOUT_S).queue() is None:
        mend = (
            "Run `scontrol ping` and `squeue`. A wrapper around squeue must pass on --format and the header."
        )
        return CheckResult("slurm queue", "failed", "squeue gives no answer that walkaway can read", mend)
    return CheckResult("slurm queue", "ok", "the controller answers")


def check_request(folder: str, group: Group) -> list[CheckResult]:
    order = Order(WORKFLOW, folder, number=0, token="0", group_name="default", group=group)
    try:
        warnings = preflight.check_request(order, Layout(folder))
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
    if walltime_s := preflight.partition_walltime_s(group):
        detail += f", for {format_duration(walltime_s)}"
    if node := preflight.largest_node(group):
        detail += (
            f"; a node brings up to {node.cpus} CPUs, {format_size(node.memory_bytes)} and {node.gpus} GPUs"
        )
    return [CheckResult("request", "ok", detail)]
