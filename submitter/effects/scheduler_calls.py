"""The scheduler's calls. They run off the loop, and each follows the commit that decided it."""

import math
from collections.abc import Callable

from msgspec import structs

from walkaway.eventstore.fold.state import Allocation, State
from walkaway.eventstore.log.clock import Clock, Task
from walkaway.schedulers.base import Order, Refusal, Scheduler
from walkaway.submitter.effects.ports import Host
from walkaway.submitter.planning.inputs import QueueSnapshot, RoundInputs

EARLY_POLLS_MAX = 3
EARLY_POLL_REFILL_S = 20.0
EARLY_POLL_GAP_S = 0.5
RETRY_S = 10.0

_Submissions = list[tuple[Order, list[str] | Refusal]]


class SchedulerCalls:
    def __init__(
        self,
        scheduler: Scheduler,
        clock: Clock,
        host: Host,
        make_durable: Callable[[], None],
        own_id: str | None,
    ) -> None:
        self._scheduler = scheduler
        self._clock = clock
        self._host = host
        self._make_durable = make_durable
        self._own_id = own_id
        self._submitting: Task[_Submissions] | None = None
        self._polling: Task[QueueSnapshot] | None = None
        self._canceling: Task[None] | None = None
        self._polled_s = -math.inf
        self._tokens = float(EARLY_POLLS_MAX)
        self._early_poll_wanted = False
        self._canceled_s: dict[str, float] = {}
        self._pointed: dict[int, tuple[int, ...]] = {}
        self._repoint_after_s = -math.inf

    @property
    def busy(self) -> bool:
        return any(task is not None for task in (self._submitting, self._polling, self._canceling))

    def collect(self, inputs: RoundInputs) -> None:
        if self._submitting is not None and self._submitting.done:
            inputs.submissions, self._submitting = self._submitting.result(), None
        if self._polling is not None and self._polling.done:
            inputs.queue, self._polling = self._polling.result(), None
        if self._canceling is not None and self._canceling.done:
            self._canceling = self._canceling.result()
        inputs.submitting = self._submitting is not None

    def submit(self, state: State, orders: list[Order]) -> None:
        if orders:
            for order in orders:
                self._pointed[order.number] = state.allocations[order.number].intent.after
            self._submitting = self._clock.background(lambda: self._submit_all(orders))

    def poll_queue(
        self, state: State, healthy_clock_s: float, *, early: bool = False, now: bool = False
    ) -> None:
        """Start reading the queue, if that is due. A wish to do so `early` is kept until it is met."""
        self._early_poll_wanted |= early
        if self._polling is not None:
            return
        joins = [runner.joined for runner in state.runners.values()]
        if not state.allocations and not any(joined.scheduler_id for joined in joins):
            return  # The scheduler holds nothing of ours.
        if not self._claim_queue_poll(state.settings.timing.queue_poll_s, force=now):
            return
        live = list(state.allocations.values())
        known = QueueSnapshot(
            None,
            healthy_clock_s,
            runners=frozenset(state.runners),
            queued=frozenset(each.number for each in live if each.scheduler_id),
            running=frozenset(each.number for each in live if each.state == "running"),
            in_doubt=frozenset(
                each.number for each in live if not each.scheduler_id and not self._submitting
            ),
            requests=frozenset(state.requests),
        )
        unproven = {
            each.scheduler_id: each.number
            for each in live
            if each.scheduler_id
            and not (each.produced_a_result or each.dismissed_by_us or each.condemned or each.exit_detail)
        }
        users_own = {each.scheduler_id for each in joins if each.scheduler_id and each.token is None}
        self._polling = self._clock.background(lambda: self._read_queue(known, unproven, users_own))

    def cancel_and_repoint(self, state: State) -> None:
        """Cancel the condemned and move the standby. The next submitter repeats both after a crash."""
        if self._canceling is not None:
            return
        now_s = self._clock.monotonic()
        again_s = max(state.settings.timing.queue_poll_s, RETRY_S)
        live = [each for each in state.allocations.values() if each.scheduler_id]
        to_cancel = [str(each.scheduler_id) for each in _due_for_cancel(state, live)]
        to_cancel = [each for each in to_cancel if now_s - self._canceled_s.get(each, -math.inf) > again_s]
        if self._own_id in to_cancel:
            to_cancel.remove(str(self._own_id))
        moved = [
            each for each in live if each.after and not each.condemned and state.settings.limits.chain is None
        ]
        moved = [each for each in moved if self._pointed.get(each.number) != each.after]
        moves = [(each, _ids_after(state, each)) for each in moved] if now_s >= self._repoint_after_s else []
        if to_cancel or moves:
            self._canceled_s.update(dict.fromkeys(to_cancel, now_s))
            afters = [each.after for each, _ in moves]
            self._canceling = self._clock.background(
                lambda: self._cancel_and_repoint(to_cancel, moves, afters)
            )

    def cancel_own(self, state: State) -> None:
        """The very last step, for an allocation whose runner cannot leave by itself."""
        own = [
            each for each in state.allocations.values() if each.scheduler_id == self._own_id and self._own_id
        ]
        if own and own[0].condemned and own[0].condemned.wasted:
            self._scheduler.cancel([str(self._own_id)])

    def _claim_queue_poll(self, interval_s: float, *, force: bool) -> bool:
        """Whether to read the queue now. Polls ahead of the interval spend from a token bucket."""
        elapsed_s = self._clock.monotonic() - self._polled_s
        tokens = min(self._tokens + elapsed_s / EARLY_POLL_REFILL_S, EARLY_POLLS_MAX)
        regular = elapsed_s >= interval_s
        # The emptier the bucket, the longer the gap: 0.5, 2, then 8 seconds.
        gap_s = EARLY_POLL_GAP_S * 4 ** int(EARLY_POLLS_MAX - tokens)
        early = self._early_poll_wanted and tokens >= 1 and elapsed_s >= gap_s
        if not (regular or early or force):
            return False
        self._tokens = tokens if regular else tokens - 1
        self._polled_s, self._early_poll_wanted = self._clock.monotonic(), False
        return True

    def _submit_all(self, orders: list[Order]) -> _Submissions:
        results: _Submissions = []
        refusal = None
        refused: dict[str, Refusal] = {}
        try:
            self._make_durable()
        except OSError as error:
            refusal = Refusal("passing", f"The intent could not be made durable: {error}")
        for order in orders:
            if self._host.terminated:
                refusal = Refusal("passing", "The submitter was told to stop.")
            result = refusal or refused.get(order.group_name) or self._scheduler.submit(order)
            results.append((order, result))
            if isinstance(result, Refusal) and result.kind in ("passing", "unknown"):
                refusal = Refusal("passing", result.message)
            elif isinstance(result, Refusal):
                refused[order.group_name] = result
        return results

    def _read_queue(
        self, known: QueueSnapshot, unproven: dict[str, int], users_own: set[str]
    ) -> QueueSnapshot:
        rows = self._scheduler.queue(also=users_own)
        live = {row.scheduler_id for row in rows or () if row.phase != "ended"}
        ended = [scheduler_id for scheduler_id in unproven if rows is not None and scheduler_id not in live]
        words = {
            scheduler_id: self._scheduler.output_tail(unproven[scheduler_id], scheduler_id)
            for scheduler_id in ended
        }
        return structs.replace(known, rows=rows, output_tails=words)

    def _cancel_and_repoint(
        self, to_cancel: list[str], moves: list[tuple[Allocation, list[str]]], afters: list[tuple[int, ...]]
    ) -> None:
        for (standby, ids), after in zip(moves, afters, strict=True):
            if not ids or self._scheduler.set_dependency(str(standby.scheduler_id), ids):
                self._pointed[standby.number] = after
            else:
                self._repoint_after_s = self._clock.monotonic() + RETRY_S
        if to_cancel:
            try:
                self._make_durable()
            except OSError:
                return
            self._scheduler.cancel(to_cancel)


def _ids_after(state: State, standby: Allocation) -> list[str]:
    anchors = (state.allocations.get(number) for number in standby.after)
    return [anchor.scheduler_id for anchor in anchors if anchor is not None and anchor.scheduler_id]


def _due_for_cancel(state: State, live: list[Allocation]) -> list[Allocation]:
    """Standbys come first, because the end of what they wait for would start them."""
    at_limit = state.refusal_kind == "limit"
    covered = state.finished or state.paused or any(each.after and not each.condemned for each in live)
    to_cancel = [
        each
        for each in live
        if each.condemned and (covered or at_limit or not (each.after and each.condemned.replaced))
    ]
    return sorted(to_cancel, key=lambda each: not each.after)
