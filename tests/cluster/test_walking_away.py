"""Submit once and leave. Each node has its own client of the network filesystem."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.cluster.support import Flow, most_at_once, once_each

pytestmark = pytest.mark.testbed
# Real NFS is tested on request: see chaos/testbed/filesystem-facts.md.
both_profiles = pytest.mark.parametrize("fs", os.environ.get("TESTBED_PROFILES", "coherent nfs").split())


def processes_left_on_login_node(flow):
    """Whatever a command leaves behind has its environment, and a node has its own PID namespace."""
    here, left = os.readlink("/proc/self/ns/pid"), []
    for process in psutil.process_iter(["environ", "cmdline"]):
        if (process.info["environ"] or {}).get("STARTED_BY") == flow.folder.name:
            try:
                if os.readlink(f"/proc/{process.pid}/ns/pid") == here:
                    left.append(process.info["cmdline"])
            except FileNotFoundError:
                pass
    return left


def assert_replay_equals_status(flow):
    def settled():
        status = flow.json("status")
        return status if status["submitter"] is None else None

    status, replay = flow.until(settled, "the lease's release"), flow.json("replay")
    for key in ("state", "position", "jobs", "submitter"):
        assert replay[key] == status[key]
    assert status["jobs"]["succeeded"] == status["jobs"]["total"]


@both_profiles
def test_two_hundred_jobs_and_a_last_one_run_once_each(make_flow, fs):
    flow = make_flow(fs=fs)
    jobs = [flow.jobs("sim", 200, f"{flow.gate()}; sleep 0.5"), flow.job("post", after=["sim-*"])]
    flow.submit(jobs, "--max-nodes", "3", env={"STARTED_BY": flow.folder.name})
    assert processes_left_on_login_node(flow) == []
    assert len(flow.standbys()) == 1

    flow.until_started(12)
    flow.open()

    def drained():
        queue = flow.cluster.queue()
        assert len([job for job in queue if job.state in ("PENDING", "RUNNING") and not job.dependency]) <= 3
        return not queue

    flow.until(drained, "the end")
    flow.finish()
    assert flow.starts() == flow.successes() == once_each("sim", 200) + Counter(["post"])
    assert flow.runs("post")[0].started > max(run.ended for run in flow.runs("sim"))
    assert len(flow.hosts()) == 3
    assert most_at_once(flow.runs()) == 12
    assert len(flow.started_allocations()) == 3, "the standby started in a healthy run"
    assert_replay_equals_status(flow)


@both_profiles
def test_work_goes_on_across_one_minute_allocations(make_flow, fs):
    flow = make_flow(fs=fs, nodes=2)
    flow.submit([flow.jobs("sim", 72, "sleep 7")], "-t", "1", "--max-nodes", "1", timing=())
    flow.until(lambda: not flow.cluster.queue(), "the end", 480)  # The work alone takes minutes.
    flow.finish()
    assert flow.successes() == once_each("sim", 72)
    assert len(flow.started_allocations()) >= 3
    assert "TIMEOUT" not in {job.state for job in flow.started_allocations()}
    assert_replay_equals_status(flow)


@both_profiles
def test_another_node_takes_over_from_a_killed_lease_holder(make_flow, fs):
    flow, lease_s = make_flow(fs=fs, nodes=3), 30
    flow.submit([flow.jobs("sim", 24, flow.gate())], "--max-nodes", "2", "--lease", f"{lease_s}s")
    flow.until_started(8)
    holder = flow.json("status")["submitter"]
    flow.cluster.kill_node(holder["host"])
    killed_time = time.time()
    flow.open()
    flow.finish()
    later = f"select host, epoch(acquired) from leases where epoch = {holder['epoch'] + 1}"
    [(host, acquired_time)] = flow.query(later)
    assert host in set(flow.cluster.nodes) - {holder["host"]}
    assert acquired_time - killed_time < 2 * lease_s
    assert flow.successes() == once_each("sim", 24)
    cut_off = Counter(run.job for run in flow.runs() if run.host == holder["host"])
    assert len(cut_off) == 4
    assert flow.starts() == once_each("sim", 24) + cut_off
    assert_replay_equals_status(flow)


@both_profiles
def test_the_standby_outlives_two_deaths_of_every_allocation(make_flow, fs):
    flow = make_flow(fs=fs)
    jobs = [
        flow.jobs("first", 8, flow.gate("first")),
        flow.jobs("second", 8, flow.gate("second"), after=["first-*"]),
    ]
    flow.submit(jobs, "--max-nodes", "2")
    for stage in ("first", "second"):
        flow.until_started(8, stage)
        flow.until(flow.standbys, "a standby")
        assert len(flow.cluster.kill_allocations()) == 2
        flow.open(stage)
    flow.finish()
    expected = once_each("first", 8) + once_each("second", 8)
    assert flow.successes() == expected
    assert flow.starts() == expected + expected
    assert_replay_equals_status(flow)


def python_for(user, cluster):
    """Ours may lie in root's home. The system's can use our packages, if it is the same version."""
    system = shutil.which(f"python3.{sys.version_info.minor}", path="/usr/bin")
    candidates = [sys.executable]
    if system:
        venv = cluster.root / "venv"
        subprocess.run([system, "-m", "venv", "--without-pip", venv], check=True)
        packages = next(venv.glob("lib/*/site-packages"))
        (packages / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
        candidates.append(venv / "bin/python")
    for python in candidates:
        if not cluster.run(
            "env", python, "-c", "import walkaway.cli.main", user=user, check=False
        ).returncode:
            return python
    return pytest.skip(f"{user} can read no Python that has walkaway")


def test_an_ordinary_user_in_a_folder_with_a_space(make_cluster):
    cluster = make_cluster(fs="nfs", cgroups=True, nodes=2)
    cluster.add_user("daemon")
    flow = Flow(cluster, "my study", user="daemon", python=python_for("daemon", cluster))
    lines = [flow.recorded(f"{flow.gate()}; id -un; pwd")] * 20
    (flow.folder / "my jobs.txt").write_text("\n".join(lines))
    flow.walkaway("submit", "my jobs.txt", "-A", "test", "-t", "4:00:00", "--max-nodes", "2", "--idle", "3s")
    flow.until_started(8)
    flow.open()
    flow.finish()
    assert flow.starts() == flow.successes() == Counter(map(str, range(1, 21)))
    assert flow.walkaway("logs", "20").stdout == f"daemon\n{flow.folder}\n"
    assert flow.query("select data from events where type = 'HookEnded' and data->>'exit_code' <> '0'") == []
    for status in map(Path.lstat, flow.output.rglob("*")):
        assert status.st_uid == pwd.getpwnam("daemon").pw_uid
        assert not status.st_mode & 0o022
    assert_replay_equals_status(flow)
