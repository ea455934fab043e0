import errno

import pytest

from tests.desk import Desk, many
from tests.runner.fakes import FakeSubmitter
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import runner_decoder
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.stream import Stream
from walkaway.runner.core.sync_timer import SyncTimer
from walkaway.workflow.model.settings import Timing

STARTED = ev.Started(0, 1, 1.0)


class Syncing:
    def __init__(self, store):
        self.store, self.submitter = store, FakeSubmitter()
        self.timer = SyncTimer(store, "0-r", read_head(store), Timing())
        self.stream = Stream(store, "0-r")

    def after(self, seconds):
        """The events of each commit that is written when so much time has passed."""
        self.store.clock.sleep(seconds)
        self.timer.sync_if_due(self.store.clock.time, None, self.submitter, False)
        self.timer.collect()
        return [runner_decoder.decode_lines(commit.body) for commit in self.stream.drain(sure=True)]


@pytest.fixture
def syncing(tmp_path):
    syncing = Syncing(Desk(tmp_path, many(1)).store)
    assert syncing.after(0) == [[]]
    return syncing


def test_an_idle_runner_writes_twice_in_a_lease(syncing):
    assert (syncing.after(29), syncing.after(1)) == ([], [[]])


def test_ordinary_events_wait_for_a_batch(syncing):
    syncing.timer.add(STARTED)
    assert (syncing.after(1), syncing.after(1), syncing.submitter.wakes) == ([], [[STARTED]], 0)


def test_an_urgent_event_goes_at_once_to_a_submitter_beside_it(syncing):
    syncing.timer.add(STARTED, urgent=True)
    assert syncing.after(0) == []
    syncing.submitter.alive = True
    assert (syncing.after(0), syncing.submitter.wakes) == ([[STARTED]], 1)


def test_a_job_is_announced_only_once_its_start_is_written(syncing, monkeypatch, caplog):
    def fail(*_):
        raise OSError(errno.EIO, "broken")

    timer, clock = syncing.timer, syncing.store.clock
    timer.add(STARTED)
    timer.announce(0, durable=True)
    with monkeypatch.context() as patch:
        patch.setattr(syncing.store.disk, "link", fail)
        assert (syncing.after(0), syncing.after(1), timer.announced()) == ([], [], [])
        assert not timer.is_healthy(clock.time)
    assert (syncing.after(1), timer.announced(), timer.is_healthy(clock.time)) == ([[STARTED]], [0], True)
    assert caplog.messages == [
        "writing failed: [Errno 5] broken; it will be tried again",
        "the filesystem answers again",
    ]
