"""What a runner may use: what its allocation grants, or else this machine."""

import math
import os
import re
from collections.abc import Mapping

from walkaway.common.job_variables import GPU_VARIABLES
from walkaway.machine.cgroups import cgroup_folders
from walkaway.machine.processes import read_small
from walkaway.workflow.model.resources import Resources

MEBIBYTE = 1 << 20


def detect_grant(environ: Mapping[str, str]) -> Resources:
    cpus = _slurm_cpus(environ) or _machine_cpus()
    return Resources(cpus, _memory_bytes(environ, cpus), len(gpu_ids(environ)))


def gpu_ids(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Opaque ids: indexes, UUIDs or MIG names."""
    for variable in GPU_VARIABLES:
        if variable in environ:
            ids: list[str] = []
            for word in map(str.strip, environ[variable].split(",")):
                if word in ("", "NoDevFiles") or word.startswith("-"):
                    break  # The drivers, too, stop at the first id that is not one.
                ids.append(word)
            if ids:
                return tuple(dict.fromkeys(ids))
    if "SLURM_JOB_ID" in environ or any(variable in environ for variable in GPU_VARIABLES):
        return ()
    return tuple(str(index) for index in range(len(machine_gpus())))


def machine_gpus(root: str = "") -> list[str]:
    """The model of each GPU that the drivers show."""
    nvidia = f"{root}/proc/driver/nvidia/gpus"
    models = []
    for name in _names(nvidia):
        found = re.search(rb"^Model:\s*(.+)", read_small(f"{nvidia}/{name}/information"), re.MULTILINE)
        models.append(found[1].decode(errors="replace").strip() if found else "NVIDIA")
    amd = f"{root}/sys/class/kfd/kfd/topology/nodes"
    return models or [
        "AMD " + read_small(f"{amd}/{name}/name").decode(errors="replace").strip()
        for name in _names(amd)
        if _number(read_small(f"{amd}/{name}/gpu_id"))  # CPUs are listed too, with id 0.
    ]


def machine_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _slurm_cpus(environ: Mapping[str, str]) -> int:
    # The shell that salloc opens on a login node has a job id, but none of the job's CPUs, and no such count.
    return _number(environ.get("SLURM_CPUS_ON_NODE", "")) if "SLURM_JOB_ID" in environ else 0


def _machine_cpus() -> int:
    cpus = len(os.sched_getaffinity(0))
    for folder in cgroup_folders("cpu"):
        words = read_small(f"{folder}/cpu.max").split() or [
            read_small(f"{folder}/cpu.cfs_quota_us"),
            read_small(f"{folder}/cpu.cfs_period_us"),
        ]
        quota, period = _number(words[0]), _number(words[-1])
        if quota and period:
            cpus = min(cpus, math.ceil(quota / period))
    return cpus


def _memory_bytes(environ: Mapping[str, str], cpus: int) -> int:
    granted = 0
    if _slurm_cpus(environ):
        granted = MEBIBYTE * (
            _number(environ.get("SLURM_MEM_PER_NODE", ""))
            or _number(environ.get("SLURM_MEM_PER_CPU", "")) * cpus
            or _number(environ.get("SLURM_MEM_PER_GPU", "")) * len(gpu_ids(environ))
        )
    limits = [
        _number(read_small(f"{folder}/{name}"))
        for folder in cgroup_folders("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    return min([granted or machine_memory_bytes(), *filter(None, limits)])


def _number(text: str | bytes) -> int:
    """Zero for "max", "-1", nothing and nonsense."""
    try:
        return max(int(text), 0)
    except ValueError:
        return 0


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
