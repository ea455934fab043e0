"""The kernel really kills a job for memory. Where Slurm has OOMKillStep, the site has turned it on."""

import sys

import pytest

from chaos.testbed.harness import SLURM_RELEASE

pytestmark = pytest.mark.testbed


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_that_is_killed_for_memory_takes_no_runner_and_no_other_job(make_confined_flow, nodes):
    flow = make_confined_flow(nodes=nodes, conf=["TaskPluginParam=OOMKillStep"] if SLURM_RELEASE else [])
    grow = f"""{sys.executable} -S -c 'b"x" * (900 << 20)'"""
    hog = f"[ $WALKAWAY_ATTEMPT -gt 1 ] || {{ {flow.gate('grow')}; %s; }}"
    jobs = [
        flow.jobs(
            "beside", 2, f"{flow.note('setting', '$SLURM_OOM_KILL_STEP')}; {flow.gate()}", memory="20M"
        ),
        flow.job("hog", hog % grow, memory="20M"),
        flow.job("step-hog", hog % f"srun -n1 {grow}", memory="20M", after=["hog"]),
    ]
    shape = ("--cpus-per-node", "4", "--node-memory", "400M", "--nodes-per-allocation", str(nodes))
    flow.submit(jobs, *shape, "--max-nodes", str(nodes))
    flow.until_started(2, "beside")
    flow.open("grow")
    flow.until(lambda: flow.successes("step-hog"), "both hogs' second attempts")
    flow.open()
    flow.finish()
    assert flow.outcomes("hog") == flow.outcomes("step-hog") == ["out_of_memory", "succeeded"]
    assert flow.notes("setting") == ["0" if SLURM_RELEASE else ""] * 2
    assert len(flow.started_allocations()) == 1
    assert flow.query("select id from runners where exit_reason in ('dead', 'terminated')") == []
    flow.cluster.run("scontrol", "reconfigure")  # The nodes wrote cgroup.conf after the controller read it.
    checks = {row["check"]: row["detail"] for row in flow.json("doctor")}
    assert "held to their memory" in checks["memory kills"]
    assert ("OOMKillStep" in checks["memory kills"]) == bool(SLURM_RELEASE)
