"""A folder that 1.0 wrote opens whole under today's code, and its workflow goes on."""

from collections import Counter

import pytest

from tests.cluster.support import once_each
from tests.contract.mixed_versions.support import LINES_TO_PACK_AT_THE_END, emitting

# Columns are named, because today's views may have more.
QUERIES = (
    "select id, name, command, state, attempts, params from jobs order by id",
    "select job, attempt, outcome, exit_code, started, ended, runner from attempts order by all",
    "select type, count(*), sum(hash(line, stream, seq, data::varchar)) from events group by 1 order by 1",
)


def assert_both_read_the_same(project):
    for sql in QUERIES:
        assert project.new.query(sql) == project.old.query(sql) != []
    old, new = project.old.json("status"), project.new.json("status")
    assert (new["state"], new["position"]) == (old["state"], old["position"])
    assert new["jobs"].items() >= old["jobs"].items()


@pytest.mark.parametrize("packed", [False, True], ids=["finished", "packed"])
def test_a_finished_folder_opens_and_takes_more_work(project, packed):
    file = project.file(
        project.jobs("sim", 3, "echo result {i}"),
        project.job("talker", emitting(LINES_TO_PACK_AT_THE_END if packed else 1)),
        project.job("picky", "test -e input"),
        project.job("post", after=["sim-*", "picky"]),
        teardown="echo ran >> teardowns",
    )
    project.old("submit", file, "--local", code=1)
    project.until_idle()
    assert any(project.output.glob("events/packs/*.parquet")) == packed

    assert_both_read_the_same(project)
    assert project.new("logs", "sim-2").stdout == "result 2\n"

    project.open("input")
    project.new("resubmit", "--wait")
    project.new("add", project.file(project.job("later", after=["sim-*", "post"])), "--wait")
    project.check()
    assert project.starts() == once_each("sim", 3) + Counter(talker=1, picky=2, post=1, later=1)
    assert project.new.read("teardowns") == "ran\n" * 3


def test_a_killed_folder_opens_and_resumes_without_repeating_a_result(project):
    file = project.file(
        project.jobs("early", 3),
        project.jobs("held", 2, project.gate(), after=["early-*"]),
        project.jobs("late", 2, after=["held-{i}"]),
    )
    project.old("submit", file, "--local", "--detach", "-j", 2)
    project.until_counts(succeeded=3, running=2)
    project.until_started("held-1", "held-2")
    project.kill()

    assert_both_read_the_same(project)
    assert "is stalled" in project.new("wait", code=3).stderr

    project.open()
    project.new("resume", "--wait")
    project.check()
    assert project.successes() == once_each("early", 3) + once_each("held", 2) + once_each("late", 2)
    assert project.starts() == project.successes() + once_each("held", 2)


def test_update_mends_a_folder_that_1_0_wrote_and_keeps_the_flags_of_its_submit(project):
    jobs = [project.jobs("sim", 3), project.job("typo", "flase"), project.job("post", after="typo")]
    project.old("submit", project.file(*jobs), "--local", "--timeout", "9m", code=1)
    project.until_idle()
    assert "Name one" in project.new("update", code=2).stderr

    jobs[1] = project.job("typo", "true")
    assert "1 changed: command; 1 dependent\n" in project.new("update", project.file(*jobs), "--wait").stderr
    project.check()
    assert project.starts() == once_each("sim", 3) + Counter(typo=2, post=1)
    assert project.new.query("select distinct timeout_seconds from jobs") == [(540,)]
