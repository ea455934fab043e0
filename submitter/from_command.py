"""A user's command: append a request, then wait for a submitter to apply it, or be that submitter."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import structs

from walkaway.common.errors import WalkawayError
from walkaway.eventstore.fold.forgetting import ANSWERS_KEPT
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Note
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.versions import features_of, missing_features, require_features
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream
from walkaway.schedulers.base import Scheduler
from walkaway.submitter.effects.packer import PackSizes
from walkaway.submitter.effects.ports import Host
from walkaway.submitter.lease import takeover_reason
from walkaway.submitter.loop import Submitter, SubmitterLocation

FIRST_POLL_S = 0.02
CANCEL_PATIENCE_S = 3.0  # Money is being spent, so `cancel` does not wait out a busy or stalled holder.
QUEUE_AFTER_POLLS = 3  # A live holder answers sooner than this, and then the scheduler need not be asked.


def create(
    store: Store, host: Host, created: ev.Created, request: ev.AddRequested, features: Sequence[str] = ()
) -> bool:
    """Write commit 1. False if the folder holds another workflow."""
    control = Stream(store, CONTROL)
    features = tuple(dict.fromkeys((*features, *features_of(created.settings.limits))))
    if created.settings.cluster:
        features += ("named_cluster",)
    enabled = [ev.FeatureEnabled(tuple(features))] if features else []
    note = Note(requires=tuple(features))
    draft = control.draft([created, *enabled, request], _writer(host), store.clock.now(), note=note)
    return store.with_retries(lambda: control.append(draft)) is draft


def runner_positions(state: State) -> dict[str, int]:
    return {runner.id: runner.last_commit for runner in state.runners.values()}


def append_request(
    store: Store,
    host: Host,
    request: ev.AnyRequest,
    features: Sequence[str] = (),
    relocated: ev.Relocated | None = None,
) -> None:
    """A request that is written twice is still applied only once, because it has an id.

    The `features` that it needs are enabled in the same commit, so no submitter without them can apply it.
    """
    head = read_head(store)
    while True:
        control = Stream(store, CONTROL, head.number, head.header.id)
        note = head.header.note or Note()
        require_features(note.requires, store.features)
        events: list[ev.ControlEvent] = []
        if new_features := tuple(missing_features(features, note.requires)):
            events.append(ev.FeatureEnabled(new_features))
        if relocated is not None and note.relocations[-1:] != (relocated,):
            events.append(relocated)
            note = structs.replace(note, relocations=(*note.relocations, relocated))
        note = structs.replace(note, closed=False, requires=note.requires + new_features)
        draft = control.draft([*events, request], _writer(host), store.clock.now(), note=note)
        try:
            if store.with_retries(partial(control.append, draft)) is draft:
                return
        except PackedAwayError:
            pass
        store.clock.sleep(0.02 * store.clock.random())
        head = read_head(store)


def wait_until_applied(
    history: Callable[[], History],
    host: Host,
    scheduler: Scheduler,
    request: str,
    pause: Callable[[int, float], None],
    *,
    on_compute_node: bool = False,
    from_hook: bool = False,
) -> State:
    """Return once the request is answered and the remaining work covered.

    `history` loads with `keep`. `pause` waits for so many seconds, or until a commit follows that position.
    """
    followed = history()
    clock, timing = followed.store.clock, followed.state.settings.timing
    began_s = seen_s = clock.monotonic()
    renewed_at, pause_s, ask_s = 0, FIRST_POLL_S, began_s + QUEUE_AFTER_POLLS * timing.poll_s
    patience_s = CANCEL_PATIENCE_S + 2 * timing.poll_s
    while True:
        polled_s = clock.monotonic()
        followed.catch_up(sure=True)
        state, lease = followed.state, followed.state.lease
        is_unknown = request not in state.requests and request not in state.request_errors
        if is_unknown and len(state.request_errors) >= ANSWERS_KEPT:
            raise WalkawayError(
                "The change was applied or refused while this command was stopped, and the answer is no "
                "longer kept. Look at `walkaway status` before you repeat it."
            )
        must_submit = (
            scheduler.capabilities.has_queue
            and not (on_compute_node or from_hook)
            and _lacks_generations(state)
        )
        unsettled = followed.note.unsettled and not on_compute_node
        if request in state.request_errors and from_hook:
            return state  # Nothing is ordered until the hook that waits for us has ended.
        # A job must not wait for its own runner to be replaced, since that waits for the job.
        covered = is_covered(state) or (on_compute_node and any(each.held for each in state.open_runners()))
        if request in state.request_errors and covered and not (must_submit or unsettled):
            return state
        if lease is not None and lease.renewed_at != renewed_at:
            renewed_at, seen_s = lease.renewed_at, clock.monotonic()
        expired_at = renewed_at if polled_s - seen_s > followed.note.hold_s else None
        asks = polled_s >= ask_s
        ask_s += timing.queue_poll_s * asks
        reason = takeover_reason(
            state, host, clock.now(), expired_at=expired_at, scheduler=scheduler if asks else None
        )
        if reason is None and must_submit and lease is not None and lease.acquired.runner:
            reason = f"taken to call {scheduler.capabilities.submit_command}"
        overdue = polled_s - began_s > patience_s
        if reason is None and overdue and isinstance(state.requests.get(request), ev.CancelRequested):
            # The wait doubles, so that two commands cannot take the lease from each other for ever.
            reason, began_s, patience_s = "taken to cancel", polled_s, 2 * patience_s
        if reason is not None:
            submitter = Submitter(
                followed, host, scheduler, SubmitterLocation(on_compute_node=on_compute_node), PackSizes()
            )
            if submitter.run(reason) and request in submitter.state.request_errors:
                return submitter.state
            followed = history()
        pause(followed.state.position, pause_s)
        pause_s = min(2 * pause_s, timing.poll_s)


def is_covered(state: State) -> bool:
    """Whether something will carry on with the work that is left."""
    if state.finished or state.paused or not state.settings.limits.orders_nodes:
        return True
    if any(runner.slots and not (runner.dismissed or runner.leaving) for runner in state.open_runners()):
        return True
    return any(
        each.scheduler_id and not each.leaving and not each.dismissed_by_us
        for each in state.allocations.values()
    )


def _lacks_generations(state: State) -> bool:
    """With --chain, the holder beside a runner may not submit, so the user's command has to."""
    if state.settings.limits.chain is None or state.paused or not state.unfinished:
        return False
    waits = {each.after for each in state.allocations.values() if not each.leaving}
    return len(waits) < state.settings.limits.chain


def _writer(host: Host) -> str:
    return f"{host.process.host}:{host.process.pid}"
