from hypothesis import given, settings
from hypothesis import strategies as st

from tests.desk import Desk, flow_of, many
from walkaway.common.ranges import to_ranges
from walkaway.eventstore.format import events as ev
from walkaway.submitter.from_command import append_request
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.read.builder import WorkflowBuilder


def finish(desk, runner):
    while runner.jobs:
        runner.run(*runner.jobs)
        desk.step()
    runner.leave("finished")
    desk.step(6)


def test_the_closing_hooks_run_in_order_and_again_after_a_resubmit(tmp_path):
    desk = Desk(tmp_path, flow_of({"setup": "x", "teardown": "x", "notify": "x"}, a={}))
    finish(desk, desk.grant())
    desk.request(ev.ResubmitRequested, desk.jobs("a"), rounds=5)
    finish(desk, desk.grant())
    assert [hook for hook, _ in desk.host.hooks] == ["setup", "teardown", "notify", "teardown", "notify"]
    assert desk.state.finished == "succeeded"
    assert {row.phase for row in desk.queue.rows.values()} == {"ended"}


def test_a_resubmit_takes_its_dependents_along_and_nothing_else(tmp_path):
    flow = flow_of(
        a={}, other={}, b={"after": ["a"]}, c={"after_any": ["b"]}, once={"after": ["a"], "rerun": False}
    )
    desk = Desk(tmp_path, flow)
    finish(desk, desk.grant())
    desk.request(ev.ResubmitRequested, desk.jobs("a"), Resize(cpus=3), rounds=5)
    states = [desk.state_of(name) for name in ("a", "b", "c", "other", "once")]
    assert states == ["ready", "blocked", "blocked", "succeeded", "succeeded"]
    desk.grant()
    assert desk.all(ev.Assigned)[-1].needs.cpus == 3


def test_a_running_dependent_of_a_resubmitted_job_is_stopped_and_redone(tmp_path):
    desk = Desk(tmp_path, flow_of(a={}, b={"after": ["a"]}, c={"after": ["b"]}))
    runner = desk.grant()
    runner.run("a", seconds=1000)
    desk.step()
    runner.start("b")
    desk.request(ev.ResubmitRequested, desk.jobs("a"))
    runner.run("b")  # It finishes before it hears, on inputs that are now stale.
    desk.step()
    assert [desk.state_of(name) for name in "abc"] == ["assigned", "blocked", "blocked"]


def test_a_result_that_beats_a_cancel_is_kept(tmp_path):
    desk = Desk(tmp_path, flow_of(a={}, b={}, c={"after": ["b"]}))
    runner = desk.grant()
    desk.request(ev.CancelRequested, desk.jobs("a", "b"))
    runner.run("a")
    runner.give_back("b")
    desk.step()
    assert [desk.state_of(name) for name in "abc"] == ["succeeded", "canceled", "canceled"]


def test_canceling_the_workflow_reaches_jobs_not_yet_materialized_and_can_be_undone(tmp_path):
    desk = Desk(tmp_path, many(1000), max_materialize=10)
    desk.request(ev.CancelRequested)
    assert (desk.state.finished, desk.state.job_counts()["canceled"]) == ("canceled", 1000)
    desk.request(ev.ResubmitRequested, ((0, 1000),))
    counts = desk.state.job_counts()
    assert (desk.state.finished, counts["ready"], counts["unmaterialized"]) == (None, 10, 990)


def test_a_request_that_lands_twice_is_applied_once(tmp_path):
    desk = Desk(tmp_path, flow_of(a={}, b={}))
    runner = desk.grant()
    for _ in range(2):
        runner.run("a")
        append_request(desk.store, desk.host, ev.ResubmitRequested("same", {}, desk.jobs("a")))
        desk.step(2)
    assert (desk.state_of("a"), desk.state.starts(0)) == ("succeeded", 2)


def test_a_request_waits_for_what_its_author_had_seen(tmp_path):
    desk = Desk(tmp_path, flow_of(a={}))
    runner = desk.grant()
    append_request(
        desk.store,
        desk.host,
        ev.ResubmitRequested("later", {runner.id: runner.stream.position + 1}, ((0, 1),)),
    )
    desk.step(2)
    assert "later" not in desk.state.request_errors
    runner.write()
    desk.step()
    assert desk.state.request_errors["later"] is None


def test_a_resubmitted_job_does_not_keep_its_unmaterialized_blocker_out(tmp_path):
    desk = Desk(tmp_path, flow_of(first={}, blocker={}, last={"after": ["blocker"]}), max_materialize=1)
    desk.request(ev.CancelRequested)
    desk.request(ev.ResubmitRequested, desk.jobs("last"))
    desk.request(ev.ResubmitRequested, desk.jobs("blocker", "last"))
    assert (desk.state_of("blocker"), desk.state_of("last")) == ("ready", "blocked")


def test_a_request_that_saw_a_lost_commit_is_refused_and_holds_up_no_cancel_for_long(tmp_path):
    desk = Desk(tmp_path, flow_of(a={}))
    lost = {desk.grant().id: 99}
    append_request(desk.store, desk.host, ev.ResubmitRequested("first", lost, ((0, 1),)))
    append_request(desk.store, desk.host, ev.CancelRequested("second", lost))
    desk.step(12)
    assert "commit 99 of runner" in desk.state.request_errors["first"]
    assert desk.state.request_errors["second"] is None and desk.state.canceled


def test_a_cancel_does_not_wait_behind_a_resume_that_waits_for_slurm(tmp_path):
    desk = Desk(tmp_path, flow_of(a={}))
    append_request(desk.store, desk.host, ev.ResumeRequested("first", {}))
    desk.request(ev.CancelRequested, rounds=1)
    assert desk.state.canceled


def test_a_resize_of_many_neighbours_is_stored_once(tmp_path):
    desk = Desk(tmp_path, many(5000))
    desk.request(ev.ResubmitRequested, ((0, 5000),), Resize(cpus=2))
    desk.request(ev.ResubmitRequested, ((10, 11),), Resize(gpus=1))
    assert desk.state.resized == [
        (0, 10, Resize(cpus=2)),
        (10, 11, Resize(cpus=2, gpus=1)),
        (11, 5000, Resize(cpus=2)),
    ]


@given(st.data())
@settings(max_examples=60)
def test_the_index_after_any_cancels_and_resubmits_is_the_one_that_a_new_submitter_builds(
    tmp_path_factory, data
):
    flow = WorkflowBuilder(name="test")
    flow.add("true", name="a{n}", sweep={"n": "1..70"})
    flow.add("true", name="b{n}", sweep={"n": "1..3"}, after="a{n}")
    flow.add("true", name="all", after="a*")
    flow.add("true", name="any", after_any="b*")
    flow.add("true", name="last", after=["any", "a4"], rerun=False)
    desk = Desk(tmp_path_factory.mktemp("index"), flow, max_materialize=data.draw(st.sampled_from([9, 99])))
    runner, index = desk.grant(cpus=data.draw(st.sampled_from([2, 80]))), desk.submitter._jobs
    ready = index.ready
    some = st.sets(st.sampled_from([0, 1, 3, 20, 69, 70, 71, 73, 74, 75]), min_size=1, max_size=3).map(
        to_ranges
    )
    for action in data.draw(st.lists(st.sampled_from(["run", "fail", "cancel", "resubmit"]), max_size=8)):
        if action in ("cancel", "resubmit"):
            kind = ev.CancelRequested if action == "cancel" else ev.ResubmitRequested
            desk.request(kind, data.draw(some), rounds=1)
        unbound = [job for job in runner.record.held if job not in runner.record.constrained_assignments]
        if action == "run":
            runner.run(*unbound, seconds=500)
        elif action == "fail":
            runner.run(*unbound[:1], outcome="failed", seconds=500)
        desk.step(2)
        assert index.ready is ready  # It was not rebuilt, and each step has compared it with a new one.


def test_a_pause_and_a_cancel_hold_between_an_executors_calls(tmp_path):
    desk = Desk(tmp_path, flow_of(first={}))
    desk.request(ev.SetRequested, {}, {"keeps_open": True})
    desk.grant().run("first")
    desk.step()
    desk.request(ev.PauseRequested)
    desk.add(flow_of(second={}))
    assert (desk.state.paused.cause, desk.state_of("second")) == ("requested", "ready")

    idle = Desk(tmp_path / "idle", flow_of(first={}))
    idle.request(ev.SetRequested, {}, {"keeps_open": True})
    idle.grant().run("first")
    idle.step()
    idle.request(ev.CancelRequested)
    assert idle.state.closing == "canceled"
