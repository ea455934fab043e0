"""Every decision of the submitter, in the order in which a round takes them."""

from walkaway.eventstore.state import READY, State
from walkaway.submitter import fleet, lifecycle, provision, reconcile, standby
from walkaway.submitter.chain import extend_chain
from walkaway.submitter.demand import measure_demand
from walkaway.submitter.dispatch import Offer, dispatch
from walkaway.submitter.idle import dismiss_idle, idle_allocations
from walkaway.submitter.materialize import update_jobs
from walkaway.submitter.orders import is_standby_hopeless
from walkaway.submitter.recall import rebalance, recall_all
from walkaway.submitter.requests import apply_requests
from walkaway.submitter.retries import rule_on_setbacks
from walkaway.submitter.round import Facts, JobIndex, Memory, Round
from walkaway.submitter.suspects import judge_nodes
from walkaway.submitter.upgrade import replace_old_releases


def plan(state: State, jobs: JobIndex, memory: Memory, facts: Facts) -> Round:
    round = Round(state, jobs, memory, facts)
    _take_in(round)
    rule_on_setbacks(round)
    apply_requests(round)
    judge_nodes(round)
    update_jobs(round)
    lifecycle.close_if_done(round)
    lifecycle.pause_at_limits(round)
    replace_old_releases(round)
    fleet.admit_runners(round)
    standby.promote_standbys(round)
    if state.unfinished and not state.paused:
        # A teardown that a resubmit overtook must end before the jobs start again.
        if lifecycle.is_set_up(state) and not facts.hook_busy:
            _provide(round, _hand_out(round))
        else:
            round.unsettled = True
    if state.paused or state.closing or state.finished:
        lifecycle.wind_down(round)
    if state.closing and not state.local and state.settings.limits.chain is None and round.facts.own_runner:
        standby.keep_standby(round, measure_demand(round, []), set())
    lifecycle.run_hooks(round)
    return round


def _take_in(round: Round) -> None:
    state, memory, facts = round.state, round.memory, round.facts
    for name in state.runners:
        memory.heard_s.setdefault(name, facts.watched_s)
    memory.heard_s.update(dict.fromkeys(facts.heard, facts.watched_s))
    if facts.hook_ended is not None:
        round.emit(facts.hook_ended)
    reconcile.record_submissions(round)
    fleet.register_runners(round)
    if facts.view is not None:
        memory.view = facts.view
        reconcile.read_queue(round, facts.view)
    fleet.watch_runners(round)
    reconcile.close_allocations(round)
    if in_doubt := [each for each in state.allocations.values() if each.slurm_id is None]:
        round.wants_view |= not facts.submitting
        round.unsettled |= not all(each.condemned for each in in_doubt)


def _hand_out(round: Round) -> list[Offer]:
    offers = dispatch(round)
    serving = {offer.runner.id for offer in offers}
    round.memory.emptied -= serving
    for runner in round.state.open_runners():
        if runner.id not in serving and not round.is_quiet(runner):
            recall_all(round, runner)
    rebalance(round, offers)
    return offers


def _provide(round: Round, offers: list[Offer]) -> None:
    state = round.state
    demands = measure_demand(round, offers)
    idle = idle_allocations(round, demands)
    lacking = False
    if state.local:
        provision.provide_locally(round)
    elif state.settings.limits.chain is not None:
        extend_chain(round, demands)
        provision.pause_if_stuck(round, demands)
    else:
        lacking = standby.keep_standby(round, demands, idle)
        provision.trim_queue(round, demands, standby_first=lacking)
        # Where the standby is refused, other orders would only take its place or be refused too.
        provision.order_nodes(round, demands, standby_first=lacking)
        provision.pause_if_stuck(round, demands)
        uncovered = any(demand.starved for demand in demands.values()) and not round.waiting_standbys()
        round.unsettled |= round.facts.may_submit and (
            (lacking and not is_standby_hopeless(state))
            or (uncovered and state.counts[READY] > 0 and not state.runners)
        )
    dismiss_idle(round, demands, idle, standby_lacking=lacking)
