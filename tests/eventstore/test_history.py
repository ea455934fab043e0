import os
from pathlib import Path

import pytest

from tests.desk import Desk, many
from walkaway.common.errors import DamageError
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Note
from walkaway.eventstore.format.errors import TooOldError
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.stream import Stream
from walkaway.reports.verify import verify
from walkaway.submitter.effects.packer import PackSizes
from walkaway.submitter.loop import LeaseLostError
from walkaway.wiring.boot import read_created


def worked(folder, sizes=None):
    desk = Desk(folder, many(40), sizes)
    runner = desk.grant()
    for _ in range(15):
        runner.run(runner.jobs[0], seconds=1000)
        desk.step()
    return desk, runner


def load(desk):
    history = History(desk.store)
    history.include_tails()
    return history


HARMS = {
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
    "cut at a line": (
        lambda path: path.write_bytes(path.read_bytes().partition(b"\n")[0] + b"\n"),
        "cut short",
    ),
    "zeroed": (lambda path: path.write_bytes(bytes(path.stat().st_size)), "no header"),
    "emptied": (lambda path: path.write_bytes(b""), "is empty"),
    "missing": (Path.unlink, "is missing"),
    "newer": (
        lambda path: path.write_bytes(path.read_bytes().replace(b'"format":1', b'"format":2')),
        "format 2",
    ),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("where", ["first", "control", "newest", "runner"])
def test_damage_is_reported_by_name(tmp_path, harm, where):
    desk, runner = worked(tmp_path)
    control = desk.submitter.history.control
    control.make_durable()
    numbers = {"first": 1, "control": 3, "newest": control.position}
    path = runner.stream.path(4) if where == "runner" else control.path(numbers[where])
    hurt, words = HARMS[harm]
    hurt(Path(path))
    with pytest.raises(TooOldError if harm == "newer" else DamageError, match=words) as raised:
        load(desk)
    assert path in str(raised.value)
    [check] = verify(desk.store)
    assert not check.passed and path in check.detail


def test_results_past_the_last_cut_are_shown_but_are_not_history(tmp_path):
    desk, runner = worked(tmp_path)
    runner.run(runner.jobs[0])
    assert History(desk.store).state.job_counts()["succeeded"] == 15
    assert load(desk).state.job_counts()["succeeded"] == 16


def test_an_event_that_the_state_does_not_allow_is_never_skipped(tmp_path):
    desk, runner = worked(tmp_path)
    runner.write(ev.Started(0, 2, 0.0))
    with pytest.raises(DamageError, match="starts without being assigned"):
        load(desk)


def test_the_old_holder_is_fenced(tmp_path):
    desk, runner = worked(tmp_path)
    old = desk.submitter
    desk.take_over()
    runner.run(runner.jobs[0])
    with pytest.raises(LeaseLostError):
        old.step()
    assert load(desk).state.lease.acquired.epoch == 2


def test_a_reader_that_slept_through_a_pack_catches_up(tmp_path):
    desk = Desk(tmp_path, many(40), PackSizes(commits=10, commits_per_runner=0))
    reader, runner = History(desk.store), desk.grant()
    for _ in range(20):
        runner.run(runner.jobs[0], seconds=1000)
        desk.step()
    assert desk.state.freed["control"] > reader.state.position
    reader.catch_up()
    assert reader.state.job_states == desk.state.job_states


def test_a_lost_snapshot_costs_only_time_and_a_lost_pack_is_damage(tmp_path):
    desk, _ = worked(tmp_path, PackSizes(commits=10, commits_per_runner=0))
    packed, folder = desk.state.packed, desk.store.layout.packs
    os.unlink(f"{folder}/{packed.snapshot.name}")
    assert load(desk).state.job_states == desk.state.job_states
    os.unlink(f"{folder}/{packed.packs[0].name}")
    with pytest.raises(DamageError, match=packed.packs[0].name):
        load(desk)


@pytest.mark.parametrize("number", [1, 2])
def test_a_purged_file_whose_commit_is_in_a_pack_is_no_damage(tmp_path, number):
    desk, _ = worked(tmp_path, PackSizes(commits=10, commits_per_runner=0))
    before = History(desk.store).state
    os.unlink(Stream(desk.store, "control").path(number))
    assert [check for check in verify(desk.store) if not check.passed] == []
    assert History(desk.store).state == before
    assert read_created(desk.store, Note()).settings == before.settings


def test_a_contender_that_loaded_before_a_pack_does_not_pack_the_same_commits_again(tmp_path):
    desk = Desk(tmp_path, many(80), PackSizes(commits=10, commits_per_runner=0))
    early, runner = History(desk.store, keep=True), desk.grant()
    for turn in range(30):
        runner.run(runner.jobs[0], seconds=1000)
        desk.step()
        if turn <= 10:
            early.catch_up()
        if turn == 10:
            desk.take_over(history=early)
    assert len(desk.state.packed.packs) > 3
    assert [check for check in verify(desk.store) if not check.passed] == []
