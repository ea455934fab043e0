"""Keeps one allocation waiting behind the lease holder's, so that the work outlives every runner."""

from walkaway.eventstore.fold.state import Allocation
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.fleet.budget import affordable
from walkaway.submitter.planning.fleet.demand import Demand
from walkaway.submitter.planning.fleet.orders import knows_queue, may_order, request_allocations
from walkaway.submitter.planning.round import Round


def promote_standbys(turn: Round) -> None:
    """One whose wait is over is an ordinary pending allocation."""
    live = turn.state.allocations
    for standby in turn.waiting_standbys():
        if not any(number in live for number in standby.after) and standby.number not in turn.memory.ended:
            turn.emit(ev.StandbyMoved(standby.number, ()))


def keep_standby(turn: Round, demands: dict[str, Demand], idle: set[int]) -> bool:
    """`idle` are the allocations about to be dismissed. Returns whether a standby is still lacking."""
    state = turn.state
    # Waiting to give one up would leave the work uncovered, and a duplicate is harmless.
    doubted = [each for each in turn.waiting_standbys() if each.number in turn.memory.doubt_since_s]
    turn.cancel_allocations(
        [each for each in doubted if each.scheduler_id is None], "its sbatch left no trace"
    )
    standbys = sorted(turn.waiting_standbys(), key=lambda each: (each.scheduler_id is None, each.number))
    turn.cancel_allocations(standbys[1:], "there is another standby")
    standby = standbys[0] if standbys else None
    live = [each for each in state.allocations.values() if each.scheduler_id and not each.after]
    live = [each for each in live if each.number not in turn.memory.ended and not each.condemned]
    staying = [each for each in live if not each.leaving and each.number not in idle]
    if state.closing:  # Our runner has left, but we stay in its allocation to run the hooks.
        staying = [each for each in live if each.scheduler_id == turn.facts.own_scheduler_id] or staying
    starved = [name for name, demand in demands.items() if demand.has_jobs_but_no_nodes]
    if standby is not None:
        demand = demands[standby.intent.group]
        if staying:
            anchor = _anchor(turn, staying, standby)
            if standby.after != (anchor.number,) and standby.scheduler_id:
                turn.emit(ev.StandbyMoved(standby.number, (anchor.number,)))
        elif not (demand.ready or demand.held or state.closing) and _may_replace(turn, starved):
            turn.cancel_allocations(
                [standby], "the remaining work is not for its group", replaced=bool(starved)
            )
            return True
        return standby.scheduler_id is None
    if not staying and not (starved or state.closing):
        return not live and bool(state.allocations)
    if not live:
        return True
    anchor = _anchor(turn, staying or live, None)
    name = anchor.intent.group if staying or not starved else starved[0]
    if not affordable(state, state.settings.groups[name]):
        return False
    if may_order(turn, standby=True):
        request_allocations(turn, name, 1, after=(anchor,))
    elif state.refusal is not None and state.refusal.refusal == "limit" and not turn.facts.submitting:
        freeing = any(each.condemned for each in state.allocations.values())
        turn.poll_queue_soon |= freeing
        spare = [each for each in staying if each.state == "pending" and each is not anchor and not freeing]
        turn.cancel_allocations(spare[-1:], "the standby needs its place under the submit limit")
    return True


def _may_replace(turn: Round, starved: list[str]) -> bool:
    if starved:
        refusal = turn.state.refusal
        return turn.facts.may_submit and knows_queue(turn) and not (refusal and refusal.refusal == "passing")
    workers = (runner for runner in turn.state.runners.values() if runner.allocation is None)
    return any(worker.held and turn.is_serving(worker) for worker in workers)


def _anchor(turn: Round, candidates: list[Allocation], standby: Allocation | None) -> Allocation:
    def rank(each: Allocation) -> tuple[bool, bool, bool]:
        own = each.scheduler_id == turn.facts.own_scheduler_id and not turn.facts.stepping_down
        return own, each.runners > 0, standby is not None and each.number in standby.after

    return max(candidates, key=rank)
