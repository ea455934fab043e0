"""What the loop needs from its machine. `execute` has the real one, and the simulator another."""

from typing import Protocol

from msgspec import Struct

from walkaway.eventstore.format.events import FileStamp, RunnerEvent, StoredValue
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.model.settings import Group


class Launch(Struct, gc=False):
    job: int
    attempt: int
    name: str
    command: str
    context: Context
    needs: Needs
    folder: int  # The log folder, as in Layout.job_log.
    hosts: tuple[str, ...] = ()  # Of a job on several nodes.
    after: tuple[tuple[int, int], ...] = ()  # As in Assigned.
    gpus: tuple[int, ...] = ()  # Positions among the runner's GPUs, chosen when it gets its turn.
    continues: bool = False  # As in Assigned.


class Exit(Struct, gc=False):
    job: int
    exit_code: int  # Minus the signal. 127 or 126 if it could not start, with the reason in its stderr.
    cpu_seconds: float | None = None
    max_rss_bytes: int | None = None
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    out_of_memory: bool = False  # On the kernel's or Slurm's evidence only.
    leftovers: int = 0  # Processes that outlived the command, and were killed.
    inputs: tuple[FileStamp, ...] = ()  # These five are as in Ended.
    outputs: tuple[FileStamp, ...] = ()
    missing: tuple[str, ...] = ()
    value: StoredValue | None = None
    output_error: str = ""
    # Only a notice: the call has ended and its room is free. Its real Exit follows once its value is on disk.
    storing: bool = False


class Node(Protocol):
    terminated: bool  # SIGTERM, SIGINT or SIGHUP has arrived.
    continued_at: float | None  # Monotonic time of the last SIGCONT, which Slurm sends before its SIGTERM.

    @property
    def grace_ends_at(self) -> float | None:
        """A monotonic time, if the SIGTERM was a preemption. It is known a moment after the signal."""

    def prepare(self, groups: dict[str, Group]) -> str | None:
        """Run the preambles of new groups, and node_setup once. Returns what failed. Called off the loop."""

    def abort_prepare(self) -> None:
        """Kill the hook that `prepare` is running, and have it start no other. It returns at once."""

    def start(self, launch: Launch) -> None:
        """Start a job. Exactly one Exit follows, even if it could not start."""

    def signal(self, job: int, name: str) -> None:
        """Send a signal, such as "TERM", to every process of a job. A job that has ended is ignored."""

    def wait(self, seconds: float) -> list[Exit]:
        """Wait for a wake-up, or for a job's end. Its processes are then gone, and its output is written."""

    def observations(self) -> list[RunnerEvent]:
        """Events gathered since the last call: hooks, the machine, measurements and the jobs' own."""

    def close(self, run_teardown: bool) -> None:
        """Run node_teardown if node_setup's turn came, and leave no process or scratch. Off the loop."""


class SubmitterChild(Protocol):
    """The submitter process that a runner starts beside itself when the lease looks free."""

    def start(self, expired_at: int | None, left_s: float | None) -> None:
        """`expired_at` is the holder's last commit, if this runner has seen no other for the lease time."""

    def running(self) -> bool: ...

    def crashed(self) -> bool:
        """Whether the last one ended by an error or a signal."""

    def wake(self) -> None:
        """Tell it that there is a commit to read."""

    def take_wakeup(self) -> bool:
        """Whether it has told us of a new commit since the last call."""

    def retire(self, terminated: bool) -> None:
        """Have it wrap up and release the lease. If `terminated`, it submits nothing more."""

    def kill(self) -> None: ...
