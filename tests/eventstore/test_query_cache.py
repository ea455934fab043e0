"""The query cache changes no answer, whatever happens to the workflow or to its files."""

import random
from pathlib import Path

import pytest

from tests.desk import Desk, many
from tests.eventstore.test_folds import play, random_desk
from walkaway.api.archive.create import archive_workflow
from walkaway.eventstore.fold import blocks
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.clock import Task
from walkaway.eventstore.log.store import open_store
from walkaway.eventstore.packs.packs import read_snapshot
from walkaway.eventstore.sql.cache_writer import cache_differences, fill_cache
from walkaway.eventstore.sql.views import ALL_JOBS, Tables
from walkaway.submitter.effects import hooks
from walkaway.submitter.effects.packer import PackSizes
from walkaway.workflow.model.jobs import Resize


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_JOBS", 16)


def look(desk):
    history = History(desk.store, keep=True)
    history.include_tails()
    return history


def check_answers(desk):
    """Returns how many files of the cache were used."""
    tables = Tables(look(desk))
    for view in ("jobs", "attempts", "_job_names"):
        folded = tables.folded(view, ALL_JOBS)
        assert tables.rows(f"describe {view}") == tables.rows(f"describe {folded}")
        assert tables.rows(f"from {view} order by all") == tables.rows(f"from {folded} order by all")
    columns = "job, attempt, runner, folder, started, ended, outcome, stdout_bytes"
    assert tables.rows(f"select {columns} from _attempts order by all") == tables.rows(
        f"select {columns} from {tables.folded('_attempts', ALL_JOBS)} order by all"
    )
    return len(tables.cache.usable("jobs"))


def finished(folder, sizes=None):
    desk = Desk(folder, many(40), sizes, max_nodes=1)
    runner = desk.grant()
    while desk.state.unfinished:
        runner.run(*runner.record.held)
        desk.step()
    runner.leave("finished")
    desk.step(8)
    assert desk.state.finished
    return desk


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_answers_are_the_same_with_a_cache_that_is_partly_outdated(seed, tmp_path):
    chance = random.Random(seed)
    desk, used = random_desk(tmp_path, chance), 0
    for _ in range(3):
        play(desk, chance, 20)
        fill_cache(look(desk))
        play(desk, chance, 3)
        used += check_answers(desk)
    assert used


def test_a_change_that_leaves_every_state_as_it_was_outdates_its_block_alone(tmp_path):
    desk = Desk(tmp_path, many(40))
    desk.request(ev.CancelRequested, ((0, 20),))
    assert fill_cache(look(desk)) == 6
    states = bytes(desk.state.job_states)
    desk.request(ev.ResubmitRequested, ((3, 4),), Resize(gpus=1, gpu_share=0.5))
    desk.request(ev.CancelRequested, ((3, 4),))
    assert desk.state.job_states == states
    assert check_answers(desk) == 2
    assert fill_cache(look(desk)) == 2
    assert len(list(Path(desk.store.layout.query_cache).iterdir())) == 6
    assert Tables(look(desk)).rows("select gpu_share from jobs where id = 3") == [{"gpu_share": 0.5}]


def test_damaged_files_are_passed_over_and_written_again(tmp_path):
    desk = finished(tmp_path)
    fill_cache(look(desk))
    first, second, _ = sorted(Path(desk.store.layout.query_cache).glob("*.jobs.*"))
    first.write_bytes(first.read_bytes()[:100])
    second.unlink()
    assert check_answers(desk) == 1
    assert fill_cache(look(desk)) == 2
    assert check_answers(desk) == 3


def test_verify_finds_a_whole_file_with_the_wrong_rows(tmp_path):
    desk = finished(tmp_path)
    fill_cache(look(desk))
    assert list(cache_differences(look(desk))) == []
    cache = Tables(look(desk)).cache
    cache.put(
        cache.wanted("jobs")[0], Path(desk.store.layout.query_cache, cache.usable("jobs")[1]).read_bytes()
    )
    (problem,) = cache_differences(look(desk))
    assert "00000-" in problem and "differs from the events" in problem


def test_it_stands_in_for_a_snapshot_that_is_lost(tmp_path):
    desk = finished(tmp_path, PackSizes(commits=3, commits_per_runner=0))
    packed = desk.state.packed
    state = read_snapshot(desk.store, packed)
    Path(desk.store.layout.packs, packed.snapshot.name).unlink()
    assert read_snapshot(desk.store, packed) is None
    fill_cache(look(desk))
    assert read_snapshot(desk.store, packed) == state


def test_an_archive_answers_from_its_packs_and_its_cache(tmp_path):
    desk = finished(tmp_path / "run", PackSizes(commits=3, commits_per_runner=0))
    fill_cache(look(desk))
    expected, file = Tables(look(desk)).rows("from attempts order by all"), str(tmp_path / "run.tar.gz")
    assert archive_workflow(desk.store.layout.root, file, delete=True).kept == []
    desk.store = open_store(file)
    assert look(desk).packed
    assert check_answers(desk) == 3
    assert Tables(look(desk)).rows("from attempts order by all") == expected


@pytest.mark.parametrize(("least", "runs"), [(40, 1), (41, 0)])
def test_the_submitter_fills_it_before_a_large_workflow_finishes(least, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "CACHED_JOBS_MIN", least)
    monkeypatch.setattr(hooks, "PROGRESS_GAP_MIN_S", 1e6)
    assert [name for name, _ in finished(tmp_path).host.hooks].count("cache") == runs


def test_a_cancel_of_the_workflow_does_not_wait_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "CACHED_JOBS_MIN", 0)
    monkeypatch.setattr(hooks, "PROGRESS_GAP_MIN_S", 1e6)
    desk = Desk(tmp_path, many(4), max_nodes=1)
    runner = desk.grant()
    desk.request(ev.CancelRequested, None)
    runner.leave("finished")
    desk.step(8)
    assert desk.state.finished == "canceled" and ("cache", None) not in desk.host.hooks


def test_jobs_that_end_while_it_is_being_filled_are_in_it_before_the_workflow_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "CACHED_JOBS_MIN", 0)
    monkeypatch.setattr(hooks, "PROGRESS_GAP_MIN_S", 1e6)
    desk = Desk(tmp_path, many(4), max_nodes=1)
    desk.submitter._hooks._caching = slow = Task(lambda: None)
    runner = desk.grant()
    runner.run(*runner.record.held)
    desk.step()
    runner.leave("finished")
    desk.step(8)
    assert desk.state.closing and not desk.state.finished
    slow.run()
    desk.step(8)
    assert desk.state.finished and ("cache", None) in desk.host.hooks
