"""The settings of a network filesystem's client that can delay a workflow or lose its records.

chaos/testbed/filesystem-facts.md has the source of each.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from walkaway.admin.checks import CheckResult

BEEGFS_CLIENTS = Path("/proc/fs/beegfs")
NFS_DEFAULT_CACHE_S = 60

Options = dict[str, str]  # An option without a value has an empty one.


def check_mount_options(kind: str, options: Options) -> list[CheckResult]:
    if kind in ("nfs", "nfs4"):
        results = list(_nfs(options))
    elif kind == "beegfs":
        results = list(_beegfs(options))
    elif kind == "lustre":
        results = list(_lustre(options))
    else:
        return []
    return results or [CheckResult("mount options", "ok", "none on this machine is known to do harm")]


def _warning(check: str, detail: str, request: str) -> CheckResult:
    mend = f"Ask your administrators {request}, or choose a folder on another filesystem with -o."
    return CheckResult(check, "warning", detail, mend)


def _nfs(options: Options) -> Iterator[CheckResult]:
    # The kernel shows these two only if they differ from the default, and shows `actimeo` and `noac` as them.
    folders_s = int(options.get("acdirmax", NFS_DEFAULT_CACHE_S))
    files_s = int(options.get("acregmax", NFS_DEFAULT_CACHE_S))
    caches_misses = options.get("lookupcache", "all") == "all"
    if soft := next((name for name in ("soft", "softerr") if name in options), None):
        yield _warning(
            "nfs soft mount",
            f"with `{soft}`, a slow server causes I/O errors, which can fail jobs and lose their output",
            "to mount it with `hard`",
        )
    if "nocto" in options and (folders_s or files_s):
        yield _warning(
            "nfs nocto",
            f"with `nocto`, a node may miss what another has written for up to {max(folders_s, files_s)} s, "
            "so work can stall and a sound file can be reported as missing",
            "to mount it without `nocto`",
        )
    if caches_misses and folders_s > NFS_DEFAULT_CACHE_S:
        yield _warning(
            "nfs lookup cache",
            f"with `acdirmax={folders_s}` and `lookupcache=all`, a node remembers for up to {folders_s} s "
            "that a file was missing, so a job may not find what an earlier job has written",
            "to mount it with `lookupcache=positive`",
        )
    if files_s > NFS_DEFAULT_CACHE_S:
        yield _warning(
            "nfs attribute cache",
            f"with `acregmax={files_s}`, a job may see the old size and time of a file for up to {files_s} s",
            f"to set `acregmax` or `actimeo` to {NFS_DEFAULT_CACHE_S} or less",
        )
    if options.get("vers") == "3":
        yield _warning(
            "nfs version",
            "NFS 3 notices a change to a folder only by its time, so if the server's clock is coarse, "
            "a node can miss a new file until that folder changes again",
            "to mount it with `vers=4.2`",
        )


def _beegfs(options: Options) -> Iterator[CheckResult]:
    yield CheckResult(
        "beegfs durability",
        "warning",
        "fsync does not reach the metadata server, so a crash of that server can lose the newest events, "
        "and then a job can run twice",
        "After such a crash, run `walkaway replay --verify`, and check by hand any job with rerun = false.",
    )
    clients = _beegfs_clients(options.get("cfgFile"))
    if not clients:
        yield CheckResult("beegfs settings", "skipped", f"{BEEGFS_CLIENTS} does not show them")
        return
    if cache_ms := max(int(client.get("tuneENOENTCacheValidityMS", 0)) for client in clients):
        yield _warning(
            "beegfs lookup cache",
            f"a node remembers for {cache_ms:,} ms that a file was missing, and nothing clears that sooner, "
            "so each new event can be that late and a job may not find what an earlier job has written",
            "to set tuneENOENTCacheValidityMS to 0",
        )
    if any(client.get("tuneRemoteFSync") == "0" for client in clients):
        yield _warning(
            "beegfs fsync",
            "fsync stops at the storage servers' memory, so a crash of one can damage recorded results",
            "to set tuneRemoteFSync to true",
        )


def _beegfs_clients(config_file: str | None) -> list[Options]:
    """Each mount has a client with settings of its own. Only their config file tells which is whose."""
    clients = []
    for path in BEEGFS_CLIENTS.glob("*/config"):
        with contextlib.suppress(OSError):
            lines = (line.partition("=") for line in os.fsdecode(path.read_bytes()).splitlines())
            clients.append({name.strip(): value.strip() for name, _, value in lines})
    return [client for client in clients if config_file in (None, client.get("cfgFile"))]


def _lustre(options: Options) -> Iterator[CheckResult]:
    """`localflock` and `noflock` do no harm, because nothing in an output folder is locked."""
    yield CheckResult(
        "lustre fsync",
        "skipped",
        "if the servers use ZFS, an fsync can take seconds, which delays each event but loses none",
        "If they do, prefer jobs of minutes to long chains of short ones.",
    )
    if "nolock" in options:
        yield _warning(
            "lustre nolock",
            "with `nolock`, nodes read and write without Lustre's own locks, so one may read old data",
            "to mount it without `nolock`",
        )
