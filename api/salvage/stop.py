"""Ends a workflow's allocations and runners when its folder cannot be folded or written."""

import os
import signal
from collections.abc import Callable, Iterator

from msgspec import Struct

from walkaway.api.own_allocation import stop_runners_in
from walkaway.api.salvage.evidence import Evidence
from walkaway.api.salvage.remains import Remains, describe_damage
from walkaway.common.errors import DamageError, InputError, WalkawayError
from walkaway.common.units import counted
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import Clock
from walkaway.eventstore.log.store import Store, open_store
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
    moved_from: str | None = None  # Where the folder was made, if that is not where it is.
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
    stop = stop_everything(store, say)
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


def stop_everything(store: Store, say: Callable[[str], None]) -> Stop:
    """Returns once the scheduler lists nothing of the workflow, or raises."""
    evidence, layout, stop = Evidence(Remains(store, None)), store.layout, Stop()
    made_in = evidence.state.settings.output
    if made_in and os.path.realpath(made_in) != os.path.realpath(layout.root):
        stop.moved_from = made_in
        if _may_hold(made_in, evidence.state.workflow):
            stop.original = made_in
            return stop
    runners = {
        name: each.joined for name, each in evidence.runners.items() if each.joined and not each.sealed
    }
    if runners:
        say("Stopping the runners, which can take a minute.")
    for name, joined in runners.items():
        if joined.token is None:  # A worker can take the lease and order nodes, so the workers go first.
            _end_runner(store, evidence, name, joined, stop)
    stop.allocations = sum(end_allocations(each, store.clock) for each in _schedulers(layout, evidence))
    for name, joined in runners.items():
        if joined.token is not None and evidence.state.local:  # The folder may have been renamed under it.
            _end_runner(store, evidence, name, joined, stop)
        if processes.is_gone(joined.process):
            processes.end_leftovers(name)
    return stop


def _may_hold(folder: str, workflow: str) -> bool:
    """Whether the workflow is there too, so that its allocations are that folder's."""
    if not os.path.isdir(Layout(folder).events):
        return False
    return Evidence(Remains(open_store(folder), None)).state.workflow in ("", workflow)


def _schedulers(layout: Layout, evidence: Evidence) -> Iterator[Scheduler]:
    state = evidence.state
    if evidence.has_settings:
        yield scheduler_for(layout, state.workflow, state.settings)
        return
    backend = backend_named("local")
    workflows = backend.workflows_in(layout)
    if not (workflows or (state.local and (evidence.runners or evidence.allocations))):
        backend = backend_named("slurm")
        workflows = backend.workflows_in(layout)
    yield from (backend.scheduler(layout, workflow) for workflow in workflows)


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


def _end_runner(store: Store, evidence: Evidence, name: str, joined: ev.Joined, stop: Stop) -> None:
    """Stops a runner that the queue does not show as an allocation of the workflow."""
    process, state, clock = joined.process, evidence.state, store.clock
    if processes.is_gone(process):
        return
    if processes.identify(process.pid) == process:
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
    elif clock.now() - evidence.runners[name].last_time < state.settings.timing.silence_s:
        stop.unreachable.append(process.host)
