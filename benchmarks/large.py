"""Workflows of a million jobs, fresh and finished."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.bench import MB, WALKAWAY, Argument, Bench, Timed, require, times, write_commands
from benchmarks.finished import finished_run, million_jobs, run_no_ops
from benchmarks.peers import SLOTS
from benchmarks.table import Row
from benchmarks.workflows import (
    clone,
    peak_bytes,
    processes_of,
    query,
    require_succeeded,
    stopping,
    uncached_blocks,
)
from chaos.testbed.harness import wait_for
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import control_decoder
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.store import open_store
from walkaway.eventstore.log.stream import Stream
from walkaway.submitter.effects.hooks import CACHED_JOBS_MIN
from walkaway.submitter.from_command import append_request
from walkaway.wiring.system_host import SystemHost

FLOOR = "import duckdb"
LONG_JOB = "sleep 3600.{}"  # Distinct, and none ends while we look.
GROUP_BYS = {
    "jobs by state": "select state, count(*) from jobs group by 1",
    "attempts by host": "select host, count(*), median(seconds) from attempts group by 1",
    "jobs by exit code": "select exit_code, count(*) from jobs group by 1",
}
PATIENCE_S = 120
SCALING_RUNS_MAX = 3
READING_COMMANDS = {
    "status": ("status",),
    "results": ("results", "--format", "csv"),
    "errors": ("errors",),
    "why": ("why",),
    "why JOB": ("why", "2"),
    "events query": ("events", "query", GROUP_BYS["jobs by exit code"]),
    "replay": ("replay",),
    "report": ("report", "report.html"),
    "stats": ("stats",),
}


def million(bench: Bench) -> None:
    """One real local run of a million no-op jobs on two slots, then `replay --verify`; and one of a tenth.

    Both are made once and kept for the other benchmarks, so these figures date from then. To make them
    anew, delete benchmarks/cache.
    """
    for jobs in (million_jobs(bench) // 10, million_jobs(bench)):
        _, record = finished_run(bench, jobs)
        detail = record.conditions or "The folder was given."
        bench.add(
            Row(f"A real run of {jobs:,} no-op jobs", record.run_s, " s", detail=detail),
            Row("Its `replay --verify`, which passed", record.verify_s, " s"),
        )


def submit(bench: Bench) -> None:
    """`submit --local --detach` of a million distinct commands, until it returns with its runner started."""
    jobs, peaks = million_jobs(bench), []
    commands = _long_jobs(bench, jobs)

    def once() -> float:
        with stopping(bench.folder() / "output") as output:
            timed = _submit_detached(bench, commands, output)
        _require_total(bench, output, jobs)
        peaks.append(timed.peak_bytes)
        return timed.seconds

    medians_s = bench.interleave({"submit": once, FLOOR: partial(bench.python_s, FLOOR)})
    bench.add(
        times(f"`submit` of {jobs:,} commands, time against `{FLOOR}`", *medians_s.values(), 20),
        Row("Its peak memory", max(peaks) / MB, " MB", 400),
    )


def large_sweep(bench: Bench) -> None:
    """`submit --local --detach` of a sweep of ten million jobs, against that of a sweep of 100."""

    def once(jobs: int) -> float:
        sweep = {"name": "job-{i}", "command": LONG_JOB.format("{i}"), "sweep": {"i": f"1..{jobs}"}}
        path = bench.folder() / "sweep.json"
        path.write_text(json.dumps({"jobs": [sweep]}))
        with stopping(path.with_name("output")) as output:
            seconds = _submit_detached(bench, path, output).seconds
            _wait_until_running(bench, output)
        require(_counts(bench, output)["total"] == jobs, f"{output} should have {jobs} jobs")
        return seconds

    sizes = (10 * million_jobs(bench), 100)
    medians_s = bench.interleave({f"sweep of {jobs:,}": partial(once, jobs) for jobs in sizes})
    bench.add(times(f"`submit` of a sweep of {sizes[0]:,}, time against 100", *medians_s.values(), 1.5))


def array_script(bench: Bench) -> None:
    """`sbatch --local --detach` of a million tasks, against `submit` of a sweep of as many jobs."""
    jobs, folder = million_jobs(bench), bench.folder()
    (folder / "job.sh").write_text(f"#!/bin/sh\n#SBATCH --array=1-{jobs} -o /dev/null\nsleep 3600\n")
    sweep = {"name": "job_{i}", "command": LONG_JOB.format("{i}"), "sweep": {"i": f"1..{jobs}"}}
    (folder / "sweep.json").write_text(json.dumps({"jobs": [sweep]}))

    def accept(command: str, file: str) -> float:
        with stopping(bench.folder() / "output") as output:
            flags = ("--local", "--detach", "--slots", SLOTS)
            timed = bench.run(WALKAWAY, command, *flags, folder / file, env={"WALKAWAY_OUTPUT": str(output)})
        require(_counts(bench, output)["total"] == jobs, f"{output} should have {jobs} jobs")
        return timed.seconds

    medians_s = bench.interleave(
        {
            "array script": partial(accept, "sbatch", "job.sh"),
            "sweep": partial(accept, "submit", "sweep.json"),
        }
    )
    bench.add(times(f"`sbatch` of {jobs:,} tasks, time against a sweep", *medians_s.values(), 1.25))


def status(bench: Bench) -> None:
    """`status` on the finished million and on a fresh one, and three group-bys on the fresh one.

    The fresh one is live, with two long jobs running and the rest waiting, and has its query cache.
    """
    jobs = million_jobs(bench)
    folders = {"finished": finished_run(bench, jobs)[0], "fresh": bench.folder() / "output"}
    with stopping(folders["fresh"]):
        _submit_detached(bench, _long_jobs(bench, jobs), folders["fresh"])
        _wait_until_running(bench, folders["fresh"])
        if jobs >= CACHED_JOBS_MIN:
            wait_for(lambda: not uncached_blocks(bench, folders["fresh"]), "the cache", PATIENCE_S, poll_s=2)
        contenders: dict[str, Callable[[], float]] = {FLOOR: partial(bench.python_s, FLOOR)}
        for age, output in folders.items():
            _require_total(bench, output, jobs)
            contenders[f"`status`, {jobs:,} jobs, {age}"] = _command(bench, output, "status")
        for name, sql in GROUP_BYS.items():
            contenders[f"A query of {name}, fresh"] = _command(
                bench, folders["fresh"], "events", "query", sql
            )
        medians_s = bench.interleave(contenders)
    floor_s = medians_s.pop(FLOOR)
    bench.add(*(times(f"{name}, time against `{FLOOR}`", s, floor_s, 5) for name, s in medians_s.items()))


def takeover(bench: Bench) -> None:
    """A worker joins a stopped workflow: from its submitter process's start to its first assignment on disk.

    One workflow has a million jobs still to do. The other is the finished million, with a few more added.
    """
    jobs = million_jobs(bench)
    folders = {
        "unfinished": bench.folder() / "output",
        "finished": clone(bench, finished_run(bench, jobs)[0]),
    }
    with stopping(folders["unfinished"]) as output:
        _submit_detached(bench, _long_jobs(bench, jobs), output)
        _wait_until_running(bench, output)
    with stopping(folders["finished"]) as output:
        bench.run(WALKAWAY, "add", _long_jobs(bench, 2 * SLOTS), "-o", output)
        _wait_until_running(bench, output)
    peaks: dict[str, list[int]] = {age: [] for age in folders}

    def once(age: str) -> float:
        seconds, peak = _take_over(clone(bench, folders[age]))
        peaks[age].append(peak)
        return seconds

    medians_s = bench.interleave(
        {age: partial(once, age) for age in folders} | {FLOOR: partial(bench.python_s, FLOOR)}
    )
    for age in folders:
        measure = f"Taking over {jobs:,} {age} jobs, time against `{FLOOR}`"
        bench.add(
            times(measure, medians_s[age], medians_s[FLOOR], 25),
            Row("That submitter's peak memory", max(peaks[age]) / MB, " MB", 500),
        )


def memory(bench: Bench) -> None:
    """The runner process's own high-water mark, read ten times a second through whole runs of no-op jobs.

    The smallest run is made now. The other two are the kept ones.
    """
    jobs, output = million_jobs(bench), bench.folder() / "output"
    records = [run_no_ops(bench, output, bench.scaled(10_000, least=1000))]
    require_succeeded(bench, output, records[0].jobs)
    for record in records + [finished_run(bench, count)[1] for count in (jobs // 10, jobs)]:
        peak_mb = record.runner_peak_bytes and record.runner_peak_bytes / MB
        detail = "" if peak_mb else "Its runner was not watched."
        bench.add(Row(f"A runner's peak memory, {record.jobs:,} jobs", peak_mb, " MB", 50, "under", detail))


def scaling(bench: Bench) -> None:
    """Each command on a million jobs, against the same on 100,000, in up to three runs.

    The reading commands use the finished runs. `resubmit` redoes all of a copy; `cancel` ends a fresh one.
    """
    bench.runs = min(bench.runs, SCALING_RUNS_MAX)
    sizes = (million_jobs(bench), million_jobs(bench) // 10)
    runs = {jobs: finished_run(bench, jobs) for jobs in sizes}
    commands = {jobs: _long_jobs(bench, jobs) for jobs in sizes}
    fresh: dict[int, list[Path]] = {jobs: [] for jobs in sizes}

    def submit_one(jobs: int) -> float:
        with stopping(bench.folder() / "output") as output:
            fresh[jobs].append(output)
            return _submit_detached(bench, commands[jobs], output).seconds

    def cancel_one(jobs: int) -> float:
        with stopping(fresh[jobs].pop()) as output:
            seconds = bench.run(WALKAWAY, "cancel", "-o", output).seconds
        require(_counts(bench, output)["canceled"] == jobs, f"not all of {output} was canceled")
        return seconds

    def resubmit_one(jobs: int) -> float:
        with stopping(clone(bench, runs[jobs][0])) as output:
            seconds = bench.run(WALKAWAY, "resubmit", "*", "-o", output).seconds
            require(f"{jobs:,} jobs" in (bench.work / "stderr").read_text(), "not every job was resubmitted")
        return seconds

    def read_one(words: tuple[str, ...], jobs: int) -> float:
        return _command(bench, runs[jobs][0], *words)()

    def compare(name: str, large_s: float, small_s: float) -> None:
        bench.add(times(f"`{name}`, {sizes[0]:,} jobs against {sizes[1]:,}", large_s, small_s, 12))

    actions: dict[str, Callable[[int], float]] = {"submit": submit_one, "cancel": cancel_one}
    actions |= {name: partial(read_one, words) for name, words in READING_COMMANDS.items()}
    for name, action in (actions | {"resubmit": resubmit_one}).items():
        compare(name, *bench.interleave({f"{name}, {n:,}": partial(action, n) for n in sizes}).values())
    large, small = (record for _, record in runs.values())
    if large.verify_s and small.verify_s:
        compare("replay --verify", large.verify_s, small.verify_s)
    if large.run_s and small.run_s:
        compare("submit --local", large.run_s, small.run_s)


def _long_jobs(bench: Bench, jobs: int) -> Path:
    return write_commands(bench.folder() / "jobs.txt", LONG_JOB, jobs)


def _submit_detached(bench: Bench, commands: Path, output: Path) -> Timed:
    return bench.run(WALKAWAY, "submit", commands, "--local", "--detach", "-j", SLOTS, "-o", output)


def _command(bench: Bench, output: Path, *words: Argument) -> Callable[[], float]:
    return lambda: bench.run(WALKAWAY, *words, "-o", output).seconds


def _counts(bench: Bench, output: Path) -> dict[str, int]:
    done = bench.run(WALKAWAY, "status", "--format", "json", "-o", output)
    counts: dict[str, int] = json.loads(done.stdout.read_text())["jobs"]
    return counts


def _require_total(bench: Bench, output: Path, jobs: int) -> None:
    found = query(bench, output, "select count(*) as jobs from jobs")
    require(found == [{"jobs": jobs}], f"{output} should have {jobs} jobs: {found}")


def _wait_until_running(bench: Bench, output: Path) -> None:
    wait_for(lambda: _counts(bench, output)["running"], "a job to start", PATIENCE_S)


def _take_over(output: Path) -> tuple[float, int]:
    """Seconds from the start of the new submitter's process to its first assignment, and its peak memory."""
    clock = SystemClock()
    store = open_store(output, clock)
    # Stopping paused it. `resume` would apply its own request, and leave the new submitter less to do.
    host = SystemHost(store.layout, clock, signals=False)
    append_request(store, host, ev.ResumeRequested(clock.token(), {}))
    head = read_head(store)
    control, seen = Stream(store, CONTROL, head.number, head.header.id), []

    def has_assigned() -> bool:
        require(worker.poll() is None, "the worker left before it was given a job")
        for commit in control.drain():
            seen.extend(control_decoder.decode_lines(commit.body))
        return any(isinstance(event, ev.Assigned) for event in seen)

    command = [WALKAWAY, "worker", "-j", str(SLOTS), "-o", output]
    with stopping(output), subprocess.Popen(command, stderr=subprocess.DEVNULL) as worker:
        try:
            wait_for(has_assigned, "the first assignment", PATIENCE_S, poll_s=0.005)
            decided_s = time.clock_gettime(time.CLOCK_BOOTTIME)
            (pid,) = (event.holder.pid for event in seen if isinstance(event, ev.LeaseAcquired))
            require(pid in [each.pid for each in processes_of(output)], "the new submitter has gone")
            started_ticks = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[19])
            return decided_s - started_ticks / os.sysconf("SC_CLK_TCK"), peak_bytes(pid)
        finally:
            worker.terminate()
