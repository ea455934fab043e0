"""What a runner may use: what its allocation grants, or else this machine."""

import math
import os
from collections.abc import Mapping

from walkaway.common.cgroups import cgroup_folders, memory_limits
from walkaway.common.small_files import read_small
from walkaway.machine.gpus import gpu_ids
from walkaway.workflow.model.resources import Resources

MEBIBYTE = 1 << 20


def detect_grant(environ: Mapping[str, str]) -> Resources:
    cpus = _slurm_cpus(environ) or _machine_cpus()
    return Resources(cpus, _memory_bytes(environ, cpus), len(gpu_ids(environ)))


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
    return min([granted or machine_memory_bytes(), *memory_limits()])


def _number(text: str | bytes) -> int:
    """Zero for "max", "-1", nothing and nonsense."""
    try:
        return max(int(text), 0)
    except ValueError:
        return 0
