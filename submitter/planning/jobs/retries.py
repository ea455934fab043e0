"""The ruling on each attempt that did not succeed: run it again, or fail it with a reason."""

from walkaway.common.ranges import to_ranges
from walkaway.common.units import format_duration, format_size
from walkaway.eventstore.fold.runner import STARTS_MAX
from walkaway.eventstore.fold.state import DEATHS_MAX, HELD, FailureHistory, PendingFailure, State
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.policy import FRESH_TRIES_MAX
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.jobs import Needs, Resize


def retry_or_fail(turn: Round) -> None:
    state = turn.state
    _carry_out_stops(turn)
    failed: dict[str, list[int]] = {}
    again: dict[str, list[int]] = {}
    grown: dict[int, list[int]] = {}
    for job, failure in state.pending_failures.items():
        needs = state.needs[failure.needs]
        memory_bytes = _more_memory(needs, failure)
        reason = _reason_to_fail(state, job, needs, failure, memory_bytes)
        if reason is not None:
            failed.setdefault(reason, []).append(job)
            continue
        again.setdefault(failure.outcome, []).append(job)
        if memory_bytes:
            grown.setdefault(memory_bytes, []).append(job)
    for memory_bytes, jobs in grown.items():
        turn.emit(ev.Resized(to_ranges(jobs), Resize(memory_bytes=memory_bytes)))
    for outcome, jobs in again.items():
        if outcome in ("interrupted", "lost"):
            turn.emit(ev.Requeued(to_ranges(jobs), "interrupted"))
        else:
            turn.emit(ev.Requeued(to_ranges(jobs), "memory" if outcome == "out_of_memory" else "retry"))
    for reason, jobs in failed.items():
        turn.emit(ev.Failed(to_ranges(jobs), reason))


def is_retried_on(needs: Needs, exit_code: int | None) -> bool:
    """A killed program ends as -9, or as 137 if a shell stood above it, so the two count as the same."""
    if not needs.retry_on:
        return True
    return exit_code is not None and _as_in_bash(exit_code) in map(_as_in_bash, needs.retry_on)


def _as_in_bash(exit_code: int) -> int:
    return 128 - exit_code if exit_code < 0 else exit_code


def _carry_out_stops(turn: Round) -> None:
    state = turn.state
    stopped = {job: then for job, then in state.stopping.items() if state.job_states[job] not in HELD}
    if redo := to_ranges(job for job, then in stopped.items() if then in ("redo", "discard")):
        turn.emit(ev.Requeued(redo, "resubmit", blocked=True))
    if cancel := to_ranges(job for job, then in stopped.items() if then in ("cancel", "discard")):
        turn.emit(ev.Canceled(cancel, "requested"))
    if remove := to_ranges(job for job, then in stopped.items() if then == "remove"):
        turn.emit(ev.Removed(remove))


def _more_memory(needs: Needs, failure: PendingFailure) -> int:
    """Twice what a job that ran out of memory had, up to the node's. 0 if that is no more."""
    node = failure.node
    if "out_of_memory" not in (failure.outcome, failure.cause):
        return 0
    had_bytes = needs.memory_bytes or node.memory_bytes * needs.cpus // max(node.cpus, needs.cpus)
    more_bytes = min(2 * had_bytes, node.memory_bytes)
    return more_bytes if more_bytes > needs.memory_bytes else 0


def _reason_to_fail(
    state: State, job: int, needs: Needs, failure: PendingFailure, memory_bytes: int
) -> str | None:
    """None if the job runs again. An empty reason leaves the last attempt to speak for itself."""
    past = state.failure_history.get(job) or FailureHistory()
    if failure.outcome in ("failed", "timeout"):
        wanted = is_retried_on(needs, failure.exit_code)
        if not (needs.rerun and wanted and past.failures <= needs.retries):
            return ""
    if not needs.rerun:
        return f"its attempt ended as {failure.outcome}, and it has rerun = false"
    if state.starts(job) >= STARTS_MAX - 1:
        return f"it has started {STARTS_MAX - 1} times, which is the most that a job may"
    if failure.outcome == "out_of_memory" and not memory_bytes:
        return f"it ran out of memory with all of the node's {format_size(failure.node.memory_bytes)}"
    outlasted = failure.cause == "outlasted"
    if outlasted and needs.checkpoint and (past.checkpoints or failure.exit_code == 0):
        # The signal may have come just as it finished, or one save was slow. Another attempt shows which.
        outlasted = state.starts(job) - past.checkpoints >= FRESH_TRIES_MAX
        if outlasted and failure.exit_code == 0:
            return (
                "it exited with 0 after SIGTERM, so it may be unfinished. After that signal, "
                f"it must save its work and exit with {needs.checkpoint.exit_code}"
            )
    if outlasted or past.cut_short >= FRESH_TRIES_MAX:
        walltime_s = state.settings.groups[needs.group].walltime_s
        return "it outlasted a whole allocation" + (
            f" of {format_duration(walltime_s)}" if walltime_s else ""
        )
    if needs.checkpoint and past.checkpoints > needs.checkpoint.max:
        return f"it is unfinished after {needs.checkpoint.max} continuations, which is its checkpoint.max"
    if failure.outcome == "lost" and past.deaths >= DEATHS_MAX:
        return f"it was present at {DEATHS_MAX} unexplained runner deaths, and alone at the last"
    return None
