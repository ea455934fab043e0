import errno
import json
import os
import shutil
import subprocess
import sys

import pytest

from walkaway.admin import storage
from walkaway.admin.checks import cheap_checks
from walkaway.admin.cluster import check_settings, check_version
from walkaway.common.errors import InputError
from walkaway.workflow.model.settings import Group

REAL_LINK = os.link


def stand_in(folder, name, body):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def report_usage(monkeypatch, blocks=10**9, free_blocks=10**9, inodes=10**9, free_inodes=10**9):
    usage = os.statvfs_result((4096, 4096, blocks, 0, free_blocks, inodes, 0, free_inodes, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: usage)


def by_check(printed):
    return {row["check"]: row for row in json.loads(printed)}


def test_a_good_folder_passes_and_is_left_as_it_was(tmp_path, monkeypatch):
    report_usage(monkeypatch)
    assert cheap_checks(str(tmp_path / "not/yet")) == []
    assert os.listdir(tmp_path) == []


def no_links(old, new):
    raise OSError(errno.EPERM, "Operation not permitted")


def overwriting_link(old, new):
    REAL_LINK(old, f"{new}.tmp")
    os.rename(f"{new}.tmp", new)


@pytest.mark.parametrize(
    ("link", "words"),
    [
        (no_links, "no hard links"),
        (os.symlink, "sysCreateHardlinksAsSymlinks"),
        (shutil.copy, "copies"),
        (overwriting_link, "does not refuse"),
    ],
)
def test_links_that_are_not_real_and_exclusive_are_refused(tmp_path, monkeypatch, link, words):
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(InputError, match=f"{words}.* -o"):
        cheap_checks(str(tmp_path))
    assert os.listdir(tmp_path) == []


def test_space_and_inodes(tmp_path, monkeypatch):
    report_usage(monkeypatch, free_blocks=1000, free_inodes=5000)
    space, inodes = cheap_checks(str(tmp_path))
    assert "of space" in space
    assert "5,000 more files" in inodes
    for nothing_free in ({"free_blocks": 0}, {"free_inodes": 0}):
        report_usage(monkeypatch, **nothing_free)
        with pytest.raises(InputError, match="raise the quota"):
            cheap_checks(str(tmp_path))
    report_usage(monkeypatch, 0, 0, 0, 0)  # As from a filesystem that does not count.
    assert cheap_checks(str(tmp_path)) == []


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Not a directory"):
        cheap_checks(str(tmp_path / "file/output"))


@pytest.mark.parametrize(
    ("layout", "status"),
    [
        ("stripe_count:  1 stripe_size:   1048576 pattern: raid0 stripe_offset: -1", "ok"),
        ("stripe_count:  -1 stripe_size:   1048576 pattern: raid0 stripe_offset: -1", "warning"),
        ("lcm_entry_count: 2\n  stripe_count: 1 stripe_size: 1\n  stripe_count: 8 stripe_size: 1", "ok"),
        ("", "skipped"),
    ],
)
def test_lustre_striping_and_quota(tmp_path, monkeypatch, layout, status):
    folder = tmp_path.resolve() / "my lustre"
    folder.mkdir()
    point = str(folder).replace(" ", r"\040")
    (tmp_path / "mounts").write_text(f"a / ext4 rw 0 0\nb {point} autofs rw 0 0\nc {point} lustre rw 0 0\n")
    monkeypatch.setattr(storage, "MOUNTS", tmp_path / "mounts")
    quota = "/a/long/name\n  2048 0 0 - 1000000* 900000 1000000 6d"
    lfs = f"[ $1 = quota ] && echo '{quota}' || echo '{layout}'"
    monkeypatch.setenv("PATH", stand_in(tmp_path / "bin", "lfs", lfs))
    results = {each.check: each for each in storage.check_storage(str(folder), for_slurm=True)}
    assert results["lustre striping"].status == status
    assert (f"lfs setstripe -c 1 '{folder}'" in results["lustre striping"].mend) == (status == "warning")
    assert results["lustre inode quota"].status == "failed"
    assert "ZFS" in results["lustre fsync"].detail
    [warning] = storage.log_file_warnings(str(folder / "output"), 500, pack_output=False)
    assert "only 0 more files" in warning


@pytest.mark.parametrize(
    ("folder", "status"), [("/scratch/ann", "warning"), ("/flash/ann/x", "warning"), ("/projects/x", "ok")]
)
def test_purge_risk(folder, status, monkeypatch):
    monkeypatch.setenv("SCRATCH", "/flash/ann")
    result = storage.check_storage(folder, for_slurm=False)[-1]
    assert (result.check, result.status) == ("purge risk", status)


@pytest.mark.parametrize(
    ("said", "status"), [("slurm 25.05.1", "ok"), ("slurm-wlm 21.08.5", "warning"), ("no", "failed")]
)
def test_slurms_version(tmp_path, monkeypatch, said, status):
    monkeypatch.setenv("PATH", stand_in(tmp_path, "sbatch", f"echo Welcome 1.0; echo {said}"))
    assert check_version().status == status


@pytest.mark.parametrize(("options", "code", "status"), [([], 0, "skipped"), (["-A", "proj"], 1, "failed")])
def test_a_missing_slurm_fails_only_when_it_is_wanted(tmp_path, options, code, status):
    command = [sys.executable, "-m", "walkaway", "doctor", "--format", "json", *options]
    done = subprocess.run(command, cwd=tmp_path, env={"PATH": "/nowhere"}, capture_output=True, text=True)
    rows = by_check(done.stdout)
    assert (done.returncode, rows["slurm version"]["status"], rows["hard links"]["status"]) == (
        code,
        status,
        "ok",
    )
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("kind", "partition", "status", "words"),
    [
        ("(null)", "low", "ok", "preempts no job"),
        ("preempt/qos", "low", "ok", "by QOS"),
        ("preempt/partition_prio", "high", "ok", "no other partition"),
        ("preempt/partition_prio", "low", "ok", "with 0:02:00 of grace"),
        ("preempt/partition_prio", "low,bare", "warning", "only the KillWait of 9 sec"),
    ],
)
def test_preemption(tmp_path, monkeypatch, kind, partition, status, words):
    listing = f"""cat <<END
PreemptType = {kind}
KillWait = 9 sec
PartitionName=high PriorityTier=9 PreemptMode=REQUEUE GraceTime=0
PartitionName=low PriorityTier=1 PreemptMode=REQUEUE GraceTime=120
PartitionName=bare PriorityTier=1 PreemptMode=CANCEL GraceTime=0
END"""
    monkeypatch.setenv("PATH", stand_in(tmp_path, "scontrol", listing))
    preemption, _ = check_settings(Group(partition=partition), None)
    assert preemption.status == status
    assert words in preemption.detail


CONFINED = "TaskPlugin = task/cgroup\nConstrainRAMSpace = yes\n"


@pytest.mark.parametrize(
    ("config", "sbatch", "status", "words"),
    [
        ("TaskPlugin = task/none", (), "ok", "do not confine"),
        (CONFINED, (), "ok", "held to their memory"),
        (CONFINED + "TaskPluginParam = OOMKillStep", (), "ok", "turns the site's OOMKillStep off"),
        (CONFINED, ("--oom-kill-step",), "warning", "ends its runner"),
        ("JobAcctGatherParams = OverMemoryKill", (), "warning", "ends a whole allocation"),
    ],
)
def test_memory_kills(tmp_path, monkeypatch, config, sbatch, status, words):
    monkeypatch.setenv("PATH", stand_in(tmp_path, "scontrol", f"echo '{config}'"))
    _, memory = check_settings(Group(sbatch=sbatch), None)
    assert memory.status == status
    assert words in memory.detail


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=1, fs="nfs")


def doctor(cluster, *options, **environ):
    folder = cluster.folder()
    done = cluster.walkaway("doctor", "--format", "json", *options, cwd=folder, env=environ, check=False)
    rows = by_check(done.stdout)
    failed = {check: row for check, row in rows.items() if row["status"] == "failed"}
    assert done.returncode == bool(failed)
    assert all(row["mend"] for row in rows.values() if row["status"] in ("failed", "warning"))
    assert os.listdir(folder) == []
    return rows, failed


@pytest.mark.testbed
def test_a_healthy_cluster_passes_with_a_real_job(cluster):
    rows, failed = doctor(cluster, "-A", "test", "-t", "4h", "--job")
    assert failed == {}
    assert "4 CPUs" in rows["request"]["detail"]
    assert [rows[f"{what} on a node"]["status"] for what in ("folder", "interpreter", "sbatch")] == ["ok"] * 3
    assert "n1" in rows["sbatch on a node"]["detail"]


@pytest.mark.testbed
@pytest.mark.parametrize(
    ("options", "words"),
    [(["-A", "nosuch"], "Invalid account"), (["-p", "debug", "-t", "1h"], "PartitionTimeLimit")],
)
def test_a_bad_request_fails_and_no_job_is_tried(cluster, options, words):
    rows, failed = doctor(cluster, *options, "--job")
    assert words in failed["request"]["detail"]
    assert rows["test job"]["status"] == "skipped"


@pytest.mark.testbed
def test_a_node_that_may_not_submit(cluster, tmp_path):
    body = f'[ "$(uname -n)" = n1 ] && echo "not from here" && exit 1\nexec {shutil.which("sbatch")} "$@"'
    _, failed = doctor(cluster, "--job", PATH=stand_in(tmp_path, "sbatch", body))
    assert list(failed) == ["sbatch on a node"]
    assert "--chain" in failed["sbatch on a node"]["mend"]


@pytest.mark.testbed
def test_it_sees_whether_a_job_keeps_its_gpu_inside_srun(cluster, tmp_path):
    row = doctor(cluster, "--job", "--gres=gpu:2")[0]["srun in a job"]
    assert row["status"] == "ok"
    assert "grants 2 GPUs, named in CUDA_VISIBLE_DEVICES" in row["detail"]
    body = f'exec {shutil.which("srun")} --task-prolog=/bin/true "$@"'  # As a site's wrapper might.
    rows, failed = doctor(cluster, "--job", "--gres=gpu:2", PATH=stand_in(tmp_path, "srun", body))
    assert (rows["srun in a job"]["status"], failed) == ("warning", {})
    assert "'0,1'" in rows["srun in a job"]["detail"]


@pytest.mark.testbed
def test_a_node_whose_python_lacks_a_package(cluster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif os.uname().nodename == 'n1':\n    sys.modules['msgspec'] = None\n"
    )
    _, failed = doctor(cluster, "--job", PYTHONPATH=str(tmp_path))
    assert list(failed) == ["interpreter on a node"]
    assert "msgspec" in failed["interpreter on a node"]["detail"]


@pytest.mark.testbed
def test_a_folder_that_nodes_do_not_see(cluster, tmp_path):
    # The mount is private to the doctor's own namespace, as a login node's disk is to that node.
    script = 'mount -t tmpfs none "$1" && "$0" -m walkaway doctor --job --format json -o "$1/output"'
    done = cluster.run("unshare", "--mount", "sh", "-c", script, sys.executable, tmp_path, check=False)
    rows = by_check(done.stdout)
    assert (done.returncode, rows["folder on a node"]["status"]) == (1, "failed")
    assert rows["filesystem"]["status"] == "warning"


@pytest.mark.testbed
def test_a_job_that_does_not_start_is_canceled(cluster):
    _, failed = doctor(cluster, "--job", "--sbatch=--begin=now+1hour", "--job-timeout", "1s")
    assert "PENDING" in failed["test job"]["detail"]
    assert cluster.queue() == []
