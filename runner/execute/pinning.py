"""Chooses the CPUs of jobs that have `pin`, and binds new processes to them."""

import contextlib
import os
from collections.abc import Iterator


class PinnedCpus:
    def __init__(self, numa_nodes: list[list[int]]) -> None:
        self._numa_nodes = numa_nodes
        self._jobs_on = {cpu: 0 for node in numa_nodes for cpu in node}

    def take(self, count: int) -> tuple[int, ...]:
        """Free CPUs, from as few NUMA nodes as will do. If slots outnumber CPUs, the least used follow."""
        free = [[cpu for cpu in node if not self._jobs_on[cpu]] for node in self._numa_nodes]
        chosen: list[int] = []
        while free and (wanted := count - len(chosen)):
            # The tightest node that is large enough, which keeps the others whole for larger jobs.
            large_enough = [node for node in free if len(node) >= wanted]
            node = min(large_enough, key=len) if large_enough else max(free, key=len)
            free.remove(node)
            chosen += node[:wanted]
        if wanted := count - len(chosen):
            busy = [cpu for cpu, jobs in self._jobs_on.items() if jobs]
            chosen += sorted(busy, key=self._jobs_on.__getitem__)[:wanted]
        for cpu in chosen:
            self._jobs_on[cpu] += 1
        return tuple(sorted(chosen))

    def release(self, cpus: tuple[int, ...]) -> None:
        for cpu in cpus:
            self._jobs_on[cpu] -= 1


@contextlib.contextmanager
def bound_to(cpus: tuple[int, ...]) -> Iterator[None]:
    """Binds the calling thread for a while, so that a process that it starts never runs anywhere else."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
