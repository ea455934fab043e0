"""Every event. Names and fields are the on-disk format: add to them, with defaults, and never change them."""

from typing import Any, Literal

from msgspec import Struct, field

from walkaway.common.ranges import Ranges
from walkaway.workflow.model.jobs import Needs, Resize
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group, Hooks, Limits, NodeSettings, Settings

Outcome = Literal["succeeded", "failed", "timeout", "out_of_memory", "interrupted", "lost", "canceled"]
Verdict = Literal["succeeded", "failed", "canceled"]
RequeueReason = Literal["retry", "memory", "interrupted", "resubmit", "bad_node", "dependency", "restored"]
HookName = Literal["setup", "results", "teardown", "report", "notify"]
ExitReason = Literal[
    "finished", "paused", "idle", "walltime", "terminated", "setup_failed", "sent_home", "abandoned",
    "dead", "silent",
]  # fmt: skip
PauseCause = Literal[
    "requested", "signal", "scancel", "max_failures", "max_node_hours", "no_progress", "refused",
    "never_starts", "setup_failed",
]  # fmt: skip
STANDBY_CANCELED: PauseCause = "scancel"  # The user canceled the waiting standby behind our back.


class Event(Struct, frozen=True, omit_defaults=True, tag_field="type", tag=True, gc=False):
    """The base of all events. A field that has its default is left out on disk."""


class Process(Struct, frozen=True):
    """A process, told apart from a later one with the same pid."""

    host: str
    pid: int
    birth: str  # Opaque, and comparable only on its own host.


class FileStamp(Struct, frozen=True, array_like=True):
    """A file that a job declared, as the job's node saw it."""

    path: str  # As declared: absolute, or relative to the job's folder.
    size_bytes: int
    mtime_ns: int


class StoredValue(Struct, frozen=True, array_like=True):
    """Where a call's pickled value or exception is in its runner's file of values, with its CRC-32."""

    offset: int
    size_bytes: int
    checksum: int


# --- Written by a runner, in its own stream


class Joined(Event, frozen=True):
    """The first event of a runner's stream: where it is, and what it has."""

    process: Process
    node: Resources  # What it was granted.
    group: str | None = None  # None: it serves every group.
    token: str | None = None  # Of its allocation. None: a worker that the user started.
    scheduler_id: str | None = field(default=None, name="slurm_id")
    restarts: int = 0
    successor: str | None = None  # The id of the standby that it queued.
    slots: int | None = None  # A worker's own choice.
    features: tuple[str, ...] = ()  # Those that its release has. 1.0 has none.
    relocations: int = 0  # How many it knows of. It runs jobs where the last of those says.
    node_settings: str = ""  # The file of the last NodesReconfigured that it knows of.


class Described(Event, frozen=True):
    """Facts about the runner's machine, and what the `machine_attrs` hook printed."""

    machine: dict[str, Any]


class Started(Event, frozen=True):
    """An attempt began. It may be reported some polls later, unless its assignment says `announce`."""

    job: int
    attempt: int
    time: float
    folder: int = 0  # Which of the runner's log folders has its output.


class Ended(Event, frozen=True):
    """An attempt is over, and its processes are gone."""

    job: int
    attempt: int
    time: float
    outcome: Outcome
    seconds: float
    exit_code: int | None = None  # Minus the signal, if one killed it.
    cpu_seconds: float | None = None
    max_rss_bytes: int | None = None
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    # Why it was interrupted. "outlasted": by the walltime, though it had the whole allocation.
    cause: Literal["walltime", "outlasted", "checkpoint", "terminated", "stopped"] | None = None
    leftovers: int = 0  # Processes that outlived the command, and were killed.
    inputs: tuple[FileStamp, ...] = ()  # Of a success: its inputs as they were when it started,
    outputs: tuple[FileStamp, ...] = ()  # and its outputs as it left them.
    missing: tuple[str, ...] = ()  # The declared files for want of which it failed.
    value: StoredValue | None = None  # It is on disk before this event is.
    output_error: str = ""  # Why some of its output could not be written, and was dropped.


class Returned(Event, frozen=True):
    """The runner gives back jobs that it never started."""

    jobs: Ranges


class NodeHookRan(Event, frozen=True):
    """A preamble or one of the node's hooks has ended."""

    hook: Literal["preamble", "node_setup", "node_teardown", "machine_attrs"]
    exit_code: int
    seconds: float
    stderr_tail: str = ""


class Sampled(Event, frozen=True):
    """Measurements at one moment, of the node or of one job's processes."""

    time: float
    values: dict[str, float]
    job: int | None = None
    attempt: int | None = None


class Aggregated(Event, frozen=True):
    """Minimum, mean and maximum of each metric so far. It replaces earlier ones for the same subject."""

    time: float
    samples: int
    values: dict[str, tuple[float, float, float]]
    job: int | None = None
    attempt: int | None = None


class Noted(Event, frozen=True):
    """A job's own structured event."""

    job: int
    attempt: int
    time: float
    name: str
    data: dict[str, Any] = {}


class Leaving(Event, frozen=True):
    """The runner starts no more jobs, and will seal its stream."""


class Sealed(Event, frozen=True):
    """The end of a runner's stream, written by the runner or by a submitter."""

    by_runner: bool
    reason: ExitReason
    detail: str = ""
    damage: bool = False  # It left because it could not read the store, so its node is not to blame.
    preempted: bool = False  # The scheduler said so. Left within its grace, the allocation ends as completed.


# --- Written by user commands, in the control stream


class Created(Event, frozen=True):
    """The first event of a workflow, with its id and its settings."""

    workflow: str
    settings: Settings


class FeatureEnabled(Event, frozen=True):
    """From here on the workflow uses these features. It comes just before the request that needs them."""

    features: tuple[str, ...]


class Relocated(Event, frozen=True):
    """The project was moved or copied, and jobs that started in or under `old` now start under `new`."""

    old: str
    new: str
    output: str  # Where the output folder is now.
    workflow: str  # Its id from now on. A copy gets its own, so that it shares no allocation's name.


class NodeChange(Struct, frozen=True, omit_defaults=True):
    """New settings for runners, which read theirs only as they start."""

    file: str  # Under jobs/. It holds `settings`, since a runner does not fold history.
    settings: NodeSettings
    environment: bool = False  # The saved environment has been replaced too.


class Request(Event, frozen=True):
    """What a user's command asks for. It changes nothing until a submitter applies and acknowledges it."""

    id: str
    seen: dict[str, int]  # How far the user had read each open runner stream.


class AddRequested(Request, frozen=True):
    """Add a batch of jobs, whose files are under jobs/ already."""

    batch: str
    counts: tuple[int, ...]  # Of each source.
    batches_seen: int  # Its names were checked against this many batches.
    groups: dict[str, Group] = {}
    from_job: bool = False  # Or from an Executor. Neither can undo the cancel of its own workflow.
    pools: dict[str, int] = {}  # Those that are new.


class CancelRequested(Request, frozen=True):
    """Cancel these jobs, and so the jobs that need their success."""

    jobs: Ranges | None = None  # None: the whole workflow.


class ResubmitRequested(Request, frozen=True):
    """Run these jobs again, with those that depend on them."""

    jobs: Ranges
    resize: Resize | None = None
    nodes: NodeChange | None = None


class SetRequested(Request, frozen=True):
    """Only the fields that change, so that two such requests do not undo each other."""

    groups: dict[str, dict[str, Any]] = {}
    limits: dict[str, Any] = {}  # Under "pools", too, only those that change.
    hooks: dict[str, str | None] = {}


class UpdateRequested(Request, frozen=True):
    """Make the workflow match its edited file. The batch's files are under jobs/ already."""

    batch: str
    counts: tuple[int, ...]  # Of the sources of new jobs.
    batches_seen: int  # It gives jobs by their ids, so it is refused if another batch has come between.
    jobs: Ranges  # All that the file gives, old and new.
    sweeps: tuple[int, ...] = ()  # These two are as in Redefined.
    chunks: tuple[int, ...] = ()
    expanded: tuple[int, ...] = ()  # The chunks of those sweeps that are on disk already.
    resized: Ranges = ()  # The file gives them other needs, which replace those of any `resubmit`.
    rerun: Ranges = ()  # With those that were removed and are wanted again.
    removed: Ranges = ()
    groups: dict[str, dict[str, Any]] = {}  # These three are as in SetRequested, but a group may be new.
    limits: dict[str, Any] = {}
    hooks: dict[str, str | None] = {}
    nodes: NodeChange | None = None


class PauseRequested(Request, frozen=True):
    """Let running jobs finish, and start no more."""


class ResumeRequested(Request, frozen=True):
    """Lift a pause."""

    clear_hosts: bool = False  # Hosts that were proved bad may be used again.


# --- Written by the submitter: the lease and the workflow


class LeaseAcquired(Event, frozen=True):
    """A new submitter begins its epoch. Whoever held the lease before can commit no more."""

    epoch: int
    holder: Process
    reason: str  # Why the last lease was over.
    runner: str | None = None  # The runner beside it. None: a user's command.
    scheduler_id: str | None = field(default=None, name="slurm_id")
    ends_at: float | None = None
    features: tuple[str, ...] = ()  # Those that the holder's release has.


class LeaseReleased(Event, frozen=True):
    """The submitter has stepped down, so anyone may take the lease at once."""

    reason: str


class Acknowledged(Event, frozen=True):
    """A request was applied in this commit, or refused with an error."""

    request: str
    error: str | None = None


class Configured(Event, frozen=True):
    """All the groups and limits, as they are from now on."""

    groups: dict[str, Group]
    limits: Limits
    hooks: Hooks | None = None  # None: as they were.


class NodesReconfigured(Event, frozen=True):
    """Runners that started with other settings get no more jobs."""

    change: NodeChange


class Paused(Event, frozen=True):
    """No job is handed out and no allocation is ordered, until Resumed."""

    cause: PauseCause
    detail: str = ""


class Resumed(Event, frozen=True):
    """Lifts a pause and forgives the failures that count toward the next one."""

    cleared_hosts: tuple[str, ...] = ()  # They are no longer excluded.


class Closing(Event, frozen=True):
    """No job is left to run; the closing hooks are."""

    verdict: Verdict


class Finished(Event, frozen=True):
    """The closing hooks have run, and nothing is left to do."""

    verdict: Verdict


class Reopened(Event, frozen=True):
    """A workflow that was canceled, closing or finished has work again."""


class HookStarted(Event, frozen=True):
    """The submitter is about to run one of the workflow's hooks or exports."""

    hook: HookName
    run: int  # Counts all hook runs, and names the log.


class HookEnded(Event, frozen=True):
    """That run is over. One that was started and never ended is run again."""

    hook: HookName
    run: int
    exit_code: int
    stderr_tail: str = ""


class PackFile(Struct, frozen=True):
    """A file under events/packs/, with its CRC-32."""

    name: str
    checksum: int


class Packed(Event, frozen=True):
    """The packs that now hold the older history, and the snapshot of the state after them."""

    through: int  # The packs hold the control commits up to this one, and all that their cuts cover.
    packs: tuple[PackFile, ...]
    snapshot: PackFile


class Freed(Event, frozen=True):
    """Tombstones have replaced each named stream's commits up to this number."""

    through: dict[str, int]


# --- Written by the submitter: jobs


class Added(Event, frozen=True):
    """A batch's jobs get their ids, source after source."""

    batch: str
    first: int
    counts: tuple[int, ...]


class Redefined(Event, frozen=True):
    """An update's batch has new definitions for old jobs. Their ids and names stay."""

    batch: str
    sweeps: tuple[int, ...] = ()  # The first ids of swept sources. Its manifest ends with their successors.
    chunks: tuple[int, ...] = ()  # The first ids of chunks that it lists. They win over any sweep.
    files: dict[str, int] = {}  # The files that now define materialized jobs, each with its first id.


class Removed(Event, frozen=True):
    """The file has these jobs no more. They keep their history, and nothing waits for them."""

    jobs: Ranges


class Materialized(Event, frozen=True):
    """Jobs come into being: ready, unless listed as blocked or canceled."""

    first: int
    count: int
    chunk: str  # The file under jobs/ that defines them,
    chunk_first: int  # and the id of its first job.
    blocked: Ranges = ()
    canceled: Ranges = ()


class Dropped(Event, frozen=True):
    """Jobs are canceled before they are materialized, or that is undone."""

    jobs: Ranges
    undo: bool = False
    removed: bool = False  # They are not canceled, but removed.


class Unblocked(Event, frozen=True):
    """All that these jobs waited for has ended as it had to, so they are ready."""

    jobs: Ranges


class Assigned(Event, frozen=True):
    """The runner is to run these jobs. They are its own until it ends or returns them, or is released."""

    runner: str
    jobs: Ranges
    attempt: int
    needs: Needs
    chunk: str
    chunk_first: int
    fresh_only: bool = False  # The estimate is too long to fit, so it is to run on a new allocation anyway.
    expected_s: float | None = None  # The runner returns them once it has less time than this.
    after: tuple[tuple[int, int], ...] = ()  # (job, attempt) on this runner that must succeed first.
    partners: tuple[str, ...] = ()  # Other runners whose nodes the job takes,
    hosts: tuple[str, ...] = ()  # and all its hosts, this runner's first.
    alone: bool = False  # Nothing runs beside it.
    announce: bool = False  # The start is committed before the command is executed.
    continues: bool = False  # They may go on from what an unfinished attempt saved at a checkpoint.


class Recalled(Event, frozen=True):
    """The runner is to return those of these jobs that it has not started."""

    runner: str
    jobs: Ranges


class Stopped(Event, frozen=True):
    """The runner is to kill or return these jobs. They are then canceled, or run again from the start."""

    runner: str
    jobs: Ranges
    then: Literal["cancel", "redo"]
    remove: bool = False  # Once they have stopped, they are removed and not canceled.


class Released(Event, frozen=True):
    """A sealed runner's processes are gone or void, and the jobs it held are free."""

    runner: str
    lost: Ranges = ()  # They had started.
    returned: Ranges = ()
    death: Literal["explained", "unexplained", "out_of_memory"] = "explained"


class Requeued(Event, frozen=True):
    """These jobs are to run again."""

    jobs: Ranges
    reason: RequeueReason
    blocked: bool = False


class Resized(Event, frozen=True):
    """From their next attempt on, these jobs have other needs."""

    jobs: Ranges
    resize: Resize
    reset: bool = False  # Earlier changes of size count no longer.


class Failed(Event, frozen=True):
    """The jobs have failed for good. The reason is empty where the last attempt says it all."""

    jobs: Ranges
    reason: str = ""


class Canceled(Event, frozen=True):
    """These jobs will not run, unless they are resubmitted."""

    jobs: Ranges
    reason: Literal["requested", "workflow", "dependency"]


# --- Written by the submitter: runners and allocations


class Admitted(Event, frozen=True):
    """The runner may take work. It is sent again when its slots or groups change."""

    runner: str
    slots: int
    groups: dict[str, Group]
    allocation: int | None = None


class Dismissed(Event, frozen=True):
    """The runner is to finish what it is running, and leave."""

    runner: str
    reason: ExitReason
    detail: str = ""
    misfit: bool = False  # Jobs were waiting, but none fitted it.


class DeadlineMoved(Event, frozen=True):
    """The scheduler gives the runner's allocation another time limit than the runner believes."""

    runner: str
    left_s: float  # Until its walltime ends. Relative, because the two clocks may disagree.


class Suspected(Event, frozen=True):
    """The runner fails job after job at once, or its setup. Its node gets no more."""

    runner: str


class SuspectsCleared(Event, frozen=True):
    """Jobs fail elsewhere too, so the nodes are not to blame."""


class HostExcluded(Event, frozen=True):
    """What a suspected runner failed has passed elsewhere, so those failures are forgiven."""

    runner: str
    host: str
    reason: str


class AllocationIntended(Event, frozen=True):
    """An allocation is about to be ordered. From here on it counts against the limits."""

    number: int
    token: str
    group: str
    nodes: int
    walltime_s: float | None
    standby: bool = False
    after: tuple[int, ...] = ()  # The allocations whose end a standby waits for.
    adopted: bool = False  # Found in the queue: a standby's own successor, or a late or duplicate order.
    features: tuple[str, ...] = ()  # Of the release that ordered it, which is the one that it will start.
    ahead: bool = False  # It is ordered beyond max_nodes, to take the place of one that will have ended.
    time_min_s: float | None = None  # It may be granted as little as this, in place of its walltime.
    throttle: int = 0  # Above 0, it is a task of an array of which the scheduler runs only so many at once.


class AllocationQueued(Event, frozen=True):
    """The scheduler has the allocation, under this id."""

    number: int
    scheduler_id: str = field(name="slurm_id")


class AllocationObserved(Event, frozen=True):
    """The allocation has started, or pends for another reason than before."""

    number: int
    state: Literal["pending", "running"]
    reason: str = ""
    starts_in_s: float | None = None  # The scheduler's forecast. Relative, because clocks may disagree.
    granted_s: float | None = None  # The time that it really got, if that is less than its walltime.


class StandbyMoved(Event, frozen=True):
    """The standby is to wait for the end of other allocations."""

    number: int
    after: tuple[int, ...]  # Empty: it waits no longer, and is an ordinary allocation.


class Condemned(Event, frozen=True):
    """These allocations are to be canceled. They get no work, and no longer cover any."""

    numbers: tuple[int, ...]
    reason: str
    wasted: bool = field(default=False, name="barren")  # They count toward a pause.
    replaced: bool = False  # A standby among them is canceled only once the next one is queued.


class AllocationEnded(Event, frozen=True):
    """The allocation is over or never came about, and its runners' results have all been read."""

    number: int
    state: str  # A value of schedulers.base.End.
    seconds: float = 0.0
    wasted: bool = field(default=False, name="barren")  # It achieved nothing, and counts toward a pause.
    detail: str = ""
    refusal: Literal["permanent", "passing", "limit", "arrays"] | None = None


RunnerEvent = (
    Joined
    | Described
    | Started
    | Ended
    | Returned
    | NodeHookRan
    | Sampled
    | Aggregated
    | Noted
    | Leaving
    | Sealed
)
AnyRequest = (
    AddRequested
    | CancelRequested
    | ResubmitRequested
    | SetRequested
    | UpdateRequested
    | PauseRequested
    | ResumeRequested
)
ControlEvent = (
    Created | FeatureEnabled | Relocated | AnyRequest
    | LeaseAcquired | LeaseReleased | Acknowledged | Configured | Paused | Resumed | Closing | Finished
    | Reopened | HookStarted | HookEnded | Packed | Freed
    | Added | Materialized | Dropped | Unblocked | Assigned | Recalled | Stopped | Released | Requeued
    | Resized | Failed | Canceled | Redefined | Removed | NodesReconfigured
    | Admitted | Dismissed | DeadlineMoved | Suspected | SuspectsCleared | HostExcluded
    | AllocationIntended | AllocationQueued | AllocationObserved | StandbyMoved | Condemned | AllocationEnded
)  # fmt: skip
