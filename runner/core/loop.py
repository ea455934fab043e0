"""The runner's loop: take jobs from the control stream, keep the slots full, report, and leave in time."""

import logging
import math
from collections.abc import Callable

from msgspec import Struct

from walkaway.common.ranges import Ranges, ids_in, to_ranges
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.format.layout import COMMITS_PER_RUNNER_PAGE, RUNNER_PAGES_KEPT, runner_page
from walkaway.eventstore.log.clock import Task
from walkaway.eventstore.log.store import Store
from walkaway.runner.core.attempts import KILL_GRACE_S, Attempts
from walkaway.runner.core.lease_watch import LeaseWatch
from walkaway.runner.core.ports import Node, SubmitterChild
from walkaway.runner.core.slots import Slots
from walkaway.runner.core.store_sync import AssignedJobs
from walkaway.runner.core.sync_timer import SyncTimer
from walkaway.workflow.model.settings import Group, Timing, drain_margin_s

log = logging.getLogger(__name__)

ABANDONED_LEASES = 5  # With no submitter for this long, waiting only wastes the allocation.
SUSPENSION_MIN_S = 5.0
OVERTIME_S = 20.0  # Slurm's signal comes up to half a minute after the limit.
RESTARTS_WHILE_LEAVING_MAX = 3
UNWRITABLE_LEASES = 10  # An idle runner waits at least this long for the folder to take writes again.


class RunnerConfig(Struct, frozen=True):
    """What a runner knows of itself when it starts."""

    id: str
    joined: ev.Joined
    timing: Timing
    left_s: float | None = None
    walltime_s: float | None = None
    is_standby: bool = False
    may_be_outlasted: bool = True  # False in the user's own allocation, whose successor may be longer.
    may_be_shortened: bool = False  # Its order asked for less than `walltime_s`, or offered to take less.


class RunnerLoop:
    def __init__(
        self,
        store: Store,
        head: Commit,
        config: RunnerConfig,
        node: Node,
        submitter: SubmitterChild,
    ) -> None:
        self._clock = store.clock
        self._config = config
        self._node = node
        self._submitter = submitter
        self._sync = SyncTimer(store, config.id, head, config.timing)
        self._lease_watch = LeaseWatch(submitter, store.clock, config.timing, head, probe=config.is_standby)
        self._slots = Slots(config.joined.node)
        self._attempts = Attempts(node, store.clock)
        self._margin_s = drain_margin_s(config.walltime_s or config.left_s or 0.0)
        self._preparing: Task[str | None] | None = None
        self._groups_to_prepare: dict[str, Group] | None = None
        self._prepared = False
        self._leaving: ev.Sealed | None = None
        self._stopped_all = False
        self._fenced = False
        self._admitted_s = math.inf
        self._now_s = self._began_s = self._last_end_s = self._clock.monotonic()
        if config.left_s is not None:
            self._move_end(self._began_s + config.left_s)

    def run(self) -> ev.Sealed:
        self._sync.add(self._config.joined, urgent=True)
        self._run_until(lambda: self._leaving is not None and not self._attempts.live and not self._preparing)
        closing = self._clock.background(lambda: self._node.close(run_teardown=not self._fenced))
        self._run_until(lambda: closing.done)
        # Past the end, Slurm may have lost this node, and then nobody else will kill our jobs.
        give_up_s = self._now_s + KILL_GRACE_S
        while not closing.done and self._now_s < give_up_s:
            self._wait(1.0)
        self._leaving = self._leaving or ev.Sealed(True, "walltime", "Its walltime is over.")
        if self._leaving.reason == "terminated" and self._node.grace_ends_at is not None:
            self._leaving = ev.Sealed(True, "terminated", "Its allocation was preempted.", preempted=True)
        if closing.done and not self._attempts.live:  # Seal only once all our processes are gone.
            self._sync.add(*self._node.observations())
            self._sync.close_with(self._leaving)
            self._run_until(lambda: self._sync.sealed or self._fenced or self._has_waited_enough_to_write())
        log.info(f"leaving: {self._leaving.reason}. {self._leaving.detail}".strip())
        self._wait_for_submitter_exit()
        return self._leaving

    def _run_until(self, done: Callable[[], bool]) -> None:
        while self._now_s < self._attempts.end_s + OVERTIME_S:
            now_s = self._now_s
            self._check_deadlines(now_s)
            self._record_ends(now_s)
            self._read_sync_result(now_s)
            self._start_jobs(now_s)
            if done():
                return
            self._sync_and_wait(now_s)

    def _sync_and_wait(self, now_s: float) -> None:
        self._sync.add(*self._node.observations())
        attempts = self._attempts
        left_s = None if attempts.drain_s == math.inf else attempts.drain_s - now_s
        self._sync.sync_if_due(now_s, left_s, self._submitter, self._lease_watch.needs_listing(now_s))
        if not self._stopped_all and (attempts.live or not self._leaving):
            # Others take the lease once this end has passed, so the submitter gets it only if it is final.
            is_sure = left_s is not None and not self._config.may_be_shortened
            self._lease_watch.start_submitter_if_due(now_s, attempts.end_s - now_s if is_sure else None)
        drain_s = math.inf if self._stopped_all else attempts.drain_s
        start_s = math.inf if self._leaving else self._lease_watch.next_s
        wake_s = min(self._sync.next_s, attempts.next_alarm_s(), drain_s, start_s)
        self._wait(min(wake_s - now_s, self._config.timing.poll_s))

    def _wait(self, seconds: float) -> None:
        began_s = self._now_s
        exits = self._node.wait(max(seconds, 0.0))
        self._now_s = self._clock.monotonic()
        late_s = self._now_s - began_s - max(seconds, 0.0)
        if late_s > SUSPENSION_MIN_S and (self._node.continued_at or -math.inf) > began_s:
            # Slurm does not count a suspension. If it was something else, the submitter corrects the end.
            self._attempts.postpone(late_s)
        self._attempts.exited(exits, self._now_s)

    def _check_deadlines(self, now_s: float) -> None:
        if self._node.terminated:
            self._submitter.retire(terminated=True)
        if not self._stopped_all:
            if self._node.terminated:
                self._stop_all("terminated", "It got a signal to stop.", KILL_GRACE_S)
            elif now_s >= self._attempts.drain_s:
                self._stop_all(
                    "walltime", "Its walltime is nearly over.", min(KILL_GRACE_S, self._margin_s / 2)
                )
        if self._leaving is None and not self._attempts.live:
            timing = self._config.timing
            if self._lease_watch.note.closed:
                self._leave("finished", "The workflow needs no runner.")
            elif self._has_waited_enough_to_write():
                self._leave("abandoned", "It could not write to the output folder, which may be full.")
            elif self._lease_watch.unattended_s > max(timing.idle_s, ABANDONED_LEASES * timing.lease_s):
                self._leave(
                    "abandoned", f"No submitter has committed for {self._lease_watch.unattended_s:.0f} s."
                )
        self._attempts.fire_alarms(now_s)

    def _has_waited_enough_to_write(self) -> bool:
        """It waits longer for results that took longer, but never for more than a quarter of its walltime."""
        if self._node.terminated:
            return self._now_s - self._sync.refused_since_s > KILL_GRACE_S
        patience_s = max(UNWRITABLE_LEASES * self._config.timing.lease_s, self._sync.longest_unwritten_s)
        patience_s = min(patience_s, (self._attempts.end_s - self._began_s) / 4)
        return self._now_s - max(self._sync.refused_since_s, self._last_end_s) > patience_s

    def _record_ends(self, now_s: float) -> None:
        for launch in self._attempts.collect_storing():
            self._sync.keep_place(launch.job)
            self._slots.free_early(launch)
        for launch, ended in self._attempts.collect_finished(now_s):
            self._sync.add_end(ended)
            self._last_end_s = now_s
            self._return_jobs(self._slots.release(launch, ended.outcome == "succeeded"))
            if not self._slots.waiting:  # With nothing to put in its place, the slot waits on the submitter.
                self._sync.flush_soon()

    def _read_sync_result(self, now_s: float) -> None:
        if self._preparing is not None and self._preparing.done:
            self._end_preparing(self._preparing.result(), now_s)
        result = self._sync.collect()
        if result is None:
            return
        self._lease_watch.read(result)
        if self._sync.refused_since_s < math.inf:
            # No submitter can write either, so its silence says nothing.
            self._lease_watch.unattended_s = 0.0
        if result.headers and self._admitted_s == math.inf and self._is_too_late(result.headers[-1][0]):
            self._leave("abandoned", "It joined so late that no submitter looks for it any more.")
        for item in result.items:
            self._handle_command(item, now_s)
        if result.fenced_reason is not None:
            self._stop_after_fencing(result.fenced_reason)
        if result.damage is not None:
            self._return_jobs([job for jobs in result.unreadable for job in ids_in(jobs)])
            # Not "setup_failed", for which a 1.0 submitter would blame the node.
            self._leave("abandoned", result.damage, damage=True)
        if self._leaving is not None:
            self._return_waiting_jobs()
        left_s = self._attempts.drain_s - now_s
        if self._slots.longest_expected_s() > left_s:
            self._return_jobs(self._slots.withdraw(lambda assigned, job: (assigned.expected_s or 0) > left_s))
        for job in self._sync.announced():
            self._attempts.launch(job, now_s)

    def _is_too_late(self, position: int) -> bool:
        return position // COMMITS_PER_RUNNER_PAGE > int(runner_page(self._config.id)) + RUNNER_PAGES_KEPT

    def _handle_command(self, item: ev.ControlEvent | AssignedJobs, now_s: float) -> None:
        match item:
            case AssignedJobs():
                self._slots.add(item)
            case ev.Recalled():
                self._withdraw(item.jobs)
            case ev.Stopped():
                self._withdraw(item.jobs)
                for job in ids_in(item.jobs):
                    self._attempts.stop(job, item.then, now_s)
            case ev.Admitted():
                self._admitted_s = min(self._admitted_s, now_s)
                self._slots.resize(item.slots)
                self._groups_to_prepare, self._prepared = item.groups, False
            case ev.Dismissed():
                self._leave(item.reason, item.detail)
            case ev.DeadlineMoved():
                self._move_end(now_s + item.left_s)
            case ev.Released():
                self._stop_after_fencing("it was sealed")

    def _start_jobs(self, now_s: float) -> None:
        if self._leaving is not None:
            return
        if self._groups_to_prepare is not None and self._preparing is None:
            groups, self._groups_to_prepare = self._groups_to_prepare, None
            self._preparing = self._clock.background(lambda: self._node.prepare(groups))
        if not (self._prepared and self._slots.waiting and self._sync.is_healthy(now_s)):
            return
        for assigned, launch in self._slots.take():
            if assigned.expected_s is not None and assigned.expected_s > self._attempts.drain_s - now_s:
                self._return_jobs([launch.job, *self._slots.release(launch, succeeded=False)])
                continue
            self._sync.add(self._attempts.begin(launch, now_s))
            if assigned.announce:
                self._sync.announce(launch.job, durable=not launch.needs.rerun)
            else:
                self._attempts.launch(launch.job, self._clock.monotonic())

    def _end_preparing(self, failure: str | None, now_s: float) -> None:
        self._preparing = None
        self._prepared = self._groups_to_prepare is None
        if failure is not None:
            self._leave("setup_failed", failure)
        elif (
            self._config.may_be_outlasted
            and self._attempts.full_walltime_cutoff_s == -math.inf
            and not self._attempts.live
        ):
            # Every allocation spends time on preparing, so a job that starts now has all there is.
            left_s = self._config.left_s or 0.0
            before_start_s = (self._config.walltime_s or left_s) - left_s
            waited_s = self._admitted_s - self._began_s + before_start_s
            slack_s = max(5.0, 0.02 * left_s)
            self._attempts.full_walltime_cutoff_s = now_s + slack_s - waited_s

    def _withdraw(self, jobs: Ranges) -> None:
        named = set(ids_in(jobs))
        self._return_jobs(self._slots.withdraw(lambda assigned, job: job in named))

    def _return_waiting_jobs(self) -> None:
        self._return_jobs(self._slots.withdraw(lambda assigned, job: True))

    def _return_jobs(self, jobs: list[int]) -> None:
        if jobs:
            self._sync.add(ev.Returned(to_ranges(jobs)), urgent=True)

    def _leave(self, reason: ev.ExitReason, detail: str, *, damage: bool = False) -> None:
        if self._leaving is None:
            self._leaving = ev.Sealed(True, reason, detail, damage)
            self._sync.add(ev.Leaving())
            if self._preparing is not None:
                self._node.abort_prepare()
        self._return_waiting_jobs()

    def _stop_all(self, reason: ev.ExitReason, detail: str, grace_s: float) -> None:
        self._stopped_all = True
        if self._attempts.live:
            self._leaving = None
        self._leave(reason, detail)
        self._attempts.stop_all("walltime" if reason == "walltime" else "terminated", self._now_s, grace_s)
        self._sync.flush_soon()

    def _stop_after_fencing(self, why: str) -> None:
        """Our jobs may be running elsewhere by now, so they get no grace."""
        if not self._fenced and not self._sync.sealed:
            self._fenced = True
            self._sync.abandon()
            self._stop_all("silent", f"Its work no longer counts: {why}.", 0.0)

    def _move_end(self, end_s: float) -> None:
        if self._config.may_be_shortened:  # The whole walltime's margin could take most of what it got.
            self._margin_s = drain_margin_s(end_s - self._began_s)
        self._attempts.move_end(end_s - self._margin_s, end_s)

    def _wait_for_submitter_exit(self) -> None:
        """Our exit ends the allocation, so wait for the submitter to release the lease."""
        submitter, restarts = self._submitter, 0
        while self._now_s < self._attempts.end_s + OVERTIME_S:
            if not submitter.running():
                if not submitter.crashed() or restarts >= RESTARTS_WHILE_LEAVING_MAX or self._node.terminated:
                    return
                restarts += 1
                submitter.start(None, None)
            submitter.retire(terminated=self._node.terminated or self._fenced)
            self._lease_watch.kill_if_hung(self._now_s)
            self._read_sync_result(self._now_s)
            self._sync.sync_if_due(self._now_s, None, submitter, self._lease_watch.needs_listing(self._now_s))
            self._wait(min(self._config.timing.poll_s, 1.0))
        submitter.kill()
