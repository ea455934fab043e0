"""Run Slurm's commands within a time limit, and read the values that they print."""

import contextlib
import logging
import os
import re
import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from walkaway.common.units import clock_seconds
from walkaway.schedulers.slurm.saved_environment import without_job_variables

log = logging.getLogger(__name__)

TIMEOUT_S = 120.0  # Above Slurm's own limit for one message, which a site may raise to 100 s.
NOT_STARTED = 127

# Each of these filters or reshapes a command's answer, or makes it act on other jobs.
_PREFERENCES = ("SQUEUE_", "SINFO_", "SACCT_", "SACCTMGR_", "SCANCEL_", "SCONTROL_")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class CommandResult(NamedTuple):
    code: int | None  # None: it timed out.
    out: str
    err: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def words(self) -> str:
        """What to show a user when the command failed."""
        return (self.err.strip() or self.out.strip() or f"no message, and exit code {self.code}")[-2000:]


def query_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """For every command but sbatch: the user's preferences must not change what we see."""
    kept = {
        name: value
        for name, value in without_job_variables(environ).items()
        if not name.startswith(_PREFERENCES)
    }
    return {**kept, "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


def call(
    argv: Sequence[str],
    environ: Mapping[str, str],
    *,
    stdin: str = "",
    cwd: str = "/",
    timeout_s: float = TIMEOUT_S,
) -> CommandResult:
    import subprocess

    pipe = subprocess.PIPE
    log.debug("calling %s", " ".join(argv))
    try:
        # Its own session, so that a time-out also ends whatever a site's wrapper has started.
        process = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, env=environ, cwd=cwd, start_new_session=True
        )
    except OSError as error:
        lasting = isinstance(error, FileNotFoundError | PermissionError)
        return CommandResult(NOT_STARTED if lasting else os.EX_TEMPFAIL, "", f"cannot run {argv[0]}: {error}")
    try:
        out, err = process.communicate(os.fsencode(stdin), timeout=timeout_s)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        if not isinstance(error, subprocess.TimeoutExpired):
            raise
        return CommandResult(None, "", f"{argv[0]} gave no answer in {timeout_s:g} s")
    log.debug("%s exited with %d, and printed %.2000r", argv[0], process.returncode, out + err)
    return CommandResult(process.returncode, _text(out), _text(err))


def _text(output: bytes) -> str:
    return _COLOUR.sub("", output.decode(errors="replace")).replace("\r\n", "\n")


def parse_time_s(text: str) -> float | None:
    """A duration as Slurm reads and prints it. None for UNLIMITED, NOT_SET, INVALID and the like."""
    return clock_seconds(text.strip())
