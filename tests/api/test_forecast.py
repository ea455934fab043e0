import pytest
from msgspec import structs

from tests.desk import Desk, many
from walkaway.api.forecast import budget_warnings, forecast_of
from walkaway.reports.allocations import allocation_rows
from walkaway.reports.queue_time import with_queue_waits
from walkaway.reports.why.ready import why_ready
from walkaway.reports.workflow_view import WorkflowView
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Group, Limits, Settings

JOBS = {Needs(cpus=2, estimate_s=1200.0): 1000}


def settings(wait_s=None, **limits):
    group = Group(walltime_s=4 * 3600.0, cpus_per_node=4, expected_wait_s=wait_s)
    return Settings("test", "/", "slurm", {"default": group}, Limits(**limits))


def test_the_forecast_counts_the_jobs_that_share_a_node_and_names_those_it_leaves_out():
    forecast = forecast_of(settings(), JOBS | {Needs(): 7})
    assert forecast == pytest.approx((500 / 3, 30_000, 0, 7))


def test_the_queue_is_waited_through_once_or_for_each_generation():
    assert forecast_of(settings(3600.0), JOBS).queue_s == 3600
    assert forecast_of(settings(3600.0, queue_ahead=0), JOBS).queue_s == 3 * 3600


def test_a_budget_that_cannot_cover_the_work_is_warned_of():
    assert "need 166.7 node-hours" in budget_warnings(settings(max_node_hours=100), JOBS)[0]
    assert budget_warnings(settings(max_node_hours=200), JOBS) == []


def test_while_all_pends_the_time_left_and_why_have_the_wait(tmp_path, monkeypatch):
    monkeypatch.setattr("walkaway.reports.allocations.has_live_holder", lambda state: True)
    desk = Desk(tmp_path, many(8, estimate="10m"), cpus_per_node=4, max_nodes=1)
    slurm_id = desk.pending()[0].scheduler_id
    desk.queue.rows[slurm_id] = structs.replace(desk.queue.rows[slurm_id], starts_in_s=7200)
    desk.step(2)
    view, now = WorkflowView(desk.history()), desk.clock.time
    live = allocation_rows(view, now, ended=False)
    assert with_queue_waits(view, live, None, now) == pytest.approx(7200 + 1200, abs=5)
    assert "Slurm expects the first start in 1:59:5" in why_ready(view, 0, live, now).text
