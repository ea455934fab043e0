"""Which waiting job starts next, given the room on the node. Pure bookkeeping."""

import bisect
from collections import deque
from collections.abc import Callable, Iterator

from walkaway.eventstore.format.events import Assigned
from walkaway.runner.core.gpu_shares import GpuShares
from walkaway.runner.core.ports import Launch
from walkaway.runner.core.store_sync import AssignedJobs
from walkaway.workflow.model.resources import NOTHING, Resources, Room


class Slots:
    def __init__(self, node: Resources) -> None:
        self._size = 0
        self._free = Resources(0, node.memory_bytes, node.gpus).as_room()
        self._gpus = GpuShares(node.gpus)
        self._taken = 0
        self._line: list[AssignedJobs] = []  # By priority, then by arrival.
        # Jobs that were sent behind their blockers, each with those that it still waits for.
        self._bound: dict[int, tuple[AssignedJobs, set[int]]] = {}
        self._followers: dict[int, list[int]] = {}
        self._freed_early: set[int] = set()
        self.waiting = 0

    def resize(self, slots: int) -> None:
        self._free = self._free.plus(Room(slots - self._size, 0))
        self._size = slots

    def add(self, assigned_jobs: AssignedJobs) -> None:
        self.waiting += len(assigned_jobs.launches)
        if not assigned_jobs.assigned.after:
            self._line_up(assigned_jobs)
            return
        job = assigned_jobs.launches[0].job
        self._bound[job] = (assigned_jobs, {blocker for blocker, _ in assigned_jobs.assigned.after})
        for blocker, _ in assigned_jobs.assigned.after:
            self._followers.setdefault(blocker, []).append(job)

    def take(self) -> Iterator[tuple[Assigned, Launch]]:
        """Jobs that fit now. One that does not keeps its room from those behind it, or it would starve."""
        reserved, reserved_gpus, index = NOTHING, 0, 0
        while index < len(self._line) and self._free.cpus > reserved.cpus:
            assigned_jobs = self._line[index]
            needs = assigned_jobs.assigned.needs
            gpus = self._gpus.choose(needs, reserved_gpus) if needs.gpus else ()
            fits = gpus is not None and self._free.minus(reserved).count_fitting(needs) > 0
            # On an empty node the first job starts even if `set` has cut the slots below its needs.
            if not fits and (self._taken or index):
                reserved, reserved_gpus = reserved.at_least(needs), max(reserved_gpus, needs.gpus)
                index += 1
                continue
            launch = assigned_jobs.launches.popleft()
            if not assigned_jobs.launches:
                del self._line[index]
            self.waiting -= 1
            launch.gpus = gpus or ()
            self._occupy(launch, 1)
            yield assigned_jobs.assigned, launch

    def free_early(self, launch: Launch) -> None:
        """Free a job's room before its outcome is known. The jobs that are bound to it wait for `release`."""
        self._occupy(launch, -1)
        self._freed_early.add(launch.job)

    def release(self, launch: Launch, succeeded: bool) -> list[int]:
        """Free a job's room. If it did not succeed, returns the waiting jobs that depend on it."""
        if launch.job in self._freed_early:
            self._freed_early.remove(launch.job)
        else:
            self._occupy(launch, -1)
        if launch.job not in self._followers:
            return []
        if not succeeded:
            return self._drop_followers([launch.job])
        for job in self._followers.pop(launch.job):
            if job in self._bound:
                assigned_jobs, blockers = self._bound[job]
                blockers.discard(launch.job)
                if not blockers:
                    del self._bound[job]
                    self._line_up(assigned_jobs)
        return []

    def withdraw(self, unwanted: Callable[[Assigned, int], bool]) -> list[int]:
        """Take waiting jobs out of line, with those bound to them, and return their ids."""
        jobs = [
            job for job, (assigned_jobs, _) in self._bound.items() if unwanted(assigned_jobs.assigned, job)
        ]
        for job in jobs:
            del self._bound[job]
        for assigned_jobs in self._line:
            gone = {
                launch.job
                for launch in assigned_jobs.launches
                if unwanted(assigned_jobs.assigned, launch.job)
            }
            if gone:
                jobs += gone
                assigned_jobs.launches = deque(
                    launch for launch in assigned_jobs.launches if launch.job not in gone
                )
        self._line = [assigned_jobs for assigned_jobs in self._line if assigned_jobs.launches]
        self.waiting -= len(jobs)
        return jobs + self._drop_followers(jobs)

    def longest_expected_s(self) -> float:
        return max((assigned_jobs.assigned.expected_s or 0.0 for assigned_jobs in self._line), default=0.0)

    def _drop_followers(self, blockers: list[int]) -> list[int]:
        dropped, frontier = [], list(blockers)
        while frontier:
            for job in self._followers.pop(frontier.pop(), ()):
                if self._bound.pop(job, None) is not None:
                    dropped.append(job)
                    frontier.append(job)
        self.waiting -= len(dropped)
        return dropped

    def _line_up(self, assigned_jobs: AssignedJobs) -> None:
        bisect.insort(self._line, assigned_jobs, key=lambda each: -each.assigned.needs.priority)

    def _occupy(self, launch: Launch, count: int) -> None:
        self._taken += count
        self._free = self._free.plus(launch.needs, -count)
        if launch.gpus:
            self._gpus.occupy(launch.gpus, launch.needs, count)
