"""A shared filesystem with a cache on each machine, as harsh as NFS about missing names."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence

import msgspec

from chaos.simulator.kernel import Kernel, Process
from walkaway.common.errors import DamageError
from walkaway.eventstore.packs.packs import Entry


class InjectedError(OSError):
    """A fault, as opposed to what a healthy filesystem answers."""


def injected(code: int, path: str) -> OSError:
    return InjectedError(code, os.strerror(code), path)


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


class FileSystem:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.files: dict[str, bytes] = {}
        self.folders: dict[str, dict[str, None]] = {"": {}}
        self.call_s = 0.001
        self.jitter = 0.0  # A call takes up to this many times longer.
        self.cache_s = 0.0  # For how long a machine remembers a miss, or a file's content.
        self.listings_clear_misses = True  # As on NFS. On BeeGFS only time does.
        self.stalled_until_s = 0.0
        self.full_until_s = 0.0
        self.hidden = 0  # How often a cached miss hid a name,
        self.stale = 0  # and old content was served.
        self.on_link: Callable[[Process, str, bytes], None] = lambda process, path, data: None

    def add(self, path: str, data: bytes | None) -> None:
        """A file or, with None, a folder."""
        folder, _, name = path.rpartition("/")
        self.folders[folder][name] = None
        if data is None:
            self.folders.setdefault(path, {})
        else:
            self.files[path] = data

    def delete(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        del self.folders[folder][name], self.files[path]


class SimDisk:
    """One process's Disk."""

    def __init__(self, fs: FileSystem, process: Process) -> None:
        self._fs = fs
        self._process = process
        self._machine = process.machine
        self._kernel = fs.kernel

    def read(self, path: str) -> bytes:
        self._begin("read", path)
        fs, cached = self._fs, self._machine.contents.get(path)
        if cached is not None and cached[1] > self._kernel.now:
            fs.stale += cached[0] is not fs.files.get(path)
            return cached[0]
        self._require(path)
        if fs.cache_s:
            self._machine.contents[path] = fs.files[path], self._kernel.now + fs.cache_s
        return fs.files[path]

    def list(self, folder: str) -> list[str]:
        self._begin("list", folder)
        if not self._look_up(folder):
            return []
        misses = self._machine.misses
        if self._fs.listings_clear_misses:
            for path in [path for path in misses if path.rpartition("/")[0] == folder]:
                del misses[path]
        return [*reversed(self._fs.folders[folder])]  # No order is promised, so give a surprising one.

    def make_folder(self, path: str) -> None:
        self._begin("make_folder", path)
        self._require(path.rpartition("/")[0])
        if path not in self._fs.folders:
            if self._fs.full_until_s > self._kernel.now:
                raise injected(errno.EDQUOT, path)
            self._create(path, None)
        self._process.call("make_folder", path, done=True)

    def write_new(self, path: str, data: bytes) -> None:
        self._begin("write_new", path, data)
        self._require_free(path)
        full = self._fs.full_until_s > self._kernel.now
        self._create(path, b"" if full else data)
        if full:
            raise injected(errno.EDQUOT, path)
        self._process.call("write_new", path, data, done=True)

    def link(self, source: str, target: str) -> None:
        self._begin("link", target, self._fs.files.get(source, b""))
        self._require(source)
        self._require_free(target)
        data = self._fs.files[source]
        self._fs.add(target, data)
        self._fs.on_link(self._process, target, data)
        self._process.call("link", target, data, done=True)  # If the reply is lost, a cached miss stays.
        self._forget(target)

    def rename(self, source: str, target: str) -> None:
        self._begin("rename", target)
        self._require(source)
        data = self._fs.files[source]
        if self._fs.files.get(target) is not data:  # Two links to one file both stay.
            self._fs.delete(source)
            self._create(target, data)
        self._process.call("rename", target, done=True)

    def remove(self, path: str) -> None:
        self._begin("remove", path)
        self._require(path)
        self._fs.delete(path)
        self._forget(path)

    def _begin(self, op: str, path: str, data: bytes = b"") -> None:
        fs, kernel, process = self._fs, self._kernel, self._process
        process.call(op, path, data)
        process.sleep(fs.call_s * (1 + fs.jitter * kernel.rng.random()))
        while (until_s := max(fs.stalled_until_s, self._machine.frozen_until_s)) > kernel.now:
            process.sleep(until_s - kernel.now + kernel.rng.random())

    def _look_up(self, path: str) -> bool:
        fs, misses, now_s = self._fs, self._machine.misses, self._kernel.now
        exists, step = path in fs.files or path in fs.folders, path
        while misses and step:
            if misses.get(step, 0.0) > now_s:
                fs.hidden += exists
                return False
            step = step.rpartition("/")[0]
        if not exists and fs.cache_s:
            while (parent := path.rpartition("/")[0]) not in fs.folders:
                path = parent
            misses[path] = now_s + fs.cache_s
        return exists

    def _require(self, path: str) -> None:
        if not self._look_up(path):
            raise _error(errno.ENOENT, path)

    def _require_free(self, path: str) -> None:
        self._require(path.rpartition("/")[0])
        if path in self._fs.files:
            raise _error(errno.EEXIST, path)

    def _create(self, path: str, data: bytes | None) -> None:
        self._fs.add(path, data)
        self._forget(path)

    def _forget(self, path: str) -> None:
        self._machine.misses.pop(path, None)
        self._machine.contents.pop(path, None)


class MemoryCodec:
    """Stands in for Parquet, which takes milliseconds a pack."""

    def encode(self, entries: Sequence[Entry]) -> bytes:
        rows = [(e.line, e.position, e.commit.stream, e.commit.number, e.commit.data) for e in entries]
        return msgspec.msgpack.encode(rows)

    def decode(self, data: bytes) -> Iterator[tuple[str, int, bytes]]:
        try:
            rows = msgspec.msgpack.decode(data, type=list[tuple[int, int | None, str, int, bytes]])
        except msgspec.DecodeError as error:
            raise DamageError(f"A pack cannot be read: {error}") from None
        return ((stream, number, content) for _, _, stream, number, content in rows)
