"""Runners' comings and goings: admission, death, silence, and the release of their jobs."""

from typing import Literal

from walkaway.common.ranges import to_ranges
from walkaway.eventstore.fold.state import Allocation, RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import PROCESS_GONE, End, ended_row
from walkaway.submitter.planning.fleet.budget import is_over_budget, is_over_node_limit, waiting_successors
from walkaway.submitter.planning.fleet.reconcile import end_allocation, match_or_adopt
from walkaway.submitter.planning.fleet.successors import may_wait_for_a_place
from walkaway.submitter.planning.instructions import PollQueue, SealRunner, Stay
from walkaway.submitter.planning.policy import CLOCK_SKEW_MAX_S, SILENT_END_LEASES
from walkaway.submitter.planning.round import Round


def register_runners(turn: Round) -> None:
    """Note who has been heard from, and tie each new runner to its allocation before the queue is read."""
    memory = turn.memory
    memory.heard_s.update(dict.fromkeys(turn.inputs.runners_with_new_commits, turn.now_s))
    for runner in list(turn.state.runners.values()):
        memory.heard_s.setdefault(runner.id, turn.now_s)
        token, scheduler_id = runner.joined.token, runner.joined.scheduler_id
        if token and scheduler_id and not runner.slots and runner.id not in memory.registered:
            memory.registered.add(runner.id)
            _register(turn, runner.joined, token, scheduler_id)


def _register(turn: Round, joined: ev.Joined, token: str, scheduler_id: str) -> None:
    state = turn.state
    allocation = state.live_allocation(scheduler_id)
    if allocation is not None and allocation.runners and joined.restarts > allocation.restarts:
        for earlier in state.runners.values():
            if earlier.allocation == allocation.number:
                turn.memory.dead.setdefault(earlier.id, End.REQUEUED)
        end_allocation(turn, allocation, ended_row(scheduler_id, End.REQUEUED))
        allocation = None
    if allocation is None:
        ended = state.ended_allocation(scheduler_id)
        if ended is not None and joined.restarts <= ended.restarts:
            return
        allocation = match_or_adopt(turn, token, scheduler_id, waiting=False)
    if allocation.state != "running":
        turn.emit(ev.AllocationObserved(allocation.number, "running"))
    successor = joined.successor
    if successor and not (state.live_allocation(successor) or state.ended_allocation(successor)):
        match_or_adopt(turn, f"s{scheduler_id}", successor, waiting=True)


def admit_runners(turn: Round) -> None:
    state = turn.state
    for runner in state.open_runners():
        if runner.dismissed or runner.id in turn.memory.dead:
            continue
        if runner.slots or runner.joined.token is None:  # It is admitted already, or is a user's worker.
            _admit(turn, runner, None)
            continue
        allocation = state.live_allocation(runner.joined.scheduler_id)
        if allocation is None or (runner.joined.restarts < allocation.restarts and not allocation.condemned):
            turn.emit(ev.Dismissed(runner.id, "sent_home", "Its allocation is not wanted: it has ended."))
        elif not allocation.condemned and _check_limits(turn, runner, allocation):
            _admit(turn, runner, allocation.number)
        elif allocation.condemned:
            reason = allocation.condemned.reason
            turn.emit(ev.Dismissed(runner.id, "sent_home", f"Its allocation is not wanted: {reason}."))


def _admit(turn: Round, runner: RunnerState, allocation: int | None) -> None:
    """It is admitted again whenever `set` or `add` has changed its slots or its groups."""
    name, groups = runner.joined.group, turn.state.settings.groups
    served = dict(groups) if name is None else {name: groups[name]}
    slots = runner.joined.slots or groups[name or "default"].slots or runner.joined.node.cpus
    if (slots, tuple(served)) != (runner.slots, runner.groups):
        turn.emit(ev.Admitted(runner.id, slots, served, allocation))


def _check_limits(turn: Round, runner: RunnerState, allocation: Allocation) -> bool:
    """Whether it may work. A standby, successor or duplicate starts unasked, and is canceled if not."""
    state = turn.state
    if allocation.runners:
        return True
    working = [each for each in state.allocations.values() if each.runners > each.departed]
    if turn.capabilities.has_queue:
        too_many = is_over_node_limit(state, allocation, working)
    else:
        heard = {each.allocation for each in state.open_runners() if not turn.is_quiet(each)}
        in_the_way = [each for each in working if each.number in heard]
        if in_the_way and all(each.dismissed_by_us for each in in_the_way):
            return False
        too_many = bool(in_the_way)
    if not too_many and not (turn.capabilities.has_walltime and is_over_budget(state, allocation)):
        return True
    if too_many and may_wait_for_a_place(turn, allocation, working):
        return False
    queue = turn.memory.queue
    if queue is None or queue.rows is None or runner.id not in queue.runners or turn.memory.ended:
        turn.instruct(PollQueue("the allocations in a new runner's way may have ended"))
    else:
        unwanted = [allocation]
        if allocation.intent.throttle:  # The rest of its array would start one by one, to the same end.
            group = allocation.intent.group
            unwanted += [
                each
                for each in waiting_successors(state)
                if each.intent.throttle and each.intent.group == group
            ]
        turn.cancel_allocations(unwanted, f"it is over {'max_nodes' if too_many else 'max_node_hours'}")
    return False


def watch_runners(turn: Round) -> None:
    memory = turn.memory
    for name in turn.inputs.ended_processes:
        memory.dead.setdefault(name, PROCESS_GONE)
    for runner in list(turn.state.runners.values()):
        if runner.sealed is not None:
            if not _may_still_run_jobs(turn, runner, runner.sealed):
                _release(turn, runner, runner.sealed)
        elif runner.id in memory.dead:
            turn.instruct(SealRunner(runner.id, ev.Sealed(False, "dead", memory.dead[runner.id])))
            turn.instruct(Stay("a dead runner's jobs are not free yet"))
        elif turn.is_quiet(runner):
            _watch_quiet_runner(turn, runner)
        else:
            memory.queue_polled_for.discard(runner.id)
            if runner.control_position < memory.acquired_at and _is_doubtful_cover(turn, runner):
                turn.instruct(Stay("the only runner has not been heard from since the takeover"))


def _watch_quiet_runner(turn: Round, runner: RunnerState) -> None:
    state, silence_s = turn.state, turn.state.settings.timing.silence_s
    if runner.id not in turn.memory.queue_polled_for:
        turn.memory.queue_polled_for.add(runner.id)
        turn.instruct(PollQueue("a runner has fallen quiet"))
    if _is_doubtful_cover(turn, runner):
        turn.instruct(Stay("the only runner is quiet"))
    nothing_to_lose = not runner.held and (state.closing or state.paused or not runner.slots)
    # Short-lived submitters never watch for long enough, so a far older last commit counts too.
    long_gone = state.time - runner.heard_time > silence_s + CLOCK_SKEW_MAX_S
    if nothing_to_lose or long_gone or turn.silent_s(runner) > silence_s:
        seal = ev.Sealed(False, "silent", f"no word for {turn.silent_s(runner):.0f} s")
        turn.instruct(SealRunner(runner.id, seal))


def _is_doubtful_cover(turn: Round, runner: RunnerState) -> bool:
    """Whether the work rests on this runner alone, and the queue would not show that it has died."""
    if runner.joined.token is not None:
        rows = (turn.memory.queue.rows if turn.memory.queue else None) or ()
        listed = (row.scheduler_id == runner.joined.scheduler_id for row in rows)
        if turn.capabilities.sees_all_hosts or any(listed):
            return False
    others = (each for each in turn.state.allocations.values() if each.number != runner.allocation)
    return not any(each.scheduler_id and not each.leaving for each in others)


def _may_still_run_jobs(turn: Round, runner: RunnerState, seal: ev.Sealed) -> bool:
    """A silent runner may be alive. Its allocation is canceled, and its jobs wait a while for that to end."""
    allocation = turn.state.allocations.get(runner.allocation or 0)
    if seal.reason != "silent" or allocation is None:
        return False
    turn.cancel_allocations([allocation], f"its runner {runner.id} fell silent", wasted=True)
    waited_s = turn.now_s - turn.memory.sealed_since_s.setdefault(runner.id, turn.now_s)
    patience_s = SILENT_END_LEASES * turn.state.settings.timing.lease_s
    if not runner.held or waited_s > patience_s or runner.id in turn.memory.dead:
        return False
    turn.instruct(PollQueue("a silent runner's allocation is to end"))
    if not turn.capabilities.has_standby:
        turn.instruct(Stay("nothing else would release a silent runner's jobs"))
    return True


def _release(turn: Round, runner: RunnerState, seal: ev.Sealed) -> None:
    state = turn.state
    allocation = state.allocations.get(runner.allocation or 0)
    setup_failed = seal.reason == "setup_failed" and allocation is not None
    if setup_failed and turn.capabilities.excludes_hosts and runner.host not in state.avoided_hosts():
        turn.emit(ev.Suspected(runner.id))  # The node is now idle, so the scheduler would grant it again.
    lost = to_ranges(runner.running)
    returned = to_ranges(job for job in runner.held if job not in runner.running)
    turn.emit(ev.Released(runner.id, lost, returned, _kind_of_death(runner, seal)))
    turn.memory.forget(runner.id)
    if allocation is None or turn.capabilities.has_queue:
        return
    # Here the allocation is the runner's process, so there is no queue to wait for.
    if seal.reason == "terminated":
        end_allocation(turn, allocation, ended_row(allocation.scheduler_id or "", End.CANCELED))
        turn.pause("signal", "The runner was told to stop.")
    else:
        end = End.COMPLETED if seal.by_runner else End.FAILED
        end_allocation(turn, allocation, ended_row(allocation.scheduler_id or "", end))


def _kind_of_death(
    runner: RunnerState, seal: ev.Sealed
) -> Literal["explained", "unexplained", "out_of_memory"]:
    """The detail of a seal that a submitter wrote is the End of the allocation, if the queue told of it."""
    if seal.by_runner or seal.detail in (
        End.TIMEOUT,
        End.DEADLINE,
        End.PREEMPTED,
        End.REQUEUED,
        End.CANCELED,
    ):
        return "explained"
    if seal.detail in (End.ABSENT, PROCESS_GONE) and runner.leaving:
        return "explained"  # The scheduler has forgotten why, or was not asked, but it had warned the runner.
    return "out_of_memory" if seal.detail == End.OUT_OF_MEMORY else "unexplained"
