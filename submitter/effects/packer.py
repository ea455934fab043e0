"""Compacts history as it grows: write a pack, commit Packed, and only then free the files that it holds."""

import logging

from msgspec import Struct

from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.clock import Task
from walkaway.eventstore.log.stream import Stream
from walkaway.eventstore.packs.packs import encode_snapshot, write_pack

log = logging.getLogger(__name__)

RETRY_S = 60.0  # It doubles with each failure in a row.
RETRY_MAX_S = 3600.0
ERROR_LENGTH_MAX = 300
PACKS_PER_GROWTH = 100
EXIT_WAIT_S = 10.0
EXIT_POLL_S = 0.05


class PackSizes(Struct, frozen=True):
    """How much unpacked history calls for a pack. A big fleet waits longer: its snapshot is bigger."""

    commits: int = 1000  # Every command reads those that are not packed.
    lines: int = 60_000
    commits_per_runner: int = 20
    lines_per_runner: int = 200
    final_commits: int = 200
    final_lines: int = 30_000


class Packer:
    def __init__(self, history: History, sizes: PackSizes) -> None:
        self._history = history
        self._store = history.store
        self._sizes = sizes
        self._task: Task[ev.Packed | ev.Freed] | None = None
        self._reach: dict[str, int] = {}  # How far the newest pack holds each stream, less what must stay.
        self._to_free: ev.Packed | None = None
        self._not_before_s = 0.0
        self._failures = 0
        self.error = ""  # Of the last try, for `status`.

    @property
    def busy(self) -> bool:
        return self._task is not None or self._to_free is not None

    def is_due(self) -> bool:
        state, unpacked, sizes = self._history.state, self._history.unpacked, self._sizes
        if self._store.clock.monotonic() < self._not_before_s:
            return False
        lines, runners = sum(commit.header.count + 1 for commit in unpacked), len(state.runners)
        if state.closing and not runners:
            return len(unpacked) >= sizes.final_commits or lines >= sizes.final_lines
        # Each Packed lists every pack, so in a workflow that lasts for weeks they must grow larger.
        growth = 1 + len(state.packed.packs if state.packed else ()) / PACKS_PER_GROWTH
        if len(unpacked) >= growth * max(sizes.commits, sizes.commits_per_runner * runners):
            return True
        return lines >= growth * max(sizes.lines, sizes.lines_per_runner * runners)

    def collect(self) -> ev.Packed | ev.Freed | None:
        """The event to commit, once a step has ended."""
        if self._task is None or not self._task.done:
            return None
        task, self._task = self._task, None
        try:
            event = task.result()
        except Exception as error:  # History is whole without it, so nothing here may stop the work.
            self.error = (
                f"{type(error).__name__}: {error}"[:ERROR_LENGTH_MAX].encode(errors="replace").decode()
            )
            log.warning("packing failed and will be tried again: %s", self.error)
            self._not_before_s = self._store.clock.monotonic() + min(RETRY_S * 2**self._failures, RETRY_MAX_S)
            self._failures = min(self._failures + 1, 16)
            return None
        self.error, self._failures = "", 0
        if isinstance(event, ev.Packed):
            self._history.forget_packed(event)
            self._to_free = event
        return event

    def step(self, *, may_start: bool) -> None:
        """Call it just after a commit, when the state is exactly history."""
        if self._to_free is not None:
            self._start_freeing(self._to_free)
            self._to_free = None
        elif self._task is None and may_start and self.is_due():
            self._start_packing()

    def wait_for_step(self) -> None:
        """Python aborts if it exits while a thread is in DuckDB. A dead mount must not hold us for long."""
        clock = self._store.clock
        deadline_s = clock.monotonic() + EXIT_WAIT_S
        while self._task is not None and not self._task.done and clock.monotonic() < deadline_s:
            clock.sleep(EXIT_POLL_S)

    def _start_packing(self) -> None:
        history, state = self._history, self._history.state
        entries, snapshot, through = history.entries(), encode_snapshot(state), state.position
        earlier = state.packed.packs if state.packed else ()
        stem = f"{state.lease.acquired.epoch if state.lease else 0:06d}-{through:09d}"
        # An open runner's newest commit stays, so that it can tell its own write from a seal.
        self._reach = {
            name: runner.last_commit - (runner.sealed is None) for name, runner in state.runners.items()
        }
        self._reach |= {name: seal for name, seal in state.released_runners.items() if name in state.freed}

        def pack() -> ev.Packed | ev.Freed:
            file, snapshot_file = write_pack(self._store, history.codec(), stem, entries, snapshot)
            return ev.Packed(through, (*earlier, file), snapshot_file)

        self._task = self._store.clock.background(pack)

    def _start_freeing(self, packed: ev.Packed) -> None:
        state = self._history.state
        # Runners read no packs, so nothing goes that an open one has yet to read. Commit 1 stays for good.
        reach = self._reach | {
            CONTROL: min([packed.through, *(each.control_position for each in state.open_runners())])
        }
        spans = [
            (name, state.freed.get(name, int(name == CONTROL)) + 1, last)
            for name, last in reach.items()
            if name == CONTROL or name in state.freed or not state.is_over(name)
        ]
        spans = [span for span in spans if span[1] <= span[2]]

        def free_one(span: tuple[str, int, int]) -> None:
            self._store.with_retries(lambda: Stream(self._store, span[0]).replace_with_tombstones(*span[1:]))

        def free() -> ev.Packed | ev.Freed:
            self._store.with_retries(self._history.control.make_durable)
            self._store.clock.parallel(free_one, spans)
            self._discard_leftovers(packed)
            return ev.Freed({name: last for name, _, last in spans})

        self._task = self._store.clock.background(free)

    def _discard_leftovers(self, packed: ev.Packed) -> None:
        """Older snapshots and uncommitted packs. Names sort by epoch, so none is a successor's."""
        folder, kept = self._store.layout.packs, {file.name for file in packed.packs}
        for name in self._store.disk.list(folder):
            if name[0].isdecimal() and name < packed.packs[-1].name and name not in kept:
                self._store.discard(f"{folder}/{name}")
