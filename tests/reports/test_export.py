import contextlib
import os
import sqlite3

import duckdb
import pytest

from tests.reports.support import cli, known_history, rows
from walkaway.eventstore.sql.views import public_views
from walkaway.reports import export


@pytest.fixture
def output(tmp_path, monkeypatch):
    known_history(tmp_path / "output")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WALKAWAY_OUTPUT", raising=False)
    return tmp_path / "output"


def count(view):
    return rows("events", "query", f"select count(*) as n from {view}")[0]["n"]


def test_sqlite_holds_every_view_with_usable_types(output):
    cli("events", "export", "study.db")
    with contextlib.closing(sqlite3.connect("study.db")) as database:
        for view in public_views():
            assert database.execute(f"select count(*) from {view}").fetchone() == (count(view),)
        sql = "select job, seconds, round((julianday(ended) - julianday(started)) * 86400) from attempts"
        assert database.execute(sql).fetchall() == [("big", 600, 600), ("small", 1800, 1800)]
        sql = "select json_extract(data, '$.process.host') from events where type = 'Joined'"
        assert database.execute(sql).fetchall() == [("n1",)]


def test_parquet_is_a_file_for_each_view(output, monkeypatch):
    cli("events", "export", "it's [a] folder/tables", "--format", "parquet", code=2)
    (output.parent / "it's [a] folder").mkdir()
    cli("events", "export", "it's [a] folder/tables", "--format", "parquet")
    counts = {view: count(view) for view in public_views()}
    monkeypatch.chdir("it's [a] folder/tables")
    for view, expected in counts.items():
        assert duckdb.connect().sql(f"select count(*) from '{view}.parquet'").fetchall() == [(expected,)]


@pytest.mark.parametrize(
    ("path", "file"), [("a.sqlite", "a.sqlite"), ("a.parquet", "a.parquet/jobs.parquet")]
)
def test_only_force_replaces_and_only_the_export(output, path, file):
    target = output.parent / file
    target.parent.mkdir(exist_ok=True)
    target.write_text("mine")
    target.with_name("notes.txt").write_text("mine")
    assert "--force" in cli("events", "export", path, code=2).stderr
    assert target.read_text() == "mine"
    cli("events", "export", path, "--force")
    assert target.read_bytes().startswith((b"SQLite", b"PAR1"))
    assert target.with_name("notes.txt").read_text() == "mine"
    assert not list(output.parent.glob("**/.*.tmp"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.csv"], "--format"),
        (["output/events/a.db"], "own records"),
        (["output", "--format", "sqlite", "--force"], "is a folder"),
    ],
)
def test_refusals(output, arguments, words):
    assert words in cli("events", "export", *arguments, code=2).stderr


def test_a_view_that_is_written_in_parts_keeps_its_order(output, monkeypatch):
    monkeypatch.setattr(export, "KEYS_IN_PART", 7)
    lines = [(row["line"],) for row in rows("events", "query", "select line from events order by line")]
    assert len(lines) > 14
    (output.parent / "[a]").mkdir()
    cli("events", "export", "[a]/study.parquet")
    cli("events", "export", "study.db")
    with contextlib.closing(sqlite3.connect("study.db")) as database:
        assert database.execute("select line from events").fetchall() == lines
    monkeypatch.chdir("[a]/study.parquet")
    assert duckdb.connect().sql("select line from 'events.parquet'").fetchall() == lines
    assert len(os.listdir()) == len(public_views())
