"""How this process's CPUs are grouped into NUMA nodes and cores."""

import os
import re
from collections.abc import Collection

from walkaway.common.small_files import names_in_folder, read_small


def numa_nodes(cpus: Collection[int] | None = None, root: str = "") -> list[list[int]]:
    """These CPUs, by default all that we may use, by NUMA node. The threads of a core stand side by side."""
    system, left = f"{root}/sys/devices/system", set(os.sched_getaffinity(0) if cpus is None else cpus)

    def core_of(cpu: int) -> tuple[int, int]:
        return min(_read_cpus(f"{system}/cpu/cpu{cpu}/topology/thread_siblings_list"), default=cpu), cpu

    nodes = []
    for name in names_in_folder(f"{system}/node"):
        if re.fullmatch("node[0-9]+", name):
            nodes.append(left & _read_cpus(f"{system}/node/{name}/cpulist"))
            left -= nodes[-1]
    # A kernel without NUMA lists no node, and then all CPUs are still left.
    return sorted(sorted(node, key=core_of) for node in (*nodes, left) if node)


def _read_cpus(path: str) -> set[int]:
    """The kernel writes such lists as 0-3,8."""
    spans = re.findall(rb"([0-9]+)(?:-([0-9]+))?", read_small(path))
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}
