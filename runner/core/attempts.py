"""The attempts that are running: their alarms and signals, and what each exit means."""

import heapq
import math
from typing import Literal

from msgspec import Struct

from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.layout import NAMES_PER_FOLDER
from walkaway.eventstore.log.clock import Clock
from walkaway.runner.core.ports import Exit, Launch, Node

KILL_GRACE_S = 10.0
# Slurm's signal can reach a job before it reaches us, so an exit that may be its doing is judged this late.
SIGNAL_RACE_WINDOW_S = 1.0
_SIGNAL_EXITS = frozenset((-9, -15, 137, 143))

Cause = Literal["timeout", "cancel", "redo", "checkpoint", "walltime", "terminated"]


class LiveAttempt(Struct, gc=False):
    launch: Launch
    started_s: float
    launched: bool = False
    cause: Cause | None = None  # Why we signalled it.
    exit: Exit | None = None
    ended_s: float = 0.0


def _finished_after_saving(attempt: LiveAttempt, exit: Exit) -> bool:
    """Its only signal was the notice to save. TERM does not count, as many programs quit on it with 0."""
    checkpoint = attempt.launch.needs.checkpoint
    if attempt.cause != "checkpoint" or checkpoint is None:
        return False
    return checkpoint.signal != "TERM" and exit.exit_code == 0


class Attempts:
    def __init__(self, node: Node, clock: Clock) -> None:
        self._node = node
        self._clock = clock
        self.live: dict[int, LiveAttempt] = {}
        self._alarms: list[tuple[float, int, int, str]] = []
        self._exited: list[LiveAttempt] = []
        self._storing: list[Launch] = []
        self._starts = 0
        self.drain_s = math.inf
        self.end_s = math.inf
        self.full_walltime_cutoff_s = -math.inf  # A job that started by then has had the whole allocation.

    def begin(self, launch: Launch, now_s: float) -> ev.Started:
        launch.folder = self._starts // NAMES_PER_FOLDER
        self._starts += 1
        self.live[launch.job] = LiveAttempt(launch, now_s)
        return ev.Started(launch.job, launch.attempt, self._clock.now(), launch.folder)

    def launch(self, job: int, now_s: float) -> None:
        attempt = self.live.get(job)
        if attempt is None or attempt.exit is not None:
            return
        attempt.launched, attempt.started_s = True, now_s
        self._node.start(attempt.launch)
        needs = attempt.launch.needs
        if needs.timeout_s is not None:
            self._set_alarm(now_s + needs.timeout_s, attempt, "timeout")
        if needs.checkpoint is not None and self.drain_s != math.inf:
            self._set_alarm(self._checkpoint_s(attempt), attempt, "checkpoint")

    def stop(self, job: int, cause: Cause, now_s: float, grace_s: float = KILL_GRACE_S) -> None:
        attempt = self.live.get(job)
        if attempt is None:
            return
        if attempt.exit is not None:
            # It has ended already. Only Slurm's signal may have got there before us.
            if cause == "terminated" and attempt.cause in (None, "checkpoint"):
                attempt.cause = cause
            return
        signalled = attempt.cause is not None
        attempt.cause = cause if attempt.cause in (None, "checkpoint") else attempt.cause
        checkpoint = attempt.launch.needs.checkpoint
        if not attempt.launched:
            self.exited([Exit(job, -15)], now_s)
        elif checkpoint is not None and cause == "terminated":
            if not signalled:
                self._node.signal(job, checkpoint.signal)
            if grace_s:
                self._set_alarm(now_s + max(grace_s, checkpoint.before_s), attempt, "kill after grace")
            else:
                self._set_alarm(now_s, attempt, "kill")
        else:
            self._node.signal(job, "TERM")
            self._set_alarm(now_s + grace_s, attempt, "kill")

    def stop_all(self, cause: Cause, now_s: float, grace_s: float) -> None:
        for job in list(self.live):
            self.stop(job, cause, now_s, grace_s)

    def postpone(self, seconds: float) -> None:
        """The whole node was suspended, and that time counts against no job."""
        self._alarms = [(at_s + seconds, *rest) for at_s, *rest in self._alarms]  # type: ignore[misc]
        self.drain_s += seconds
        self.end_s += seconds
        self.full_walltime_cutoff_s = -math.inf
        for attempt in self.live.values():
            attempt.started_s += seconds

    def move_end(self, drain_s: float, end_s: float) -> None:
        self.drain_s, self.end_s = drain_s, end_s
        for attempt in self.live.values():
            if attempt.launch.needs.checkpoint is not None and attempt.launched:
                self._set_alarm(self._checkpoint_s(attempt), attempt, "checkpoint")

    def next_alarm_s(self) -> float:
        alarm_s = self._alarms[0][0] if self._alarms else math.inf
        return min(alarm_s, self._exited[0].ended_s + SIGNAL_RACE_WINDOW_S) if self._exited else alarm_s

    def fire_alarms(self, now_s: float) -> None:
        while self._alarms and self._alarms[0][0] <= now_s:
            _, job, number, action = heapq.heappop(self._alarms)
            attempt = self.live.get(job)
            if attempt is None or attempt.launch.attempt != number or attempt.exit is not None:
                continue
            checkpoint = attempt.launch.needs.checkpoint
            if action == "kill after grace":
                self._set_alarm(max(self._node.grace_ends_at or now_s, now_s), attempt, "kill")
            elif action == "kill":
                self._node.signal(job, "KILL")
            elif action == "timeout":
                self.stop(job, "timeout", now_s)
            elif (
                checkpoint is not None
                and attempt.cause is None
                and self._checkpoint_s(attempt) <= now_s + 1e-3
            ):
                attempt.cause = "checkpoint"
                self._node.signal(job, checkpoint.signal)
        if len(self._alarms) > 4 * len(self.live) + 1000:
            self._alarms = sorted(alarm for alarm in self._alarms if alarm[1] in self.live)

    def exited(self, exits: list[Exit], now_s: float) -> None:
        for each in exits:
            attempt = self.live[each.job]
            if attempt.exit is None:
                attempt.ended_s = now_s
            attempt.exit = each
            if each.storing:
                self._storing.append(attempt.launch)
            else:
                self._exited.append(attempt)

    def collect_storing(self) -> list[Launch]:
        """The calls that have ended since the last time, and whose values are on their way to disk."""
        storing, self._storing = self._storing, []
        return storing

    def collect_finished(self, now_s: float) -> list[tuple[Launch, ev.Ended]]:
        """The attempts that have exited, except those that Slurm's signal may yet explain."""
        finished, waiting = [], []
        for attempt in self._exited:
            assert attempt.exit is not None
            if (
                self._may_be_preempted(attempt, attempt.exit)
                and now_s < attempt.ended_s + SIGNAL_RACE_WINDOW_S
            ):
                waiting.append(attempt)
            else:
                del self.live[attempt.launch.job]
                finished.append((attempt.launch, self._ended(attempt, attempt.exit, now_s)))
        self._exited = waiting
        return finished

    def _may_be_preempted(self, attempt: LiveAttempt, exit: Exit) -> bool:
        if attempt.cause is not None and not _finished_after_saving(attempt, exit):
            return False
        continued_s = self._node.continued_at
        warned = continued_s is not None and abs(attempt.ended_s - continued_s) < SIGNAL_RACE_WINDOW_S
        return warned or exit.exit_code in _SIGNAL_EXITS

    def _ended(self, attempt: LiveAttempt, exit: Exit, now_s: float) -> ev.Ended:
        launch, checkpoint = attempt.launch, attempt.launch.needs.checkpoint
        outcome: ev.Outcome = "interrupted"
        cause: Literal["walltime", "outlasted", "checkpoint", "terminated", "stopped"] | None = None
        if attempt.cause == "timeout":
            outcome = "timeout"
        elif attempt.cause == "cancel":
            outcome = "canceled"
        elif attempt.cause == "redo":
            cause = "stopped"
        elif checkpoint is not None and exit.exit_code == checkpoint.exit_code:
            cause = "checkpoint"
        elif attempt.cause == "terminated":
            cause = "terminated"
        elif attempt.cause is not None and not _finished_after_saving(attempt, exit):
            cause = (
                "outlasted"
                if attempt.launched and attempt.started_s <= self.full_walltime_cutoff_s
                else "walltime"
            )
        elif exit.exit_code == 0 and not exit.missing:
            outcome = "succeeded"
        else:
            outcome = "out_of_memory" if exit.out_of_memory else "failed"
        return ev.Ended(
            launch.job,
            launch.attempt,
            self._clock.now() - (now_s - attempt.ended_s),
            outcome,
            round(max(attempt.ended_s - attempt.started_s, 0.0), 6),
            exit.exit_code if attempt.launched else None,
            exit.cpu_seconds,
            exit.max_rss_bytes,
            exit.stdout_bytes,
            exit.stderr_bytes,
            cause,
            exit.leftovers,
            exit.inputs if outcome == "succeeded" else (),
            exit.outputs if outcome == "succeeded" else (),
            exit.missing if outcome == "failed" else (),
            exit.value,
            exit.output_error,
        )

    def _checkpoint_s(self, attempt: LiveAttempt) -> float:
        """When to signal a job to save. A long `before` must still leave it half of its time for work."""
        before_s = attempt.launch.needs.checkpoint.before_s if attempt.launch.needs.checkpoint else 0.0
        return max(self.drain_s - before_s, (attempt.started_s + self.drain_s) / 2)

    def _set_alarm(self, at_s: float, attempt: LiveAttempt, action: str) -> None:
        heapq.heappush(self._alarms, (at_s, attempt.launch.job, attempt.launch.attempt, action))
