"""What `doctor` can see of a filesystem: its kind, Lustre's settings and the risk of a purge."""

import os
import re
import shlex
from pathlib import Path

from walkaway.admin.checks import CheckResult, judge_inodes, judge_space, nearest_existing
from walkaway.schedulers.slurm.commands import call

MOUNTS = Path("/proc/self/mounts")
LFS_TIMEOUT_S = 20.0

_LOCAL_KINDS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"}
_QUOTA = re.compile(r"(?:^|\s)(\d+)\*?\s+(\d+)\s+(\d+)\s+\S+\s+(\d+)\*?\s+(\d+)\s+(\d+)\s+\S+")


def check_storage(folder: str, *, for_slurm: bool) -> list[CheckResult]:
    path = os.path.realpath(nearest_existing(folder))
    kind = filesystem_kind(path)
    results = [_sharing(kind, for_slurm)]
    if kind == "lustre":
        results += [_striping(path), *_quota(path)]
    return [*results, _purge_risk(os.path.realpath(folder))]


def filesystem_kind(path: str) -> str | None:
    try:
        lines = os.fsdecode(MOUNTS.read_bytes()).split("\n")
    except OSError:
        return None
    kind, longest = None, -1
    for line in filter(None, lines):
        _, escaped, mounted_kind, *_ = line.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped)
        if Path(path).is_relative_to(point) and len(point) >= longest:  # A later mount covers an earlier.
            kind, longest = mounted_kind, len(point)
    return kind


def _sharing(kind: str | None, for_slurm: bool) -> CheckResult:
    if kind is None:
        return CheckResult("filesystem", "skipped", "this system does not list its mounts")
    if for_slurm and kind in _LOCAL_KINDS:
        detail = f"{kind} is a local filesystem, which compute nodes may not see"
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


def _quota(path: str) -> list[CheckResult]:
    answer = call(["lfs", "quota", "-q", "-u", str(os.getuid()), path], os.environ, timeout_s=LFS_TIMEOUT_S)
    match = _QUOTA.search(answer.out)
    if not match:
        return [CheckResult("lustre quota", "skipped", answer.words)]
    used_kib, soft_kib, hard_kib, files, soft_files, hard_files = map(int, match.groups())
    results = []
    if limit_kib := hard_kib or soft_kib:
        results.append(judge_space("lustre space quota", max(limit_kib - used_kib, 0) * 1024))
    if limit_files := hard_files or soft_files:
        results.append(judge_inodes("lustre inode quota", max(limit_files - files, 0)))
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
