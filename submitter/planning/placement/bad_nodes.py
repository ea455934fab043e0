"""Tells a bad node from bad jobs."""

from walkaway.common.ranges import to_ranges
from walkaway.eventstore.fold.runner import QUICK_FAILURE_S
from walkaway.eventstore.fold.state import FAILED, SUCCEEDED, RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.placement.estimates import per_node, shape_of
from walkaway.submitter.planning.requests import run_again
from walkaway.submitter.planning.round import Round

# Quick failures in a row that make a node suspect: at least so many jobs, and so many full loads of them.
STREAK_UNPROVEN = (5, 2)
STREAK_PROVEN = (25, 4)


def detect_bad_nodes(turn: Round) -> None:
    state = turn.state
    if state.local:
        return
    if state.suspects and state.refusal is not None and state.refusal.refusal == "permanent":
        turn.emit(ev.SuspectsCleared())  # No other node can be had.
    for runner in state.open_runners():
        if runner.quick_failures and not state.jobs_fail_everywhere and _fails_everything(turn, runner):
            if any(
                each.jobs and each.successes == state.counts[SUCCEEDED] for each in state.suspects.values()
            ):
                turn.emit(ev.SuspectsCleared())
            else:
                turn.emit(ev.Suspected(runner.id))
    for name, suspect in list(state.suspects.items()):
        jobs = state.runners[name].quick_failures if name in state.runners else []
        if not (jobs := sorted({*suspect.jobs, *jobs})):
            continue
        elsewhere = (
            state.failure_history[job].failed_on not in state.suspects
            for job in jobs
            if job in state.failure_history
        )
        if any(state.job_states[job] == SUCCEEDED for job in jobs) and not _succeeded_there(turn, name):
            _exclude(turn, name, jobs)
        elif sum(elsewhere) >= min(len(jobs), STREAK_UNPROVEN[0]) or _succeeded_there(turn, name):
            turn.emit(ev.SuspectsCleared())
            return


def _fails_everything(turn: Round, runner: RunnerState) -> bool:
    state = turn.state
    if runner.joined.process.host in state.avoided_hosts():
        return False
    jobs_min, loads_min = STREAK_PROVEN if runner.successes else STREAK_UNPROVEN
    if len(runner.quick_failures) < jobs_min:
        return False
    at_once = per_node(turn.jobs.definitions.needs(runner.quick_failures[-1]), shape_of(runner))
    all_young = all(state.time - started < QUICK_FAILURE_S for started in runner.running.values())
    return all_young and len(runner.quick_failures) >= loads_min * at_once


def _succeeded_there(turn: Round, name: str) -> bool:
    """A success ends the streak."""
    return name in turn.state.runners and not turn.state.runners[name].quick_failures


def _exclude(turn: Round, name: str, jobs: list[int]) -> None:
    state = turn.state
    reason = f"it failed {len(jobs)} jobs at once, and such a job then passed elsewhere"
    host = state.suspects[name].host
    wronged = [job for job, past in state.failure_history.items() if host in past.failure_hosts]
    turn.emit(ev.HostExcluded(name, host, reason))
    needs = turn.jobs.definitions.needs
    owed = [
        job for job in wronged if state.job_states[job] == FAILED and needs(job).retries and needs(job).rerun
    ]
    owed = [job for job in owed if state.failure_history[job].failures <= needs(job).retries]
    if owed and not state.canceled:
        run_again(turn, to_ranges(owed), bad_node=True)
