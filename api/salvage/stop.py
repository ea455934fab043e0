"""Ends a workflow's allocations and runners when its folder cannot be folded or written."""

import os
import signal
from collections.abc import Callable, Iterator

from msgspec import Struct

from walkaway.api.own_allocation import stop_runners_in
from walkaway.api.salvage.evidence import Evidence, RunnerRecord
from walkaway.api.salvage.remains import Remains, describe_damage
from walkaway.common.errors import DamageError, InputError, WalkawayError
from walkaway.common.units import counted
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import Clock
from walkaway.eventstore.log.store import Store
from walkaway.machine import processes
from walkaway.reports.selection import Selection
from walkaway.reports.summary import output_flag
from walkaway.schedulers.base import Scheduler
from walkaway.schedulers.registry import backend_named, scheduler_for

PATIENCE_S = 600.0  # Slurm's KillWait and a site's epilog can take minutes.
POLL_MAX_S = 5.0
RESEND_S = 30.0


class Stop(Struct):
    allocations: int = 0
    workers: int = 0
    unreachable: list[str] = []  # Hosts with a runner that may be alive, and that no scheduler can end.
    original: str | None = None  # The folder is a copy of this one, so nothing was ended.

    def describe(self) -> str:
        if not (self.allocations or self.workers):
            return "Nothing of the workflow was running or queued."
        workers = f" and {counted(self.workers, 'other runner')}" if self.workers else ""
        return f"Stopped {counted(self.allocations, 'allocation')}{workers}."


def cancel_unrecorded(
    store: Store, selection: Selection, error: DamageError | OSError, say: Callable[[str], None]
) -> None:
    """`error` is what kept the cancel from being recorded. It raises unless all the spending has stopped."""
    root, flag = store.layout.root, output_flag(store.layout.root)
    is_damage = isinstance(error, DamageError)
    problem = describe_damage(root, error) if is_damage else f"{root} cannot be written: {_words(error)}."
    if not selection.is_empty:
        raise WalkawayError(
            f"{problem} So single jobs cannot be canceled. `walkaway cancel{flag}` stops the whole workflow."
        )
    stop = stop_everything(store)
    if stop.original is not None:
        raise InputError(f"{problem} It is a copy of {stop.original}, so nothing was stopped.")
    then = (
        f"`walkaway salvage NEW_FOLDER{flag}` saves the results."
        if is_damage
        else f"Once the folder can be written, `walkaway cancel{flag}` records it, and `resume` carries on."
    )
    say(f"{stop.describe()} Nothing will start again by itself.")
    say(f"The cancel was not recorded. {problem} {then}")
    if stop.unreachable:
        raise WalkawayError(
            f"A runner on {', '.join(stop.unreachable)} may still be alive. Run this command there too."
        )


def _words(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def stop_everything(store: Store) -> Stop:
    """Returns once the scheduler lists nothing of the workflow, or raises."""
    evidence = Evidence(Remains(store, None))
    state, layout = evidence.state, store.layout
    made_in = state.settings.output
    if made_in and os.path.isdir(Layout(made_in).events) and not os.path.samefile(made_in, layout.root):
        return Stop(original=made_in)
    stop = Stop()
    # A worker can take the lease and order nodes, so the workers go first.
    for record in evidence.runners.values():
        if record.sealed is None:
            _end_worker(store, evidence, record, stop)
    stop.allocations = sum(end_allocations(each, store.clock) for each in _schedulers(layout, evidence))
    for name, record in evidence.runners.items():
        if record.sealed is None and record.joined is not None and processes.is_gone(record.joined.process):
            processes.end_leftovers(name)
    return stop


def _schedulers(layout: Layout, evidence: Evidence) -> Iterator[Scheduler]:
    state = evidence.state
    if evidence.has_settings:
        yield scheduler_for(layout, state.workflow, state.settings)
        return
    was_local = state.local and bool(evidence.runners or evidence.allocations)
    for backend in (
        (backend_named("local"),) if was_local else (backend_named("local"), backend_named("slurm"))
    ):
        yield from (backend.scheduler(layout, workflow) for workflow in backend.workflows_in(layout))


def end_allocations(scheduler: Scheduler, clock: Clock) -> int:
    """Returns their number. A submitter may order one more meanwhile, so the queue must be empty twice."""
    canceled_s: dict[str, float] = {}
    began_s, pause_s, empty_looks = clock.monotonic(), 0.1, 0
    while True:
        rows, now_s = scheduler.queue(), clock.monotonic()
        live = [row for row in rows or () if row.phase != "ended"]
        empty_looks = empty_looks + 1 if rows is not None and not live else 0
        if empty_looks == 2:
            return len(canceled_s)
        if now_s - began_s > PATIENCE_S:
            name, ids = scheduler.capabilities.name, ", ".join(row.scheduler_id for row in live)
            problem = f"{name} still lists {ids}" if live else f"{name} does not answer"
            raise WalkawayError(f"The workflow may still be running: {problem}. Run this command again.")
        due = [row for row in live if now_s - canceled_s.get(row.scheduler_id, -RESEND_S) >= RESEND_S]
        # The standby first, or the end of the others would start it.
        for pending in (True, False):
            ids_now = [row.scheduler_id for row in due if (row.phase == "pending") == pending]
            if ids_now and scheduler.cancel(ids_now):
                canceled_s |= dict.fromkeys(ids_now, now_s)
        clock.sleep(min(pause_s, 1.0) if empty_looks else pause_s)
        pause_s = min(2 * pause_s, POLL_MAX_S)


def _end_worker(store: Store, evidence: Evidence, record: RunnerRecord, stop: Stop) -> None:
    """Of a runner that the queue does not show as one of the workflow's allocations."""
    joined, state, clock = record.joined, evidence.state, store.clock
    if joined is None or processes.is_gone(joined.process):
        return
    process, is_here = joined.process, processes.identify(joined.process.pid) == joined.process
    if joined.token is not None and (is_here or not state.local):
        return
    if is_here:
        processes.send(process.pid, signal.SIGTERM)
        began_s = clock.monotonic()
        while not processes.is_gone(process):
            if clock.monotonic() - began_s > PATIENCE_S:
                processes.send(process.pid, signal.SIGKILL)
            clock.sleep(0.1)
        stop.workers += 1
    elif joined.token is None and joined.scheduler_id and not state.settings.limits.orders_nodes:
        stop_runners_in(joined.scheduler_id, state)  # The allocation itself is the user's.
        stop.workers += 1
    elif clock.now() - record.last_time < state.settings.timing.silence_s:
        stop.unreachable.append(process.host)
