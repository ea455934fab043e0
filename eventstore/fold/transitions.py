"""Every change of state that a job may make, and the steps that the parts of the fold share."""

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.blocks import count_change
from walkaway.eventstore.fold.state import (
    ASSIGNED,
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    OMITTED,
    READY,
    REMOVED,
    RUNNING,
    STATE_NAMES,
    SUCCEEDED,
    UNMATERIALIZED,
    FailureHistory,
    RunnerState,
    State,
)
from walkaway.eventstore.format.errors import IllegalEventError

# For each cause, the states in which it may find a job. Starts and ends are checked where they fold.
ALLOWED: dict[str, tuple[int, ...]] = {
    "materialize": (UNMATERIALIZED,),
    "drop": (UNMATERIALIZED,),
    "undrop": (DROPPED,),
    "unomit": (OMITTED,),
    "remove": (BLOCKED, READY, SUCCEEDED, FAILED, CANCELED),
    "restored": (REMOVED,),
    "block": (READY,),
    "unblock": (BLOCKED,),
    "assign": (READY,),
    "bind": (BLOCKED,),
    "return": (ASSIGNED,),
    "lose": (RUNNING,),
    "retry": (FAILED,),
    "memory": (FAILED,),
    "interrupted": (READY,),
    "dependency": (READY,),
    "bad_node": (BLOCKED, READY, SUCCEEDED, FAILED, CANCELED),
    "resubmit": (BLOCKED, READY, SUCCEEDED, FAILED, CANCELED),
    "fail": (READY, FAILED),
    "cancel": (BLOCKED, READY, FAILED, CANCELED),
}

AFTER_OUTCOME = {
    "succeeded": SUCCEEDED,
    "failed": FAILED,
    "timeout": FAILED,
    "out_of_memory": FAILED,
    "interrupted": READY,
    "lost": READY,
    "canceled": CANCELED,
}


_Rule = TypeVar("_Rule", bound=Callable[[State, Any], None])
RULES: dict[type, Callable[[State, Any], None]] = {}


def rule(function: _Rule) -> _Rule:
    """Make a function the fold of the control event that it takes."""
    RULES[get_type_hints(function)["event"]] = function
    return function


def runner_named(state: State, name: str) -> RunnerState:
    if name not in state.runners:
        raise IllegalEventError(f"runner {name} is unknown or released")
    return state.runners[name]


def move(state: State, jobs: Ranges, cause: str, target: int) -> None:
    codes, counts, allowed = state.job_states, state.counts, ALLOWED[cause]
    for start, stop in jobs:
        found = [codes.count(code, start, stop) for code in allowed]
        if sum(found) != stop - start or start < 0:
            job = next(
                job for job in range(start, stop) if not 0 <= job < len(codes) or codes[job] not in allowed
            )
            now = STATE_NAMES[codes[job]] if 0 <= job < len(codes) else "unknown"
            raise IllegalEventError(f"job {job} is {now}, which does not allow '{cause}'")
        for code, count in zip(allowed, found, strict=True):
            counts[code] -= count
        counts[target] += stop - start
        codes[start:stop] = bytes((target,)) * (stop - start)
    count_change(state, jobs)


def remove_from_runner(state: State, runner: RunnerState, job: int) -> int:
    """Take a job off a runner's books, and return the index of its needs."""
    index = runner.held.pop(job, None)
    if index is None:
        raise IllegalEventError(f"runner {runner.id} does not hold job {job}")
    started = runner.running.pop(job, None) is not None
    special = runner.constrained_assignments.pop(job, None) if runner.constrained_assignments else None
    if special is None or started or not special.after:
        runner.load = runner.load.plus(state.needs[index], -1)
    if special is not None:
        for name in (runner.id, *special.partners):
            if name in state.runners and state.runners[name].exclusive_job == job:
                state.runners[name].exclusive_job = None
    return index


def failure_history_of(state: State, job: int) -> FailureHistory:
    return state.failure_history.setdefault(job, FailureHistory())
