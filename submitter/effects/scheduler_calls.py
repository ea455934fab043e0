"""The scheduler's calls. They run off the loop, and each follows the commit that decided it."""

import math
from collections.abc import Callable

from msgspec import structs

from walkaway.eventstore.fold.state import Allocation, State
from walkaway.eventstore.log.clock import Clock, Task
from walkaway.schedulers.base import Order, Refusal, Scheduler
from walkaway.submitter.effects.ports import Host
from walkaway.submitter.planning.round import QueueSnapshot, RoundInputs

# Asking ahead of the usual time spends from a small allowance, which refills this slowly.
EARLY_POLLS_MAX = 3
EARLY_POLL_REFILL_S = 20.0
EARLY_POLL_GAP_S = 0.5  # It grows as the allowance runs down.
RETRY_S = 10.0

_Submissions = list[tuple[Order, list[str] | Refusal]]


class SchedulerCalls:
    def __init__(
        self, scheduler: Scheduler, clock: Clock, host: Host, secure: Callable[[], None], own_id: str | None
    ) -> None:
        self._scheduler = scheduler
        self._clock = clock
        self._host = host
        self._secure = secure
        self._own_id = own_id
        self._submitting: Task[_Submissions] | None = None
        self._asking: Task[QueueSnapshot] | None = None
        self._tidying: Task[None] | None = None
        self._asked_s = -math.inf
        self._hurries = float(EARLY_POLLS_MAX)
        self._hurried = False
        self._canceled_s: dict[str, float] = {}
        self._pointed: dict[int, tuple[int, ...]] = {}
        self._pointed_s = -math.inf

    @property
    def busy(self) -> bool:
        return any(task is not None for task in (self._submitting, self._asking, self._tidying))

    def collect(self, facts: RoundInputs) -> None:
        if self._submitting is not None and self._submitting.done:
            facts.submissions, self._submitting = self._submitting.result(), None
        if self._asking is not None and self._asking.done:
            facts.view, self._asking = self._asking.result(), None
        if self._tidying is not None and self._tidying.done:
            self._tidying = self._tidying.result()
        facts.submitting = self._submitting is not None

    def submit(self, state: State, orders: list[Order]) -> None:
        if orders:
            for order in orders:
                self._pointed[order.number] = state.allocations[order.number].intent.after
            self._submitting = self._clock.background(lambda: self._submit_all(orders))

    def poll_queue(self, state: State, healthy_clock_s: float, *, hurry: bool, now: bool = False) -> None:
        self._hurried |= hurry
        since_s, usual_s = self._clock.monotonic() - self._asked_s, state.settings.timing.queue_poll_s
        hurries = min(self._hurries + since_s / EARLY_POLL_REFILL_S, EARLY_POLLS_MAX)
        early = (
            self._hurried
            and hurries >= 1
            and since_s >= EARLY_POLL_GAP_S * 4 ** int(EARLY_POLLS_MAX - hurries)
        )
        worth_asking = state.allocations or any(runner.joined.token for runner in state.runners.values())
        if self._asking is not None or not worth_asking or not (now or early or since_s >= usual_s):
            return
        self._hurries = hurries - (since_s < usual_s)
        self._asked_s, self._hurried = self._clock.monotonic(), False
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
        self._asking = self._clock.background(lambda: self._read_queue(known, unproven))

    def cancel_and_repoint(self, state: State) -> None:
        """Cancel the condemned and move the standby. A successor repeats both, so a crash loses neither."""
        if self._tidying is not None:
            return
        now_s = self._clock.monotonic()
        again_s = max(state.settings.timing.queue_poll_s, RETRY_S)
        live = [each for each in state.allocations.values() if each.scheduler_id]
        doomed = [str(each.scheduler_id) for each in _to_cancel(state, live)]
        doomed = [each for each in doomed if now_s - self._canceled_s.get(each, -math.inf) > again_s]
        if self._own_id in doomed:
            doomed.remove(str(self._own_id))
        moved = [
            each for each in live if each.after and not each.condemned and state.settings.limits.chain is None
        ]
        moved = [each for each in moved if self._pointed.get(each.number) != each.after]
        moves = [(each, _ids_after(state, each)) for each in moved] if now_s >= self._pointed_s else []
        if doomed or moves:
            self._canceled_s.update(dict.fromkeys(doomed, now_s))
            afters = [each.after for each, _ in moves]
            self._tidying = self._clock.background(lambda: self._cancel_and_repoint(doomed, moves, afters))

    def cancel_own(self, state: State) -> None:
        """The very last step, for an allocation whose runner cannot leave by itself."""
        own = [
            each for each in state.allocations.values() if each.scheduler_id == self._own_id and self._own_id
        ]
        if own and own[0].condemned and own[0].condemned.wasted:
            self._scheduler.cancel([str(self._own_id)])

    def _submit_all(self, orders: list[Order]) -> _Submissions:
        results: _Submissions = []
        refusal = None
        refused: dict[str, Refusal] = {}
        try:
            self._secure()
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

    def _read_queue(self, known: QueueSnapshot, unproven: dict[str, int]) -> QueueSnapshot:
        rows = self._scheduler.queue()
        live = {row.scheduler_id for row in rows or () if row.phase != "ended"}
        ended = [scheduler_id for scheduler_id in unproven if rows is not None and scheduler_id not in live]
        words = {
            scheduler_id: self._scheduler.output_tail(unproven[scheduler_id], scheduler_id)
            for scheduler_id in ended
        }
        return structs.replace(known, rows=rows, output_tails=words)

    def _cancel_and_repoint(
        self, doomed: list[str], moves: list[tuple[Allocation, list[str]]], afters: list[tuple[int, ...]]
    ) -> None:
        for (standby, ids), after in zip(moves, afters, strict=True):
            if not ids or self._scheduler.set_dependency(str(standby.scheduler_id), ids):
                self._pointed[standby.number] = after
            else:
                self._pointed_s = self._clock.monotonic() + RETRY_S
        if doomed:
            try:
                self._secure()
            except OSError:
                return
            self._scheduler.cancel(doomed)


def _ids_after(state: State, standby: Allocation) -> list[str]:
    anchors = (state.allocations.get(number) for number in standby.after)
    return [anchor.scheduler_id for anchor in anchors if anchor is not None and anchor.scheduler_id]


def _to_cancel(state: State, live: list[Allocation]) -> list[Allocation]:
    """Standbys come first, because the end of what they wait for would start them."""
    at_limit = state.refusal is not None and state.refusal.refusal == "limit"
    covered = state.finished or state.paused or any(each.after and not each.condemned for each in live)
    doomed = [
        each
        for each in live
        if each.condemned and (covered or at_limit or not (each.after and each.condemned.replaced))
    ]
    return sorted(doomed, key=lambda each: not each.after)
