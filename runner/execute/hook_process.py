"""Runs the process of any hook, and ends it when it takes too long or is no longer wanted."""

import contextlib
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from walkaway.common.units import format_duration
from walkaway.eventstore.log.job_output import file_tail, open_log
from walkaway.machine import processes
from walkaway.runner.execute.commands import Invocation, start_failure_code

if TYPE_CHECKING:
    from subprocess import Popen

CHECK_S = 0.25
# After TERM, a hook has this long to clean up. It is also when `notify` runs if its preamble has hung.
TIMEOUT_GRACE_S = 10.0
TIMEOUT_ADVICE = 'If it needs longer, raise hook_timeout in the workflow file, or set it to "none".'


def run_hook_process(
    invocation: Invocation,
    cwd: str,
    env: Mapping[bytes, bytes],
    logs: Sequence[str],
    *,
    timeout_s: float | None,
    unwanted: Callable[[], bool],
    group: int = 0,
    timeout_advice: str = TIMEOUT_ADVICE,
) -> tuple[int, str]:
    """Returns the exit code and the end of stderr. `logs` are the paths for stdout and stderr.

    The hook joins the process `group`, or by default leads a new one.
    """
    import subprocess

    program, arguments = invocation
    started = time.monotonic()
    try:
        # Files and not pipes, so that a daemon that it starts neither holds us up nor loses its output.
        with open(open_log(logs[0]), "ab") as out, open(open_log(logs[1]), "ab") as err:
            earlier_bytes = err.tell()
            process = subprocess.Popen(
                arguments,
                executable=program,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                process_group=group,
            )
    except (OSError, ValueError) as error:
        return start_failure_code(error), f"It could not start: {error}"
    ending = _wait(process, group or process.pid, timeout_s, unwanted)
    stderr = file_tail(logs[1], start=earlier_bytes)
    if ending == "exited":
        return process.returncode, stderr
    if ending == "timeout":
        reason = f"Error: it timed out after {format_duration(timeout_s or 0)}. {timeout_advice}"
    else:
        reason = f"It was killed after {time.monotonic() - started:.0f} s, as walkaway had to leave."
    with contextlib.suppress(OSError), open(open_log(logs[1]), "a") as log:
        log.write(f"\n{reason}\n")
    return process.returncode or 1, f"{stderr}\n{reason}".lstrip()


def _wait(
    process: "Popen[bytes]", group: int, timeout_s: float | None, unwanted: Callable[[], bool]
) -> Literal["exited", "timeout", "unwanted"]:
    """Unless the hook exited by itself, all its processes have been killed when this returns."""
    from subprocess import TimeoutExpired

    started, timed_out = time.monotonic(), False
    while not (timed_out or unwanted()):
        with contextlib.suppress(TimeoutExpired):
            process.wait(CHECK_S)
            return "exited"
        timed_out = timeout_s is not None and time.monotonic() - started >= timeout_s
    if timed_out:
        members = _members(group)  # Listed first, since some lose their parent to the TERM.
        processes.send(-group, signal.SIGTERM)
        with contextlib.suppress(TimeoutExpired):
            process.wait(TIMEOUT_GRACE_S)
        processes.kill_processes([each for each in members if _is_alive(each)], spare_srun_guards=True)
    kill_hook(group)
    process.wait()
    return "timeout" if timed_out else "unwanted"


def kill_hook(group: int) -> None:
    members = _members(group)
    processes.send(-group, signal.SIGKILL)
    processes.kill_processes(members, spare_srun_guards=False)


def _members(group: int) -> list[processes.Stat]:
    """A process group, and the descendants that have left it."""
    return processes.with_descendants(stat.pid for stat in processes.all_processes() if stat.group == group)


def _is_alive(earlier: processes.Stat) -> bool:
    now = processes.stat_of(earlier.pid)
    return now is not None and now.start_ticks == earlier.start_ticks
