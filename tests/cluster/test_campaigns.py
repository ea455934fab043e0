"""The campaigns in examples/, as they stand, with no command after `submit`."""

import csv
import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.testbed
EXAMPLES = Path(__file__).parents[2] / "examples"


def submit_example(flow, folder, file):
    """Its `python3` notes each start."""
    shutil.copytree(EXAMPLES / folder, flow.folder, dirs_exist_ok=True)
    python = flow.side / "python3"
    note = flow.note("starts", "$WALKAWAY_JOB_NAME $SLURM_JOB_PARTITION $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES")
    python.write_text(f'#!/bin/sh\n{note}\nexec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    flow.walkaway("submit", file, "-A", "test", env={"PATH": f"{flow.side}:{flow.cluster.env['PATH']}"})
    flow.until(lambda: not flow.cluster.queue(), "the end", 480)  # The work alone takes minutes.
    flow.finish()
    return [line.split() for line in flow.notes("starts")]


def test_the_spreadsheet_campaign_survives_real_kills_for_memory(make_confined_flow):
    flow = make_confined_flow(nodes=3, fs="nfs", conf=["PartitionName=bigmem Nodes=n3"])
    starts = submit_example(flow, "spreadsheet", "study.toml")

    with open(flow.folder / "cases.csv", encoding="utf-8") as file:
        labels = {row["Case"]: row["Label"] for row in csv.DictReader(file)}
    assert {"007", "it's dry", "$(touch x)"} < set(labels.values())
    with open(flow.folder / "results/summary.csv", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    assert sorted(rows) == sorted(
        [case, str(scenario), label, str(240 * scenario)]
        for case, label in labels.items()
        for scenario in (1, 2, 3)
    )
    assert not (flow.folder / "x").exists()
    assert [name for name, partition, *_ in starts if partition == "bigmem"] == ["summary"]

    kills = Counter(job for (job,) in flow.query("select job from attempts where outcome = 'out_of_memory'"))
    assert kills
    assert all(job.startswith("simulate-delta-") for job in kills)
    memory = dict(flow.query("select name, memory_bytes >> 20 from jobs"))
    assert len(memory) == 3 * len(rows) + 1
    assert Counter(name for name, *_ in starts) == Counter(list(memory)) + kills
    assert {job: memory[job] for job in kills} == {job: 200 * 2**count for job, count in kills.items()}


def test_the_gpu_sweep_outlasts_the_walltime(make_flow):
    flow = make_flow(nodes=3, fs="nfs", conf=["PartitionName=gpu Nodes=ALL MaxTime=1"])
    starts = submit_example(flow, "gpu-sweep", "sweep.toml")

    assert len({(allocation, gpu) for _, _, allocation, gpu in starts}) >= 8
    attempts = Counter(name for name, *_ in starts)
    assert len(attempts) == 4
    for name, count in attempts.items():
        assert count >= 2
        assert flow.outcomes(name) == ["interrupted"] * (count - 1) + ["succeeded"]
        logs = [flow.walkaway("logs", name, "--attempt", n + 1).stdout for n in range(count)]
        assert [int(line.split()[1]) for line in "".join(logs).splitlines()] == list(range(1, 66))
        model = flow.folder / "models" / f"{name.removeprefix('train-')}.json"
        assert json.loads(model.read_text())["epoch"] == 65
