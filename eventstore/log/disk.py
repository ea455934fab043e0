"""The few filesystem calls that the store makes, behind one interface for the simulator."""

import contextlib
import os
from typing import Protocol

# Whoever can write the store can run commands as its owner, so the umask may only narrow these.
FILE_MODE = 0o644
FOLDER_MODE = 0o755

Names = list[str]  # From Python 3.14, `list` in an annotation of a disk means its method.


class Disk(Protocol):
    def read(self, path: str) -> bytes: ...

    def list(self, folder: str) -> Names:
        """The names in a folder, or none if it is missing. It also clears the folder's cached misses."""

    def make_folder(self, path: str) -> None:
        """Make one folder, unless it exists."""

    def write_new(self, path: str, data: bytes) -> None:
        """Create, write, fsync and close."""

    def link(self, source: str, target: str) -> None: ...

    def rename(self, source: str, target: str) -> None: ...

    def remove(self, path: str) -> None: ...


class SystemDisk:
    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.readall()

    def list(self, folder: str) -> Names:
        try:
            return os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def make_folder(self, path: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, FOLDER_MODE)

    def write_new(self, path: str, data: bytes) -> None:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, FILE_MODE)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def link(self, source: str, target: str) -> None:
        os.link(source, target)

    def rename(self, source: str, target: str) -> None:
        os.rename(source, target)

    def remove(self, path: str) -> None:
        os.unlink(path)
