"""One workload under JADE and under walkaway on the Slurm testbed, with two faults. It takes a few minutes.

    python -m chaos.jade.compare [--jade-venv DIR] [--record FILE]

Each run is left alone until its Slurm queue is empty. Then a scripted user takes the mildest step that has
not been tried, until every job has a result. Exits with 1 if walkaway needed any step or a fault missed.
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from chaos.jade.tools import WALKAWAY, add_venv_option, install_jade, jade_environment
from chaos.testbed.harness import Cluster, SlurmJob, wait_for
from chaos.testbed.own_home import use_temporary_home
from walkaway.jade.files import holds_workflow
from walkaway.reports.workflow_view import read

JOBS = 24
JOB_SECONDS = (15, 15, 15, 15, 15, 40)  # Were all alike, walkaway would start none that cannot finish.
SLOTS = 2
STEPS_MAX = 8
PATIENCE_S = 900

# With a limit of one minute, a batch of twelve jobs on two slots cannot finish: it needs two.
FAULTS = {
    "walltime": ("0:01:00", f"-b 12 -n 2 -q {SLOTS} -p 1"),
    # Batches of four end at different times. If two end together, JADE can stall with no fault at all.
    "holder killed": ("0:10:00", f"-b 4 -n 2 -q {SLOTS} -p 1"),
}

# It gives both tools whole nodes. JADE holds its lock only briefly, so once armed it keeps the first node
# that calls it waiting, as a busy controller would, until the kill lands.
_SBATCH = """#!/bin/sh
if [ -n "$SLURM_JOB_ID" ] && mv {folder}/armed {folder}/sprung 2>/dev/null; then sleep {seconds}; fi
exec {sbatch} --exclusive "$@"
"""


class Trial:
    def __init__(self, cluster: Cluster, programs: Path, tool: str, fault: str) -> None:
        self.cluster, self.tool, self.fault = cluster, tool, fault
        self.folder = cluster.folder(tool)
        self.output = self.folder / "output"
        self.program = WALKAWAY if tool == "walkaway" else (str(programs / "jade"),)
        self.env = jade_environment(programs, self.folder)
        shim = self.folder / "bin/sbatch"
        shim.parent.mkdir()
        shim.write_text(_SBATCH.format(folder=self.folder, seconds=PATIENCE_S, sbatch=shutil.which("sbatch")))
        if (tool, fault) == ("jade", "holder killed"):
            (self.folder / "armed").touch()
        shim.chmod(0o755)
        self.env["PATH"] = f"{shim.parent}:{self.env['PATH']}"
        self.steps: list[dict[str, Any]] = []

    def jade(self, line: str, check: bool = False) -> dict[str, Any]:
        done = self.cluster.run(
            *self.program, *line.split(), cwd=self.folder, env=self.env, check=check, timeout_s=400
        )
        last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        return {"step": f"jade {line}", "exit_code": done.returncode, "said": last[-200:]}

    def run(self) -> dict[str, Any]:
        walltime, flags = FAULTS[self.fault]
        work = "sh -c 'echo $JADE_JOB_NAME >> began; sleep {}; echo $JADE_JOB_NAME >> ended'\n"
        seconds = itertools.islice(itertools.cycle(JOB_SECONDS), JOBS)
        (self.folder / "commands.txt").write_text("".join(map(work.format, seconds)))
        self.jade("config create commands.txt", check=True)
        self.jade(f"config hpc -a test -w {walltime}", check=True)
        began_s = time.monotonic()
        self.jade(f"submit-jobs config.json {flags}", check=True)
        killed = self.kill_holder() if self.fault == "holder killed" else None
        self.wait_until_idle()
        alone = self.progress() | {"seconds": round(time.monotonic() - began_s)}
        cut_short = len(self.lines("began")) - len(self.lines("ended"))
        self.repair()
        ends = Counter(self.lines("ended"))
        record = {
            "tool": self.tool,
            "fault": self.fault,
            "fault_hit": bool(killed) if self.fault == "holder killed" else cut_short > 0,
            "left_alone": alone,
            "user_steps": self.steps,
            "in_the_end": self.progress() | {"seconds": round(time.monotonic() - began_s)},
            "attempts_cut_short": len(self.lines("began")) - ends.total(),
            "jobs_completed_twice": sum(count > 1 for count in ends.values()),
        }
        print(describe(record), flush=True)
        return record

    def lines(self, name: str) -> list[str]:
        path = self.folder / name
        return path.read_text().split() if path.exists() else []

    def queue(self) -> list[SlurmJob]:
        folders = self.cluster.run("squeue", "-ahr", "-o", "%i %Z").stdout.splitlines()
        ours = {line.split()[0] for line in folders if str(self.folder) in line}
        return [job for job in self.cluster.queue() if job.id in ours] if ours else []

    def wait_until_idle(self) -> None:
        def idle() -> bool:
            # Twice, because one job may end and its successor appear between two questions.
            return not self.queue() and not self.queue()

        wait_for(idle, f"{self.tool}'s queue to empty", PATIENCE_S, poll_s=2)

    def holder(self) -> str | None:
        """The host that has JADE's submitter role or walkaway's lease, once some jobs have ended."""
        if len(self.lines("ended")) < 6:
            return None
        if holds_workflow(str(self.output)):
            lease = read(self.output).state.lease
            return lease.acquired.holder.host if lease and not lease.released else None
        with contextlib.suppress(OSError, ValueError):
            if (self.folder / "sprung").exists():
                return str(json.loads((self.output / "cluster_config.json").read_text())["submitter"])
        return None

    def kill_holder(self) -> list[str]:
        """Kills nothing if the run comes to rest before a node holds the lock."""
        while running := self.queue():
            host = self.holder()
            if victims := [job.id for job in running if host in job.nodes]:
                return self.cluster.kill_allocations(*victims)
            time.sleep(1)
        return []

    def progress(self) -> dict[str, Any]:
        path = self.output / "results.json"
        summary = json.loads(path.read_text())["results_summary"] if path.exists() else None
        return {"jobs_done": len(set(self.lines("ended"))), "results_json": summary}

    def repair(self) -> None:
        tried = False
        while len(self.steps) < STEPS_MAX:
            before = self.progress()
            if before["results_json"] and before["results_json"]["num_successful"] == JOBS:
                return
            if before["results_json"] and (not self.steps or "resubmit" not in self.steps[-1]["step"]):
                self.steps.append(self.jade("resubmit-jobs output"))
            elif tried:
                self.steps.append(self.break_lock())
            else:
                self.steps.append(self.jade("try-submit-jobs output"))
            self.wait_until_idle()
            self.steps[-1]["then"] = self.progress()
            tried = "try-submit" in self.steps[-1]["step"] and self.progress() == before

    def break_lock(self) -> dict[str, Any]:
        path = self.output / "cluster_config.json"
        if path.exists():
            path.write_text(json.dumps(json.loads(path.read_text()) | {"submitter": None}))
        locks = sorted(lock.name for lock in self.output.glob("*.lock"))
        for name in locks:
            os.unlink(self.output / name)
        return {"step": f"by hand: clear the submitter in cluster_config.json, and delete {' '.join(locks)}"}


def describe(record: dict[str, Any]) -> str:
    alone, end = record["left_alone"], record["in_the_end"]
    lines = [
        f"{record['tool']}, {record['fault']}{'' if record['fault_hit'] else ' (THE FAULT MISSED)'}:",
        f"  left alone: {alone['jobs_done']} of {JOBS} jobs done after {alone['seconds']} s, "
        f"results.json {alone['results_json']}",
        *(f"  user: {step['step']} -> {step['then']['jobs_done']} done" for step in record["user_steps"]),
        f"  in the end: {end['jobs_done']} done after {end['seconds']} s; "
        f"{record['attempts_cut_short']} attempts cut short, {record['jobs_completed_twice']} done twice",
    ]
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_venv_option(parser)
    parser.add_argument("--record", type=Path, help="Write the findings here as JSON.")
    options = parser.parse_args()
    programs = install_jade(options.jade_venv)
    # Whole nodes, and enough that no trial waits for another's.
    with Cluster(nodes=10, cpus=SLOTS) as cluster, ThreadPoolExecutor(4) as pool:
        trials = [Trial(cluster, programs, tool, fault) for fault in FAULTS for tool in ("jade", "walkaway")]
        records = list(pool.map(Trial.run, trials))
    if options.record:
        options.record.write_text(json.dumps(records, indent=2) + "\n")
    needed_help = any(record["user_steps"] for record in records if record["tool"] == "walkaway")
    return int(needed_help or not all(record["fault_hit"] for record in records))


if __name__ == "__main__":
    use_temporary_home()
    raise SystemExit(main())
