"""Brings the record of allocations into line with what sbatch and squeue have said."""

import re

from walkaway.eventstore.fold.state import ASSIGNED, RUNNING, Allocation, State
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import QueueRow, Refusal
from walkaway.submitter.planning.round import QueueSnapshot, Round
from walkaway.workflow.model.settings import drain_margin_s

GIVE_UP_MIN_S = 30.0
# Ends that say nothing against the workflow.
_BLAMELESS_ENDS = ("PREEMPTED", "REQUEUED", "CANCELLED")
_ROUTINE_LINES = re.compile(r"^[\d :-]*(runner \S+: joining|submitter: (taking|released|another)).*\n?", re.M)


def record_submissions(turn: Round) -> None:
    for order, result in turn.facts.submissions:
        for index in range(order.count):
            allocation = turn.state.allocations.get(order.number + index)
            if allocation is None or allocation.scheduler_id is not None:
                continue  # Its runner, or the queue, told us first.
            if not isinstance(result, Refusal):
                if find_allocation(turn.state, result[index]) is None:
                    turn.emit(ev.AllocationQueued(allocation.number, result[index]))
            elif result.kind == "unknown":
                turn.memory.unanswered[allocation.number] = result.message
            else:
                kind = result.kind
                if kind == "permanent" and any(host not in turn.state.excluded for host in order.exclude):
                    kind = "passing"  # Leaving out the suspects may be all that Slurm cannot do.
                    if turn.state.suspects:
                        turn.emit(ev.SuspectsCleared())
                turn.memory.hit_submit_limit |= kind == "limit"
                turn.emit(ev.AllocationEnded(allocation.number, "REFUSED", 0, False, result.message, kind))


def find_allocation(state: State, scheduler_id: str | None, *, ended: bool = False) -> Allocation | None:
    if ended:
        return state.ended_allocations.get(state.ended_by_id.get(scheduler_id or "", 0))
    return next(
        (each for each in reversed(state.allocations.values()) if each.scheduler_id == scheduler_id), None
    )


def match_or_adopt(turn: Round, token: str, scheduler_id: str, *, waiting: bool) -> Allocation:
    """The record of an allocation that exists but whose id we lack: its intent, or else a new one."""
    state = turn.state
    if token.isdecimal():
        origin = state.allocations.get(int(token)) or state.ended_allocations.get(int(token))
    else:
        origin = find_allocation(state, token[1:]) or find_allocation(state, token[1:], ended=True)
    if origin is not None and token.isdecimal() and origin.state == "intended":
        number = origin.number
    else:
        number = state.next_allocation
        name = origin.intent.group if origin else "default"
        group = state.settings.groups[name]
        size = (
            (origin.intent.nodes, origin.intent.walltime_s)
            if origin
            else (group.nodes_per_allocation, group.walltime_s)
        )
        behind = () if origin is None else origin.intent.after if token.isdecimal() else (origin.number,)
        after = tuple(each for each in behind if waiting and each in state.allocations)
        features = origin.intent.features if origin else ()
        turn.emit(ev.AllocationIntended(number, token, name, *size, bool(behind), after, True, features))
    turn.emit(ev.AllocationQueued(number, scheduler_id))
    return state.allocations[number]


def read_queue(turn: Round, view: QueueSnapshot) -> None:
    if view.rows is None:
        return
    state, memory = turn.state, turn.memory
    memory.output_tails.update(view.output_tails)
    rows = {row.scheduler_id: row for row in view.rows}
    known = {each.scheduler_id for each in state.allocations.values()}
    if state.local:  # A released runner's process lingers until its submitter has gone.
        known |= rows.keys() & state.ended_by_id.keys()
    for row in sorted(view.rows, key=lambda row: (len(row.scheduler_id), row.scheduler_id)):
        intent = state.allocations.get(int(row.token)) if row.token.isdecimal() else None
        awaited = intent is not None and intent.scheduler_id is None
        if row.scheduler_id not in known and (awaited or row.phase in ("pending", "running")):
            match_or_adopt(turn, row.token, row.scheduler_id, waiting=row.phase == "pending")
            known.add(row.scheduler_id)
    for allocation in list(state.allocations.values()):
        if allocation.scheduler_id is None:
            _give_up_in_time(turn, allocation, view)
        elif allocation.number in view.queued or (allocation.scheduler_id in rows and not allocation.runners):
            absent = QueueRow(allocation.scheduler_id, allocation.intent.token, "ended", "ABSENT")
            _observe(turn, allocation, rows.get(allocation.scheduler_id, absent), view)
    if not state.local:
        _check_runners(turn, rows, view)


def _give_up_in_time(turn: Round, allocation: Allocation, view: QueueSnapshot) -> None:
    """No look-up proves that sbatch failed. If it shows up after all, it is adopted or sent home."""
    if allocation.number in view.in_doubt:
        since_s = turn.memory.doubt_since_s.setdefault(allocation.number, view.asked_s)
        patience_s = 0 if turn.state.local else max(GIVE_UP_MIN_S, turn.state.settings.timing.lease_s / 2)
        if view.asked_s - since_s >= patience_s:
            # An sbatch that keeps failing in unfamiliar words must end in a pause, not go on for ever.
            words = turn.memory.unanswered.pop(allocation.number, None)
            wasted = words is not None and allocation.number >= turn.state.first_allocation_after_waste
            turn.emit(ev.AllocationEnded(allocation.number, "GIVEN_UP", 0, wasted, words or ""))


def _observe(turn: Round, allocation: Allocation, row: QueueRow, view: QueueSnapshot) -> None:
    if row.phase == "ended":
        turn.memory.ended[allocation.number] = row
        if row.state == "CANCELLED" and allocation.after and not allocation.condemned and not row.elapsed_s:
            turn.pause("scancel", f"The standby, Slurm job {row.scheduler_id}, was canceled while it waited.")
    elif row.phase == "pending" and allocation.state == "running":
        if allocation.number in view.running:
            turn.memory.ended[allocation.number] = QueueRow(row.scheduler_id, row.token, "ended", "REQUEUED")
    elif row.phase in ("pending", "running"):
        reason = row.reason if row.phase == "pending" else ""
        if (allocation.state, allocation.reason) != (row.phase, reason):
            turn.emit(ev.AllocationObserved(allocation.number, row.phase, reason))
        if row.never_starts and not allocation.condemned:
            detail = f"Slurm job {row.scheduler_id} will never start: {row.reason}."
            turn.cancel_allocations([allocation], detail, wasted=True)
            if "launch failed" not in row.reason and not turn.state.count(ASSIGNED, RUNNING):
                turn.pause("never_starts", detail)


def _check_runners(turn: Round, rows: dict[str, QueueRow], view: QueueSnapshot) -> None:
    state, memory = turn.state, turn.memory
    for runner in state.runners.values():
        if runner.id not in view.runners or runner.joined.token is None:
            continue
        row = rows.get(runner.joined.scheduler_id or "")
        if row is None or row.phase in ("ended", "pending"):
            evidence = "ABSENT" if row is None else row.state if row.phase == "ended" else "REQUEUED"
            memory.dead.setdefault(runner.id, evidence)
        elif row.state == "SUSPENDED":
            memory.heard_s[runner.id] = turn.facts.healthy_clock_s
        elif row.phase == "running" and row.left_s is not None and runner.slots and not runner.sealed:
            left_s = row.left_s - (turn.facts.healthy_clock_s - view.asked_s)
            margin_s = drain_margin_s(row.left_s + (row.elapsed_s or 0))
            tolerance_s = max(margin_s / 4, 3 * state.settings.timing.poll_s)
            if abs((runner.drains_time or 0) + margin_s - state.time - left_s) > tolerance_s:
                turn.emit(ev.DeadlineMoved(runner.id, left_s))


def close_allocations(turn: Round) -> None:
    """Record an end only after its runners' seals, which prove that we have read all their results."""
    state, memory = turn.state, turn.memory
    if not memory.ended:
        return
    busy = {runner.allocation for runner in state.open_runners()}
    for number, row in list(memory.ended.items()):
        if number in busy and not state.local:
            continue
        del memory.ended[number]
        if number in state.allocations and number not in busy:
            end_allocation(turn, state.allocations[number], row)


def end_allocation(turn: Round, allocation: Allocation, row: QueueRow) -> None:
    state = turn.state
    counts = allocation.condemned.wasted if allocation.condemned else row.state not in _BLAMELESS_ENDS
    # After a long wait in the queue, Slurm has forgotten that the last allocation was preempted.
    counts = counts and not (row.state == "ABSENT" and allocation.signalled)
    # Allocations that were cut off side by side are one setback, not a row of them.
    new_setback = not allocation.started_a_job or (allocation.started_time or 0) >= state.last_waste_time
    wasted = (
        counts
        and new_setback
        and not (allocation.produced_a_result or allocation.dismissed_by_us)
        and state.unfinished > 0
    )
    detail = (
        _failure_detail(allocation, row, turn.memory.output_tails.pop(row.scheduler_id, "")) if wasted else ""
    )
    seconds = _seconds_used(state, allocation, row)
    turn.emit(ev.AllocationEnded(allocation.number, row.state, seconds, wasted, detail))


def _failure_detail(allocation: Allocation, row: QueueRow, output: str) -> str:
    if allocation.exit_detail or allocation.condemned:
        return allocation.exit_detail or (allocation.condemned.reason if allocation.condemned else "")
    when = "while it ran jobs" if allocation.started_a_job else "before it ran a job"
    return f"Its runner died {when} ({row.state}). {_ROUTINE_LINES.sub('', output).strip()}".strip()


def _seconds_used(state: State, allocation: Allocation, row: QueueRow) -> float:
    """Where Slurm no longer says, this errs on the high side, because a limit rests on it."""
    if row.elapsed_s is not None or allocation.started_time is None:
        return row.elapsed_s or 0.0
    if allocation.intent.walltime_s is None:
        return max(state.time - allocation.started_time, 0.0)
    spare_s = allocation.spare_s if allocation.departed >= allocation.intent.nodes else None
    return max(allocation.intent.walltime_s - (spare_s or 0.0), 0.0)
