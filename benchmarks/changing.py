"""What a small change costs when the workflow is large or has a long past."""

import json
import sys

from benchmarks.bench import CHECKOUT, LONG_TIMEOUT_S, Bench
from benchmarks.finished import million_jobs
from benchmarks.table import Row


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
