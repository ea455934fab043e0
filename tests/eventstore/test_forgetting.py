"""The state stays small however long a workflow lives, and reports still have the whole past."""

import pytest

from tests.desk import Desk, many
from walkaway.common.errors import WalkawayError
from walkaway.eventstore.fold import forgetting
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.history.reader import History
from walkaway.reports.allocations import allocation_rows
from walkaway.reports.verify import verify
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter import from_command
from walkaway.submitter.effects.packer import PackSizes


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """Eight allocations have come and gone, each with a job and a request."""
    monkeypatch.setattr(forgetting, "ANSWERS_KEPT", 3)
    monkeypatch.setattr(from_command, "ANSWERS_KEPT", 3)
    monkeypatch.setattr(forgetting, "ENDED_ALLOCATIONS_KEPT", 2)
    monkeypatch.setattr(forgetting, "COMMITS_PER_RUNNER_PAGE", 9)  # The scripted runners are all on page 0.
    desk = Desk(tmp_path, many(100), PackSizes(commits=8, commits_per_runner=0), max_nodes=1)
    for _ in range(8):
        runner = desk.grant()
        runner.run(runner.jobs[0])
        runner.leave("walltime")
        desk.request(ev.SetRequested, rounds=6)
    assert len(desk.state.released_runners) == 8
    while desk.state.first_page == 0 or len(desk.state.freed) > 1:
        desk.request(ev.SetRequested)
    return desk


def test_old_answers_allocations_and_runners_are_forgotten(desk):
    state = desk.state
    assert len(state.request_errors) < 8
    assert len(state.ended_allocations) == len(state.ended_by_id) == 2
    assert state.released_runners == {}
    assert list(state.freed) == ["control"]


def test_reports_and_verify_still_see_everything(desk):
    history = History(desk.store, keep=True)
    history.include_tails()
    rows = allocation_rows(WorkflowView(history), desk.clock.now())
    assert [row.number for row in rows] == [each.number for each in desk.all(ev.AllocationIntended)]
    assert sum(row.end_state == "COMPLETED" for row in rows) == 8
    assert [check for check in verify(desk.store) if not check.passed] == []


def test_a_request_that_saw_a_forgotten_runner_is_applied(desk):
    from_command.append_request(desk.store, desk.host, ev.SetRequested("late", {desk.runners[0].id: 2}))
    assert ev.Acknowledged("late") in desk.step(2)


def test_a_command_whose_answer_is_forgotten_says_so(desk):
    with pytest.raises(WalkawayError, match="no longer kept"):
        from_command.wait_until_applied(desk.history, desk.host, desk.queue, "submit", None)
