import errno
import os

import pytest

from tests.desk import UnsyncedDisk, make_store
from walkaway.common.errors import DamageError
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.format.layout import COMMITS_PER_FOLDER
from walkaway.eventstore.log.stream import Stream


@pytest.fixture
def store(tmp_path):
    return make_store(tmp_path)


def offer(stream, writer="w"):
    event = ev.Resumed() if stream.name == "control" else ev.Leaving()
    return stream.append(stream.draft([event], writer, 0.0))


class CachingDisk(UnsyncedDisk):
    """A name that was missed stays missing until its folder is listed."""

    def __init__(self):
        self.misses = set()

    def read(self, path):
        if path in self.misses or not os.path.exists(path):
            self.misses.add(path)
            raise FileNotFoundError(errno.ENOENT, "cached", path)
        return super().read(path)

    def list(self, folder):
        self.misses = {path for path in self.misses if os.path.dirname(path) != folder}
        return super().list(folder)


def test_of_two_writers_one_wins_and_the_other_reads_the_winner(store):
    first, second = Stream(store, "control"), Stream(store, "control")
    late = second.draft([ev.Resumed()], "second", 0.0)
    offer(first, "first")
    assert second.append(late).header.writer == "first"
    assert offer(second, "second").number == 2
    assert sorted(os.listdir(os.path.dirname(first.path(1)))) == ["000000001.jsonl", "000000002.jsonl"]


def test_a_link_that_succeeds_and_reports_failure_is_a_win(store, monkeypatch):
    def link(source, target):
        os.link(source, target)
        raise OSError(errno.EIO, "the reply was lost")

    monkeypatch.setattr(store.disk, "link", link)
    stream = Stream(store, "control")
    draft = stream.draft([ev.Resumed()], "w", 0.0)
    assert stream.append(draft) is draft
    assert stream.position == 1


def test_a_link_that_really_failed_is_offered_again(store, monkeypatch):
    stream = Stream(store, "control")
    draft = stream.draft([ev.Resumed()], "w", 0.0)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="quota"):
        patch.setattr(store.disk, "link", lambda *_: (_ for _ in ()).throw(OSError(errno.EDQUOT, "quota")))
        stream.append(draft)
    assert stream.append(draft) is draft


def test_a_cached_miss_hides_a_commit_for_a_few_polls_and_only_once(store, tmp_path):
    writer, other = Stream(store, "control"), make_store(tmp_path)
    other.disk = CachingDisk()
    reader = Stream(other, "control")
    assert reader.poll() is None
    offer(writer)
    assert [commit and commit.number for commit in (reader.poll(), reader.poll())] == [None, 1]
    assert reader.poll() is None
    offer(writer)
    assert reader.poll().number == 2


def test_a_stalled_writer_cannot_win_a_packed_number(store):
    writer, stalled = Stream(store, "control"), Stream(store, "control")
    late = stalled.draft([ev.Resumed()], "stalled", 0.0)
    for _ in range(COMMITS_PER_FOLDER + 5):
        offer(writer)
    for _ in range(2):  # A successor may bury the same commits again.
        writer.replace_with_tombstones(1, COMMITS_PER_FOLDER + 2)
    with pytest.raises(PackedAwayError):
        stalled.append(late)
    folder = os.path.dirname(writer.path(1))
    assert len({os.stat(f"{folder}/{name}").st_ino for name in os.listdir(folder)}) == 1
    assert len(os.listdir(folder)) == COMMITS_PER_FOLDER
    assert writer.read(COMMITS_PER_FOLDER + 3).number == COMMITS_PER_FOLDER + 3


def test_a_gap_is_damage_and_not_the_end(store):
    writer = Stream(store, "control")
    for _ in range(3):
        offer(writer)
    os.unlink(writer.path(2))
    with pytest.raises(DamageError, match=r"000000002\.jsonl is missing"):
        Stream(store, "control").drain(sure=True)


def test_a_commit_from_another_history_is_damage(store, tmp_path):
    ours, theirs = Stream(store, "control"), Stream(make_store(tmp_path / "other"), "control")
    for stream in (ours, theirs, ours, theirs):
        offer(stream)
    os.replace(theirs.path(2), ours.path(2))
    with pytest.raises(DamageError, match="another history"):
        Stream(store, "control").drain()


def test_a_deleted_output_folder_does_not_grow_back(store, tmp_path):
    os.rmdir(tmp_path / "events")
    with pytest.raises(DamageError, match="deleted or moved"):
        offer(Stream(store, "0-abc"))
    assert not (tmp_path / "events").exists()


class LaggingDisk(UnsyncedDisk):
    """As on BeeGFS: a listing shows the file, and a cached miss hides it all the same for a while."""

    misses_left = 0

    def read(self, path):
        self.misses_left -= 1
        if self.misses_left >= 0:
            raise FileNotFoundError(errno.ENOENT, "cached", path)
        return super().read(path)


def test_a_file_that_is_listed_and_not_yet_visible_is_waited_for(store):
    written = offer(Stream(store, "control"))
    store.disk = LaggingDisk()
    store.disk.misses_left = 5
    assert Stream(store, "control").poll(sure=True) == written


def test_a_folder_that_is_listed_and_not_yet_visible_is_waited_for(store):
    writer = Stream(store, "0-abc")
    first, second = offer(writer), offer(writer)

    class HidingDisk(LaggingDisk):
        def list(self, folder):
            return [] if self.misses_left >= 0 and "0-abc" in folder else super().list(folder)

    store.disk = HidingDisk()
    store.disk.misses_left = 3
    assert Stream(store, "0-abc", 1, first.header.id).poll(sure=True) == second
