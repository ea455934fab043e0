"""A reason that means "never starts" is believed only once it has lasted."""

import types

import pytest

from tests.desk import Desk, many
from walkaway.reports import liveness
from walkaway.schedulers.never_starts import LASTING_S


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path, many(4))
    desk.queue.set("101", "pending", "PENDING", reason="Dependency")
    return desk


def pend(desk, reason):
    desk.queue.set("100", "pending", "PENDING", reason=reason, never_starts=reason != "Priority")


def step_for(desk, seconds):
    end = desk.clock.time + seconds
    while desk.clock.time < end:
        desk.step()


def test_a_reason_that_passes_or_changes_cancels_nothing(desk):
    for reason in ("InvalidAccount", "Priority", "InvalidAccount", "InvalidQOS"):
        pend(desk, reason)
        step_for(desk, LASTING_S - 10)
    assert (desk.state.paused, len(desk.pending())) == (None, 1)
    step_for(desk, 20)
    assert desk.state.paused.cause == "never_starts"
    assert desk.queue.rows["100"].state == "CANCELLED"


def test_a_command_stays_for_the_verdict_and_says_why(desk, caplog):
    pend(desk, "PartitionTimeLimit")
    began = desk.clock.time
    desk.visit()
    assert desk.state.paused.cause == "never_starts"
    assert desk.clock.time - began >= LASTING_S
    assert caplog.text.count("100 is pending with the reason PartitionTimeLimit") == 1


@pytest.mark.parametrize("may_write", [True, False])
def test_status_waits_for_the_reason_to_last(desk, monkeypatch, may_write):
    def refuse(*_):
        raise PermissionError

    desk.visit()
    monkeypatch.setattr(liveness, "scheduler_for", lambda *_: desk.queue)
    monkeypatch.setattr(liveness, "time", types.SimpleNamespace(time=desk.clock.now))
    if not may_write:
        monkeypatch.setattr(liveness, "replace_file", refuse)

    def status_after(seconds, reason):
        desk.clock.sleep(seconds)
        pend(desk, reason)
        return liveness.workflow_status(desk.history())

    assert status_after(3600, "InvalidAccount") == "running"
    assert status_after(30, "Priority") == "running"
    assert status_after(LASTING_S, "InvalidAccount") == "running"
    assert status_after(LASTING_S - 5, "InvalidAccount") == "running"
    assert status_after(10, "InvalidAccount") == "stalled"
