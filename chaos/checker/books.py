"""The checker's own books: what history has said so far of each job, runner and allocation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from chaos.checker.commits import Event, Violation

ENDED = ("succeeded", "failed", "canceled", "removed")


@dataclass(frozen=True)
class Gate:
    spans: tuple[tuple[int, int], ...]
    any_outcome: bool


@dataclass(slots=True)
class Assignment:
    runner: "Runner"
    attempt: int
    needs: dict[str, Any]
    bound: dict[int, int]  # Blocker to the attempt that must succeed first.
    team: list["Runner"]  # The runners that it has to itself.
    command: str = ""  # This and the gates are the job's at that time, which an update may change.
    gates: Sequence[Gate] = ()
    serial: int = 0  # Counts all assignments.
    started: bool = False
    # An attempt's outcome, or "returned" by its runner, or "unheard": its runner was sealed by another.
    outcome: str | None = None
    exit_code: int | None = None
    value: list[int] | None = None  # Of a call that succeeded: its offset, size and CRC-32.


@dataclass(slots=True)
class Job:
    id: int
    name: str
    command: str
    needs: dict[str, Any]
    gates: list[Gate]
    is_call: bool = False
    chunk: str = ""  # The file that defines it.
    # "waiting", "held", "unruled" (an attempt went wrong, and no ruling has come), or one of ENDED.
    state: str = "waiting"
    starts: int = 0
    assignments: list[Assignment] = field(default_factory=list)
    failed_on: list[str] = field(default_factory=list)  # A runner for each failure that counts.
    may_start: bool = True  # For rerun = false.
    resubmits: int = 0
    stopped_to: str | None = None

    @property
    def rerun(self) -> bool:
        return bool(self.needs.get("rerun", True))


@dataclass(slots=True)
class Runner:
    id: str
    joined: Event
    slots: int = 0  # The most that it was ever granted.
    allocation: int | None = None
    held: dict[int, Assignment] = field(default_factory=dict)
    running: int = 0
    # CPUs, memory and GPUs of running jobs.
    load: list[int | Fraction] = field(default_factory=lambda: [0, 0, 0])
    exclusive_job: int | None = None
    dismissed: bool = False
    seal: Event | None = None
    released: bool = False

    @property
    def room(self) -> list[float]:
        node = self.joined["node"]
        return [self.slots, node["memory_bytes"] or float("inf"), node.get("gpus", 0)]


@dataclass(slots=True)
class Allocation:
    intent: Event
    waits: bool
    slurm_id: str | None = None
    started: bool = False
    admitted: bool = False
    achieved: bool = False
    condemned: bool = False
    ended: Event | None = None

    @property
    def is_waiting_successor(self) -> bool:
        return bool(self.intent.get("ahead")) and not self.started

    @property
    def node_s(self) -> float:
        return float(self.intent["nodes"] * (self.intent["walltime_s"] or 0))


@dataclass
class Books:
    violations: list[Violation] = field(default_factory=list)
    where: str = ""  # The commit that is being read.
    local: bool = False
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)
    features: set[str] = field(default_factory=set)
    relocations: int = 0
    asked_under: dict[str, tuple[set[str], int]] = field(default_factory=dict)  # Those two, by request.
    features_in_force: set[str] = field(default_factory=set)
    relocations_in_force: int = 0
    most_nodes: int = 0  # The highest node limit ever in force.
    jobs: dict[int, Job] = field(default_factory=dict)
    total: int = 0
    dropped: set[int] = field(default_factory=set)
    omitted: set[int] = field(default_factory=set)  # Removed before they were materialized.
    ever_removed: set[int] = field(default_factory=set)
    node_settings: str = ""
    runners: dict[str, Runner] = field(default_factory=dict)
    allocations: dict[int, Allocation] = field(default_factory=dict)
    requests: dict[str, Event] = field(default_factory=dict)  # Those not answered yet.
    answered: set[str] = field(default_factory=set)
    applying: list[Event] = field(default_factory=list)  # The requests that this commit grants.
    failures: int = 0
    barren: int = 0
    paused: Event | None = None
    finished: str | None = None

    def flag(self, promise: str, detail: str) -> None:
        self.violations.append(Violation(promise, f"{self.where}: {detail}" if self.where else detail))

    def state_of(self, job: int) -> str:
        if job in self.jobs:
            return self.jobs[job].state
        if job in self.omitted:
            return "removed"
        return "canceled" if job in self.dropped else "unmaterialized"

    def node_limit(self, group: str | None = None) -> int:
        groups = self.groups.values() if group is None else [self.groups[group]]
        return max(
            int(each.get("max_nodes") or max(20, each.get("nodes_per_allocation", 1))) for each in groups
        )

    def granted(self, kind: str) -> list[Event]:
        return [request for request in self.applying if request["type"] == kind]


def load_of(needs: dict[str, Any]) -> list[int | Fraction]:
    gpus = needs.get("gpus", 0)
    if "gpu_share" in needs:
        gpus *= Fraction(needs["gpu_share"]).limit_denominator(10_000)
    return [needs.get("cpus", 1), needs.get("memory_bytes", 0), gpus]
