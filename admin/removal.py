"""Remove a tree as root while its owner may be changing it.

Every step is relative to an open folder, so that no path is resolved twice. Only a few descriptors are
open at once and nothing recurses, so that no depth is too deep.
"""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Refused(Exception):
    """A guard stopped the removal. The message says which."""


class _Level(NamedTuple):
    name: str
    parent: tuple[int, int, int]
    subfolders: list[str]


def _mount_id(descriptor: int) -> int:
    """A bind mount may share its device number with its surroundings, but never this."""
    with open(f"/proc/self/fdinfo/{descriptor}") as info:
        return next(int(line.split()[1]) for line in info if line.startswith("mnt_id:"))


def _identity(descriptor: int) -> tuple[int, int, int]:
    status = os.fstat(descriptor)
    return _mount_id(descriptor), status.st_dev, status.st_ino


def open_folder(parent: int, name: str, *, may_be_mount: bool = False, uid: int | None = None) -> int:
    """Open a real subfolder. With `uid`, it must be that user's or root's."""
    try:
        # O_PATH does not call into the filesystem that may be mounted there, which could hang.
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ENOTDIR, errno.ELOOP):
            raise Refused(f"{name!r} is a symbolic link or a file, not a folder") from None
        raise
    try:
        if not may_be_mount and _mount_id(handle) != _mount_id(parent):
            raise Refused(f"{name!r} is a mount point")
        if uid is not None and os.fstat(handle).st_uid not in (uid, 0):
            raise Refused(f"{name!r} belongs to another user")
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=handle)
    finally:
        os.close(handle)


def remove_tree(parent: int, name: str, uid: int | None, report_kept: Callable[[str], None]) -> None:
    """Remove all of the folder that may be removed, and raise Refused or OSError if any of it stays."""

    @contextlib.contextmanager
    def tolerated() -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except (Refused, OSError) as error:
            if getattr(error, "errno", None) != errno.ENOTEMPTY:  # Its cause has been told.
                report_kept(str(error))

    def empty_of_files(folder: int) -> list[str]:
        subfolders = []
        for entry in list(os.scandir(folder)):
            with tolerated():
                if entry.is_dir(follow_symlinks=False):
                    subfolders.append(entry.name)
                else:
                    os.unlink(entry.name, dir_fd=folder)
        return subfolders

    current = open_folder(parent, name, uid=uid)
    try:
        levels = [_Level(name, _identity(parent), empty_of_files(current))]
        while len(levels) > 1 or levels[0].subfolders:
            if levels[-1].subfolders:
                with tolerated():
                    child = levels[-1].subfolders.pop()
                    level = _Level(child, _identity(current), [])
                    current = _step(current, open_folder(current, child, uid=uid))
                    levels.append(level)
                    level.subfolders.extend(empty_of_files(current))
                continue
            level = levels.pop()
            current = _step(current, os.open("..", os.O_RDONLY | os.O_DIRECTORY, dir_fd=current))
            if _identity(current) != level.parent:
                raise Refused(f"{level.name!r} was moved during the removal")
            with tolerated():
                os.rmdir(level.name, dir_fd=current)
    finally:
        os.close(current)
    os.rmdir(name, dir_fd=parent)


def _step(old: int, new: int) -> int:
    os.close(old)
    return new
