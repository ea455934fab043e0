"""Makes a job's own part of the allocation look like all of it, so that a plain `srun` keeps to that part."""

import itertools
import os
import re
import shlex

from walkaway.common.job_variables import GPU_VARIABLES
from walkaway.machine.gpus import gpu_ids
from walkaway.machine.processes import find_program

# These describe the runner's own step or the whole allocation, and srun or MPI would take them as requests.
# With a memory variable, srun is refused because the runner's step holds all the memory.
_STEP_PREFIXES = (
    b"SLURM_CPU_BIND", b"SLURM_MEM_BIND", b"SLURM_MEM_PER_", b"SLURM_STEP", b"SLURM_PMI", b"PMI_", b"PMIX_",
    b"SLURM_NTASKS",
)  # fmt: skip
_STEP_VARIABLES = (
    b"SLURM_NPROCS", b"SLURM_DISTRIBUTION", b"SLURM_CPUS_PER_TASK", b"SLURM_CPUS_PER_GPU",
    b"SRUN_CPUS_PER_TASK", b"SLURM_TRES_PER_TASK", b"SLURM_KILL_BAD_EXIT", b"SLURM_WAIT", b"SLURM_HOSTFILE",
    b"SLURM_EXPORT_ENV", b"SLURM_GTIDS", b"SLURM_GPUS", b"SLURM_GPUS_PER_TASK", b"SLURM_WALKAWAY_CPUS",
    b"SLURM_WALKAWAY_GPUS",
)  # fmt: skip
# It is part of the package, because scratch may be mounted noexec.
_TASK_PROLOG = os.fsencode(os.path.join(os.path.dirname(__file__), "task_prolog.sh"))

# No variable picks srun's nodes but SLURM_HOSTFILE, which also limits the tasks and so breaks `srun -n`.
# It is still set, for an srun that is called by its path or after the job has reset PATH.
_SRUN_WRAPPER = """#!/bin/sh
if [ "$SLURM_HOSTFILE" = "$SLURM_WALKAWAY_HOSTFILE" ]; then unset SLURM_HOSTFILE; fi
exec "$WALKAWAY_SRUN" ${WALKAWAY_OTHER_HOSTS:+"--exclude=$WALKAWAY_OTHER_HOSTS"} "$@"
"""
# sbatch reads that variable too, and a job that it submits must not wait for our nodes.
_SBATCH_WRAPPER = """#!/bin/sh
if [ "$SLURM_HOSTFILE" = "$SLURM_WALKAWAY_HOSTFILE" ]; then unset SLURM_HOSTFILE; fi
exec {sbatch} "$@"
"""


class Steps:
    def __init__(self, env: dict[bytes, bytes], host: str, scratch: str, inherits_gpus: bool = False) -> None:
        """Changes `env` to that of a job on this node alone.

        `inherits_gpus` says that the allocation asked for all its GPUs with --gres, which each step inherits.
        """
        self._host = host
        self._scratch = scratch
        self._allocated = expand_hosts(os.fsdecode(env.get(b"SLURM_JOB_NODELIST", b"")))
        self._cpus = env.get(b"SLURM_CPUS_ON_NODE", b"1")
        self._gpus = len(gpu_ids({os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}))
        self._gpu_request = {} if inherits_gpus else _request_for_gpus(env, self._gpus)
        # Where the nodes have different GPUs, each runner is a step of its own.
        self._nodes_are_alike = env.get(b"SLURM_STEP_NUM_NODES") == b"%d" % len(self._allocated)
        self._wrapper = f"{scratch}/bin/srun"
        self._wrapped = False
        if len(self._allocated) > 1:
            os.mkdir(f"{scratch}/bin", 0o700)
            _write(self._wrapper, _SRUN_WRAPPER)
            if sbatch := find_program("sbatch", env.get(b"PATH", b"")):
                real = shlex.quote(os.path.abspath(os.fsdecode(sbatch)))
                _write(f"{scratch}/bin/sbatch", _SBATCH_WRAPPER.replace("{sbatch}", real))
            self._wrapped = os.access(self._wrapper, os.X_OK)  # Not where scratch is mounted noexec.
        for name in [name for name in env if name.startswith(_STEP_PREFIXES) or name in _STEP_VARIABLES]:
            del env[name]
        env[b"SLURM_OVERLAP"] = b"1"  # The runner's step holds every CPU, so srun would wait for ever.
        env[b"SLURM_NODEID"] = env[b"SLURM_PROCID"] = b"0"
        env.update(self._on_hosts((host,), self._own_host_file(tasks=1)))

    def with_wrapper(self, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """For after a preamble, which may have put Slurm's own folder first on the PATH."""
        path = env.get(b"PATH", b"")
        srun = find_program("srun", path) if self._wrapped else None
        if srun is None:
            return env
        if b"/walkaway." in srun:  # That of the job in which this runner was started.
            srun = env.get(b"WALKAWAY_SRUN", srun)
        folder = os.fsencode(os.path.dirname(self._wrapper))
        return {**env, b"PATH": folder + b":" + path, b"WALKAWAY_SRUN": srun}

    def on_one_node(self, env: dict[bytes, bytes], tasks: int, gpus: int, cpus: tuple[int, ...]) -> None:
        if tasks > 1:
            # The CPUs of a task are not named: srun would give that many, and to every job the same ones.
            names = (b"SLURM_NTASKS", b"SLURM_NPROCS", b"SLURM_TASKS_PER_NODE")
            env |= self._on_hosts((self._host,), self._own_host_file(tasks))
            env |= dict.fromkeys(names, b"%d" % tasks)
            cpus = cpus or tuple(os.sched_getaffinity(0))  # This undoes a site's binding of each task.
        if cpus:
            env[b"SLURM_WALKAWAY_CPUS"] = ",".join(map(str, cpus)).encode()
        if gpus:
            env |= self._gpu_request
        if self._gpus:
            # A job that has all the GPUs leaves it to srun's options how its tasks divide them.
            env[b"SLURM_WALKAWAY_GPUS"] = _gpu_settings(env) if gpus < self._gpus else b""
        if cpus or gpus < self._gpus:
            env[b"SLURM_WALKAWAY_JOB_ID"] = env.get(b"SLURM_JOB_ID", b"")
            if (users_own := env.get(b"SLURM_TASK_PROLOG", b"")) != _TASK_PROLOG:
                env |= {b"SLURM_TASK_PROLOG": _TASK_PROLOG, b"SLURM_WALKAWAY_NEXT_PROLOG": users_own}

    def on_several_nodes(self, env: dict[bytes, bytes], hosts: tuple[str, ...], host_file: str) -> None:
        env |= self._on_hosts(hosts, host_file)
        if len(hosts) == len(self._allocated):
            env.pop(b"SLURM_HOSTFILE", None)  # Any srun runs on the right nodes.
        # Slurm refuses a count that one node lacks, and a count for the whole step would need every node's.
        if self._nodes_are_alike and b"SLURM_GRES" in self._gpu_request:
            env |= self._gpu_request

    def _on_hosts(self, hosts: tuple[str, ...], host_file: str) -> dict[bytes, bytes]:
        count, listed = b"%d" % len(hosts), ",".join(hosts).encode()
        cpus = self._cpus if len(hosts) == 1 else b"%s(x%s)" % (self._cpus, count)
        variables = {
            b"SLURM_NNODES": count,
            b"SLURM_JOB_NUM_NODES": count,
            b"SLURM_NODELIST": listed,
            b"SLURM_JOB_NODELIST": listed,
            b"SLURM_JOB_CPUS_PER_NODE": cpus,
            b"SLURM_TASKS_PER_NODE": cpus,  # Where mpirun finds its slots.
        }
        if self._wrapped:
            variables[b"WALKAWAY_OTHER_HOSTS"] = ",".join(
                h for h in self._allocated if h not in hosts
            ).encode()
        if len(self._allocated) > 1:
            variables[b"SLURM_HOSTFILE"] = variables[b"SLURM_WALKAWAY_HOSTFILE"] = os.fsencode(host_file)
        return variables

    def _own_host_file(self, tasks: int) -> str:
        path = f"{self._scratch}/host.{tasks}"
        if len(self._allocated) > 1 and not os.path.exists(path):
            _write(path, f"{self._host}\n" * tasks)
        return path


def _request_for_gpus(env: dict[bytes, bytes], count: int) -> dict[bytes, bytes]:
    """Makes srun ask for all the runner's GPUs, so that a step can reach them by the same ids."""
    if not count or b"SLURM_SHARDS_ON_NODE" in env or b"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" in env:
        return {}
    if b"SLURM_GPUS" in env:  # Slurm may refuse --gres to an allocation that asked with --gpus.
        return {b"SLURM_GPUS": b"%d" % count}
    return {b"SLURM_GRES": b"gpu:%d" % count}


def _gpu_settings(env: dict[bytes, bytes]) -> bytes:
    """Words for the task prolog: NAME=VALUE for each variable that the job has, and NAME for any other."""
    names = map(str.encode, GPU_VARIABLES)
    return b" ".join(name + b"=" + b"".join(env[name].split()) if name in env else name for name in names)


def _write(path: str, text: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
        file.write(os.fsencode(text))


def expand_hosts(hostlist: str) -> list[str]:
    """Slurm's short form, as in `r[1-2]n[08-10,15],login`."""
    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        parts = re.split(r"\[([^\]]*)\]", pattern)
        choices = [_expand_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        hosts += map("".join, itertools.product(*choices))
    return hosts


def _expand_numbers(ranges: str) -> list[str]:
    numbers = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        numbers += [str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1)]
    return numbers
