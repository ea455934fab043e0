"""When the lease is over. Taking it early is always safe, so this only decides how soon work resumes."""

from collections.abc import Sequence

from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Note
from walkaway.eventstore.format.versions import missing_features
from walkaway.schedulers.base import Scheduler
from walkaway.submitter.effects.ports import Host
from walkaway.submitter.planning.lifecycle import is_closed

SETTINGS_REPEATED_EVERY = 16  # Commits.


def note_of(state: State, base: int, unsettled: bool, packing_error: str) -> Note:
    held = state.lease is not None and not state.lease.released
    coming = sum(
        each.intent.nodes for each in state.allocations.values() if not each.runners and not each.after
    )
    fleet = max(sum(1 for _ in state.open_runners()), coming // 8)
    hold = state.lease_duration_s if held else 0.0
    return Note(
        hold_s=hold,
        fleet=fleet,
        progress=state.progress,
        closed=is_closed(state),
        base=base,
        unsettled=unsettled,
        avoided=state.avoided_hosts(),
        requires=state.features,
        relocations=state.relocations,
        node_settings=state.node_settings,
        packing_error=packing_error,
    )


def settings_to_repeat(state: State, events: Sequence[ev.ControlEvent]) -> ev.Created | None:
    is_due = state.position % SETTINGS_REPEATED_EVERY == 0
    if is_due or any(isinstance(event, ev.LeaseAcquired | ev.LeaseReleased) for event in events):
        return ev.Created(state.workflow, state.settings)
    return None


def takeover_reason(
    state: State,
    host: Host,
    now: float,
    *,
    expired_at: int | None = None,
    scheduler: Scheduler | None = None,
) -> str | None:
    """`expired_at` is a control commit after which the caller has seen no renewal for the lease time."""
    lease = state.lease
    if lease is None or lease.released:
        return "released"
    holder = lease.acquired
    if expired_at is not None and expired_at >= lease.renewed_at:
        return "expired"
    if missing_features(state.features, holder.features):
        return "its holder is too old"
    if host.is_gone(holder.holder):
        return "process ended"
    if holder.ends_at is not None and now > holder.ends_at:
        return "walltime ended"
    if scheduler is not None and scheduler.capabilities.sees_all_hosts and holder.scheduler_id is not None:
        rows = scheduler.queue(also=[holder.scheduler_id])
        running = [r for r in rows or () if r.scheduler_id == holder.scheduler_id and r.phase == "running"]
        if rows is not None and not running:
            return "allocation ended"
        # A job that is requeued keeps its id, but it then has run for less time than the holder is silent.
        if any(r.elapsed_s is not None and r.elapsed_s + 1 < now - lease.renewed_time for r in running):
            return "allocation was requeued"
    return None
