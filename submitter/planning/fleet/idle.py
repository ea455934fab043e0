"""Sends runners away that have nothing to do, each with the reason."""

from walkaway.common.units import format_duration, format_size
from walkaway.eventstore.fold.state import ASSIGNED, BLOCKED, READY, RUNNING, UNMATERIALIZED, RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.fleet.demand import Demand, groups_without_nodes
from walkaway.submitter.planning.index.ready import ReadyQueue
from walkaway.submitter.planning.placement.estimates import (
    is_fresh,
    time_left_s,
    time_needed_s,
    was_shortened_by_us,
)
from walkaway.submitter.planning.policy import SHORT_IDLE_S
from walkaway.submitter.planning.round import Round


def idle_allocations(turn: Round, demands: dict[str, Demand]) -> set[int]:
    """Those whose runners have all been idle for long enough. Workers are the user's, and stay."""
    state, since_s = turn.state, turn.memory.idle_since_s
    patience_s = state.settings.timing.idle_s
    if not state.count(BLOCKED, UNMATERIALIZED) or groups_without_nodes(demands):
        patience_s = min(patience_s, SHORT_IDLE_S)
    all_idle: dict[int, bool] = {}
    for runner in state.open_runners():
        if runner.allocation is None or runner.allocation not in state.allocations:
            continue
        if runner.held or runner.exclusive_job is not None:
            since_s.pop(runner.id, None)
        idle = not runner.held and (
            turn.now_s - since_s.setdefault(runner.id, turn.now_s) >= patience_s
            or _is_out_of_time(turn, runner, demands)
        )
        all_idle[runner.allocation] = all_idle.get(runner.allocation, True) and idle
    if not turn.capabilities.has_queue and (state.count(ASSIGNED, RUNNING) or not state.counts[READY]):
        return set()  # The one runner costs nothing, and leaves only if no job fits it.
    return {number for number, idle in all_idle.items() if idle}


def _is_out_of_time(turn: Round, runner: RunnerState, demands: dict[str, Demand]) -> bool:
    """Every job that is left is too long for it, and a successor may be waiting for its place."""
    state = turn.state
    if state.count(BLOCKED, UNMATERIALIZED) or is_fresh(state, runner) or not runner.successes:
        return False
    queues = [queue for name in runner.groups for queue in demands[name].queues]
    left_s = time_left_s(state, runner)
    return bool(queues) and all(time_needed_s(state, queue.placement) >= left_s for queue in queues)


def _is_too_short(turn: Round, runner: RunnerState, queue: ReadyQueue) -> bool:
    """Then the request was at fault and not the node, and the next request will be long enough."""
    allocation = turn.state.allocations.get(runner.allocation or 0)
    too_long = time_needed_s(turn.state, queue.placement) >= time_left_s(turn.state, runner)
    return too_long and allocation is not None and was_shortened_by_us(turn.state, allocation, runner)


def dismiss_idle(turn: Round, demands: dict[str, Demand], idle: set[int]) -> None:
    state = turn.state
    if state.settings.limits.chain is not None:
        # Jobs that a silent runner holds will come back, and a chain has no generations to spare.
        holders = (runner for runner in state.runners.values() if runner.held)
        if any(turn.is_quiet(each) or each.control_position < turn.memory.acquired_at for each in holders):
            return
    else:
        for standby in turn.waiting_standbys():
            # Its end would start the standby, which is right only if there is work for that.
            if not demands[standby.intent.group].ready:
                idle = idle.difference(standby.after)
    for runner in state.open_runners():
        if runner.allocation in idle and not runner.dismissed:
            _dismiss(turn, runner, demands)


def leave_own_allocation_if_stuck(turn: Round, demands: dict[str, Demand]) -> None:
    """The user's allocation is paid for whole, so its runners stay until none of them can take any job."""
    state, timing, since_s = turn.state, turn.state.settings.timing, turn.memory.idle_since_s
    if state.count(ASSIGNED, RUNNING) or not state.counts[READY]:
        since_s.clear()
        return
    runners = [each for each in state.open_runners() if each.joined.scheduler_id and not each.dismissed]
    idle_s = [turn.now_s - since_s.setdefault(each.id, turn.now_s) for each in runners]
    if min(idle_s, default=0) >= timing.idle_s + timing.lease_s:  # Time for the other nodes to join.
        for runner in runners:
            _dismiss(turn, runner, demands)


def _dismiss(turn: Round, runner: RunnerState, demands: dict[str, Demand]) -> None:
    queues = [queue for name in runner.groups for queue in demands[name].queues if queue.count]
    if runner.host in turn.state.avoided_hosts():
        turn.emit(ev.Dismissed(runner.id, "idle", "Jobs fail at once on its node."))
    elif queues:
        misfit = not _is_too_short(turn, runner, queues[0])
        turn.emit(ev.Dismissed(runner.id, "idle", _why_no_fit(turn, runner, queues[0]), misfit=misfit))
    else:
        turn.emit(ev.Dismissed(runner.id, "idle", "No job was ready for it."))


def _why_no_fit(turn: Round, runner: RunnerState, queue: ReadyQueue) -> str:
    needs, node = queue.needs, runner.resources
    job = f"No ready job fits it. Job {turn.jobs.definitions.catalog.name_of(queue.oldest)}"
    if not node.as_room().count_fitting(needs):
        return (
            f"{job} needs {needs.cpus} CPUs, {format_size(needs.memory_bytes)} and {needs.gpus} GPUs, "
            f"and the node grants {node.cpus}, {format_size(node.memory_bytes)} and {node.gpus}."
        )
    needed_s, left_s = time_needed_s(turn.state, queue.placement), time_left_s(turn.state, runner)
    if needed_s >= left_s:
        return f"{job} needs {format_duration(needed_s)}, and it has {format_duration(max(left_s, 0))} left."
    return f"{job} needs {needs.nodes} whole nodes of one allocation."
