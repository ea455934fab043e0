"""A damaged folder, through the real commands: `cancel`, the reading commands and `salvage`."""

import json
import shutil

import msgspec
import psutil
import pytest

import walkaway
from chaos.testbed.harness import wait_for
from tests.shell import until
from walkaway.eventstore.format.commit import control_decoder, decode_commit, encode_commit

COUNT = "echo $WALKAWAY_JOB_NAME >> ran"


def job(name, command=COUNT, **keys):
    return {"name": name, "command": command, **keys}


def write(shell, *jobs, **top):
    groups = {"default": {"slots": 2}}
    return shell.write("flow.json", json.dumps({"jobs": jobs, "poll": 0.2, "groups": groups, **top}))


def commits(shell, *words, stream="*"):
    files = sorted((shell.folder / "output/events").glob(f"{stream}/**/*.jsonl"))
    return [path for path in files if all(word in path.read_text() for word in words)]


def states(shell, *arguments, code=0):
    done = shell("results", "--format", "json", *arguments, code=code)
    return {row["name"]: row["state"] for row in json.loads(done.stdout)}


def ran(shell):
    return sorted(shell.read("ran").split())


def start_and_block(shell):
    """One job has succeeded, and another runs until it is stopped. Returns the command and that job's pid."""
    write(shell, job("first"), job("long", f"echo $$ > pid; {until('go')}", after=["first"]))
    submit = shell.start("submit", "flow.json", "--local")
    pid = int(shell.wait_for_file("pid"))
    wait_for(lambda: states(shell) == {"first": "succeeded", "long": "running"}, "the start's commit")
    return submit, pid


def test_a_live_run_that_loses_its_first_commit_is_read_stopped_and_salvaged(shell):
    submit, pid = start_and_block(shell)
    first = commits(shell, '"type":"Created"', stream="control")[0]
    first.unlink()

    status = shell("status", code=2)
    assert (
        "flow is damaged" in status.stdout
        and "1 succeeded" in status.stdout
        and "left" not in status.stdout.split()
    )
    assert f"This answer is partial, because the folder is damaged. {first} is missing" in status.stderr
    assert states(shell, code=2) == {"first": "succeeded", "long": "running"}
    assert "walkaway salvage NEW_FOLDER" in shell("why", code=2).stdout
    assert "single jobs cannot be canceled" in shell("cancel", "long", code=2).stderr

    said = shell("cancel").stderr
    assert "Stopped 1 allocation." in said and "The cancel was not recorded" in said
    assert not psutil.pid_exists(pid)
    submit.communicate()

    told = shell("salvage", "new").stdout
    assert str(first) in told and "1 job may have begun, and will run again: long." in told
    assert shell.json("status", "-o", "new")["state"] == "paused"
    shell.write("go", "")
    shell("resume", "--wait", "-o", "new")
    shell("replay", "--verify", "-o", "new")
    assert ran(shell) == ["first"]


def _has_pending_term(pid):
    with open(f"/proc/{pid}/status") as file:
        return any(line.startswith("ShdPnd") and int(line.split()[1], 16) >> 14 & 1 for line in file)


def test_a_job_that_must_not_run_twice_is_held_back_when_its_end_is_lost(shell):
    write(shell, job("once", rerun=False), job("plain"), job("fails", "false", after_any=["once", "plain"]))
    shell("submit", "flow.json", "--local", code=1)
    for path in (*commits(shell, '"outcome":"succeeded"'), *commits(shell, '"type":"Closing"')):
        path.write_bytes(bytes(path.stat().st_size))
    told = shell("salvage", "new").stdout
    assert "will run again: plain." in told and "Held back and marked as failed: once." in told
    shell("resume", "--wait", "-o", "new", code=1)
    assert ran(shell) == ["once", "plain", "plain"]
    shell("resubmit", "once", "--wait", "-o", "new", code=1)
    assert states(shell, "-o", "new") == {"once": "succeeded", "plain": "succeeded", "fails": "failed"}


def test_a_resubmit_whose_answer_is_lost_still_voids_the_old_results(shell):
    write(
        shell,
        job("a"),
        job("b", after=["a"]),
        job("c"),
        job("hold", "walkaway pause", after=["b", "c"]),
        job("z", after=["hold"]),
    )
    shell("submit", "flow.json", "--local", code=3)
    shell("resubmit", "a")
    commits(shell, '"reason":"resubmit"')[0].unlink()
    shell("salvage", "new")
    assert states(shell, "-o", "new") == {
        "a": "ready",
        "b": "blocked",
        "c": "succeeded",
        "hold": "blocked",
        "z": "blocked",
    }


@pytest.mark.parametrize("is_edited", [False, True])
def test_lost_definitions_come_back_from_the_file(shell, is_edited):
    jobs = [
        job("a", f"{COUNT}; echo hello"),
        job("b", "test -e mended", after=["a"]),
        job("c-{n}", sweep={"n": "1..2"}),
    ]
    write(shell, *jobs)
    shell("submit", "flow.json", "--local", code=1)
    shutil.rmtree(next((shell.folder / "output/jobs").iterdir()))
    shell.write("mended", "")
    if is_edited:
        write(shell, *jobs, job("d"))
    told = shell("salvage", "new").stdout
    assert ("made again from" in told, "walkaway update FILE" in told) == (not is_edited, is_edited)
    shell("update", "-o", "new")
    shell("resume", "--wait", "-o", "new")
    assert set(states(shell, "-o", "new").values()) == {"succeeded"}
    assert ran(shell) == (["a", "a", "c-1", "c-1", "c-2", "c-2", "d"] if is_edited else ["a", "c-1", "c-2"])
    assert shell("logs", "a", "-o", "new").stdout == "hello\n"


def test_a_call_whose_value_is_lost_runs_again(shell):
    output, new = shell.folder / "output", shell.folder / "new"
    run = walkaway.map(abs, [-1, -2, -3], output=output, local=True, slots=1)
    assert run.wait() == "succeeded"
    values = next(path for path in (output / "values").rglob("*") if path.is_file())
    values.write_bytes(values.read_bytes()[:-1])
    told = shell("salvage", new).stdout
    assert f"{values} is missing or damaged" in told and "1 job may have begun, and will run again" in told
    shell("resume", "--wait", "-o", new)
    assert list(walkaway.open(new).values()) == [1, 2, 3]


def test_salvage_refuses_what_would_do_harm(shell):
    submit, pid = start_and_block(shell)
    assert "no damage was found" in shell("salvage", "new", code=2).stderr
    assert "inside the old folder" in shell("salvage", "output/new", code=2).stderr
    assert "exists already" in shell("salvage", "flow.json", code=2).stderr
    assert "holds no workflow" in shell("salvage", "new", "-o", "nowhere", code=2).stderr

    shutil.copytree(shell.folder / "output", shell.folder / "copy", ignore=shutil.ignore_patterns(".*"))
    (shell.folder / "copy/events/control/000000/000000002.jsonl").unlink()
    assert "so nothing was stopped" in shell("cancel", "-o", "copy", code=2).stderr
    assert "were left alone" in shell("salvage", "new", "-o", "copy").stderr
    assert psutil.pid_exists(pid)
    shell.write("go", "")
    submit.communicate()
    assert submit.returncode == 0


def test_output_that_was_dropped_shows_in_errors(shell):
    block = (
        'touch "$(dirname "$WALKAWAY_OUTPUT"/logs/*/*/runner.log)/0"'  # A file where its folder should be.
    )
    write(shell, job("loud", f"{block}; echo precious"))
    shell("submit", "flow.json", "--local")
    printed = shell("errors").stdout
    assert "Output could not be written" in printed and "attempt 1 of job loud is not whole" in printed


@pytest.mark.parametrize("how", ["a link", "a new name", "no events"])
def test_cancel_finds_the_runner_of_a_folder_that_has_changed(shell, how):
    submit, pid = start_and_block(shell)
    runner = psutil.Process(pid).parent()
    frozen = [runner, *runner.children()]
    for process in frozen:
        process.suspend()  # Or it would notice, and leave by itself.
    output, other = shell.folder / "output", shell.folder / "other"
    commits(shell, stream="control")[1].unlink()
    if how == "a link":
        other.symlink_to(output)
    elif how == "a new name":
        output.rename(other)
        shell.write("jobs.txt", "true\n")
        shell("submit", "jobs.txt", "--local")  # Another workflow in its old place does not make it a copy.
    else:
        other = output
        shutil.rmtree(output / "events")
    cancel = shell.start("cancel", "-o", str(other))
    wait_for(lambda: _has_pending_term(runner.pid), "the signal")
    for process in reversed(frozen):  # The runner last, since it ends the others.
        process.resume()
    assert "Stopped " in cancel.communicate()[1] and cancel.returncode == 0
    assert not psutil.pid_exists(pid)
    submit.kill()
    submit.communicate()


def test_an_array_script_whose_copy_is_cut_short_is_not_run(shell):
    shell.write("job.sh", "#!/bin/sh\n#SBATCH --array=1-3%1\nwalkaway pause\necho done\n")
    shell("sbatch", "--local", "job.sh", code=None)
    script = next((shell.folder / "output/scripts").glob("*/script"))
    script.write_text("#!/bin/sh\n")
    assert f"{script} is missing or damaged" in shell("resume", code=2).stderr
    assert "the copy of its script was lost" in shell("salvage", "new").stdout
    assert sorted(states(shell, "-o", "new").values()) == ["failed", "failed", "succeeded"]


def test_settings_that_are_lost_come_back_without_repeating_a_job(shell):
    """As in a folder of 1.0, whose first commit has their only copy."""
    write(
        shell,
        job("once", f"{COUNT}; walkaway pause", rerun=False),
        job("b", "test $X = 7", after=["once"]),
        env={"X": "7"},
    )
    shell("submit", "flow.json", "--local", code=3)
    first, *others = commits(shell, stream="control")
    first.unlink()
    for path in others:
        commit = decode_commit("control", 0, path.read_bytes(), "")
        header = msgspec.structs.replace(commit.header, in_force=None)
        path.write_bytes(encode_commit("control", header, control_decoder.decode_lines(commit.body)))
    assert "First restore the settings" in shell("salvage", "new").stdout
    shell("update", "flow.json", "-o", "new")
    shell("resume", "--wait", "-o", "new")
    assert ran(shell) == ["once"]
