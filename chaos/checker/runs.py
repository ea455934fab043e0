"""The jobs' own record of when they really ran."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

MARK = "record_run"  # In the command of every job that keeps a record.


@dataclass(slots=True)
class Run:
    """One execution of a command. All runs must be timed by one clock."""

    job: str
    attempt: int
    host: str
    pid: int
    started: float
    ended: float | None = None  # None: it was killed, or still runs.
    exit_code: int | None = None
    # What only a simulator knows:
    runner: str | None = None
    command: str = ""
    signalled: bool = False
    cut_off: bool | None = None  # Slurm gave its node up while it ran.


def recorded_command(folder: str | os.PathLike[str], body: str = "true") -> str:
    """A one-line bash command that runs `body` between records of its start and end. `folder` must exist.

    Each record is a file of its own, since appends are not safe on NFS. It has no braces around a word,
    so a sweep leaves it alone.
    """
    fields = (
        '"$WALKAWAY_ATTEMPT" "${SLURMD_NODENAME:-$HOSTNAME}" $$ "$(date +%s.%N)" "$2" "$WALKAWAY_JOB_NAME"'
    )
    path = f'{shlex.quote(os.path.abspath(folder))}/"$run.$1"'
    return (
        f"run=$HOSTNAME.$$.$(date +%s%N); {MARK}() {{ printf '%s\\n' {fields} end > {path}; }}; "
        f"{MARK} start; ( {body} ); code=$?; {MARK} end $code; exit $code"
    )


def read_runs(folder: str | os.PathLike[str]) -> list[Run]:
    """In order of their starts. A record that a kill cut short counts as not written."""
    runs = []
    for path in Path(folder).glob("*.start"):
        if start := _fields(path):
            attempt, host, pid, time, _, name = start
            run = Run(name, int(attempt), host, int(pid), float(time))
            if end := _fields(path.with_suffix(".end")):
                run.ended, run.exit_code = float(end[3]), int(end[4])
            runs.append(run)
    return sorted(runs, key=lambda run: run.started)


def _fields(path: Path) -> list[str] | None:
    text = path.read_text() if path.exists() else ""
    fields = text.removesuffix("\nend\n").split("\n", 5)
    # A signal can kill `date` and spare the shell.
    return fields if text.endswith("\nend\n") and fields[3] else None
