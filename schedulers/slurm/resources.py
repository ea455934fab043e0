"""The CPUs, memory and GPUs that a request brings on one node, by options and variables together."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from walkaway.schedulers.slurm.script import MEBIBYTE, resource_options
from walkaway.workflow.model.resources import Resources, gres_gpus, visible_gpus
from walkaway.workflow.model.settings import Group

_VARIABLES = {
    "SBATCH_CPUS_PER_GPU": "cpus-per-gpu",
    "SBATCH_CORE_SPEC": "core-spec",
    "SBATCH_EXCLUSIVE": "exclusive",
    "SBATCH_GPUS": "gpus",
    "SBATCH_GPUS_PER_NODE": "gpus-per-node",
    "SBATCH_GPUS_PER_SOCKET": "gpus-per-socket",
    "SBATCH_GPUS_PER_TASK": "gpus-per-task",
    "SBATCH_GRES": "gres",
    "SBATCH_HINT": "hint",
    "SBATCH_MEM_PER_CPU": "mem-per-cpu",
    "SBATCH_MEM_PER_GPU": "mem-per-gpu",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_OVERCOMMIT": "overcommit",
    "SBATCH_SIGNAL": "signal",
    "SBATCH_THREAD_SPEC": "thread-spec",
    "SBATCH_THREADS_PER_CORE": "threads-per-core",
    "SBATCH_TRES_PER_TASK": "tres-per-task",
    "SLURM_HINT": "hint",
}
# One of these on the command line cancels the variables of the others.
_RIVALS = ({"mem", "mem-per-cpu", "mem-per-gpu"}, {"exclusive", "oversubscribe"})
_MEBIBYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}


class Request(NamedTuple):
    """What is asked of each node. Zero means that nothing names it."""

    whole: bool  # All of the node's CPUs and GPUs come with it.
    cpus: int
    gpus: int
    cpus_per_gpu: int
    memory_bytes: int
    memory_per_cpu_bytes: int
    memory_per_gpu_bytes: int

    @property
    def names_cpus(self) -> bool:
        return bool(self.whole or self.cpus or self.cpus_per_gpu)

    def least(self) -> Resources:
        """What a node must have. Its memory is 0 if the request leaves that to the site."""
        return self._with_memory(max(self.cpus, self.cpus_per_gpu * self.gpus, 1), self.gpus)

    def granted_on(self, node: Resources) -> Resources:
        shape = self._with_memory(node.cpus, node.gpus) if self.whole else self.least()
        memory_bytes = min(shape.memory_bytes or node.memory_bytes, node.memory_bytes)
        return Resources(shape.cpus, memory_bytes, shape.gpus)

    def _with_memory(self, cpus: int, gpus: int) -> Resources:
        scaled = self.memory_per_cpu_bytes * cpus or self.memory_per_gpu_bytes * gpus
        return Resources(cpus, self.memory_bytes or scaled, gpus)


def options_in_force(group: Group, environ: Mapping[str, str]) -> dict[str, str]:
    """By long name. The command line beats a variable, and a later option beats an earlier one."""
    options = {name: environ[variable] for variable, name in _VARIABLES.items() if variable in environ}
    for option in resource_options(group):
        for rivals in _RIVALS:
            if option.name in rivals:
                options = {name: value for name, value in options.items() if name not in rivals}
        options["ntasks-per-node" if option.name == "tasks-per-node" else option.name] = option.value or ""
    return options


def read_request(group: Group, environ: Mapping[str, str]) -> Request:
    """A value that makes no sense counts as absent here, and sbatch then refuses it in its own words."""
    options = options_in_force(group, environ)

    def count(name: str) -> int:
        """Of a number, or of a list of GPUs such as a100:2,v100:1."""
        return sum(map(int, re.findall(r"(?:^|[:,])(\d{1,9})(?=,|$)", options.get(name, ""))))

    def share(name: str) -> int:
        return math.ceil(count(name) / group.nodes_per_allocation)

    per_task = options.get("tres-per-task", "").replace("=", ":")
    cpus_in_tres = re.search(r"\bcpu:(\d{1,9})", per_task)
    cpus_per_task = int(cpus_in_tres[1]) if cpus_in_tres else count("cpus-per-task")
    tasks = share("ntasks") or count("ntasks-per-node")
    gpus = max(
        visible_gpus(options.get("gres")) or count("gpus-per-node"),
        share("gpus"),
        count("gpus-per-socket") * (count("sockets-per-node") or 1),
        (count("gpus-per-task") or gres_gpus(per_task) or 0) * (tasks or 1),
    )
    if tasks_per_gpu := count("ntasks-per-gpu"):
        gpus = gpus or math.ceil(tasks / tasks_per_gpu)
        tasks = tasks or gpus * tasks_per_gpu
    if "overcommit" in options:
        tasks = min(tasks, 1)
    cpus = cpus_per_task * (tasks or 1) or tasks
    return Request(
        whole=options.get("exclusive") in ("", "exclusive"),
        cpus=max(cpus, count("mincpus")),
        gpus=gpus,
        cpus_per_gpu=count("cpus-per-gpu"),
        memory_bytes=_bytes(options.get("mem", "")),
        memory_per_cpu_bytes=_bytes(options.get("mem-per-cpu", "")),
        memory_per_gpu_bytes=_bytes(options.get("mem-per-gpu", "")),
    )


def _bytes(text: str) -> int:
    size = re.fullmatch(r"(\d{1,15})([KMGT]?)B?", text.strip().upper())
    return math.ceil(int(size[1]) * _MEBIBYTES[size[2]]) * MEBIBYTE if size else 0
