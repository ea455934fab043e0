"""Writes jobs' output from a thread of its own, so that a stalled or full filesystem never holds the loop."""

import logging
import os
from collections.abc import Callable, Iterable

from walkaway.eventstore.format.layout import Channel, Layout
from walkaway.eventstore.log import job_output
from walkaway.runner.execute.background_writer import BackgroundWriter
from walkaway.runner.execute.write_retries import WriteRetries

BACKLOG_BYTES_MAX = 4 << 20
BATCH_BYTES = 512 << 10
BATCH_PAUSE_S = 0.25  # A job that prints line by line costs a few writes a second.

logger = logging.getLogger(__name__)


class Log:
    """One channel of one attempt."""

    __slots__ = (
        "attempt", "channel", "end", "error", "folder", "job", "received_bytes", "settled_bytes", "tail",
    )  # fmt: skip

    def __init__(self, folder: int, job: int, attempt: int, channel: Channel) -> None:
        self.folder = folder
        self.job = job
        self.attempt = attempt
        self.channel = channel
        self.received_bytes = 0
        self.settled_bytes = 0  # Written, or given up.
        self.tail = b""
        self.end: int | None = None  # Of its own file.
        self.error = ""  # Why the rest of it is dropped.


class LogWriter(BackgroundWriter[dict[Log, bytearray]]):
    def __init__(
        self, layout: Layout, runner: str, packed: bool, wake: Callable[[], None], hold_s: float
    ) -> None:
        super().__init__("log-writer", dict)
        self.hold_s = hold_s
        self._retries = WriteRetries(hold_s)
        self._layout = layout
        self._runner = runner
        self._packed = packed
        self._wake = wake
        self._backlog_bytes = 0
        self._flush_requested = False
        self._pack_end: int | None = None
        self._index_end: int | None = None

    @property
    def full(self) -> bool:
        return self._backlog_bytes >= BACKLOG_BYTES_MAX

    def add(self, log: Log, data: bytes) -> None:
        log.received_bytes += len(data)
        log.tail = (log.tail + data[-1024:])[-1024:]
        with self._changed:
            was_idle = not self._pending
            self._pending.setdefault(log, bytearray()).extend(data)
            self._backlog_bytes += len(data)
            if was_idle or self._backlog_bytes >= BATCH_BYTES:
                self._changed.notify()
        self._start_thread()

    def flush(self) -> None:
        """Write what there is now, and wake the loop once that is done."""
        with self._changed:
            if self._backlog_bytes:
                self._flush_requested = True
                self._changed.notify()
            else:
                self._wake()

    def _write_batch(self, batch: dict[Log, bytearray]) -> None:
        if self._packed:
            self._write_packed(batch)
        else:
            self._write_files(batch)
        with self._changed:
            for log, data in batch.items():
                log.settled_bytes += len(data)
                self._backlog_bytes -= len(data)
            batch.clear()
            if self._flush_requested:
                self._flush_requested = bool(self._pending)
                self._wake()
            self._changed.wait_for(self._must_write_now, BATCH_PAUSE_S)

    def _must_write_now(self) -> bool:
        return self._flush_requested or self._closed or self._backlog_bytes >= BATCH_BYTES

    def _write_files(self, batch: dict[Log, bytearray]) -> None:
        for log, data in batch.items():
            if not log.error:  # A log with a hole in its middle would mislead.
                path = self._layout.job_log(self._runner, log.folder, log.job, log.attempt, log.channel)
                log.end = self._append(path, log.end, data, [log])

    def _write_packed(self, batch: dict[Log, bytearray]) -> None:
        batch = {log: piece for log, piece in batch.items() if not log.error}
        data, path = b"".join(batch.values()), job_output.pack_path(self._layout, self._runner)
        self._pack_end = self._append(path, self._pack_end, data, batch)
        if self._pack_end is None:
            return
        offset = self._pack_end - len(data)
        entries = bytearray()
        for log, piece in batch.items():
            entries += job_output.index_entry(log.job, log.attempt, log.channel, offset, len(piece))
            offset += len(piece)
        end = self._append(job_output.index_path(self._layout, self._runner), self._index_end, entries, batch)
        self._index_end = end or self._index_end  # The next entries replace any that were left half written.

    def _append(self, path: str, end: int | None, data: bytes | bytearray, logs: Iterable[Log]) -> int | None:
        """Write at the file's known end, so that a second try repeats nothing. None: it was dropped."""

        def write() -> int:
            nonlocal end
            fd = job_output.open_log(path, flags=0)
            try:
                if end is None:
                    end = os.fstat(fd).st_size
                done = 0
                while done < len(data):
                    done += os.pwrite(fd, memoryview(data)[done:], end + done)
            finally:
                os.close(fd)  # On NFS only this shows the bytes to other nodes, and reports a full quota.
            return end + len(data)

        try:
            return self._retries.write(path, write)
        except OSError as error:
            logger.error("cannot write %s: %s. This output is dropped.", path, error.strerror)
            for log in logs:
                log.error = error.strerror or str(error)
            return None
