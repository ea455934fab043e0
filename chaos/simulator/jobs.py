"""Simulated jobs. A command such as `work seconds=30 fails=1` says how its job behaves."""

from collections.abc import Callable
from functools import lru_cache
from signal import Signals
from typing import Literal

import msgspec

from chaos.checker import Run
from chaos.simulator.kernel import Kernel
from walkaway.runner.core.ports import Exit

SAVING_S = 2.0
JITTER = 0.2  # A job takes up to this much less than its seconds.


class Plan(msgspec.Struct, frozen=True):
    seconds: float = 1.0
    fails: int = 0  # Its first so many runs that reach the end exit with 1.
    # On a signal. "trap" exits with 0; "save" keeps its work and exits with 85.
    # "continue" keeps its work on USR1 and goes on, and is like "trap" on any other signal.
    term: Literal["die", "trap", "ignore", "save", "continue"] = "die"
    uses_mb: int = 0  # With less reserved, it runs out of memory.
    kills: int = 0  # Its first so many runs kill their runner.
    stores_s: float = 0.0  # As with a Python call, its exit is reported up to this long after its end.


@lru_cache(1024)
def plan_of(command: str) -> Plan:
    fields = dict(word.split("=") for word in command.split() if "=" in word)
    return msgspec.convert(fields, Plan, strict=False)


class Past(msgspec.Struct):
    """What a job's earlier runs have left behind."""

    runs: int = 0
    completed: int = 0
    saved_s: float = 0.0


class JobProcess:
    def __init__(self, kernel: Kernel, job: int, run: Run, plan: Plan, past: Past) -> None:
        self.run = run
        self.alive = True
        self.exit: Exit | None = None
        self.on_exit: list[Callable[[], None]] = []
        self._kernel = kernel
        self._job = job
        self._plan = plan
        self._past = past
        self._stops: set[str] = set()
        self._timer = 0
        self._worked_s = past.saved_s
        self._since_s = kernel.now
        self._left_s = 0.0
        self._fate: Exit | None = None  # None: it runs to its end.
        past.runs += 1
        self.end_in(max(plan.seconds * (1 - JITTER * kernel.rng.random()) - past.saved_s, 0.001), None)

    def end_in(self, seconds: float, fate: Exit | None) -> None:
        self._timer += 1
        self._left_s, self._since_s, self._fate, timer = seconds, self._kernel.now, fate, self._timer
        if not self._stops:
            self._kernel.later(seconds, lambda: timer == self._timer and self._end(self._fate))

    def signal(self, name: str) -> None:
        if not self.alive:
            return
        if name == "KILL":
            self._end(Exit(self._job, -9))
            return
        if name == "USR1" and self._plan.term == "continue":
            self._past.saved_s = self._worked_s + self._kernel.now - self._since_s
            return
        first, self.run.signalled = not self.run.signalled, True
        if first and self._plan.term == "save":
            self._past.saved_s = self._worked_s + self._kernel.now - self._since_s
            self.end_in(SAVING_S, Exit(self._job, 85))
        elif first and self._plan.term != "ignore":
            self.end_in(0.001, Exit(self._job, -Signals[f"SIG{name}"] if self._plan.term == "die" else 0))

    def terminate(self) -> None:
        self.signal("TERM")

    def kill(self) -> None:
        self.signal("KILL")

    def stop(self, reason: str) -> None:
        ran_s = 0.0 if self._stops else self._kernel.now - self._since_s
        self._stops.add(reason)
        self._worked_s += ran_s
        self.end_in(max(self._left_s - ran_s, 0.0), self._fate)

    def resume(self, reason: str) -> None:
        if reason in self._stops:
            self._stops.remove(reason)
            self.end_in(self._left_s, self._fate)

    def _end(self, fate: Exit | None) -> None:
        if not self.alive:
            return
        if fate is None:
            self._past.completed += 1
            fate = Exit(self._job, int(self._past.completed <= self._plan.fails))
        self.alive, self.exit = False, fate
        self.run.ended, self.run.exit_code = self._kernel.now, fate.exit_code
        self._kernel.tell(f"job {self.run.job}", f"exits with {fate.exit_code} on {self.run.host}")
        for action in self.on_exit:
            action()
