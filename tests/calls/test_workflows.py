"""Calls and commands in one workflow, submitted by a script that has exited before its values are read."""

import os
import shutil
import subprocess
import sys

import pytest

import walkaway
from chaos.checker import check_folder
from tests.shell import Shell, until

SCRIPT = """
import os, sys, time
import walkaway

class Diverged(Exception):
    def __init__(self, step, loss):
        super().__init__(f"loss {loss} at step {step}")
        self.step = step

def fit(seed, rate=0.5):
    print("fitting", seed)
    walkaway.emit("score", {"loss": seed * rate})
    return {"seed": seed}

def diverge(step):
    raise Diverged(step, 1e9)

def flaky():
    attempt = int(os.environ["WALKAWAY_ATTEMPT"])
    walkaway.emit("try", {"loss": -attempt, f"only_{attempt}": True})
    return attempt // (attempt - 1)

def saves():
    return "resumed" if os.environ["WALKAWAY_ATTEMPT"] == "2" else sys.exit(85)

flow = walkaway.Workflow()
parts = [flow.call(fit, args=(seed,), kwargs={"rate": 0.5}, name=f"fit-{seed}") for seed in range(3)]
prepared = flow.add("echo 7 > seven.txt")
combine = lambda parts, _: [each["seed"] for each in parts] + [open("seven.txt").read()]
flow.call(combine, args=(parts, prepared), name="best")
link = flow.call(int)
for _ in range(30):
    link = flow.call(lambda n: n + 1, args=(link,))
flow.call(lambda n: n, args=(link,), name="chain")
bad = [flow.call(diverge, args=(step,), name=f"bad-{step}") for step in (10, 20)]
flow.call(len, args=(bad,), name="after-bad")
flow.call(flaky, name="flaky", retries=1)
flow.call(saves, name="saves", checkpoint=True)
flow.call(time.sleep, args=(1000,), name="slow", timeout="1s")
flow.call(os.path.getsize, args=("mended",), name="missing")
flow.submit("output", local=True, slots=2)
"""


@pytest.fixture(name="shell", scope="module")
def shell_fixture(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("calls"))
    subprocess.run(
        [sys.executable, shell.write("script.py", SCRIPT)], cwd=shell.folder, env=shell.env, check=True
    )
    shell("wait", code=1)
    yield shell
    shell.stop_workflow()


@pytest.fixture(name="run")
def run_fixture(shell):
    return walkaway.open(shell.folder / "output")


def test_a_job_among_the_arguments_arrives_as_its_value(run):
    assert run.value("best") == [0, 1, 2, "7\n"]
    assert run.value("chain") == 30


def test_values_come_in_order_and_a_failed_call_raises_its_own_exception(run):
    found = []
    with pytest.raises(Exception, match=r"loss 1000000000\.0 at step 10") as raised:
        found.extend(run.values())
    assert found[:4] == [{"seed": 0}, {"seed": 1}, {"seed": 2}, [0, 1, 2, "7\n"]] and len(found) == 36
    assert (type(raised.value).__name__, raised.value.step) == ("Diverged", 10)
    assert 'script.py", line 16, in diverge' in str(raised.value.__cause__)
    assert len(list(run.values(return_exceptions=True))) == 43
    with pytest.raises(walkaway.CallError, match="'after-bad' was canceled"):
        run.value("after-bad")
    with pytest.raises(walkaway.CallError, match=r"'slow' has failed \(time"):
        run.value("slow")


def test_retries_checkpoints_logs_why_and_errors_work_on_calls(run, shell):
    assert (run.value("flaky"), run.value("saves")) == (2, "resumed")
    assert shell("logs", "fit-1").stdout == "fitting 1\n"
    assert "Diverged" in shell("why", "bad-10").stdout
    largest = shell.json("errors")[0]
    assert largest["count"] == 2 and "Diverged: loss" in largest["cause"]


def test_the_frame_has_a_row_for_each_job_with_only_its_last_attempt(run):
    frame = run.to_pandas().set_index("name")
    assert len(frame) == run.status()["jobs"]["total"]
    assert list(frame.loc["fit-2", ["seed", "rate", "loss", "value"]]) == [2, 0.5, 1.0, {"seed": 2}]
    assert list(frame.loc["flaky", ["attempts", "outcome", "loss", "value"]]) == [2, "succeeded", -2, 2]
    assert "only_1" not in frame and frame.loc["bad-10", "value"] is None
    assert "<progress" in run._repr_html_() and "failed" in run._repr_html_()


def test_another_users_values_need_trust(run, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    for read in (lambda: run.value("chain"), lambda: next(run.values()), run.to_pandas):
        with pytest.raises(walkaway.InputError, match="trust=True"):
            read()
    assert "value" not in run.to_pandas(values=False)
    assert walkaway.open(run.output, trust=True).value("chain") == 30


def test_an_altered_value_is_never_loaded_and_fails_verification(shell, tmp_path):
    shell("replay", "--verify")
    assert check_folder(shell.folder / "output", []) == []
    copy = shutil.copytree(shell.folder / "output", tmp_path / "output")
    for file in copy.glob("values/*/*"):
        file.write_bytes(file.read_bytes().replace(b"resumed", b"altered"))
    with pytest.raises(walkaway.WalkawayError, match="cut short or altered"):
        walkaway.open(copy).value("saves")
    assert "job saves" in shell("replay", "--verify", "-o", copy, code=1).stdout
    assert [each.promise for each in check_folder(copy, [])] == ["P3"]


def test_a_resubmitted_call_gives_its_new_value(run, shell):
    with pytest.raises(FileNotFoundError):
        run.value("missing")
    shell.write("mended", "abc")
    shell("resubmit", "missing", "best", code=None)
    assert run.value("missing") == 3 and run.value("best")[:3] == [0, 1, 2]


def test_waiting_for_a_value_ends_at_a_timeout_or_a_pause(tmp_path):
    flow = walkaway.Workflow()
    flow.add(until(tmp_path / "go"), name="gate")
    flow.call(abs, args=(-1,), name="late", after="gate")
    run = flow.submit(tmp_path / "output", local=True, poll=0.1)
    with pytest.raises(TimeoutError, match="'late' has not ended"):
        run.value("late", timeout=0.05)
    run.pause()
    (tmp_path / "go").touch()
    with pytest.raises(walkaway.CallError, match="the workflow is paused"):
        next(run.values())


def test_map_takes_several_iterables_and_every_kind_of_option(tmp_path):
    def describe(word, count):
        return word * count, os.environ["A"], os.environ["B"]

    options = {"name": "m", "env": {"A": "a"}, "preamble": "export B=b", "teardown": f"touch {tmp_path}/end"}
    run = walkaway.map(describe, "xy", [1, 2, 3], output=tmp_path / "output", local=True, slots=1, **options)
    assert list(run.values()) == [("x", "a", "b"), ("yy", "a", "b")]
    assert run.value("m-2")[0] == "yy"
    assert run.wait() == "succeeded" and (tmp_path / "end").exists()
