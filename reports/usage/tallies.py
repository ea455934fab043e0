"""What a pass over history adds up: for each kind of job, and for each runner."""

from array import array
from typing import Any

from msgspec import Struct, field

from walkaway.eventstore.format import events as ev
from walkaway.reports.usage.series import Extent, Series
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources

MEASURABLE_S = 1.0  # A shorter job is mostly start-up, so its CPU use says nothing of its needs.


def _numbers() -> "array[float]":
    return array("d")


class KindTally(Struct):
    """The attempts of one kind of job in one group. Requests are the largest that were made."""

    kind: str
    group: str
    asked: set[Needs] = set()
    outcomes: dict[str, int] = {}
    seconds: "array[float]" = field(default_factory=_numbers)  # Of each success.
    cpus_used: "array[float]" = field(default_factory=_numbers)  # Of each success that was measurable.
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
    spans: "array[float]" = field(default_factory=_numbers)  # Start, end and CPUs of each attempt.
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
