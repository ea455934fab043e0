"""Virtual time. Greenlets stand for threads, and one runs at a time, in an order that the seed fixes."""

import heapq
import math
import random
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from greenlet import getcurrent, greenlet

from chaos.checker import Violation
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.clock import PARALLEL_CALLS_MAX, Task

T = TypeVar("T")
R = TypeVar("R")

EPOCH = 1_800_000_000.0
TICK_S = 1e-4  # Every wait takes some time, so that a busy loop moves the clock.


class Killed(BaseException):
    """Unwinds a thread of a dead process. Every call that could have an effect raises it again."""


class Call(NamedTuple):
    """A call to the filesystem or to Slurm. One that changes something is announced again when `done`."""

    process: "Process"
    op: str
    subject: str  # A path, or a token or ids for Slurm.
    data: bytes = b""
    done: bool = False


class Member(Protocol):
    """A process or a job, as signals see it."""

    alive: bool

    def terminate(self) -> None: ...

    def kill(self) -> None: ...

    def stop(self, reason: str) -> None: ...

    def resume(self, reason: str) -> None: ...


class Machine:
    def __init__(self, name: str, skew_s: float = 0.0) -> None:
        self.name = name
        self.skew_s = skew_s
        self.frozen_until_s = 0.0  # Its mount.
        self.misses: dict[str, float] = {}  # Cached, each until a time.
        self.contents: dict[str, tuple[bytes, float]] = {}
        self.bad = False  # Every job fails at once.


class Thread(greenlet):
    process: "Process"
    ticket = 0  # A wake-up for an earlier wait has an older one.


class Kernel:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.now = 0.0
        self.steps = 0
        self.steps_max = math.inf
        self.hooks: list[
            Callable[[Call], None]
        ] = []  # They run in the caller: they may sleep, raise or kill.
        self.violations: list[Violation] = []
        self.story: list[tuple[float, object, object]] = []
        self.hub = getcurrent()
        self._heap: list[tuple[float, int, Any, int | None]] = []
        self._order = 0
        self._horizon_s = 0.0
        self._threads: dict[Thread, None] = {}

    def tell(self, who: object, what: object) -> None:
        self.story.append((self.now, who, what))

    def violate(self, promise: str, detail: str) -> None:
        """The world stops at the first violation."""
        self.violations.append(Violation(promise, detail))
        self.tell("VIOLATION", self.violations[-1])
        self._horizon_s = -math.inf

    def crash(self, process: "Process", error: Exception) -> None:
        self.tell(process, "".join(traceback.format_exception(error)))
        place = traceback.extract_tb(error.__traceback__)[-1]
        self.violate("crash", f"{process}: {error!r} in {place.name}")

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        self._order += 1
        heapq.heappush(self._heap, (self.now + seconds, self._order, action, None))

    def wake(self, thread: Thread, seconds: float = 0.0) -> None:
        self._order += 1
        heapq.heappush(self._heap, (self.now + seconds, self._order, thread, thread.ticket))

    def start(self, process: "Process", body: Callable[[], None], delay_s: float = 0.0) -> Thread:
        def run() -> None:
            try:
                process.wait_until_runnable()
                body()
            except Killed:
                pass
            finally:
                del self._threads[thread]

        thread = Thread(run, self.hub)
        thread.process = process
        self._threads[thread] = None
        self.wake(thread, delay_s)
        return thread

    def block(self, seconds: float) -> None:
        """Suspend the calling thread until the time is up or it is woken."""
        self.steps += 1
        if self.steps > self.steps_max and not self.violations:
            self.violate("runaway", f"the world has taken {self.steps} steps")
        wake_s, heap = self.now + seconds, self._heap
        if wake_s <= self._horizon_s and (not heap or wake_s < heap[0][0]) and seconds != math.inf:
            self.now = wake_s  # Nothing else is due, so save the switch.
            return
        thread = getcurrent()
        if seconds != math.inf:
            self._order += 1
            heapq.heappush(heap, (wake_s, self._order, thread, thread.ticket))
        self.hub.switch()

    def run(self, until_s: float = math.inf) -> None:
        """Until that time, a violation or `pause`, or until nothing is left to happen."""
        heap = self._heap
        self._horizon_s = -math.inf if self.violations else until_s
        while heap and heap[0][0] <= self._horizon_s:
            time_s, _, target, ticket = heapq.heappop(heap)
            if ticket is None:
                self.now = time_s
                target()
            elif ticket == target.ticket and not target.dead:
                self.now = time_s
                target.ticket += 1
                target.switch()
        if self.now < self._horizon_s < math.inf:
            self.now = self._horizon_s

    def pause(self) -> None:
        self._horizon_s = -math.inf

    def close(self) -> None:
        """Unwind every thread. Left to the garbage collector, they would run `finally` blocks at any time."""
        for thread in self._threads:
            thread.process.alive = False
        for thread in list(self._threads):
            if thread:
                thread.throw(Killed)
        self._heap.clear()


class Process:
    """It is also the process's Clock."""

    def __init__(self, kernel: Kernel, machine: Machine, role: str, pid: int) -> None:
        self.kernel = kernel
        self.machine = machine
        self.role = role  # "runner", "submitter" or the name of a user's command.
        self.identity = ev.Process(machine.name, pid, "0")
        self.born_s = kernel.now
        self.alive = True
        self.exit_code: int | None = None
        self.calls: Counter[str] = Counter()
        self.runner: str | None = None  # Its id, or that of the runner beside it.
        self.handles_signals = False
        self.terminated = False
        self.continued_at: float | None = None
        self.on_exit: list[Callable[[], None]] = []
        self._stops: set[str] = set()
        self._parked: list[Thread] = []
        self._dozing: Thread | None = None
        self._woken = False

    def __str__(self) -> str:
        return f"{self.role} {self.machine.name}:{self.identity.pid}"

    def call(self, op: str, subject: str, data: bytes = b"", done: bool = False) -> None:
        self.wait_until_runnable()
        if not done:
            self.calls[op] += 1
        call = Call(self, op, subject, data, done)
        for hook in self.kernel.hooks:
            hook(call)
        self.wait_until_runnable()

    def wait_until_runnable(self) -> None:
        while self._stops and self.alive:
            self._parked.append(getcurrent())
            self.kernel.block(math.inf)
        if not self.alive:
            raise Killed

    # --- Signals

    def exit(self, code: int) -> None:
        if self.alive:
            self.alive, self.exit_code = False, code
            self.kernel.tell(self, f"exits with {code}")
            for action in self.on_exit:
                action()

    def kill(self) -> None:
        self.exit(-9)

    def terminate(self) -> None:
        if not self.handles_signals:
            self.exit(-15)
        self.terminated = True
        self.wake()

    def stop(self, reason: str) -> None:
        self._stops.add(reason)

    def resume(self, reason: str) -> None:
        self._stops.discard(reason)
        if not self._stops:
            self.continued_at = self.monotonic()
            parked, self._parked = self._parked, []
            self.kernel.rng.shuffle(parked)
            for thread in parked:
                self.kernel.wake(thread)
            self.wake()

    def wake(self) -> None:
        self._woken = True
        if self._dozing is not None:
            self.kernel.wake(self._dozing)
            self._dozing = None

    # --- Clock

    def now(self) -> float:
        return EPOCH + self.kernel.now + self.machine.skew_s

    def monotonic(self) -> float:
        return self.kernel.now + 1000.0

    def sleep(self, seconds: float) -> None:
        if self.alive:
            self.kernel.block(seconds if seconds > TICK_S else TICK_S)
        if self._stops or not self.alive:
            self.wait_until_runnable()

    def wait_for_wakeup(self, seconds: float) -> None:
        if self._woken:
            seconds = 0.0
        else:
            self._dozing = getcurrent()
        self.sleep(seconds + TICK_S)
        self._dozing, self._woken = None, False

    def background(self, call: Callable[[], T]) -> Task[T]:
        self.wait_until_runnable()
        task = Task(call)

        def run() -> None:
            task.run()
            try:
                task.result()
            except OSError:
                pass
            except Exception as error:  # Its owner might swallow it.
                self.kernel.crash(self, error)
            self.wake()

        self.kernel.start(self, run)
        return task

    def parallel(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) <= 4:
            return [call(item) for item in items]
        tasks = [Task(lambda item=item: call(item)) for item in items]  # type: ignore[misc]
        line, caller, working = iter(tasks), getcurrent(), min(len(tasks), PARALLEL_CALLS_MAX)

        def work() -> None:
            nonlocal working
            for task in line:
                task.run()
            working -= 1
            if not working:
                self.kernel.wake(caller)

        for _ in range(working):
            self.kernel.start(self, work)
        self.sleep(math.inf)
        return [task.result() for task in tasks]

    def random(self) -> float:
        return self.kernel.rng.random()

    def token(self) -> str:
        return f"{self.kernel.rng.getrandbits(64):016x}"
