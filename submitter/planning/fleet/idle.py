"""Sends runners away that have nothing to do, each with the reason."""

from walkaway.common.units import format_duration, format_size
from walkaway.eventstore.fold.state import ASSIGNED, BLOCKED, READY, RUNNING, UNMATERIALIZED, RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.fleet.demand import Demand
from walkaway.submitter.planning.fleet.orders import is_standby_unobtainable
from walkaway.submitter.planning.jobs.ready import ReadyQueue
from walkaway.submitter.planning.placement.estimates import per_node, shape_of, time_left_s, time_needed_s
from walkaway.submitter.planning.round import Round

SHORT_IDLE_S = 10.0  # When no job is left that could come its way.


def idle_allocations(turn: Round, demands: dict[str, Demand]) -> set[int]:
    """Those whose runners have all been idle for long enough. Workers are the user's, and stay."""
    state, since_s, now_s = turn.state, turn.memory.idle_since_s, turn.facts.healthy_clock_s
    patience_s = state.settings.timing.idle_s
    starved = any(demand.has_jobs_but_no_nodes for demand in demands.values())
    if not state.count(BLOCKED, UNMATERIALIZED) or starved:
        patience_s = min(patience_s, SHORT_IDLE_S)
    verdicts: dict[int, bool] = {}
    for runner in state.open_runners():
        if runner.allocation is None or runner.allocation not in state.allocations:
            continue
        if runner.held or runner.exclusive_job is not None:
            since_s.pop(runner.id, None)
        expired = not runner.held and now_s - since_s.setdefault(runner.id, now_s) >= patience_s
        verdicts[runner.allocation] = verdicts.get(runner.allocation, True) and expired
    if state.local and (state.count(ASSIGNED, RUNNING) or not state.counts[READY]):
        return set()
    return {number for number, expired in verdicts.items() if expired}


def dismiss_idle(turn: Round, demands: dict[str, Demand], idle: set[int], *, standby_lacking: bool) -> None:
    state = turn.state
    if standby_lacking and turn.facts.may_submit and not is_standby_unobtainable(state):
        return  # The standby that is to follow them comes first.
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
            queues = [queue for name in runner.groups for queue in demands[name].queues if queue.count]
            if runner.joined.process.host in state.avoided_hosts():
                turn.emit(ev.Dismissed(runner.id, "idle", "Jobs fail at once on its node."))
            elif queues:
                turn.emit(ev.Dismissed(runner.id, "idle", _misfit(turn, runner, queues[0]), misfit=True))
            else:
                turn.emit(ev.Dismissed(runner.id, "idle", "No job was ready for it."))


def _misfit(turn: Round, runner: RunnerState, queue: ReadyQueue) -> str:
    needs, shape = queue.needs, shape_of(runner)
    job = f"No ready job fits it. Job {turn.jobs.definitions.catalog.name_of(queue.oldest)}"
    if not per_node(needs, shape):
        return (
            f"{job} needs {needs.cpus} CPUs, {format_size(needs.memory_bytes)} and {needs.gpus} GPUs, "
            f"and the node grants {shape.cpus}, {format_size(shape.memory_bytes)} and {shape.gpus}."
        )
    needed_s, left_s = time_needed_s(turn.state, queue.placement), time_left_s(turn.state, runner)
    if needed_s >= left_s:
        return f"{job} needs {format_duration(needed_s)}, and it has {format_duration(max(left_s, 0))} left."
    return f"{job} needs {needs.nodes} whole nodes of one allocation."
