"""The checks of a folder that are cheap enough for every `submit`."""

import contextlib
import os
import stat
from typing import Literal, NamedTuple

from walkaway.common.errors import InputError
from walkaway.common.units import format_size
from walkaway.eventstore.log.store import FULL_ERRORS

# With less than is required, a workflow cannot even record its start. With less than is ample, a
# sizeable one may run out.
REQUIRED_BYTES, AMPLE_BYTES = 1024**2, 1024**3
REQUIRED_INODES, AMPLE_INODES = 100, 50_000

_USE_ANOTHER_FILESYSTEM = "Choose a folder on another filesystem with -o."
_FREE_SOME = "Delete files or raise the quota, or choose another folder with -o."


class CheckResult(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    mend: str = ""


def cheap_checks(folder: str) -> list[str]:
    """Raises InputError if walkaway cannot work in this folder, which need not exist. Returns warnings."""
    results = check_folder(folder)
    for result in results:
        if result.status == "failed":
            raise InputError(f"{folder}: {result.detail}. {result.mend}")
    return [f"{folder}: {each.detail}. {each.mend}" for each in results if each.status == "warning"]


def nearest_existing(folder: str) -> str:
    path = os.path.abspath(folder)
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def check_folder(folder: str) -> list[CheckResult]:
    path = nearest_existing(folder)
    stem = os.path.join(path, f".walkaway-check-{os.urandom(8).hex()}")
    first, second, slot = (f"{stem}.{name}" for name in ("first", "second", "slot"))
    try:
        usage = os.statvfs(path)
        _write(first, b"first")
        _write(second, b"second")
        return [_privacy(first), _links(first, second, slot), _space(usage), _inodes(usage)]
    except OSError as error:
        full = error.errno in FULL_ERRORS
        mend = _FREE_SOME if full else "Choose a folder that you can write to with -o."
        return [CheckResult("folder", "failed", f"cannot write in {path}: {error.strerror}", mend)]
    finally:
        for name in (first, second, slot):
            with contextlib.suppress(OSError):
                os.unlink(name)


def _write(path: str, content: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


def _privacy(path: str) -> CheckResult:
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if mode & 0o077:
        detail = f"a private file gets the mode {mode:o}, so others may read the saved environment"
        return CheckResult("folder", "warning", detail, _USE_ANOTHER_FILESYSTEM)
    return CheckResult("folder", "ok", f"{os.path.dirname(path)} is writable and keeps files private")


def _links(first: str, second: str, slot: str) -> CheckResult:
    """Every commit is a put-if-absent by link(), so that must be real and must refuse a taken name."""

    def failure(detail: str, mend: str = _USE_ANOTHER_FILESYSTEM) -> CheckResult:
        return CheckResult("hard links", "failed", detail, mend)

    try:
        os.link(first, slot)
    except OSError as error:
        if error.errno in FULL_ERRORS:
            raise
        if not os.path.lexists(slot):  # On NFS, a link can succeed and report failure.
            return failure(f"this filesystem makes no hard links ({error.strerror})")
    linked = os.lstat(slot)
    if not stat.S_ISREG(linked.st_mode):
        mend = f"On BeeGFS, have sysCreateHardlinksAsSymlinks turned off. {_USE_ANOTHER_FILESYSTEM}"
        return failure("this filesystem makes symbolic links in place of hard links", mend)
    if linked.st_nlink < 2 and linked.st_ino != os.lstat(first).st_ino:
        return failure("this filesystem makes copies in place of hard links")
    with contextlib.suppress(FileExistsError):
        os.link(second, slot)
        return failure("a hard link here does not refuse a name that is taken")
    os.unlink(first)
    with open(slot, "rb") as file:
        if file.read() != b"first":
            return failure("a hard link here does not keep its content")
    return CheckResult("hard links", "ok", "real and exclusive")


def _space(usage: os.statvfs_result) -> CheckResult:
    if not usage.f_blocks:
        return CheckResult("free space", "skipped", "the filesystem does not tell")
    return judge_space("free space", usage.f_bavail * usage.f_frsize)


def _inodes(usage: os.statvfs_result) -> CheckResult:
    if not usage.f_files:
        return CheckResult("free inodes", "skipped", "the filesystem does not tell")
    return judge_inodes("free inodes", usage.f_favail)


def judge_space(check: str, free_bytes: int) -> CheckResult:
    if free_bytes >= AMPLE_BYTES:
        return CheckResult(check, "ok", f"{format_size(free_bytes)} free")
    detail = f"only {format_size(free_bytes)} of space is free"
    return CheckResult(check, "failed" if free_bytes < REQUIRED_BYTES else "warning", detail, _FREE_SOME)


def judge_inodes(check: str, free: int) -> CheckResult:
    if free >= AMPLE_INODES:
        return CheckResult(check, "ok", f"room for {free:,} more files")
    detail = f"there are inodes for only {free:,} more files"
    return CheckResult(check, "failed" if free < REQUIRED_INODES else "warning", detail, _FREE_SOME)
