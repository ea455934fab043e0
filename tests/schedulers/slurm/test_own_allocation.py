import pytest

from walkaway.schedulers.slurm import own_allocation
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group

LISTING = """\
JobId=35 ArrayJobId=34 ArrayTaskId=1 JobName=sibling
   JobState=COMPLETED

JobId=34 ArrayJobId=34 ArrayTaskId=2 JobName=odd Account=name
   Priority=1 Nice=0 Account=proj QOS=(null)
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=1 BatchFlag=1 Reboot=0 ExitCode=0:0
   RunTime=00:10:00 TimeLimit=1-00:00:00 TimeMin=N/A
   Partition=gpu AllocNode:Sid=head:21146
   JOB_GRES=gpu:a100:5
     Nodes=n[1-2] CPU_IDs=0-3,8 Mem=1024 GRES=gpu:a100:2(IDX:0,2)
     Nodes=n7 CPU_IDs=0 Mem=512 GRES=gpu:a100:1(IDX:0)
   Features=fast&big DelayBoot=00:00:00
   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
   TresPerJob=gres:gpu:a100:5
"""


def test_an_array_task_with_unlike_nodes():
    allocation = own_allocation.read_job(LISTING, "34")
    assert (allocation.scheduler_id, allocation.restarts, list(allocation.nodes)) == (
        "34_2",
        1,
        ["n1", "n2", "n7"],
    )
    assert allocation.request == Group(
        account="proj",
        partition="gpu",
        walltime_s=86400,
        cpus_per_node=5,
        node_memory_bytes=1 << 30,
        gres="gpu:a100:2",
        sbatch=("--constraint=fast&big",),
        largest_node=Resources(5, 1 << 30, 2),
    )
    assert own_allocation.read_job(LISTING, "35") is None


@pytest.mark.parametrize(
    ("fields", "whole"),
    [
        ("OverSubscribe=NO", True),
        ("OverSubscribe=NO Exclusive=NODE", True),
        ("OverSubscribe=NO Exclusive=NO", False),
        ("OverSubscribe=NO Exclusive=USER", False),
    ],
)
def test_whole_nodes_are_told_from_parts_before_and_from_slurm_26_05(fields, whole):
    request = own_allocation.read_job(LISTING.replace("OverSubscribe=OK", fields), "34").request
    assert ("--exclusive" in request.sbatch, request.cpus_per_node) == (whole, None if whole else 5)


@pytest.mark.parametrize("variable", ["WALKAWAY_WORKFLOW", "WALKAWAY_HOOK", "SLURM_STEP_ID"])
def test_a_job_a_hook_or_a_step_does_not_take_the_allocation_around_it(monkeypatch, variable):
    monkeypatch.setattr(own_allocation, "call", lambda *_, **__: pytest.fail("Slurm was asked"))
    assert own_allocation.find_own_allocation({"SLURM_JOB_ID": "34", variable: "0"}) is None
