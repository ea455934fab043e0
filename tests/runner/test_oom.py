from functools import partial

import pytest

from tests.runner.real_node import make_rig_fixture  # noqa: F401
from walkaway.common import cgroups
from walkaway.common.cgroups import cgroup_folders
from walkaway.machine import capacity
from walkaway.runner.execute import oom


def test_only_a_counted_kill_is_out_of_memory_and_it_explains_one_job(make_rig, tmp_path, monkeypatch):
    counter = tmp_path / "memory.events"
    counter.write_text("oom 9\noom_kill 3\n")
    monkeypatch.setattr(oom, "_counter_path", lambda: str(counter))
    rig = make_rig()
    assert not rig.run("kill -9 $$").out_of_memory
    bystander = rig.start("until [ -e go ]; do sleep 0.01; done; kill -9 $$")
    assert rig.run("echo oom_kill 4 > memory.events; kill -9 $$").out_of_memory
    (tmp_path / "go").touch()
    assert not rig.finish(bystander).out_of_memory
    assert not rig.run("echo oom_kill 5 > memory.events; exit 1").out_of_memory


def test_slurms_report_of_a_step_is_evidence(make_rig):
    rig = make_rig()
    report = "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.1 cgroup."
    assert rig.run(f"echo '{report}' >&2; exit 1").out_of_memory
    newer = "error: Detected 2 oom_kill events in StepId=7.1. Some of the step tasks have been OOM Killed."
    assert rig.run(f"echo '{newer}' >&2; exit 1").out_of_memory
    assert not rig.run(f"echo '{report}' >&2").out_of_memory
    assert not rig.run("echo out of memory >&2; exit 1").out_of_memory


@pytest.mark.parametrize(
    ("group", "ours"),
    [
        ("memory/slurm/uid_9/job_7/step_batch", True),
        ("system.slice/slurmstepd.scope/job_7/step_batch/user/task_0", True),
        ("system.slice/n1_slurmstepd.scope/s5K1KKYAYG5D00/step_batch/user/task_0", True),
        ("system.slice/slurmstepd.scope", False),
        ("user.slice/user-9.slice", False),
    ],
)
def test_a_kill_explains_any_exit_code_only_in_an_allocations_group(tmp_path, group, ours):
    counter = tmp_path / group / "memory.events"
    counter.parent.mkdir(parents=True)
    counter.write_text("oom_kill 1\n")
    assert oom.OomKills(str(counter)).explains(1, 0, b"", alone=True) == ours


@pytest.mark.parametrize("allocation", ["job_7", "s5K1KKYAYG5D00"])
def test_slurms_tree_under_cgroup_v2_gives_the_limit_and_the_kills(
    make_rig, tmp_path, monkeypatch, allocation
):
    """The limit is above the runner's own group, and other allocations' kills are counted higher still."""
    scope = tmp_path / "v2/system.slice/slurmstepd.scope"
    own = scope / allocation / "step_batch/user/task_0"
    own.mkdir(parents=True)
    for folder in (own, *own.parents[:4]):
        (folder / "memory.max").write_text(f"{300 << 20}\n" if folder.name == allocation else "max\n")
        (folder / "memory.events").write_text("low 0\nhigh 0\nmax 0\noom 0\noom_kill 0\noom_group_kill 0\n")
    (tmp_path / "cgroup").write_text(f"0::/{own.relative_to(tmp_path / 'v2')}\n")
    (tmp_path / "mountinfo").write_text(
        f"1 0 0:1 / {tmp_path}/v2 rw shared:1 - cgroup2 cgroup2 rw,nsdelegate\n"
    )
    for module in (oom, cgroups):
        monkeypatch.setattr(module, "cgroup_folders", partial(cgroup_folders, proc=str(tmp_path)))

    assert capacity.detect_grant({"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "4"}).memory_bytes == 300 << 20
    rig, count = make_rig(), "sed -i 's/^oom_kill .*/oom_kill {}/' {}/memory.events"
    assert not rig.run(f"{count.format(1, scope)}; kill -9 $$").out_of_memory
    assert rig.run(f"{count.format(1, own)}; kill -9 $$").out_of_memory
    assert rig.run(f"{count.format(2, own)}; exit 1").out_of_memory
