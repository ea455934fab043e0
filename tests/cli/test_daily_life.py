"""`list`, `--notify`, `logs` with a glob, and `results --params`."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.reports.asking import ask, submit, tell, until_status
from tests.shell import COMMAND, until
from walkaway.api import recent

SWEEP = {
    "name": "fit-{rate}-{id}",
    "command": "echo {rate} {id} try $WALKAWAY_ATTEMPT; test {id}$WALKAWAY_ATTEMPT != b1",
    "sweep": {"rate": ["-0.50", "=1+1"], "id": ["a", "b"]},
    "retries": 1,
}


@pytest.fixture
def state_home(tmp_path, monkeypatch, shell):
    shell.env["XDG_STATE_HOME"] = str(tmp_path / "state")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.mark.parametrize("options", [(), ("--pack-output",)])
def test_logs_by_glob_and_a_column_for_each_parameter(shell, options):
    submit(shell, [{"name": "fit-quiet", "command": "true"}, SWEEP], *options)

    done = tell(shell, "logs", "fit-*")
    assert done.stdout == "-0.50 a try 1\n-0.50 b try 2\n=1+1 a try 1\n=1+1 b try 2\n"
    assert done.stderr.splitlines()[:2] == ["==> fit--0.50-a <==", "==> fit--0.50-b <=="]
    assert tell(shell, "logs", "*-b", "--attempt", "1").stdout == "-0.50 b try 1\n=1+1 b try 1\n"
    assert "None of the 5 jobs" in tell(shell, "logs", "*", "--stderr").stderr

    def table(*flags):
        return list(csv.reader(io.StringIO(tell(shell, "results", "--format", "csv", *flags).stdout)))

    rows = table("--params")
    assert [row[:3] for row in rows[:4]] == [
        ["name", "rate", "params.id"],
        ["fit-quiet", "", ""],
        ["fit--0.50-a", "-0.50", "a"],
        ["fit--0.50-b", "-0.50", "b"],
    ]
    assert rows[4][1] == "'=1+1"
    assert [row[:1] + row[3:] for row in rows] == table()
    assert ask(shell, "results", "--params")[1]["rate"] == "-0.50"
    assert tell(shell, "results", "--params").stdout.split()[:4] == ["name", "rate", "params.id", "state"]


def test_following_list_and_notify_while_a_workflow_runs(shell, state_home):
    shell.env.pop("PYTHONUNBUFFERED", None)
    script = (
        "import os, time\nprint('early')\nwhile not os.path.exists('go'): time.sleep(0.05)\nprint('late')"
    )
    commands = [
        "echo first",
        f"{sys.executable} {shell.write('slow.py', script)}",
        f"{until('go')}; echo last",
    ]
    submit(shell, commands, "-j2", "--detach", "--notify", "echo old > told")
    until_status(shell, lambda status: status["jobs"]["running"] == 2 and status["jobs"]["succeeded"])

    [row] = shell.json("list")
    assert (row["state"], row["total"], row["succeeded"], row["running"]) == ("running", 3, 1, 2)
    assert row["output"] == str(shell.folder / "output")
    assert "1 of 3 (33%)" in shell("list").stdout
    shell("set", "--notify", "echo new $WALKAWAY_STATE >> told")

    pipes = {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "logs", "-f", "*"], cwd=shell.folder, env=shell.env, **pipes) as logs:
        try:
            assert [logs.stdout.readline(), logs.stdout.readline()] == ["first\n", "early\n"]
        finally:
            shell.write("go", "")
        assert logs.stdout.read() == "late\nlast\n"
    shell("wait")
    assert shell.read("told") == "new succeeded\n"


def test_list_leaves_out_what_is_gone_and_survives_what_is_damaged(shell, state_home):
    sample = os.path.join(os.path.dirname(__file__), "../contract/format-1")
    for name in ("old", "gone", "damaged", "new", "old"):
        shutil.copytree(sample, shell.folder / name, dirs_exist_ok=True)
        recent.remember(str(shell.folder / name))
    shutil.rmtree(shell.folder / "gone")
    max(shell.folder.glob("damaged/events/control/*/*.jsonl")).write_text("{")
    rows = shell.json("list")
    assert [(os.path.basename(row["output"]), row["state"] == "unreadable") for row in rows] == [
        ("old", False),
        ("new", False),
        ("damaged", True),
    ]
    assert len(shell.json("list", "-n", "1")) == 1


def test_only_the_newest_are_kept(state_home, monkeypatch):
    monkeypatch.setattr(recent, "KEPT_MAX", 2)
    for output in ("/a", "/b", "/c"):
        recent.remember(output)
    assert list(recent.recent_outputs()) == ["/c", "/b"]


def test_a_missing_or_unwritable_home_breaks_nothing(shell, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        del shell.env[name]
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(shell.folder / "missing"))
    recent.remember("/a")
    assert not (shell.folder / "missing").exists()

    shell.env["HOME"] = "/proc"  # Not even root can write there.
    assert "Warning" not in shell("run", "--local", "true", ":::", "a").stderr
    assert json.loads(shell("list", "--format", "json").stdout) == []
