import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.runner.real_node import alive, until
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import SystemClock
from walkaway.wiring.system_host import SystemHost
from walkaway.workflow.model.settings import Exports, Group, Hooks, Settings

SLOW = "sleep 100 & echo $! > pid; wait"
SUBMITTER = f"""
from walkaway.wiring.system_host import Layout, SystemClock, SystemHost
from walkaway.workflow.model.settings import Group, Hooks, Settings
settings = Settings("w", ".", "local", dict(default=Group()), hooks=Hooks(setup={SLOW!r}))
SystemHost(Layout("output"), SystemClock()).run_hook("setup", 1, settings, dict())
"""


@pytest.fixture
def host(tmp_path):
    return SystemHost(Layout(str(tmp_path / "output")), SystemClock(), signals=False)


def settings(cwd, preamble=None, **hooks):
    groups = {"default": Group(preamble=preamble)}
    return Settings("w", str(cwd), "local", groups, hooks=Hooks(**hooks), env=(("A", "a"),))


def written_pid(folder):
    return until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())


def test_a_users_command_has_no_runner_beside_it(host):
    host.wake_runner()
    assert host.retiring


@pytest.mark.parametrize(("hook", "preamble_shows"), [("setup", ""), ("teardown", "p"), ("notify", "p")])
def test_a_hook_runs_in_its_surroundings(host, tmp_path, hook, preamble_shows):
    command = 'echo "$P|$A$B|$WALKAWAY_OUTPUT|$JADE_RUNTIME_OUTPUT|$PWD"; echo oops >&2; exit 3'
    chosen = settings(tmp_path, "P=p; cd /", **{hook: command})
    for _ in range(2):
        assert host.run_hook(hook, 4, chosen, {"B": "b"}) == (3, "oops\n")
    log = Path(Layout(f"{tmp_path}/output").hook_log(hook, 4, "out")).read_text()
    assert log == f"{preamble_shows}|ab|{tmp_path}/output|{tmp_path}/output|{tmp_path}\n" * 2


def test_a_hook_that_cannot_start_says_why(host, tmp_path):
    code, stderr = host.run_hook("setup", 1, settings(tmp_path / "missing", setup="true"), {})
    assert (code, "missing" in stderr) == (127, True)


def test_stop_hooks_kills_the_whole_tree(host, tmp_path):
    chosen = settings(tmp_path, setup=f"setsid {SLOW}")
    task = SystemClock().background(lambda: host.run_hook("setup", 1, chosen, {}))
    pid = written_pid(tmp_path)
    until(lambda: task.done or host.stop_hooks())
    assert task.result()[0] == -signal.SIGKILL
    until(lambda: not alive(pid))


def test_a_hook_dies_with_its_submitter(tmp_path):
    with subprocess.Popen([sys.executable, "-c", SUBMITTER], cwd=tmp_path) as submitter:
        pid = written_pid(tmp_path)
        submitter.kill()
    until(lambda: not alive(pid))


@pytest.mark.parametrize("hook", ["setup", "teardown", "notify"])
def test_a_hook_that_times_out_has_failed_whatever_it_exits_with(host, tmp_path, hook):
    chosen = replace(settings(tmp_path, **{hook: f"trap 'exit 0' TERM; {SLOW}"}), hook_timeout_s=0.2)
    code, stderr = host.run_hook(hook, 1, chosen, {})
    assert code != 0 and "raise hook_timeout" in stderr


def test_an_export_that_hangs_is_ended(host, tmp_path, monkeypatch):
    monkeypatch.setattr("walkaway.wiring.system_host.EXPORT_TIMEOUT_S", 0.2)
    os.mkfifo(tmp_path / "jobs.txt")  # Opening it waits for a writer, and none comes.
    chosen = replace(settings(tmp_path), exports=Exports(report=("submit", "jobs.txt", "--local")))
    code, stderr = host.run_hook("report", 1, chosen, {})
    assert code != 0 and "timed out" in stderr and "hook_timeout" not in stderr


def test_notify_runs_although_its_preamble_hangs(host, tmp_path):
    chosen = replace(settings(tmp_path, "sleep 100", notify="touch told"), hook_timeout_s=5)
    host.run_hook("notify", 1, chosen, {})
    assert (tmp_path / "told").exists()
