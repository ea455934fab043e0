"""What the submitter needs from the machine that it runs on."""

from typing import Protocol

from walkaway.eventstore.format.events import Process
from walkaway.workflow.model.settings import Settings


class Host(Protocol):
    process: Process  # This one.
    terminated: bool  # SIGTERM has arrived, so nothing more may be submitted.
    retiring: bool  # The runner beside it is leaving or gone, or there never was one.

    def is_gone(self, process: Process) -> bool:
        """True only for a process of this host that has certainly ended."""

    def end_leftovers(self, runner: str) -> bool:
        """Kill what a dead runner of this host left running. True once nothing is left."""

    def run_hook(self, hook: str, run: int, settings: Settings, env: dict[str, str]) -> tuple[int, str]:
        """Run a hook or an export, off the loop. Returns its exit code and the end of its stderr."""

    def stop_hooks(self) -> None: ...

    def wait_for_commit(self, position: int, seconds: float) -> None:
        """Wait for a wake-up. A control commit after `position` may count as one."""

    def wake_runner(self) -> None:
        """Tell the runner beside it that there is a commit to read."""
