"""Lets readers take an archive for the folder that it holds.

A path such as /home/ann/run.tar.gz/logs/0 names a place inside the archive. The store reads through
`ArchiveDisk`, logs and values are opened with `open_file`, and DuckDB gets its files from `real_folder`.
"""

import errno
import os
import shlex
import stat
import weakref
from functools import cached_property
from typing import BinaryIO, NoReturn, cast

from walkaway.common.errors import InputError
from walkaway.eventstore.format.commit import TOMBSTONE
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.archive_file import Archive
from walkaway.eventstore.log.disk import Names

_opened: dict[str, "ArchiveDisk"] = {}


class ArchiveDisk:
    def __init__(self, path: str, identity: tuple[int, ...]) -> None:
        self._path = path
        self.identity = identity

    @cached_property
    def archive(self) -> Archive:
        return Archive(self._path)

    def open(self, path: str) -> BinaryIO:
        entry = self.archive.find(path)
        if entry is None or entry.kind != "file":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return cast(BinaryIO, self.archive.open(entry))

    def read(self, path: str) -> bytes:
        return self.open(path).read()

    def list(self, folder: str) -> Names:
        entry = self.archive.find(folder)
        if entry is None or entry.kind != "folder":
            return []
        return [os.fsdecode(name) for name in self.archive.listing(entry)]

    def refuse_change(self, *_: object, **__: object) -> NoReturn:
        path = self.archive.path
        raise InputError(
            f"{path} is an archive, which can be read but not changed. Unpack it in an empty folder with "
            f"`tar -xf {shlex.quote(path)}`. Then run `walkaway resume` on the folder that appears, "
            "which saves your present environment in place of the one that was left out."
        )

    make_folder = write_new = link = rename = remove = refuse_change

    @cached_property
    def unpacked_records(self) -> str:
        """A temporary folder with events/ and jobs/. Tombstones are left out, since SQL never opens them."""
        folder, layout = self._make_temporary_folder(), Layout(self.archive.path)
        for records in (layout.events, layout.jobs):
            copy = f"{folder}/{os.path.basename(records)}"
            os.mkdir(copy)
            top = self.archive.find(records)
            if top is None:
                continue
            for name, entry in self.archive.walk(top):
                if entry.kind == "folder":
                    os.mkdir(f"{copy}/{name}")
                elif entry.kind == "file" and (data := self.archive.open(entry).read()) != TOMBSTONE:
                    with open(f"{copy}/{name}", "xb") as file:
                        file.write(data)
        return folder

    def _make_temporary_folder(self) -> str:
        """Another process removes it when its input ends, so the folder goes even if we are killed."""
        import subprocess
        import tempfile

        folder = tempfile.mkdtemp(prefix="walkaway-archive-")
        remover = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r line; command -p rm -rf -- "$0"', folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        weakref.finalize(self, remover.communicate, b"\n")
        return folder


def archive_at(path: str) -> ArchiveDisk | None:
    """None unless `path`, which is absolute, is a file. If it is no whole archive, the first read says so."""
    try:
        found = os.stat(path)
    except OSError:
        found = None
    if found is None or not stat.S_ISREG(found.st_mode):
        _opened.pop(path, None)
        return None
    identity = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    if path not in _opened or _opened[path].identity != identity:
        _opened[path] = ArchiveDisk(path, identity)
    return _opened[path]


def open_file(path: str, buffering: int = -1) -> BinaryIO:
    """Open a file of an output folder or of an archive, to read it."""
    try:
        return open(path, "rb", buffering=buffering)
    except NotADirectoryError:
        if (disk := _archive_holding(path)) is None:
            raise
        return disk.open(path)


def real_folder(folder: str) -> str:
    """For a program that reads events/ or jobs/ by itself: where it finds this folder on a filesystem."""
    disk = archive_at(folder) or _archive_holding(folder)
    if disk is None:
        return folder
    return disk.unpacked_records + folder[len(disk.archive.path) :]


def _archive_holding(path: str) -> ArchiveDisk | None:
    return next((disk for root, disk in tuple(_opened.items()) if path.startswith(f"{root}/")), None)
