"""One pass over history for all that JADE's files hold. Loading DuckDB would take longer than a small run."""

from collections import Counter

from msgspec import Struct

from walkaway.common.ranges import ids_in
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit, control_decoder, runner_decoder
from walkaway.eventstore.format.layout import CONTROL
from walkaway.reports.workflow_view import WorkflowView

_EARLY_EXITS = ("walltime", "terminated", "setup_failed", "abandoned", "dead", "silent")


class LastAttempt(Struct, gc=False):
    runner: str
    started: ev.Started
    ended: ev.Ended | None = None

    @property
    def log(self) -> tuple[str, int, int, int]:
        return self.runner, self.started.folder, self.started.job, self.started.attempt


class RunError(Struct):
    time: float
    source: str
    message: str
    detail: str


class RunHistory:
    def __init__(self, view: WorkflowView) -> None:
        self.attempts: dict[int, LastAttempt] = {}  # Each job's last.
        self.canceled_by_blockers: dict[int, float] = {}  # When, for jobs that have not been revived since.
        self.runners: dict[str, ev.Joined] = {}
        self.samples: list[tuple[str, ev.Sampled]] = []
        self.aggregates: dict[tuple[str, int | None, int | None], ev.Aggregated] = {}
        self.notes: list[ev.Noted] = []
        self.errors: list[RunError] = []
        self.queued: list[tuple[float, ev.AllocationQueued]] = []
        self.closings: list[float] = []
        self._batches: dict[str, int] = {}
        self._local = view.state.local
        for commit in view.commits():
            if commit.stream == CONTROL:
                self._add_control(commit)
            else:
                self._add_runner(commit)

    def sources(self) -> dict[str, str]:
        """What JADE calls each runner's monitor. The batch is the allocation, or 0 on this machine."""
        sources, nodes = {}, Counter[int]()
        for runner in self.runners:
            batch = 0 if self._local else self._batches.get(runner, 0)
            sources[runner] = f"resource_monitor_batch_{batch}_{nodes[batch]}"
            nodes[batch] += 1
        return sources

    def _add_control(self, commit: Commit) -> None:
        time = commit.header.time
        for event in control_decoder.decode_lines(commit.body):
            match event:
                case ev.Materialized(canceled=jobs) | ev.Canceled(jobs=jobs, reason="dependency"):
                    self.canceled_by_blockers.update(dict.fromkeys(ids_in(jobs), time))
                case ev.Requeued(jobs=jobs) if self.canceled_by_blockers:
                    for job in ids_in(jobs):
                        self.canceled_by_blockers.pop(job, None)
                case ev.Admitted(runner=runner, allocation=int(number)):
                    self._batches[runner] = number
                case ev.AllocationQueued() if not self._local:
                    self.queued.append((time, event))
                case ev.Closing():
                    self.closings.append(time)
                case ev.HookEnded():
                    self._add_hook(time, "submitter", event)
                case ev.Paused(cause=cause, detail=detail) if cause != "requested":
                    self.errors.append(RunError(time, "submitter", "The run paused", f"{cause}: {detail}"))

    def _add_runner(self, commit: Commit) -> None:
        runner, time = commit.stream, commit.header.time
        for event in runner_decoder.decode_lines(commit.body):
            match event:
                case ev.Started():
                    self.attempts[event.job] = LastAttempt(runner, event)
                case ev.Ended():
                    self.attempts[event.job].ended = event
                case ev.Sampled():
                    self.samples.append((runner, event))
                case ev.Aggregated():
                    self.aggregates[runner, event.job, event.attempt] = event
                case ev.Noted():
                    self.notes.append(event)
                case ev.Joined():
                    self.runners[runner] = event
                case ev.NodeHookRan():
                    self._add_hook(time, self.runners[runner].process.host, event)
                case ev.Sealed(reason=reason, detail=detail) if reason in _EARLY_EXITS:
                    host = self.runners[runner].process.host
                    self.errors.append(RunError(time, host, "A node left early", f"{reason}: {detail}"))

    def _add_hook(self, time: float, source: str, ran: ev.HookEnded | ev.NodeHookRan) -> None:
        if ran.exit_code:
            detail = f"exit code {ran.exit_code}: {ran.stderr_tail}"
            self.errors.append(RunError(time, source, f"The {ran.hook} hook failed", detail))
