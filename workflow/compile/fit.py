"""Refuses jobs that no node of their group could ever run."""

import re
from collections.abc import Callable

from walkaway.common.errors import InputError
from walkaway.common.units import counted, format_duration, format_size
from walkaway.common.values import suggest
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources, visible_gpus
from walkaway.workflow.model.settings import Group

_Bound = tuple[int, str | None]  # The most, and the option that sets it; None if the node itself does.


def _bounds(group: Group) -> tuple[_Bound | None, _Bound | None, _Bound | None]:
    def bound(asked: int | None, option: str, node_has: int | None) -> _Bound | None:
        if node_has is None:
            return None if asked is None else (asked, option)
        # The largest node counts the user's sbatch options, which may bring more than ours ask for.
        if asked is None or node_has < asked or (group.sbatch and node_has > asked):
            return node_has, None
        return asked, option

    node = group.largest_node
    cpus = bound(group.cpus_per_node, "cpus_per_node", node.cpus if node else None)
    # To Slurm, a memory of zero means all of the node's.
    memory = bound(
        group.node_memory_bytes or None, "node_memory", (node.memory_bytes or None) if node else None
    )
    gpus = bound(visible_gpus(group.gres), "gres", node.gpus if node else None)
    return (group.slots, "slots") if group.slots else cpus, memory, gpus


def group_shape(group: Group) -> Resources | None:
    """The most that one runner of the group can hold; None if its CPUs are unknown. Unknown memory is 0."""
    cpus, memory, gpus = _bounds(group)
    return Resources(cpus[0], memory[0] if memory else 0, gpus[0] if gpus else 0) if cpus else None


def _too_big(needs: Needs, group: Group, local: bool) -> str | None:
    wanted: tuple[tuple[str, int, Callable[[int], str]], ...] = (
        ("cpus", needs.cpus, lambda count: counted(count, "CPU")),
        ("memory", needs.memory_bytes, lambda size: f"{format_size(size)} of memory"),
        ("gpus", needs.gpus, lambda count: counted(count, "GPU")),
    )
    for (key, amount, show), bound in zip(wanted, _bounds(group), strict=True):
        if bound is None or amount <= bound[0]:
            continue
        most, option = show(bound[0]), bound[1]
        if option:
            has, mend = f"group {needs.group!r} has {most} a node", f"raise {_option(option, needs)}"
        elif local:
            has, mend = f"this machine has {most}", "raise --slots" if key == "cpus" else "run it on Slurm"
        else:
            has, mend = f"a node of group {needs.group!r} grants at most {most}", "choose another partition"
            if key == "gpus" and not group.gres:
                mend = f"ask for GPUs with {_option('gres', needs)}, as in gpu:{amount}"
            elif key == "cpus" and not group.cpus_per_node and (group.gres or group.node_memory_bytes):
                mend = f"ask for more with {_option('cpus_per_node', needs)}"
            elif group.sbatch:
                mend = f"ask for more in {_option('sbatch', needs)}, or {mend}"
        if key == "cpus" and needs.tasks > 1:
            return (
                f"needs {show(amount)} for its {needs.tasks} tasks, but {has}. "
                f"Lower its `tasks` or `cpus`, or {mend}."
            )
        if key == "gpus" and needs.gpu_share < 1:
            return f"needs {needs.gpu_share:g} of a GPU, but {has}. Set its `gpus` to 0, or {mend}."
        return f"needs {show(amount)}, but {has}. Lower its `{key}`, or {mend}."
    if local and needs.nodes > 1:
        return f"needs {needs.nodes} nodes, but a local run has 1. Lower its `nodes`, or run it on Slurm."
    if needs.nodes > group.nodes_per_allocation:
        return (
            f"needs {needs.nodes} nodes, but an allocation of group {needs.group!r} has "
            f"{group.nodes_per_allocation}. Raise {_option('nodes_per_allocation', needs)}."
        )
    if not local and group.nodes_per_allocation > group.node_limit:
        return (
            f"needs an allocation of {group.nodes_per_allocation} nodes, but group {needs.group!r} may use "
            f"only {group.node_limit}. Raise {_option('max_nodes', needs)}."
        )
    return None


def _too_long(needs: Needs, group: Group) -> str | None:
    if group.walltime_s is None:
        return None
    walltime = f"the walltime of group {needs.group!r} is {format_duration(group.walltime_s)}"
    mend = f"Raise {_option('walltime', needs)}"
    if needs.checkpoint and needs.checkpoint.before_s >= group.walltime_s:
        before = format_duration(needs.checkpoint.before_s)
        return f"is signalled {before} before the end, but {walltime}. {mend}, or lower `checkpoint.before`."
    if not needs.checkpoint and needs.estimate_s and needs.estimate_s > group.walltime_s:
        estimate = format_duration(needs.estimate_s)
        return f"has an estimate of {estimate}, but {walltime}. {mend}, or give the job a `checkpoint`."
    return None


def _option(name: str, needs: Needs) -> str:
    return f"--{name.replace('_', '-')}" if needs.group == "default" else f"`{name}` in groups.{needs.group}"


def check_fit(needs: dict[Needs, str], groups: dict[str, Group], *, local: bool) -> list[str]:
    """`needs` gives an example job for each. Raises for one that can never run; returns warnings."""
    warnings: dict[tuple[str, str], str] = {}
    for need, job in needs.items():
        group = groups[need.group]
        if problem := _too_big(need, group, local) or _too_long(need, group):
            raise InputError(f"Job {job!r} {problem}")
        if need.estimate_s and need.estimate_s == group.walltime_s and not need.checkpoint:
            warnings.setdefault(
                (need.group, "walltime"),
                f"Job {job!r} has an estimate of {format_duration(need.estimate_s)}, the whole walltime. "
                "It will start only on a fresh allocation and may be cut short. "
                f"Raise {_option('walltime', need)}.",
            )
        asks_for_gpus = visible_gpus(group.gres) or any(
            re.search("gpu|shard|mps|^-G", option) for option in group.sbatch
        )
        if need.gpus and not local and not asks_for_gpus and group.largest_node is None:
            warnings.setdefault(
                (need.group, "gpus"),
                f"Job {job!r} needs GPUs, but group {need.group!r} asks Slurm for none. Unless its nodes "
                f"come with them, set {_option('gres', need)}, as in gpu:{need.gpus}.",
            )
    return list(warnings.values())


def check_pools(needs: dict[Needs, str], pools: dict[str, int]) -> None:
    """`needs` has the name of one job for each."""
    for each, job in needs.items():
        for pool, amount in each.uses:
            if pool not in pools:
                hint = suggest(pool, pools) or f" Give its size under [pools], or with --pool {pool}=N."
                raise InputError(f"Job {job} uses the pool {pool!r}, and there is no such pool.{hint}")
            if amount > pools[pool]:
                raise InputError(
                    f"Job {job} uses {amount} of the pool {pool!r}, which has only {pools[pool]}, "
                    "so it could never start. Make the pool larger, or lower the job's `uses`."
                )
