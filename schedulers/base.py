"""What walkaway needs from whatever grants nodes. tests/schedulers/conformance/ holds each back end to it."""

import sys
from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from walkaway.eventstore.format.layout import Layout
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group, Settings


class Capabilities(Struct, frozen=True, kw_only=True):
    """The planner asks these, and never which back end it has."""

    name: str  # This and the next are for messages.
    submit_command: str
    has_queue: bool  # Allocations wait for nodes. Otherwise one runner process is the only allocation.
    has_standby: bool  # An allocation can wait for the end of another, and that other can be changed.
    has_arrays: bool
    has_walltime: bool
    excludes_hosts: bool  # There are other nodes to be had, and an order can leave some out.
    sees_all_hosts: bool  # An allocation that the queue does not list has ended.

    @property
    def job_noun(self) -> str:
        return f"{self.name} job"


class Order(Struct, frozen=True, omit_defaults=True):
    """One request for allocations. It travels to the runner as JSON on its command line, across releases."""

    workflow: str
    output: str
    number: int  # Of the first allocation. It picks the folder for the allocation's own output.
    token: str  # The allocation's number as text, or "s" and a standby's id for that standby's successor.
    group_name: str
    group: Group
    count: int = 1  # More than one is an array, whose task K has the token `int(token) + K`.
    after: tuple[str, ...] = ()  # The ids of allocations that must all have ended.
    exclude: tuple[str, ...] = ()  # Hosts.
    generation: int = 0  # Above 0, a standby that queues its own successor: the Nth without progress.
    progress: int = 0  # The workflow's count of results when that was counted.
    local: bool = False  # The local back end sets it, to tell the runner whose it is.
    features: tuple[str, ...] = ()  # Of the release that ordered it.
    name: str = ""  # The workflow's, to show in the queue. It needs the feature "allocation_names".
    throttle: int = 0  # Above 0, only so many of an array run at once.
    time_s: float | None = None  # Asked for in place of the group's walltime, which is longer.
    time_min_s: float | None = None  # It may be granted as little as this, if it then starts sooner.
    cluster: str | None = None  # As in Settings.

    def runner_command(self) -> list[str]:
        # -P keeps the user's folder off sys.path, where their own modules could shadow ours.
        # -Xutf8 lets a job's name and command reach it whole, whatever the node's locale.
        order = msgspec.json.encode(self).decode()
        return [sys.executable, "-P", "-Xutf8", "-m", "walkaway.cli.runner_process", order]


class Refusal(Struct, frozen=True):
    """Why an order gave no id. "unknown" means that the allocation may exist all the same."""

    kind: Literal["permanent", "passing", "limit", "arrays", "unknown"]
    message: str


class End(StrEnum):
    """Every way in which an allocation can end. The values are stored in events."""

    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    DEADLINE = "DEADLINE"
    PREEMPTED = "PREEMPTED"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    NODE_FAILED = "NODE_FAIL"
    BOOT_FAILED = "BOOT_FAIL"
    # The submitter concludes these itself.
    REQUEUED = "REQUEUED"  # It ran, and now waits again.
    ABSENT = "ABSENT"  # The queue lists it no more.
    REFUSED = "REFUSED"
    GIVEN_UP = "GIVEN_UP"  # Its order got no answer, and it never showed up.


# Stored in a dead runner's seal, in place of an End, when its own host has found that it is dead.
PROCESS_GONE = "its process is gone"


# An allocation that is "ending" may still have processes, and "unknown" proves nothing.
Phase = Literal["pending", "running", "ending", "ended", "unknown"]


class QueueRow(Struct, frozen=True, omit_defaults=True):
    """One allocation of this workflow. An array gives a row for each task."""

    scheduler_id: str = msgspec.field(name="slurm_id")
    token: str
    phase: Phase
    state: str  # An End once it has ended. Until then, the scheduler's own word, which is only shown.
    reason: str = ""  # Why it pends, in the scheduler's own words.
    never_starts: bool = False  # If its reason lasts, it pends until a person acts. See never_starts.py.
    elapsed_s: float | None = None
    left_s: float | None = None
    node_at_fault: bool = False  # It never starts because of the node that it got, not of the request.
    suspended: bool = False  # It is running, but its processes are stopped.
    starts_in_s: float | None = None  # The scheduler's forecast for one that pends.

    @property
    def end(self) -> End | None:
        return End(self.state) if self.phase == "ended" else None


def ended_row(scheduler_id: str, end: End) -> QueueRow:
    return QueueRow(scheduler_id, "", "ended", end.value)


class Scheduler(Protocol):
    """One workflow's allocations. Every call blocks for a bounded time and reports failure in its result."""

    capabilities: Capabilities

    def submit(self, order: Order) -> list[str] | Refusal:
        """Returns one id for each allocation of the order. It never tries twice."""

    def queue(self, also: Collection[str] = ()) -> list[QueueRow] | None:
        """Every allocation of this workflow, perhaps with some that have ended. None if it is unknown.

        `also` has the ids of other allocations to list, whose rows have no token.
        """

    def cancel(self, scheduler_ids: list[str]) -> bool:
        """True once the request is taken for each of them, or it is known no more."""

    def set_dependency(self, scheduler_id: str, after: list[str]) -> bool:
        """Make a pending allocation wait for these instead."""

    def output_tail(self, number: int, scheduler_id: str) -> str:
        """The end of an allocation's own output, or nothing."""


class JobSteps(Protocol):
    """Lets a job start parallel tasks of its own, on just the nodes that it was given."""

    def with_wrapper(self, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """A group's environment once its preamble has run."""

    def on_one_node(self, env: dict[bytes, bytes], tasks: int, gpus: int, cpus: tuple[int, ...]) -> None:
        """Change `env` so that a job's tasks keep its GPUs, and the `cpus` that it is pinned to."""

    def on_several_nodes(self, env: dict[bytes, bytes], hosts: tuple[str, ...], host_file: str) -> None:
        """Change `env` to that of a job that has these hosts to itself."""


# Takes the environment of all jobs, which it may change, the host's name and a scratch folder.
MakeJobSteps = Callable[[dict[bytes, bytes], str, str], JobSteps]


class PreemptionWatch(Protocol):
    """Has a runner get TERM when a preemption's grace begins, and finds out whether a TERM was that."""

    grace_ends_at: float | None  # As in the runner's Node.

    def start(self) -> None:
        """Called once the runner handles its signals. It returns at once."""

    def signalled(self) -> None:
        """Called by the handler of TERM."""

    def close(self) -> None:
        """After a signal, it waits briefly for the scheduler's answer."""


class NodeEnvironment(Struct, frozen=True):
    """The node half of a back end: what a runner learns of the allocation that it has started in."""

    token: str
    scheduler_id: str
    resources: Resources
    restarts: int = 0
    node_index: int = 0
    left_s: float | None = None
    make_job_steps: MakeJobSteps | None = None
    preemption: PreemptionWatch | None = None


class Backend(Protocol):
    capabilities: Capabilities

    def scheduler(self, layout: Layout, workflow: str, cluster: str | None = None) -> Scheduler: ...

    def workflows_in(self, layout: Layout) -> list[str]:
        """The ids of the workflows whose allocations work in this folder, for when it no longer says."""

    def node(self, order: Order, environ: Mapping[str, str]) -> NodeEnvironment:
        """Called by a runner that the order has started. It asks the scheduler nothing."""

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
        """The order's group with its largest node and walltime filled in, and warnings. It creates nothing.

        With `check`, it raises InputError if the order would be refused. `needs` are those of the jobs,
        `cwd` is what relative paths start from, and `submitted` says that the workflow exists already.
        """

    def save_environment(self, layout: Layout, environ: Mapping[str, str]) -> None:
        """Keep what later allocations must start from, if they do not inherit it."""

    def refresh_environment(self, layout: Layout, environ: Mapping[str, str]) -> None:
        """Have every later allocation start from this environment, whoever orders it."""

    def render(self, orders: list[Order]) -> str:
        """What --dry-run shows of these orders."""

    def output_path(self, layout: Layout, number: int, scheduler_id: str) -> str:
        """The file of an allocation's own output."""

    def explain(self, reason: str) -> str | None:
        """In plain words, why an allocation pends."""

    def option_at_fault(self, message: str) -> tuple[str, str] | None:
        """The option of `walkaway set`, and a stand-in for its value, that may mend a reason or a refusal."""
