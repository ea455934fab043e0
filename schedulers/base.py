"""What the submitter needs from whatever grants nodes: Slurm, this machine, or the simulator."""

import sys
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from walkaway.workflow.model.settings import Group


class Order(Struct, frozen=True, omit_defaults=True):
    """One call of sbatch. It travels to the runner on its command line."""

    workflow: str
    output: str
    number: int  # Of the first allocation; it picks the folder of Slurm's output.
    token: str  # The allocation's number as text, or "s" and a Slurm id for that standby's successor.
    group_name: str
    group: Group
    count: int = 1  # More than one is a job array, whose task K has the token `int(token) + K`.
    after: tuple[str, ...] = ()  # Slurm ids that must all have ended.
    exclude: tuple[str, ...] = ()  # Hosts.
    generation: int = 0  # Above 0, a standby that queues its own successor: the Nth without progress.
    progress: int = 0  # The workflow's count of results when that was counted.
    local: bool = False
    features: tuple[str, ...] = ()  # Of the release that ordered it.

    def runner_command(self) -> list[str]:
        # -P keeps the user's folder off sys.path, where their own modules could shadow ours.
        # -Xutf8 lets a job's name and command reach it whole, whatever the node's locale.
        order = msgspec.json.encode(self).decode()
        return [sys.executable, "-P", "-Xutf8", "-m", "walkaway.cli.runner_process", order]


def local_id(token: str) -> str:
    """What stands for the Slurm id of a local allocation."""
    return f"local-{token}"


class Refusal(Struct, frozen=True):
    """Why sbatch gave no id. "unknown" means that the job may exist all the same."""

    kind: Literal["permanent", "passing", "limit", "arrays", "unknown"]
    message: str


class QueueRow(Struct, frozen=True, omit_defaults=True):
    """One allocation of this workflow. An array gives a row for each task."""

    scheduler_id: str = msgspec.field(name="slurm_id")  # "34", or "34_2" for an array task.
    token: str
    # "running" includes suspended. "ending" may still have processes. "unknown" proves nothing.
    phase: Literal["pending", "running", "ending", "ended", "unknown"]
    state: str  # Slurm's own word.
    reason: str = ""
    never_starts: bool = False  # It will pend until a person does something.
    elapsed_s: float | None = None
    left_s: float | None = None


class Scheduler(Protocol):
    """Every call blocks for a bounded time and reports failure in its result."""

    def submit(self, order: Order) -> list[str] | Refusal:
        """Returns one id for each allocation of the order. It never tries twice."""

    def queue(self) -> list[QueueRow] | None:
        """Every allocation of this workflow, recently ended ones too. None if that cannot be told."""

    def cancel(self, scheduler_ids: list[str]) -> bool: ...

    def set_dependency(self, scheduler_id: str, after: list[str]) -> bool:
        """Make a pending allocation wait for these instead."""

    def output_tail(self, number: int, scheduler_id: str) -> str:
        """The end of an allocation's own output, or nothing."""
