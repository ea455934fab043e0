"""`results`, `stats`, `report` and `replay` say the same by their quick ways as by their plain ones."""

import random
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.desk import Desk, many
from tests.eventstore.test_folds import play, random_flow
from walkaway.cli import results_csv
from walkaway.cli.main import walkaway
from walkaway.common.errors import DamageError
from walkaway.eventstore.fold import blocks
from walkaway.eventstore.fold.state import FAILED, SUCCEEDED
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.history import reader
from walkaway.reports import replay
from walkaway.reports.html.report_data import ReportData
from walkaway.reports.usage.tally_cache import read_tallies, write_tallies
from walkaway.reports.usage.totals import UsageTotals, tally_differences
from walkaway.reports.workflow_view import read
from walkaway.submitter.effects.packer import PackSizes
from walkaway.workflow.read.builder import WorkflowBuilder

OFTEN = PackSizes(commits=10, commits_per_runner=0)
TEXTS = [
    "=1+1", "  @x", "+a,b", "-5", "-1e-3", "-5x", "\tx", "\rx", " \nx", 'say "a"', "a\r\nb", " a",
    "#", "'", "", "é\u202e😀", "\x1b[2J\x7f", "\\u001F \x1f\\", "\x1f\nA", "a/b~", "NULL",
]  # fmt: skip


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_JOBS", 8)


def run(folder, *words):
    done = CliRunner().invoke(walkaway, [*words, "-o", str(folder)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return re.sub(rb"Written by walkaway at [-0-9 :]+", b"", done.stdout_bytes)


def check_same(folder, *commands):
    quick = [run(folder, *words) for words in commands]
    shutil.rmtree(folder / "events/query-cache")
    assert quick == [run(folder, *words) for words in commands]
    return quick


def cached_parts(folder):
    view = read(folder)
    return [part.files is not None for part in results_csv._parts(view, view.state.present)]


def finish(desk, **fields):
    runner = desk.grant(host="=node,1")
    while desk.state.unfinished:
        desk.clock.time += 0.1234565
        runner.write(ev.Sampled(desk.clock.time, {"cpu_percent": 50.0, "memory_used_bytes": 1e9}))
        runner.run(*list(runner.record.held)[:3], **fields)
        desk.step()
    runner.leave("finished")
    desk.step(8)
    run(desk.store.layout.root, "events", "cache")


@pytest.mark.parametrize("pack_output", [False, True])
def test_any_text_is_written_as_python_writes_it(tmp_path, pack_output):
    folder, flow = tmp_path / 'a,"b', WorkflowBuilder(name="test")
    flow.add("true", name="=swept-{n}", sweep={"n": "-2..2", "name": ["x"]})
    flow.add("true", sweep={"text": TEXTS})
    for text in TEXTS:
        flow.add(f"{text} x")
    desk = Desk(folder, flow, max_nodes=1, pack_output=pack_output)
    desk.clock.time += 1.8e9
    desk.take_over()
    finish(desk, seconds=1e-5, cpu_seconds=12.0, stdout_bytes=3, max_rss_bytes=1 << 40)
    assert all(cached_parts(folder))
    csv = ("results", "--format", "csv")
    whole, *_ = check_same(folder, csv, (*csv, "--params"), (*csv, "--where", "id % 3 = 1"))
    assert b"\n'=swept--2," in whole and b",'=1+1 x," in whole


@pytest.mark.parametrize("seed", [3, 5])
def test_a_workflow_in_any_state_with_a_cache_that_is_behind(seed, tmp_path):
    chance = random.Random(seed)
    desk = Desk(tmp_path, random_flow(chance), OFTEN, jobs_per_node=8)
    desk.grant()
    play(desk, chance, 60)
    run(tmp_path, "events", "cache")
    play(desk, chance, 4)
    assert any(cached_parts(tmp_path)) and UsageTotals(read(tmp_path)).is_from_cache
    assert list(tally_differences(read(tmp_path))) == []
    listed = ReportData(read(tmp_path), sacct_timeout_s=0).job_rows()
    csv = ("results", "--format", "csv")
    check_same(tmp_path, csv, (*csv, "--all-attempts"), ("stats",), ("report", "-"))
    plain = ReportData(read(tmp_path), sacct_timeout_s=0).job_rows()
    assert listed == [pytest.approx(row, abs=1e-5) for row in plain]


@pytest.fixture
def ended(tmp_path):
    finish(Desk(tmp_path, many(40), OFTEN, max_nodes=1))
    return tmp_path


def test_a_file_that_goes_while_results_are_listed_costs_no_row(ended, monkeypatch):
    whole, prepare = run(ended, "results", "--format", "csv"), results_csv._prepare

    def prepare_and_remove(view):
        prepare(view)
        next(ended.glob("events/query-cache/00001-*.attempts.*")).unlink()

    monkeypatch.setattr(results_csv, "_prepare", prepare_and_remove)
    assert run(ended, "results", "--format", "csv") == whole


def test_damaged_tallies_are_passed_over_and_wrong_ones_fail_verify(ended):
    view, stats = read(ended), run(ended, "stats")
    stored = read_tallies(view)
    Path(stored.path).write_bytes(Path(stored.path).read_bytes().replace(b"succeeded", b"succeedex"))
    assert read_tallies(view) is None and run(ended, "stats") == stats
    stored.tallies.picker.count += 1
    write_tallies(view, stored.tallies)
    done = CliRunner().invoke(walkaway, ["replay", "--verify", "-o", str(ended)])
    assert done.exit_code == 1 and ".tallies differs from the events" in done.stdout


def test_replay_believes_neither_a_wrong_snapshot_nor_a_damaged_pack(ended, monkeypatch):
    monkeypatch.setattr(replay, "PYTHON_LINES_MAX", 0)
    assert replay._events_give_same_counts(read(ended))
    read_snapshot = reader.read_snapshot

    def wrong_snapshot(*arguments):
        state = read_snapshot(*arguments)
        state.counts[SUCCEEDED] -= 1
        state.counts[FAILED] += 1
        return state

    monkeypatch.setattr(reader, "read_snapshot", wrong_snapshot)
    assert read(ended).state.counts[SUCCEEDED] == 39
    assert replay.replayed(ended).state.counts[SUCCEEDED] == 40
    min(ended.glob("events/packs/*.parquet")).write_bytes(b"")
    with pytest.raises(DamageError, match="cut short"):
        replay.replayed(ended)
