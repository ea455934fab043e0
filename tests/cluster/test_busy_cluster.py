"""Queueing ahead and fitting gaps, on the real Slurm."""

import pytest

from tests.cluster.support import most_at_once, once_each

pytestmark = pytest.mark.testbed


def test_work_starts_before_maintenance_in_whichever_partition_is_free(make_flow):
    flow = make_flow(nodes=1)
    flow.cluster.run("scontrol", "update", "PartitionName=standard", "State=DOWN")
    flow.cluster.reserve_for_maintenance(480)
    flow.submit([flow.jobs("sim", 4, estimate="5s")], "-t", "4:00:00", "-p", "standard,debug")
    flow.finish()
    assert flow.successes() == once_each("sim", 4)


def test_successors_wait_in_a_throttled_array_and_the_surplus_never_starts(make_flow):
    flow = make_flow(nodes=2)
    other = flow.occupy("n1", "n2")
    flow.submit([flow.jobs("sim", 16, flow.gate())], "--max-nodes", "1", "--queue-ahead", "2")
    assert len(flow.queue("PENDING")) == 4  # The first, two successors and the standby.
    assert "2 successors" in flow.walkaway("why").stdout

    flow.cluster.run("scancel", other)
    flow.until_started(4)
    (first,) = flow.queue("RUNNING")
    flow.cluster.run("scancel", first.id)
    flow.until_started(8)
    assert [job.id for job in flow.queue("RUNNING")] == [first.id.replace("_0", "_1")]
    flow.open()
    flow.finish()
    assert flow.successes() == once_each("sim", 16)
    assert most_at_once([run for run in flow.runs() if run.ended]) <= 4
    assert len(flow.started_allocations()) == 2
