"""One round of planning: facts go in, and events and wishes come out. It reads only job definitions."""

from collections.abc import Callable

from msgspec import Struct, field

from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.control import apply
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, READY, Allocation, RunnerState, State
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import Order, QueueRow, Refusal
from walkaway.submitter.planning.jobs.dependencies import DependencyTracker
from walkaway.submitter.planning.jobs.dependents import DependentFinder
from walkaway.submitter.planning.jobs.ready import ReadyJobs

# A runner is quiet after this many lease times without a commit, which is three missed heartbeats.
QUIET_LEASES = 1.5


class QueueSnapshot(Struct, frozen=True):
    """An answer from the scheduler. It says nothing about what we learned of only after asking."""

    rows: list[QueueRow] | None
    asked_s: float
    runners: frozenset[str]
    queued: frozenset[int]  # Allocations that had an id,
    running: frozenset[int]  # those that had started,
    in_doubt: frozenset[int]  # and those that had neither an id nor an sbatch under way.
    requests: frozenset[str]
    output_tails: dict[str, str] = {}  # The end of Slurm's output, for allocations that may be barren.


class RoundInputs(Struct):
    """What the loop has learned since the last round."""

    healthy_clock_s: float  # A clock that runs only while our own reading of the filesystem is healthy.
    output: str
    own_runner: str | None = None
    own_scheduler_id: str | None = None
    features: tuple[str, ...] = ()  # Of this process.
    on_compute_node: bool = False
    may_submit: bool = True
    stepping_down: bool = False
    terminated: bool = False
    runners_with_new_commits: list[str] = []
    gone: list[str] = []  # Runners of this host that have ended and left no process.
    view: QueueSnapshot | None = None
    submissions: list[tuple[Order, list[str] | Refusal]] = []
    submitting: bool = False
    hook_ended: ev.HookEnded | None = None
    hook_busy: bool = False
    exporting: bool = False
    packing: bool = False  # Finishing waits for it.


class LeaseMemory(Struct):
    """What one submitter remembers between rounds. Losing it at a takeover costs only time."""

    acquired_at: int = 0  # The control commit that took the lease.
    view: QueueSnapshot | None = None
    heard_s: dict[str, float] = {}
    idle_since_s: dict[str, float] = {}
    sealed_since_s: dict[str, float] = {}
    recalled_s: dict[str, float] = {}
    backlog_recalled: set[str] = set()  # Runners whose whole backlog has been recalled.
    registered: set[str] = set()
    queue_polled_for: set[str] = set()  # Quiet runners for which the queue has been asked.
    dead: dict[str, str] = {}  # Runner to the evidence.
    ended: dict[int, QueueRow] = {}  # Allocations that are over, until their runners are sealed.
    output_tails: dict[str, str] = {}
    unanswered: dict[int, str] = {}  # What sbatch said when it gave neither an id nor a clear refusal.
    doubt_since_s: dict[int, float] = {}
    unneeded_since_s: dict[str, float] = {}
    unread_since_s: dict[str, float] = {}  # Requests that wait for a runner's commit which their user saw.
    chain_extended: bool = False
    hit_submit_limit: bool = False  # A submit limit has been met, so allocations are ordered one by one.

    def forget(self, runner: str) -> None:
        for times in (self.heard_s, self.idle_since_s, self.sealed_since_s, self.recalled_s, self.dead):
            times.pop(runner, None)
        for names in (self.backlog_recalled, self.registered, self.queue_polled_for):
            names.discard(runner)


class JobIndex:
    """The ready and the blocked jobs. It is built in the first round after a takeover."""

    def __init__(self, state: State, read: Callable[[str], bytes]) -> None:
        self._state = state
        self.definitions = Definitions(state, read)
        self.dependents = DependentFinder(state, self.definitions)
        self.clear()

    def clear(self) -> None:
        self.ready = ReadyJobs(self._state, self.definitions)
        self.dependencies = DependencyTracker(self._state, self.definitions)
        self.stale = True

    def withdraw(self, jobs: Ranges) -> None:
        """Take waiting jobs out of the index, ahead of an event that changes them."""
        if not self.stale:
            self.ready.remove(self._state.select(READY, within=jobs))
            self.dependencies.forget(self._state.select(BLOCKED, within=jobs))

    def place_again(self, jobs: Ranges) -> None:
        """Have this round's `update_jobs` look anew at the gates of those of these jobs that wait."""
        assert self._state.index_changes is not None
        self._state.index_changes.came_back += jobs


class Round(Struct):
    state: State
    jobs: JobIndex
    memory: LeaseMemory
    facts: RoundInputs
    events: list[ev.ControlEvent] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    seals: dict[str, ev.Sealed] = field(default_factory=dict)
    hook: ev.HookStarted | None = None
    stops_hook: bool = False
    poll_queue_soon: bool = False  # Something waits on the queue, so ask sooner than usual.
    run_again_now: bool = False  # There is more to do at once.
    must_stay: bool = False  # The remaining work is not yet safe to walk away from.

    def emit(self, event: ev.ControlEvent) -> None:
        """Decide something. It is folded at once, so that the next decision sees it."""
        apply(self.state, event)
        self.events.append(event)

    def cancel_allocations(
        self, allocations: list[Allocation], reason: str, *, wasted: bool = False, replaced: bool = False
    ) -> None:
        if numbers := tuple(allocation.number for allocation in allocations if not allocation.condemned):
            self.emit(ev.Condemned(numbers, reason, wasted, replaced))

    def pause(self, cause: ev.PauseCause, detail: str) -> None:
        if self.state.paused is None and self.state.unfinished:
            self.emit(ev.Paused(cause, detail))

    def silent_s(self, runner: RunnerState) -> float:
        return self.facts.healthy_clock_s - self.memory.heard_s[runner.id]

    def is_quiet(self, runner: RunnerState) -> bool:
        return self.silent_s(runner) > self.state.settings.timing.lease_s * QUIET_LEASES

    def is_serving(self, runner: RunnerState) -> bool:
        """Whether it may be given work."""
        if (
            not runner.slots
            or runner.sealed
            or runner.dismissed
            or runner.leaving
            or runner.id in self.memory.dead
        ):
            return False
        if runner.joined.process.host in self.state.avoided_hosts():
            return False
        if runner.allocation is not None:
            allocation = self.state.allocations.get(runner.allocation)
            if allocation is None or allocation.condemned:
                return False
        return not self.is_quiet(runner)

    def waiting_standbys(self) -> list[Allocation]:
        return [each for each in self.state.allocations.values() if each.after and not each.condemned]
