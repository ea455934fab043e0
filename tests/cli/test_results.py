import csv
import io
from pathlib import Path

import pytest

from tests.reports.asking import ask, piped, query, submit, tell, until_status
from tests.shell import Shell, until
from walkaway.reports.results import COLUMNS, result_tuples
from walkaway.reports.workflow_view import read

FLAKY = "echo out$WALKAWAY_ATTEMPT; echo err$WALKAWAY_ATTEMPT >&2; test $WALKAWAY_ATTEMPT = 2"
STORAGE = {"files": [], "packed": ["--pack-output"]}


@pytest.fixture(scope="module", params=STORAGE)
def ended(request, tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("ended"))
    jobs = [
        {"name": "flaky", "command": FLAKY, "retries": 1},
        {"name": "=cmd()", "command": "exit 3"},
        {"name": "never", "command": "true", "after": ["=cmd()"]},
        {"name": "bytes", "command": r"printf '\377\000\033\r\n'; head -c 5000000 /dev/zero"},
        {"name": "sim-{i}", "command": "echo {i}", "sweep": {"i": "1..3"}},
    ]
    submit(shell, jobs, *STORAGE[request.param], code=1)
    return shell


def test_each_job_has_its_last_attempt(ended):
    rows = {row["name"]: row for row in ask(ended, "results")}
    assert list(rows) == ["flaky", "=cmd()", "never", "bytes", "sim-1", "sim-2", "sim-3"]
    assert tuple(rows["flaky"]) == COLUMNS
    assert (rows["flaky"]["attempt"], rows["flaky"]["outcome"]) == (2, "succeeded")
    assert (rows["=cmd()"]["exit_code"], rows["=cmd()"]["stdout"]) == (3, None)
    assert [rows["never"][key] for key in ("state", "reason", "attempt")] == ["canceled", "dependency", None]
    assert rows["sim-2"]["params"] == {"i": "2"}
    assert b"err2" in Path(rows["flaky"]["stderr"]).read_bytes()
    assert all(Path(rows["flaky"][key]).exists() for key in ("stdout", "runner_log", "slurm_output"))


def test_all_attempts_are_those_of_the_view_that_started(ended):
    keys = ("name", "attempt", "outcome", "host", "seconds")
    rows = [tuple(row[key] for key in keys) for row in ask(ended, "results", "--all-attempts")]
    sql = (
        "select job, attempt, outcome, host, seconds from attempts where attempt > 0 order by job_id, attempt"
    )
    assert rows == query(ended, sql)
    assert len(rows) == 7


@pytest.mark.parametrize(
    ("selectors", "names"),
    [
        (["--failed"], ["=cmd()"]),
        (["sim-3", "flaky"], ["flaky", "sim-3"]),
        (["sim-*", "--where", "id > 4"], ["sim-2", "sim-3"]),
        (["--outcome", "timeout"], []),
    ],
)
def test_selectors(ended, selectors, names):
    assert [row["name"] for row in ask(ended, "results", *selectors)] == names


def test_a_name_is_no_formula(ended):
    [row] = csv.DictReader(io.StringIO(tell(ended, "results", "--failed", "--format", "csv").stdout))
    assert row["name"] == "'=cmd()"


def test_rows_survive_other_queries_and_touch_no_log(ended):
    view = read(ended.folder / "output")
    logs = ended.folder / "output/logs"
    expected = list(result_tuples(view))
    logs.rename(logs.with_name("away"))
    try:
        rows = [row for row in result_tuples(view) if view.tables.rows("select 1")]
    finally:
        logs.with_name("away").rename(logs)
    assert rows == expected


def test_logs_of_each_attempt_and_channel(ended):
    assert tell(ended, "logs", "flaky").stdout == "out2\n"
    assert tell(ended, "logs", "flaky", "--attempt", 1, "--stderr").stdout == "err1\n"
    assert tell(ended, "logs", "flaky", "--follow").stdout == "out2\n"


def test_a_pipe_gets_the_very_bytes(ended):
    assert piped(ended, "logs", "bytes").communicate()[0] == b"\xff\0\x1b\r\n" + bytes(5_000_000)


def test_logs_that_cannot_be(ended):
    assert "has made 2 attempts" in tell(ended, "logs", "flaky", "--attempt", 3, code=2).stderr
    assert "matches 3 jobs" in tell(ended, "why", "sim-*", code=2).stderr
    assert "has not started" in tell(ended, "logs", "never").stderr


@pytest.mark.parametrize("storage", STORAGE)
def test_follow_goes_on_through_a_retry(shell, storage):
    command = f"echo begin; {until('go')}; echo end$WALKAWAY_ATTEMPT; test $WALKAWAY_ATTEMPT = 2"
    submit(shell, [{"name": "a", "command": command, "retries": 1}], "--detach", *STORAGE[storage])
    with piped(shell, "logs", "a", "--follow") as follower:
        assert follower.stdout.readline() == b"begin\n"
        shell.write("go", "")
        assert follower.stdout.read() == b"end1\nbegin\nend2\n"
    assert follower.returncode == 0


def test_jobs_that_are_not_materialized_have_rows(shell):
    jobs = [{"name": "a-{i}", "command": until("go"), "sweep": {"i": "1..50"}}]
    submit(shell, jobs, "-j1", "--max-materialize", 4, "--detach")
    until_status(shell, lambda status: status["jobs"]["running"])
    rows = ask(shell, "results")
    assert (len(rows), rows[0]["state"], rows[-1]["state"]) == (50, "running", "unmaterialized")
    assert [row["name"] for row in ask(shell, "results", "--all-attempts")] == ["a-1"]
