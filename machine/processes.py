"""Who a process is, whether it has ended, and what descends from it, all from /proc."""

import contextlib
import functools
import os
import signal
import time
import zlib
from collections.abc import Iterable

from msgspec import Struct

from walkaway.common.small_files import read_small
from walkaway.eventstore.format.events import Process

# Every job and node hook inherits "<runner>/<part>" in this variable, so it can be found once orphaned.
MARK_VARIABLE = "WALKAWAY_MARK"
HOOKS_PART = "hooks"
LEFTOVERS_WAIT_S = 2.0

_MARK_PREFIX = f"\0{MARK_VARIABLE}=".encode()


class Stat(Struct, frozen=True, gc=False):
    pid: int
    name: bytes
    ended: bool  # A zombie.
    parent: int
    group: int
    start_ticks: int


def stat_of(pid: int) -> Stat | None:
    head, _, tail = read_small(f"/proc/{pid}/stat").rpartition(b") ")
    if not head:
        return None
    fields = tail.split()
    # A process whose first thread has exited looks like a zombie while its other threads work on.
    ended = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
    return Stat(pid, head.partition(b"(")[2], ended, int(fields[1]), int(fields[2]), int(fields[19]))


def mark_of(pid: int) -> str:
    environment = b"\0" + read_small(f"/proc/{pid}/environ")
    return os.fsdecode(environment.partition(_MARK_PREFIX)[2].partition(b"\0")[0])


def all_processes() -> list[Stat]:
    return [stat for name in os.listdir("/proc") if name.isdigit() and (stat := stat_of(int(name)))]


@functools.cache
def kernel_lists_children() -> bool:
    return os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def with_descendants(roots: Iterable[int]) -> list[Stat]:
    """The processes, zombies included, and all below them. Parents come before their children."""
    by_parent: dict[int, list[int]] | None = None
    if not kernel_lists_children():
        by_parent = {}
        for process in all_processes():
            by_parent.setdefault(process.parent, []).append(process.pid)
    found: dict[int, Stat] = {}
    pending = list(roots)
    while pending:
        pid = pending.pop()
        if pid not in found and (stat := stat_of(pid)):
            found[pid] = stat
            pending += _children_of(pid) if by_parent is None else by_parent.get(pid, [])
    return list(found.values())


def _children_of(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    lists = (read_small(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for listed in lists for child in listed.split()]


def send(pid: int, number: int) -> bool:
    """Signal a process, or the group `-pid`. False if it has gone or is not ours."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def host_name() -> str:
    """Slurm's name for this node where it has one, since that is the name that srun and sbatch accept."""
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename


def this_process() -> Process:
    return identify(os.getpid())


def identify(pid: int) -> Process:
    """A live process of this host."""
    stat = stat_of(pid)
    ticks = stat.start_ticks if stat else 0
    machine, boot, booted_at, namespace = _host_identity()
    return Process(host_name(), pid, f"{machine}/{boot}/{booted_at}/{namespace}/{ticks}")


def is_gone(process: Process) -> bool:
    """True only for a process of this host that has certainly ended."""
    parts = process.birth.split("/")
    if process.host != host_name() or len(parts) != 5 or not (parts[2] + parts[4]).isdecimal():
        return False
    machine, boot, booted_at, namespace = _host_identity()
    if not boot or not parts[1]:
        return False
    if parts[1] != boot:
        # Two machines can share a name, so it takes more than that to call this an earlier boot.
        named = not process.host.startswith("localhost")
        return named and parts[0] == machine and int(parts[2] or 0) < booted_at
    if parts[3] != namespace:
        return False
    if stat := stat_of(process.pid):
        return stat.ended or str(stat.start_ticks) != parts[4]
    try:
        os.kill(process.pid, 0)  # /proc may be mounted so as to hide other users' processes.
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


@functools.cache
def _host_identity() -> tuple[str, str, int, str]:
    """The machine, its boot, when that was, and the pid namespace."""
    machine = f"{zlib.crc32(read_small('/etc/machine-id')):08x}"
    boot = read_small("/proc/sys/kernel/random/boot_id").decode().strip()
    booted_at = int(read_small("/proc/stat").partition(b"\nbtime ")[2].partition(b"\n")[0] or 0)
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = str(os.stat("/proc/self/ns/pid").st_ino)
    return machine, boot, booted_at, namespace


def end_leftovers(runner: str) -> bool:
    """Kill the jobs and node hooks of a runner, and their descendants. True once nothing is left."""
    deadline = time.monotonic() + LEFTOVERS_WAIT_S
    killed: set[tuple[int, int]] = set()
    while leftovers := _leftovers(runner, killed):
        if time.monotonic() > deadline:
            return False
        killed.update((stat.pid, stat.start_ticks) for stat in leftovers)
        kill_processes(leftovers, spare_srun_guards=time.monotonic() < deadline - LEFTOVERS_WAIT_S / 2)
        time.sleep(0.005)
    return True


def _leftovers(runner: str, killed: set[tuple[int, int]]) -> list[Stat]:
    spared = {os.getpid()}
    if _is_marked(os.getpid(), runner):  # A job has called us, so our own children have its mark too.
        spared.update(stat.pid for stat in with_descendants(spared))
    live = [stat for stat in all_processes() if not stat.ended and stat.pid not in spared]
    marked = {s.pid for s in live if (s.pid, s.start_ticks) in killed or _is_marked(s.pid, runner)}
    # A process that cleared its environment is still in the group that its job leads.
    roots = [stat.pid for stat in live if stat.pid in marked or stat.group in marked]
    return [stat for stat in with_descendants(roots) if not stat.ended and stat.pid not in spared]


def _is_marked(pid: int, runner: str) -> bool:
    return mark_of(pid).startswith(f"{runner}/")


def kill_processes(processes: list[Stat], *, spare_srun_guards: bool) -> None:
    """srun forks a guard that cancels its remote tasks if srun dies. Killed at once, it would leave them."""
    guards = set()
    if spare_srun_guards:
        guards = {stat.pid for stat in processes if stat.name == b"srun" and _is_srun_guard(stat.pid)}
    for stat in processes:
        if stat.pid not in guards:
            send(stat.pid, signal.SIGKILL)


def _is_srun_guard(pid: int) -> bool:
    forked_without_exec = 0x40
    fields = read_small(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    return bool(fields) and bool(int(fields[6]) & forked_without_exec)


def find_program(name: str, path: bytes) -> bytes | None:
    encoded = os.fsencode(name)
    for folder in path.split(b":"):
        candidate = os.path.join(folder or b".", encoded)
        if os.access(candidate, os.X_OK) and not os.path.isdir(candidate):
            return candidate
    return None
