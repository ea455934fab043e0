"""Turns a JADE job config into a workflow that means the same."""

import os
from typing import Any

from walkaway.common.errors import InputError
from walkaway.common.values import suggest
from walkaway.workflow.jade.commands import hooks, job_command
from walkaway.workflow.jade.document import DEFAULT_GROUP, EXTENSION, JadeConfig, Job, read_config
from walkaway.workflow.jade.groups import check_groups_agree, monitoring, slurm_groups
from walkaway.workflow.jade.params import SubmissionGroup
from walkaway.workflow.model.settings import Monitoring
from walkaway.workflow.spec.spec import GroupSpec, JobSpec, Position, WorkflowSpec

_JADE_KEYS = ("configuration_module", "configuration_class", "submission_groups")


def is_jade_config(data: dict[str, Any]) -> bool:
    """Also true of JADE files that `to_spec` refuses, so that the refusal can say what they are."""
    if not isinstance(data, dict):
        return False
    if any(key in data for key in _JADE_KEYS):
        return True
    if {"class", "extension"} <= data.keys() or {"stages", "stage_num"} <= data.keys():
        return True
    jobs = data.get("jobs")
    first = jobs[0] if isinstance(jobs, list) and jobs else None
    return isinstance(first, dict) and first.get("extension") == EXTENSION


def to_spec(data: dict[str, Any], origin: str, *, local: bool = False) -> WorkflowSpec:
    """`local` runs on this machine whatever the groups say."""
    config = read_config(data, origin)
    if any(group.submitter_params.dry_run for group in config.submission_groups):
        config.warnings.append(f"{origin}: dry_run has no effect on `walkaway submit`; its --dry-run does.")
    return config_to_spec(config, local=local)


def uses_slurm(config: JadeConfig) -> bool:
    return any(group.submitter_params.hpc_config.hpc_type == "slurm" for group in config.submission_groups)


def config_to_spec(
    config: JadeConfig, *, local: bool = False, output: str | None = None, config_path: str | None = None
) -> WorkflowSpec:
    """Checks all that JADE checks at submit. `config` is left as it is.

    `output` is the output folder as typed. `config_path` is what node_setup_script is told to read, by
    default the file that the config came from.
    """
    origin, groups = config.origin, config.submission_groups
    if not config.jobs:
        raise InputError(f"{origin} has no jobs. Add some with `walkaway jade config create`.")
    check_groups_agree(groups, origin)
    members = _jobs_by_group(config)
    on_slurm = uses_slurm(config) and not local
    if on_slurm:
        groups = [group for group in groups if members[group.name]]
        group_specs = slurm_groups(groups, members, origin)
        # Every workflow has this group. Left blank, it would have no account and would lift max_nodes.
        group_specs.setdefault(DEFAULT_GROUP, group_specs[groups[0].name])
    else:
        # A local run is one queue, set up by the first job's group.
        groups = [group for group in groups if group.name == config.jobs[0].submission_group]
        slots = groups[0].submitter_params.num_parallel_processes_per_node if groups else None
        group_specs = {DEFAULT_GROUP: GroupSpec(slots=slots)}
    positions = config.positions()
    return WorkflowSpec(
        origin=origin,
        name=_name(groups),
        jobs=[
            _job_spec(job, positions, group_specs if on_slurm else None, origin, output)
            for job in config.jobs
        ],
        groups=group_specs,
        inherit_groups=False,
        unconfined=True,
        hook_timeout_s=None,
        hooks=hooks(config, groups, config_path or os.path.abspath(origin)),
        monitoring=monitoring([group.submitter_params for group in groups]) if groups else Monitoring(),
        warnings=list(config.warnings),
    )


def _name(groups: list[SubmissionGroup]) -> str | None:
    prefix = groups[0].submitter_params.hpc_config.job_prefix if groups else ""
    return None if prefix in ("", "job") else prefix


def _jobs_by_group(config: JadeConfig) -> dict[str, list[Job]]:
    members: dict[str, list[Job]] = {group.name: [] for group in config.submission_groups}
    if not members:
        return members
    for job in config.jobs:
        if job.submission_group not in members:
            raise InputError(
                f"{config.origin}: job {job.label!r:.80} is in the submission group "
                f"{job.submission_group!r:.80}, which is not defined. Set its submission_group to one of "
                f"{', '.join(map(repr, members))}."
            )
        members[job.submission_group].append(job)
    return members


def _job_spec(
    job: Job,
    positions: dict[str, int],
    slurm_specs: dict[str, GroupSpec] | None,
    origin: str,
    output: str | None,
) -> JobSpec:
    if str((job.spark_config or {}).get("enabled", False)).lower() not in ("false", "0", "none"):
        raise InputError(
            f"{origin}: job {job.label!r:.80} has spark_config enabled, and walkaway does not start Spark "
            "clusters. Remove it, or start Spark from the job's own command with use_multi_node_manager."
        )
    minutes = job.estimated_run_minutes
    if minutes is not None and minutes < 0:
        raise InputError(f"{origin}: job {job.label!r:.80} has a negative estimated_run_minutes. Correct it.")
    blockers = _blockers(job, positions, origin)
    group = slurm_specs[job.submission_group] if slurm_specs else None
    nodes = int(group.nodes_per_allocation or 1) if group and job.use_multi_node_manager else 1
    return JobSpec(
        command=job_command(job, output, nodes),
        name=job.label,
        after=blockers if job.cancel_on_blocking_job_failure else (),
        after_any=() if job.cancel_on_blocking_job_failure else blockers,
        group=job.submission_group if group else None,
        nodes=nodes if nodes > 1 else None,
        estimate="1s" if minutes == 0 else minutes,
        shell=False,
    )


def _blockers(job: Job, positions: dict[str, int], origin: str) -> tuple[Position, ...]:
    """Positions, because a name in `after` could be read as a glob."""
    names = set(map(str, job.blocked_by))
    if unknown := sorted(name for name in names if name not in positions):
        hint = (
            " A number reaches a job by its job_id only if that job has no name."
            if unknown[0].isdigit()
            else suggest(unknown[0], positions) or " Correct the name or remove it."
        )
        raise InputError(
            f"{origin}: job {job.label!r:.80} is blocked_by {unknown[0]!r:.80}, which names no job.{hint}"
        )
    return tuple(Position(index) for index in sorted(positions[name] for name in names))
