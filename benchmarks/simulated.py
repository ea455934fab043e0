"""Fleets that no testbed can hold."""

import statistics
import sys
from functools import partial

import msgspec

from benchmarks.bench import CHECKOUT, LONG_TIMEOUT_S, MB, MILLION, WALKAWAY, Argument, Bench
from benchmarks.fleet import SLOTS, Fleet
from benchmarks.large import GROUP_BYS
from benchmarks.long_run import LongRun
from benchmarks.table import Row
from benchmarks.workflows import require_succeeded

# A real runner also leaves its log folder, runner.log and Slurm's output file. A simulated one does not.
LOG_INODES_PER_RUNNER = 3


def fleets(bench: Bench) -> None:
    """The real runner and submitter on the simulator's Slurm: 10, 100 and 1,000 runners with 1,000 jobs each.

    Jobs take 53 to 67 s. Each of the store's calls takes 1 ms, writing a file being one. The submitter's
    real CPU time, on one core and with packing, passes on its clock. Rates leave out ramp-up and tail.
    """
    found = []
    for runners in sorted({min(size, bench.scaled(1000, least=3)) for size in (2, 10, 100, 1000)})[-3:]:
        command = (sys.executable, "-m", "benchmarks.fleet", runners)
        done = bench.run(*command, cwd=CHECKOUT, timeout_s=LONG_TIMEOUT_S)
        found.append(msgspec.json.decode(done.stdout.read_bytes(), type=Fleet))
    bench.add(*judge(found))


def judge(found: list[Fleet]) -> list[Row]:
    top = found[-1]
    size = f"{top.runners:,} runners of {SLOTS} slots, {top.jobs:,} one-minute jobs"
    course = (
        f"Ramp-up {top.ramp_up_s:.0f} s, then {top.plateau_s:.0f} s counted; "
        f"all over at {top.finished_s:.0f} s. The submitter used {top.submitter_cpu_s:.1f} s of CPU."
    )
    rows = [Row(f"Slots busy, {size}", top.busy_percent, "%", 97, "at least", course)]
    rates = [fleet.runner_calls_per_minute / fleet.runners for fleet in found]
    for fleet, rate in zip(found, rates, strict=True):
        total = fleet.runner_calls_per_minute + fleet.submitter_calls_per_minute
        detail = f"In total {total:,.0f}, with the submitter's {fleet.submitter_calls_per_minute:,.0f}."
        rows.append(
            Row(f"A runner's filesystem calls a minute, among {fleet.runners:,}", rate, "", detail=detail)
        )
    logs = LOG_INODES_PER_RUNNER * top.runners
    return [
        *rows,
        Row("The highest of those rates, above the lowest", 100 * (max(rates) / min(rates) - 1), "%", 20),
        Row(
            "Bookkeeping inodes after the largest run",
            top.store_inodes + logs,
            "",
            15 * top.runners + top.jobs // 100,
            detail=f"{top.store_inodes:,} counted in the store, and {logs:,} added for the runners' logs.",
        ),
    ]


def ten_million(bench: Bench) -> None:
    """A sweep of ten million one-minute jobs on 1,000 scripted runners of 100 slots, with a real submitter.

    The files, packs and query cache are real, but nothing is synced. The clock is scripted, and a runner
    commits every 15 s. The peak memory includes the scripted runners. After nine tenths of the jobs, a new
    submitter takes over in the same process. The commands are timed on the finished workflow.
    """
    runners, output = bench.scaled(1000), bench.folder() / "output"
    jobs = runners * (10 * MILLION // 1000)
    command = (sys.executable, "-m", "benchmarks.long_run", output, jobs, runners)
    done = bench.run(*command, cwd=CHECKOUT, timeout_s=LONG_TIMEOUT_S)
    found = msgspec.json.decode(done.stdout.read_bytes(), type=LongRun)
    peaks = ", ".join(f"{tenth.peak_bytes / MB:.0f}" for tenth in found.tenths)
    costs_us = [1e6 * tenth.submitter_cpu_s / (jobs / 10) for tenth in found.tenths]
    costs = ", ".join(f"{cost_us:.0f}" for cost_us in costs_us)
    measure = f"The submitter's peak memory, {jobs:,} jobs on {runners:,} runners"
    bench.add(
        Row(measure, found.tenths[-1].peak_bytes / MB, " MB", 500, detail=f"By tenths: {peaks}."),
        Row("Its CPU time for each job", statistics.mean(costs_us), " µs", detail=f"By tenths: {costs}."),
        Row("Taking over with the whole fleet at work", found.takeover_s, " s"),
    )

    def command_s(*words: Argument) -> float:
        return bench.run(WALKAWAY, *words, "-o", output, timeout_s=LONG_TIMEOUT_S).seconds

    # A real submitter does this bit by bit, in a process of its own.
    bench.add(Row("Filling the whole query cache", command_s("events", "cache"), " s"))
    require_succeeded(bench, output, jobs)
    commands = {"`status`": partial(command_s, "status")}
    commands |= {
        f"A query of {name}": partial(command_s, "events", "query", sql) for name, sql in GROUP_BYS.items()
    }
    bench.add(*(Row(name, seconds, " s") for name, seconds in bench.interleave(commands).items()))
