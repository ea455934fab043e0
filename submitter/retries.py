"""The ruling on each attempt that did not succeed: run it again, or fail it with a reason."""

from walkaway.eventstore import events as ev
from walkaway.eventstore.fold_runner import STARTS_MAX
from walkaway.eventstore.state import DEATHS_MAX, HELD, Setback, State, Trouble
from walkaway.submitter.round import Round
from walkaway.workflow.jobs import Needs, Resize
from walkaway.workflow.ranges import to_ranges
from walkaway.workflow.units import format_duration, format_size

FRESH_TRIES_MAX = 2


def rule_on_setbacks(round: Round) -> None:
    state = round.state
    _carry_out_stops(round)
    failed: dict[str, list[int]] = {}
    again: dict[str, list[int]] = {}
    grown: dict[int, list[int]] = {}
    for job, setback in state.setbacks.items():
        needs = state.needs[setback.needs]
        memory_bytes = _more_memory(needs, setback)
        reason = _reason_to_fail(state, job, needs, setback, memory_bytes)
        if reason is not None:
            failed.setdefault(reason, []).append(job)
            continue
        again.setdefault(setback.outcome, []).append(job)
        if memory_bytes:
            grown.setdefault(memory_bytes, []).append(job)
    for memory_bytes, jobs in grown.items():
        round.emit(ev.Resized(to_ranges(jobs), Resize(memory_bytes=memory_bytes)))
    for outcome, jobs in again.items():
        if outcome in ("interrupted", "lost"):
            round.emit(ev.Requeued(to_ranges(jobs), "interrupted"))
        else:
            round.emit(ev.Requeued(to_ranges(jobs), "memory" if outcome == "out_of_memory" else "retry"))
    for reason, jobs in failed.items():
        round.emit(ev.Failed(to_ranges(jobs), reason))


def is_retried_on(needs: Needs, exit_code: int | None) -> bool:
    """A killed program ends as -9, or as 137 if a shell stood above it, so the two count as the same."""
    if not needs.retry_on:
        return True
    return exit_code is not None and _as_in_bash(exit_code) in map(_as_in_bash, needs.retry_on)


def _as_in_bash(exit_code: int) -> int:
    return 128 - exit_code if exit_code < 0 else exit_code


def _carry_out_stops(round: Round) -> None:
    state = round.state
    stopped = {job: then for job, then in state.stopping.items() if state.codes[job] not in HELD}
    if redo := to_ranges(job for job, then in stopped.items() if then == "redo"):
        round.emit(ev.Requeued(redo, "resubmit", blocked=True))
    if cancel := to_ranges(job for job, then in stopped.items() if then == "cancel"):
        round.emit(ev.Canceled(cancel, "requested"))


def _more_memory(needs: Needs, setback: Setback) -> int:
    """Twice what a job that ran out of memory had, up to the node's. 0 if that is no more."""
    node = setback.node
    if "out_of_memory" not in (setback.outcome, setback.cause):
        return 0
    had_bytes = needs.memory_bytes or node.memory_bytes * needs.cpus // max(node.cpus, needs.cpus)
    more_bytes = min(2 * had_bytes, node.memory_bytes)
    return more_bytes if more_bytes > needs.memory_bytes else 0


def _reason_to_fail(state: State, job: int, needs: Needs, setback: Setback, memory_bytes: int) -> str | None:
    """None if the job runs again. An empty reason leaves the last attempt to speak for itself."""
    trouble = state.trouble.get(job) or Trouble()
    if setback.outcome in ("failed", "timeout"):
        wanted = is_retried_on(needs, setback.exit_code)
        if not (needs.rerun and wanted and trouble.failures <= needs.retries):
            return ""
    if not needs.rerun:
        return f"its attempt ended as {setback.outcome}, and it has rerun = false"
    if state.starts(job) >= STARTS_MAX - 1:
        return f"it has started {STARTS_MAX - 1} times, which is the most that a job may"
    if setback.outcome == "out_of_memory" and not memory_bytes:
        return f"it ran out of memory with all of the node's {format_size(setback.node.memory_bytes)}"
    if setback.cause == "outlasted" or trouble.cut_short >= FRESH_TRIES_MAX:
        walltime_s = state.settings.groups[needs.group].walltime_s
        return "it outlasted a whole allocation" + (
            f" of {format_duration(walltime_s)}" if walltime_s else ""
        )
    if needs.checkpoint and trouble.checkpoints > needs.checkpoint.max:
        return f"it is unfinished after {needs.checkpoint.max} continuations, which is its checkpoint.max"
    if setback.outcome == "lost" and trouble.deaths >= DEATHS_MAX:
        return f"it was present at {DEATHS_MAX} unexplained runner deaths, and alone at the last"
    return None
