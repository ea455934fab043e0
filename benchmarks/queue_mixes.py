"""Simulates one mix of jobs on a busy cluster: python -m benchmarks.queue_mixes NAME SEED"""

import heapq
import math
import sys
from random import Random
from typing import NamedTuple

import msgspec

from benchmarks.bench import require
from chaos.simulator.busy_queue import BusyQueue, Crowd
from chaos.simulator.user import User
from chaos.simulator.world import World
from walkaway.workflow.model.settings import Timing
from walkaway.workflow.read.builder import WorkflowBuilder

NODES = 24
SLOTS = 4
MAX_NODES = 3
MINUTE, HOUR = 60.0, 3600.0
POLL_S = 2.0  # Twice the default, which saves CPU time and counts against walkaway.
PATIENCE_S = 60 * 24 * HOUR


class Mix(NamedTuple):
    jobs: tuple[tuple[int, float], ...]  # How many, of which length.
    walltime_s: float
    wait_s: float  # About how long a job that is submitted waits.
    by_age: bool
    estimates: bool = True


MIXES = {
    "2-minute jobs, 5-minute waits, FIFO": Mix(((1500, 2 * MINUTE),), HOUR, 5 * MINUTE, False),
    "5-minute jobs, 20-minute waits, age": Mix(((600, 5 * MINUTE),), HOUR, 20 * MINUTE, True),
    "1 to 30 minutes, 1-hour waits, age": Mix(
        ((500, MINUTE), (260, 8 * MINUTE), (55, 30 * MINUTE)), 1.5 * HOUR, HOUR, True
    ),
    "No estimates, 4-hour waits, FIFO": Mix(((900, 3 * MINUTE),), HOUR, 4 * HOUR, False, estimates=False),
    "2 to 40 minutes, 1-day waits, FIFO": Mix(
        ((600, 2 * MINUTE), (150, 10 * MINUTE), (40, 40 * MINUTE)), 1.5 * HOUR, 24 * HOUR, False
    ),
    "4-minute jobs, 1-day waits, age": Mix(((700, 4 * MINUTE),), HOUR, 24 * HOUR, True),
}


class Outcome(msgspec.Struct):
    finished_s: float
    arrays_s: dict[int, float]  # By number of tasks.
    wasted_percent: float  # Of the paid slot time: idle, or spent on an attempt that did not succeed.
    work_allocations: float
    orders: int
    started_for_nothing: int
    calls_per_minute: float  # To Slurm, while an allocation runs.


def compare(mix: Mix, seed: int) -> Outcome:
    flow = WorkflowBuilder("mix")
    flow.group("default", walltime=f"{mix.walltime_s:.0f}s", max_nodes=MAX_NODES)
    for kind, (count, seconds) in enumerate(mix.jobs):
        estimate = f"{seconds:.0f}s" if mix.estimates else None
        flow.add(
            f"work seconds={seconds}", name=f"k{kind}-{{i}}", sweep={"i": f"1..{count}"}, estimate=estimate
        )
    with World(seed, nodes=NODES, checked=False) as world:
        began_s = _fill_queue(world, mix, seed)[1]
        User(world).submit(msgspec.structs.replace(flow.spec(), timing=Timing(poll_s=POLL_S)))
        world.run_until_quiet(PATIENCE_S)
        require(not world.kernel.violations, f"the simulation broke down: {world.kernel.violations}")
        done = [run for run in world.runs if run.exit_code == 0 and not run.signalled]
        done.sort(key=lambda run: run.job)  # Not by their start, which could hint at their length.
        total = sum(count for count, _ in mix.jobs)
        require(len({run.job for run in done}) == total, f"{len(done)} of {total} jobs succeeded")
        lengths_s = [(run.ended or 0) - run.started for run in done]
        estimates_s = [mix.jobs[int(run.job[1 : run.job.index("-")])][1] for run in done]
        stints = world.slurm.stints
        paid_s = sum(stint.elapsed_s(world.kernel.now) for stint in stints)
        calls = sum(
            each.calls[op] for each in world.everyone for op in ("sbatch", "squeue", "scancel", "scontrol")
        )
        return Outcome(
            max(run.ended or 0 for run in done) - began_s,
            arrays_s(mix, seed, list(zip(estimates_s, lengths_s, strict=True))),
            100 * (1 - sum(lengths_s) / (paid_s * SLOTS)),
            sum(lengths_s) / SLOTS / mix.walltime_s,
            len(world.slurm.jobs),
            sum(not stint.worked for stint in stints),
            calls / (_covered_s([(each.started_s, each.halted_at_s or 0) for each in stints]) / MINUTE),
        )


def arrays_s(mix: Mix, seed: int, jobs: list[tuple[float, float]]) -> dict[int, float]:
    """When `--array=...%MAX_NODES` ends, by its number of tasks. Each job is an estimate and a length.

    It is sized as a careful person would, from the estimates: the jobs are dealt out evenly, longest first,
    and the time limit just covers the longest task. A task keeps its slots full and takes no time to start.
    """
    jobs = sorted(jobs, key=lambda job: -job[0])
    fewest = math.ceil(sum(estimate_s for estimate_s, _ in jobs) / SLOTS / mix.walltime_s)
    sizes = {*range(fewest, 2 * fewest + MAX_NODES)}
    sizes |= {math.ceil(len(jobs) / SLOTS / rounds) for rounds in (1, 2, 3, 4, 6)}
    finishes_s = {}
    for tasks in sorted(sizes):
        shares = [jobs[task::tasks] for task in range(tasks)]
        limit_s = max(_task_s([estimate_s for estimate_s, _ in share]) for share in shares)
        if limit_s <= mix.walltime_s:
            tasks_s = [_task_s([length_s for _, length_s in share]) for share in shares]
            finishes_s[tasks] = _array_s(mix, seed, tasks_s, limit_s)
    return finishes_s


def _task_s(lengths_s: list[float]) -> float:
    slots_s = [0.0] * SLOTS
    for length_s in lengths_s:
        heapq.heapreplace(slots_s, slots_s[0] + length_s)
    return max(slots_s)


def _array_s(mix: Mix, seed: int, tasks_s: list[float], limit_s: float) -> float:
    running, left = 0, len(tasks_s)
    with World(seed, nodes=NODES, checked=False) as world:
        busy, began_s = _fill_queue(world, mix, seed)

        def started() -> None:
            nonlocal running
            running += 1

        def ended() -> None:
            nonlocal running, left
            running, left = running - 1, left - 1
            if not left:
                world.kernel.pause()

        for task_s in tasks_s:
            request = busy.submit_plain(1, MINUTE * math.ceil(limit_s / MINUTE), task_s, started, ended)
            request.is_throttled = lambda: running >= MAX_NODES
        busy.schedule()
        world.run_for(PATIENCE_S)
        return world.kernel.now - began_s


def _fill_queue(world: World, mix: Mix, seed: int) -> tuple[BusyQueue, float]:
    """Others' jobs take one to three nodes. The queue runs for a while first, to spread their ends."""
    world.kernel.tell = lambda who, what: None  # type: ignore[method-assign]
    world.slurm.wait_s = (0.2, 2.0)
    job_s = min(max(mix.wait_s / 2, 10 * MINUTE), 8 * HOUR)
    crowd = Crowd(round(mix.wait_s / job_s * NODES / 2), job_s, 3)
    busy = world.slurm.share_with(crowd, by_age=mix.by_age, seed=seed)
    world.run_for(job_s * Random(seed).uniform(3, 4))
    return busy, world.kernel.now


def _covered_s(spans: list[tuple[float, float]]) -> float:
    covered_s = reached_s = 0.0
    for start_s, end_s in sorted(spans):
        covered_s += max(end_s - max(start_s, reached_s), 0.0)
        reached_s = max(reached_s, end_s)
    return covered_s


if __name__ == "__main__":
    print(msgspec.json.encode(compare(MIXES[sys.argv[1]], int(sys.argv[2]))).decode())
