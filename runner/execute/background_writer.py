"""What the writers of logs and of values share: a thread that takes all that is pending and writes it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from typing import Generic, TypeVar

Batch = TypeVar("Batch", bound=Sized)


class BackgroundWriter(ABC, Generic[Batch]):
    """A subclass adds to `_pending` while it holds `_changed`, notifies that, and calls `_start_thread`."""

    def __init__(self, thread_name: str, new_batch: Callable[[], Batch]) -> None:
        self._thread_name = thread_name
        self._new_batch = new_batch
        self._changed = threading.Condition()
        self._pending = new_batch()
        self._closed = False
        self._thread: threading.Thread | None = None

    def close(self, wait_s: float) -> None:
        """Wait for up to `wait_s` until all that is pending has been written."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._thread:
            self._thread.join(wait_s)

    @abstractmethod
    def _write_batch(self, batch: Batch) -> None:
        """Called on the thread, which does not hold `_changed`."""

    def _start_thread(self) -> None:
        """Unless it runs already. A runner that has nothing to write never starts it."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name=self._thread_name, daemon=True)
            self._thread.start()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closed)
                batch, self._pending = self._pending, self._new_batch()
            if not batch:
                return
            self._write_batch(batch)
