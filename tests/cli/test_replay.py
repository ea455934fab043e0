from pathlib import Path

import pytest

from tests.shell import Shell
from walkaway.eventstore.sql.fold import FOLD_SCRIPT


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("replay"))
    shell("submit", shell.write("jobs.txt", 'test "$WALKAWAY_ATTEMPT" = 2'), "--local", "--retries", "1")
    return shell


def test_a_jobs_story(ran):
    story = [(row["event"], row["attempt"]) for row in ran.json("replay", "--job", "1")]
    attempt = ["Assigned", "Started", "Ended"]
    assert story == [
        ("Materialized", None),
        *((e, 1) for e in attempt),
        ("Requeued", None),
        *((e, 2) for e in attempt),
    ]


def test_until_shows_a_decision_and_before_shows_what_it_was_taken_from(ran):
    [(position,)] = ran.query("select position from events where type = 'Requeued'")
    after, before = (ran.json("replay", "--until", position, *flag) for flag in ([], ["--before"]))
    assert (after["position"], after["jobs"]["assigned"], after["state"]) == (position, 1, "running")
    assert (before["position"], before["jobs"]["failed"]) == (position - 1, 1)


@pytest.mark.parametrize("format", ["table", "json", "csv"])
def test_sql_gives_the_same_summary_and_names_its_script(ran, format):
    folded = ran("replay", "--sql", "--format", format)
    assert folded.stdout == ran("replay", "--format", format).stdout
    assert Path(folded.stderr.removeprefix("Rebuilding the state with ").strip()).samefile(FOLD_SCRIPT)


def test_until_a_time(ran):
    assert ran.json("replay", "--until", "2999-01-01")["state"] == "succeeded"
    assert ran.json("replay", "--until", "2001-01-01 00:00")["position"] == 1


@pytest.mark.parametrize("until", ["0", "9999", "yesterday"])
def test_a_wrong_until_is_explained(ran, until):
    assert "--until" in ran("replay", "--until", until, code=2).stderr


def test_damage_exits_1_from_verify_and_is_named_by_every_reader(shell):
    shell("submit", shell.write("jobs.txt", "true"), "--local")
    path = next(shell.folder.glob("output/events/runners/*/*/*/000000002.jsonl"))
    path.write_bytes(path.read_bytes()[:-5])
    assert str(path) in shell("replay", "--verify", code=1).stdout
    for command in (
        ["status"],
        ["results"],
        ["replay"],
        ["replay", "--sql"],
        ["events", "query", "select 1"],
        ["resume"],
    ):
        assert str(path) in shell(*command, code=2).stderr
