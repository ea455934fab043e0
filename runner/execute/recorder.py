"""Samples the node and its jobs from a thread of its own, and turns the samples into events."""

import threading
import time
from collections.abc import Callable

from walkaway.eventstore.format.events import Aggregated, RunnerEvent, Sampled
from walkaway.runner.execute.execution import Execution
from walkaway.runner.execute.executor import Executor
from walkaway.workflow.model.settings import Monitoring

START_DELAY_S = 1.0  # The first jobs do not wait for psutil's import, and a shorter run never pays for it.
SUMMARY_EVERY_S = 300.0  # So that a runner that is killed has reported most of what it saw.
JOB_AGE_MIN_S = 0.05  # CPU time comes in ticks, too coarse for a younger job.
CPU_SHARE_MAX = 0.008  # Of one core, at the default interval or a longer one.


class _Series:
    """The samples of the node, or of one attempt."""

    def __init__(self, periodic: bool, record: Callable[[RunnerEvent], None], of: Execution | None) -> None:
        from walkaway.machine.samplers import ProcessSampler, Summary

        self._periodic = periodic
        self._record = record
        self._subject = (of.launch.job, of.launch.attempt) if of else (None, None)
        self._summary = Summary()
        self._reported_samples = 0
        self._report_at = of.started_at + SUMMARY_EVERY_S if of else 0.0
        # A warm worker's CPU time began before this attempt did.
        self.processes = ProcessSampler(of.started_at if of and of.worker is None else None)

    def add(self, values: dict[str, float]) -> None:
        if not values:
            return
        if self._periodic:
            self._record(Sampled(time.time(), values, *self._subject))
            return
        self._summary.add(values)
        if time.monotonic() >= self._report_at:
            self.report()

    def report(self) -> None:
        if self._summary.samples > self._reported_samples:
            self._reported_samples = self._summary.samples
            self._report_at = time.monotonic() + SUMMARY_EVERY_S
            self._record(
                Aggregated(time.time(), self._summary.samples, self._summary.values(), *self._subject)
            )


class Recorder:
    def __init__(
        self, monitoring: Monitoring, executor: Executor, record: Callable[[RunnerEvent], None]
    ) -> None:
        self._monitoring = monitoring
        self._periodic = monitoring.mode == "periodic"
        self._executor = executor
        self._record = record
        self._jobs: dict[int, tuple[Execution, _Series]] = {}
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, name="monitor", daemon=True)
        if monitoring.mode != "none":
            self._thread.start()

    def job_ended(self, job: int) -> None:
        if job in self._jobs:
            with self._lock:
                if watched := self._jobs.pop(job, None):
                    watched[1].report()

    def close(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        interval_s = self._monitoring.interval_s
        if self._stopping.wait(min(interval_s, START_DELAY_S)):
            return
        from walkaway.machine.samplers import MachineSampler

        machine = MachineSampler(self._monitoring.stats)
        node = _Series(self._periodic, self._record, None)
        self._sample_jobs()
        pause_s = interval_s
        while not self._stopping.wait(pause_s):
            began_s = time.thread_time()
            node.add(machine.sample())
            self._sample_jobs()
            if interval_s >= Monitoring().interval_s:
                pause_s = max(interval_s, (time.thread_time() - began_s) / CPU_SHARE_MAX)
        node.add(machine.sample())
        node.report()
        for job in list(self._jobs):
            self.job_ended(job)

    def _sample_jobs(self) -> None:
        if "process" not in self._monitoring.stats:
            return
        running = self._executor.running
        for job, (execution, _) in self._jobs.copy().items():
            if running.get(job) is not execution:  # It ended just as we began to watch it.
                self.job_ended(job)
        for job, execution in running.copy().items():
            if time.monotonic() - execution.started_at < JOB_AGE_MIN_S:
                continue
            watched = self._jobs.get(job) or (execution, _Series(self._periodic, self._record, execution))
            members = self._executor.trees.members(execution.tree)
            values = watched[1].processes.sample(stat.pid for stat in members)
            with self._lock:
                if values and running.get(job) is execution:
                    self._jobs[job] = watched
                    execution.sampled_rss_bytes = max(execution.sampled_rss_bytes, int(values["rss_bytes"]))
                    watched[1].add(values)
