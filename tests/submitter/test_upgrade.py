"""A workflow that begins to use a feature while runners and allocations of an older release are alive."""

import pytest

from tests.desk import Desk, many
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.errors import TooOldError
from walkaway.eventstore.format.versions import FEATURES
from walkaway.eventstore.log.store import Store
from walkaway.submitter.from_command import append_request
from walkaway.submitter.lease import takeover_reason
from walkaway.submitter.loop import SubmitterLocation


@pytest.fixture
def desk(tmp_path):
    """A 1.0 fleet of one runner and its standby, and a request from a newer release."""
    desk = Desk(tmp_path, many(8), features=(), max_nodes=1)
    desk.grant(rounds=3).start("j1")
    desk.step()
    desk.store = Store(str(tmp_path), desk.store.disk, desk.clock)
    append_request(desk.store, desk.host, ev.SetRequested("new", {}), ["relocation"])
    return desk


def test_the_old_submitter_stops_and_its_lease_is_over(desk):
    with pytest.raises(TooOldError):
        desk.step()
    assert takeover_reason(desk.history().state, desk.host, desk.clock.time) == "its holder is too old"


def test_the_old_runner_finishes_its_job_and_the_standby_is_replaced_without_blame(desk):
    runner, old_standby = desk.runners[0], desk.pending(standby=True)[0].scheduler_id
    desk.take_over()
    desk.step(6)
    assert "too old" in runner.record.dismissed.detail and not desk.all(ev.Stopped)
    assert desk.queue.rows[old_standby].state == "CANCELLED"
    assert [each.intent.features for each in desk.pending(standby=True)] == [FEATURES]
    runner.give_back("j2", "j3", "j4")
    runner.run("j1")
    runner.leave("sent_home")
    desk.step(6)
    assert desk.state_of("j1") == "succeeded" and desk.grant(rounds=3).jobs
    assert not (desk.state.wasted_in_a_row or desk.state.avoided_hosts())


def test_nodes_that_only_ever_start_an_old_release_pause_the_workflow(desk):
    desk.take_over()
    desk.step(6)
    desk.runners[0].die("PREEMPTED")
    for _ in range(3):
        desk.step(10)
        desk.grant(features=(), rounds=2).leave("sent_home")
    desk.step(10)
    assert desk.state.paused.cause == "no_progress" and "too old" in desk.state.paused.detail
    assert not desk.state.avoided_hosts()


def test_a_lease_ends_when_its_holders_job_is_started_again_under_the_same_id(tmp_path):
    desk = Desk(tmp_path, many(1))
    runner = desk.grant()
    desk.take_over(SubmitterLocation(runner.id, runner.scheduler_id))
    desk.clock.sleep(20)

    def reason(elapsed_s):
        desk.queue.set(runner.scheduler_id, "running", "RUNNING", elapsed_s=elapsed_s)
        return takeover_reason(desk.history().state, desk.host, desk.clock.time, scheduler=desk.queue)

    assert (reason(30), reason(5)) == (None, "allocation was requeued")
