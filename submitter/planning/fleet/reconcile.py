"""Brings the record of allocations into line with what the scheduler has said."""

import re

from msgspec.structs import replace

from walkaway.eventstore.fold.state import ASSIGNED, RUNNING, Allocation, State
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import End, Order, QueueRow, Refusal, ended_row
from walkaway.schedulers.never_starts import believed, updated_sightings
from walkaway.submitter.planning.inputs import LeaseMemory, QueueSnapshot
from walkaway.submitter.planning.instructions import PollQueue, Stay
from walkaway.submitter.planning.placement.estimates import was_shortened_by_us
from walkaway.submitter.planning.policy import FORECAST_CHANGE_MIN_S, FORECAST_CHANGE_SHARE, GIVE_UP_MIN_S
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.settings import drain_margin_s

_ROUTINE_LINES = re.compile(
    r"^[\d :-]*(runner \S+: (joining|a step watches)|submitter: (taking|released|another)).*\n?", re.M
)


def record_submissions(turn: Round) -> None:
    state = turn.state
    for order, result in turn.inputs.submissions:
        for index in range(order.count):
            allocation = state.allocations.get(order.number + index)
            if allocation is None or allocation.scheduler_id is not None:
                continue  # Its runner, or the queue, told us first.
            if isinstance(result, Refusal):
                _record_refusal(turn, allocation, order, result)
            elif state.live_allocation(result[index]) is None:
                turn.emit(ev.AllocationQueued(allocation.number, result[index]))


def _record_refusal(turn: Round, allocation: Allocation, order: Order, refusal: Refusal) -> None:
    kind = refusal.kind
    if kind == "unknown":
        turn.memory.unanswered[allocation.number] = refusal.message
        return
    if kind == "permanent" and any(host not in turn.state.excluded for host in order.exclude):
        kind = "passing"  # Leaving out the suspects may be all that the scheduler cannot do.
        if turn.state.suspects:
            turn.emit(ev.SuspectsCleared())
    if kind == "permanent" and (order.time_min_s or order.throttle):
        kind = "passing"  # Some sites have a least walltime. A plain order will tell.
        turn.memory.plain_orders_only = True
    turn.memory.hit_submit_limit |= kind == "limit"
    turn.emit(ev.AllocationEnded(allocation.number, End.REFUSED, 0, False, refusal.message, kind))


def match_or_adopt(turn: Round, token: str, scheduler_id: str, *, waiting: bool) -> Allocation:
    """Tie an allocation that we have no id for to its intent, or adopt it if it has none.

    A token is either an allocation's number, or "s" and the id of the standby that queued this one.
    """
    state = turn.state
    if token.isdecimal():
        origin = state.allocations.get(int(token)) or state.ended_allocations.get(int(token))
        if origin is not None and origin.state == "intended":
            # The usual case: the order worked, and the queue or the runner told us first.
            turn.emit(ev.AllocationQueued(origin.number, scheduler_id))
            return origin
        # A duplicate, or one that we gave up on. It waits for what the original waited for.
        waits_for = origin.intent.after if origin else ()
    else:
        parent_id = token.removeprefix("s")
        origin = state.live_allocation(parent_id) or state.ended_allocation(parent_id)
        waits_for = (origin.number,) if origin else ()

    number, default = state.next_allocation, state.settings.groups["default"]
    like = ev.AllocationIntended(number, token, "default", default.nodes_per_allocation, default.walltime_s)
    still_live = tuple(each for each in waits_for if each in state.allocations)
    turn.emit(
        replace(
            origin.intent if origin else like,
            number=number,
            token=token,
            standby=bool(waits_for),
            after=still_live if waiting else (),
            adopted=True,
        )
    )
    turn.emit(ev.AllocationQueued(number, scheduler_id))
    return state.allocations[number]


def read_queue(turn: Round) -> None:
    state, memory, queue = turn.state, turn.memory, turn.inputs.queue
    if queue is None:
        return
    memory.queue = queue
    if queue.rows is None:
        return
    memory.output_tails.update(queue.output_tails)
    _match_new_rows(turn, queue.rows)
    memory.never_starting = updated_sightings(memory.never_starting, queue.rows, turn.now_s)
    rows = {row.scheduler_id: believed(row, memory.never_starting, queue.asked_s) for row in queue.rows}
    for allocation in list(state.allocations.values()):
        scheduler_id = allocation.scheduler_id
        if scheduler_id is None:
            _give_up_in_time(turn, allocation, queue)
        elif allocation.number in queue.queued or (scheduler_id in rows and not allocation.runners):
            _observe(turn, allocation, rows.get(scheduler_id) or ended_row(scheduler_id, End.ABSENT), queue)
    if turn.capabilities.sees_all_hosts:
        _check_runners(turn, rows, queue)


def _match_new_rows(turn: Round, rows: list[QueueRow]) -> None:
    state = turn.state
    known = {each.scheduler_id for each in state.allocations.values()}
    for row in sorted(rows, key=lambda row: (len(row.scheduler_id), row.scheduler_id)):
        # Without a queue, a released runner's process is still listed until its submitter has gone.
        lingers = not turn.capabilities.has_queue and state.ended_allocation(row.scheduler_id) is not None
        if row.scheduler_id in known or lingers or not row.token:
            continue  # One with no token is the user's own, which is never adopted or canceled.
        intent = state.allocations.get(int(row.token)) if row.token.isdecimal() else None
        if row.phase in ("pending", "running") or (intent is not None and intent.scheduler_id is None):
            match_or_adopt(turn, row.token, row.scheduler_id, waiting=row.phase == "pending")
            known.add(row.scheduler_id)


def _give_up_in_time(turn: Round, allocation: Allocation, queue: QueueSnapshot) -> None:
    """Give up an order that the queue has not shown. If it shows up later, it is adopted or dismissed."""
    if allocation.number not in queue.in_doubt:
        return
    since_s = turn.memory.doubt_since_s.setdefault(allocation.number, queue.asked_s)
    patience_s = max(GIVE_UP_MIN_S, turn.state.settings.timing.lease_s / 2)
    if queue.asked_s - since_s >= patience_s or not turn.capabilities.has_queue:
        # Orders that keep failing in unfamiliar words must end in a pause, not go on for ever.
        words = turn.memory.unanswered.pop(allocation.number, None)
        wasted = words is not None and allocation.number >= turn.state.first_allocation_after_waste
        turn.emit(ev.AllocationEnded(allocation.number, End.GIVEN_UP, 0, wasted, words or ""))


def _observe(turn: Round, allocation: Allocation, row: QueueRow, queue: QueueSnapshot) -> None:
    name = f"{turn.capabilities.job_noun} {row.scheduler_id}"
    if row.phase == "ended":
        turn.memory.ended[allocation.number] = row
        if row.end is End.CANCELED and allocation.after and not allocation.condemned and not row.elapsed_s:
            turn.pause(ev.STANDBY_CANCELED, f"The standby, {name}, was canceled while it waited.")
    elif row.phase == "pending" and allocation.state == "running":
        if allocation.number in queue.running:
            turn.memory.ended[allocation.number] = ended_row(row.scheduler_id, End.REQUEUED)
    elif row.phase in ("pending", "running"):
        reason = row.reason if row.phase == "pending" else ""
        granted_s = _granted_s(allocation, row)
        starts_in_s = None if allocation.after or row.phase == "running" else row.starts_in_s
        if (
            (allocation.state, allocation.reason) != (row.phase, reason)
            or granted_s not in (None, allocation.granted_s)
            or _is_new_forecast(turn.state, allocation, starts_in_s)
        ):
            turn.emit(ev.AllocationObserved(allocation.number, row.phase, reason, starts_in_s, granted_s))
        if row.never_starts and not allocation.condemned:
            detail = f"{name} will never start: {row.reason}."
            turn.cancel_allocations([allocation], detail, wasted=True)
            if not row.node_at_fault and not turn.state.count(ASSIGNED, RUNNING):
                turn.pause("never_starts", detail)


def _granted_s(allocation: Allocation, row: QueueRow) -> float | None:
    """The time limit of a running allocation, in whole minutes, if that is or was less than it asked for."""
    if row.phase != "running" or not row.left_s or row.elapsed_s is None:
        return None
    granted_s = 60.0 * round((row.elapsed_s + row.left_s) / 60)
    is_less = granted_s < (allocation.intent.walltime_s or 0.0) - 30
    return granted_s if granted_s and (is_less or allocation.granted_s) else None


def _is_new_forecast(state: State, allocation: Allocation, starts_in_s: float | None) -> bool:
    """A forecast moves a little with every look, which is not worth a commit."""
    if starts_in_s is None or allocation.expected_start_time is None:
        return starts_in_s is not None
    change_s = abs(state.time + starts_in_s - allocation.expected_start_time)
    return change_s > max(FORECAST_CHANGE_SHARE * starts_in_s, FORECAST_CHANGE_MIN_S)


def _check_runners(turn: Round, rows: dict[str, QueueRow], queue: QueueSnapshot) -> None:
    """What the queue says of each runner: that it is dead, suspended, or has another time limit."""
    state, memory = turn.state, turn.memory
    for runner in state.runners.values():
        if runner.id not in queue.runners or runner.joined.scheduler_id is None:
            continue
        row = rows.get(runner.joined.scheduler_id)
        if row is None:
            memory.dead.setdefault(runner.id, End.ABSENT)
        elif row.phase in ("ended", "pending"):
            memory.dead.setdefault(runner.id, row.end or End.REQUEUED)
        elif row.suspended:
            memory.heard_s[runner.id] = turn.now_s
        elif row.phase == "running" and row.left_s is not None and runner.slots and not runner.sealed:
            left_s = row.left_s - (turn.now_s - queue.asked_s)
            margin_s = drain_margin_s(row.left_s + (row.elapsed_s or 0))
            tolerance_s = max(margin_s / 4, 3 * state.settings.timing.poll_s)
            if abs((runner.drains_time or 0) + margin_s - state.time - left_s) > tolerance_s:
                turn.emit(ev.DeadlineMoved(runner.id, left_s))


def close_allocations(turn: Round) -> None:
    """Record an end only after its runners' seals, which prove that we have read all their results."""
    state, memory = turn.state, turn.memory
    with_open_runners = {runner.allocation for runner in state.open_runners()} if memory.ended else set()
    for number, row in list(memory.ended.items()):
        if number not in with_open_runners:
            del memory.ended[number]
            if number in state.allocations:
                end_allocation(turn, state.allocations[number], row)
        elif not turn.capabilities.sees_all_hosts:
            del memory.ended[number]  # Its runner may be alive on a host that the queue does not show.
    in_doubt = [each for each in state.allocations.values() if each.scheduler_id is None]
    if in_doubt and not turn.inputs.submitting:
        turn.instruct(PollQueue("an order got no answer"))
    if not all(each.condemned for each in in_doubt):
        turn.instruct(Stay("an order has no id yet"))
    if turn.inputs.own_runner is None and awaited_verdicts(state, memory):
        # If a user's command left now, nobody would be there to pause the workflow and say so.
        turn.instruct(Stay("the only allocations may never start"))
        turn.instruct(PollQueue("a reason not to start may have passed"))


def awaited_verdicts(state: State, memory: LeaseMemory) -> list[Allocation]:
    """The allocations that may never start, if all the work rests on them."""
    wanted = [each for each in state.allocations.values() if not each.condemned]
    doubted = [each for each in wanted if each.scheduler_id in memory.never_starting]
    if state.runners or any(not each.after and each not in doubted for each in wanted):
        return []
    return doubted


def end_allocation(turn: Round, allocation: Allocation, row: QueueRow) -> None:
    wasted = _was_wasted(turn.state, allocation, row)
    detail = ""
    if wasted:
        detail = _failure_detail(allocation, row, turn.memory.output_tails.pop(row.scheduler_id, ""))
    seconds = _seconds_used(turn.state, allocation, row)
    turn.emit(ev.AllocationEnded(allocation.number, row.state, seconds, wasted, detail))


def _was_wasted(state: State, allocation: Allocation, row: QueueRow) -> bool:
    """Whether this end counts toward the few in a row that pause the workflow with `no_progress`."""
    if allocation.produced_a_result or allocation.dismissed_by_us or not state.unfinished:
        return False
    if allocation.preempted:
        return False
    if row.end is End.ABSENT and allocation.signalled:
        return False  # Probably preempted, so long ago that the scheduler has forgotten.
    if allocation.started_a_job and (allocation.started_time or 0) < state.last_waste_time:
        return False  # It ran beside the last wasted one. One outage counts once.
    if allocation.started_a_job and allocation.spare_s == 0 and was_shortened_by_us(state, allocation):
        return False  # The jobs that it cut off now ask for the whole walltime.
    if allocation.condemned:
        return allocation.condemned.wasted  # We decided that when we canceled it.
    return row.end not in (End.PREEMPTED, End.REQUEUED, End.CANCELED)


def _failure_detail(allocation: Allocation, row: QueueRow, output: str) -> str:
    if allocation.exit_detail:
        return allocation.exit_detail
    if allocation.condemned:
        return allocation.condemned.reason
    when = "while it ran jobs" if allocation.started_a_job else "before it ran a job"
    return f"Its runner died {when} ({row.state}). {_ROUTINE_LINES.sub('', output).strip()}".strip()


def _seconds_used(state: State, allocation: Allocation, row: QueueRow) -> float:
    """Where the scheduler no longer says, this errs on the high side, because a limit rests on it."""
    if row.elapsed_s is not None or allocation.started_time is None:
        return row.elapsed_s or 0.0
    if allocation.intent.walltime_s is None:
        return max(state.time - allocation.started_time, 0.0)
    spare_s = allocation.spare_s if allocation.departed >= allocation.intent.nodes else None
    return max(allocation.intent.walltime_s - (spare_s or 0.0), 0.0)
