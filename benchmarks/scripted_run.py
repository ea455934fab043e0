"""Writes a finished workflow without running its jobs: python -m benchmarks.scripted_run FOLDER JOBS

The submitter, the store, the packs and the query cache are real. The queue, the clock and the one runner are
scripted, at the pace of a real run of no-op jobs on two slots. Give the folder to `--million`.
"""

import os
import random
import subprocess
import sys
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

from benchmarks.bench import WALKAWAY, require, write_commands
from benchmarks.workflows import NO_OP
from tests.desk import ScriptedRunner, UncheckedDesk
from walkaway.eventstore.format import events as ev
from walkaway.workflow.read.files import read_workflow

SLOTS = 2
COMMIT_GAP_S = 2.0
JOBS_PER_COMMIT = 2700
JOBS_PER_LOG_FOLDER = 1000
CLOSING_ROUNDS = 100


def write_finished(output: Path, jobs: int) -> None:
    output.mkdir(parents=True)
    spec = read_workflow(str(write_commands(output / "jobs.txt", NO_OP, jobs)))
    desk = UncheckedDesk(output, SimpleNamespace(spec=lambda: spec), max_nodes=1, walltime="100h")

    runner, chance = desk.grant(cpus=SLOTS, left_s=300_000), random.Random(0)
    while desk.state.unfinished:
        _run_some(runner, chance)
        desk.step()
        desk.events.clear()
    runner.leave("finished")
    for _ in range(CLOSING_ROUNDS):
        if not desk.state.finished:
            desk.step()
    require(desk.state.finished, "the scripted workflow did not finish")
    subprocess.run([WALKAWAY, "events", "cache", "-o", output], check=True)


def _run_some(runner: ScriptedRunner, chance: random.Random) -> None:
    clock, events = runner.desk.clock, []
    for job in islice(runner.record.held, JOBS_PER_COMMIT):
        seconds = round(chance.uniform(0.8, 1.2) * SLOTS * COMMIT_GAP_S / JOBS_PER_COMMIT, 6)
        used = {"exit_code": 0, "cpu_seconds": round(chance.uniform(0.0006, 0.0012), 6)}
        events += (
            ev.Started(job, 1, clock.time, folder=job // JOBS_PER_LOG_FOLDER),
            ev.Ended(job, 1, clock.time + seconds, "succeeded", seconds, **used),
        )
        clock.time += seconds / SLOTS
    runner.write(*events)


if __name__ == "__main__":
    write_finished(Path(os.path.abspath(sys.argv[1])), int(sys.argv[2]))
