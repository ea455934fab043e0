"""Keeps one allocation waiting behind the lease holder's, so that the work outlives every runner."""

from walkaway.eventstore.fold.state import Allocation
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.fleet.budget import affordable, is_waiting_successor
from walkaway.submitter.planning.fleet.demand import Demand, groups_without_nodes
from walkaway.submitter.planning.fleet.lengths import least_time_s
from walkaway.submitter.planning.fleet.orders import Terms, knows_queue, may_order, request_allocations
from walkaway.submitter.planning.instructions import PollQueue
from walkaway.submitter.planning.round import Round


def uses_standby(turn: Round) -> bool:
    return turn.capabilities.has_standby and turn.state.settings.limits.chain is None


def promote_standbys(turn: Round) -> None:
    """One whose wait is over is an ordinary pending allocation."""
    live = turn.state.allocations
    for standby in turn.waiting_standbys():
        if not any(number in live for number in standby.after) and standby.number not in turn.memory.ended:
            turn.emit(ev.StandbyMoved(standby.number, ()))


def keep_standby(turn: Round, demands: dict[str, Demand], idle: set[int]) -> bool:
    """`idle` are the allocations about to be dismissed. Returns whether a standby is still lacking."""
    state, standby = turn.state, _only_standby(turn)
    live = [each for each in state.allocations.values() if each.scheduler_id and not each.after]
    live = [each for each in live if each.number not in turn.memory.ended and not each.condemned]
    staying = [each for each in live if not each.leaving and each.number not in idle]
    if state.closing:  # Our runner has left, but we stay in its allocation to run the hooks.
        staying = [each for each in live if turn.is_own(each)] or staying
    unserved = groups_without_nodes(demands)
    if standby is not None:
        return _update_standby(turn, standby, staying, demands[standby.intent.group], unserved)
    if not staying and not (unserved or state.closing):
        return not live and bool(state.allocations)
    if not live:
        return True
    anchor = _choose_anchor(turn, staying or live, None)
    name = unserved[0] if unserved and not staying else anchor.intent.group
    if not affordable(state, state.settings.groups[name]):
        return False
    if may_order(turn, standby=True):
        request_allocations(
            turn, name, 1, (anchor,), Terms(time_min_s=least_time_s(turn, name, demands[name]))
        )
    elif state.refusal_kind == "limit" and not turn.inputs.submitting:
        _free_a_place(turn, [each for each in staying if each.state == "pending" and each is not anchor])
    return True


def _only_standby(turn: Round) -> Allocation | None:
    """Cancel all waiting standbys but the best, and return that one."""
    # Waiting to give one up would leave the work uncovered, and a duplicate is harmless.
    doubted = [each for each in turn.waiting_standbys() if each.number in turn.memory.doubt_since_s]
    reason = f"its {turn.capabilities.submit_command} left no trace"
    turn.cancel_allocations([each for each in doubted if each.scheduler_id is None], reason)
    standbys = sorted(turn.waiting_standbys(), key=lambda each: (each.scheduler_id is None, each.number))
    if knows_queue(turn):  # Until then, the one that we would keep may have started and ended long ago.
        turn.cancel_allocations(standbys[1:], "there is another standby")
    return standbys[0] if standbys else None


def _update_standby(
    turn: Round, standby: Allocation, staying: list[Allocation], demand: Demand, unserved: list[str]
) -> bool:
    """Move it behind an allocation that stays, or give it up if its group has no work.

    Returns whether a standby is still lacking.
    """
    if staying:
        anchor = _choose_anchor(turn, staying, standby)
        if standby.after != (anchor.number,) and standby.scheduler_id:
            turn.emit(ev.StandbyMoved(standby.number, (anchor.number,)))
    elif not (demand.ready or demand.held or turn.state.closing) and _may_replace(turn, unserved):
        turn.cancel_allocations([standby], "the remaining work is not for its group", replaced=bool(unserved))
        return True
    return standby.scheduler_id is None


def _free_a_place(turn: Round, pending: list[Allocation]) -> None:
    if any(each.condemned for each in turn.state.allocations.values()):
        turn.instruct(PollQueue("a place under the submit limit is about to free"))
    else:
        turn.cancel_allocations(pending[-1:], "the standby needs its place under the submit limit")


def _may_replace(turn: Round, unserved: list[str]) -> bool:
    if unserved:
        return turn.inputs.may_submit and knows_queue(turn) and turn.state.refusal_kind != "passing"
    workers = (runner for runner in turn.state.runners.values() if runner.allocation is None)
    return any(worker.held and turn.is_serving(worker) for worker in workers)


def _choose_anchor(turn: Round, candidates: list[Allocation], standby: Allocation | None) -> Allocation:
    """The allocation for the standby to wait for: ours, or else one that works, or else the same as now.

    While successors wait, they are the first to carry on, so it follows the last of them.
    """
    if successors := [each for each in candidates if is_waiting_successor(each)]:
        return next((each for each in successors if standby and each.number in standby.after), successors[-1])

    def rank(each: Allocation) -> tuple[bool, bool, bool]:
        own = turn.is_own(each) and not turn.inputs.stepping_down
        return own, each.runners > 0, standby is not None and each.number in standby.after

    return max(candidates, key=rank)
