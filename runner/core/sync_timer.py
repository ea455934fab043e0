"""When a runner writes and reads: in batches, at once when someone waits on it, and never too rarely."""

import logging
import math
from collections import deque

from msgspec import Struct

from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.log.clock import Task
from walkaway.eventstore.log.store import Store
from walkaway.runner.core.ports import SubmitterChild
from walkaway.runner.core.store_sync import StoreSync, SyncResult
from walkaway.workflow.model.settings import Timing

log = logging.getLogger(__name__)

POLLS_PER_BATCH = 2
URGENT_WRITES_PER_POLL = 4  # Unless the submitter is beside us, it would not read them sooner.


class _Place(Struct):
    """Keeps a place in the order of events for an Ended that is not known yet, and holds later events."""

    ended: ev.Ended | None = None
    behind: list[ev.RunnerEvent] = []
    urgent: bool = False
    announced: list[tuple[int, bool]] = []


class SyncTimer:
    def __init__(self, store: Store, runner: str, head: Commit, timing: Timing) -> None:
        self._clock = store.clock
        self._store_sync = StoreSync(store, runner, head)
        self._timing = timing
        self._task: Task[SyncResult] | None = None
        self._queued: list[ev.RunnerEvent] = []
        self._places: deque[_Place] = deque()
        self._open_places: dict[int, _Place] = {}
        self._urgent = self._durable = self._at_once = False
        self._to_wake: SubmitterChild | None = None
        self._to_announce: list[int] = []
        self._in_flight: list[int] = []
        self._announced: list[int] = []
        self._sent_s = self._written_s = self._polled_s = -math.inf
        self._closed = self._closing = False
        self._last_error: str | None = None
        self.refused_since_s = math.inf  # Since when every write has ended in an error.
        self.longest_unwritten_s = 0.0  # Of the attempts whose ends wait to be written.
        self.sealed = False
        self.next_s = -math.inf

    def add(self, *events: ev.RunnerEvent, urgent: bool = False) -> None:
        if self._closing:
            return
        if self._places:
            self._places[-1].behind += events
            self._places[-1].urgent |= urgent
        else:
            self._queued += events
            self._urgent |= urgent

    def keep_place(self, job: int) -> None:
        """Hold later events until this job's end is added, so that history never shows a node overfull."""
        self._open_places[job] = _Place()
        self._places.append(self._open_places[job])

    def add_end(self, ended: ev.Ended) -> None:
        self.longest_unwritten_s = max(self.longest_unwritten_s, ended.seconds)
        if ended.job not in self._open_places:
            self.add(ended)
            return
        self._open_places.pop(ended.job).ended = ended
        while self._places and (first := self._places[0].ended) is not None and not self._closing:
            place = self._places.popleft()
            self._queued += (first, *place.behind)
            self._urgent |= place.urgent
            for job, durable in place.announced:
                self._announce(job, durable)

    def flush_soon(self) -> None:
        self._urgent = True

    def announce(self, job: int, *, durable: bool) -> None:
        """`announced` gives the job back once all that was added so far is committed."""
        if self._places:
            self._places[-1].announced.append((job, durable))
        else:
            self._announce(job, durable)

    def _announce(self, job: int, durable: bool) -> None:
        self._to_announce.append(job)
        self._urgent = self._at_once = True
        self._durable |= durable

    def announced(self) -> list[int]:
        jobs, self._announced = self._announced, []
        return jobs

    def close_with(self, seal: ev.Sealed) -> None:
        self.add(seal, urgent=True)
        self._closing = self._at_once = True

    def abandon(self) -> None:
        """The stream is sealed by another, so nothing more can be written."""
        self._closing = self._closed = True

    def is_healthy(self, now_s: float) -> bool:
        """A runner that cannot write may have been given up for dead, and starts nothing new."""
        return self.refused_since_s == math.inf and now_s - self._written_s < self._timing.lease_s

    def collect(self) -> SyncResult | None:
        if self._task is None or not self._task.done:
            return None
        result, self._task = self._task.result(), None
        if self._store_sync.has_pending_write:
            self.refused_since_s = min(self.refused_since_s, self._clock.monotonic())
        else:
            self.refused_since_s = math.inf
        if result.wrote:
            if not self._queued:
                self.longest_unwritten_s = 0.0
            self._written_s, self.sealed = self._sent_s, self._closed
            self._announced, self._in_flight = self._in_flight, []
            if self._to_wake is not None:
                self._to_wake.wake()
        if result.dropped:
            log.warning("dropped %d measurements or notes with values that cannot be stored", result.dropped)
        if result.error != self._last_error and (result.error or result.read):
            log.warning(
                f"{result.error}; it will be tried again" if result.error else "the filesystem answers again"
            )
            self._last_error = result.error
        return result

    def sync_if_due(self, now_s: float, left_s: float | None, submitter: SubmitterChild, sure: bool) -> None:
        """Start a sync in the background if one is due. It always reads, and writes if that is due too."""
        if self._task is not None:
            self.next_s = math.inf
            return
        timing = self._timing
        write_s = self._sent_s + timing.heartbeat_s
        if self._closed or self._store_sync.has_pending_write:
            write_s = math.inf
        elif self._queued and self._urgent:
            at_once = self._at_once or submitter.running()
            write_s = self._sent_s + (0 if at_once else timing.poll_s / URGENT_WRITES_PER_POLL)
        elif self._queued:
            write_s = min(write_s, self._sent_s + timing.poll_s * POLLS_PER_BATCH)
        self.next_s = min(write_s, self._polled_s + timing.poll_s)
        if now_s < self.next_s and not submitter.take_wakeup():
            return
        events, durable = None, self._durable
        if now_s >= write_s - timing.poll_s / 100:
            events, self._queued, self._sent_s = self._queued, [], now_s
            self._in_flight, self._to_announce = self._to_announce, []
            self._to_wake = submitter if self._urgent else None
            self._urgent = self._durable = self._at_once = False
            self._closed = self._closing
        self._polled_s, self.next_s = now_s, math.inf
        self._task = self._clock.background(lambda: self._store_sync.sync(events, left_s, durable, sure))
