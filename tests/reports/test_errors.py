import shutil

import pytest

from tests.reports.asking import ask, submit, tell
from tests.shell import Shell
from walkaway.reports.causes import common_wording, error_line, generalize
from walkaway.reports.errors import error_groups
from walkaway.reports.infrastructure_errors import slurm_errors
from walkaway.reports.workflow_view import read

TRACEBACK = """cat >&2 <<END
Traceback (most recent call last):
  File "/home/u/run-$1/model.py", line $1, in $2
    solve(case)
ValueError: job $WALKAWAY_JOB_NAME: <Grid at 0x7f$$> has $1 cells in /data/$3/in-$1.csv
END
exit 1
"""


@pytest.fixture(scope="module", params=[[], ["--pack-output"]], ids=["files", "packed"])
def failed(request, tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("failed"))
    shell.write("crash.sh", TRACEBACK)
    sweep = {"case": ["north", "south", "east"], "i": "1..300"}
    jobs = [
        {"name": "sim-{case}-{i}", "command": "sh crash.sh {i} solve {case}", "sweep": sweep},
        {"name": "elsewhere", "command": "sh crash.sh 1 load_the_input_files north"},
        {"name": "rare", "command": "echo 'disk quota exceeded' >&2; exit 1"},
        {"name": "stdout", "command": "echo 'ERROR: no licence'; echo bye; exit 2"},
        {"name": "crash-{i}", "command": "kill -SEGV $$", "sweep": {"i": "1..2"}},
        {"name": "flaky", "command": "test $WALKAWAY_ATTEMPT = 2 || exit 9", "retries": 1},
    ]
    submit(shell, jobs, "-j8", *request.param, code=1)
    return shell


def test_equal_tracebacks_are_one_row(failed):
    groups = ask(failed, "errors")
    assert [(group["count"], group["sample_job"]) for group in groups] == [
        (900, "sim-north-1"),
        (2, "crash-1"),
        (1, "elsewhere"),
        (1, "rare"),
        (1, "stdout"),
    ]
    assert (
        groups[0]["cause"]
        == "exit code 1: ValueError: job <job>: <Grid at <address>> has <n> cells in <path>"
    )
    assert groups[0]["sample"].startswith("Traceback")
    assert "SIGSEGV" in groups[1]["cause"]
    assert groups[4]["cause"] == "exit code 2: ERROR: no licence"
    assert all(group["exact"] for group in groups)


def test_a_sample_is_labelled_adds_up_and_keeps_the_rare(failed):
    groups = error_groups(read(failed.folder / "output"), logs_read_max=20)
    assert sum(group["count"] for group in groups) == 905
    assert not groups[0]["exact"]
    assert next(group for group in groups if group["sample_job"] == "rare")["exact"]
    assert "Counts with ~" in tell(failed, "errors", "--max-logs", 20).stdout


def test_a_retried_failure_counts_only_among_all_attempts(failed):
    assert "flaky" in [group["sample_job"] for group in ask(failed, "errors", "--all-attempts")]


def test_purged_logs_are_said_to_be_missing(failed, tmp_path):
    shutil.copytree(failed.folder / "output", tmp_path / "copy", ignore=shutil.ignore_patterns("logs"))
    assert error_groups(read(tmp_path / "copy"))[0]["cause"] == "exit code 1, and the log is missing"


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ('  File "a.py", line 1, in f\n    x\nKeyError: 3\nan error in cleanup\n', "KeyError: 3"),
        (
            "Error in f(): object 'x' not found\nCalls: f -> stopifnot\nExecution halted\n",
            "Error in f(): object 'x' not found",
        ),
        (
            "ERROR: LoadError: DomainError\nStacktrace:\n [1] throw_error()\n   @ Base error.jl:35\n",
            "ERROR: LoadError: DomainError",
        ),
        ('Exception in thread "main" Oops\n\tat a.Failer.run(A.java:3)\n', 'Exception in thread "main" Oops'),
        ("10%\r50%\r\x1b[31mno convergence\x1b[0m\r\n", "no convergence"),
        ("", ""),
    ],
)
def test_the_telling_line(log, line):
    assert error_line(log) == line


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("No such file: 'in put/a.csv'", "No such file: 'in put/b.csv'", True),
        ("No such file: '/x y/a'", "No such file: '/z/b'", True),
        ("cannot open data/north.csv", "cannot open data/south.csv", True),
        ("residual -1.5e-9 at (3, 4)", "residual 12 at (1, 2, 3)", True),
        ("run 3f2a9c1b7d failed", "run 99bb0c1e2f failed", True),
        ("KeyError: 'depth'", "KeyError: 'width'", False),
        ("input/output error", "read/write error", False),
    ],
)
def test_what_counts_as_the_same(first, second, same):
    assert (generalize(first) == generalize(second)) == same


def test_wording_keeps_what_all_agree_on():
    assert common_wording(["[Errno 2] row 7", "[Errno 2] row 81"]) == "[Errno 2] row <n>"


def test_slurms_own_lines():
    output = (
        "an error of somebody else's\n"
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2025-01-02T03:04:05 DUE TO TIME LIMIT ***\n"
        "[2025-01-02T03:04:05.006] error: Detected 1 oom_kill event in StepId=7.batch.\n"
        "srun: error: Unable to create step for job 7: Memory required by task is not available\n"
        "slurmstepd-n1: error: execve(): solver: No such file or directory\n"
    )
    assert list(slurm_errors(output)) == [
        ("Slurm ended the allocation at its time limit", ""),
        ("Slurm killed for memory", ""),
        ("srun", "Unable to create step for job 7: Memory required by task is not available"),
        ("slurmstepd", "execve(): solver: No such file or directory"),
    ]
