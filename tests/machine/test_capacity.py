import os

import pytest

from walkaway.common import cgroups
from walkaway.common.cgroups import cgroup_folders
from walkaway.machine import capacity
from walkaway.workflow.model.resources import Resources

MIB = 1 << 20
JOB = {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "4"}


@pytest.fixture(autouse=True)
def cgroup(tmp_path, monkeypatch):
    for module in (capacity, cgroups):
        monkeypatch.setattr(module, "cgroup_folders", lambda controller: [str(tmp_path)])
    return tmp_path


@pytest.mark.parametrize(
    ("environ", "shape"),
    [
        ({"SLURM_MEM_PER_CPU": "500"}, Resources(4, 2000 * MIB)),
        ({"SLURM_MEM_PER_NODE": "1024", "CUDA_VISIBLE_DEVICES": "0"}, Resources(4, 1024 * MIB, 1)),
        ({"SLURM_MEM_PER_GPU": "100", "ROCR_VISIBLE_DEVICES": "2,3"}, Resources(4, 200 * MIB, 2)),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, Resources(4, capacity.machine_memory_bytes())),
    ],
)
def test_an_allocation_grants_what_slurm_says(environ, shape):
    assert capacity.detect_grant(JOB | environ) == shape


@pytest.mark.parametrize(
    "limits",
    [
        {"cpu.max": "50000 100000", "memory.max": str(MIB)},
        {"cpu.cfs_quota_us": "100000", "cpu.cfs_period_us": "100000", "memory.limit_in_bytes": str(MIB)},
    ],
)
def test_cgroup_limits_bound_the_machine(cgroup, limits):
    (cgroup / "memory.max").write_text("max\n")
    unlimited = Resources(len(os.sched_getaffinity(0)), capacity.machine_memory_bytes())
    assert capacity.detect_grant({"CUDA_VISIBLE_DEVICES": "-1"}) == unlimited
    for name, value in limits.items():
        (cgroup / name).write_text(value + "\n")
    assert capacity.detect_grant({"CUDA_VISIBLE_DEVICES": ""}) == Resources(1, MIB)


@pytest.mark.parametrize(
    ("membership", "expected"),
    [
        ("4:memory:/slurm/job_7\n0::/other", ["/v1/job_7", "/v1"]),
        ("0::/a/b", ["/v2/a/b", "/v2/a", "/v2"]),
    ],
)
def test_cgroup_folders_of_either_version(tmp_path, membership, expected):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "mountinfo").write_text(
        "1 0 0:1 / /v2 rw shared:1 - cgroup2 cgroup2 rw\n"
        "2 0 0:2 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        "3 0 0:3 /slurm /v1 rw - cgroup cgroup rw,memory\n"
    )
    assert cgroup_folders("memory", str(tmp_path)) == expected
