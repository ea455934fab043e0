"""The local back end. An allocation is a runner process here, and the queue is the process table."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from walkaway.common.job_variables import user_environment
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.job_output import file_tail, open_log
from walkaway.machine.capacity import detect_grant
from walkaway.schedulers.base import Capabilities, NodeEnvironment, Order, QueueRow, Refusal, Scheduler
from walkaway.schedulers.environment_file import load_environment, write_environment
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Group, Settings

# Starts the runner and leaves at once, so the runner is no child of a program that may never reap it.
# A shell would drop exported functions and oddly named variables, and os.environ has Python's own LC_CTYPE.
_DETACH = """
import os, sys
with open("/proc/self/environ", "rb") as file:
    entries = [entry.partition(b"=") for entry in file.read().split(b"\\0")]
os.posix_spawn(sys.argv[1], sys.argv[1:], {name: value for name, _, value in entries if name})
"""


CAPABILITIES = Capabilities(
    name="local",
    submit_command="start",
    has_queue=False,
    has_standby=False,
    has_arrays=False,
    has_walltime=False,
    excludes_hosts=False,
    sees_all_hosts=False,
)


def local_id(token: str) -> str:
    return f"local-{token}"


def _output_path(layout: Layout, number: int, scheduler_id: str) -> str:
    return f"{layout.allocation_logs(number)}/{scheduler_id}.out"


class LocalBackend:
    capabilities = CAPABILITIES
    output_path = staticmethod(_output_path)

    def scheduler(self, layout: Layout, workflow: str, cluster: str | None = None) -> Scheduler:
        return LocalScheduler(layout, workflow)

    def workflows_in(self, layout: Layout) -> list[str]:
        return sorted({order.workflow for _, order in _runner_processes(layout) if order.local})

    def node(self, order: Order, environ: Mapping[str, str]) -> NodeEnvironment:
        return NodeEnvironment(order.token, local_id(order.token), detect_grant(environ))

    def preflight(
        self,
        order: Order,
        settings: Settings,
        needs: Collection[Needs],
        cwd: str,
        *,
        check: bool,
        submitted: bool,
    ) -> tuple[Group, list[str]]:
        # One runner serves every group, with the default group's slots.
        default = order.group if order.group_name == "default" else settings.groups["default"]
        return replace(order.group, largest_node=detect_grant(os.environ), slots=default.slots), []

    def save_environment(self, layout: Layout, environ: Mapping[str, str]) -> None:
        """A runner inherits that of the command that starts it."""

    def refresh_environment(self, layout: Layout, environ: Mapping[str, str]) -> None:
        """The next runner may be started by an old one, so inheriting is not enough any more."""
        write_environment(layout, user_environment(environ))

    def render(self, orders: list[Order]) -> str:
        return ""

    def explain(self, reason: str) -> str | None:
        return None

    def option_at_fault(self, message: str) -> tuple[str, str] | None:
        return None


class LocalScheduler:
    capabilities = CAPABILITIES

    def __init__(self, layout: Layout, workflow: str) -> None:
        self._layout = layout
        self._workflow = workflow

    def submit(self, order: Order) -> list[str] | Refusal:
        try:
            with open(open_log(_output_path(self._layout, order.number, local_id(order.token))), "ab") as log:
                subprocess.run(
                    [sys.executable, "-P", "-S", "-c", _DETACH, *replace(order, local=True).runner_command()],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self._environment(),
                    cwd="/",
                    start_new_session=True,
                    check=True,
                )
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            return Refusal("permanent", f"The runner could not be started: {error}")
        return [local_id(order.token)]

    def queue(self, also: Collection[str] = ()) -> list[QueueRow] | None:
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
        return file_tail(_output_path(self._layout, number, scheduler_id))

    def _environment(self) -> dict[str, str]:
        try:
            return load_environment(self._layout)
        except FileNotFoundError:
            return user_environment(os.environ)

    def _runners(self) -> dict[str, int]:
        """Token to pid."""
        found: dict[str, int] = {}
        for pid, order in _runner_processes(self._layout):
            if order.workflow == self._workflow:
                found.setdefault(order.token, pid)
        return found


def _runner_processes(layout: Layout) -> list[tuple[int, Order]]:
    """Those of this very folder. A copy of it has the same workflow id."""
    found = []
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal()):
        # Another workflow's folder may have a name that our locale cannot spell.
        not_ours = contextlib.suppress(OSError, UnicodeError, msgspec.DecodeError)
        with not_ours, open(f"/proc/{pid}/cmdline", "rb") as file:
            words = file.read().split(b"\0")
            if len(words) > 3 and words[-3].endswith(b".runner_process"):
                order = msgspec.json.decode(words[-2], type=Order)
                if os.path.realpath(order.output) == os.path.realpath(layout.root):
                    found.append((pid, order))
    return found
