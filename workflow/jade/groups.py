"""Submission groups as allocations. JADE's batches decide only how many nodes are ordered."""

import math
from collections.abc import Sequence

from walkaway.common.errors import InputError
from walkaway.common.values import to_bytes, to_line, to_seconds
from walkaway.workflow.jade.commands import container_wrap
from walkaway.workflow.jade.document import Job
from walkaway.workflow.jade.params import SlurmConfig, SubmissionGroup, SubmitterParams
from walkaway.workflow.model.settings import MAX_NODES_DEFAULT, Monitoring
from walkaway.workflow.spec.spec import GroupSpec

_ENDLESS = ("0", "infinite", "unlimited")


def check_groups_agree(groups: Sequence[SubmissionGroup], origin: str) -> None:
    names = [group.name for group in groups]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{origin}: two submission groups are called {name!r:.80}. Rename one.")
    for what, values in (
        ("hpc_type", [group.submitter_params.hpc_config.hpc_type for group in groups]),
        ("max_nodes", [group.submitter_params.max_nodes for group in groups]),
    ):
        if len(set(values)) > 1:
            found = ", ".join(f"{value} in {name!r}" for name, value in zip(names, values, strict=True))
            raise InputError(f"{origin}: {what} holds for the whole run, but is {found}. Make them equal.")


def slurm_groups(
    groups: Sequence[SubmissionGroup], jobs: dict[str, list[Job]], origin: str
) -> dict[str, GroupSpec]:
    """`jobs` holds each group's jobs."""
    places = {group.name: f"{origin}: group {group.name!r}" for group in groups}
    batches = sum(batch_count(g.submitter_params, jobs[g.name], places[g.name]) for g in groups)
    return {g.name: _slurm_group(g.submitter_params, batches, places[g.name]) for g in groups}


def _slurm_group(params: SubmitterParams, batches: int, where: str) -> GroupSpec:
    slurm = _slurm(params)
    nodes = slurm.nodes or 1
    # JADE caps Slurm jobs, not nodes. With no cap it would submit all its batches at once.
    allocations_max = params.max_nodes or max(batches, MAX_NODES_DEFAULT)
    whole_memory = slurm.mem == "0"
    if slurm.mem:
        to_bytes(slurm.mem, f"{where}: mem")
    passed_on = {
        "reservation": slurm.reservation,
        "tmp": slurm.tmp,
        "ntasks": slurm.ntasks,
        "ntasks-per-node": slurm.ntasks_per_node,
        "mem": "0" if whole_memory else None,
        "time": "UNLIMITED" if _walltime_s(slurm, where) is None else None,
    }
    singularity = params.singularity_params
    if singularity is not None and not singularity.enabled:
        singularity = None
    if singularity:
        singularity.check_image(where)
    return GroupSpec(
        account=slurm.account or None,
        partition=slurm.partition or None,
        walltime=None if passed_on["time"] else slurm.walltime,
        qos=slurm.qos or None,
        node_memory=None if whole_memory else slurm.mem or None,
        gres=slurm.gres or None,
        nodes_per_allocation=nodes,
        sbatch=tuple(f"--{name}={to_line(v, f'{where}: {name}')}" for name, v in passed_on.items() if v),
        max_nodes=allocations_max * nodes,
        jobs_per_node=None if params.time_based_batching else math.ceil(params.per_node_batch_size / nodes),
        slots=params.num_parallel_processes_per_node,
        preamble=(singularity.load_command or None) if singularity else None,
        wrap=container_wrap(singularity) if singularity else None,
    )


def _slurm(params: SubmitterParams) -> SlurmConfig:
    slurm = params.hpc_config.slurm
    assert slurm is not None, "check_groups_agree lets only groups of one type through"
    return slurm


def _walltime_s(slurm: SlurmConfig, where: str) -> float | None:
    return None if slurm.walltime.lower() in _ENDLESS else to_seconds(slurm.walltime, f"{where}: walltime")


def batch_count(params: SubmitterParams, jobs: Sequence[Job], where: str) -> int:
    """How many batches JADE would make of these jobs if all were ready. Checks their estimates."""
    slurm = _slurm(params)
    walltime_s = _walltime_s(slurm, where) or math.inf
    for job in jobs:
        if (job.estimated_run_minutes or 0) * 60 > walltime_s:
            raise InputError(
                f"{where}: job {job.label!r:.80} is estimated at {job.estimated_run_minutes} minutes, more "
                f"than the walltime {slurm.walltime}. Raise the walltime or lower the estimate."
            )
        if params.time_based_batching and job.estimated_run_minutes is None:
            raise InputError(
                f"{where}: time-based batching needs estimated_run_minutes, and job {job.label!r:.80} has "
                "none. Add it, or make the config with `walkaway jade config create -m MINUTES`."
            )
    if not params.time_based_batching:
        return math.ceil(len(jobs) / params.per_node_batch_size)
    if params.num_parallel_processes_per_node is None:
        raise InputError(f"{where}: time-based batching needs num_parallel_processes_per_node. Set it.")
    batches, room_s = 0, -1.0
    for estimate_s in sorted(60 * (job.estimated_run_minutes or 0) for job in jobs):
        if estimate_s > room_s:
            batches, room_s = batches + 1, walltime_s * params.num_parallel_processes_per_node
        room_s -= estimate_s
    return batches


def monitoring(all_params: Sequence[SubmitterParams]) -> Monitoring:
    """A workflow has one monitor setting, so it records all that any group asks for."""
    active = [
        params
        for params in all_params
        if params.resource_monitor_type != "none" and params.resource_monitor_interval is not None
    ]
    stats = tuple(
        name for name in Monitoring().stats if any(getattr(p.resource_monitor_stats, name) for p in active)
    )
    if not stats:
        return Monitoring(mode="none")
    return Monitoring(
        mode="periodic" if any(p.resource_monitor_type == "periodic" for p in active) else "aggregation",
        interval_s=float(max(1, min(p.resource_monitor_interval or 0 for p in active))),
        stats=(*stats, "detail"),
    )
