"""From a script for sbatch, with its options, to the workflow that runs its tasks."""

import math
import os
import sys
import uuid

from msgspec import structs

from walkaway.api.user_config import apply_config
from walkaway.common.errors import InputError
from walkaway.common.text import origin_of
from walkaway.common.values import to_line
from walkaway.schedulers.slurm import preflight
from walkaway.schedulers.slurm.array_script import allocations
from walkaway.schedulers.slurm.array_script.directives import (
    VARIABLES,
    CommandLine,
    Directive,
    in_force,
    read_script,
    read_variables,
)
from walkaway.schedulers.slurm.array_script.launcher import task_files
from walkaway.schedulers.slurm.array_script.task import Task
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.model.resources import visible_gpus
from walkaway.workflow.model.settings import Limits, Settings
from walkaway.workflow.spec.options import Options, to_cluster
from walkaway.workflow.spec.spec import GroupSpec, JobSpec, WorkflowSpec

SCRIPT_BYTES_MAX = 64 << 20  # Slurm's own default is 4 MiB.


def read_array_script(line: CommandLine, options: Options, *, local: bool) -> tuple[WorkflowSpec, Task]:
    """It unsets the SBATCH_* variables that it has read, or the allocations would obey them too."""
    warnings: list[str] = []
    origin, script = _script_of(line)
    task = Task(
        in_force([*read_script(script, origin, warnings), *read_variables(os.environ), *line.directives])
    )
    for variable in VARIABLES:
        os.environ.pop(variable, None)
    warnings += task.warnings()
    chdir = task.text("chdir")
    if chdir is not None and not os.path.isdir(chdir):
        raise InputError(f"{task.directives['chdir'].label}: there is no folder {chdir!r}.")
    name = _job_name(task, line)
    spec = WorkflowSpec(origin=origin, name=name, warnings=warnings)
    if task.indexes and task.indexes.max_running:
        spec.limits, spec.written_keys = (
            Limits(max_running=task.indexes.max_running),
            frozenset({"max_running"}),
        )

    default_memory: dict[str, str] = {}
    if local:
        spec.warnings += _start_time_warnings(task)
    else:
        known = _describe_allocations(spec, task, options)
        default_memory = preflight.default_memory(
            known.groups["default"], preflight.on_cluster(known.cluster)
        )
    folder = uuid.uuid4().hex[:8]
    files = task_files(task, name, script, line.rest[1:], default_memory)
    spec.scripts = {f"{folder}/{path}": content for path, content in files.items()}
    spec.jobs = _jobs(task, name, f'. "$WALKAWAY_OUTPUT"/scripts/{folder}/start', options)
    return spec, task


def _script_of(line: CommandLine) -> tuple[str, bytes]:
    wrap: Directive | None = in_force(line.directives).get("wrap")
    if wrap is not None:
        if line.rest:
            raise InputError(
                f"--wrap takes the place of a script, so {line.rest[0]!r} would be ignored. "
                "Put the whole command in quotes after --wrap."
            )
        return "--wrap", os.fsencode(f"#!/bin/sh\n:\n{wrap.value}\n")
    if not line.rest and sys.stdin.isatty():
        raise InputError("Name a script, as in `walkaway sbatch job.sh`.")
    path = line.rest[0] if line.rest else "-"
    if path == "-":
        script = sys.stdin.buffer.read(SCRIPT_BYTES_MAX + 1)
    else:
        with open(path, "rb") as file:
            script = file.read(SCRIPT_BYTES_MAX + 1)
    if len(script) > SCRIPT_BYTES_MAX:
        raise InputError(f"{origin_of(path)} is larger than {SCRIPT_BYTES_MAX >> 20} MiB. Is it the script?")
    return origin_of(path), script


def _start_time_warnings(task: Task) -> list[str]:
    """Only Slurm can hold a start back, and a local run does not go through Slurm."""
    delays = (task.directives[name] for name in ("dependency", "begin") if task.text(name))
    return [
        f"{each.label} is ignored with --local, so the tasks start at once. To wait, leave out --local."
        for each in delays
    ]


def _job_name(task: Task, line: CommandLine) -> str:
    if "job-name" in task.directives:
        return to_line(task.text("job-name"), task.directives["job-name"].label)
    if line.rest and line.rest[0] != "-":
        return os.path.basename(line.rest[0])
    return "wrap" if "wrap" in task.directives else "sbatch"


def _describe_allocations(spec: WorkflowSpec, task: Task, options: Options) -> Settings:
    """Gives the spec its group and cluster. Returns its settings with the flags and the user's config."""
    if clusters := task.directives.get("clusters"):
        spec.cluster = to_cluster(clusters.value, clusters.label)
        spec.written_keys |= {"cluster"}
    group = spec.groups["default"] = GroupSpec(
        account=task.text("account"),
        partition=task.text("partition"),
        qos=task.text("qos"),
        sbatch=tuple(task.allocation_options()),
        nodes_per_allocation=task.nodes,
        slots=task.cpus if task.takes_whole_node else None,  # Then a node runs one task at a time.
    )
    settings = compile_settings(spec, apply_config(spec, options, local=False)[0], cwd="/", backend="slurm")
    known, environ = settings.groups["default"], preflight.on_cluster(settings.cluster)
    at_once = min(task.indexes.size if task.indexes else 1, settings.limits.max_running or sys.maxsize)
    group = allocations.with_shape(group, task, known, at_once, environ)
    if task.time_s is not None:
        walltime_s = known.walltime_s or 0
        # A walltime from the user's config is kept only if a task fits in it.
        if options.walltime is None and walltime_s <= task.time_s:
            walltime_s = allocations.choose_walltime_s(task.time_s, known, environ)
            group = structs.replace(group, walltime=math.ceil(walltime_s / 60))
        if walltime_s < task.time_s:
            spec.warnings.append(allocations.walltime_warning(task.time_s, walltime_s))
    spec.groups["default"] = group
    return settings


def _jobs(task: Task, name: str, start: str, options: Options) -> list[JobSpec]:
    job = JobSpec(
        f"{start} 0",
        name,
        cpus=task.cpus // task.packed_ranks,
        tasks=task.packed_ranks,
        memory=f"{math.ceil(task.memory_bytes / 1024)}K" if task.memory_bytes else None,
        gpus=task.gpus or visible_gpus(task.text("gres")) or 0,
        nodes=task.nodes,
        timeout=task.time_s and task.time_s / 60,
        cwd=task.text("chdir"),
        rerun="no-requeue" not in task.directives or options.retries is not None,
    )
    if task.indexes is None:
        return [job]
    return [
        structs.replace(job, command=f"{start} {{task}}", name=f"{name}_{{task}}", sweep={"task": part})
        for part in task.indexes.parts
    ]
