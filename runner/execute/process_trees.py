"""Starts each job's first process, and keeps track of all that descend from it until none is left."""

import contextlib
import os
import resource
import signal

from walkaway.common.small_files import read_small
from walkaway.machine import processes
from walkaway.machine.processes import Stat, send
from walkaway.runner.execute.commands import Invocation
from walkaway.runner.execute.oom import OomScore

# What outlives a job's first process may be finishing its output, as in `program > >(gzip > file)`.
LEFTOVER_TERM_AFTER_S = 0.5
LEFTOVER_KILL_AFTER_S = 2.5
# A shell dies of our signal at once, while the program under it is still saving its work.
SIGNALLED_KILL_AFTER_S = 300.0
SRUN_GUARD_S = 3.0
RSS_SLACK_KIB = 2048  # The kernel's counts of resident pages are approximate.

_PR_SET_CHILD_SUBREAPER = 36
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT
# A job starts with none ignored. Naming them all saves glibc from asking about each, a system call apiece.
_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


class ProcessTree:
    """The processes of one attempt."""

    __slots__ = (
        "cpu_seconds",
        "ended_at",
        "exit_code",
        "killed_at",
        "leftovers",
        "leftovers_got_term",
        "mark",
        "max_rss_kib",
        "orphan_exit_codes",
        "pid",
        "signalled",
    )  # fmt: skip

    def __init__(self, pid: int, mark: str) -> None:
        self.pid = pid  # Of its first process, and so the id of its process group.
        self.mark = mark
        self.exit_code: int | None = None
        self.orphan_exit_codes: tuple[int, ...] = ()
        self.ended_at = 0.0
        self.cpu_seconds = 0.0
        self.max_rss_kib = 0  # Zero unless it rose above what the runner passes on to every child.
        self.signalled = False
        self.killed_at: float | None = None
        self.leftovers_got_term = False
        self.leftovers = 0  # How many processes we ended because they outlived the first.


class ProcessTrees:
    """Waits only for pids that are known to be a job's, so other code in the runner can have children too."""

    def __init__(self) -> None:
        self.ending: list[ProcessTree] = []  # Their first process has ended, and others may not have.
        self._by_leader: dict[int, ProcessTree] = {}
        # Adopted processes, each with the trees that it may belong to: none, if it is not a job's.
        self._orphans: dict[int, list[ProcessTree]] = {}
        self._oom_score = OomScore()
        self._own_rss_kib = 0
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._children_fd: int | None = None
        if processes.kernel_lists_children():
            self._children_fd = os.open(f"/proc/self/task/{os.getpid()}/children", os.O_RDONLY)
        _adopt_orphans(True)

    def spawn(
        self,
        invocation: Invocation,
        env: dict[bytes, bytes],
        mark: str,
        out: int,
        err: int,
        stdin: int | None = None,
    ) -> ProcessTree:
        dup2 = os.POSIX_SPAWN_DUP2
        actions = ((dup2, self._null if stdin is None else stdin, 0), (dup2, out, 1), (dup2, err, 2))
        with self._oom_score:
            pid = os.posix_spawn(
                *invocation, env, file_actions=actions, setpgroup=0, setsigdef=_SIGNALS, setsigmask=()
            )
        tree = self._by_leader[pid] = ProcessTree(pid, mark)
        return tree

    def signal(self, tree: ProcessTree, number: int, now: float) -> None:
        self._track_orphans()
        tree.signalled = True
        if number == signal.SIGKILL and tree.killed_at is None:
            tree.killed_at = now
        self._send_signal(tree, self.members(tree), number, now)

    def members(self, tree: ProcessTree) -> list[Stat]:
        """Its live processes. Safe to call from another thread."""
        roots = [pid for pid, owners in self._orphans.copy().items() if owners == [tree]]
        if tree.exit_code is None:
            roots.append(tree.pid)
        return [stat for stat in processes.with_descendants(roots) if not stat.ended]

    def has_job_orphans(self) -> bool:
        return any(self._orphans.values())

    def collect(self, now: float) -> list[ProcessTree]:
        """The trees whose last process has ended since the last call."""
        if self._reap_leaders(now) or self.ending:
            self._track_orphans()
        if not self.ending:
            return []
        ending, self.ending = self.ending, []
        ended = []
        for tree in ending:
            if self._stop_leftover_processes(tree, now):
                self.ending.append(tree)
                continue
            ended.append(tree)
            for owners in self._orphans.values():
                if tree in owners:
                    owners.remove(tree)
        return ended

    def close(self) -> None:
        _adopt_orphans(False)
        self._oom_score.close()
        os.close(self._null)
        if self._children_fd is not None:
            os.close(self._children_fd)

    def _reap_leaders(self, now: float) -> bool:
        """True if a child of another kind has ended too."""
        while self._by_leader:
            ended = os.waitid(os.P_ALL, 0, _PEEK)
            if ended is None:
                break
            if ended.si_pid not in self._by_leader:
                for pid in list(self._by_leader):  # The peek shows only one child, so try every job.
                    self._reap_leader(pid, now)
                return True
            self._reap_leader(ended.si_pid, now)
        return False

    def _reap_leader(self, pid: int, now: float) -> None:
        reaped, status, usage = os.wait4(pid, os.WNOHANG)
        if reaped:
            tree = self._by_leader.pop(pid)
            tree.exit_code = os.waitstatus_to_exitcode(status)
            tree.ended_at = now
            self._add_usage(tree, usage)
            self.ending.append(tree)

    def _add_usage(self, tree: ProcessTree, usage: resource.struct_rusage) -> None:
        tree.cpu_seconds += usage.ru_utime + usage.ru_stime
        if usage.ru_maxrss > self._own_rss_kib + RSS_SLACK_KIB:
            peak = read_small("/proc/self/status").partition(b"VmHWM:")[2].split()[:1]
            self._own_rss_kib = int(peak[0]) if peak else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            if usage.ru_maxrss > self._own_rss_kib + RSS_SLACK_KIB:
                tree.max_rss_kib = max(tree.max_rss_kib, usage.ru_maxrss)

    def _children(self) -> set[int]:
        """Those of the main thread, which is the one that adopts."""
        if self._children_fd is None:
            return {stat.pid for stat in processes.all_processes() if stat.parent == os.getpid()}
        listed = more = os.pread(self._children_fd, 4096, 0)
        while len(more) > 4000:
            more = os.pread(self._children_fd, 4096, len(listed))
            listed += more
        return set(map(int, listed.split()))

    def _track_orphans(self) -> None:
        """Find the owners of newly adopted processes, and reap those of jobs that have ended."""
        while True:
            others = self._children() - self._by_leader.keys()
            if others != self._orphans.keys():
                known = self._orphans
                self._orphans = {pid: known[pid] if pid in known else self._owners_of(pid) for pid in others}
            reaped = [pid for pid, owners in list(self._orphans.items()) if owners and self._reap_orphan(pid)]
            # One that ended after the listing has left us children that the listing does not show.
            if not reaped:
                return

    def _reap_orphan(self, pid: int) -> bool:
        owners = self._orphans[pid]
        with contextlib.suppress(ChildProcessError):
            reaped, status, usage = os.wait4(pid, os.WNOHANG)
            if not reaped:
                if len(owners) > 1:  # Its environment was unreadable if we met it during an exec.
                    mark = processes.mark_of(pid)
                    owners[:] = [tree for tree in owners if tree.mark == mark] or owners
                return False
            if len(owners) == 1:
                self._add_usage(owners[0], usage)
                if owners[0].exit_code is not None:
                    owners[0].orphan_exit_codes += (os.waitstatus_to_exitcode(status),)
        del self._orphans[pid]
        return True

    def _owners_of(self, pid: int) -> list[ProcessTree]:
        stat = processes.stat_of(pid)
        if stat is None or stat.group == os.getpgrp():
            return []
        trees = [*self._by_leader.values(), *self.ending]
        mark = processes.mark_of(pid)
        owners = [tree for tree in trees if tree.pid == stat.group or tree.mark == mark]
        if owners:
            return owners[:1]
        if mark.endswith(f"/{processes.HOOKS_PART}"):
            return []
        # It left its group and dropped its mark, so it ends with the last job that could have started it.
        return trees if self._oom_score.is_held_by(pid) else []

    def _stop_leftover_processes(self, tree: ProcessTree, now: float) -> bool:
        """Send TERM and later KILL to what a job has left running. False once nothing is left."""
        adopted = [pid for pid, owners in self._orphans.items() if owners == [tree]]
        if not adopted and not send(-tree.pid, 0):
            return False
        waited_s = now - tree.ended_at
        if tree.killed_at is None and waited_s < LEFTOVER_TERM_AFTER_S:
            return True
        leftovers = self.members(tree)
        if not adopted:  # Only where the kernel does not let us adopt.
            leftovers = [s for s in processes.all_processes() if s.group == tree.pid and not s.ended]
            if not leftovers:
                return False
        if leftovers and not any(send(stat.pid, 0) for stat in leftovers):
            return False  # They have become another user's, through sudo.
        saving = tree.signalled and tree.exit_code is not None and tree.exit_code < 0
        if tree.killed_at is None and not saving:
            tree.leftovers = max(tree.leftovers, len(leftovers))
        kill_after_s = SIGNALLED_KILL_AFTER_S if saving else LEFTOVER_KILL_AFTER_S
        if tree.killed_at is not None or waited_s > kill_after_s:
            self._send_signal(tree, leftovers, signal.SIGKILL, now)
        elif not saving and not tree.leftovers_got_term:
            tree.leftovers_got_term = True
            self._send_signal(tree, leftovers, signal.SIGTERM, now)
        return True

    def _send_signal(self, tree: ProcessTree, members: list[Stat], number: int, now: float) -> None:
        if number == signal.SIGKILL and any(stat.name == b"srun" for stat in members):
            since = tree.ended_at + LEFTOVER_KILL_AFTER_S if tree.killed_at is None else tree.killed_at
            processes.kill_processes(members, spare_srun_guards=now - since < SRUN_GUARD_S)
            return
        if tree.exit_code is None or any(stat.group == tree.pid for stat in members):
            send(-tree.pid, number)
        for stat in members:
            if stat.group != tree.pid:
                send(stat.pid, number)


def _adopt_orphans(adopt: bool) -> None:
    """Have orphans of our descendants become our children and not init's, so that none is missed."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        arguments = map(ctypes.c_ulong, (adopt, 0, 0, 0))
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *arguments)
