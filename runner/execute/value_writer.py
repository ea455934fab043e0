"""Appends calls' values to the runner's file of values, and syncs them in batches, off the runner's loop."""

import contextlib
import os
import time
import zlib
from collections.abc import Callable, Iterator

from walkaway.common.atomic_file import sync_folder
from walkaway.eventstore.format.events import StoredValue
from walkaway.eventstore.log.job_output import open_log
from walkaway.runner.execute.background_writer import BackgroundWriter
from walkaway.runner.execute.write_retries import WriteRetries

BACKLOG_VALUES_MAX = 1000
BACKLOG_BYTES_MAX = 16 << 20
BATCH_PAUSE_S = 0.01  # While values keep coming, those that arrive within this time share one sync.
COPY_BYTES = 1 << 20


class PendingValue:
    """Bytes, or the path of a file on this node that holds them. Once `done`, it has a place or an error."""

    __slots__ = ("done", "error", "place", "size_bytes", "source")

    def __init__(self, source: bytes | str) -> None:
        self.source = source
        self.size_bytes = len(source) if isinstance(source, bytes) else BACKLOG_BYTES_MAX
        self.done = False
        self.place: StoredValue | None = None
        self.error = ""

    def pieces(self) -> Iterator[bytes]:
        if isinstance(self.source, bytes):
            yield self.source
            return
        with open(self.source, "rb") as file:
            while piece := file.read(COPY_BYTES):
                yield piece


class ValueWriter(BackgroundWriter[list[PendingValue]]):
    def __init__(self, path: str, wake: Callable[[], None], hold_s: float) -> None:
        super().__init__("value-writer", list)
        self._path = path
        self._retries = WriteRetries(hold_s)
        self._wake = wake
        self._backlog_values = self._backlog_bytes = 0
        self._end = 0

    @property
    def full(self) -> bool:
        return self._backlog_values >= BACKLOG_VALUES_MAX or self._backlog_bytes >= BACKLOG_BYTES_MAX

    def add(self, source: bytes | str) -> PendingValue:
        value = PendingValue(source)
        with self._changed:
            self._pending.append(value)
            self._backlog_values += 1
            self._backlog_bytes += value.size_bytes
            if len(self._pending) == 1:
                self._changed.notify()
        self._start_thread()
        return value

    def _write_batch(self, batch: list[PendingValue]) -> None:
        # Each large value goes by itself, so that one that is over the quota fails alone.
        self._store([value for value in batch if isinstance(value.source, bytes)])
        for value in batch:
            if isinstance(value.source, str):
                self._store([value])
                with contextlib.suppress(OSError):
                    os.unlink(value.source)
        with self._changed:
            self._backlog_values -= len(batch)
            self._backlog_bytes -= sum(value.size_bytes for value in batch)
        for value in batch:
            value.done = True
        self._wake()
        if len(batch) > 1 or self._pending:
            time.sleep(BATCH_PAUSE_S)

    def _store(self, values: list[PendingValue]) -> None:
        if not values:
            return
        try:
            places = self._retries.write(self._path, lambda: self._append(values))
        except OSError as error:
            with contextlib.suppress(OSError):
                os.truncate(self._path, self._end)  # Half a value would only use up more of the quota.
            for value in values:
                value.error = f"{error.filename or self._path}: {error.strerror}"
            return
        for value, place in zip(values, places, strict=True):
            value.place = place
        self._end = places[-1].offset + places[-1].size_bytes

    def _append(self, values: list[PendingValue]) -> list[StoredValue]:
        """Each try writes at the known end, because after a failed fsync the bytes may be gone."""
        places, offset = [], self._end
        with open(open_log(self._path, flags=0), "wb", buffering=COPY_BYTES) as file:
            file.seek(offset)
            for value in values:
                size_bytes = checksum = 0
                for piece in value.pieces():
                    size_bytes += file.write(piece)
                    checksum = zlib.crc32(piece, checksum)
                places.append(StoredValue(offset, size_bytes, checksum))
                offset += size_bytes
            file.flush()
            os.fsync(file.fileno())
        if not self._end:
            _sync_folders_above(self._path)
        return places


def _sync_folders_above(path: str) -> None:
    """The names of the new file, of its folder and of values/ must be on disk as well."""
    for _ in range(3):
        path = os.path.dirname(path)
        sync_folder(path)
