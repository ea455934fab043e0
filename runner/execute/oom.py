"""Makes the OOM killer choose a job rather than the runner, and tells which job it killed."""

import contextlib
import os
import re
import signal

from walkaway.common.cgroups import cgroup_folders
from walkaway.common.small_files import read_small

SCORE_STEP = 900
SCORE_MAX = 1000
COUNT_FRESH_S = 0.05

_KILL_COUNT = re.compile(rb"^oom_kill (\d+)", re.MULTILINE)
# Slurm names an allocation's group by its job id, or from 26.05 by its SLUID.
_ALLOCATION_GROUP = re.compile(r"/job_\d+/|slurmstepd\.scope/s[0-9A-Z]{13}/")
_SLURM_REPORT = re.compile(
    rb"error: Detected \d+ oom.kill event|^srun: error: \S+ tasks? \S+ Out Of Memory", re.MULTILINE
)


class OomScore:
    """While entered, the runner takes its jobs' score, so that a child has it from its first instruction.

    Writing to the child after the spawn would miss whatever it had forked by then.
    """

    def __init__(self) -> None:
        self._own = self._of_jobs = b""
        self._fd: int | None = None
        with contextlib.suppress(OSError, ValueError):
            own = int(read_small("/proc/self/oom_score_adj"))
            self._own, self._of_jobs = b"%d\n" % own, b"%d\n" % min(max(own, 0) + SCORE_STEP, SCORE_MAX)
            fd = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
            os.write(fd, self._own)
            self._fd = fd

    def __enter__(self) -> None:
        if self._fd is not None:
            os.write(self._fd, self._of_jobs)

    def __exit__(self, *_: object) -> None:
        if self._fd is not None:
            os.write(self._fd, self._own)

    def is_held_by(self, pid: int) -> bool:
        """The score survives setsid, a cleared environment and exit, so it marks a job's descendants."""
        distinct = self._fd is not None and self._own != self._of_jobs
        return distinct and read_small(f"/proc/{pid}/oom_score_adj") == self._of_jobs

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


class OomKills:
    """The kernel's count of OOM kills in our control group. Each kill explains at most one job."""

    def __init__(self, counter_path: str | None = None) -> None:
        self._path = counter_path or _counter_path()
        self._only_ours = _ALLOCATION_GROUP.search(self._path) is not None
        self._count = 0
        self._counted_at = -COUNT_FRESH_S
        self._explained = 0

    def count(self, now: float) -> int:
        if now - self._counted_at >= COUNT_FRESH_S:
            self._counted_at = now
            self._recount()
        return self._count

    def explains(self, exit_code: int, count_at_start: int, stderr_end: bytes, *, alone: bool) -> bool:
        """Whether a job that failed, and that the runner did not kill, ran out of memory."""
        if _SLURM_REPORT.search(stderr_end):
            return True
        # A program that loses a worker to the killer fails with a code of its own choosing.
        if exit_code not in (-signal.SIGKILL, 128 + signal.SIGKILL) and not (alone and self._only_ours):
            return False
        self._recount()
        explained = max(self._explained, count_at_start)
        if self._count <= explained:
            return False
        self._explained = explained + 1
        return True

    def _recount(self) -> None:
        if found := _KILL_COUNT.search(read_small(self._path)):
            self._count = int(found[1])


def _counter_path() -> str:
    for folder in cgroup_folders("memory"):
        for name in ("memory.events", "memory.oom_control"):
            if _KILL_COUNT.search(read_small(f"{folder}/{name}")):
                return f"{folder}/{name}"
    return "/proc/vmstat"
