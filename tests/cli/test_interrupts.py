"""Ctrl-C, and a submitter or a hook that does not answer."""

import os
import signal

import pytest
from click.testing import CliRunner

from tests.shell import until
from walkaway.cli.main import walkaway


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("step", "words", "state"),
    [
        ("client.write_batch", "Nothing was changed.", "succeeded"),
        ("sender.append_request", "Nothing was changed.", "succeeded"),
        (
            "sender.wait_until_applied",
            "The change was already recorded, so do not repeat the command.",
            "stalled",
        ),
    ],
)
def test_ctrl_c_says_whether_the_change_was_recorded(shell, monkeypatch, step, words, state):
    shell("submit", shell.write("jobs.txt", "true"), "--local")
    monkeypatch.chdir(shell.folder)
    monkeypatch.setattr(f"walkaway.api.{step}", interrupt)
    result = CliRunner().invoke(walkaway, ["add", "jobs.txt"])
    assert result.exit_code == 1 and f"Interrupted. {words}" in result.stderr
    status = shell("status").stdout
    assert state in status and ("walkaway resume" in status) == (state == "stalled")


def test_ctrl_c_before_a_local_runner_has_started_leaves_the_workflow_paused(shell, monkeypatch):
    from walkaway.api import sender

    wait_until_applied = sender.wait_until_applied
    steps = iter([interrupt, wait_until_applied])
    monkeypatch.chdir(shell.folder)
    monkeypatch.setattr(sender, "wait_until_applied", lambda *args, **keys: next(steps)(*args, **keys))
    result = CliRunner().invoke(walkaway, ["submit", shell.write("jobs.txt", "true"), "--local"])
    assert result.exit_code == 3 and "already recorded" in result.stderr
    assert shell.json("status")["state"] == "paused"


def test_cancel_takes_the_lease_from_a_submitter_that_does_not_answer(shell):
    job = f"echo > started; {until('never')}"
    shell("submit", "-", "--local", "--detach", "--lease", "1h", input=job)
    shell.wait_for_file("started")
    submitter = shell.json("status")["submitter"]["pid"]
    os.kill(submitter, signal.SIGSTOP)
    try:
        shell("cancel")
    finally:
        os.kill(submitter, signal.SIGCONT)
    assert "1 canceled" in shell("wait", code=1).stderr
    assert ("taken to cancel",) in shell.query("select reason from leases")


@pytest.mark.parametrize("hook", ["setup", "teardown"])
def test_cancel_ends_a_hook_that_hangs(shell, hook):
    shell.write("flow.toml", f'{hook} = "echo > started; {until("never")}"\n[[jobs]]\ncommand = "true"')
    submit = shell.start("submit", "flow.toml", "--local")
    shell.wait_for_file("started")
    shell("cancel")
    submit.communicate()
    assert [(each["hook"], each["exit_code"]) for each in shell.json("status")["failed_hooks"]] == [
        (hook, -9)
    ]


def test_notify_gets_the_final_state_and_the_counts(shell):
    notify = "echo $WALKAWAY_STATE $WALKAWAY_TOTAL $WALKAWAY_SUCCEEDED $WALKAWAY_FAILED > told"
    notify += "; walkaway status >> told"
    shell.write(
        "flow.toml", f'notify = "{notify}"\n[[jobs]]\ncommand = "exit {{n}}"\nsweep = {{ n = "0..2" }}'
    )
    shell("submit", "flow.toml", "--local", code=1)
    counts, headline = shell.read("told").splitlines()[:2]
    assert counts == "failed 3 1 2" and "failed" in headline and "running" not in headline
