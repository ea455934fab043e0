import pytest

from tests.desk import StillClock
from tests.runner.fakes import FakeSubmitter
from walkaway.eventstore.format.commit import Commit, Header, Note
from walkaway.runner.core.lease_watch import LeaseWatch
from walkaway.runner.core.store_sync import SyncResult
from walkaway.workflow.model.settings import Timing

HELD = Note(hold_s=60.0)


def header(note, epoch=1):
    return Header("id", "", "test", 0.0, 0, note, epoch)


class Watching:
    def __init__(self, note, probe=False):
        self.clock, self.submitter = StillClock(), FakeSubmitter()
        head = Commit("control", 7, header(note), b"")
        self.watch = LeaseWatch(self.submitter, self.clock, Timing(), head, probe=probe)

    def poll(self, seconds, headers=(), read=True, listed=True):
        """Poll once a second. Returns the starts of a submitter so far."""
        for _ in range(seconds):
            self.clock.sleep(1)
            self.watch.read(
                SyncResult(self.clock.time, read=read, listed_folder=listed, headers=list(headers))
            )
            self.watch.start_submitter_if_due(self.clock.time, None)
        return self.submitter.starts


@pytest.mark.parametrize(
    ("note", "probe", "starts"),
    [(Note(), False, [None]), (HELD, False, []), (HELD, True, [None]), (Note(closed=True), True, [])],
)
def test_a_submitter_starts_at_once_for_a_free_lease_or_a_standby(note, probe, starts):
    assert Watching(note, probe).poll(1) == starts


@pytest.mark.parametrize(("epoch", "starts"), [(1, []), (0, [7])])
def test_only_a_holders_commit_renews_the_lease(epoch, starts):
    watching = Watching(HELD)
    assert watching.poll(59) == []
    watching.poll(1, [(8, header(HELD, epoch))])
    assert watching.poll(1) == starts


@pytest.mark.parametrize("doubt", [{"read": False}, {"listed": False}])
def test_a_lease_expires_only_on_a_listing_that_worked(doubt):
    watching = Watching(HELD)
    assert watching.poll(100, **doubt) == []
    assert watching.watch.needs_listing(watching.clock.time)
    assert watching.poll(1) == [7]


def test_a_submitter_that_never_commits_is_killed_and_the_next_gets_twice_as_long():
    watching = Watching(Note())
    watching.poll(1)
    watching.submitter.alive = True
    kills = []
    for seconds in (75, 1, 74, 1):
        watching.poll(seconds)
        kills.append(watching.submitter.kills)
    assert kills == [0, 1, 1, 2]
