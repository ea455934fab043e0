"""walkaway against a job array on a cluster that others use too."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator

from benchmarks import queue_mixes
from benchmarks.bench import WALKAWAY, Bench, times, write_commands
from benchmarks.table import Row
from benchmarks.workflows import query, require_succeeded
from chaos.testbed.harness import Cluster, unavailable

JOB_S = 6
JOBS_PER_TASK = 32
TASKS = 6
OTHERS_PENDING = 10
OTHER_USER = "nobody"
PATIENCE_S = 900
PRIORITIES = {
    "FIFO": ("PriorityType=priority/basic",),
    "age": (
        "PriorityType=priority/multifactor",
        "PriorityWeightAge=1000000",
        "PriorityMaxAge=1:00:00",
        "PriorityCalcPeriod=1",  # Minutes. It is the shortest that Slurm allows.
    ),
}


def busy_slurm(bench: Bench) -> None:
    """192 jobs of 6 s with -t 1:00 --max-nodes 2 and no estimate, against --array=0-5%2, on four nodes.

    Another user keeps ten 12-second whole-node jobs pending. Each time runs from submitting to the end of
    the last job, once under FIFO and once under multifactor priority with age.
    """
    for priority in PRIORITIES:
        against_array(bench, priority)


def against_array(bench: Bench, priority: str) -> None:
    tasks = bench.scaled(TASKS)
    measure = (
        f"{tasks * JOBS_PER_TASK} jobs on a busy Slurm with priority by {priority}, time against an array"
    )
    if reason := unavailable():
        bench.add(Row(measure, None, "x", 1.25, detail=reason))
        return
    with Cluster(conf=PRIORITIES[priority]) as cluster:
        cluster.add_user(OTHER_USER)
        contenders: dict[str, Callable[[], float]] = {
            f"walkaway, {priority}": lambda: _on_walkaway(bench, cluster, tasks * JOBS_PER_TASK),
            f"array, {priority}": lambda: _as_array(cluster, tasks),
        }
        ours_s, array_s = bench.interleave(contenders, dict.fromkeys(contenders, 3)).values()
    bench.add(times(measure, ours_s, array_s, 1.25))


def maintenance(bench: Bench) -> None:
    """Half a minute of work with -t 4:00:00 --estimate 5s, five minutes before all nodes are reserved."""
    measure = "From submit to the first job's start, five minutes before maintenance"
    if reason := unavailable():
        bench.add(Row(measure, None, " s", 15, detail=reason))
        return
    with Cluster() as cluster:
        folder = cluster.folder()
        cluster.reserve_for_maintenance(300)
        write_commands(folder / "jobs.txt", "sleep 5", 24)
        began = time.time()
        flags = ("-A", "test", "-t", "4:00:00", "--estimate", "5s", "--wait")
        timed = bench.run(WALKAWAY, "submit", "jobs.txt", *flags, cwd=folder, env=cluster.env, timeout_s=280)
        require_succeeded(bench, folder / "output", 24)
        first = query(bench, folder / "output", "select epoch(min(started)) as at from attempts")[0]["at"]
    bench.add(Row(measure, first - began, " s", 15, detail=f"All was over after {timed.seconds:.0f} s."))


def mixes(bench: Bench) -> None:
    """Six mixes of job lengths and queue waits in the simulator, against the best hand-sized array.

    Each is over ten allocations of work, on at most 3 of 24 nodes, and is run with three seeds.
    The array is the one whose number of tasks gives the best median. See `arrays_s` in queue_mixes.py.
    """
    for name, mix in queue_mixes.MIXES.items():
        jobs = tuple((bench.scaled(count), seconds) for count, seconds in mix.jobs)
        found = [queue_mixes.compare(mix._replace(jobs=jobs), seed) for seed in range(min(bench.runs, 3))]
        ours_s = statistics.median(each.finished_s for each in found)
        array_s = min(
            statistics.median(each.arrays_s[tasks] for each in found) for tasks in found[0].arrays_s
        )
        work = min(each.work_allocations for each in found)
        wasted = statistics.median(each.wasted_percent for each in found)
        calls = max(each.calls_per_minute for each in found)
        unused = sum(each.started_for_nothing for each in found)
        detail = (
            f"{ours_s / 3600:.2f} h against {array_s / 3600:.2f} h, with at most {calls:.2f} calls to Slurm "
            f"a minute. Of {sum(each.orders for each in found)} allocations, {unused} started and ran no job."
        )
        bench.add(
            Row(f"{name}: finish against the array", ours_s / array_s, "x", 1, detail=detail),
            Row(
                f"{name}: paid slot time idle or redone",
                wasted,
                "%",
                5,
                "under",
                f"The work is {work:.1f} allocations.",
            ),
        )


@contextlib.contextmanager
def _crowded(cluster: Cluster) -> Iterator[None]:
    stop = threading.Event()

    def top_up() -> int:
        pending = cluster.run("squeue", "-h", "-t", "PENDING", "-u", OTHER_USER, "-o", "%i").stdout.split()
        for _ in range(OTHERS_PENDING - len(pending)):
            options = ("-A", "test", "--exclusive", "-t", "1", "-o", "/dev/null")
            cluster.run("sbatch", *options, "--wrap", "sleep 12", user=OTHER_USER)
        return len(pending)

    def keep_full() -> None:
        while not stop.wait(1):
            top_up()

    cluster.wait_for(
        lambda: top_up() >= OTHERS_PENDING and any(job.nodes for job in cluster.queue()), "a full queue", 60
    )
    thread = threading.Thread(target=keep_full)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        cluster.clear_queue()


def _on_walkaway(bench: Bench, cluster: Cluster, jobs: int) -> float:
    folder = cluster.folder()
    write_commands(folder / "jobs.txt", f"sleep {JOB_S}", jobs)
    with _crowded(cluster):
        began = time.time()
        flags = ("-A", "test", "-t", "1:00", "--max-nodes", 2, "--wait")
        bench.run(WALKAWAY, "submit", "jobs.txt", *flags, cwd=folder, env=cluster.env, timeout_s=PATIENCE_S)
    require_succeeded(bench, folder / "output", jobs)
    return float(
        query(bench, folder / "output", "select epoch(max(ended)) as at from attempts")[0]["at"] - began
    )


def _as_array(cluster: Cluster, tasks: int) -> float:
    folder = cluster.folder()
    script = (
        f"seq {JOBS_PER_TASK} | xargs -P {cluster.cpus} -I _ sleep {JOB_S} && touch done-$SLURM_ARRAY_TASK_ID"
    )
    with _crowded(cluster):
        began = time.time()
        options = ("-A", "test", "--exclusive", "-t", "1:00", f"--array=0-{tasks - 1}%2")
        cluster.run("sbatch", *options, "--wrap", script, cwd=folder)
        cluster.wait_for(lambda: len(list(folder.glob("done-*"))) == tasks, "the array's end", PATIENCE_S)
    return max(path.stat().st_mtime for path in folder.glob("done-*")) - began
