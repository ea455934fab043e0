"""Every decision of the submitter, in the order in which a round takes them."""

from walkaway.eventstore.fold.state import READY, State
from walkaway.submitter.planning import lifecycle
from walkaway.submitter.planning.fleet import provision, reconcile, runners, standby
from walkaway.submitter.planning.fleet.chain import extend_chain
from walkaway.submitter.planning.fleet.demand import measure_demand
from walkaway.submitter.planning.fleet.idle import dismiss_idle, idle_allocations
from walkaway.submitter.planning.fleet.orders import is_standby_unobtainable
from walkaway.submitter.planning.fleet.upgrade import replace_old_releases
from walkaway.submitter.planning.jobs.materialize import update_jobs
from walkaway.submitter.planning.jobs.retries import retry_or_fail
from walkaway.submitter.planning.placement.bad_nodes import detect_bad_nodes
from walkaway.submitter.planning.placement.dispatch import RunnerCapacity, dispatch
from walkaway.submitter.planning.placement.recall import rebalance, recall_all
from walkaway.submitter.planning.requests import apply_requests
from walkaway.submitter.planning.round import JobIndex, LeaseMemory, Round, RoundInputs


def plan(state: State, jobs: JobIndex, memory: LeaseMemory, facts: RoundInputs) -> Round:
    turn = Round(state, jobs, memory, facts)
    _apply_observations(turn)
    retry_or_fail(turn)
    apply_requests(turn)
    detect_bad_nodes(turn)
    update_jobs(turn)
    lifecycle.close_if_done(turn)
    lifecycle.pause_at_limits(turn)
    replace_old_releases(turn)
    runners.admit_runners(turn)
    standby.promote_standbys(turn)
    if state.unfinished and not state.paused:
        # A teardown that a resubmit overtook must end before the jobs start again.
        if lifecycle.is_set_up(state) and not facts.hook_busy:
            _manage_allocations(turn, _assign_jobs(turn))
        else:
            turn.must_stay = True
    if state.paused or state.closing or state.finished:
        lifecycle.wind_down(turn)
    if state.closing and not state.local and state.settings.limits.chain is None and turn.facts.own_runner:
        standby.keep_standby(turn, measure_demand(turn, []), set())
    lifecycle.run_hooks(turn)
    return turn


def _apply_observations(turn: Round) -> None:
    state, memory, facts = turn.state, turn.memory, turn.facts
    for name in state.runners:
        memory.heard_s.setdefault(name, facts.healthy_clock_s)
    memory.heard_s.update(dict.fromkeys(facts.runners_with_new_commits, facts.healthy_clock_s))
    if facts.hook_ended is not None:
        turn.emit(facts.hook_ended)
    reconcile.record_submissions(turn)
    runners.register_runners(turn)
    if facts.view is not None:
        memory.view = facts.view
        reconcile.read_queue(turn, facts.view)
    runners.watch_runners(turn)
    reconcile.close_allocations(turn)
    if in_doubt := [each for each in state.allocations.values() if each.scheduler_id is None]:
        turn.poll_queue_soon |= not facts.submitting
        turn.must_stay |= not all(each.condemned for each in in_doubt)


def _assign_jobs(turn: Round) -> list[RunnerCapacity]:
    capacities = dispatch(turn)
    serving = {capacity.runner.id for capacity in capacities}
    turn.memory.backlog_recalled -= serving
    for runner in turn.state.open_runners():
        if runner.id not in serving and not turn.is_quiet(runner):
            recall_all(turn, runner)
    rebalance(turn, capacities)
    return capacities


def _manage_allocations(turn: Round, capacities: list[RunnerCapacity]) -> None:
    state = turn.state
    demands = measure_demand(turn, capacities)
    idle = idle_allocations(turn, demands)
    lacking = False
    if state.local:
        provision.provide_locally(turn)
    elif state.settings.limits.chain is not None:
        extend_chain(turn, demands)
        provision.pause_if_stuck(turn, demands)
    else:
        lacking = standby.keep_standby(turn, demands, idle)
        provision.trim_queue(turn, demands, standby_first=lacking)
        # Where the standby is refused, other orders would only take its place or be refused too.
        provision.order_nodes(turn, demands, standby_first=lacking)
        provision.pause_if_stuck(turn, demands)
        uncovered = (
            any(demand.has_jobs_but_no_nodes for demand in demands.values()) and not turn.waiting_standbys()
        )
        turn.must_stay |= turn.facts.may_submit and (
            (lacking and not is_standby_unobtainable(state))
            or (uncovered and state.counts[READY] > 0 and not state.runners)
        )
    dismiss_idle(turn, demands, idle, standby_lacking=lacking)
