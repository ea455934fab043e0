"""What a pass over history adds up: for each kind of job, and for each runner."""

from typing import Any

from msgspec import Struct, field

from walkaway.eventstore.format import events as ev
from walkaway.reports.usage.series import Extent, Numbers, Series, Spans, numbers
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources

ATTEMPTS_MAX = 4000  # Beyond this, a runner is shaded by its load, and only what went wrong is drawn.
MEASURABLE_S = 1.0  # A shorter job is mostly start-up, so its CPU use says nothing of its needs.


class KindTally(Struct):
    """The attempts of one kind of job in one group. Requests are the largest that were made."""

    kind: str
    group: str
    asked: dict[Needs, None] = {}  # A set that keeps its order.
    outcomes: dict[str, int] = {}
    seconds: Numbers = field(default_factory=numbers)  # Of each success.
    cpus_used: Numbers = field(default_factory=numbers)  # Of each success that was measurable.
    cpu_seconds: float = 0.0
    measured_s: float = 0.0  # The run time of the attempts whose CPU time is known,
    measured_cpu_s: float = 0.0  # and that time multiplied by the CPUs that they asked for.
    max_rss_bytes: int = 0
    enough_bytes: int = 0  # The most that a success used or, after running out, was given.
    too_little_bytes: int = 0  # The most with which an attempt ran out of memory.
    node: Resources | None = None  # The smallest that it ran on.


class RunnerTally(Struct):
    id: str
    joined: ev.Joined
    started: float
    heard: float  # The time of its own last commit.
    slots: int
    sealed: ev.Sealed | None = None
    sealed_time: float | None = None
    hook_failed: bool = False
    machine: dict[str, Any] = {}
    outcomes: dict[str, int] = {}
    cpu_seconds: float = 0.0
    held_cpu_s: dict[tuple[str, str], float] = {}  # By kind and group: CPUs held, multiplied by the time.
    spans: Spans = field(default_factory=Spans)  # Its attempts, weighted by their CPUs.
    series: Series = field(default_factory=Series)
    aggregated: ev.Aggregated | None = None

    @property
    def host(self) -> str:
        return self.joined.process.host

    @property
    def life_s(self) -> float:
        return max(self.heard - self.started, 0.0)

    @property
    def killed(self) -> bool:
        return self.sealed is not None and not self.sealed.by_runner

    @property
    def had_errors(self) -> bool:
        return (
            self.killed
            or self.hook_failed
            or (self.sealed is not None and (self.sealed.reason == "setup_failed" or self.sealed.damage))
        )

    @property
    def samples(self) -> int:
        return self.aggregated.samples if self.aggregated else self.series.samples

    def extents(self) -> dict[str, Extent]:
        """Of the node's metrics, in either mode of the monitor."""
        return self.aggregated.values if self.aggregated else self.series.extents()


class AttemptUsage(Struct, gc=False):
    job: int
    attempt: int
    runner: str
    started: float
    ended: float
    outcome: str  # Or "running".
    exit_code: int | None
    cpus: int  # That it held, on all its nodes.
    max_rss_bytes: int | None = None


class AttemptPicker(Struct):
    """Keeps the attempts that the report draws one by one."""

    count: int = 0
    _first: list[AttemptUsage] = []
    _unsuccessful: dict[str, list[AttemptUsage]] = {}

    def add(self, attempt: AttemptUsage) -> None:
        self.count += 1
        if self.count <= ATTEMPTS_MAX:
            self._first.append(attempt)
        if attempt.outcome not in ("succeeded", "running"):
            alike = self._unsuccessful.setdefault(attempt.outcome, [])
            if len(alike) < ATTEMPTS_MAX:
                alike.append(attempt)

    @property
    def complete(self) -> bool:
        return self.count <= ATTEMPTS_MAX

    def picked(self) -> list[AttemptUsage]:
        """Rare outcomes are not crowded out by common ones."""
        if self.complete:
            return self._first
        picked: list[AttemptUsage] = []
        for index, alike in enumerate(sorted(self._unsuccessful.values(), key=len)):
            picked += alike[: (ATTEMPTS_MAX - len(picked)) // (len(self._unsuccessful) - index)]
        return picked


class Assignment(Struct, frozen=True, gc=False):
    """What matters here of an `Assigned` event."""

    kind: tuple[str, str]
    needs: Needs
    alone: bool
    partners: tuple[str, ...]


class Tallies(Struct):
    """All that the pass knows at one point of history. It is plain data, so the query cache can hold it."""

    end: float
    kinds: dict[tuple[str, str], KindTally] = {}
    runners: dict[str, RunnerTally] = {}
    leases: list[tuple[float, ev.LeaseAcquired]] = []
    # Of the attempts that used the most memory: the peak, the job, the attempt and its samples.
    job_series: list[tuple[int, int, int, Series]] = []
    picker: AttemptPicker = field(default_factory=AttemptPicker)
    assignments: dict[int, Assignment] = {}
    running: dict[int, tuple[ev.Started, str]] = {}  # With its runner.
    sampled: dict[int, Series] = {}
    checkpointed_s: dict[int, float] = {}
