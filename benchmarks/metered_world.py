"""The simulator's world, in which a submitter's real CPU time passes on its virtual clock."""

import gc
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import greenlet

from chaos.simulator.jobs import JobProcess
from chaos.simulator.kernel import Machine, Process
from chaos.simulator.slurm import Stint
from chaos.simulator.world import World
from walkaway.eventstore.history.reader import History
from walkaway.workflow.model.resources import Resources

T = TypeVar("T")
R = TypeVar("R")

TURN_S = 0.005  # Python's threads hold the interpreter for this long.
COLLECT_GAP_S = 5.0


class MeteredProcess(Process):
    """Before any call or wait, it sits out the CPU time that it has used. All its threads share one core."""

    cpu_s = 0.0
    _paid_s = 0.0
    _resumed_s = 0.0
    _core_free_s = 0.0

    def start_meter(self) -> None:
        self._resumed_s = time.process_time()

    def read_meter(self) -> None:
        now_s = time.process_time()
        self.cpu_s, self._resumed_s = self.cpu_s + now_s - self._resumed_s, now_s

    def call(self, op: str, subject: str, data: bytes = b"", done: bool = False) -> None:
        self._pay()
        super().call(op, subject, data, done)

    def sleep(self, seconds: float) -> None:
        # A thread that waits to be woken has paid already: paying now could swallow the wake-up.
        if seconds != math.inf and self._dozing is not greenlet.getcurrent():
            self._pay()
        super().sleep(seconds)

    def wait_for_wakeup(self, seconds: float) -> None:
        self._pay()
        super().wait_for_wakeup(seconds)

    def parallel(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        self._pay()
        return super().parallel(call, items)

    def monotonic(self) -> float:
        if getattr(greenlet.getcurrent(), "process", None) is self:
            self._pay()
        return super().monotonic()

    def _pay(self) -> None:
        self.read_meter()
        owed_s, self._paid_s = self.cpu_s - self._paid_s, self.cpu_s
        while owed_s > 0 and self.alive:
            turn_s = min(owed_s, TURN_S)
            owed_s -= turn_s
            self._core_free_s = max(self._core_free_s, self.kernel.now) + turn_s
            self.kernel.block(self._core_free_s - self.kernel.now)


class MeteredWorld(World):
    """It keeps no story and no ledger, and its packs are real Parquet, whose cost is part of the charge."""

    def __init__(self, nodes: int, shape: Resources) -> None:
        super().__init__(nodes=nodes, shape=shape, checked=False)
        self.kernel.tell = lambda who, what: None  # type: ignore[method-assign]

    def __enter__(self) -> "MeteredWorld":
        greenlet.settrace(_switch_meters)
        gc.disable()  # Or whoever happened to be running would be charged for the whole world's garbage.
        self._collect()
        return self

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        greenlet.settrace(None)
        gc.enable()

    @property
    def submitter_cpu_s(self) -> float:
        return sum(process.cpu_s for process in self.everyone if isinstance(process, MeteredProcess))

    def new_process(self, machine: Machine, role: str, stint: Stint | None) -> Process:
        process = super().new_process(machine, role, stint)
        if role == "submitter":
            process.__class__ = MeteredProcess
        return process

    def history(self, process: Process) -> History:
        return History(self.store(process), keep=True)

    def adopt_job(self, job: JobProcess, runner: Process, stint: Stint | None) -> None:
        super().adopt_job(job, runner, stint)
        job.on_exit.append(job.on_exit.clear)  # It breaks the cycles, so an ended job is freed at once.

    def _collect(self) -> None:
        gc.collect(0)
        self.kernel.later(COLLECT_GAP_S, self._collect)


def _switch_meters(event: str, threads: tuple[Any, Any]) -> None:
    # Threads switch only to and from the hub, which has no process.
    if type(process := getattr(threads[0], "process", None)) is MeteredProcess:
        process.read_meter()
    elif type(process := getattr(threads[1], "process", None)) is MeteredProcess:
        process.start_meter()
