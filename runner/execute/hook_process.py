"""Waits for the process of a hook, and ends it when it takes too long or is no longer wanted."""

import contextlib
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from walkaway.common.units import format_duration
from walkaway.machine import processes

if TYPE_CHECKING:
    from subprocess import Popen

CHECK_S = 0.25
# After TERM, a hook has this long to clean up. It is also when `notify` runs if its preamble has hung.
TIMEOUT_GRACE_S = 10.0


def timeout_message(timeout_s: float) -> str:
    return (
        f"Error: it timed out after {format_duration(timeout_s)}. "
        'If it needs longer, raise hook_timeout in the workflow file, or set it to "none".'
    )


def wait_for_hook(
    process: "Popen[bytes]", group: int, timeout_s: float | None, unwanted: Callable[[], bool] = lambda: False
) -> bool:
    """False if the hook had to be ended, in which case all its processes have been killed."""
    from subprocess import TimeoutExpired

    started = time.monotonic()
    while not unwanted():
        with contextlib.suppress(TimeoutExpired):
            process.wait(CHECK_S)
            return True
        if timeout_s is not None and time.monotonic() - started >= timeout_s:
            members = _members(group)  # Listed first, since some lose their parent to the TERM.
            processes.send(-group, signal.SIGTERM)
            with contextlib.suppress(TimeoutExpired):
                process.wait(TIMEOUT_GRACE_S)
            processes.kill_processes([each for each in members if _is_alive(each)], spare_srun_guards=True)
            break
    kill_hook(group)
    process.wait()
    return False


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
