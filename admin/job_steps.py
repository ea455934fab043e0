"""The part of `doctor --job` that tests whether a job keeps its GPUs and CPUs inside `srun`."""

import os
import subprocess
import sys
import tempfile

from walkaway.admin.checks import CheckResult
from walkaway.common.job_variables import GPU_VARIABLES
from walkaway.common.units import counted
from walkaway.machine.gpus import GpuVariables, gpu_ids
from walkaway.machine.processes import host_name
from walkaway.machine.topology import numa_nodes
from walkaway.schedulers.slurm.steps import Steps

CHECK = "srun in a job"
SRUN_TIMEOUT_S = 60.0

_SHOW = "import os, sys; print([sorted(os.sched_getaffinity(0)), *map(os.environ.get, sys.argv[1:])])"


def step_result(host: str, code: str, log: str) -> CheckResult:
    """From the exit code and output of `main`. Only jobs that call srun are at stake, so it only warns."""
    if code == "0":
        return CheckResult(CHECK, "ok", f"{host} {log}")
    mend = "Start the ranks of jobs that have `gpus`, `tasks` or `pin` with mpirun, and not with srun."
    return CheckResult(CHECK, "warning", f"{host}: {log}", mend)


def main() -> None:
    """On the node: starts a step as a pinned job would that has the last of the GPUs."""
    gpus, nodes = len(gpu_ids(os.environ)), numa_nodes()
    positions, cpu = range(gpus)[-1:], nodes[-1][-1]
    variables = GpuVariables(os.environ, os.environ).showing(positions)
    env = dict(os.environb)
    with tempfile.TemporaryDirectory() as scratch:
        steps = Steps(env, host_name(), scratch)
        env |= {name.encode(): value.encode() for name, value in variables.items()}
        steps.on_one_node(env, tasks=1, gpus=len(positions), cpus=(cpu,))
        names = list(variables) if gpus else []
        try:
            command = ["srun", sys.executable, "-I", "-c", _SHOW, *names]
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=SRUN_TIMEOUT_S)
        except (OSError, subprocess.TimeoutExpired) as error:
            sys.exit(f"srun did not run: {error}")
    if done.returncode:
        sys.exit(f"srun failed: {done.stderr.strip()}")
    wanted = str([[cpu], *(variables[name] for name in names)])
    if wanted not in done.stdout:
        sys.exit(f"its CPUs and GPUs were {done.stdout.strip()} inside srun, and should have been {wanted}")
    found = f"has {counted(len(nodes), 'NUMA node')} and grants {counted(gpus, 'GPU')}"
    if gpus:
        found += f", named in {', '.join(name for name in GPU_VARIABLES if name in variables)}"
    print(f"{found}. A job keeps its own CPUs and GPUs inside srun")


if __name__ == "__main__":
    main()
