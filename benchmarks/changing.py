"""What a small change costs when the workflow is large or has a long past."""

import json
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path

import walkaway
from benchmarks.bench import CHECKOUT, LONG_TIMEOUT_S, WALKAWAY, Bench, require, times
from benchmarks.finished import million_jobs
from benchmarks.peers import SLOTS
from benchmarks.table import Row
from benchmarks.workflows import stopping

EARLY_ADD = 10
ADDS_PER_SAMPLE = 5


def requests(bench: Bench) -> None:
    """The submitter's CPU time for the round that cancels, resubmits or updates one job of a million.

    One workflow is a list of independent jobs. The other has listed chains of four, and one sweep behind
    another. Once a workflow has finished, each request meets a new submitter. Its runner is scripted.
    """
    jobs = max(million_jobs(bench), 1000)
    for shape in ("plain", "linked"):
        command = (sys.executable, "-m", "benchmarks.time_requests", bench.folder(), shape, jobs)
        done = bench.run(*command, cwd=CHECKOUT, timeout_s=LONG_TIMEOUT_S)
        for name, seconds in json.loads(done.stdout.read_text()).items():
            bench.add(Row(f"One of {jobs:,} {shape} jobs, {name}", 1000 * seconds, " ms", 50, "under"))


def late_add(bench: Bench) -> None:
    """`add` of one named no-op job to a live local run after 5,000 such calls, against the same after 10.

    The two runs take turns, first with the command and then with five calls of `Run.add` in a row.
    """
    calls, numbers = bench.scaled(5000, least=2 * EARLY_ADD), count()

    def one_job(command: str) -> walkaway.Workflow:
        workflow = walkaway.Workflow()
        workflow.add(command, name=f"job-{next(numbers)}")
        return workflow

    def call_s(output: Path) -> float:
        workflow, began_s = one_job("true"), time.perf_counter()
        require(walkaway.open(output).add(workflow) == 1, "The job was not added.")
        return time.perf_counter() - began_s

    def calls_s(output: Path) -> float:
        call_s(output)  # It reads the history, as the command does.
        return sum(call_s(output) for _ in range(ADDS_PER_SAMPLE)) / ADDS_PER_SAMPLE

    def command_s(output: Path) -> float:
        path = bench.work / "job.json"
        path.write_text(json.dumps({"jobs": [{"name": f"job-{next(numbers)}", "command": "true"}]}))
        return bench.run(WALKAWAY, "add", path, "-o", output).seconds

    with stopping(bench.folder() / "output") as late, stopping(bench.folder() / "output") as early:
        for output, number in ((late, calls), (early, EARLY_ADD)):
            one_job("sleep 36000").submit(output, local=True, jobs_per_node=SLOTS)
            for _ in range(number - 1):
                call_s(output)
        for name, add in (("`walkaway add`", command_s), ("`Run.add`", calls_s)):
            turns = {f"{name}, late": partial(add, late), f"{name}, early": partial(add, early)}
            measure = f"{name} number {calls:,}, time against number {EARLY_ADD}"
            bench.add(times(measure, *bench.interleave(turns).values(), 1.5))
