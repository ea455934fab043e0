"""How long the scheduler's queue keeps an allocation waiting."""

from itertools import chain, islice

from walkaway.eventstore.fold.state import Allocation, State
from walkaway.submitter.planning import policy


def expected_wait_s(state: State, name: str) -> float:
    """For an order of this group that is placed now.

    It is the shortest of the latest waits, because a successor that starts late costs nothing and one that
    starts early is lost. Until an allocation has started, the scheduler's forecasts stand in for them.
    """
    lately_ended = islice(reversed(state.ended_allocations.values()), policy.ENDED_ALLOCATIONS_SEARCHED)
    started: list[tuple[float, float, int]] = []
    pending: list[tuple[float, Allocation]] = []
    for each in chain(state.allocations.values(), lately_ended):
        if each.intent.group != name or each.queued_time is None or not _waits_for_the_queue_alone(each):
            continue
        if each.started_time is not None:
            started.append((each.started_time, each.started_time - each.queued_time, each.number))
        elif each.state == "pending" and not each.condemned:
            pending.append((each.queued_time, each))
    latest = sorted(started)[-policy.WAITS_REMEMBERED :]
    if latest:
        # One that a later order has overtaken says nothing about the next order.
        newest = max(number for _, _, number in latest)
        so_far_s = [state.time - queued_time for queued_time, each in pending if each.number > newest]
        return max(min(wait_s for _, wait_s, _ in latest), *so_far_s, 0.0)
    forecasts_s = [
        each.expected_start_time - queued_time for queued_time, each in pending if each.expected_start_time
    ]
    forecast_s = min(forecasts_s, default=state.settings.groups[name].expected_wait_s or 0.0)
    return max([forecast_s, *(state.time - queued_time for queued_time, _ in pending)])


def is_long_wait(state: State, name: str, wait_s: float) -> bool:
    """Whether waiting that long again for each generation of allocations would hold the work up."""
    walltime_s = state.settings.groups[name].walltime_s
    least_s, most_s = policy.LONG_WAIT_RANGE_S
    return walltime_s is not None and wait_s >= min(max(walltime_s / 10, least_s), most_s)


def _waits_for_the_queue_alone(allocation: Allocation) -> bool:
    intent = allocation.intent
    return not (intent.standby or intent.adopted or (intent.ahead and intent.throttle))
