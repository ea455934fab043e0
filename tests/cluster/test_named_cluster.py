"""Two clusters with one database. The login node belongs to the first, and the work to the second."""

import re

import pytest

from tests.cluster.support import Flow, once_each

pytestmark = pytest.mark.testbed


def second_cluster(make_cluster, first):
    first.run("sacctmgr", "--immediate", "add", "cluster", "second")
    first.run("sacctmgr", "--immediate", "add", "account", "test", "cluster=second")
    first.run("sacctmgr", "--immediate", "add", "user", "root", "account=test", "cluster=second")
    text = (first.slurm_dir / "etc/slurm.conf").read_text()
    shared = re.findall(r"^(?:AuthInfo|AccountingStorage\w+)=.*", text, re.MULTILINE)
    conf = ["ClusterName=second", *shared, "PartitionName=only-here Nodes=ALL"]
    return make_cluster(nodes=1, cpus=2, accounting=False, cgroups=True, conf=conf)


def test_every_call_and_the_standby_go_to_the_named_cluster(make_cluster):
    first = make_cluster(nodes=1)
    flow = Flow(second_cluster(make_cluster, first))
    flow.env["SLURM_CONF"] = first.env["SLURM_CONF"]
    jobs = [flow.jobs("sim", 2, f"srun -n1 true && {flow.gate()}")]

    assert "several clusters" in flow.submit(jobs, env={"SLURM_CLUSTERS": "all"}, code=2).stderr
    assert "sacctmgr list clusters" in flow.submit(jobs, "-M", "third", code=2).stderr
    assert not flow.output.exists()
    checks = {row["check"]: row for row in flow.json("doctor", "-M", "second", "-p", "only-here")}
    assert "2 CPUs" in checks["request"]["detail"]

    submitted = flow.submit(jobs, "-p", "only-here", "--max-nodes", "1", env={"SLURM_CLUSTERS": "second"})
    assert "on cluster second" in submitted.stdout + submitted.stderr
    flow.until_known_to_run(2)
    flow.cluster.kill_allocations()
    flow.until_started(4)
    assert [job for job in flow.standbys() if re.search(r"-s\d+$", job.name)], (
        "the standby queued no successor"
    )
    flow.open()
    flow.finish()
    assert flow.successes() == once_each("sim", 2)
    assert first.queue(ended=True) == []
    flow.until(lambda: "sacct" in {row["source"] for row in flow.json("accounting")}, "sacct to list them")
