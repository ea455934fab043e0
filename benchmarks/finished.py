"""The folders of long real runs. Each is made once and kept, with a record of how its run went."""

import shutil
import sys
from pathlib import Path

import msgspec

from benchmarks.bench import LONG_TIMEOUT_S, MILLION, WALKAWAY, Bench, require, write_commands
from benchmarks.machine import conditions
from benchmarks.peers import SLOTS
from benchmarks.workflows import NO_OP, RunnerWatch, require_succeeded, stopping, uncached_blocks
from walkaway.submitter.effects.hooks import CACHED_JOBS_MIN

RECORD = "benchmark.json"


class Record(msgspec.Struct):
    jobs: int
    run_s: float | None = None  # None: the folder was made by someone else.
    runner_peak_bytes: int | None = None
    conditions: str = ""
    verify_s: float | None = None


def run_no_ops(bench: Bench, output: Path, jobs: int) -> Record:
    commands, watch = write_commands(bench.folder() / "jobs.txt", NO_OP, jobs), RunnerWatch(output)
    began = conditions()
    with stopping(output):
        submit = (WALKAWAY, "submit", commands, "--local", "-j", SLOTS, "-o", output)
        timed = bench.run(*submit, cwd=output.parent, meanwhile=watch, timeout_s=LONG_TIMEOUT_S)
    is_cached = jobs < CACHED_JOBS_MIN or not uncached_blocks(bench, output)
    require(is_cached, f"{output} finished without its query cache")
    return Record(jobs, timed.seconds, watch.peak_bytes or None, began)


def finished_run(bench: Bench, jobs: int) -> tuple[Path, Record]:
    """A folder in which that many no-op jobs have succeeded, and which has passed `replay --verify`."""
    given = bench.million if jobs == million_jobs(bench) else None
    output = given or bench.cache / str(jobs)
    path = output / RECORD
    if path.exists():
        record = msgspec.json.decode(path.read_bytes(), type=Record)
        require(record.jobs == jobs, f"{output} has {record.jobs} jobs, and this scale needs {jobs}")
    elif given:
        record = Record(jobs)
    else:
        print(f"Running {jobs:,} no-op jobs in {output}, once", file=sys.stderr)
        shutil.rmtree(output, ignore_errors=True)  # Of a run that was cut short.
        bench.cache.mkdir(parents=True, exist_ok=True)
        record = run_no_ops(bench, output, jobs)
        path.write_bytes(msgspec.json.encode(record))
    bench.run(
        WALKAWAY, "events", "cache", "-o", output, timeout_s=LONG_TIMEOUT_S
    )  # The code may have changed.
    if record.verify_s is None:
        require_succeeded(bench, output, jobs)
        record.verify_s = bench.run(
            WALKAWAY, "replay", "--verify", "-o", output, timeout_s=LONG_TIMEOUT_S
        ).seconds
        path.write_bytes(msgspec.json.encode(record))
    return output, record


def million_jobs(bench: Bench) -> int:
    return 10 * bench.scaled(MILLION // 10)
