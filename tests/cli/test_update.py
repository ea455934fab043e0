import json
import shutil
from random import Random

import pytest

import walkaway
from chaos.checker import check_folder
from chaos.testbed.harness import wait_for
from tests.pipeline import go_through_a_week
from tests.shell import until


def write(shell, *jobs, **top):
    return shell.write("flow.json", json.dumps({"jobs": jobs, **top}))


def job(name, command="true", **keys):
    return {"name": name, "command": command, **keys}


def attempts(shell):
    return dict(shell.query("select name, attempts from jobs"))


def test_each_edit_of_a_pipeline_runs_just_the_needed_jobs(shell):
    go_through_a_week(shell.folder, shell.folder / "log", shell, ("--local",))
    assert check_folder(shell.folder / "output", []) == []
    commands = shell.query(
        "select command from attempts where job = 'merge' and attempt <= 2 order by attempt"
    )
    assert ["cta" in command for (command,) in commands] == [True, False]
    sql = "select len(inputs) from definitions where job = 'merge' and attempt <= 3 order by attempt"
    assert shell.query(sql) == [(3,), (3,), (5,)]
    assert "cta clean" in shell("replay", "--job", "merge").stdout
    rows = shell.json("results", "merge", "--all-attempts")
    assert ["cta" in row["command"] for row in rows[:2]] == [True, False]


def test_a_dry_run_and_a_refusal_change_nothing_and_resubmit_points_to_update(shell):
    shell("submit", write(shell, job("a", "false"), job("b", after="a")), "--local", code=1)
    files = sorted((shell.folder / "output").glob("[ej]*/**/*.json*"))
    write(shell, job("a"), job("b", after="a"), job("c"))
    assert shell("update", "--dry-run").stdout.splitlines() == [
        "1 changed: command; 1 new; 1 dependent",
        "  changed: command: a",
        "  new: c",
        "  dependents: b",
    ]
    done = shell("resubmit", "a", "--dry-run")
    assert done.stdout.startswith("1 chosen; 1 dependent\n")
    assert "flow.json has changed" in done.stderr
    write(shell, job("a"), job("b", after="nobody"))
    assert "there is no job 'nobody'" in shell("update", code=2).stderr
    assert "walkaway update" in shell("submit", "flow.json", "--local", code=2).stderr
    assert sorted((shell.folder / "output").glob("[ej]*/**/*.json*")) == files


def test_a_removed_job_counts_no_more_keeps_its_history_and_can_come_back(shell):
    whole = (job("bad", "echo oops; false"), job("fine"), job("last", after="*[de]"))
    shell("submit", write(shell, *whole), "--local", code=1)
    shell("add", "-", "--wait", input="echo added\n", code=1)
    shell("update", write(shell, *whole[1:]), "--wait")
    assert attempts(shell) == {"bad": 1, "fine": 1, "last": 1, "4": 1}
    counts = shell.json("status")["jobs"]
    assert (counts["total"], counts["succeeded"], counts["removed"]) == (3, 3, 1)
    assert shell.json("replay", "--sql")["jobs"] == counts
    assert [row["name"] for row in shell.json("results")] == ["fine", "last", "4"]
    assert shell("logs", "bad").stdout == "oops\n"
    assert "removed by an update" in shell("why", "bad").stdout
    assert "No job matches" in shell("resubmit", "bad").stderr
    more = shell.write("more.json", json.dumps([job("late", after="bad")]))
    assert "which an update has removed" in shell("add", more, code=2).stderr
    assert "oops" not in shell("errors").stdout
    shell("report")
    shell("stats")

    shell("update", write(shell, job("bad"), *whole[1:]), "--wait")
    assert attempts(shell) == {"bad": 2, "fine": 1, "last": 2, "4": 1}
    shell("replay", "--verify")


def test_running_jobs_are_stopped_only_if_they_changed_or_are_gone(shell):
    def waiting(name, **keys):
        return job(name, f"echo 1 > {name}.up; {until('gate')}", **keys)

    shell.write("script", "old")
    names = ("same", "larger", "edited", "reader", "gone")
    jobs = {name: waiting(name) for name in names} | {"reader": waiting("reader", inputs=["script"])}
    shell("submit", write(shell, *jobs.values()), "--local", "--detach", "-j", 5)
    for name in names:
        shell.wait_for_file(f"{name}.up")
    shell.write("script", "newer")
    jobs |= {"larger": waiting("larger", retries=2), "edited": waiting("edited", env={"X": "1"})}
    del jobs["gone"]
    said = shell("update", write(shell, *jobs.values())).stderr
    assert said.startswith("1 changed: environment; 1 stale: input; 1 with other resources; 1 removed\n")
    wait_for(lambda: sum(attempts(shell).values()) == 7, "the second attempts")
    shell.write("gate", "")
    shell("wait")
    assert attempts(shell) == {"same": 1, "larger": 1, "edited": 2, "reader": 2, "gone": 1}
    assert check_folder(shell.folder / "output", []) == []


def test_edits_of_settings_win_and_flags_and_set_survive(shell):
    show = job("show", 'echo "$TOP $PREAMBLE $(cat node)"')
    top = {
        "env": {"TOP": "1"},
        "node_setup": "echo 1 > node",
        "groups": {"default": {"preamble": "export PREAMBLE=1"}},
    }
    shell("submit", write(shell, show, **top), "--local", "--retries", 3, "--max-failures", 7)
    shell("resubmit", "show", "--timeout", "5m", "--wait")
    shell("set", "-j", 3)
    top = json.loads(json.dumps(top).replace("1", "2")) | {"teardown": "echo done > torn", "lease": "9s"}
    said = shell("update", write(shell, show | {"timeout": "8m"}, **top), "--wait").stderr
    assert "Changed settings: groups.default.preamble, teardown, node_setup, env." in said
    assert "keeps its lease" in said
    assert (shell("logs", "show").stdout, shell.read("torn")) == ("2 2 2\n", "done\n")
    assert shell.query("select retries, timeout_seconds from jobs") == [(3, 480)]
    configured = shell.query("select data from events where type = 'Configured' order by line desc limit 1")[
        0
    ][0]
    assert (configured["groups"]["default"]["slots"], configured["limits"]["max_failures"]) == (3, 7)


def test_a_live_runner_takes_a_new_preamble_and_a_refreshed_environment_takes_a_new_runner(shell):
    jobs = (job("long", until("gate")), job("one", '[ "$ONE" ]'), job("two", '[ "$TWO" ]'))
    shell("submit", write(shell, *jobs), "--local", "--detach", "-j", 2)
    wait_for(lambda: shell.json("status")["jobs"]["failed"] == 2, "the failures")
    shell("update", write(shell, *jobs, groups={"default": {"preamble": "export ONE=1"}}))
    wait_for(lambda: shell.query("select count(ended) from attempts") == [(4,)], "the second tries")
    shell.env["TWO"] = "1"
    shell("resubmit", "--refresh-env")
    shell.write("gate", "")
    shell("wait")
    assert attempts(shell) == {"long": 1, "one": 2, "two": 3}


def test_an_added_job_never_runs_without_a_blocker_that_the_file_drops(shell):
    shell("submit", write(shell, job("a", f"{until('gate')}; false"), job("b")), "--local", "--detach")
    shell("add", shell.write("more.json", json.dumps([job("late", after="a")])))
    assert "Put a back, or cancel late first" in shell("update", write(shell, job("b")), code=2).stderr
    shell.write("gate", "")
    shell("wait", code=1)
    assert "stays canceled" in shell("update", "--wait", code=1).stderr


def test_a_job_canceled_by_name_stays_so_and_a_canceled_workflow_goes_on(shell):
    shell("submit", write(shell, job("a", until("gate")), job("b", after="a")), "--local", "--detach")
    shell("cancel", "b")
    assert "Left as they are: 1 job canceled by you" in shell("update").stderr
    shell("cancel")
    shell("wait", code=1)
    shell.write("gate", "")
    assert shell("update", "--wait").stderr.startswith("2 canceled\n")


def test_the_output_of_a_removed_job_never_passes_quietly_for_an_input(shell):
    good = job("good", "echo 1 > good.part", outputs=["good.part"])
    kept = job("kept", "echo 2 > kept.part", outputs=["kept.part"])
    half = job("half", "echo half > half.part; false", outputs=["half.part"])
    merge = job("merge", "cat *.part > all", inputs=["*.part"], outputs=["all"])
    shell("submit", write(shell, good, kept, half, merge), "--local", code=1)
    assert "half.part may be half written" in shell("update", write(shell, kept, merge), code=2).stderr
    (shell.folder / "half.part").unlink()
    assert "good.part is still an input" in shell("update", "--wait").stderr
    assert shell.read("all") == "1\n2\n"


def test_a_file_meant_for_add_does_not_replace_the_workflow(shell):
    shell("submit", shell.write("jobs.txt", "true\n"), "--local")
    assert "walkaway add more.txt" in shell("update", shell.write("more.txt", "echo\n"), code=2).stderr
    assert shell("update", shell.write("jobs.txt", "echo\n"), "--wait").stderr.startswith("1 new; 1 removed")


def test_a_mended_teardown_runs_again(shell):
    shell("submit", write(shell, job("a"), teardown="false"), "--local", code=None)
    shell("update", write(shell, job("a"), teardown="echo done > torn"), "--wait")
    assert (shell.read("torn"), attempts(shell)) == ("done\n", {"a": 1})


def test_a_limit_from_an_update_counts_the_jobs_that_run_already(shell):
    sweep = job("j{n}", until("gate"), sweep={"n": "1..4"})
    shell("submit", write(shell, sweep), "--local", "--detach", "-j", 2)
    wait_for(lambda: shell.json("status")["jobs"]["running"] == 2, "two starts")
    shell("update", write(shell, sweep | {"max_running": 2}))
    shell("set", "-j", 4)
    assert shell.json("status")["jobs"]["ready"] == 2
    assert "its max_running is 2" in shell("why", "j3").stdout


def test_values_keep_the_order_of_the_edited_workflow(tmp_path):
    def calls(*numbers):
        flow = walkaway.Workflow()
        for number in numbers:
            flow.call(abs, args=(-number,))
        return flow

    run = calls(1, 3, 5).submit(tmp_path / "output", local=True)
    run.wait()
    assert run.update(calls(2, 3, 1)) == {"new": 1, "removed": 1}
    assert list(run.values()) == list(run.to_pandas()["value"]) == [2, 3, 1]
    with pytest.raises(walkaway.WalkawayError, match="was removed by an update"):
        run.value("3")
    run.wait()


def build(folder, model):
    """Writes the model's inputs where they differ, and returns its workflow."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    wanted = {f"data/{name}": text for name, text in model["data"].items()} | {"tag": model["tag"]}
    for path in (folder / "data").iterdir():
        if f"data/{path.name}" not in wanted:
            path.unlink()
            (folder / "clean" / path.name).unlink(
                missing_ok=True
            )  # As with make, a glob would still find it.
    for name, text in wanted.items():
        if not (folder / name).exists() or (folder / name).read_text() != text:
            (folder / name).write_text(text)
    flow = walkaway.Workflow(env={"TOP": model["top"]})
    flow.add(
        f"(cat tag; {model['program']} data/{{s}}; echo $X) > clean/{{s}}",
        name="clean-{s}",
        sweep={"files": "data/{s}"},
        inputs=["data/{s}", "tag"],
        outputs=["clean/{s}"],
        env={"X": model["variable"]},
        retries=model["retries"],
    )
    flow.add("cat clean/* > all", name="merge", inputs=["clean/*"], outputs=["all"])
    for number in model["parts"]:
        flow.add(f"(echo {number} $TOP; cat all) > part-{number}", name=f"part-{number}", after="merge")
    flow.add(f"cat part-[{''.join(map(str, model['parts']))}] > end", after="part-*", outputs=["end"])
    return flow


def edit(rng, folder, model):
    kind = rng.choice(["data", "data", "delete", *sorted(model)])
    if kind == "data":
        model["data"] = {
            name: rng.choice(("1\n2\n", "3\n")) for name in rng.sample("abcd", rng.randint(1, 4))
        }
    elif kind == "delete":
        rng.choice([*sorted((folder / "clean").iterdir()), folder / "all", folder / "end"]).unlink(
            missing_ok=True
        )
    elif kind == "program":
        model[kind] = rng.choice(("cat", "sort -r", "flase"))
    elif kind == "parts":
        model[kind] = sorted(rng.sample(range(4), rng.randint(1, 3)))
    else:
        model[kind] = str(rng.randint(0, 2))


@pytest.mark.parametrize("seed", range(4))
def test_any_series_of_edits_ends_with_the_files_of_a_fresh_run(tmp_path, monkeypatch, seed):
    rng, edited, fresh = Random(seed), tmp_path / "edited", tmp_path / "fresh"
    model = {"data": {"a": "1\n"}, "parts": [0, 1], "program": "cat"}
    model |= dict.fromkeys(("tag", "top", "variable", "retries"), "0")

    def submit(folder):
        flow = build(folder, model)
        monkeypatch.chdir(folder)
        return flow.submit(local=True, monitor="none", poll=0.1)

    run = submit(edited)
    run.wait()
    for _ in range(6):
        edit(rng, edited, model)
        edit(rng, edited, model)
        run.update(build(edited, model))
        run.wait()
    model["program"] = "sort -r" if model["program"] == "flase" else model["program"]
    run.update(build(edited, model))
    assert (run.wait(), submit(fresh).wait()) == ("succeeded", "succeeded")
    shutil.rmtree(fresh / "output")
    made = [path.relative_to(fresh) for path in fresh.rglob("*") if path.is_file()]
    assert {path: (edited / path).read_text() for path in made} == {
        path: (fresh / path).read_text() for path in made
    }
    assert run.update(build(edited, model)) == {}


def test_a_checkpoint_job_that_runs_anew_must_write_every_output(shell):
    def write(command):
        job = {"name": "j", "command": command, "checkpoint": True, "outputs": ["a", "b"]}
        return shell.write("flow.json", json.dumps({"jobs": [job]}))

    shell("submit", write("echo 1 | tee a b"), "--local")
    shell("update", write("echo 22 > a"), "--wait", code=1)
    assert shell.query("select state, attempts from jobs") == [("failed", 2)]
