"""The workflow's own course: setup, pauses, the closing hooks and the finish."""

from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, HELD, State
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.instructions import RunHook, SubmitOrder
from walkaway.submitter.planning.placement.pools import oversized_claim
from walkaway.submitter.planning.placement.recall import recall_backlog
from walkaway.submitter.planning.policy import HOOK_TRIES_MAX, WASTED_ALLOCATIONS_MAX
from walkaway.submitter.planning.round import Round


def is_set_up(state: State) -> bool:
    ended = state.hooks_done.get("setup")
    return state.settings.hooks.setup is None or (ended is not None and ended.exit_code == 0)


def due_hook(state: State) -> ev.HookName | None:
    hooks, exports = state.settings.hooks, state.settings.exports
    wanted: dict[ev.HookName, object]
    if state.closing:
        wanted = {
            "results": exports.results,
            "teardown": hooks.teardown,
            "report": exports.report,
            "notify": hooks.notify,
        }
    elif state.paused:
        wanted = {"notify": hooks.notify}
    else:
        wanted = {"setup": state.unfinished and hooks.setup}
    return next((hook for hook, command in wanted.items() if command and hook not in state.hooks_done), None)


def is_closed(state: State) -> bool:
    """Whether a new runner would find nothing to do, not even as the submitter."""
    if state.requests:
        return False
    return bool(state.finished or (state.paused and not state.runners and due_hook(state) is None))


def pause_at_limits(turn: Round) -> None:
    state = turn.state
    limit = state.settings.limits.max_failures
    setup = state.hooks_done.get("setup")
    if setup is not None and setup.exit_code:
        turn.pause("setup_failed", f"setup exited with {setup.exit_code}. {setup.stderr_tail}".strip())
    elif limit is not None and state.failures >= max(limit, 1) and not state.canceled:
        have = "job has" if state.failures == 1 else "jobs have"
        turn.pause("max_failures", f"{state.failures} {have} failed, and max_failures is {limit}.")
    elif state.wasted_in_a_row >= WASTED_ALLOCATIONS_MAX * (2 if _is_working(turn) else 1):
        turn.pause(
            "no_progress",
            f"{state.wasted_in_a_row} allocations in a row achieved nothing. "
            f"The last: {state.last_waste_detail}",
        )
    elif "pools" in state.features and not state.count(*HELD):
        _pause_if_pools_are_too_small(turn)


def _pause_if_pools_are_too_small(turn: Round) -> None:
    """Commands refuse such jobs, but one command can shrink a pool while another adds to its users."""
    queues = [queue for group in turn.jobs.ready.by_group().values() for queue in group]
    claims = [oversized_claim(queue.needs, turn.state.settings.limits) for queue in queues]
    if claims and all(claims) and (claim := claims[0]):
        name, pool = turn.jobs.definitions.catalog.name_of(queues[0].oldest), claim.pool[1]
        turn.pause(
            "never_starts",
            f"Job {name} uses {claim.amount} of the pool {pool}, which has {claim.size}. "
            f"Use `walkaway set --pool {pool}={claim.amount}`.",
        )


def _is_working(turn: Round) -> bool:
    """Wasted allocations stop further orders, but are no reason to send healthy nodes away."""
    return any(runner.running and turn.is_serving(runner) for runner in turn.state.open_runners())


def close_if_done(turn: Round) -> None:
    state = turn.state
    if state.unfinished:
        turn.memory.no_jobs_since_s = None
    elif state.batches and not (state.closing or state.finished or _waits_for_more_jobs(turn)):
        verdict: ev.Verdict = "succeeded"
        if state.canceled or (state.count(CANCELED, DROPPED) and not state.counts[FAILED]):
            verdict = "canceled"
        elif state.counts[FAILED]:
            verdict = "failed"
        turn.emit(ev.Closing(verdict))


def _waits_for_more_jobs(turn: Round) -> bool:
    """An Executor keeps its nodes between calls. Its process may have died, so the wait has a limit."""
    state, memory = turn.state, turn.memory
    if not state.expects_jobs:
        return False
    if state.paused:  # Closing would end the pause, and the next call would order nodes again.
        return state.paused.cause == "requested"
    if memory.no_jobs_since_s is None:
        memory.no_jobs_since_s = turn.now_s
    has_nodes = any(turn.is_serving(runner) for runner in state.open_runners())
    return has_nodes and turn.now_s - memory.no_jobs_since_s < state.settings.timing.idle_s


def wind_down(turn: Round) -> None:
    """While paused, closing or finished: running jobs may end, and nothing else goes on."""
    state = turn.state
    word: ev.ExitReason = "paused" if state.paused else "finished"
    for runner in state.open_runners():
        if runner.held:
            recall_backlog(turn, runner)
        elif not runner.dismissed and runner.exclusive_job is None:
            turn.emit(ev.Dismissed(runner.id, word))
    in_use = {turn.inputs.own_scheduler_id, *(each.joined.scheduler_id for each in state.runners.values())}
    unused = [each for each in state.allocations.values() if not each.runners]
    unused = [each for each in unused if each.scheduler_id is None or each.scheduler_id not in in_use]
    if state.closing:
        # Until the hooks have run, the standby is still needed, and so is what it waits for.
        anchors = turn.standby_anchors()
        unused = [each for each in unused if not each.after and each.number not in anchors]
    turn.cancel_allocations(unused, f"the workflow is {word}")


def run_hooks(turn: Round) -> None:
    """Start the next hook that is due. After the last of the closing ones, the workflow has finished."""
    state, inputs = turn.state, turn.inputs
    if inputs.hook_busy or (state.closing and (state.runners or inputs.exporting)):
        return  # Teardown waits for every node_teardown.
    while (hook := due_hook(state)) is not None:
        if state.hook_tries.get(hook, 0) < HOOK_TRIES_MAX or state.hook_running is None:
            if not inputs.terminated or hook == "notify":
                started = ev.HookStarted(hook, state.hook_runs + 1)
                turn.emit(started)
                turn.instruct(RunHook(started))
            return
        turn.emit(ev.HookEnded(hook, state.hook_running.run, -1, f"It was killed {HOOK_TRIES_MAX} times."))
    ordering = inputs.submitting or turn.plan.has(SubmitOrder)
    # After a runner's release, only the next round can tell whether a last pack is due.
    may_pack = inputs.packing or any(isinstance(event, ev.Released) for event in turn.plan.events)
    if state.closing and not ordering and not may_pack:
        turn.emit(ev.Finished(state.closing))
        wind_down(turn)
