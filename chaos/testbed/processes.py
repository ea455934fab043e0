"""Find and kill the processes of a testbed's allocations, looking only below that testbed's own nodes."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable

import psutil

STEP_DAEMON = re.compile(r"slurmstepd: \[(\d+)\.")


def _job_of_step_daemon(process: psutil.Process) -> str | None:
    match = STEP_DAEMON.match(" ".join(process.cmdline()))
    return match[1] if match else None


def allocation_processes(nodes: list[psutil.Process], raw_ids: Collection[str]) -> set[psutil.Process]:
    """What these Slurm jobs run, orphans included, without Slurm's own step daemons."""
    found: set[psutil.Process] = set()
    for node in nodes:
        for process in node.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.name() == "slurmstepd":
                    if _job_of_step_daemon(process) in raw_ids:
                        found.update(process.children(recursive=True))
                elif process.environ().get("SLURM_JOB_ID") in raw_ids:
                    found.update([process, *process.children(recursive=True)])
    return found


def kill_at_once(nodes: list[psutil.Process], raw_ids: Collection[str]) -> int:
    """Stop them all before killing any, so that none can fork or react to another's death."""
    return kill_together(lambda: allocation_processes(nodes, raw_ids))


def kill_together(find: Callable[[], Iterable[psutil.Process]]) -> int:
    """All are stopped first, so that none sees another die. Returns how many there were."""
    stopped: set[psutil.Process] = set()
    while fresh := set(find()) - stopped:
        for process in fresh:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        stopped |= fresh
    for process in stopped:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return len(stopped)
