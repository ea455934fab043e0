"""A workflow's state in a word. History cannot tell running from stalled, so this looks at what is alive."""

import contextlib
import os
import time

import msgspec
from msgspec import Struct

from walkaway.common.atomic_file import replace_file
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.events import Process
from walkaway.eventstore.history.reader import History
from walkaway.machine.processes import host_name, is_gone
from walkaway.schedulers.base import QueueRow
from walkaway.schedulers.never_starts import Sightings, believed, updated_sightings
from walkaway.schedulers.registry import scheduler_for

STALL_CHECK_S = 1.0
STALL_CHECKS = 3  # A command that is just starting a submitter looks stalled for a moment.


class _CachedQueue(Struct):
    time: float
    allocations: int  # How many had been ordered. A later one is not in it.
    rows: list[QueueRow] | None
    never_starting: Sightings = {}


_own_looks: dict[str, _CachedQueue] = {}  # By the path of a cache that we may not write.


def recorded_status(state: State) -> str:
    if state.finished and not state.requests:  # An `add` that was cut short leaves its request behind.
        return state.finished
    notifying = state.hook_running is not None and state.hook_running.hook == "notify"
    if state.closing and notifying and os.environ.get("WALKAWAY_HOOK") == state.workflow:
        return state.closing  # The hook that asks is all that is left.
    return "paused" if state.paused else "running"


def workflow_status(history: History) -> str:
    status = recorded_status(history.state)
    if status != "running" or has_live_holder(history.state) or _has_live_runner(history):
        return status
    rows = queue_rows(history)
    if rows is None:
        return status
    live = [row for row in rows if row.phase != "ended"]
    # What is still to start may only be waiting for what never will.
    none_can_start = any(row.never_starts for row in live) and all(
        row.never_starts or row.reason == "Dependency" for row in live
    )
    return "running" if live and not none_can_start else "stalled"


class StallWatch:
    """Tells a command that follows a workflow when nothing more will happen until the user acts."""

    def __init__(self) -> None:
        self._looked_s = time.monotonic()
        self._position = self._stalls = 0

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._looked_s >= STALL_CHECK_S

    def look(self, history: History) -> str | None:
        """The workflow's state in a word, once it has stood still for some looks in a row."""
        state, status = history.state, workflow_status(history)
        stuck = status == "stalled" or (status != "running" and not has_live_holder(state))
        if not stuck or state.position != self._position:
            self._stalls = 0
        if stuck:
            self._stalls += 1
        self._looked_s, self._position = time.monotonic(), state.position
        return status if self._stalls >= STALL_CHECKS else None


def has_live_holder(state: State) -> bool:
    lease = state.lease
    if lease is None or lease.released or is_gone(lease.acquired.holder):
        return False
    return _is_here(lease.acquired.holder) or time.time() - lease.renewed_time < state.lease_duration_s


def queue_rows(history: History) -> list[QueueRow] | None:
    """Slurm's answer, shared through a file, so that any number of `status` loops ask once between them."""
    state, store = history.state, history.store
    scheduler = scheduler_for(store.layout, state.workflow, state.settings)
    if state.local:
        return scheduler.queue()
    path, now = store.layout.queue_cache, time.time()
    looks = [_own_looks[path]] if path in _own_looks else []
    with contextlib.suppress(OSError, msgspec.DecodeError):
        looks.append(msgspec.json.decode(store.disk.read(path), type=_CachedQueue))
    last = max(looks, key=lambda look: (look.time <= now, look.time), default=_CachedQueue(0, -1, None))
    if (
        not 0 <= now - last.time < state.settings.timing.queue_poll_s
        or last.allocations != state.next_allocation
    ):
        rows = scheduler.queue()
        sightings = (
            last.never_starting if rows is None else updated_sightings(last.never_starting, rows, time.time())
        )
        last = _CachedQueue(now, state.next_allocation, rows, sightings)
        try:
            replace_file(path, msgspec.json.encode(last))
        except OSError:
            _own_looks[path] = last
    if last.rows is None:
        return None
    return [believed(row, last.never_starting, last.time) for row in last.rows]


def _has_live_runner(history: History) -> bool:
    """One that the queue would not show: a worker, or a local runner on another host."""
    state = history.state
    for runner in state.open_runners():
        process = runner.joined.process
        if (state.local or runner.joined.token is None) and not is_gone(process):
            heard_s = time.time() - runner.heard_time
            if _is_here(process) or heard_s < 2 * state.settings.timing.lease_s:
                return True
    return False


def _is_here(process: Process) -> bool:
    return process.host == host_name()
