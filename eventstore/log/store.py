"""One output folder, and file operations that hold on a network filesystem."""

import contextlib
import errno
import os
from collections.abc import Callable
from typing import TypeVar

from walkaway.common.errors import DamageError
from walkaway.eventstore.format.commit import missing_file
from walkaway.eventstore.format.job_files import add_checksum, verify_checksum
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.format.versions import FEATURES
from walkaway.eventstore.log.archive import archive_at
from walkaway.eventstore.log.clock import Clock, SystemClock
from walkaway.eventstore.log.disk import Disk, SystemDisk

T = TypeVar("T")

TRIES_MAX = 8
VISIBLE_WITHIN_S = 120.0  # On some filesystems a cached miss ends only with time, and no listing clears it.
EMPTY_FOLDER_DOUBT_S = 5.0
FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)
_LASTING_ERRORS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR)


class Store:
    def __init__(self, root: str, disk: Disk, clock: Clock, features: tuple[str, ...] = FEATURES) -> None:
        """`features` are those of this process. Only the simulator plays a release that has fewer."""
        self.features = features
        self.layout = Layout(root)
        self.disk = disk
        self.clock = clock

    def with_retries(self, call: Callable[[], T]) -> T:
        """Repeat a call that is safe to repeat, for some seconds, while the filesystem gives errors."""
        try:
            return call()
        except OSError as error:
            if not _may_pass(error):
                raise
        import tenacity

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_attempt(TRIES_MAX),
            wait=lambda tries: 0.05 * 2**tries.attempt_number * (0.5 + self.clock.random()),
            sleep=self.clock.sleep,
            reraise=True,
        )(call)

    def refresh_folder_cache(self, path: str) -> None:
        """Clear every cached miss on the way to a path."""
        for folder in self._folders_above(path):
            self.disk.list(folder)

    def read(self, path: str) -> bytes:
        """Read a file that history says exists."""

        def read_once() -> bytes:
            with contextlib.suppress(FileNotFoundError):
                return self.disk.read(path)
            return self.once_visible(path, self.disk.read)

        return self.with_retries(read_once)

    def once_visible(self, path: str, open_file: Callable[[str], T]) -> T:
        """After a miss of a file that must exist. It is damage only if the listings do not show it either."""
        began_s, pause_s = self.clock.monotonic(), 0.05
        while True:
            patience_s = self._patience_for(path)
            with contextlib.suppress(FileNotFoundError):
                return open_file(path)
            if self.clock.monotonic() - began_s >= patience_s:
                raise missing_file(path)
            self.clock.sleep(pause_s)
            pause_s = min(2 * pause_s, 2.0)

    def _patience_for(self, path: str) -> float:
        """It lists every folder on the way, which on most filesystems clears their cached misses."""
        folders = self._folders_above(path)
        for folder, inner in zip(folders, [*folders[1:], path], strict=True):
            names = self.disk.list(folder)
            if inner.rpartition("/")[2] not in names:
                # A folder that a cached miss hides looks empty.
                return EMPTY_FOLDER_DOUBT_S if not names and folder != folders[0] else 0.0
        return VISIBLE_WITHIN_S

    def read_job_file(self, name: str) -> bytes:
        path = f"{self.layout.jobs}/{name}"
        data = self.read(path)
        verify_checksum(name, data, path)
        return data

    def has_job_file(self, name: str) -> bool:
        folder, _, file = f"{self.layout.jobs}/{name}".rpartition("/")
        return file in self.with_retries(lambda: self.disk.list(folder))

    def put_job_file(self, name: str, data: bytes) -> None:
        self.put(f"{self.layout.jobs}/{name}", add_checksum(name, data))

    def replace_cache_file(self, name: str, data: bytes) -> None:
        """Write a file under jobs/ that can be worked out again, so a failure does no harm."""
        path = f"{self.layout.jobs}/{name}"
        with contextlib.suppress(OSError):
            temporary = self.write_temporary(
                path.rpartition("/")[0], add_checksum(name, data), make_folders=False
            )
            try:
                self.disk.rename(temporary, path)
            except OSError:
                self.discard(temporary)

    def write_temporary(self, folder: str, data: bytes, *, make_folders: bool) -> str:
        path = f"{folder}/.{self.clock.token()}.tmp"
        try:
            try:
                self.disk.write_new(path, data)
            except FileNotFoundError:
                self._find_or_make(path, make_folders)
                self.disk.write_new(path, data)
        except OSError:
            self.discard(path)  # On a full disk, each try would leave one more.
            raise
        return path

    def write_error(self) -> OSError | None:
        """Why a commit could not be written just now, if it could not."""
        try:
            self.discard(self.write_temporary(self.layout.events, b"\n", make_folders=False))
        except OSError as error:
            return error
        return None

    def put(self, path: str, data: bytes) -> None:
        """Publish a whole file, whose content is the same whoever writes it."""

        def put_once() -> None:
            temporary = self.write_temporary(path.rpartition("/")[0], data, make_folders=True)
            try:
                with contextlib.suppress(FileExistsError):
                    self.disk.link(temporary, path)
            finally:
                self.discard(temporary)

        self.with_retries(put_once)

    def discard(self, path: str) -> None:
        """Remove a file that does no harm if it stays."""
        with contextlib.suppress(OSError):
            self.disk.remove(path)

    def _find_or_make(self, path: str, make_folders: bool) -> None:
        folders = self._folders_above(path)
        for depth, folder in enumerate(folders[1:]):
            if folder.rpartition("/")[2] in self.disk.list(folders[depth]):
                continue
            # The top folders come from submit alone, so a deleted workflow cannot grow back.
            if depth == 0 or not make_folders:
                raise DamageError(f"{folder} is gone: the output folder was deleted or moved.")
            self.disk.make_folder(folder)
            self.disk.list(folders[depth])

    def _folders_above(self, path: str) -> list[str]:
        layout = self.layout
        folders = [layout.records if path.startswith(f"{layout.records}/") else layout.root]
        for name in path[len(folders[0]) + 1 :].split("/")[:-1]:
            folders.append(f"{folders[-1]}/{name}")
        return folders


def open_store(output: str | os.PathLike[str], clock: SystemClock | None = None) -> Store:
    root = os.path.abspath(output)
    return Store(root, archive_at(root) or SystemDisk(), clock or SystemClock())


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno not in _LASTING_ERRORS
