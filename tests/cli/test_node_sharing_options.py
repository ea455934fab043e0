"""`tasks`, `pin` and shares of a GPU through the commands and through Python, on this machine."""

import os
import subprocess
import sys

import pytest

from chaos.testbed.harness import wait_for
from tests.shell import until

SHOW = "echo $WALKAWAY_TASKS $WALKAWAY_CPUS $OMP_NUM_THREADS $CUDA_VISIBLE_DEVICES"


@pytest.fixture(autouse=True)
def two_gpus(shell):
    shell.env["CUDA_VISIBLE_DEVICES"] = "a,b"


def features(shell):
    rows = shell.query("select data::varchar from events where type = 'FeatureEnabled'")
    return "".join(text for (text,) in rows)


def test_the_config_and_the_flags_last_through_an_update_that_changes_a_need(shell):
    (shell.folder / "walkaway").mkdir()
    shell.write("walkaway/config.toml", "gpus = 0.5\npin = true\n")
    shell.env["XDG_CONFIG_HOME"] = str(shell.folder)
    flow = f'[[jobs]]\nname = "a"\ncommand = "{SHOW}; test $WALKAWAY_TASKS = 3"\n'
    plan = shell(
        "submit", shell.write("flow.toml", flow), "--local", "-j8", "--tasks", "2", "--dry-run"
    ).stdout
    assert "1 job with 2 tasks of 1 CPU, 0.5 of a GPU, pinned CPUs" in plan
    shell("submit", "flow.toml", "--local", "-j8", "--tasks", "2", "--cpus", "2", code=1)
    assert shell("logs", "a").stdout == "2 2 2 a\n"
    shell.write("flow.toml", flow + "tasks = 3\n")
    shell("update", "--wait")
    assert shell("logs", "a").stdout == "3 2 2 a\n"
    sql = "select data->'needs'->>'gpu_share', data->'needs'->>'pin' from events where type = 'Assigned'"
    assert shell.query(sql) == [("0.5", "true")] * 2


def test_resubmit_with_a_share_enables_the_feature_and_why_explains_the_wait(shell):
    shell("run", "--local", "-j8", f"touch up-{{}}; test -e again && {until('go')}", ":::", 1, 2, 3, code=1)
    assert "node_sharing" not in features(shell)
    for number in "123":
        os.unlink(shell.folder / f"up-{number}")
    shell.write("again", "")
    shell("resubmit", "--gpus", "0.6", "--estimate", "1h")
    wait_for(lambda: len(list(shell.folder.glob("up-*"))) == 2, "a job on each GPU")
    assert "node_sharing" in features(shell)
    assert "it needs 0.6 of a GPU, and no single GPU has that much free" in shell("why", "3").stdout
    shell.write("go", "")
    shell("wait")


def test_python_takes_the_keys(shell):
    program = """
import os, walkaway
def seen(_):
    return os.environ["WALKAWAY_TASKS"], os.environ["CUDA_VISIBLE_DEVICES"], len(os.sched_getaffinity(0))
print(list(walkaway.map(seen, [1, 2], output="map", local=True, slots=2, gpus=0.5, pin=True).values()))
with walkaway.Executor(output="pool", local=True, slots=2, tasks=2) as pool:
    print(pool.submit(seen, 1).result()[:2])
"""
    command = [sys.executable, shell.write("program.py", program)]
    printed = subprocess.check_output(command, cwd=shell.folder, env=shell.env, text=True)
    assert printed == "[('1', 'a', 1), ('1', 'a', 1)]\n('2', '')\n"
