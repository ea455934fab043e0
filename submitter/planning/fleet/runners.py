"""Runners' comings and goings: admission, death, silence, and the release of their jobs."""

from typing import Literal

from walkaway.common.ranges import to_ranges
from walkaway.eventstore.fold.state import Allocation, RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import QueueRow
from walkaway.submitter.planning.fleet.budget import is_over_budget
from walkaway.submitter.planning.fleet.reconcile import end_allocation, find_allocation, match_or_adopt
from walkaway.submitter.planning.round import Round

SILENT_END_LEASES = 5  # How long to wait for a silent runner's allocation to end, once it is canceled.
CLOCK_SKEW_MAX_S = 600.0
_EXPLAINED_ENDS = ("TIMEOUT", "PREEMPTED", "REQUEUED", "CANCELLED", "DEADLINE")


def register_runners(turn: Round) -> None:
    """Tie each new runner to the record of its allocation, before the queue is read."""
    state, memory = turn.state, turn.memory
    for runner in list(state.runners.values()):
        joined = runner.joined
        if (
            runner.id in memory.registered
            or runner.slots
            or joined.token is None
            or joined.scheduler_id is None
        ):
            continue
        memory.registered.add(runner.id)
        allocation = find_allocation(state, joined.scheduler_id)
        if allocation is not None and allocation.runners and joined.restarts > allocation.restarts:
            for earlier in state.runners.values():
                if earlier.allocation == allocation.number:
                    memory.dead.setdefault(earlier.id, "REQUEUED")
            end_allocation(turn, allocation, QueueRow(joined.scheduler_id, joined.token, "ended", "REQUEUED"))
            allocation = None
        if allocation is None:
            past = find_allocation(state, joined.scheduler_id, ended=True)
            if past is not None and joined.restarts <= past.restarts:
                continue
            allocation = match_or_adopt(turn, joined.token, joined.scheduler_id, waiting=False)
        if allocation.state != "running":
            turn.emit(ev.AllocationObserved(allocation.number, "running"))
        successor = joined.successor
        if successor and not (
            find_allocation(state, successor) or find_allocation(state, successor, ended=True)
        ):
            match_or_adopt(turn, f"s{joined.scheduler_id}", successor, waiting=True)


def admit_runners(turn: Round) -> None:
    state = turn.state
    for runner in state.open_runners():
        if runner.dismissed or runner.id in turn.memory.dead:
            continue
        allocation = None
        if runner.joined.token is not None and not runner.slots:
            allocation = find_allocation(state, runner.joined.scheduler_id)
            if allocation is None or not _may_work(turn, runner, allocation):
                if allocation is None or allocation.condemned or runner.joined.restarts < allocation.restarts:
                    reason = (
                        allocation.condemned.reason if allocation and allocation.condemned else "it has ended"
                    )
                    turn.emit(
                        ev.Dismissed(runner.id, "sent_home", f"Its allocation is not wanted: {reason}.")
                    )
                continue
        name, groups = runner.joined.group, state.settings.groups
        served = dict(groups) if name is None else {name: groups[name]}
        slots = runner.joined.slots or groups[name or "default"].slots or runner.joined.node.cpus
        if (slots, tuple(served)) != (runner.slots, runner.groups):
            turn.emit(ev.Admitted(runner.id, slots, served, allocation.number if allocation else None))


def _may_work(turn: Round, runner: RunnerState, allocation: Allocation) -> bool:
    """A standby or a duplicate starts without asking, so it is held to the limits here."""
    state = turn.state
    if allocation.condemned or runner.joined.restarts < allocation.restarts:
        return False
    if allocation.runners:
        return True
    working = [each for each in state.allocations.values() if each.runners > each.departed]
    if state.local:
        heard = {each.allocation for each in state.open_runners() if not turn.is_quiet(each)}
        over = any(each.number in heard for each in working)
    else:
        group, nodes = allocation.intent.group, allocation.intent.nodes
        in_group = sum(each.intent.nodes for each in working if each.intent.group == group)
        in_all = sum(each.intent.nodes for each in working)
        over = in_group + nodes > state.settings.groups[group].node_limit
        over = over or in_all + nodes > state.settings.node_limit
    if not over and not is_over_budget(state, allocation):
        return True
    view = turn.memory.view
    if view is None or view.rows is None or runner.id not in view.runners or turn.memory.ended:
        turn.poll_queue_soon = True  # Those that seem to be in its way may have ended.
    else:
        turn.cancel_allocations([allocation], "it is over max_nodes" if over else "it is over max_node_hours")
    return False


def watch_runners(turn: Round) -> None:
    state, memory, timing = turn.state, turn.memory, turn.state.settings.timing
    for name in turn.facts.gone:
        memory.dead.setdefault(name, "its process is gone")
    for runner in list(state.runners.values()):
        if runner.sealed is not None:
            _release_when_safe(turn, runner, runner.sealed)
        elif runner.id in memory.dead:
            turn.seals[runner.id] = ev.Sealed(False, "dead", memory.dead[runner.id])
            turn.must_stay = True
        elif turn.is_quiet(runner):
            turn.poll_queue_soon |= runner.id not in memory.queue_polled_for
            memory.queue_polled_for.add(runner.id)
            nothing_to_lose = not runner.held and (state.closing or state.paused or not runner.slots)
            # Short-lived submitters never watch for long enough, so a far older last word counts too.
            long_gone = state.time - runner.heard_time > timing.silence_s + CLOCK_SKEW_MAX_S
            turn.must_stay |= _is_doubtful_cover(turn, runner)
            if nothing_to_lose or long_gone or turn.silent_s(runner) > timing.silence_s:
                turn.seals[runner.id] = ev.Sealed(
                    False, "silent", f"no word for {turn.silent_s(runner):.0f} s"
                )
        else:
            memory.queue_polled_for.discard(runner.id)
            turn.must_stay |= runner.control_position < memory.acquired_at and _is_doubtful_cover(
                turn, runner
            )


def _is_doubtful_cover(turn: Round, runner: RunnerState) -> bool:
    """The queue cannot tell of the death of a worker, or of a local runner on another host."""
    state, view = turn.state, turn.memory.view
    if runner.joined.token is not None:
        listed = view is not None and any(
            row.scheduler_id == runner.joined.scheduler_id for row in view.rows or ()
        )
        if listed or not state.local:
            return False
    others = (each for each in state.allocations.values() if each.number != runner.allocation)
    return not any(each.scheduler_id and not each.leaving for each in others)


def _release_when_safe(turn: Round, runner: RunnerState, seal: ev.Sealed) -> None:
    state, memory = turn.state, turn.memory
    allocation = state.allocations.get(runner.allocation or 0)
    if seal.reason == "silent":
        if allocation is not None:
            turn.cancel_allocations([allocation], f"its runner {runner.id} fell silent", wasted=True)
        since_s = memory.sealed_since_s.setdefault(runner.id, turn.facts.healthy_clock_s)
        waited = turn.facts.healthy_clock_s - since_s > SILENT_END_LEASES * state.settings.timing.lease_s
        if runner.held and allocation is not None and not waited and runner.id not in memory.dead:
            turn.poll_queue_soon = True
            turn.must_stay |= state.local
            return
    if seal.reason == "setup_failed" and allocation is not None and not state.local:
        host = runner.joined.process.host
        if host not in state.avoided_hosts():
            turn.emit(ev.Suspected(runner.id))  # The node is now idle, so Slurm would grant it again.
    lost = to_ranges(runner.running)
    returned = to_ranges(job for job in runner.held if job not in runner.running)
    turn.emit(ev.Released(runner.id, lost, returned, _kind_of_death(runner, seal)))
    memory.forget(runner.id)
    if state.local and allocation is not None:
        # Here the allocation is the runner's process, so there is no queue to wait for.
        ending = "COMPLETED" if seal.by_runner else "FAILED"
        ending = "CANCELLED" if seal.reason == "terminated" else ending
        end_allocation(turn, allocation, QueueRow(allocation.scheduler_id or "", "", "ended", ending))
        if seal.reason == "terminated":
            turn.pause("signal", "The runner was told to stop.")


def _kind_of_death(
    runner: RunnerState, seal: ev.Sealed
) -> Literal["explained", "unexplained", "out_of_memory"]:
    if seal.by_runner or seal.detail in _EXPLAINED_ENDS:
        return "explained"
    if seal.detail == "ABSENT" and runner.leaving:  # Slurm has forgotten why, but it had warned the runner.
        return "explained"
    if seal.detail == "OUT_OF_MEMORY":
        return "out_of_memory"
    return "unexplained"
