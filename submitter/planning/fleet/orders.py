"""Turns the need for allocations into intents, which are committed before the scheduler is called."""

from msgspec import Struct

from walkaway.eventstore.fold.state import Allocation, State
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import Order
from walkaway.submitter.planning import policy
from walkaway.submitter.planning.instructions import SubmitOrder
from walkaway.submitter.planning.round import Round


class Terms(Struct, frozen=True):
    """How an order differs from a plain one for the group's whole walltime."""

    time_s: float | None = None  # Less than the walltime.
    time_min_s: float | None = None
    ahead: bool = False  # All of its allocations are successors.
    successors: int = 0  # So many more follow the ordinary ones, in one throttled array.


PLAIN = Terms()


def is_standby_refused(state: State) -> bool:
    return state.refusal is not None and state.ended_allocations[state.refusal.number].intent.standby


def is_standby_unobtainable(state: State) -> bool:
    """Whether waiting would get us none: the refusal stands, and no place in the queue is about to free."""
    if not is_standby_refused(state) or state.refusal_kind == "passing":
        return False
    return not any(each.condemned and not each.runners for each in state.allocations.values())


def may_order(turn: Round, *, standby: bool = False) -> bool:
    """One batch of calls at a time, and after a refusal only with a growing pause."""
    state, inputs = turn.state, turn.inputs
    if not inputs.may_submit or inputs.submitting or turn.plan.has(SubmitOrder):
        return False
    if state.refusal is None or (standby and not is_standby_refused(state)):
        return True
    first_s = policy.BACKOFF_FIRST_S
    longest_s = max(policy.BACKOFF_QUEUE_POLLS_MAX * state.settings.timing.queue_poll_s, first_s)
    if inputs.stepping_down and inputs.own_runner:  # It has only seconds left in which to leave a successor.
        longest_s = 2 * first_s
    return abs(state.time - state.refused_time) >= min(first_s * 2 ** min(state.refusals - 1, 16), longest_s)


def knows_queue(turn: Round) -> bool:
    queue = turn.memory.queue
    return not turn.state.allocations or (queue is not None and queue.rows is not None)


def request_allocations(
    turn: Round, name: str, count: int, after: tuple[Allocation, ...] = (), terms: Terms = PLAIN
) -> None:
    """Order up to `count` allocations for a group, which start once those in `after` have ended."""
    if turn.memory.hit_submit_limit and not after:
        count = min(count, 1)
    as_array = count >= policy.ARRAY_MIN and turn.capabilities.has_arrays and not turn.state.no_arrays
    if as_array or terms.successors:
        _order(turn, name, min(count, policy.ARRAY_MAX), after, terms)
        return
    if turn.state.settings.limits.chain is None:
        count = min(count, policy.SINGLE_ORDERS_PER_ROUND)
    for _ in range(count):
        _order(turn, name, 1, after, terms)


def _order(turn: Round, name: str, count: int, after: tuple[Allocation, ...], terms: Terms) -> None:
    state, capabilities, features = turn.state, turn.capabilities, turn.inputs.features
    group, first = state.settings.groups[name], state.next_allocation
    throttle = count if terms.successors else 0
    for number in range(first, first + count + terms.successors):
        intent = ev.AllocationIntended(
            number,
            token=str(number),
            group=name,
            nodes=group.nodes_per_allocation if capabilities.has_queue else 1,
            walltime_s=(terms.time_s or group.walltime_s) if capabilities.has_walltime else None,
            standby=bool(after),
            after=tuple(each.number for each in after),
            features=features,
            ahead=terms.ahead or number >= first + count,
            time_min_s=terms.time_min_s,
            throttle=throttle,
        )
        turn.emit(intent)
    is_standby = bool(after) and state.settings.limits.chain is None
    order = Order(
        state.workflow,
        turn.inputs.output,
        first,
        token=str(first),
        group_name=name,
        group=group,
        count=count + terms.successors,
        after=tuple(each.scheduler_id for each in after if each.scheduler_id),
        exclude=state.avoided_hosts(),
        generation=1 if is_standby else 0,
        progress=state.progress,
        features=features,
        name=state.settings.name if "allocation_names" in state.features else "",
        throttle=throttle,
        time_s=terms.time_s,
        time_min_s=terms.time_min_s,
        cluster=state.settings.cluster,
    )
    turn.instruct(SubmitOrder(order))
