"""Every decision of the submitter, in the order in which a round takes them."""

from walkaway.eventstore.fold.state import State
from walkaway.submitter.planning import lifecycle
from walkaway.submitter.planning.fleet import provision, reconcile, runners, standby
from walkaway.submitter.planning.fleet.demand import has_enough_to_order, measure_demand
from walkaway.submitter.planning.fleet.upgrade import replace_outdated
from walkaway.submitter.planning.index.job_index import JobIndex
from walkaway.submitter.planning.inputs import LeaseMemory, RoundInputs
from walkaway.submitter.planning.instructions import Plan, Stay
from walkaway.submitter.planning.jobs.materialize import update_jobs
from walkaway.submitter.planning.jobs.retries import retry_or_fail
from walkaway.submitter.planning.placement.bad_nodes import detect_bad_nodes
from walkaway.submitter.planning.placement.dispatch import dispatch
from walkaway.submitter.planning.placement.recall import recall_jobs
from walkaway.submitter.planning.requests import apply_requests
from walkaway.submitter.planning.round import Round


def plan(state: State, jobs: JobIndex, memory: LeaseMemory, inputs: RoundInputs) -> Plan:
    """The events are folded into `state` as they are decided. Commit them before any instruction."""
    turn = Round(state, jobs, memory, inputs)

    # 1. Record what has happened, so that every later step decides on the present.
    if inputs.hook_ended is not None:
        turn.emit(inputs.hook_ended)
    reconcile.record_submissions(turn)
    runners.register_runners(turn)
    reconcile.read_queue(turn)
    runners.watch_runners(turn)
    reconcile.close_allocations(turn)

    # 2. Settle each job's state. Retries come first, so that a request finds no attempt without a ruling.
    retry_or_fail(turn)
    apply_requests(turn)
    detect_bad_nodes(turn)
    update_jobs(turn, has_enough_to_order)

    # 3. Stop, if the jobs are done or a limit is reached, before anything more is spent.
    lifecycle.close_if_done(turn)
    lifecycle.pause_at_limits(turn)

    # 4. Decide who may work.
    replace_outdated(turn)
    runners.admit_runners(turn)
    standby.promote_standbys(turn)

    # 5. Hand out jobs, and then order nodes for those that are left. Or, with nothing to run, wind down.
    if state.unfinished and not state.paused:
        # A teardown that a resubmit overtook must end before the jobs start again.
        if lifecycle.is_set_up(state) and not inputs.hook_busy:
            capacities = dispatch(turn)
            recall_jobs(turn, capacities)
            provision.manage_allocations(turn, measure_demand(turn, capacities))
        else:
            turn.instruct(Stay("a hook must end before jobs start"))
    if state.paused or state.closing or state.finished:
        lifecycle.wind_down(turn)
    if (
        state.closing
        and inputs.own_runner
        and state.settings.limits.orders_nodes
        and standby.uses_standby(turn)
    ):
        standby.keep_standby(turn, measure_demand(turn, []), set())

    # 6. Hooks come last, because each step above can make one due.
    lifecycle.run_hooks(turn)
    return turn.plan
