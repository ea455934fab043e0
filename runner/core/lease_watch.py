"""Watches the lease from the headers of control commits, and starts a submitter when it looks over."""

import math

from walkaway.eventstore.format.commit import Commit, Note
from walkaway.eventstore.log.clock import Clock
from walkaway.runner.core.ports import SubmitterChild
from walkaway.runner.core.store_sync import SyncResult
from walkaway.workflow.model.settings import Timing

RESTART_FIRST_S = 0.5
RESTART_MAX_S = 60.0


class LeaseWatch:
    def __init__(
        self, submitter: SubmitterChild, clock: Clock, timing: Timing, head: Commit, *, probe: bool
    ) -> None:
        """With `probe` a submitter starts at once: a standby has reason to think that the holder is dead."""
        self._submitter = submitter
        self._clock = clock
        self._timing = timing
        self.note = head.header.note or Note()
        self._renewed_at = head.number
        self._read_s = self._renewed_s = clock.monotonic()
        self._expired = False
        self._start_s = -math.inf if probe else math.inf
        self._started_s = -math.inf
        self._was_running = False
        self._crashes = 0
        self._kills = 0
        self.unattended_s = 0.0  # For how much healthy reading no submitter has committed.

    def needs_listing(self, now_s: float) -> bool:
        """Whether the lease looks over. Only a folder listing can prove that, as a miss may be cached."""
        return 0 < self.note.hold_s < now_s - self._renewed_s

    def read(self, result: SyncResult) -> None:
        now_s = self._clock.monotonic()
        for number, header in result.headers:
            self.note = header.note or self.note
            if header.epoch:
                self._renewed_at, self._renewed_s, self._expired = number, now_s, False
                self.unattended_s = 0.0
                if not self._crashes or self._submitter.running():
                    self._start_s = math.inf
        if not result.read:
            return
        self.unattended_s += min(now_s - self._read_s, 2 * self._timing.poll_s + 1)
        self._read_s = now_s
        self._expired |= result.listed_folder and 0 < self.note.hold_s < result.began_s - self._renewed_s
        if (self._expired or not self.note.hold_s) and self._start_s == math.inf:
            self._start_s = max(now_s + self._takeover_delay_s(), self._started_s + self._timing.poll_s)

    def start_submitter_if_due(self, now_s: float, left_s: float | None) -> None:
        if self._submitter.running():
            self._was_running = True
            self.kill_if_hung(now_s)
            return
        if self._was_running:
            self._was_running = False
            steady = now_s - self._started_s > RESTART_MAX_S or not self._submitter.crashed()
            self._crashes = 0 if steady else self._crashes
            self._start_s = math.inf
            if self._submitter.crashed():
                self._start_s = now_s + min(RESTART_FIRST_S * (1 << min(self._crashes, 10)), RESTART_MAX_S)
                self._crashes += 1
        if now_s >= self._start_s and not self.note.closed:
            self._start_s, self._started_s, self._was_running = math.inf, now_s, True
            self._submitter.start(self._renewed_at if self._expired else None, left_s)

    def kill_if_hung(self, now_s: float) -> None:
        """Each kill doubles the time limit, in case the submitter was only slow to load."""
        limit_s = max(self._timing.lease_s * (1 << self._kills), self.note.hold_s) * 1.25
        if min(self.unattended_s, now_s - self._started_s) > limit_s:
            self._kills += 1
            self._submitter.kill()

    @property
    def next_s(self) -> float:
        return math.inf if self._was_running or self.note.closed else self._start_s

    def _takeover_delay_s(self) -> float:
        """A random delay, spread so that in a fleet of any size only a few runners try first."""
        steps = math.log2(max(self.note.fleet, 1))
        step_s = min(2 * self._timing.poll_s, self._timing.lease_s / 2 / max(steps, 1))
        return step_s * math.log2(1 + self._clock.random() * (2**steps - 1))
