import pytest

import walkaway
from tests.desk import Desk, flow_of, many
from walkaway.common.errors import InputError
from walkaway.eventstore.format import events as ev
from walkaway.workflow.read.builder import WorkflowBuilder

DB = {"uses": {"db": 1}}


def test_a_pool_holds_across_nodes_and_a_takeover(tmp_path):
    desk = Desk(tmp_path, many(9, cpus=2, estimate="10m", **DB), pool="db=3")
    first, second = desk.grant(rounds=3), desk.grant(rounds=3)
    assert (first.jobs, second.jobs) == (["j1", "j2"], ["j3"])
    desk.take_over()
    desk.step(3)
    assert (first.jobs, second.jobs) == (["j1", "j2"], ["j3"])
    second.run("j3", seconds=600)
    desk.step()
    assert (first.jobs, second.jobs) == (["j1", "j2"], ["j4"])


def test_a_dead_runners_share_is_free_once_it_is_released_and_not_before(tmp_path):
    desk = Desk(tmp_path, many(3, **DB), pool="db=1")
    holder, other = desk.grant(), desk.join_worker()
    holder.start("j1")
    holder.alive = False
    desk.step(200)
    assert other.jobs == []
    holder.die()
    desk.step(90)
    assert [each.lost for each in desk.all(ev.Released)] == [desk.jobs("j1")]
    assert other.jobs == ["j1"]


def test_small_claims_do_not_starve_a_big_one_and_hold_up_no_other_job(tmp_path):
    flow = flow_of(a=DB, b=DB, big={"uses": {"db": 2}}, c=DB, free={}, also_free={})
    desk = Desk(tmp_path, flow, pool="db=2")
    runner = desk.grant()
    assert runner.jobs == ["a", "b", "free", "also_free"]
    runner.run("a", "free", "also_free", seconds=600)
    desk.step()
    assert runner.jobs == ["b"]
    runner.run("b", seconds=600)
    desk.step()
    assert runner.jobs == ["big"]


def test_nodes_are_ordered_only_for_the_jobs_that_may_run(tmp_path):
    desk = Desk(tmp_path, many(1000, estimate="10m"), max_running=6, cpus_per_node=4, queue_ahead=0)
    assert len(desk.pending()) == 2
    runners = [desk.grant(rounds=3), desk.grant(rounds=3)]
    desk.step(120)
    assert [len(runner.jobs) for runner in runners] == [4, 2]
    assert desk.pending() == []


def test_max_running_limits_one_sweep_and_no_other(tmp_path):
    flow = WorkflowBuilder()
    flow.add("true", name="slow-{n}", sweep={"n": "1..5"}, max_running=1)
    flow.add("true", name="free-{n}", sweep={"n": "1..5"})
    assert Desk(tmp_path, flow).grant().jobs == ["slow-1", "free-1", "free-2", "free-3"]


def test_a_pool_that_has_become_too_small_pauses_the_workflow_until_it_is_mended(tmp_path):
    desk = Desk(tmp_path, flow_of(a={"uses": {"db": 2}}), pool=["db=2", "other=1"])
    desk.request(ev.SetRequested, {}, {"pools": {"db": 1}})
    assert "walkaway set --pool db=2" in desk.state.paused.detail
    desk.request(ev.SetRequested, {}, {"pools": {"db": 2}}, rounds=8)
    assert desk.state.settings.limits.pools == {"db": 2, "other": 1}
    assert desk.grant().jobs == ["a"]


@pytest.mark.parametrize(
    ("uses", "message"), [({"bd": 1}, "no such pool"), ({"db": 3}, "has only 2"), ({"db": 0}, "uses.db")]
)
def test_a_claim_that_can_never_be_met_is_refused(tmp_path, uses, message):
    flow = walkaway.Workflow(pools={"db": 2})
    flow.add("true", uses=uses)
    with pytest.raises(InputError, match=message):
        flow.submit(tmp_path / "out", local=True)


def test_real_jobs_never_overlap_in_a_pool_of_one(tmp_path):
    flow = walkaway.Workflow(pools={"db": 1})
    flow.add("mkdir lock && sleep 0.02 && rmdir lock # {n}", sweep={"n": "1..12"}, uses="db", cwd=tmp_path)
    assert flow.submit(tmp_path / "out", local=True, slots=4).wait() == "succeeded"
