"""The fold of one runner's commits."""

from collections.abc import Sequence

from walkaway.common.ranges import ids_in
from walkaway.eventstore.fold.state import (
    ASSIGNED,
    READY,
    RUNNING,
    Durations,
    PendingFailure,
    RunnerState,
    State,
)
from walkaway.eventstore.fold.transitions import (
    AFTER_OUTCOME,
    failure_history_of,
    move,
    remove_from_runner,
)
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.format.errors import IllegalEventError

QUICK_FAILURE_S = 10.0
QUICK_FAILURES_KEPT = 10_000
DURATION_WINDOW = 100
STARTS_MAX = 0xFFFF


def fold_runner_commit(state: State, commit: Commit, events: Sequence[ev.RunnerEvent]) -> None:
    runner = state.runners.get(commit.stream)
    if runner is None:
        if commit.number != 1 or not events or not isinstance(events[0], ev.Joined):
            raise IllegalEventError("the runner has not joined, or was released")
        runner = state.runners[commit.stream] = RunnerState(
            commit.stream, events[0], life_s=commit.header.left_s
        )
    if runner.sealed is not None or commit.number != runner.last_commit + 1:
        raise IllegalEventError("it is out of order, or follows a seal")
    for event in events:
        if type(event) is ev.Started:
            _start(state, runner, event)
        elif type(event) is ev.Ended:
            _end(state, runner, event)
        elif type(event) is ev.Returned:
            give_back(state, runner, event.jobs)
        elif type(event) is ev.Leaving:
            runner.leaving = True
        elif type(event) is ev.Sealed:
            _seal(state, runner, event, commit.header.left_s or 0.0)
    header = commit.header
    runner.last_commit, runner.last_id = commit.number, header.id
    state.lines += header.count + 1
    if runner.sealed is None or runner.sealed.by_runner:
        runner.control_position, runner.heard_time = header.position, state.time
        runner.drains_time = None if header.left_s is None else state.time + header.left_s


def give_back(state: State, runner: RunnerState, jobs: tuple[tuple[int, int], ...]) -> None:
    move(state, jobs, "return", READY)
    for job in ids_in(jobs):
        remove_from_runner(state, runner, job)
    if state.index_changes is not None:
        state.index_changes.came_back += jobs


def _start(state: State, runner: RunnerState, event: ev.Started) -> None:
    job = event.job
    if job not in runner.held or state.job_states[job] != ASSIGNED or event.attempt != state.starts(job) + 1:
        raise IllegalEventError(f"attempt {event.attempt} of job {job} starts without being assigned")
    state.job_states[job] = RUNNING
    state.counts[ASSIGNED] -= 1
    state.counts[RUNNING] += 1
    state.attempt_counts[2 * job : 2 * job + 2] = event.attempt.to_bytes(2, "little")
    runner.running[job] = state.time
    if not runner.successes and runner.allocation in state.allocations:
        state.allocations[runner.allocation].started_a_job = True
    if (
        runner.constrained_assignments
        and job in runner.constrained_assignments
        and runner.constrained_assignments[job].after
    ):
        runner.load = runner.load.plus(state.needs[runner.held[job]], 1)


def _end(state: State, runner: RunnerState, event: ev.Ended) -> None:
    job = event.job
    if job not in runner.running or event.attempt != state.starts(job):
        raise IllegalEventError(f"attempt {event.attempt} of job {job} ends without running")
    special = runner.constrained_assignments.get(job)
    index = remove_from_runner(state, runner, job)
    code = state.job_states[job] = AFTER_OUTCOME[event.outcome]
    state.counts[RUNNING] -= 1
    state.counts[code] += 1
    kind = state.needs[index].kind
    if event.output_error:
        state.outputs_lost += 1
    if event.outcome == "succeeded":
        _succeed(state, runner, event, kind)
    else:
        node = runner.joined.node
        state.pending_failures[job] = PendingFailure(
            runner.id, index, event.outcome, node, event.seconds, event.exit_code, event.cause
        )
        _note_failure(state, runner, event, kind, fresh=special is not None and special.fresh_only)
    if code != READY or event.cause in ("checkpoint", "outlasted"):
        state.progress += 1
        allocation = state.allocations.get(runner.allocation or 0)
        if allocation is not None and not allocation.produced_a_result:
            allocation.produced_a_result = True
            state.wasted_in_a_row = 0


def _succeed(state: State, runner: RunnerState, event: ev.Ended, kind: str) -> None:
    job = event.job
    runner.successes += 1
    state.jobs_fail_everywhere = False
    if runner.quick_failures:
        runner.quick_failures = []
    if state.stopping.get(job) == "cancel":
        del state.stopping[job]  # It finished first, and a result is never thrown away.
    if state.index_changes is not None:
        state.index_changes.ended.append(job)
    past = state.failure_history.pop(job, None)
    if past is not None and past.checkpoints:
        return  # The last leg says nothing of the whole.
    seen = state.durations.get(kind) or state.durations.setdefault(kind, Durations())
    seen.count += 1
    weight = 1 / min(seen.count, DURATION_WINDOW)
    seen.mean_s += (event.seconds - seen.mean_s) * weight
    seen.spread_s += (abs(event.seconds - seen.mean_s) - seen.spread_s) * weight
    seen.longest_s = max(seen.longest_s, event.seconds)


def _note_failure(state: State, runner: RunnerState, event: ev.Ended, kind: str, *, fresh: bool) -> None:
    past = failure_history_of(state, event.job)
    if event.outcome in ("failed", "timeout"):
        past.failures += 1
        past.failed_on = runner.id
        past.failure_hosts.append(runner.joined.process.host)
        state.durations.setdefault(kind, Durations()).failing_s = event.seconds
        quick = event.outcome == "failed" and event.seconds < QUICK_FAILURE_S
        if quick and len(runner.quick_failures) < QUICK_FAILURES_KEPT:
            runner.quick_failures.append(event.job)
    elif event.cause == "checkpoint":
        past.checkpoints += 1
    elif event.cause == "walltime":
        past.at_least_s = max(past.at_least_s, event.seconds)
        past.cut_short += fresh


def _seal(state: State, runner: RunnerState, event: ev.Sealed, left_s: float) -> None:
    runner.sealed = event
    allocation = state.allocations.get(runner.allocation or 0)
    if allocation is not None:
        allocation.departed += 1
        allocation.signalled |= event.reason == "terminated" or (runner.leaving and not event.by_runner)
        allocation.preempted |= event.preempted
        allocation.heard_time = state.time if event.by_runner else runner.heard_time
        allocation.spare_s = max(left_s if allocation.spare_s is None else min(allocation.spare_s, left_s), 0)
        if event.reason == "setup_failed" or event.damage or not allocation.exit_detail:
            allocation.exit_detail = event.detail if event.by_runner else ""
