import os
import shutil
import signal
import stat
import subprocess

import psutil
import pytest

from chaos.testbed.harness import wait_for
from tests.shell import until


def is_dead(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_command_runs_once_and_a_missing_program_fails_alone(shell):
    lines = [f"echo {n} >> ran-{n}" for n in range(1, 31)]
    shell(
        "submit",
        shell.write("jobs.txt", "# a comment\n\n" + "\n".join([*lines, "no-such-program"])),
        "--local",
        code=1,
    )
    assert [shell.read(f"ran-{n}") for n in range(1, 31)] == [f"{n}\n" for n in range(1, 31)]
    assert shell.query("select name, exit_code from jobs where state <> 'succeeded'") == [("31", 127)]
    assert "no-such-program" in shell("logs", "31", "--stderr").stdout
    assert shell.json("replay").items() <= shell.json("status").items()
    shell("replay", "--verify")
    shell("wait", code=1)


def test_local_mode_needs_no_slurm_and_reads_standard_input(shell):
    shell.hide_sbatch()
    shell("submit", "-", input="echo hello\n")
    assert shell("logs", "1").stdout == "hello\n"
    assert (
        "sbatch is not on the PATH"
        in shell("submit", "-", "-t", "5", "-o", "other", input="true", code=2).stderr
    )


def test_a_login_node_asks_for_a_choice(shell):
    shell.hide_sbatch()
    (shell.folder / "tools/sbatch").symlink_to(shutil.which("false"))
    assert "--local" in shell("submit", shell.write("jobs.txt", "true"), code=2).stderr


def test_sweep_values_reach_the_program_unchanged(shell):
    values = ["it's", "$(touch x)", "007", 'a "b" c']
    shell.write(
        "cases.csv",
        "n,value\n" + "".join(f'{n},"{v.replace(chr(34), 2 * chr(34))}"\n' for n, v in enumerate(values)),
    )
    flow = """[[jobs]]
name = "../case {n}/é"
command = '''printf '%s|%s' {value} "{value}" > {n}.out
mkdir -p "$WALKAWAY_JOB_DIR"; touch "$WALKAWAY_JOB_DIR/own"'''
sweep = { rows = "cases.csv" }
"""
    shell("submit", shell.write("flow.toml", flow), "--local")
    assert [shell.read(f"{n}.out") for n in range(4)] == [f"{value}|{value}" for value in values]
    assert not (shell.folder / "x").exists()
    assert (
        len(list(shell.folder.glob("output/job-outputs/**/own")))
        == len(list(shell.folder.glob("**/own")))
        == 4
    )


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("", [], "is empty"),
        ('[[jobs]]\ncomand = "true"', [], "'command'"),
        ('[[jobs]]\nname = "a"\ncommand = "true"\nafter = ["a"]', [], "a"),
        ('[[jobs]]\ncommand = "true"\ncpus = 9999', [], "9999"),
        ('[[jobs]]\ncommand = "true"', ["--timeout", "soon"], "--timeout"),
        ('setup = "echo broken >&2; exit 4"\n[[jobs]]\ncommand = "touch ran"', [], "exited with 4. broken"),
    ],
)
def test_bad_input_exits_2_and_leaves_no_output_folder(shell, text, options, words):
    done = shell("submit", shell.write("flow.toml", text), "--local", "-o", "deep/output", *options, code=2)
    assert words in done.stderr.replace(",", "")
    assert os.listdir(shell.folder) == ["flow.toml"]


def test_a_dry_run_writes_nothing_and_a_folder_in_use_is_refused(shell):
    assert (
        "1 job on this machine"
        in shell("submit", shell.write("jobs.txt", "true"), "--local", "--dry-run").stdout
    )
    assert os.listdir(shell.folder) == ["jobs.txt"]
    shell("submit", "jobs.txt", "--local")
    assert "holds a workflow already" in shell("submit", "jobs.txt", "--local", code=2).stderr


@pytest.mark.parametrize("command", ["status", "wait", "resume", "cancel", "replay", "worker", "results"])
def test_a_folder_with_no_workflow_is_named(shell, command):
    assert "output holds no workflow" in shell(command, code=2).stderr
    assert os.listdir(shell.folder) == []


def test_the_store_is_not_writable_by_others_whatever_the_umask(shell):
    (shell.folder / "output").mkdir()
    (shell.folder / "output").chmod(0o777)
    shell("submit", shell.write("jobs.txt", "echo out; echo err >&2"), "--local", umask=0)
    paths = [shell.folder / "output", *(shell.folder / "output").rglob("*")]
    assert len(paths) > 20
    assert [path for path in paths if path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)] == []


def test_ctrl_c_stops_the_jobs_and_leaves_the_run_resumable(shell):
    shell.write("jobs.txt", f"echo done >> first\necho $$ >> pids; {until('go')}")
    submit = shell.start("submit", "jobs.txt", "--local", "-j", "1")
    pid = shell.wait_for_file("pids")
    submit.send_signal(signal.SIGINT)
    assert "walkaway resume" in submit.communicate()[1]
    assert submit.returncode == 3 and is_dead(pid)
    assert shell.json("status")["state"] == "paused"
    shell.write("go", "")
    shell("resume", "--wait")
    assert shell.read("first") == "done\n"
    assert shell.query("select outcome from attempts where job = '2' order by attempt") == [
        ("interrupted",),
        ("succeeded",),
    ]


def test_a_detached_run_answers_queries_and_a_wait_can_time_out(shell):
    shell("submit", shell.write("jobs.txt", f"echo 1 > began; {until('go')}"), "--local", "--detach")
    shell.wait_for_file("began")
    wait_for(lambda: shell.query("select state from jobs") == [("running",)], "the start")
    shell("wait", "--timeout", "0.2s", code=3)
    shell.write("go", "")
    shell("wait")


def test_queries_work_on_a_read_only_copy_and_write_nothing(shell):
    shell("submit", shell.write("jobs.txt", "true"), "--local")
    shutil.copytree(shell.folder / "output", shell.folder / "copy")
    subprocess.run(["chmod", "-R", "a-w", shell.folder / "copy"], check=True)
    before = sorted(shell.folder.rglob("*"))
    done = shell(
        "events",
        "query",
        "select name, now() > '2020-01-01' as late, now() from jobs",
        "-o",
        "copy",
        "--format",
        "csv",
    )
    assert done.stdout.splitlines()[1].startswith("1,true,20")
    assert "Parser Error" in shell("events", "query", "selec 1", "-o", "copy", code=2).stderr
    assert (
        "Conversion Error"
        in shell("events", "query", "select command::int from jobs", "-o", "copy", code=2).stderr
    )
    assert sorted(shell.folder.rglob("*")) == before


def test_a_timeout_ends_the_whole_tree(shell):
    shell.write("jobs.txt", "setsid sleep 600 & echo $! > escaped; sleep 600")
    shell("submit", "jobs.txt", "--local", "--timeout", "5s", code=1)
    assert shell.query("select outcome from attempts") == [("timeout",)]
    assert is_dead(shell.read("escaped"))


def test_a_worker_joins_and_takes_jobs(shell):
    shell.write("jobs.txt", f"echo 1 > began; {until('second')}\ntouch second")
    shell("submit", "jobs.txt", "--local", "--detach", "-j", "1")
    shell.wait_for_file("began")
    shell("worker", "-j", "1")
    shell("wait")
    assert shell.query("select count(distinct runner), count(allocation) from attempts") == [(2, 1)]


def test_deleting_the_output_folder_ends_the_run(shell):
    shell(
        "submit", shell.write("jobs.txt", "echo $$ > pid; sleep 600"), "--local", "--detach", "--lease", "2"
    )
    pid = shell.wait_for_file("pid")
    [(runner,)] = shell.query("select pid from runners")
    os.rename(shell.folder / "output", shell.folder / "gone")
    wait_for(lambda: is_dead(pid) and is_dead(runner), "the job and the runner to end")
    assert not (shell.folder / "output/events").exists()
