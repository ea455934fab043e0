"""All of a runner's store I/O. It runs off the loop, one sync at a time, so a stall holds up no job."""

import logging
from collections import deque
from collections.abc import Iterator
from functools import lru_cache

import msgspec
from msgspec import Struct

from walkaway.common.errors import DamageError, WalkawayError
from walkaway.common.ranges import Ranges, ids_in
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit, Header, control_decoder, encode_commit
from walkaway.eventstore.format.errors import IllegalEventError, PackedAwayError
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.relocation import relocated_contexts
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream
from walkaway.runner.core.ports import Launch
from walkaway.workflow.model.jobs import Chunk, decode_chunk

log = logging.getLogger(__name__)

CHUNKS_KEPT = 4
_TELEMETRY = (ev.Sampled, ev.Aggregated, ev.Noted, ev.Described, ev.NodeHookRan)


class AssignedJobs(Struct):
    assigned: ev.Assigned
    launches: deque[Launch]


class SyncResult(Struct):
    began_s: float
    wrote: bool = False
    read: bool = False
    listed_folder: bool = False  # No cached miss can have hidden a commit.
    fenced_reason: str | None = None  # Why nothing that this runner does counts any more.
    damage: str | None = None  # Why it can get no more work.
    error: str | None = None
    headers: list[tuple[int, Header]] = []
    items: list[ev.ControlEvent | AssignedJobs] = []
    unreadable: list[Ranges] = []  # Jobs that were assigned, and that damage keeps it from running.
    dropped: int = 0  # Measurements and the like that no reader could have decoded.


class StoreSync:
    def __init__(self, store: Store, runner: str, head: Commit) -> None:
        self._store = store
        self._runner = runner
        self._own = Stream(store, runner)
        self._control = Stream(store, CONTROL, head.number, head.header.id)
        self._runner_field = b'"runner":"%s"' % runner.encode()
        self._draft: Commit | None = None
        self._must_be_durable = False
        self._admitted = False
        self._undelivered: deque[ev.ControlEvent] = deque()
        self._chunk = lru_cache(CHUNKS_KEPT)(self._read_chunk)
        self._relocations = head.header.note.relocations if head.header.note else ()

    @property
    def has_pending_write(self) -> bool:
        """A write has failed, and is offered again before any other."""
        return self._draft is not None or self._must_be_durable

    def sync(
        self, events: list[ev.RunnerEvent] | None, left_s: float | None, durable: bool, sure: bool
    ) -> SyncResult:
        """Commit `events`, unless None, then read the control stream."""
        clock = self._store.clock
        result = SyncResult(clock.monotonic(), listed_folder=sure)
        if events is not None:
            log.debug("runner commit %d: %.4000s", self._own.position + 1, events)
            self._draft, self._must_be_durable = self._draft_commit(events, left_s, result), durable
        try:
            self._write(result)
        except (PackedAwayError, DamageError) as error:
            result.fenced_reason = str(error) if isinstance(error, DamageError) else "it was sealed"
            self._draft, self._must_be_durable = None, False
        except OSError as error:
            result.error = f"writing failed: {error}"
        try:
            self._read(result)
            self._deliver(result)
        except OSError as error:
            result.error = f"reading failed: {error}"
        return result

    def _draft_commit(self, events: list[ev.RunnerEvent], left_s: float | None, result: SyncResult) -> Commit:
        now, position = self._store.clock.now(), self._control.position
        try:
            return self._own.draft(events, self._runner, now, position=position, left_s=left_s)
        except IllegalEventError:
            # A bad measurement is not worth the results beside it. Any other bad event is our bug.
            kept = [each for each in events if not isinstance(each, _TELEMETRY) or self._is_readable(each)]
            result.dropped = len(events) - len(kept)
            return self._own.draft(kept, self._runner, now, position=position, left_s=left_s)

    def _is_readable(self, event: ev.RunnerEvent) -> bool:
        try:
            encode_commit(self._runner, Header("", "", "", 0.0, 1), [event])
        except IllegalEventError:
            return False
        return True

    def _write(self, result: SyncResult) -> None:
        if not self.has_pending_write:
            return
        if self._draft is not None and self._own.append(self._draft) is not self._draft:
            result.fenced_reason, self._draft, self._must_be_durable = "it was sealed", None, False
            return
        self._draft = None
        if self._must_be_durable:
            self._own.make_durable()
        self._must_be_durable, result.wrote = False, True

    def _read(self, result: SyncResult) -> None:
        while True:
            try:
                commit = self._control.poll(sure=result.listed_folder)
            except PackedAwayError:
                # Packing never passes an open runner that the submitter knows of.
                if self._admitted:
                    result.fenced_reason = "it was sealed"
                self._control.skip()
                continue
            except WalkawayError as error:
                result.damage = str(error)
                return
            if commit is None:
                result.read = True
                return
            result.headers.append((commit.number, commit.header))
            for event in self._events_for_us(commit, result):
                self._admitted |= isinstance(event, ev.Admitted)
                self._undelivered.append(event)

    def _events_for_us(self, commit: Commit, result: SyncResult) -> Iterator[ev.ControlEvent]:
        """Only lines that name this runner are decoded, so its work does not grow with the fleet's."""
        data = commit.data
        end = data.index(b"\n")
        while (found := data.find(self._runner_field, end)) >= 0:
            start, end = data.rindex(b"\n", 0, found) + 1, data.index(b"\n", found)
            try:
                events = control_decoder.decode_lines(data[start:end])
            except msgspec.DecodeError as error:  # The lines behind it still count: one may be a cancel.
                result.damage = f"{self._control.path(commit.number)} cannot be read: {error}."
            else:
                yield from (event for event in events if getattr(event, "runner", None) == self._runner)

    def _deliver(self, result: SyncResult) -> None:
        """All jobs or none, so that a job and the blockers that it is bound to arrive together."""
        events = self._undelivered
        if result.damage is None:
            try:
                result.items = [
                    self._load_jobs(each) if isinstance(each, ev.Assigned) else each for each in events
                ]
            except WalkawayError as error:
                result.damage = str(error)
        if result.damage is not None:
            result.items = [each for each in events if not isinstance(each, ev.Assigned)]
            result.unreadable = [each.jobs for each in events if isinstance(each, ev.Assigned)]
        events.clear()

    def _load_jobs(self, assigned: ev.Assigned) -> AssignedJobs:
        chunk, launches = self._chunk(assigned.chunk), deque[Launch]()
        for job in ids_in(assigned.jobs):
            offset = job - assigned.chunk_first
            name, command, context = chunk.name(offset, job), chunk.commands[offset], chunk.context(offset)
            launch = Launch(job, assigned.attempt, name, command, context, assigned.needs, 0, assigned.hosts)
            launch.after, launch.continues = assigned.after, assigned.continues
            launches.append(launch)
        return AssignedJobs(assigned, launches)

    def _read_chunk(self, name: str) -> Chunk:
        try:
            chunk = decode_chunk(
                self._store.read_job_file(name), "commands", "names", "contexts", "context_index"
            )
        except msgspec.DecodeError as error:
            raise DamageError(f"{self._store.layout.jobs}/{name} is damaged: {error}.") from None
        chunk.contexts = relocated_contexts(chunk.contexts, name, self._relocations)
        return chunk
