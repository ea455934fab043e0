"""Time, chance and concurrency behind one interface, so that the simulator can run the real code."""

import contextlib
import os
import random
import resource
import select
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")

PARALLEL_CALLS_MAX = 16
ADDRESS_SPACE_PER_CALL = 512 << 20


class Task(Generic[T]):
    """A call that runs off the loop."""

    _value: T

    def __init__(self, call: Callable[[], T]) -> None:
        self._call = call
        self._error: Exception | None = None
        self.done = False

    def run(self) -> None:
        try:
            self._value = self._call()
        except Exception as error:
            self._error = error
        self.done = True

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value


class Clock(Protocol):
    def now(self) -> float:
        """Wall time, for the record. Other hosts may disagree with it."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...

    def wait_for_wakeup(self, seconds: float) -> None:
        """Sleep, for the main loop only, until a task ends, a signal or wake-up arrives, or time is up."""

    def background(self, call: Callable[[], T]) -> Task[T]: ...

    def parallel(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map a call that mostly waits for the filesystem."""

    def random(self) -> float: ...

    def token(self) -> str:
        """Sixteen hex digits that no other call anywhere returns."""


class SystemClock:
    now = staticmethod(time.time)
    monotonic = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)
    random = staticmethod(random.random)

    def __init__(self) -> None:
        self.wake_reader, self.wake_writer = os.pipe()
        os.set_blocking(self.wake_reader, False)
        os.set_blocking(self.wake_writer, False)

    def __del__(self) -> None:
        os.close(self.wake_reader)
        os.close(self.wake_writer)

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):  # A full pipe wakes the reader just as well.
            os.write(self.wake_writer, b"\0")

    def wait_for_wakeup(self, seconds: float) -> None:
        poller = select.poll()
        poller.register(self.wake_reader, select.POLLIN)
        if poller.poll(max(seconds, 0) * 1000):
            os.read(self.wake_reader, 4096)

    def background(self, call: Callable[[], T]) -> Task[T]:
        task = Task(call)

        def run() -> None:
            task.run()
            self.wake()

        # A daemon, because a call stuck on a dead mount must not keep the process from exiting.
        threading.Thread(target=run, daemon=True).start()
        return task

    def parallel(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) <= 4:
            return [call(item) for item in items]
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_parallel_calls()) as pool:
            return list(pool.map(call, items))

    def token(self) -> str:
        return os.urandom(8).hex()


def _parallel_calls() -> int:
    """glibc reserves 72 MB for each thread, and `ulimit -v` counts it."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return PARALLEL_CALLS_MAX
    return min(limit // ADDRESS_SPACE_PER_CALL + 1, PARALLEL_CALLS_MAX)
