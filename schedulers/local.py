"""The local back end. An allocation is a runner process here, and the queue is the process table."""

import contextlib
import os
import signal
import subprocess
import sys

import msgspec

from walkaway.common.job_variables import user_environment
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.job_output import file_tail, open_log
from walkaway.schedulers.base import Order, QueueRow, Refusal, local_id

# Starts the runner and leaves at once, so the runner is no child of a program that may never reap it.
# A shell would drop exported functions and oddly named variables, and os.environ has Python's own LC_CTYPE.
_DETACH = """
import os, sys
with open("/proc/self/environ", "rb") as file:
    entries = [entry.partition(b"=") for entry in file.read().split(b"\\0")]
os.posix_spawn(sys.argv[1], sys.argv[1:], {name: value for name, _, value in entries if name})
"""


def local_output_path(layout: Layout, number: int, allocation_id: str) -> str:
    return f"{layout.allocation_logs(number)}/{allocation_id}.out"


class LocalScheduler:
    def __init__(self, layout: Layout, workflow: str) -> None:
        self._layout = layout
        self._workflow = workflow

    def submit(self, order: Order) -> list[str] | Refusal:
        try:
            with open(
                open_log(local_output_path(self._layout, order.number, local_id(order.token))), "ab"
            ) as log:
                subprocess.run(
                    [sys.executable, "-P", "-S", "-c", _DETACH, *order.runner_command()],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=user_environment(os.environ),
                    cwd="/",
                    start_new_session=True,
                    check=True,
                )
        except (OSError, subprocess.CalledProcessError) as error:
            return Refusal("permanent", f"The runner could not be started: {error}")
        return [local_id(order.token)]

    def queue(self) -> list[QueueRow] | None:
        return [QueueRow(local_id(token), token, "running", "RUNNING") for token in self._runners()]

    def cancel(self, scheduler_ids: list[str]) -> bool:
        for token, pid in self._runners().items():
            if local_id(token) in scheduler_ids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
        return True

    def set_dependency(self, scheduler_id: str, after: list[str]) -> bool:
        return False

    def output_tail(self, number: int, scheduler_id: str) -> str:
        return file_tail(local_output_path(self._layout, number, scheduler_id))

    def _runners(self) -> dict[str, int]:
        """Token to pid. A copy of the output folder has the same workflow id, so the path must match too."""
        found: dict[str, int] = {}
        for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal()):
            with (
                contextlib.suppress(OSError, msgspec.DecodeError),
                open(f"/proc/{pid}/cmdline", "rb") as file,
            ):
                words = file.read().split(b"\0")
                if len(words) > 3 and words[-3].endswith(b".runner_process"):
                    order = msgspec.json.decode(words[-2], type=Order)
                    if (order.workflow, order.output) == (self._workflow, self._layout.root):
                        found.setdefault(order.token, pid)
        return found
