import os
import subprocess
import sys

from msgspec.structs import replace

from tests.runner.real_node import alive, until
from walkaway.machine.processes import MARK_VARIABLE, end_leftovers, identify, is_gone, this_process


def reborn(process, **changes):
    parts = dict(
        zip(("machine", "boot", "booted_at", "namespace", "ticks"), process.birth.split("/"), strict=True)
    )
    return replace(process, birth="/".join((parts | changes).values()))


def test_a_process_is_gone_from_the_moment_it_is_a_zombie():
    child = subprocess.Popen(["sleep", "100"])
    process = identify(child.pid)
    assert not is_gone(process)
    child.kill()
    until(lambda: is_gone(process))
    child.wait()
    assert is_gone(process)
    assert not is_gone(replace(process, host="elsewhere"))
    assert not is_gone(reborn(process, namespace="1"))
    assert not is_gone(replace(process, birth="unknown"))


def test_a_reused_pid_and_an_earlier_boot_are_gone_but_a_namesake_machine_is_not(monkeypatch):
    monkeypatch.setenv("SLURMD_NODENAME", "n1")
    me = this_process()
    assert is_gone(reborn(me, ticks="1"))
    assert is_gone(reborn(me, boot="other", booted_at="1"))
    assert not is_gone(reborn(me, boot="other", booted_at="1", machine="other"))
    assert not is_gone(reborn(me, boot="other", booted_at="99999999999"))


def test_leftovers_of_one_runner_are_killed_and_no_others():
    runner = f"0-{os.urandom(8).hex()}"
    unmarked = "env -i /bin/sh -c 'echo $$; exec sleep 100'"
    script = f"setsid {unmarked} & ({unmarked} &); wait"
    job = subprocess.Popen(
        ["bash", "-c", script], env=os.environ | {MARK_VARIABLE: f"{runner}/1.1"}, stdout=-1, process_group=0
    )
    other = subprocess.Popen(["cat"], env=os.environ | {MARK_VARIABLE: f"{runner}0/1.1"}, stdin=-1)
    pids = [job.pid, job.stdout.readline(), job.stdout.readline()]
    assert end_leftovers(runner)
    assert not any(map(alive, pids))
    job.communicate()
    other.communicate()
    assert other.returncode == 0


def test_a_caller_that_is_itself_a_leftover_survives():
    runner = f"0-{os.urandom(8).hex()}"
    script = f"from walkaway.machine.processes import *; print(end_leftovers({runner!r}))"
    env = os.environ | {MARK_VARIABLE: f"{runner}/1.1"}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, process_group=0) == b"True\n"
