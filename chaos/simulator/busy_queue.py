"""A queue that others use too: priority by order of submission or by age, backfill, and maintenance.

As on the testbed (slurm-facts.md), a job that waits on a dependency gains no age, and an array's tasks all
gain age from its submission, even while its throttle holds them back.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from random import Random

from chaos.simulator.kernel import Kernel, Machine


@dataclass(frozen=True)
class Crowd:
    """The other users. Whenever one of their jobs starts, they submit another."""

    pending: int = 0
    job_s: float = (
        600.0  # The mean. Each takes half to one and a half times this, and asks for up to twice that.
    )
    nodes_max: int = 1


@dataclass(eq=False)
class Request:
    """A pending job."""

    submitted: int  # Its place in the order of submission.
    nodes: int
    limit_s: float
    start: Callable[[list[Machine], float], None]  # Takes its nodes and the time that it is granted.
    is_blocked: Callable[[], bool] = lambda: False  # By a dependency.
    least_s: float | None = None  # Its --time-min.
    exclude: tuple[str, ...] = ()
    is_throttled: Callable[[], bool] = lambda: False
    since_s: float | None = None  # From when it has gained age.


class BusyQueue:
    def __init__(self, kernel: Kernel, free: list[Machine], crowd: Crowd, *, by_age: bool, seed: int) -> None:
        self.by_age = by_age
        self.maintenance: list[tuple[float, float]] = []  # Of all nodes: each start and end.
        self.pending: list[Request] = []
        self.submissions = count()
        self._kernel = kernel
        self._free = free
        self._size = len(free)
        self._crowd = crowd
        self._rng = Random(f"crowd {seed}")  # Its own, so that two contenders meet the same jobs.
        self._limit_ends_s: dict[Machine, float] = {}
        for _ in range(crowd.pending):
            self._submit_other()

    def reserve(self, start_s: float, end_s: float) -> None:
        self.maintenance.append((start_s, end_s))
        self._kernel.later(end_s - self._kernel.now + 0.001, self.schedule)

    def submit_plain(
        self,
        nodes: int,
        limit_s: float,
        runs_s: float,
        started: Callable[[], None],
        ended: Callable[[], None],
    ) -> Request:
        """A job that holds its nodes for a time and does nothing else."""

        def start(machines: list[Machine], granted_s: float) -> None:
            def end() -> None:
                self._free.extend(machines)
                ended()
                self.schedule()

            for machine in machines:
                self._free.remove(machine)
            self._kernel.later(min(runs_s, granted_s), end)
            started()

        self.pending.append(Request(next(self.submissions), nodes, limit_s, start))
        return self.pending[-1]

    def forecast_s(self, ahead_of: Request | None = None) -> float:
        """The wait of a pending job or a new one, if every job before it used its whole limit."""
        now_s, line = self._kernel.now, self._in_line()
        before = line[: line.index(ahead_of)] if ahead_of in line else line
        held_s = sum(max(end_s - now_s, 0.0) for end_s in self._busy_until_s())
        if not before and self._free:
            return 0.0
        return (
            held_s + sum(each.nodes * each.limit_s for each in before if each.limit_s < math.inf)
        ) / self._size

    def schedule(self) -> None:
        while self._start_one():
            pass

    def _start_one(self) -> bool:
        """The first job that lacks nodes is promised a time. Later ones may not delay it."""
        now_s = self._kernel.now
        until_s = min((start_s for start_s, end_s in self.maintenance if end_s > now_s), default=math.inf)
        promised_s, spare = math.inf, self._size
        for request in self._in_line():
            if not self._free:
                return False
            least_s = request.least_s or request.limit_s
            if now_s + least_s > until_s:
                continue
            usable = [machine for machine in self._free if machine.name not in request.exclude]
            if len(usable) < request.nodes:
                if promised_s == math.inf and (lacking := request.nodes - len(self._free)) > 0:
                    ends_s = self._busy_until_s()
                    promised_s = ends_s[min(lacking, len(ends_s)) - 1]
                    spare = sum(end_s <= promised_s for end_s in ends_s) - lacking
                continue
            gap_s = (until_s if request.nodes <= spare else min(until_s, promised_s)) - now_s
            if gap_s < least_s:
                continue
            granted_s = request.limit_s if gap_s >= request.limit_s else max(gap_s // 60 * 60, least_s)
            usable.sort(key=lambda machine: (len(machine.name), machine.name))
            self._limit_ends_s.update(dict.fromkeys(usable[: request.nodes], now_s + granted_s))
            self.pending.remove(request)
            request.start(usable[: request.nodes], granted_s)
            return True
        return False

    def _in_line(self) -> list[Request]:
        line = []
        for request in self.pending:
            if request.is_blocked():
                request.since_s = None
                continue
            if request.since_s is None:
                request.since_s = self._kernel.now
            if not request.is_throttled():
                line.append(request)
        return sorted(line, key=lambda each: (each.since_s if self.by_age else 0.0, each.submitted))

    def _busy_until_s(self) -> list[float]:
        return sorted(end_s for machine, end_s in self._limit_ends_s.items() if machine not in self._free)

    def _submit_other(self) -> None:
        rng, crowd = self._rng, self._crowd
        runs_s = crowd.job_s * rng.uniform(0.5, 1.5)
        nodes = rng.randint(1, crowd.nodes_max)
        self.submit_plain(nodes, runs_s * rng.uniform(1, 2), runs_s, self._submit_other, lambda: None)
