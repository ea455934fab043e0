"""The last that the surviving events say of each job, and all that they say of its attempts."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator

from msgspec import Struct

from walkaway.common.ranges import Ranges, ids_in, merge_ranges
from walkaway.eventstore.fold.state import (
    ASSIGNED,
    CANCELED,
    DROPPED,
    FAILED,
    GONE,
    HELD,
    OMITTED,
    READY,
    REMOVED,
    RUNNING,
    SUCCEEDED,
    UNMATERIALIZED,
    State,
    select_codes,
)
from walkaway.eventstore.fold.transitions import AFTER_OUTCOME
from walkaway.eventstore.format import events as ev


class Attempt(Struct, gc=False):
    runner: str
    assigned_at: int  # If its assignment is lost, the earliest commit that can have had it.
    is_retry: bool  # The job may have started before, and has not been resubmitted since.
    assigned: ev.Assigned | None = None
    started: ev.Started | None = None
    ended: ev.Ended | None = None


class Rerun(Struct, frozen=True):
    """No result of these jobs counts if it comes from before this control commit."""

    jobs: Ranges
    position: int
    with_dependents: bool


class JobEvidence:
    """READY stands for every materialized job that is still to run, since the gates decide that anew."""

    def __init__(self, lost_decisions: list[int]) -> None:
        self.codes = bytearray()
        self.since = array("I")  # The control commit that assigned a job, or else that last ruled on it.
        self.starts = array("H")
        self.has_started = bytearray()  # Since it was last resubmitted.
        self.attempts: list[dict[int, Attempt]] = []  # The first attempts by job, then the second, and so on.
        self.failure_reasons: dict[int, str] = {}  # A failed job that is not here awaits its ruling.
        self.reruns: list[Rerun] = []
        self.stopping: dict[int, int] = {}  # What each job that was told to stop is to become.
        self._lost = lost_decisions

    def grow(self, total: int) -> None:
        if (more := total - len(self.codes)) > 0:
            self.codes += bytes(more)
            self.has_started += bytes(more)
            self.since.frombytes(bytes(more * self.since.itemsize))
            self.starts.frombytes(bytes(more * self.starts.itemsize))

    def select(self, *codes: int, within: Ranges | None = None) -> Ranges:
        return select_codes(self.codes, codes, within)

    def attempt(self, job: int, number: int) -> Attempt | None:
        return self.attempts[number - 1].get(job) if 0 < number <= len(self.attempts) else None

    def held(self) -> Iterator[tuple[int, Attempt]]:
        """The jobs that were with a runner when they were last heard of."""
        for job in ids_in(self.select(*HELD)):
            if attempt := self.attempt(job, self.starts[job] + (self.codes[job] == ASSIGNED)):
                yield job, attempt

    def has_every_ruling_on(self, attempt: Attempt, before: int | None = None) -> bool:
        """Whether no control commit is lost from its assignment on."""
        return not any(attempt.assigned_at <= n and (before is None or n < before) for n in self._lost)

    def conclude_success(self, job: int) -> None:
        """Marks a held job as succeeded, although the event of its end is lost."""
        self.starts[job] += self.codes[job] == ASSIGNED
        self.codes[job], self.has_started[job] = SUCCEEDED, True

    def take_snapshot(self, state: State) -> None:
        self.grow(len(state.job_states))
        self.codes[: len(state.job_states)] = state.job_states
        self.reruns, self.stopping = [], {}
        by_user = merge_ranges(span[:2] for span in state.canceled_by_user)
        self._set(state.select(*range(UNMATERIALIZED + 1, ASSIGNED), CANCELED), READY, state.position)
        self._set(state.select(CANCELED, within=by_user), CANCELED, state.position)
        for job in ids_in(state.select(*range(UNMATERIALIZED + 1, DROPPED), REMOVED)):
            self.starts[job], self.since[job] = state.starts(job), state.position
            self.has_started[job] |= state.job_states[job] in (RUNNING, SUCCEEDED, FAILED)
        for job in ids_in(state.select(FAILED)):
            self.failure_reasons.setdefault(job, "")
        for runner in state.runners.values():
            for job in runner.held:
                number = state.starts(job) + (job not in runner.running)
                self._attempt_on(runner.id, job, number, state.position)
        for job, then in state.stopping.items():
            self._stop(((job, job + 1),), then, state.position)

    def read_decision(self, position: int, event: ev.ControlEvent) -> None:
        match event:
            case ev.Materialized():
                self._set(((event.first, event.first + event.count),), READY, position)
            case ev.Dropped():
                code = OMITTED if event.removed else DROPPED
                self._set(event.jobs, UNMATERIALIZED if event.undo else code, position)
            case ev.Assigned():
                self._assign(position, event)
            case ev.Stopped():
                self._stop(event.jobs, "remove" if event.remove else event.then, position)
            case ev.Released():
                self._release(event)
            case ev.Requeued():
                self._set(event.jobs, READY, position)
                for job in ids_in(event.jobs) if event.reason in ("resubmit", "restored") else ():
                    self.has_started[job] = False
            case ev.Failed():
                self._set(event.jobs, FAILED, position)
                self.failure_reasons |= dict.fromkeys(ids_in(event.jobs), event.reason)
            case ev.Canceled():
                self._set(event.jobs, READY if event.reason == "dependency" else CANCELED, position)
            case ev.Removed():
                self._set(event.jobs, REMOVED, position)
            case ev.Closing():
                # Every job has ended, and only a success needs no ruling.
                for job, attempt in list(self.held()):
                    if self.has_every_ruling_on(attempt, before=position):
                        self.conclude_success(job)

    def read_report(self, runner: str, event: ev.Started | ev.Ended | ev.Returned) -> None:
        if isinstance(event, ev.Returned):
            self._give_back(event.jobs)
            return
        job = event.job
        self.grow(job + 1)
        earliest = self._lost[bisect_right(self._lost, self.since[job]) :][:1] or [0]
        attempt = self._attempt_on(runner, job, event.attempt, earliest[0])
        self.starts[job], self.has_started[job], self.since[job] = event.attempt, True, attempt.assigned_at
        if isinstance(event, ev.Started):
            attempt.started, self.codes[job] = event, RUNNING
        else:
            attempt.ended, self.codes[job] = event, AFTER_OUTCOME[event.outcome]
            self.failure_reasons.pop(job, None)

    # --- What a request does, when the commit that applied it is lost

    def run_again(self, jobs: Ranges, position: int, *, restore: bool) -> None:
        self.grow(jobs[-1][1] if jobs else 0)
        self.reruns.append(Rerun(jobs, position, with_dependents=True))
        self._set(self.select(DROPPED, *[OMITTED] * restore, within=jobs), UNMATERIALIZED, position)
        if restore:
            self._set(self.select(REMOVED, within=jobs), READY, position)
        for job in ids_in(jobs) if self.stopping else ():
            if restore or self.stopping.get(job) != REMOVED:
                self.stopping.pop(job, None)

    def remove(self, jobs: Ranges) -> None:
        self.grow(jobs[-1][1] if jobs else 0)
        self._set(self.select(UNMATERIALIZED, DROPPED, within=jobs), OMITTED, 0)
        self._stop(self.select(*HELD, within=jobs), "remove", 0)
        self._set(self.select(READY, SUCCEEDED, FAILED, CANCELED, within=jobs), REMOVED, 0)

    def cancel(self, jobs: Ranges, position: int) -> None:
        self.grow(jobs[-1][1] if jobs else 0)
        self._set(self.select(UNMATERIALIZED, within=jobs), DROPPED, position)
        self._set(self.select(READY, within=jobs), CANCELED, position)
        self._stop(self.select(*HELD, within=jobs), "cancel", position)

    # ---

    def _set(self, jobs: Ranges, code: int, position: int) -> None:
        for start, stop in jobs:
            self.grow(stop)
            self.codes[start:stop] = bytes((code,)) * (stop - start)
            self.since[start:stop] = array("I", (position,)) * (stop - start)
        for job in ids_in(jobs) if self.stopping else ():
            self.stopping.pop(job, None)

    def _assign(self, position: int, event: ev.Assigned) -> None:
        self._set(event.jobs, ASSIGNED, position)
        attempts = self._numbered(event.attempt)
        for job in ids_in(event.jobs):
            self.starts[job] = event.attempt - 1
            attempts[job] = Attempt(event.runner, position, bool(self.has_started[job]), event)

    def _attempt_on(self, runner: str, job: int, number: int, assigned_at: int) -> Attempt:
        attempts = self._numbered(number)
        if job not in attempts or attempts[job].runner != runner:
            attempts[job] = Attempt(runner, assigned_at, bool(self.has_started[job]))
        return attempts[job]

    def _numbered(self, number: int) -> dict[int, Attempt]:
        self.attempts += [{} for _ in range(number - len(self.attempts))]
        return self.attempts[number - 1]

    def _stop(self, jobs: Ranges, then: str, position: int) -> None:
        if then in ("redo", "discard"):
            self.reruns.append(Rerun(jobs, position + 1, with_dependents=False))
        for job in ids_in(jobs):
            if then == "redo":
                self.stopping.pop(job, None)
            elif self.stopping.get(job) not in GONE:
                self.stopping[job] = REMOVED if then == "remove" else CANCELED

    def _release(self, event: ev.Released) -> None:
        self._give_back(event.returned)
        for job in ids_in(event.lost):
            self.grow(job + 1)
            self.starts[job] += self.codes[job] == ASSIGNED
            self.codes[job], self.has_started[job] = READY, True

    def _give_back(self, jobs: Ranges) -> None:
        for job in ids_in(self.select(ASSIGNED, within=jobs)):
            self._numbered(self.starts[job] + 1).pop(job, None)
            self.codes[job] = READY
