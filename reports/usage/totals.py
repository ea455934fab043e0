"""One pass over history that adds up all that `stats`, `accounting` and the report show.

Every workflow ends by writing its report. Loading DuckDB and planning the views would take longer than a
small workflow itself, so this reads the commits, and keeps a few numbers for each attempt.
"""

import heapq
from collections.abc import Callable

from walkaway.common.ranges import ids_in
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit, control_decoder, runner_decoder
from walkaway.eventstore.format.layout import CONTROL
from walkaway.reports.usage.series import Series
from walkaway.reports.usage.tallies import MEASURABLE_S, AttemptUsage, KindTally, RunnerTally
from walkaway.reports.workflow_view import WorkflowView

JOB_SERIES_MAX = 24
JOB_POINTS_MAX = 128

_Assignment = tuple[ev.Assigned, KindTally]


class UsageTotals:
    """`watch` is shown every attempt that started, a job's attempts in their order."""

    def __init__(self, view: WorkflowView, watch: Callable[[AttemptUsage], None] | None = None) -> None:
        self.view = view
        self.kinds: dict[tuple[str, str], KindTally] = {}
        self.runners: dict[str, RunnerTally] = {}
        self.leases: list[tuple[float, ev.LeaseAcquired]] = []
        self.start = self.end = view.state.created_time
        # Of the attempts that used the most memory: the peak, the job, the attempt and its samples.
        self.job_series: list[tuple[int, int, int, Series]] = []
        self._watch = watch
        self._assignments: dict[int, _Assignment] = {}
        self._running: dict[int, tuple[ev.Started, RunnerTally]] = {}
        self._sampled: dict[int, Series] = {}
        self._checkpointed_s: dict[int, float] = {}
        for commit in view.commits():
            self.end = max(self.end, commit.header.time)
            if commit.stream == CONTROL:
                self._add_control(commit)
            else:
                self._add_runner(commit)
        for job in list(self._running):
            self._cut_off(job, "running")

    def _add_control(self, commit: Commit) -> None:
        for event in control_decoder.decode_lines(commit.body):
            if type(event) is ev.Assigned:
                self._assignments.update(dict.fromkeys(ids_in(event.jobs), (event, self._kind_of(event))))
            elif type(event) is ev.Released:
                for job in ids_in(event.lost):
                    self._cut_off(job, "lost")
            elif type(event) is ev.Admitted:
                self.runners[event.runner].slots = event.slots
            elif type(event) is ev.LeaseAcquired:
                self.leases.append((commit.header.time, event))

    def _kind_of(self, assigned: ev.Assigned) -> KindTally:
        key = (assigned.needs.kind, assigned.needs.group)
        kind = self.kinds.get(key) or self.kinds.setdefault(key, KindTally(*key))
        kind.asked.add(assigned.needs)
        node = self.runners[assigned.runner].joined.node
        if kind.node is None or (node.cpus, node.memory_bytes) < (kind.node.cpus, kind.node.memory_bytes):
            kind.node = node
        return kind

    def _add_runner(self, commit: Commit) -> None:
        events, time = runner_decoder.decode_lines(commit.body), commit.header.time
        if events and type(joined := events[0]) is ev.Joined:
            self.runners[commit.stream] = RunnerTally(commit.stream, joined, time, time, joined.node.cpus)
        runner = self.runners[commit.stream]
        for event in events:
            if type(event) is ev.Started:
                self._running[event.job] = (event, runner)
            elif type(event) is ev.Ended:
                self._end(event)
            elif type(event) is ev.Sampled:
                self._sample(runner, event)
            elif type(event) is ev.Aggregated and event.job is None:
                runner.aggregated = event
            elif type(event) is ev.Described:
                runner.machine = event.machine
            elif type(event) is ev.NodeHookRan and event.exit_code:
                runner.hook_failed = True
            elif type(event) is ev.Sealed:
                runner.sealed, runner.sealed_time = event, time
        if not runner.killed:
            runner.heard = time

    def _sample(self, runner: RunnerTally, event: ev.Sampled) -> None:
        if event.job is None:
            runner.series.add(event.time, event.values)
        elif event.job in self._running:
            if event.job not in self._sampled:
                self._sampled[event.job] = Series(JOB_POINTS_MAX)
            self._sampled[event.job].add(event.time, event.values)

    def _end(self, event: ev.Ended) -> None:
        assigned, kind = self._assignments[event.job]
        seconds, rss_bytes = event.seconds, event.max_rss_bytes or 0
        if rss_bytes > kind.max_rss_bytes:
            kind.max_rss_bytes = rss_bytes
        if event.cpu_seconds is not None:
            kind.cpu_seconds += event.cpu_seconds
            kind.measured_s += seconds
            kind.measured_cpu_s += seconds * assigned.needs.cpus
        earlier_s = self._checkpointed_s.pop(event.job, 0.0)
        if event.outcome == "succeeded":
            kind.seconds.append(seconds + earlier_s)
            if seconds >= MEASURABLE_S and event.cpu_seconds is not None:
                kind.cpus_used.append(event.cpu_seconds / seconds)
            if kind.too_little_bytes and event.attempt > 1:
                rss_bytes = max(rss_bytes, assigned.needs.memory_bytes)
            if rss_bytes > kind.enough_bytes:
                kind.enough_bytes = rss_bytes
        elif event.outcome == "out_of_memory":
            kind.too_little_bytes = max(kind.too_little_bytes, rss_bytes, assigned.needs.memory_bytes)
        elif event.outcome == "interrupted":
            saved_s = seconds if event.cause == "checkpoint" else 0.0
            self._checkpointed_s[event.job] = earlier_s + saved_s
        self._close(event.job, event.outcome, seconds, event)

    def _cut_off(self, job: int, outcome: str) -> None:
        """All that is known is that it still ran when its runner was last heard."""
        started, runner = self._running[job]
        self._close(job, outcome, max(runner.heard - started.time, 0.0), None)

    def _close(self, job: int, outcome: str, seconds: float, ended: ev.Ended | None) -> None:
        started, runner = self._running.pop(job)
        assigned, kind = self._assignments.pop(job)
        kind.outcomes[outcome] = kind.outcomes.get(outcome, 0) + 1
        runner.outcomes[outcome] = runner.outcomes.get(outcome, 0) + 1
        if ended is not None and ended.cpu_seconds:
            runner.cpu_seconds += ended.cpu_seconds
        key, end = (kind.kind, kind.group), started.time + seconds
        if assigned.alone:
            holders = (runner, *(self.runners[name] for name in assigned.partners))
            cpus = sum(_hold(holder, key, started.time, end, holder.slots) for holder in holders)
        else:
            cpus = _hold(runner, key, started.time, end, assigned.needs.cpus)
        if self._sampled and (series := self._sampled.pop(job, None)):
            self._keep_series(started, series)
        if self._watch is not None:
            attempt = AttemptUsage(job, started.attempt, runner.id, started.time, end, outcome, None, cpus)
            if ended is not None:
                attempt.exit_code, attempt.max_rss_bytes = ended.exit_code, ended.max_rss_bytes
            self._watch(attempt)

    def _keep_series(self, started: ev.Started, series: Series) -> None:
        if series.samples > 1:
            peak_bytes = int(series.extents().get("rss_bytes", (0, 0, 0))[2])
            keep = heapq.heappush if len(self.job_series) < JOB_SERIES_MAX else heapq.heappushpop
            keep(self.job_series, (peak_bytes, started.job, started.attempt, series))


def _hold(runner: RunnerTally, kind: tuple[str, str], start: float, end: float, cpus: int) -> int:
    runner.spans.extend((start, end, cpus))
    runner.held_cpu_s[kind] = runner.held_cpu_s.get(kind, 0.0) + cpus * (end - start)
    return cpus
