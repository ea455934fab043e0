"""The state that history folds to. It is plain data, so a snapshot is just its encoding."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from walkaway.common.ranges import Ranges, merge_ranges
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.layout import runner_page
from walkaway.workflow.model.jobs import Needs, Resize
from walkaway.workflow.model.resources import NOTHING, Resources, Room
from walkaway.workflow.model.settings import Settings

# A job's state is one byte. DROPPED is canceled, and OMITTED is removed, before it was materialized.
UNMATERIALIZED, BLOCKED, READY, ASSIGNED, RUNNING, SUCCEEDED, FAILED, CANCELED, DROPPED = range(9)
REMOVED, OMITTED = 9, 10
STATE_NAMES = (
    "unmaterialized", "blocked", "ready", "assigned", "running", "succeeded", "failed", "canceled",
    "canceled", "removed", "removed",
)  # fmt: skip
HELD = (ASSIGNED, RUNNING)
GONE = (REMOVED, OMITTED)
DEATHS_MAX = 3  # A job that was present at so many unexplained deaths of a runner has failed.
LEASE_DOUBLINGS_MAX = 5


class Lease(Struct):
    acquired: ev.LeaseAcquired
    renewed_at: int  # The holder's last commit,
    renewed_time: float  # and its time on the holder's clock.
    released: bool = False
    decided: bool = False  # The holder has committed more than its acquisition.


class RunnerState(Struct):
    """A runner, from its first commit until its jobs are released."""

    id: str
    joined: ev.Joined
    last_commit: int = 0  # Its last commit in history,
    last_id: str = ""
    control_position: int = 0  # and how far it had then read the control stream.
    heard_time: float = 0.0  # This and the other times are on the submitter's clock.
    drains_time: float | None = None
    life_s: float | None = None  # From joining to draining.
    slots: int = 0  # 0 until it is admitted.
    groups: tuple[str, ...] = ()
    allocation: int | None = None
    held: dict[int, int] = {}  # Job to its index in State.needs, in order of assignment.
    running: dict[int, float] = {}  # Job to the time at which its start was heard.
    constrained_assignments: dict[
        int, ev.Assigned
    ] = {}  # Held jobs that are bound, alone or sent to a fresh runner.
    load: Room = NOTHING  # What its held jobs need, less those that still wait behind a blocker.
    exclusive_job: int | None = None  # A job that has the whole node, perhaps through another runner.
    was_assigned: bool = False
    successes: int = 0
    quick_failures: list[int] = []  # Jobs that failed at once since the last success.
    leaving: bool = False
    dismissed: ev.Dismissed | None = None
    sealed: ev.Sealed | None = None

    @property
    def host(self) -> str:
        return self.joined.process.host

    @property
    def resources(self) -> Resources:
        """What it may fill: its slots, which the user may have set, and its node's memory and GPUs."""
        return Resources(self.slots, self.joined.node.memory_bytes, self.joined.node.gpus)

    @property
    def fullness(self) -> float:
        """How many times over the jobs that it holds would fill it."""
        return max(self.load.share_of(self.resources), 0 if self.exclusive_job is None else 1)


class Allocation(Struct):
    intent: ev.AllocationIntended
    after: tuple[int, ...]  # Not empty while it is a waiting standby.
    scheduler_id: str | None = None
    state: Literal["intended", "pending", "running", "ended"] = "intended"
    reason: str = ""  # Why it pends.
    queued_time: float | None = None
    expected_start_time: float | None = None
    started_time: float | None = None
    granted_s: float | None = None
    restarts: int = 0
    runners: int = 0  # How many were admitted,
    departed: int = 0  # and how many of those have been sealed.
    heard_time: float = 0.0  # The last sign of life from a runner that is now sealed.
    started_a_job: bool = False  # It started a job.
    produced_a_result: bool = False  # It gave a result.
    signalled: bool = False  # Its runner was told to stop, as in a preemption.
    preempted: bool = False  # Its runner was told to stop, and the scheduler gave that as the reason.
    dismissed_by_us: bool = False  # It left because it was told to.
    spare_s: float | None = None  # The walltime that its runners left unused, by their own word.
    exit_detail: str = ""
    condemned: ev.Condemned | None = None
    ended: ev.AllocationEnded | None = None

    @property
    def number(self) -> int:
        return self.intent.number

    @property
    def leaving(self) -> bool:
        return self.condemned is not None or self.departed >= self.intent.nodes


class FailureHistory(Struct):
    """What has gone wrong with one job since it was last submitted."""

    failures: int = 0
    deaths: int = 0  # Unexplained deaths of a runner that held it.
    checkpoints: int = 0
    cut_short: int = 0  # Times that a fresh allocation was not long enough.
    at_least_s: float = 0.0
    failed_on: str | None = None
    failure_hosts: list[str] = []


class PendingFailure(Struct, frozen=True):
    """An attempt that ended without success and awaits the submitter's ruling."""

    runner: str
    needs: int
    outcome: str
    node: Resources
    seconds: float = 0.0
    exit_code: int | None = None
    cause: str | None = None


class Durations(Struct):
    """How long the jobs of one kind take: moving averages of their successes."""

    count: int = 0
    mean_s: float = 0.0
    spread_s: float = 0.0
    longest_s: float = 0.0
    failing_s: float | None = None


class Suspect(Struct):
    host: str
    jobs: list[int]
    successes: int  # Of the whole workflow, when suspicion fell.


class IndexChanges(Struct):
    """Changes that a submitter has not yet worked into its indexes."""

    came_back: list[tuple[int, int]] = []
    ended: list[int] = []


class State(Struct):
    workflow: str
    settings: Settings
    created_time: float
    position: int = 0
    last_id: str = ""
    lines: int = 0  # Of history so far, headers included.
    time: float = 0.0  # Of the submitter commit that is being folded, or was last.

    features: tuple[str, ...] = ()
    relocations: tuple[ev.Relocated, ...] = ()
    node_settings: str = ""

    lease: Lease | None = None
    idle_epochs: int = 0  # In a row, that ended without a decision.
    requests: dict[str, ev.AnyRequest] = {}
    request_errors: dict[str, str | None] = {}  # The answers to the latest requests.

    paused: ev.Paused | None = None
    canceled: bool = False
    closing: ev.Verdict | None = None
    finished: ev.Verdict | None = None
    hook_runs: int = 0
    hook_running: ev.HookStarted | None = None
    hook_tries: dict[str, int] = {}
    hooks_done: dict[str, ev.HookEnded] = {}

    batches: list[ev.Added] = []
    chunks: dict[str, int] = {}  # Each file that defines materialized jobs, with the id of its first.
    redefinitions: list[ev.Redefined] = []  # One for each update, without its `files`.
    earlier_chunks: dict[str, int] = {}  # As `chunks`, for the files that updates have replaced.
    job_states: bytearray = field(default_factory=bytearray)
    attempt_counts: bytearray = field(default_factory=bytearray)  # Two bytes a job, low first.
    counts: list[int] = field(default_factory=lambda: [0] * len(STATE_NAMES))
    revisions: dict[int, int] = {}  # How often each block of jobs has changed, as blocks.py counts.
    needs: list[Needs] = []
    resized: list[tuple[int, int, Resize]] = []  # A range map, as is `canceled_by_user`.
    failure_history: dict[int, FailureHistory] = {}
    pending_failures: dict[int, PendingFailure] = {}
    stopping: dict[int, Literal["cancel", "redo", "remove", "discard"]] = {}
    canceled_by_user: list[tuple[int, int, bool]] = []  # And has not resubmitted since.
    durations: dict[str, Durations] = {}
    progress: int = 0  # Results, checkpoints included.
    outputs_lost: int = 0  # Attempts of whose output some was dropped.
    failures: int = 0  # Jobs failed for good since the last resume.

    runners: dict[str, RunnerState] = {}
    released_runners: dict[str, int] = {}  # Released runners, each with the number of its seal.
    first_page: int = 0  # On earlier pages, released runners are forgotten and no new one is looked for.
    shapes: dict[str, Resources] = {}  # What a node of each group was last seen to grant.
    suspects: dict[str, Suspect] = {}
    jobs_fail_everywhere: bool = False  # Jobs fail everywhere, so no node is suspected until one succeeds.
    excluded: list[str] = []

    allocations: dict[int, Allocation] = {}  # Those that have not ended.
    ended_allocations: dict[int, Allocation] = {}
    ended_by_id: dict[str, int] = {}  # The last ended allocation with each Slurm id.
    forgotten_allocations: int = 0  # Ended long ago, and no longer in `ended_allocations`.
    spent_node_s: float = 0.0
    wasted_in_a_row: int = 0
    first_allocation_after_waste: int = (
        0  # Allocations below this number were ordered before the last wasted one ended.
    )
    last_waste_time: float = 0.0  # When the last wasted one was last known to be alive.
    explained_at: int = -1  # The progress at which a job was last found to be the cause of wasted ones.
    last_waste_detail: str = ""
    refusal: ev.AllocationEnded | None = None
    refusals: int = 0
    refused_time: float = 0.0
    no_arrays: bool = False

    packed: ev.Packed | None = None
    base: int = 0
    freed: dict[str, int] = {}  # How far tombstones reach in each stream that still has commit files.
    index_changes: IndexChanges | None = None

    def starts(self, job: int) -> int:
        return self.attempt_counts[2 * job] | self.attempt_counts[2 * job + 1] << 8

    def none_has_started(self, start: int, stop: int) -> bool:
        return self.attempt_counts.count(0, 2 * start, 2 * stop) == 2 * (stop - start)

    def count(self, *codes: int) -> int:
        return sum(self.counts[code] for code in codes)

    @property
    def total(self) -> int:
        """The number of jobs, without those that an update has removed."""
        return len(self.job_states) - self.count(*GONE)

    @property
    def present(self) -> Ranges:
        return (
            self.select(*range(REMOVED)) if self.count(*GONE) else merge_ranges([(0, len(self.job_states))])
        )

    @property
    def unfinished(self) -> int:
        return self.count(UNMATERIALIZED, BLOCKED, READY, ASSIGNED, RUNNING)

    @property
    def expects_jobs(self) -> bool:
        """It has jobs to run, or an Executor may bring more at any moment."""
        kept_open = self.settings.limits.keeps_open and not (self.canceled or self.closing or self.finished)
        return self.unfinished > 0 or kept_open

    @property
    def next_allocation(self) -> int:
        return len(self.allocations) + len(self.ended_allocations) + self.forgotten_allocations + 1

    @property
    def local(self) -> bool:
        return self.settings.backend == "local"

    @property
    def lease_duration_s(self) -> float:
        """If holders keep being replaced before they decide anything, they need longer."""
        return self.settings.timing.lease_s * (1 << min(self.idle_epochs, LEASE_DOUBLINGS_MAX))

    @property
    def refusal_kind(self) -> str | None:
        return None if self.refusal is None else self.refusal.refusal

    def live_allocation(self, scheduler_id: str | None) -> Allocation | None:
        newest_first = reversed(self.allocations.values())
        return next((each for each in newest_first if each.scheduler_id == scheduler_id), None)

    def ended_allocation(self, scheduler_id: str) -> Allocation | None:
        return self.ended_allocations.get(self.ended_by_id.get(scheduler_id, 0))

    def read_of(self, runner: str) -> int:
        return (
            self.runners[runner].last_commit
            if runner in self.runners
            else self.released_runners.get(runner, 0)
        )

    def is_over(self, runner: str) -> bool:
        """Whether nothing more of its stream is to be read."""
        if runner in self.runners:
            return False
        return runner in self.released_runners or int(runner_page(runner)) < self.first_page

    def avoided_hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.excluded, *(suspect.host for suspect in self.suspects.values())]))

    def open_runners(self) -> Iterator[RunnerState]:
        return (runner for runner in self.runners.values() if runner.sealed is None)

    def select(self, *codes: int, within: Ranges | None = None) -> Ranges:
        """The jobs that are in any of these states."""
        return select_codes(self.job_states, codes, within) if self.count(*codes) else ()

    def job_counts(self) -> dict[str, int]:
        counts = dict.fromkeys(("total", *STATE_NAMES), 0)
        for name, count in zip(STATE_NAMES, self.counts, strict=True):
            counts[name] += count
        counts["total"] = self.total
        if not counts["removed"]:
            del counts["removed"]
        return counts


def select_codes(job_states: bytearray, codes: tuple[int, ...], within: Ranges | None) -> Ranges:
    runs = re.compile(b"[%s]+" % bytes(codes))
    spans = ((0, len(job_states)),) if within is None else within
    return tuple(run.span() for start, stop in spans for run in runs.finditer(job_states, start, stop))
