"""Real runs on the testbeds, which need root and Debian."""

import contextlib
import json
import random
import subprocess
import time
from pathlib import Path
from typing import Any

from benchmarks import peers
from benchmarks.bench import WALKAWAY, Bench, times, write_commands
from benchmarks.busy import Span, plateau
from benchmarks.table import Row
from benchmarks.workflows import query, require_succeeded, stopping
from chaos.jade.tools import jade_environment
from chaos.testbed.harness import SCRIPTS, Argument, Cluster, unavailable

PATIENCE_S = 400
SLOTS = 4
SLEEP_ROUNDS = 50
NODES = 4
STAGES = 4
JOB_MEDIAN_S = 1.0
JOB_MAX_S = 10.0
# JADE does not ask for whole nodes: it expects the partition to give them.
WHOLE_NODES = ("SelectType=select/linear", "SelectTypeParameters=CR_Memory")


class SharedFilesystem(Cluster):
    """The network filesystem, with a client for each node and no Slurm."""

    def _slurm(self, verb: str, *arguments: Argument) -> None:
        pass

    def on_node(self, node: str, *argv: Argument) -> list[str]:
        """A command that has the node's name, and its client at the common path."""
        named = ("unshare", "--uts", "--mount", "sh", "-c", 'hostname "$0" && exec "$@"', node)
        return [str(word) for word in (*named, SCRIPTS / "own-mount", self.fs_dir, self.shared, *argv)]


def shared_filesystem(bench: Bench) -> None:
    """32 runners of four slots run `sleep 1`, each with its own MooseFS client that caches as NFS does.

    One is the local runner and the rest are `walkaway worker`. A job counts as busy for one second only.
    """
    runners = bench.scaled(32)
    jobs = runners * SLOTS * SLEEP_ROUNDS
    measure = f"Slots busy, {runners} runners on the network filesystem, one-second jobs"
    if reason := unavailable(fs="nfs"):
        bench.add(Row(measure, None, "%", 90, "at least", reason))
        return
    with SharedFilesystem(nodes=runners - 1, fs="nfs") as testbed, contextlib.ExitStack() as stack:
        folder = testbed.folder()
        output = stack.enter_context(stopping(folder / "output"))
        write_commands(folder / "jobs.txt", "sleep 1", jobs)
        testbed.walkaway("submit", "jobs.txt", "--local", "--detach", "-j", SLOTS, cwd=folder)
        for node in testbed.nodes:
            command = testbed.on_node(node, WALKAWAY, "worker", "-j", SLOTS, "-o", output)
            worker = stack.enter_context(subprocess.Popen(command, cwd="/", stderr=subprocess.DEVNULL))
            stack.callback(worker.terminate)
        testbed.walkaway("wait", cwd=folder, timeout_s=PATIENCE_S)
        require_succeeded(bench, output, jobs)
        starts = query(bench, output, "select runner, epoch(started) as at from attempts where exit_code = 0")
    busy = plateau([Span(row["runner"], row["at"], row["at"] + 1) for row in starts], runners, SLOTS)
    detail = f"{jobs:,} jobs; {busy.seconds:.0f} s counted, between ramp-up and tail."
    bench.add(Row(measure, busy.busy_percent, "%", 90, "at least", detail))


def slurm(bench: Bench) -> None:
    """400 sleeps in four stages, on at most four nodes of four CPUs, from submitting to the final results.

    Lengths are log-normal, with a median of 1 s, and each job waits for two of the stage before. JADE's
    batches and walkaway's --jobs-per-node are both a node's share of a stage.
    """
    width = bench.scaled(100, least=NODES)
    jobs, share = uneven_jobs(width), width // NODES
    measure = f"{len(jobs)} uneven jobs with dependencies on Slurm, time against JADE"
    try:
        programs = None if (reason := unavailable()) else peers.jade_programs(bench)
    except peers.PEER_ERRORS as error:
        programs, reason = None, f"JADE cannot run here: {error}"
    if programs is None:
        bench.add(Row(measure, None, "x", 0.6, detail=str(reason)))
        return
    restarts: list[int] = []
    with Cluster(nodes=NODES, cpus=SLOTS, conf=WHOLE_NODES) as cluster:

        def on_jade() -> float:
            seconds, stalls = _on_jade(programs, cluster, jobs, share)
            restarts.append(stalls)
            return seconds

        medians_s = bench.interleave(
            {"walkaway": lambda: _on_walkaway(bench, cluster, jobs, share), "JADE": on_jade}
        )
    work_s = sum(float(job["command"].split()[1]) for job in jobs) / (NODES * SLOTS)
    bench.add(
        times(measure, medians_s["walkaway"], medians_s["JADE"], 0.6),
        Row("Their sleeping alone, spread evenly over every slot", work_s, " s"),
        Row("Times that JADE stalled, and was given `try-submit-jobs` at once", sum(restarts), ""),
    )


def _on_walkaway(bench: Bench, cluster: Cluster, jobs: list[dict[str, Any]], share: int) -> float:
    folder = cluster.folder()
    (folder / "jobs.json").write_text(json.dumps({"jobs": jobs}))
    flags = ("-A", "test", "-t", "20m", "--max-nodes", NODES, "--jobs-per-node", share, "-j", SLOTS)
    timed = bench.run(WALKAWAY, "submit", "jobs.json", *flags, "--wait", cwd=folder, env=cluster.env)
    require_succeeded(bench, folder / "output", len(jobs))
    cluster.clear_queue()
    return timed.seconds


def _on_jade(programs: Path, cluster: Cluster, jobs: list[dict[str, Any]], share: int) -> tuple[float, int]:
    """Its seconds, and how often its queue ran empty with jobs left."""
    folder, restarts = cluster.folder(), 0

    def jade(*words: Argument) -> None:
        cluster.run(programs / "jade", *words, cwd=folder, env=jade_environment(programs, folder))

    def has_finished() -> bool:
        nonlocal restarts
        idle = not cluster.queue()
        if (folder / "output/results.json").exists():
            return True
        if idle:
            restarts += 1
            jade("try-submit-jobs", "output")
        return False

    (folder / "commands.txt").write_text("".join(f"{job['command']}\n" for job in jobs))
    jade("config", "create", "commands.txt")
    jade("config", "hpc", "-a", "test", "-w", "0:20:00")
    config = json.loads((folder / "config.json").read_text())
    for entry, job in zip(config["jobs"], jobs, strict=True):
        entry["blocked_by"] = job["after"]
    (folder / "config.json").write_text(json.dumps(config))
    began_s = time.perf_counter()
    jade("submit-jobs", "config.json", "-n", NODES, "-b", share, "-q", SLOTS, *peers.JADE_BEST)
    cluster.wait_for(has_finished, "JADE's results", PATIENCE_S)
    seconds = time.perf_counter() - began_s
    cluster.wait_for(lambda: not cluster.queue(), "JADE's last allocation to end", PATIENCE_S)
    peers.require_jade_succeeded(folder / "output", len(jobs))
    return seconds, restarts


def uneven_jobs(width: int) -> list[dict[str, Any]]:
    """Named 1, 2, ..., as JADE names them."""
    rng, jobs = random.Random(0), []
    for index in range(STAGES * width):
        stage = index // width
        before = range((stage - 1) * width + 1, stage * width + 1)
        seconds = min(JOB_MEDIAN_S * rng.lognormvariate(0, 0.9), JOB_MAX_S)
        after = [str(number) for number in rng.sample(before, 2)] if stage else []
        jobs.append({"name": str(index + 1), "command": f"sleep {seconds:.2f}", "after": after})
    return jobs
