"""Which scratch folders belong to the job that has just ended. An Epilog is told nothing about arrays."""

import re
import shutil
from collections.abc import Collection, Mapping
from typing import NamedTuple

from walkaway.admin.removal import Refused
from walkaway.schedulers.slurm.commands import call, query_environment
from walkaway.schedulers.slurm.squeue import PHASES

SQUEUE_TIMEOUT_S = 15.0
# An Epilog has no PATH.
USUAL_PATH = "/usr/bin:/bin:/usr/local/bin:/opt/slurm/bin:/usr/local/slurm/bin"

_HEADER = "JOBID|ARRAY_JOB_ID|ARRAY_TASK_ID|STATE|\n"
_ROW = re.compile(r"(\d+)\|(\d+)\|([^|]+)\|([^|]+)\|", re.ASCII)


class Task(NamedTuple):
    job: str  # The raw id, which SLURM_JOB_ID holds.
    array: str
    number: str | None  # Within its array.
    phase: str


class Squeue:
    def __init__(self, program: str | None, environ: Mapping[str, str]) -> None:
        path = ":".join(filter(None, (environ.get("PATH"), USUAL_PATH)))
        self._program = program or shutil.which("squeue", path=path) or "squeue"
        self._environ = query_environment({**environ, "PATH": path})

    def tasks(self, job: str, node: str | None = None) -> list[Task]:
        """The job, or every task if `job` is an array's id. Raises Refused if Slurm does not tell."""
        argv = [self._program, "--array", "--states=all", f"--jobs={job}", "--format=%A|%F|%K|%T|"]
        answer = call(
            [*argv, f"--nodelist={node}"] if node else argv, self._environ, timeout_s=SQUEUE_TIMEOUT_S
        )
        if not answer.ok and "Invalid job id specified" in answer.err:
            return []
        _, header, body = answer.out.partition(_HEADER)
        rows = [_ROW.fullmatch(line) for line in body.splitlines() if "|" in line]
        if not (answer.ok and header and all(rows)):
            raise Refused(f"squeue does not tell whether job {job} has running siblings: {answer.words}")
        return [
            Task(row[1], row[2], row[3] if row[3].isdecimal() else None, PHASES.get(row[4], "unknown"))
            for row in rows
            if row
        ]


def owned_names(job: str, present: Collection[str], squeue: Squeue, node: str | None) -> list[str]:
    """Those of the names present that are the job's. With `node`, only siblings there can share a folder."""
    tasks = squeue.tasks(job)
    if not tasks:  # Slurm has forgotten it, which it does to an array only after the last task.
        return sorted(name for name in present if name.partition("_")[0] == job)
    own = [task for task in tasks if task.job == job]
    if len(own) != 1:
        raise Refused(f"squeue does not tell which task job {job} is")
    task = own[0]
    if task.phase in ("running", "unknown"):
        raise Refused(f"job {job} has not ended")
    if task.number is None:
        return [job] if job in present else []

    names = {job, f"{job}_{task.number}", f"{task.array}_{task.number}"} - {task.array}
    # One task has the array's id for its own, and its siblings may share a folder of that name.
    # So that folder goes with whichever task ends last.
    if task.array in present:
        siblings = tasks if task.array == job and not node else squeue.tasks(task.array, node)
        if all(sibling.phase in ("ending", "ended") for sibling in siblings):
            names.add(task.array)
    return sorted(names.intersection(present))
