"""Runs one sweep on a scripted fleet, and prints its figures as JSON.

python -m benchmarks.long_run FOLDER JOBS RUNNERS

The submitter, its packs and the files are real. The queue, the clock and the runners are scripted, and share
the submitter's process. Each tenth of the jobs adds a line to the standard error.
"""

import gc
import os
import sys
import time
from itertools import islice

import msgspec

from benchmarks.bench import MB, require
from benchmarks.workflows import peak_bytes
from tests.desk import ScriptedRunner, UncheckedDesk, many
from walkaway.eventstore.fold.state import READY, SUCCEEDED, UNMATERIALIZED
from walkaway.eventstore.format import events as ev

SLOTS = 100
JOB_S = 60.0
COMMITS_PER_JOB = 4  # While one job runs, its runner commits so often.
IDLE_ROUNDS_MAX = 100


class Tenth(msgspec.Struct):
    runners: int
    submitter_cpu_s: float
    peak_bytes: int  # So far.


class LongRun(msgspec.Struct):
    tenths: list[Tenth]
    takeover_s: float


class _Fleet(UncheckedDesk):
    def work(self, runners_max: int) -> None:
        self.clock.sleep(JOB_S / COMMITS_PER_JOB - self.state.settings.timing.poll_s)
        for runner in self.runners:
            if runner.alive and runner.record:
                _report(runner)
        waiting = (each for each in self.pending() if self.queue.rows[each.scheduler_id].phase == "pending")
        for allocation in islice(waiting, runners_max - len(self.runners)):
            self.grant(allocation, cpus=SLOTS, memory_bytes=256 << 30, left_s=300_000, rounds=0)

    def replace_submitter(self) -> float:
        """Seconds from the first read of the store until the new submitter has committed its first round."""
        del self.submitter, self.state, self.definitions
        gc.collect()
        began_s = time.perf_counter()
        self.take_over()
        self.submitter.step()
        seconds = time.perf_counter() - began_s
        last = self.submitter.history.control.read(self.state.position)
        left = self.state.count(UNMATERIALIZED, READY)
        require(b'"Assigned"' in last.body or not left, "the new submitter handed out no job")
        return seconds


def _report(runner: ScriptedRunner) -> None:
    """End the jobs that have run longest, and fill the free slots."""
    record, now = runner.record, runner.desk.clock.time
    if record.dismissed and not record.held:
        runner.leave("finished")
        return
    ended = list(islice(record.running, SLOTS // COMMITS_PER_JOB))
    waiting = (job for job in record.held if job not in record.running)
    started = islice(waiting, SLOTS - len(record.running) + len(ended))
    runner.write(
        *(ev.Ended(job, 1, now, "succeeded", JOB_S, 0, JOB_S, 100 * MB) for job in ended),
        *(ev.Started(job, 1, now) for job in started),
    )


def run(folder: str, jobs: int, runners: int) -> LongRun:
    gc.set_threshold(50_000)  # As in the submitter's own process.
    flow = many(jobs, estimate=f"{JOB_S:g}s")
    fleet = _Fleet(folder, flow, max_nodes=runners, cpus_per_node=SLOTS, walltime="100h", queue_poll=60)
    found, cpu_s, idle_rounds = LongRun([], 0.0), 0.0, 0
    while not fleet.state.finished:
        fleet.work(runners)
        done = fleet.state.counts[SUCCEEDED]
        if len(found.tenths) == 9 and not found.takeover_s:
            found.takeover_s = fleet.replace_submitter()
        else:
            began_s = time.process_time()
            fleet.submitter.step()
            cpu_s += time.process_time() - began_s
        require(not (error := fleet.submitter.history.note.packing_error), f"packing failed: {error}")
        idle_rounds = idle_rounds + 1 if fleet.state.counts[SUCCEEDED] == done else 0
        require(idle_rounds < IDLE_ROUNDS_MAX, "the submitter made no more progress")
        if 10 * fleet.state.counts[SUCCEEDED] >= (len(found.tenths) + 1) * jobs:
            found.tenths.append(Tenth(len(fleet.state.runners), cpu_s, peak_bytes(os.getpid())))
            print(found.tenths[-1], file=sys.stderr)
            cpu_s = 0.0
    require(len(fleet.runners) == runners, f"{len(fleet.runners)} runners joined, not {runners}")
    found.tenths[-1].peak_bytes = peak_bytes(os.getpid())
    return found


if __name__ == "__main__":
    print(msgspec.json.encode(run(os.path.abspath(sys.argv[1]), *map(int, sys.argv[2:]))).decode())
