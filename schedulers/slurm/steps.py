"""Makes a job's own nodes look like its whole allocation, so that a plain `srun` runs on just those."""

import itertools
import os
import re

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
    b"SLURM_EXPORT_ENV", b"SLURM_GTIDS", b"SLURM_GPUS", b"SLURM_GPUS_PER_TASK",
)  # fmt: skip

# No variable picks srun's nodes but SLURM_HOSTFILE, which also fixes the tasks and so breaks `srun -n`.
_SRUN_WRAPPER = """#!/bin/sh
exec "$WALKAWAY_SRUN" ${WALKAWAY_OTHER_HOSTS:+"--exclude=$WALKAWAY_OTHER_HOSTS"} "$@"
"""


class Steps:
    def __init__(self, env: dict[bytes, bytes], host: str, scratch: str) -> None:
        """Changes `env` to that of a job on this node alone."""
        self._allocated = expand_hosts(os.fsdecode(env.get(b"SLURM_JOB_NODELIST", b"")))
        self._cpus = env.get(b"SLURM_CPUS_ON_NODE", b"1")
        self._wrapper = f"{scratch}/bin/srun"
        self._wrapped = False
        own_host_file = f"{scratch}/host"
        if len(self._allocated) > 1:
            os.mkdir(f"{scratch}/bin", 0o700)
            for path, text in ((self._wrapper, _SRUN_WRAPPER), (own_host_file, f"{host}\n")):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
                    file.write(text)
            self._wrapped = os.access(self._wrapper, os.X_OK)  # Not where scratch is mounted noexec.
        for name in [name for name in env if name.startswith(_STEP_PREFIXES) or name in _STEP_VARIABLES]:
            del env[name]
        env[b"SLURM_OVERLAP"] = b"1"  # The runner's step holds every CPU, so srun would wait for ever.
        env[b"SLURM_NODEID"] = env[b"SLURM_PROCID"] = b"0"
        env.update(self.variables((host,), own_host_file))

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

    def variables(self, hosts: tuple[str, ...], host_file: str) -> dict[bytes, bytes]:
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
        elif len(self._allocated) > 1:
            variables[b"SLURM_HOSTFILE"] = os.fsencode(host_file)
        return variables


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
