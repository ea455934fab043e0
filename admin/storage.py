"""What can be seen of a filesystem: its kind and options, its quotas and the risk of a purge."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from walkaway.admin.checks import CheckResult, judge_inodes, judge_space, nearest_existing
from walkaway.admin.mount_options import Options, check_mount_options
from walkaway.schedulers.slurm.commands import call

MOUNTS = Path("/proc/self/mounts")
LFS_TIMEOUT_S = 20.0
LOG_FILES_PER_JOB = 2
QUOTA_ASKED_FROM_FILES = 1000  # A smaller workflow does not wait for `lfs`.

_LOCAL_KINDS = {
    "bcachefs",
    "btrfs",
    "ext2",
    "ext3",
    "ext4",
    "f2fs",
    "overlay",
    "ramfs",
    "rootfs",
    "tmpfs",
    "xfs",
    "zfs",
}
_QUOTA = re.compile(r"(?:^|\s)(\d+)\*?\s+(\d+)\s+(\d+)\s+\S+\s+(\d+)\*?\s+(\d+)\s+(\d+)\s+\S+")


class Mount(NamedTuple):
    kind: str
    options: Options


class Room(NamedTuple):
    """What a quota leaves. None means that there is no limit."""

    size_bytes: int | None
    files: int | None


def log_file_warnings(folder: str, jobs: int, *, pack_output: bool) -> list[str]:
    """Whether the log files of so many jobs would fit. The folder need not exist."""
    if pack_output:
        return []
    path, files = os.path.realpath(nearest_existing(folder)), LOG_FILES_PER_JOB * jobs
    try:
        usage = os.statvfs(path)
    except OSError:
        return []  # The checks of the folder say what is wrong with it.
    free = usage.f_favail if usage.f_files else files
    if files >= QUOTA_ASKED_FROM_FILES and (mount := find_mount(path)) and mount.kind == "lustre":
        room = _lustre_room(path)
        if isinstance(room, Room) and room.files is not None:
            free = min(free, room.files)
    if files <= free:
        return []
    return [
        f"{jobs:,} jobs can write {files:,} log files, one for each stdout and stderr that is not empty, and "
        f"{folder} has inodes for only {free:,} more files. Free some, or submit the workflow "
        "with --pack-output, which keeps all of a runner's output in two files."
    ]


def check_storage(folder: str, *, for_slurm: bool) -> list[CheckResult]:
    path = os.path.realpath(nearest_existing(folder))
    mount = find_mount(path)
    if mount is None:
        results = [CheckResult("filesystem", "skipped", "this system does not list its mounts")]
    else:
        results = [_sharing(mount.kind, for_slurm), *check_mount_options(*mount)]
        if mount.kind == "lustre":
            results += [_striping(path), *_quota(path)]
    return [*results, _purge_risk(os.path.realpath(folder))]


def find_mount(path: str) -> Mount | None:
    try:
        lines = os.fsdecode(MOUNTS.read_bytes()).split("\n")
    except OSError:
        return None
    mount, longest = None, -1
    for line in filter(None, lines):
        _, escaped, kind, options, *_ = line.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped)
        if Path(path).is_relative_to(point) and len(point) >= longest:  # A later mount covers an earlier.
            pairs = (option.partition("=") for option in options.split(","))
            mount, longest = Mount(kind, {name: value for name, _, value in pairs}), len(point)
    return mount


def _sharing(kind: str, for_slurm: bool) -> CheckResult:
    if for_slurm and kind in _LOCAL_KINDS:
        detail = (
            f"{kind} is a local filesystem, so unless this machine exports it, no compute node can join in"
        )
        return CheckResult(
            "filesystem", "warning", detail, "Test it with --job, or choose a shared folder with -o."
        )
    return CheckResult("filesystem", "ok", kind)


def _striping(path: str) -> CheckResult:
    answer = call(["lfs", "getstripe", "-d", path], os.environ, timeout_s=LFS_TIMEOUT_S)
    # In a progressive layout the first component is the one that small files use.
    match = re.search(r"stripe_count:\s*(-?\d+)", answer.out)
    if not match:
        return CheckResult("lustre striping", "skipped", answer.words)
    count = int(match[1])
    if count in (0, 1):
        return CheckResult("lustre striping", "ok", "small files are not striped")
    detail = f"each small event file is spread over {count if count > 0 else 'all'} storage targets"
    return CheckResult("lustre striping", "warning", detail, f"Run: lfs setstripe -c 1 {shlex.quote(path)}")


def _lustre_room(path: str) -> Room | str:
    """By the user's own quota. Text says why that is not known."""
    answer = call(["lfs", "quota", "-q", "-u", str(os.getuid()), path], os.environ, timeout_s=LFS_TIMEOUT_S)
    match = _QUOTA.search(answer.out)
    if not match:
        return answer.words
    used_kib, soft_kib, hard_kib, files, soft_files, hard_files = map(int, match.groups())
    limit_kib, limit_files = hard_kib or soft_kib, hard_files or soft_files
    return Room(
        max(limit_kib - used_kib, 0) * 1024 if limit_kib else None,
        max(limit_files - files, 0) if limit_files else None,
    )


def _quota(path: str) -> list[CheckResult]:
    room = _lustre_room(path)
    if isinstance(room, str):
        return [CheckResult("lustre quota", "skipped", room)]
    results = []
    if room.size_bytes is not None:
        results.append(judge_space("lustre space quota", room.size_bytes))
    if room.files is not None:
        results.append(judge_inodes("lustre inode quota", room.files))
    return results or [CheckResult("lustre quota", "ok", "you have no quota here")]


def _purge_risk(path: str) -> CheckResult:
    """No filesystem states its purge policy, so this goes by the names that sites give to purged ones."""
    named = [
        value for name, value in os.environ.items() if name.endswith("SCRATCH") and value.startswith("/")
    ]
    areas = [os.path.realpath(area) for area in ("/tmp", "/var/tmp", "/dev/shm", *named)]
    if "scratch" in path.lower() or any(Path(path).is_relative_to(area) for area in areas):
        detail = "the path looks like scratch space, where a purge takes the oldest events first"
        mend = (
            "Finish within your site's purge age and copy the folder away, or choose project space with -o."
        )
        return CheckResult("purge risk", "warning", detail, mend)
    return CheckResult("purge risk", "ok", "the path does not look like scratch space")
