"""What goes into a round of planning, beside the state: what the loop has learned, and what it remembers."""

from msgspec import Struct

from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import Capabilities, Order, QueueRow, Refusal
from walkaway.schedulers.never_starts import Sightings


class QueueSnapshot(Struct, frozen=True):
    """An answer from the scheduler, with what we knew on asking. It says nothing of what came later."""

    rows: list[QueueRow] | None  # None: the scheduler could not be asked.
    asked_s: float
    runners: frozenset[str]
    queued: frozenset[int]  # Allocations that had an id,
    running: frozenset[int]  # those that had started,
    in_doubt: frozenset[int]  # and those that had neither an id nor an order under way.
    requests: frozenset[str]
    output_tails: dict[str, str] = {}  # The end of the output of allocations that may have been wasted.


class RoundInputs(Struct, kw_only=True):
    # Who and where this submitter is.
    capabilities: Capabilities
    output: str
    features: tuple[str, ...] = ()
    own_runner: str | None = None  # None: it runs in a user's command.
    own_scheduler_id: str | None = None
    on_compute_node: bool = False
    may_submit: bool = True
    stepping_down: bool = False  # It will release the lease as soon as it may.
    terminated: bool = False

    # What it has learned since the last round.
    healthy_clock_s: float = 0.0  # A clock that runs only while our own reading of the filesystem works.
    runners_with_new_commits: list[str] = []
    ended_processes: list[str] = []  # Runners of this host that have ended and left no process.
    queue: QueueSnapshot | None = None
    submissions: list[tuple[Order, list[str] | Refusal]] = []
    hook_ended: ev.HookEnded | None = None

    # What it is still busy with.
    submitting: bool = False
    hook_busy: bool = False
    exporting: bool = False
    packing: bool = False


class LeaseMemory(Struct):
    """What one submitter remembers between rounds. Losing it at a takeover costs only time."""

    acquired_at: int = 0  # The control commit that took the lease.
    queue: QueueSnapshot | None = None  # The newest.
    no_jobs_since_s: float | None = None  # Since when no job has been unfinished.
    chain_extended: bool = False
    hit_submit_limit: bool = False  # From then on, allocations are ordered one by one.
    plain_orders_only: bool = False  # A shortened or throttled order was refused.

    # By runner. Times are on the healthy clock.
    heard_s: dict[str, float] = {}
    idle_since_s: dict[str, float] = {}
    sealed_since_s: dict[str, float] = {}
    recalled_s: dict[str, float] = {}
    dead: dict[str, str] = {}  # With the evidence.
    backlog_recalled: set[str] = set()
    registered: set[str] = set()  # Those that have been tied to their allocation.
    queue_polled_for: set[str] = set()  # Quiet ones for which the queue has been read early.

    # By allocation.
    ended: dict[int, QueueRow] = {}  # Those that are over, until their runners are sealed.
    unanswered: dict[int, str] = {}  # What the scheduler said when it gave neither an id nor a refusal.
    doubt_since_s: dict[int, float] = {}
    output_tails: dict[str, str] = {}
    never_starting: Sightings = {}

    unneeded_since_s: dict[str, float] = {}  # By group: since when it has had more pending nodes than work.
    successors_unneeded_since_s: dict[str, float] = {}  # The same for its successors.
    unread_since_s: dict[str, float] = {}  # By request: since when it has waited for a runner's commit.

    def forget(self, runner: str) -> None:
        for times in (self.heard_s, self.idle_since_s, self.sealed_since_s, self.recalled_s, self.dead):
            times.pop(runner, None)
        for names in (self.backlog_recalled, self.registered, self.queue_polled_for):
            names.discard(runner)
