"""A wait that is not woken lasts an hour, so a missed wake-up shows as a timeout."""

import errno
import os
import threading

import pytest
from watchdog.observers.inotify import InotifyObserver

from tests.desk import UnsyncedDisk
from tests.runner.real_node import until
from walkaway.eventstore.format.layout import COMMITS_PER_FOLDER, CONTROL
from walkaway.eventstore.log import wake
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream

HOUR_S = 3600.0


class CountingClock(SystemClock):
    def __init__(self):
        super().__init__()
        self.waits, self.wakes = [], 0

    def wake(self):
        self.wakes += 1
        super().wake()

    def wait_for_wakeup(self, seconds):
        self.waits.append(seconds)
        super().wait_for_wakeup(seconds)


@pytest.fixture
def control(tmp_path):
    (tmp_path / "events").mkdir()
    stream = Stream(Store(str(tmp_path), UnsyncedDisk(), CountingClock()), CONTROL)
    commit(stream)
    return stream


@pytest.fixture
def watch(control):
    watch = wake.CommitWatch(control.store.layout, control.store.clock)
    yield watch
    watch.close()


def commit(stream):
    stream.append(stream.draft([], "test", 0.0))


def test_each_commit_ends_a_wait_also_in_a_new_folder(control, watch):
    while control.position < COMMITS_PER_FOLDER - 3:
        commit(control)
    reader = Stream(control.store, CONTROL, control.position, control.last_id)
    watch.wait(reader.position, HOUR_S)  # It returns once it watches.
    for _ in range(6):
        writer = threading.Timer(0.02, commit, [control])
        writer.start()
        while not reader.poll(sure=True):
            watch.wait(reader.position, HOUR_S)
        writer.join()
    assert reader.position == COMMITS_PER_FOLDER + 3


def test_a_writers_own_commits_do_not_wake_it(control, watch):
    clock = control.store.clock
    watch.wait(control.position, HOUR_S)
    commit(control)
    until(lambda: watch._newest_commit == control.position)
    watch.wait(control.position, 0.01)
    assert (clock.waits[-1], clock.wakes) == (0.01, 0)


def test_a_commit_that_stays_unread_ends_only_one_wait(control, watch):
    clock = control.store.clock
    watch.wait(1, HOUR_S)
    commit(control)
    until(lambda: watch._newest_commit == 2)
    watch.wait(1, HOUR_S)
    watch.wait(1, 0.01)
    assert clock.waits[-1] == 0.01


def test_a_busy_process_starts_no_watch(control, watch, monkeypatch):
    monkeypatch.setattr(wake, "START_AFTER_S", HOUR_S / 2)
    control.store.clock.wake()
    watch.wait(1, HOUR_S)
    assert watch._observer is None


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EMFILE, errno.ENOSYS])
def test_without_inotify_it_tries_once_and_then_waits_in_full(control, watch, monkeypatch, number):
    def refuse(*_, **__):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(InotifyObserver, "schedule", refuse)
    watch.wait(1, HOUR_S)
    watch.wait(1, 0.06)
    assert control.store.clock.waits == [wake.START_AFTER_S, 0.06]
