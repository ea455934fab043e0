"""Run Slurm's commands within a time limit, and read the values that they print."""

import contextlib
import logging
import os
import re
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

from walkaway.common.units import clock_seconds
from walkaway.schedulers.slurm.saved_environment import without_job_variables

if TYPE_CHECKING:
    import subprocess

log = logging.getLogger(__name__)

TIMEOUT_S = 120.0  # Above Slurm's own limit for one message, which a site may raise to 100 s.
LOOK_S = 2.0  # Between looks at what a slow command has printed so far.
NOT_STARTED = 127

# Each of these filters or reshapes a command's answer, or makes it act on other jobs.
_PREFERENCES = ("SQUEUE_", "SINFO_", "SACCT_", "SACCTMGR_", "SCANCEL_", "SCONTROL_")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class CommandResult(NamedTuple):
    code: int | None  # None: we ended it.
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


def cluster_options(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def call(
    argv: Sequence[str],
    environ: Mapping[str, str],
    *,
    stdin: str = "",
    cwd: str = "/",
    timeout_s: float = TIMEOUT_S,
    stop_at: re.Pattern[str] | None = None,
) -> CommandResult:
    """A command that prints `stop_at` to stderr and goes on running is ended, as at a time-out."""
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
        result = _wait(process, stdin, timeout_s, stop_at)
    finally:
        if process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=1)
    log.debug("%s exited with %s, and printed %.2000r", argv[0], result.code, result.out + result.err)
    return result


def _wait(
    process: "subprocess.Popen[bytes]", stdin: str, timeout_s: float, stop_at: re.Pattern[str] | None
) -> CommandResult:
    import subprocess

    # After one time-out, communicate() would never send the rest of its input.
    pipe, process.stdin = process.stdin, None
    threading.Thread(target=_send, args=(pipe, os.fsencode(stdin)), daemon=True).start()
    end_s = time.monotonic() + timeout_s
    while True:
        try:
            out, err = process.communicate(timeout=min(LOOK_S, end_s - time.monotonic()))
            return CommandResult(process.returncode, _text(out), _text(err))
        except subprocess.TimeoutExpired as error:
            said, program = _text(error.stderr or b""), error.cmd[0]
        if stop_at is not None and stop_at.search(said):
            return CommandResult(None, "", said)
        if time.monotonic() >= end_s:
            return CommandResult(None, "", f"{said}{program} gave no answer in {timeout_s:g} s")


def _send(pipe: IO[bytes], data: bytes) -> None:
    with contextlib.suppress(OSError), pipe:
        pipe.write(data)


def _text(output: bytes) -> str:
    return _COLOUR.sub("", output.decode(errors="replace")).replace("\r\n", "\n")


def parse_time_s(text: str) -> float | None:
    """A duration as Slurm reads and prints it. None for UNLIMITED, NOT_SET, INVALID and the like."""
    return clock_seconds(text.strip())
