"""`submit` and `resume` inside an allocation that the user has."""

import json
import shlex
import sys

import pytest

from tests.cluster.support import QUICK, Flow, once_each

pytestmark = pytest.mark.testbed

WALKAWAY = shlex.join([sys.executable, "-P", "-m", "walkaway"])
SEEN_IN_SRUN = "$SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $(srun printenv CUDA_VISIBLE_DEVICES 2>&1)"
# Waiting out this lease would take longer than any test waits.
SUBMIT = f"{WALKAWAY} submit flow.json {shlex.join(QUICK)} --lease 10m"


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=2, cpus=2, cgroups=True, accounting=False)


@pytest.fixture
def flow(cluster):
    yield Flow(cluster)
    cluster.clear_queue()


def allocate(flow, commands, *options, jobs=None):
    if jobs is not None:
        (flow.folder / "flow.json").write_text(json.dumps({"jobs": jobs}))
    script = f"#!/bin/bash\n{commands}\necho exit code $?\n"
    argv = ("sbatch", "--parsable", "-J", "mine|x", "-o", "said", "--open-mode=append", *options)
    return flow.cluster.run(*argv, cwd=flow.folder, input=script).stdout.strip()


def said(flow):
    flow.until(lambda: not flow.queue(name="mine"), "the allocation's end")
    return (flow.folder / "said").read_text()


def test_submit_uses_every_node_and_gpu_and_stays_until_the_end(flow):
    inner = f"echo true | {WALKAWAY} submit - -o inner 2>&1 | grep 'on this machine'"
    jobs = [
        flow.jobs("gpu", 3, f"{flow.note('gpus', SEEN_IN_SRUN)}; {flow.gate()}", gpus=1),
        flow.job(
            "wide", flow.note("ranks", "$(srun hostname 2>&1 | sort | xargs)"), nodes=2, after=["gpu-*"]
        ),
        flow.job("nested", inner, after=["wide"]),
    ]
    slurm_id = allocate(flow, SUBMIT, "-N2", "-n4", "--gpus=3", "-t", 10, jobs=jobs)
    flow.until_started(3)
    assert flow.hosts() == {"n1", "n2"}
    flow.open()
    words = said(flow)
    assert f"on the 2 nodes of Slurm job {slurm_id}, which has 0:" in words
    assert words.endswith("exit code 0\n")
    flow.finish()
    assert flow.notes("ranks") == ["n1 n2"]
    seen = [line.split() for line in set(flow.notes("gpus"))]
    assert len(seen) == 3
    assert all(inside == [outside] for _, outside, *inside in seen), seen
    assert flow.query("select count(*) from events where type = 'AllocationIntended'") == [(0,)]


def test_resume_goes_on_in_the_next_allocation_and_then_orders_its_own(flow):
    jobs = [flow.jobs("work", 4, flow.gate())]
    shape = ("-N2", "--ntasks-per-node=2", "-p", "debug", "-A", "test")
    allocate(flow, f"{SUBMIT} --detach; {WALKAWAY} wait", *shape, "--array=7", "-t", 9, jobs=jobs)
    flow.until_started(4)
    flow.until_known_to_run(4)

    # While its runners live, nothing is taken from them, and nothing is ordered.
    flow.walkaway("resume")
    assert flow.query("select count(*) from events where type in ('Released', 'AllocationIntended')") == [
        (0,)
    ]

    flow.cluster.kill_allocations()
    words = said(flow)
    assert "stop when it ends" in words
    assert "safe to leave" not in words
    allocate(flow, f"{WALKAWAY} resume", *shape, "-t", 7)
    flow.until_known_to_run(4, attempt=2)

    flow.cluster.kill_allocations()
    said(flow)
    assert "now orders its own" in flow.walkaway("resume").stderr
    flow.until_started(9)
    listing = flow.cluster.run("squeue", "-h", "-o", "%.5j %a %P %l %D %C").stdout
    assert set(listing.splitlines()) == {"flow: test debug 7:00 1 2"}
    flow.open()
    flow.finish()
    assert flow.successes() == once_each("work", 4)


def test_a_requeued_job_takes_over_from_its_earlier_run(flow):
    commands = f"if [ -e output ]; then {WALKAWAY} resume; else {SUBMIT}; fi"
    slurm_id = allocate(
        flow, commands, "-N2", "--requeue", "-t", 10, jobs=[flow.jobs("work", 2, flow.gate())]
    )
    flow.until_started(2)
    flow.until_known_to_run(2)
    flow.cluster.kill_allocations()
    said(flow)
    flow.open()
    flow.cluster.run("scontrol", "requeue", slurm_id)
    flow.cluster.run("scontrol", "update", f"JobId={slurm_id}", "StartTime=now")
    assert said(flow).endswith("exit code 0\n")
    assert flow.outcomes("work-1") == ["lost", "succeeded"]


def test_runners_drain_before_the_end_and_a_long_job_is_not_failed_for_it(flow):
    slurm_id = allocate(flow, SUBMIT, "-t", 1, jobs=[flow.job("long", flow.gate())])
    assert said(flow).endswith("carries on.\nexit code 3\n")
    assert [job.state for job in flow.cluster.queue(ended=True) if job.id == slurm_id] == ["COMPLETED"]
    flow.open()
    allocate(flow, f"{WALKAWAY} resume", "-t", 5)
    assert said(flow).endswith("exit code 0\n")
    assert flow.outcomes("long") == ["interrupted", "succeeded"]


def test_ctrl_c_pauses_and_local_keeps_to_one_node(flow):
    commands = f"""
        set -m
        {SUBMIT} & {flow.gate("interrupt")}; kill -INT $!; wait $!
        echo true | {WALKAWAY} submit - --local -o other
        echo "{flow.gate()}" | {WALKAWAY} submit - --local --detach -o detached
    """
    allocate(flow, commands, "-N2", "-t", 10, jobs=[flow.jobs("work", 2, flow.gate())])
    flow.until_started(2)
    flow.open("interrupt")
    words = said(flow)
    assert "flow is paused" in words
    assert "1 job on this machine" in words
    assert "stop when it ends" in words
    assert flow.outcomes("work-1") == ["interrupted"]
