"""Chooses the size and the walltime of the allocations into which an array's tasks are packed."""

import math
from collections.abc import Mapping

from msgspec import structs

from walkaway.common.units import format_duration
from walkaway.schedulers.slurm import preflight
from walkaway.schedulers.slurm.array_script.task import Task
from walkaway.schedulers.slurm.script import MEBIBYTE
from walkaway.workflow.model.settings import Group
from walkaway.workflow.spec.spec import GroupSpec

TASKS_IN_A_ROW = 4
SHORTEST_S = 3600.0
LONGEST_S = 12 * 3600.0  # A longer allocation waits much longer in the queue, so only a long task gets one.
START_AND_DRAIN_S = 300.0


def with_shape(
    spec: GroupSpec, task: Task, known: Group, at_once: int, environ: Mapping[str, str]
) -> GroupSpec:
    """Whole nodes, unless all the tasks that may run at once fill no more than half of one.

    `known` is the group as the script, the flags and the user's config describe it.
    """
    if not known.gres:
        spec = structs.replace(spec, gres=task.gres(1))
    if known.cpus_per_node or known.node_memory_bytes:
        return spec
    whole = ("--exclusive",)
    node = preflight.largest_node(
        structs.replace(known, gres=task.gres(1), sbatch=known.sbatch + whole), environ
    )
    if node is not None and task.nodes == 1 and not task.takes_whole_node and not known.gres:
        shares = (
            task.cpus / node.cpus,
            task.memory_bytes / node.memory_bytes,
            task.gpus / max(node.gpus, 1),
        )
        if at_once * max(shares) <= 0.5:
            mebibytes = math.ceil(at_once * task.memory_bytes / MEBIBYTE) or None
            return structs.replace(
                spec, cpus_per_node=at_once * task.cpus, node_memory=mebibytes, gres=task.gres(at_once)
            )
    # Without this, --gres would make it a part of a node.
    return structs.replace(spec, sbatch=spec.sbatch + whole) if spec.gres or known.gres else spec


def choose_walltime_s(task_s: float, known: Group, environ: Mapping[str, str]) -> float:
    """Time for several tasks in a row, as far as the partition and the QOS allow."""
    wanted_s = min(max(TASKS_IN_A_ROW * task_s, SHORTEST_S), LONGEST_S)
    return min(max(wanted_s, task_s + START_AND_DRAIN_S), preflight.longest_walltime_s(known, environ))


def walltime_warning(task_s: float, walltime_s: float) -> str:
    return (
        f"A task may take {format_duration(task_s)}, but an allocation lasts {format_duration(walltime_s)}, "
        "so a task that needs all its time will fail. Raise --walltime, or choose another partition."
    )
