import pytest

from tests.desk import GIB, Desk, flow_of, many
from walkaway.eventstore.format import events as ev
from walkaway.workflow.catalog.catalog import Catalog
from walkaway.workflow.read.builder import WorkflowBuilder


def test_jobs_are_packed_by_cpus_memory_and_gpus(tmp_path):
    flow = flow_of(a={"memory": "5G"}, b={"gpus": 2}, c={"cpus": 2}, d={"memory": "5G"}, e={"gpus": 1})
    assert Desk(tmp_path, flow).grant(cpus=8, memory_bytes=8 * GIB, gpus=2).jobs == ["a", "b", "c"]


def test_priority_goes_first(tmp_path):
    assert Desk(tmp_path, flow_of(a={}, b={"priority": 5}, c={})).grant(cpus=2).jobs == ["b", "a"]


def test_small_jobs_do_not_starve_a_big_one(tmp_path):
    flow = flow_of(a={"priority": 2}, b={"priority": 2}, big={"cpus": 4, "priority": 1}, c={}, d={})
    desk = Desk(tmp_path, flow, max_nodes=1)
    runner = desk.grant()
    assert runner.jobs == ["a", "b"]
    runner.run("a", "b", seconds=1000)
    desk.step()
    assert runner.jobs == ["big"]


def test_a_job_starts_only_where_its_estimate_fits(tmp_path):
    desk = Desk(tmp_path, flow_of(first={}, long={"estimate": "50m", "after": ["first"]}), max_nodes=1)
    runner = desk.grant(left_s=3500)
    desk.step(600)
    runner.run("first", seconds=600)
    desk.step(15)
    assert runner.jobs == []
    assert "Job long needs 0:50:00, and it has 0:48:" in runner.record.dismissed.detail


def test_an_estimate_equal_to_the_walltime_runs_on_a_fresh_allocation(tmp_path):
    desk = Desk(tmp_path, flow_of(whole={"estimate": "1h"}))
    assert desk.grant(left_s=3500).jobs == ["whole"]
    assert desk.all(ev.Assigned)[0].fresh_only


def test_the_backlog_follows_the_job_rate(tmp_path):
    held = {}
    for seconds in (0.001, 60, 3000):
        desk = Desk(tmp_path / str(seconds), many(20_000), max_nodes=1, walltime="9h")
        runner = desk.grant(left_s=30_000)
        runner.run(*runner.jobs, seconds=seconds)
        desk.step()
        held[seconds] = len(runner.jobs)
    assert held == {0.001: 12_292, 60: 10, 3000: 4}


def test_a_backlog_is_recalled_for_an_idle_runner_and_freed_only_by_its_return(tmp_path):
    desk = Desk(tmp_path, many(10, estimate="1m"), jobs_per_node=5)
    busy = desk.grant(cpus=2)
    busy.run(*busy.jobs)
    desk.step()
    busy.start(*busy.jobs[:2])
    idle = desk.grant(cpus=8, rounds=3)
    [recall] = desk.all(ev.Recalled)
    assert (len(busy.jobs), len(idle.jobs), recall.jobs) == (5, 3, ((4, 7),))
    busy.give_back(4, 5, 6)
    desk.step()
    assert (len(busy.jobs), len(idle.jobs)) == (2, 6)


def test_a_chain_of_tiny_jobs_is_sent_bound_and_comes_back_blocked(tmp_path):
    tiny = {"estimate": "0.01s", "retries": 1}
    desk = Desk(tmp_path, flow_of(a=tiny, b=tiny | {"after": ["a"]}, c=tiny | {"after": ["b"]}))
    runner = desk.grant()
    assert [event.after for event in desk.all(ev.Assigned)] == [(), ((0, 1),), ((1, 1),)]
    runner.run("a", outcome="failed")
    runner.give_back("b", "c")
    events = desk.step()
    assert ev.Requeued(desk.jobs("b", "c"), "dependency", blocked=True) in events
    assert [event.after for event in desk.all(ev.Assigned)[3:]] == [(), ((0, 2),), ((1, 1),)]


def test_a_failure_cancels_what_needs_success_at_once_and_frees_what_needs_an_end(tmp_path):
    flow = flow_of(
        slow={},
        bad={},
        both={"after": ["slow", "bad"]},
        next={"after": ["both"]},
        anyhow={"after_any": ["next"]},
    )
    desk = Desk(tmp_path, flow)
    runner = desk.grant()
    runner.run("bad", outcome="failed")
    desk.step()
    assert [desk.state_of(name) for name in ("both", "next", "anyhow")] == [
        "canceled",
        "canceled",
        "assigned",
    ]


def test_a_limit_on_materializing_holds_and_starves_no_dependency(tmp_path):
    flow = WorkflowBuilder()
    flow.add("true", name="post", after=["sim-*"])
    flow.sweep("cases", n="1..20")
    flow.add("true", name="sim-{n}", sweep="cases", after=["prep-{n}", "last"])
    flow.add("true", name="prep-{n}", sweep="cases")
    flow.add("true", name="last")
    desk = Desk(tmp_path, flow, max_materialize=3)
    runner = desk.grant()
    for _ in range(60):
        counts = desk.state.job_counts()
        assert counts["blocked"] + counts["ready"] + counts["assigned"] <= 3
        if runner.record.held:
            runner.run(*runner.jobs)
        desk.step()
    assert desk.state.job_counts()["succeeded"] == 42


def test_ten_million_jobs_are_mostly_still_to_come(tmp_path):
    counts = Desk(tmp_path, many(10_000_000)).state.job_counts()
    assert (counts["ready"], counts["unmaterialized"]) == (12 * 4096, 10_000_000 - 12 * 4096)


def test_jobs_that_wait_for_a_gpu_do_not_idle_the_cpus(tmp_path):
    flow = flow_of(**{f"g{n}": {"gpus": 1, "cpus": 4, "estimate": f"{600 + n}s"} for n in range(40)})
    flow.add("true", name="c{n}", sweep={"n": "1..500"}, estimate="10m")
    assert Desk(tmp_path, flow, max_nodes=1).grant(cpus=100, gpus=4).record.load.cpus == 96


def test_many_distinct_estimates_that_are_too_long_hide_no_job_that_fits(tmp_path):
    flow = flow_of(
        **{f"long{n}": {"estimate": f"{3000 + n}s"} for n in range(1200)}, short={"estimate": "6m"}
    )
    desk = Desk(tmp_path, flow, max_nodes=1)
    runner = desk.grant()
    runner.drains_at -= 2000
    runner.run(*runner.jobs)
    desk.step()
    assert runner.jobs == ["short"]


def test_the_table_of_needs_does_not_grow_with_history(tmp_path):
    desk = Desk(tmp_path, flow_of(**{f"j{n}": {"estimate": f"{600 + n}s"} for n in range(2000)}), max_nodes=1)
    runner = desk.grant(cpus=100)
    while runner.jobs:
        held = runner.record.held.items()
        assert all(desk.state.needs[index].estimate_s == 600 + job for job, index in held)
        runner.run(*runner.jobs[:70])
        desk.step()
    assert len(desk.state.needs) < 1000


def test_a_small_sweep_is_not_kept_out_by_a_big_one(tmp_path):
    desk, urgent = Desk(tmp_path, many(60_000, estimate="50m"), max_nodes=1), WorkflowBuilder()
    urgent.add("true", name="urgent{n}", sweep={"n": "1..8"}, priority=10)
    desk.add(urgent)
    assert desk.grant(cpus=2).jobs == ["urgent1", "urgent2"]


@pytest.mark.parametrize("varied", ["estimate", "memory", "priority"])
def test_hundreds_of_different_requests_that_wait_for_a_gpu_do_not_idle_the_cpus(tmp_path, varied):
    gpu_jobs = {
        f"g{n}": {"gpus": 1, varied: 10 + n / 100 if varied == "estimate" else n + 1} for n in range(300)
    }
    desk = Desk(tmp_path, flow_of(**gpu_jobs, **{f"c{n}": {} for n in range(80)}))
    jobs = desk.grant(cpus=100, gpus=4).jobs
    assert sum(name.startswith("c") for name in jobs) == 80 and len(jobs) == 84


def test_jobs_with_different_estimates_are_handed_out_by_priority_and_then_in_order(tmp_path):
    jobs = {f"j{n}": {"estimate": f"{600 + n}s", "priority": int(n == 7)} for n in range(9)}
    assert Desk(tmp_path, flow_of(**jobs)).grant().jobs == ["j7", "j0", "j1", "j2"]


def test_a_gate_that_interleaved_jobs_share_is_worked_out_once(tmp_path, monkeypatch):
    calls, members = [], Catalog.members
    monkeypatch.setattr(Catalog, "members", lambda *arguments: calls.append(1) or members(*arguments))
    jobs = {}
    for n in range(200):
        jobs |= {f"a-{n}": {}, f"b-{n}": {"after": "a-*"}}
    desk = Desk(tmp_path, flow_of(**jobs))
    desk.take_over()
    calls.clear()
    desk.submitter.step()
    assert len(calls) == 1


@pytest.mark.parametrize(("share", "at_once"), [(0.1, 20), (0.3, 6), (0.5, 4), (0.6, 2), (1 / 3, 6)])
def test_a_node_gets_only_the_shares_that_its_single_gpus_can_hold(tmp_path, share, at_once):
    desk = Desk(tmp_path, many(30, gpus=share), max_nodes=1)
    assert len(desk.grant(cpus=100, gpus=2, rounds=3).jobs) == at_once


def test_a_share_that_fits_a_node_only_by_the_sum_goes_to_another(tmp_path):
    desk = Desk(tmp_path, many(5, gpus=0.6, estimate="30m"), max_nodes=2)
    first = desk.grant(cpus=100, gpus=4, rounds=3)
    assert (len(first.jobs), len(desk.grant(cpus=100, gpus=4).jobs)) == (4, 1)


def test_unequal_shares_and_tasks_are_packed_by_their_sums(tmp_path):
    flow = flow_of(a={"gpus": 0.6}, b={"gpus": 0.4}, c={"tasks": 3, "cpus": 2}, d={})
    assert Desk(tmp_path, flow).grant(cpus=8, gpus=1).jobs == ["a", "b", "c"]
