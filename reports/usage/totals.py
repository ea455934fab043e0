"""One pass over history that adds up all that `stats`, `accounting` and the report show.

Every workflow ends by writing its report. Loading DuckDB and planning the views would take longer than a
small workflow itself, so this reads the commits, and keeps a few numbers for each attempt. In a large
workflow, the query cache has those numbers for all but the newest commits.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator

from walkaway.common.ranges import ids_in
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit, control_decoder, runner_decoder
from walkaway.eventstore.format.layout import CONTROL
from walkaway.reports.usage.series import Series
from walkaway.reports.usage.tallies import (
    MEASURABLE_S,
    Assignment,
    AttemptUsage,
    KindTally,
    RunnerTally,
    Tallies,
)
from walkaway.reports.usage.tally_cache import encode_tallies, read_tallies, write_tallies
from walkaway.reports.workflow_view import WorkflowView

JOB_SERIES_MAX = 24
JOB_POINTS_MAX = 128

Watch = Callable[[AttemptUsage], None]


class UsageTotals:
    """It starts from the tallies in the query cache, if there are any, and `use_cache` allows it.

    `watch` is shown every attempt that it comes across from there on, a job's attempts in their order.
    """

    def __init__(self, view: WorkflowView, watch: Watch | None = None, *, use_cache: bool = True) -> None:
        packs, tallies = _starting_point(view, use_cache)
        adder = _Adder(tallies, watch)
        adder.add(view.commits(first_pack=packs))
        adder.cut_off_running()
        self.view = view
        self.is_from_cache = packs > 0
        self.start, self.end = view.state.created_time, tallies.end
        self.kinds, self.runners, self.leases = tallies.kinds, tallies.runners, tallies.leases
        self.job_series, self.picker = tallies.job_series, tallies.picker


def fill_tally_cache(view: WorkflowView) -> int:
    """Bring the stored tallies up to the last pack, and return how many files that took."""
    packs, tallies = _starting_point(view, use_cache=True)
    if packs == len(view.packs):
        return 0
    _Adder(tallies).add(view.packed_commits(view.packs[packs:]))
    write_tallies(view, tallies)
    return 1


def tally_differences(view: WorkflowView) -> Iterator[str]:
    if stored := read_tallies(view):
        _, tallies = _starting_point(view, use_cache=False)
        _Adder(tallies).add(view.packed_commits(view.packs[: stored.packs]))
        if encode_tallies(tallies) != encode_tallies(stored.tallies):
            yield f"{stored.path} differs from the events, so delete it"


def _starting_point(view: WorkflowView, use_cache: bool) -> tuple[int, Tallies]:
    """A number of packs, and their tallies."""
    stored = read_tallies(view) if use_cache else None
    return (stored.packs, stored.tallies) if stored else (0, Tallies(view.state.created_time))


class _Adder:
    def __init__(self, tallies: Tallies, watch: Watch | None = None) -> None:
        self._tallies, self._watch = tallies, watch
        self.kinds, self.runners = tallies.kinds, tallies.runners
        self._assignments, self._running = tallies.assignments, tallies.running
        self._sampled, self._checkpointed_s = tallies.sampled, tallies.checkpointed_s

    def add(self, commits: Iterable[Commit]) -> None:
        for commit in commits:
            self._tallies.end = max(self._tallies.end, commit.header.time)
            if commit.stream == CONTROL:
                self._add_control(commit)
            else:
                self._add_runner(commit)

    def cut_off_running(self) -> None:
        for job in list(self._running):
            self._cut_off(job, "running")

    def _add_control(self, commit: Commit) -> None:
        for event in control_decoder.decode_lines(commit.body):
            if type(event) is ev.Assigned:
                self._assignments.update(dict.fromkeys(ids_in(event.jobs), self._assign(event)))
            elif type(event) is ev.Released:
                for job in ids_in(event.lost):
                    self._cut_off(job, "lost")
            elif type(event) is ev.Admitted:
                self.runners[event.runner].slots = event.slots
            elif type(event) is ev.LeaseAcquired:
                self._tallies.leases.append((commit.header.time, event))

    def _assign(self, assigned: ev.Assigned) -> Assignment:
        key = (assigned.needs.kind, assigned.needs.group)
        kind = self.kinds.get(key) or self.kinds.setdefault(key, KindTally(*key))
        kind.asked[assigned.needs] = None
        node = self.runners[assigned.runner].joined.node
        if kind.node is None or (node.cpus, node.memory_bytes) < (kind.node.cpus, kind.node.memory_bytes):
            kind.node = node
        return Assignment(key, assigned.needs, assigned.alone, assigned.partners)

    def _add_runner(self, commit: Commit) -> None:
        events, time = runner_decoder.decode_lines(commit.body), commit.header.time
        if events and type(joined := events[0]) is ev.Joined:
            self.runners[commit.stream] = RunnerTally(commit.stream, joined, time, time, joined.node.cpus)
        runner = self.runners[commit.stream]
        for event in events:
            if type(event) is ev.Started:
                self._running[event.job] = (event, runner.id)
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
        assigned = self._assignments[event.job]
        kind = self.kinds[assigned.kind]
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
        self._close(job, outcome, max(self.runners[runner].heard - started.time, 0.0), None)

    def _close(self, job: int, outcome: str, seconds: float, ended: ev.Ended | None) -> None:
        (started, name), assigned = self._running.pop(job), self._assignments.pop(job)
        runner, kind = self.runners[name], self.kinds[assigned.kind]
        kind.outcomes[outcome] = kind.outcomes.get(outcome, 0) + 1
        runner.outcomes[outcome] = runner.outcomes.get(outcome, 0) + 1
        if ended is not None and ended.cpu_seconds:
            runner.cpu_seconds += ended.cpu_seconds
        key, end = assigned.kind, started.time + seconds
        if assigned.alone:
            holders = (runner, *(self.runners[name] for name in assigned.partners))
            cpus = sum(_hold(holder, key, started.time, end, holder.slots) for holder in holders)
        else:
            cpus = _hold(runner, key, started.time, end, assigned.needs.cpus)
        if self._sampled and (series := self._sampled.pop(job, None)):
            self._keep_series(started, series)
        attempt = AttemptUsage(job, started.attempt, runner.id, started.time, end, outcome, None, cpus)
        if ended is not None:
            attempt.exit_code, attempt.max_rss_bytes = ended.exit_code, ended.max_rss_bytes
        self._tallies.picker.add(attempt)
        if self._watch is not None:
            self._watch(attempt)

    def _keep_series(self, started: ev.Started, series: Series) -> None:
        if series.samples > 1:
            peak_bytes = int(series.extents().get("rss_bytes", (0, 0, 0))[2])
            keep = heapq.heappush if len(self._tallies.job_series) < JOB_SERIES_MAX else heapq.heappushpop
            keep(self._tallies.job_series, (peak_bytes, started.job, started.attempt, series))


def _hold(runner: RunnerTally, kind: tuple[str, str], start: float, end: float, cpus: int) -> int:
    runner.spans.add(start, end, cpus)
    runner.held_cpu_s[kind] = runner.held_cpu_s.get(kind, 0.0) + cpus * (end - start)
    return cpus
