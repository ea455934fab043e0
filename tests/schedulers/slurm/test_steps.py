import json
import shlex
import sys
from pathlib import Path

import pytest

from walkaway.schedulers.slurm.steps import Steps, expand_hosts

# One task of the allocation's step. That on n2 runs the jobs, while the others hold their nodes.
RUNNER = """
import json, os, pathlib, subprocess
from tests.runner.real_node import Rig, until
from walkaway.machine.capacity import detect_grant
from walkaway.schedulers.slurm.steps import Steps

folder = pathlib.Path.cwd()
if os.environ["SLURMD_NODENAME"] != "n2":
    until((folder / "seen.json").exists)
    raise SystemExit
rig = Rig(folder, Steps)

def nodes(options, hosts=()):
    return sorted(rig.output(f"srun {options} printenv SLURMD_NODENAME", hosts=hosts).split())

def steps():
    return subprocess.check_output(["squeue", "-hs", "-o", "%j"], text=True).split()

pair, grant = ("n2", "n3"), detect_grant(os.environ)
try:
    seen = {
        "grant": [grant.cpus, grant.gpus],
        "alone": nodes(""),
        "alone, two tasks": nodes("-n2"),
        "pair": nodes("", pair),
        "pair, four tasks": nodes("-n4", pair),
        "exit code": rig.run("srun sh -c 'exit 7'", hosts=pair).exit_code,
    }
    job = rig.start("srun -J doomed sh -c 'echo up; exec sleep 1000'", hosts=pair)
    rig.until(lambda: rig.log(job).count("up") == 2 and "doomed" in steps())
    rig.node.signal(job, "KILL")
    rig.finish(job)
    until(lambda: "doomed" not in steps())
    (folder / "seen.json").write_text(json.dumps(seen))
finally:
    (folder / "seen.json").touch()
    rig.close()
"""


def test_hostlists_expand_as_slurm_does():
    assert expand_hosts("r[1-2]n[09-10],login,g[1,3]") == [
        *("r1n09", "r1n10", "r2n09", "r2n10"),
        *("login", "g1", "g3"),
    ]
    assert expand_hosts("") == []


def test_the_allocations_task_layout_is_no_request_of_a_job(tmp_path):
    layout = b"NTASKS NTASKS_PER_NODE NTASKS_PER_GPU CPUS_PER_TASK TRES_PER_TASK CPUS_PER_GPU GPUS_PER_TASK"
    stale = {b"SLURM_" + name: b"2" for name in layout.split()}
    env = {**stale, b"SLURM_JOB_NODELIST": b"n1", b"SLURM_MPI_TYPE": b"pmix"}
    Steps(env, "n1", str(tmp_path))
    assert not stale.keys() & env.keys()
    assert env[b"SLURM_MPI_TYPE"] == b"pmix"


@pytest.mark.testbed
def test_a_plain_srun_runs_on_the_jobs_nodes_and_dies_with_it(make_cluster):
    cluster = make_cluster(nodes=3, accounting=False)
    folder = cluster.folder()
    (folder / "task.py").write_text(RUNNER)
    step = f"exec srun --ntasks-per-node=1 --whole --overlap --wait=0 {shlex.quote(sys.executable)} task.py"
    request = ["-N3", "--exclusive", "--gres=gpu:2", "--output=log"]
    env = {"PYTHONPATH": str(Path(__file__).parents[3])}
    done = cluster.run("sbatch", "--wait", *request, "--wrap", step, cwd=folder, env=env, check=False)
    assert done.returncode == 0, (folder / "log").read_text()
    assert json.loads((folder / "seen.json").read_text()) == {
        "grant": [4, 2],
        "alone": ["n2"],
        "alone, two tasks": ["n2", "n2"],
        "pair": ["n2", "n3"],
        "pair, four tasks": ["n2", "n2", "n3", "n3"],
        "exit code": 7,
    }
