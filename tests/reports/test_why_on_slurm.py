"""`status`, `why`, `errors` and `allocations` on a real Slurm."""

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from tests.cluster.support import Flow
from tests.reports.asking import suggested, words

pytestmark = pytest.mark.testbed


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=1, cgroups=True)


@pytest.fixture
def flow(cluster):
    yield Flow(cluster)
    cluster.clear_queue()


def paste(flow, command):
    path = f"{os.path.dirname(sys.executable)}:{flow.cluster.env['PATH']}"
    return flow.cluster.run("bash", "-c", command, cwd=flow.folder, env={"PATH": path}).stdout


def until_told(flow, text, *command):
    def ask():
        answer = flow.json(*command)
        explanations = answer["notices"] if command == ("status",) else answer
        return text in words(explanations) and explanations

    return flow.until(ask, repr(text))


def test_pending_reasons_and_a_hold(flow):
    other = flow.occupy("n1")
    flow.submit([flow.job("a")])
    explanations = until_told(flow, "pending: Resources", "why", "a")
    first, standby = flow.walkaway("allocations", "--active-ids").stdout.split()
    assert first in paste(flow, suggested(explanations, "--start"))
    shown = flow.walkaway("status").stdout
    assert f"1 pending: Resources ({first})" in shown
    assert f"1 standby ({standby})" in shown

    flow.cluster.run("scontrol", "uhold", first)
    flow.cluster.run("scancel", other)
    paste(flow, suggested(until_told(flow, "will never start: JobHeldUser", "status"), "release"))
    flow.wait()
    [row] = flow.json("results")
    assert (row["slurm_id"], row["host"]) == (first, "n1")
    assert Path(row["slurm_output"]).exists()
    assert flow.walkaway("allocations", "--active-ids").stdout == ""
    assert flow.json("errors") == []


def test_a_standby_is_named_before_slurm_gives_its_real_reason(flow):
    flow.occupy("n1")
    wrapper = flow.folder / "bin/squeue"
    wrapper.parent.mkdir()
    reword = f'sed -E "s/Dependency|None|Priority/Resources/" | tee {flow.side}/listing'
    wrapper.write_text(f'#!/bin/sh\n{shutil.which("squeue")} "$@" | {reword}\n')
    wrapper.chmod(0o755)
    # Every later squeue is looked up on the PATH of the submit.
    flow.submit([flow.job("a")], env={"PATH": f"{wrapper.parent}:{flow.cluster.env['PATH']}"})
    first, standby = flow.walkaway("allocations", "--active-ids").stdout.split()
    shown = flow.walkaway("status").stdout
    assert re.search(rf"\|{standby}\|PENDING\|.*\|Resources\|", (flow.side / "listing").read_text())
    assert f"1 pending: Resources ({first})" in shown
    assert f"1 standby ({standby})" in shown


def test_a_job_too_long_for_the_runner_gets_both_numbers(flow):
    jobs = [flow.job("hold", flow.gate()), flow.job("prep", flow.gate("prep"))]
    flow.submit([*jobs, flow.job("long", estimate="9m50s", after=["prep"])], "--max-nodes", 1)
    flow.until_started(2)
    late = "select now() > started + interval 15 second from runners"
    flow.until(lambda: flow.query(late) == [(True,)], "the runner to age")
    flow.open("prep")
    explanations = until_told(flow, "needs 0:09:50, and the longest-lived runner has 0:09:", "why", "long")
    assert "max_nodes (1)" in words(explanations)
    paste(flow, suggested(explanations, "set"))
    flow.open()
    flow.wait()


def test_an_allocation_that_can_never_start(flow):
    other = flow.occupy("n1")
    flow.submit([flow.job("a")], "-p", "debug")
    flow.cluster.run("scontrol", "update", "PartitionName=debug", "MaxTime=5")
    flow.cluster.run("scancel", other)
    flow.let_reason_last("PartitionTimeLimit")
    explanations = until_told(flow, "will never start: PartitionTimeLimit", "status")
    assert flow.json("status")["state"] == "stalled"
    paste(flow, suggested(explanations, "set").replace("DURATION", "4m"))
    flow.wait()


def test_a_submit_limit_of_one(flow):
    flow.cluster.max_submit(1)
    try:
        flow.submit([flow.job("a", flow.gate())])
        flow.until_started(1)
        until_told(flow, "no standby, because Slurm's limit", "status")
        flow.cluster.kill_allocations()
        explanations = until_told(flow, "Stalled. Slurm's limit", "status")
        flow.until_queue_is_empty()
        flow.open()
        paste(flow, suggested(explanations, "resume"))
        flow.wait()
    finally:
        flow.cluster.max_submit(None)


def test_a_budget_that_pays_for_no_standby(flow):
    flow.submit([flow.job("a", flow.gate())], "--max-node-hours", 0.2)
    paste(flow, suggested(until_told(flow, "no standby, because max_node_hours (0.2)", "status"), "set"))
    flow.until(flow.standbys, "a standby")
    flow.until(lambda: not flow.json("status")["notices"], "the notice to go")


def test_a_time_limit_uses_up_a_chain(flow):
    # A runner that is awake would leave in time, and Slurm would have nothing to say.
    command = f"test $WALKAWAY_ATTEMPT = 2 || {{ {flow.gate()}; kill -STOP $PPID; sleep 600; }}"
    flow.submit([{"name": "a", "command": command}], "--chain", 1)
    flow.until(lambda: flow.json("status")["jobs"]["running"], "the job's start")
    until_told(flow, "last generation of the chain", "status")
    flow.open()
    flow.until(lambda: is_stopped(flow), "the runner to be stopped")
    [job] = flow.queue("RUNNING")
    flow.cluster.run("scontrol", "update", f"JobId={job.id}", "EndTime=now+2")
    flow.until(lambda: not flow.queue(), "the time limit")
    explanations = until_told(flow, "chain of 1 generation is used up", "status")
    [group] = [group for group in flow.json("errors") if group["source"] == "slurm"]
    assert (group["cause"], group["hosts"]) == ("Slurm ended the allocation at its time limit", ["n1"])
    paste(flow, suggested(explanations, "resume"))
    flow.wait()


def is_stopped(flow):
    processes = (each for top in flow.cluster.node_processes() for each in top.children(recursive=True))
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(each.status() == psutil.STATUS_STOPPED for each in processes)
    return False
