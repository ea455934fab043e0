import subprocess
import sys

import duckdb

from tests.desk import Desk, many
from walkaway.eventstore.packs import parquet


def test_a_pack_that_is_written_in_parts_is_whole_and_sorted_by_type(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "LINES_PER_PART", 10)
    desk = Desk(tmp_path, many(12))
    runner = desk.grant()
    while runner.jobs:
        runner.run(*runner.jobs)
        desk.step()
    entries = desk.history().entries()
    assert entries[-1].line > 30
    data = parquet.ParquetCodec().encode(entries)
    commits = [(each.commit.stream, each.commit.number, each.commit.data) for each in entries]
    assert list(parquet.ParquetCodec().decode(data)) == commits
    (tmp_path / "pack.parquet").write_bytes(data)
    rows = duckdb.read_parquet(str(tmp_path / "pack.parquet")).select("coalesce(type, ''), line").fetchall()
    assert rows == sorted(rows, key=lambda row: (row[0] in ("Started", "Ended"), row))


def test_no_connection_draws_a_progress_bar_on_an_interactive_callers_stdout():
    code = (
        "import duckdb; from walkaway.eventstore.packs import duck\n"
        "for connection in duckdb.connect(), duck.connect():\n"
        "    print(*connection.sql(\"select current_setting('enable_progress_bar')\").fetchall()[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "False"]
