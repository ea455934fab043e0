"""Tells a bad node from bad jobs."""

from walkaway.common.ranges import to_ranges
from walkaway.eventstore.fold.runner import QUICK_FAILURE_S
from walkaway.eventstore.fold.state import FAILED, SUCCEEDED, RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.jobs.rerun import run_again
from walkaway.submitter.planning.policy import FAILURE_STREAK_PROVEN, FAILURE_STREAK_UNPROVEN
from walkaway.submitter.planning.round import Round


def detect_bad_nodes(turn: Round) -> None:
    if turn.capabilities.excludes_hosts:
        _suspect_failing_nodes(turn)
        _judge_suspects(turn)


def _suspect_failing_nodes(turn: Round) -> None:
    state = turn.state
    if state.suspects and state.refusal_kind == "permanent":
        turn.emit(ev.SuspectsCleared())  # No other node can be had.
    for runner in state.open_runners():
        if runner.quick_failures and not state.jobs_fail_everywhere and _fails_everything(turn, runner):
            # A second such node, with no success anywhere since the first, shows that the jobs are at fault.
            earlier = (each for each in state.suspects.values() if each.jobs)
            jobs_at_fault = any(each.successes == state.counts[SUCCEEDED] for each in earlier)
            turn.emit(ev.SuspectsCleared() if jobs_at_fault else ev.Suspected(runner.id))


def _judge_suspects(turn: Round) -> None:
    """A suspect is bad if a job that it failed passes elsewhere, and good if they fail there too."""
    state, history = turn.state, turn.state.failure_history
    for name, suspect in list(state.suspects.items()):
        runner = state.runners.get(name)
        jobs = sorted({*suspect.jobs, *(runner.quick_failures if runner else ())})
        if not jobs:
            continue
        succeeded_there = runner is not None and not runner.quick_failures  # A success ends the streak.
        failed_elsewhere = sum(history[job].failed_on not in state.suspects for job in jobs if job in history)
        if not succeeded_there and any(state.job_states[job] == SUCCEEDED for job in jobs):
            _exclude(turn, name, jobs)
        elif succeeded_there or failed_elsewhere >= min(len(jobs), FAILURE_STREAK_UNPROVEN[0]):
            turn.emit(ev.SuspectsCleared())
            return


def _fails_everything(turn: Round, runner: RunnerState) -> bool:
    state = turn.state
    jobs_min, loads_min = FAILURE_STREAK_PROVEN if runner.successes else FAILURE_STREAK_UNPROVEN
    if runner.host in state.avoided_hosts() or len(runner.quick_failures) < jobs_min:
        return False
    at_once = runner.resources.as_room().count_fitting(turn.jobs.definitions.needs(runner.quick_failures[-1]))
    all_young = all(state.time - started < QUICK_FAILURE_S for started in runner.running.values())
    return all_young and len(runner.quick_failures) >= loads_min * at_once


def _exclude(turn: Round, name: str, jobs: list[int]) -> None:
    """Jobs that used up their retries on the bad host run again."""
    state, history = turn.state, turn.state.failure_history
    host = state.suspects[name].host
    failed_there = [job for job, past in history.items() if host in past.failure_hosts]
    reason = f"it failed {len(jobs)} jobs at once, and such a job then passed elsewhere"
    turn.emit(ev.HostExcluded(name, host, reason))  # This takes the host's failures off their count.

    def has_a_retry_again(job: int) -> bool:
        needs = turn.jobs.definitions.needs(job)
        return needs.rerun and needs.retries > 0 and history[job].failures <= needs.retries

    owed = [job for job in failed_there if state.job_states[job] == FAILED and has_a_retry_again(job)]
    if owed and not state.canceled:
        run_again(turn, to_ranges(owed), bad_node=True)
