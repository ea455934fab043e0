"""What the trials of one sweep share: a folder, a cluster, and processes for the audits."""

import contextlib
import math
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from chaos.outcome import shared_bytecode
from chaos.testbed.harness import FOREIGN_PREFIXES, Cluster, SlurmJob, unavailable

INJECT = Path(__file__).resolve().parent / "inject"
QUEUE_FRESH_S = 1.0
CLUSTER_CONF = (
    "SelectTypeParameters=CR_Core_Memory,CR_LLN",  # Spread out, or each runner could see the other's pid.
    "KillWait=30",  # A stopped process must outlive its scancel until it is woken.
    "MinJobAge=30",  # Each squeue lists the ended jobs of all trials.
)


class Stage:
    def __init__(self, root: Path, cluster: Cluster | None, auditors: ProcessPoolExecutor) -> None:
        self.root, self.cluster, self.auditors = root, cluster, auditors
        self.stopping = threading.Event()
        env = {k: v for k, v in os.environ.items() if not k.startswith(FOREIGN_PREFIXES)}
        path = os.pathsep.join(filter(None, [str(INJECT), env.get("PYTHONPATH")]))
        self.env = {
            **(cluster.env if cluster else env),
            **shared_bytecode(root / "cache"),
            "PYTHONPATH": path,
        }
        self._queue: list[SlurmJob] = []
        self._asked_s = -math.inf
        self._asking = threading.Lock()

    def allocations(self, workflow: str, since_s: float) -> list[str] | None:
        """A workflow's live Slurm jobs, or None if the queue has not been read since that time."""
        if self.cluster is None:
            return []
        with self._asking:
            if time.monotonic() - self._asked_s > QUEUE_FRESH_S:
                self._asked_s, self._queue = time.monotonic(), self.cluster.queue()
            if self._asked_s < since_s:
                return None
            return [job.id for job in self._queue if f"wa-{workflow}-" in job.name]


@contextlib.contextmanager
def set_stage(*, slurm: bool) -> Iterator[Stage]:
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="walkaway-sweep-"))).resolve()
        cluster = None
        if slurm:
            cgroups = unavailable(cgroups=True) is None
            cluster = Cluster(nodes=4, cpus=128, cgroups=cgroups, accounting=False, conf=CLUSTER_CONF)
            stack.enter_context(cluster)
        auditors = ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn"))
        yield Stage(root, cluster, stack.enter_context(auditors))
