"""Carries jobs' stdout and stderr to the log writer, and waits for them or for a wake-up."""

import os
import resource
import select
from collections.abc import Callable

from walkaway.runner.execute.log_writer import Log, LogWriter

READ_BYTES = 65536
DRAIN_READS_MAX = 17  # A pipe holds 1 MiB at most, and a process that is not ours may go on filling it.
SPARE_DESCRIPTORS = 256


class Pipe:
    __slots__ = ("log", "reader", "writer")
    log: Log

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)


class Pipes:
    """Pipes pass from job to job. We keep both ends, so a silent job causes no wake-up but its SIGCHLD."""

    def __init__(self, writer: LogWriter, wake_reader: int) -> None:
        self._writer = writer
        self._wake_reader = wake_reader
        self._by_reader: dict[int, Pipe] = {}
        self._idle: list[Pipe] = []
        self._watched: dict[int, Callable[[], None]] = {}
        self._all_readers = select.epoll()
        self._all_readers.register(wake_reader, select.EPOLLIN)
        self._wake_only = select.poll()
        self._wake_only.register(wake_reader, select.POLLIN)

    def lend(self, log: Log) -> Pipe:
        if self._idle:
            pipe = self._idle.pop()
            os.set_blocking(pipe.writer, True)  # The last job may have made it non-blocking.
        else:
            _allow_descriptors(2 * len(self._by_reader) + SPARE_DESCRIPTORS)
            pipe = Pipe()
            self._by_reader[pipe.reader] = pipe
            self._all_readers.register(pipe.reader, select.EPOLLIN)
        pipe.log = log
        return pipe

    def take_back(self, pipe: Pipe, *, reusable: bool) -> None:
        """Collect the last of an ended job's output. Not `reusable` if some process may still hold it."""
        if self.drain(pipe) and reusable:
            self._idle.append(pipe)
        else:
            self._discard(pipe)

    def drain(self, pipe: Pipe) -> bool:
        """Read what it holds. False if some process goes on filling it."""
        reads = 0
        while reads < DRAIN_READS_MAX and self._read(pipe):
            reads += 1
        return reads < DRAIN_READS_MAX

    def watch(self, fd: int, on_readable: Callable[[], None]) -> None:
        """Have `wait` end for another descriptor too."""
        self._watched[fd] = on_readable
        self._all_readers.register(fd, select.EPOLLIN)

    def unwatch(self, fd: int) -> None:
        if self._watched.pop(fd, None):
            self._all_readers.unregister(fd)

    def wait(self, seconds: float) -> list[tuple[int, int]]:
        if self._writer.full:
            # Left unread, the pipes fill and hold back the jobs that print.
            self._writer.flush()
            return self._wake_only.poll(seconds * 1000)
        return self._all_readers.poll(seconds, 64)

    def read_ready(self, ready: list[tuple[int, int]]) -> bool:
        """Read what `wait` found. True if the clock was woken."""
        woken = False
        for fd, _ in ready:
            if fd == self._wake_reader:
                os.read(fd, 256)
                woken = True
            elif pipe := self._by_reader.get(fd):
                self._read(pipe)
            elif on_readable := self._watched.get(fd):
                on_readable()
        return woken

    def close(self) -> None:
        for pipe in list(self._by_reader.values()):
            self._discard(pipe)
        self._idle.clear()

    def _read(self, pipe: Pipe) -> bool:
        try:
            data = os.read(pipe.reader, READ_BYTES)
        except BlockingIOError:
            return False
        self._writer.add(pipe.log, data)
        return True

    def _discard(self, pipe: Pipe) -> None:
        self._all_readers.unregister(pipe.reader)
        del self._by_reader[pipe.reader]
        os.close(pipe.reader)
        os.close(pipe.writer)


def _allow_descriptors(count: int) -> None:
    """Raise the limit only when we must, because jobs inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * count if hard < 0 else min(2 * count, hard), hard))
