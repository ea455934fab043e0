from chaos.testbed.harness import wait_for
from tests.shell import until

FLOW = """
teardown = "echo $WALKAWAY_STATE >> teardowns"

[[jobs]]
name = "good"
command = "echo x >> good"

[[jobs]]
name = "picky-{n}"
command = "echo attempt $WALKAWAY_ATTEMPT with $WALKAWAY_CPUS; test $WALKAWAY_CPUS -ge {n}"
sweep = { n = "1..3" }

[[jobs]]
name = "last"
command = "echo x >> last"
after = ["good", "picky-*"]
"""


def test_resubmit_repeats_only_what_is_asked_and_keeps_the_earlier_logs(shell):
    shell("submit", shell.write("flow.toml", FLOW), "--local", "-j", "4", code=1)
    shell("resubmit", "--where", "name = 'picky-2'", "--cpus", "2", "--wait", code=1)
    assert "needs 5 CPUs" in shell("resubmit", "--failed", "--cpus", "5", code=2).stderr
    assert "picky-9" in shell("resubmit", "picky-9", code=2).stderr
    shell("resubmit", "--outcome", "failed", "--cpus", "3", "--wait")
    assert shell.query("select attempts from jobs order by id") == [(1,), (1,), (2,), (2,), (1,)]
    assert (shell.read("good"), shell.read("last")) == ("x\n", "x\n")
    assert shell.read("teardowns").split() == ["failed", "failed", "succeeded"]
    logs = [shell("logs", "picky-3", "--attempt", number).stdout for number in (1, 2)]
    assert logs == ["attempt 1 with 1\n", "attempt 2 with 3\n"]
    assert "No job matches" in shell("resubmit").stderr
    shell("replay", "--verify")


def test_jobs_add_jobs_and_a_finished_workflow_takes_more(shell):
    lines = "\n".join(f"echo 'echo {n} >> added' | walkaway add -" for n in range(4))
    shell("submit", shell.write("jobs.txt", lines), "--local", "-j", "4")
    assert sorted(shell.read("added").split()) == ["0", "1", "2", "3"]
    shell.write("more.toml", '[[jobs]]\nname = "sum"\ncommand = "wc -l < added"\nafter = ["8"]')
    shell("add", "more.toml", "--wait")
    assert shell("logs", "sum").stdout == "4\n"
    assert "'sum'" in shell("add", "more.toml", code=2).stderr


def test_cancel_pause_set_and_resume_on_a_live_workflow(shell):
    lines = "\n".join(f"echo x >> began-{n}; {until(f'go-{n}')}" for n in range(1, 5))
    shell("submit", shell.write("jobs.txt", lines), "--local", "--detach", "-j", "1")
    shell.wait_for_file("began-1")
    shell("cancel", "1")
    shell.wait_for_file("began-2")
    shell("pause")
    shell.write("go-2", "")
    shell("wait", code=3)
    assert shell.query("select state from jobs order by id") == [
        ("canceled",),
        ("succeeded",),
        ("ready",),
        ("ready",),
    ]
    shell("set", "-j", "2")
    assert shell.json("status")["state"] == "paused"
    shell("resume")
    shell.wait_for_file("began-3")
    shell.wait_for_file("began-4")
    shell("cancel")
    shell("wait", code=1)
    assert shell.json("status")["state"] == "canceled"
    assert shell.query("select count(*) from attempts where outcome = 'canceled'") == [(3,)]


def test_more_slots_take_effect_on_a_running_runner(shell):
    shell.write("jobs.txt", f"echo x > began; {until('second')}\ntouch second")
    shell("submit", "jobs.txt", "--local", "--detach", "-j", "1")
    shell.wait_for_file("began")
    shell("set", "--slots", "2")
    shell("wait")
    assert shell.query("select count(*) from runners") == [(1,)]


def test_max_failures_pauses_and_notifies(shell):
    flow = 'notify = "echo $WALKAWAY_STATE $WALKAWAY_REASON >> told"\n'
    flow += '[[jobs]]\ncommand = "false"\nname = "f{n}"\nsweep = { n = "1..3" }'
    shell(
        "submit",
        shell.write("flow.toml", flow),
        "--local",
        "-j",
        "1",
        "--max-failures",
        "1",
        "--estimate",
        "1h",
        code=3,
    )
    assert shell.read("told").startswith("paused max_failures")
    shell("set", "--max-failures", "none")
    wait_for(lambda: shell.json("status")["state"] == "failed", "the end")
    assert shell.read("told").splitlines()[1:] == ["failed"]


def test_hooks_may_add_jobs(shell):
    flow = """setup = "echo 'touch early' | walkaway add -"
teardown = "test -e late || echo 'touch late' | walkaway add -"
[[jobs]]
command = "true"
"""
    shell("submit", shell.write("flow.toml", flow), "--local")
    assert shell.query("select command, state from jobs order by id")[1:] == [
        ("touch early", "succeeded"),
        ("touch late", "succeeded"),
    ]


def test_set_reaches_the_groups_that_inherit(shell):
    flow = '[groups.heir]\n[groups.own]\nmax_nodes = 3\n[[jobs]]\ncommand = "true"'
    shell("submit", shell.write("flow.toml", flow), "--local", "--max-nodes", "50")
    shell("set", "--max-nodes", "2")
    [(groups,)] = shell.query("select data->'groups' from events where type = 'Configured'")
    assert {name: group["max_nodes"] for name, group in groups.items()} == {"default": 2, "heir": 2, "own": 3}
