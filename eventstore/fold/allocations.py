"""The fold of the submitter's decisions about runners and allocations."""

from msgspec import structs

from walkaway.eventstore.fold.state import (
    SUCCEEDED,
    Allocation,
    State,
    Suspect,
)
from walkaway.eventstore.fold.transitions import rule, runner_named
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.errors import IllegalEventError

SUSPECTS_MAX = 32


def _allocation(state: State, number: int) -> Allocation:
    if number not in state.allocations:
        raise IllegalEventError(f"allocation {number} is unknown or has ended")
    return state.allocations[number]


@rule
def _admit(state: State, event: ev.Admitted) -> None:
    runner = runner_named(state, event.runner)
    if event.allocation is not None and runner.allocation is None:
        allocation = _allocation(state, event.allocation)
        allocation.runners += 1
        allocation.restarts = runner.joined.restarts
        runner.allocation = event.allocation
    runner.slots, runner.groups = event.slots, tuple(event.groups)
    if runner.joined.group is not None:
        state.shapes[runner.joined.group] = structs.replace(runner.joined.node, cpus=event.slots)


@rule
def _dismiss(state: State, event: ev.Dismissed) -> None:
    runner = runner_named(state, event.runner)
    runner.dismissed = event
    if runner.allocation in state.allocations and not event.misfit:
        state.allocations[runner.allocation].dismissed_by_us = True


@rule
def _move_deadline(state: State, event: ev.DeadlineMoved) -> None:
    runner_named(state, event.runner)  # Its next commit reports the new time.


@rule
def _suspect(state: State, event: ev.Suspected) -> None:
    runner = runner_named(state, event.runner)
    host = runner.joined.process.host
    state.suspects[runner.id] = Suspect(host, list(runner.quick_failures), state.counts[SUCCEEDED])
    if len(state.suspects) > SUSPECTS_MAX:
        del state.suspects[next(iter(state.suspects))]


@rule
def _clear_suspects(state: State, event: ev.SuspectsCleared) -> None:
    state.suspects = {}
    state.jobs_fail_everywhere = True
    for runner in state.runners.values():
        runner.quick_failures = []


@rule
def _exclude(state: State, event: ev.HostExcluded) -> None:
    if state.suspects.pop(event.runner, None) is None:
        raise IllegalEventError(f"runner {event.runner} is not suspected")
    for past in state.failure_history.values():
        past.failures -= past.failure_hosts.count(event.host)
        past.failure_hosts = [host for host in past.failure_hosts if host != event.host]
    if event.host not in state.excluded:
        state.excluded.append(event.host)


@rule
def _intend(state: State, event: ev.AllocationIntended) -> None:
    if event.number != state.next_allocation:
        raise IllegalEventError(f"allocation {event.number} is not the next")
    state.allocations[event.number] = Allocation(event, event.after)


@rule
def _queue(state: State, event: ev.AllocationQueued) -> None:
    allocation = _allocation(state, event.number)
    allocation.scheduler_id, allocation.state = event.scheduler_id, "pending"
    allocation.queued_time = state.time
    if not allocation.intent.adopted:
        state.refusal, state.refusals = None, 0


@rule
def _observe(state: State, event: ev.AllocationObserved) -> None:
    allocation = _allocation(state, event.number)
    allocation.state, allocation.reason = event.state, event.reason
    allocation.expected_start_time = None if event.starts_in_s is None else state.time + event.starts_in_s
    allocation.granted_s = event.granted_s or allocation.granted_s
    if event.state == "running":
        allocation.after = ()
        allocation.started_time = allocation.started_time or state.time


@rule
def _move_standby(state: State, event: ev.StandbyMoved) -> None:
    _allocation(state, event.number).after = event.after


@rule
def _condemn(state: State, event: ev.Condemned) -> None:
    for number in event.numbers:
        _allocation(state, number).condemned = event


@rule
def _end_allocation(state: State, event: ev.AllocationEnded) -> None:
    allocation = state.ended_allocations[event.number] = _allocation(state, event.number)
    del state.allocations[event.number]
    allocation.state, allocation.ended = "ended", event
    if allocation.scheduler_id is not None:
        state.ended_by_id[allocation.scheduler_id] = event.number
    state.spent_node_s += event.seconds * allocation.intent.nodes
    if event.wasted:
        state.wasted_in_a_row += 1
        state.last_waste_time = allocation.heard_time
        state.first_allocation_after_waste, state.last_waste_detail = state.next_allocation, event.detail
    if event.refusal == "arrays":
        state.no_arrays = True
    elif event.refusal is not None:
        # The tasks of a refused array are one refusal.
        state.refusals += state.refusal is None or state.refused_time != state.time
        state.refusal, state.refused_time = event, state.time
    elif allocation.scheduler_id and state.refusal is not None and state.refusal.refusal == "limit":
        state.refusal = None  # Its place under the submit limit is free.
