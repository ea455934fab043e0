"""Turns a wish for allocations into intents, which are committed before sbatch is called."""

from walkaway.eventstore.fold.state import Allocation, State
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import Order
from walkaway.submitter.planning.round import Round

ARRAY_MIN = 3
ARRAY_MAX = 1000  # Slurm's default MaxArraySize is 1001.
SINGLES_PER_ROUND = 10
BACKOFF_FIRST_S = 2.0
BACKOFF_QUEUE_POLLS_MAX = 5


def is_standby_refused(state: State) -> bool:
    return state.refusal is not None and state.ended_allocations[state.refusal.number].intent.standby


def is_standby_unobtainable(state: State) -> bool:
    """Whether waiting would get us none: the refusal stands, and no place in the queue is about to free."""
    if not is_standby_refused(state) or (state.refusal and state.refusal.refusal == "passing"):
        return False
    return not any(each.condemned and not each.runners for each in state.allocations.values())


def may_order(turn: Round, *, standby: bool = False) -> bool:
    """One batch of calls at a time, and after a refusal only with a growing pause."""
    state, facts = turn.state, turn.facts
    if not facts.may_submit or facts.submitting or turn.orders:
        return False
    if state.refusal is None or (standby and not is_standby_refused(state)):
        return True
    longest_s = max(BACKOFF_QUEUE_POLLS_MAX * state.settings.timing.queue_poll_s, BACKOFF_FIRST_S)
    if facts.stepping_down and facts.own_runner:  # It has only seconds left in which to leave a successor.
        longest_s = 2 * BACKOFF_FIRST_S
    pause_s = min(BACKOFF_FIRST_S * 2 ** min(state.refusals - 1, 16), longest_s)
    return abs(state.time - state.refused_time) >= pause_s


def knows_queue(turn: Round) -> bool:
    view = turn.memory.view
    return not turn.state.allocations or (view is not None and view.rows is not None)


def request_allocations(turn: Round, name: str, count: int, after: tuple[Allocation, ...] = ()) -> None:
    state = turn.state
    group = state.settings.groups[name]
    if turn.memory.hit_submit_limit and not after:
        count = min(count, 1)
    as_array = count >= ARRAY_MIN and not state.no_arrays
    chained = state.settings.limits.chain is not None
    sizes = (
        [min(count, ARRAY_MAX)] if as_array else [1] * (count if chained else min(count, SINGLES_PER_ROUND))
    )
    numbers_after = tuple(each.number for each in after)
    walltime_s = None if state.local else group.walltime_s
    nodes = 1 if state.local else group.nodes_per_allocation
    for size in sizes:
        first = state.next_allocation
        for number in range(first, first + size):
            turn.emit(
                ev.AllocationIntended(
                    number,
                    str(number),
                    name,
                    nodes,
                    walltime_s,
                    bool(after),
                    numbers_after,
                    features=turn.facts.features,
                )
            )
        turn.orders.append(
            Order(
                state.workflow,
                turn.facts.output,
                first,
                str(first),
                name,
                group,
                count=size,
                after=tuple(each.scheduler_id for each in after if each.scheduler_id),
                exclude=state.avoided_hosts(),
                generation=1 if after and not chained else 0,
                progress=state.progress,
                local=state.local,
                features=turn.facts.features,
            )
        )
