from collections import Counter

import pytest

from tests.desk import GIB, Desk, ScriptedQueue, flow_of, many
from walkaway.eventstore.fold.state import READY
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import Refusal
from walkaway.submitter.loop import SubmitterLocation
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.read.builder import WorkflowBuilder


def nodes(desk):
    return len([each for each in desk.state.allocations.values() if not each.after and not each.condemned])


def test_one_node_and_a_standby_behind_it_are_ordered_first(tmp_path):
    desk = Desk(tmp_path, many(400))
    assert [(order.count, order.after) for order in desk.queue.orders] == [(1, ()), (1, ("100",))]


def test_long_jobs_with_no_estimate_spread_out_in_an_array(tmp_path):
    desk = Desk(tmp_path, many(400))
    runner = desk.grant()
    runner.start(*runner.jobs)
    desk.step(30)
    assert nodes(desk) == 20
    assert max(order.count for order in desk.queue.orders) >= 3


def test_a_chain_and_blocked_jobs_use_one_node(tmp_path):
    flow = WorkflowBuilder()
    flow.add("true", name="head", estimate="30m")
    flow.add("true", name="j{n}", sweep={"n": "1..500"}, after=["head"], estimate="30m")
    desk = Desk(tmp_path, flow, cpus_per_node=4)
    desk.grant().start("head")
    desk.step(100)
    assert nodes(desk) == 1


def test_pending_allocations_that_no_job_needs_are_canceled(tmp_path):
    desk = Desk(tmp_path, many(8, estimate="30m"), cpus_per_node=2)
    assert nodes(desk) == 4
    desk.grant(cpus=8, rounds=3)
    assert nodes(desk) == 1
    assert [row.state for row in desk.queue.rows.values()].count("CANCELLED") == 3


def test_node_hours_count_the_standby_and_hold_across_a_takeover(tmp_path):
    desk = Desk(tmp_path, many(400, estimate="30m"), cpus_per_node=4, max_node_hours=3.5)
    desk.take_over()
    desk.step(10)
    assert (nodes(desk), len(desk.pending(standby=True))) == (2, 1)


def test_spent_node_hours_pause_and_set_lifts_that(tmp_path):
    desk = Desk(tmp_path, flow_of({"notify": "true"}, a={}, b={"cpus": 4}), max_node_hours=1)
    runner = desk.grant()
    runner.run("a")
    runner.leave("walltime")
    desk.step(6)
    assert desk.state.paused.cause == "max_node_hours"
    assert desk.host.hooks == [("notify", "paused")]
    desk.request(ev.SetRequested, {}, {"max_node_hours": 5}, rounds=6)
    assert desk.state.paused is None and nodes(desk) == 1


def test_max_failures_pauses_and_lets_running_jobs_finish(tmp_path):
    desk = Desk(tmp_path, many(20), max_failures=2)
    runner = desk.grant()
    runner.start("j3", "j4")
    runner.run("j1", "j2", outcome="failed", seconds=100)
    desk.step(3)
    assert (desk.state.paused.cause, runner.jobs, runner.record.dismissed) == (
        "max_failures",
        ["j3", "j4"],
        None,
    )
    assert not desk.pending() and not desk.pending(standby=True)


def test_three_barren_allocations_pause_with_their_last_words_and_empty_the_queue(tmp_path):
    desk = Desk(tmp_path, many(4))
    for _ in range(3):
        desk.queue.set(desk.pending()[0].scheduler_id, "ended", "FAILED", elapsed_s=1.0)
        desk.step(6)
    assert desk.state.paused.cause == "no_progress" and "no such interpreter" in desk.state.paused.detail
    assert {row.phase for row in desk.queue.rows.values()} == {"ended"}


def test_preemption_is_not_nothing(tmp_path):
    desk = Desk(tmp_path, many(4))
    for _ in range(5):
        desk.grant().die("PREEMPTED")
        desk.step(6)
    assert desk.state.paused is None


def test_leaving_on_a_signal_is_wasted_unless_it_was_a_preemption(tmp_path):
    desk = Desk(tmp_path, many(4))
    for preempted in [True] * 4 + [False] * 3:
        assert desk.state.paused is None
        runner = desk.grant()
        runner.write(ev.Sealed(True, "terminated", preempted=preempted))
        runner.die("COMPLETED")
        desk.step(6)
    assert desk.state.paused.cause == "no_progress"


def test_a_failed_squeue_concludes_nothing_and_orders_nothing(tmp_path):
    desk = Desk(tmp_path, many(400))
    desk.queue.down = True
    runner = desk.grant()
    runner.start(*runner.jobs)
    desk.step(3)
    runner.die()
    desk.step(200)
    assert len(desk.queue.orders) == 2 and len(runner.jobs) == 4
    desk.queue.down = False
    desk.step(5)
    assert runner.record is None


def test_a_silent_runner_keeps_its_jobs_through_a_long_stall_and_is_then_sealed(tmp_path):
    desk = Desk(tmp_path, many(4), poll=5)
    runner = desk.grant()
    runner.alive = False
    desk.step(15 * 60 // 5)
    assert len(runner.jobs) == 4
    desk.step(70)
    assert runner.record is None and desk.queue.rows[runner.scheduler_id].state == "CANCELLED"
    runner.alive = True
    runner.write()
    assert not runner.alive


def test_an_sbatch_of_unknown_outcome_counts_until_it_is_given_up(tmp_path):
    desk = Desk(tmp_path, many(400), max_nodes=2)
    desk.queue.refusal = Refusal("unknown", "Socket timed out")
    runner = desk.grant()
    runner.start(*runner.jobs)
    desk.step(25)
    assert len(desk.queue.orders) == 3
    desk.queue.refusal = None
    desk.step(25)
    assert [event.state for event in desk.all(ev.AllocationEnded)] == ["GIVEN_UP"]
    assert len(desk.queue.orders) == 4


def test_passing_refusals_back_off(tmp_path):
    desk = Desk(tmp_path, many(400), queue_poll=60)
    desk.queue.refusal = Refusal("passing", "Unable to contact slurm controller")
    runner = desk.grant()
    runner.start(*runner.jobs)
    desk.step(600)
    assert 8 <= len(desk.queue.orders) - 2 <= 12 and desk.state.paused is None


def test_squeue_is_asked_once_a_minute(tmp_path):
    desk = Desk(tmp_path, many(400), queue_poll=60)
    desk.grant()
    before = desk.queue.asked
    desk.step(600)
    assert desk.queue.asked - before == 10


def test_a_canceled_standby_pauses_until_resume(tmp_path):
    desk = Desk(tmp_path, many(4))
    desk.queue.cancel(list(desk.queue.rows))
    desk.step(10)
    assert desk.state.paused.cause == "scancel" and len(desk.queue.orders) == 2
    desk.request(ev.ResumeRequested, rounds=8)
    assert desk.state.paused is None and len(desk.queue.orders) == 4


def test_a_standby_that_starts_beyond_max_nodes_is_sent_home(tmp_path):
    desk = Desk(tmp_path, many(400), max_nodes=1)
    desk.grant()
    extra = desk.grant(desk.pending(standby=True)[0], rounds=3)
    assert ev.Admitted not in {
        type(event) for event in desk.events if getattr(event, "runner", "") == extra.id
    }
    assert [event.reason for event in desk.all(ev.Dismissed)] == ["sent_home"]


def test_chain_queues_every_generation_behind_the_one_before(tmp_path):
    desk = Desk(tmp_path, many(8), chain=3, cpus_per_node=4)
    assert [order.after for order in desk.queue.orders] == [
        (),
        (),
        *[("100", "101")] * 2,
        *[("102", "103")] * 2,
    ]
    assert not any(order.generation for order in desk.queue.orders)


@pytest.mark.parametrize("started", [1, 2])
@pytest.mark.parametrize("keys", [{}, {"estimate": "30m"}])
def test_generations_keep_their_width_when_the_first_starts_before_the_last_is_queued(
    tmp_path, keys, started
):
    desk = Desk(tmp_path, many(8, **keys), chain=12, cpus_per_node=4)
    for allocation in list(desk.state.allocations.values())[:started]:
        runner = desk.grant(allocation)
        runner.start(*runner.jobs[:4])
    assert len(desk.queue.orders) < 20
    desk.step(30)
    assert list(Counter(order.after for order in desk.queue.orders).values()) == [2] * 12


def test_ordering_goes_on_after_an_outage_that_left_no_allocation(tmp_path):
    desk = Desk(tmp_path, many(4))
    desk.queue.refusal = Refusal("passing", "Unable to contact slurm controller")
    desk.grant().die("PREEMPTED")
    desk.queue.set("101", "ended", "PREEMPTED")
    desk.step(3)
    desk.queue.down = True
    desk.step(20)
    desk.queue.down, desk.queue.refusal = False, None
    desk.step(20)
    assert nodes(desk) == 1


def test_set_cancels_the_old_standby_only_once_the_new_one_is_queued(tmp_path):
    desk = Desk(tmp_path, many(4))
    desk.grant()
    desk.queue.refusal = Refusal("passing", "Unable to contact slurm controller")
    desk.request(ev.SetRequested, {"default": {"qos": "high"}}, {}, rounds=10)
    assert desk.queue.rows["101"].phase == "pending"
    desk.queue.refusal = None
    desk.step(20)
    assert desk.queue.rows["101"].state == "CANCELLED" and desk.queue.orders[-1].group.qos == "high"


def test_a_leaving_runner_is_not_handed_back_what_it_returns(tmp_path):
    desk = Desk(tmp_path, many(4))
    runner = desk.grant()
    runner.write(ev.Leaving(), ev.Returned(((0, 4),)))
    desk.step(3)
    assert runner.jobs == []


def test_the_standby_stays_behind_the_holder_while_it_closes(tmp_path):
    desk = Desk(tmp_path, many(8, estimate="30m"), cpus_per_node=4)
    first, second = desk.grant(), desk.grant()
    desk.take_over(SubmitterLocation(first.id, first.scheduler_id))
    for runner in (first, second):
        runner.run(*runner.jobs)
    desk.step()
    first.write(ev.Sealed(True, "finished"))
    desk.step(3)
    assert desk.state.closing and desk.pending(standby=True)[0].after == (1,)


def test_a_new_chain_waits_for_allocations_that_are_still_leaving(tmp_path):
    desk = Desk(tmp_path, many(8), chain=1, cpus_per_node=4, max_nodes=1)
    desk.grant().write(ev.Sealed(True, "walltime"))
    desk.step(3)
    assert len(desk.queue.orders) == 1  # One command extends it once.
    desk.take_over()
    desk.step(3)
    assert [order.after for order in desk.queue.orders] == [(), ("100",)]


def test_a_command_does_not_take_a_dead_worker_for_cover(tmp_path):
    desk = Desk(tmp_path, many(4))
    worker = desk.join_worker()
    for scheduler_id in list(desk.queue.rows):
        desk.queue.set(scheduler_id, "ended", "PREEMPTED")
    desk.step(5)
    worker.alive = False
    desk.clock.sleep(3600)
    desk.visit()
    assert worker.record is None and nodes(desk) == 1


def test_a_command_stays_until_an_sbatch_in_doubt_is_settled(tmp_path):
    desk = Desk(tmp_path, many(4), chain=1)
    desk.queue.refusal = Refusal("unknown", "Socket timed out")
    desk.grant().leave("walltime")
    desk.take_over()
    desk.step(5)
    desk.queue.refusal = None
    desk.visit()
    assert [each.state for each in desk.state.allocations.values()] == ["pending"]


def test_a_runner_is_sealed_even_if_listing_the_runners_fails(tmp_path, monkeypatch):
    def fail(**_):
        raise OSError("I/O error")

    desk = Desk(tmp_path, many(4))
    runner = desk.grant()
    runner.die()
    desk.take_over()
    monkeypatch.setattr(desk.submitter.history, "discover", fail)
    desk.step(5)
    assert runner.record is None


def test_under_a_submit_limit_the_last_node_stays_until_the_next_groups_standby_is_queued(tmp_path):
    flow = flow_of(
        first={"priority": 1}, second={"group": "other", "after": ["first"]}, rest={"group": "other"}
    )
    flow.group("other", partition="big")
    desk = Desk(tmp_path, flow, queue_poll=60, max_nodes=2)
    desk.queue.limit = 2
    desk.queue.set(desk.pending()[1].scheduler_id, "ended", "PREEMPTED")
    runner = desk.grant(rounds=400)
    runner.run("first")
    while not runner.record.dismissed:
        desk.step()
    assert [each.intent.group for each in desk.pending(standby=True)] == ["other"]


def test_a_node_whose_setup_fails_is_avoided_and_pauses_no_healthy_fleet(tmp_path):
    desk = Desk(tmp_path, many(400, estimate="50m"), cpus_per_node=4, max_nodes=5)
    healthy = desk.grant()
    healthy.start(*healthy.jobs)
    for _ in range(3):
        desk.grant(host="bad").leave("setup_failed", "no /scratch")
        desk.step(4)
    assert desk.state.paused is None and desk.state.avoided_hosts() == ("bad",)


def test_a_node_whose_setup_fails_is_avoided_though_it_is_the_first(tmp_path):
    desk = Desk(tmp_path, many(4), cpus_per_node=4)
    desk.grant(host="bad").leave("setup_failed", "no /scratch")
    desk.step(4)
    assert desk.state.avoided_hosts() == ("bad",)


def test_a_refusal_that_comes_of_leaving_out_the_only_node_is_no_pause(tmp_path):
    desk = Desk(tmp_path, many(4), cpus_per_node=4)
    desk.queue.only_host = "only"
    [standby] = desk.pending(standby=True)
    desk.grant(host="only").leave("setup_failed", "no /scratch")
    desk.queue.set(standby.scheduler_id, "ended", "PREEMPTED")
    desk.step(60)
    assert any(order.exclude == ("only",) for order in desk.queue.orders)
    assert desk.state.paused is None
    assert len(desk.grant(host="only").jobs) == 4


def test_a_refusal_that_outlasts_the_suspects_is_a_pause(tmp_path):
    desk = Desk(tmp_path, many(4), cpus_per_node=4)
    [standby] = desk.pending(standby=True)
    desk.queue.refusal = Refusal("permanent", "Invalid account")
    desk.grant(host="bad").leave("setup_failed", "no /scratch")
    desk.queue.set(standby.scheduler_id, "ended", "PREEMPTED")
    desk.step(60)
    assert (desk.state.paused.cause, desk.state.paused.detail) == ("refused", "Invalid account")
    assert desk.queue.orders[-1].exclude == ()


def test_a_preemption_that_slurm_has_forgotten_is_not_nothing(tmp_path):
    desk = Desk(tmp_path, many(1))
    for _ in range(4):
        runner = desk.grant(rounds=3)
        runner.run("j1", outcome="interrupted", cause="terminated")
        runner.leave("terminated")
        desk.queue.forgotten.add(runner.scheduler_id)
        desk.step(6)
    assert desk.state.paused is None


def test_big_jobs_get_nodes_while_stragglers_hold_the_others(tmp_path):
    flow = many(16, estimate="20h")
    flow.add("true", name="big{n}", sweep={"n": "1..3"}, cpus=4, estimate="5h", after=["j2"])
    desk = Desk(tmp_path, flow, walltime="48h", cpus_per_node=4)
    for runner in [desk.grant(left_s=170_000) for _ in range(4)]:
        runner.run(*runner.jobs[1:])
    desk.step(3)
    assert len(desk.pending()) == 3


def test_a_fleet_that_drains_together_is_replaced_before_the_holder_leaves(tmp_path):
    desk = Desk(tmp_path, many(500, estimate="10m"), max_nodes=5, cpus_per_node=4, queue_poll=60)
    runners = [desk.grant() for _ in range(5)]
    desk.take_over(SubmitterLocation(runners[0].id, runners[0].scheduler_id))
    desk.step(5)
    for runner in runners:
        runner.run(*runner.jobs)
        runner.write(ev.Sealed(True, "walltime"))
    desk.host.retiring = True
    desk.step(2)
    for runner in runners[1:]:
        runner.die("COMPLETED")
    while not desk.state.lease.released:
        desk.step()
    assert len(desk.pending()) == 4


def test_a_group_that_becomes_ready_later_takes_a_place_from_another(tmp_path):
    flow = many(500, estimate="50m")
    flow.group("gpu", partition="gpu", max_nodes=2)
    flow.add("true", name="late", group="gpu", after=["j1"])
    desk = Desk(tmp_path, flow, max_nodes=5, cpus_per_node=4)
    desk.grant().run("j1")
    desk.step(8)
    assert sorted(each.intent.group for each in desk.pending()) == ["default"] * 3 + ["gpu"]


def test_a_refused_group_does_not_keep_the_others_small(tmp_path):
    flow = many(500, estimate="50m")
    flow.group("gpu", partition="gpu")
    flow.add("true", name="late", group="gpu", after=["j1"])
    desk = Desk(tmp_path, flow, max_nodes=5)
    desk.queue.refused_groups.add("gpu")
    desk.grant().run("j1")
    desk.step(60)
    assert nodes(desk) >= 4


def test_a_standby_whose_sbatch_left_no_trace_is_replaced_at_once(tmp_path):
    desk = Desk(tmp_path, many(4))
    desk.grant()
    desk.queue.refusal = Refusal("unknown", "Socket timed out")
    desk.queue.set("101", "ended", "FAILED")
    desk.step(3)
    desk.queue.refusal = None
    desk.step(5)
    assert len(desk.pending(standby=True)) == 1


def test_no_more_than_three_allocations_start_on_nodes_that_no_job_fits(tmp_path):
    desk = Desk(tmp_path, flow_of(big={"cpus": 2}))
    while not desk.state.paused:
        for allocation in desk.pending():
            desk.grant(allocation, cpus=1)
        for runner in desk.runners:
            if runner.alive and runner.record.dismissed:
                runner.leave()
        desk.step()
        assert len(desk.runners) <= 3
    assert desk.state.paused.cause == "no_progress"


def test_a_runner_that_found_damage_brings_no_suspicion_on_its_node(tmp_path):
    desk = Desk(tmp_path, many(2))
    runner = desk.grant()
    runner.write(ev.Sealed(True, "abandoned", "jobs/first/0.json is damaged", damage=True))
    runner.die("COMPLETED")
    desk.step(5)
    assert not desk.state.avoided_hosts() and desk.state.last_waste_detail == "jobs/first/0.json is damaged"


def test_a_site_that_refuses_a_shortened_request_gets_one_for_the_whole_walltime(tmp_path, monkeypatch):
    submit = ScriptedQueue.submit
    too_short = Refusal("permanent", "The least walltime here is one hour")
    monkeypatch.setattr(
        ScriptedQueue, "submit", lambda queue, order: too_short if order.time_min_s else submit(queue, order)
    )
    desk = Desk(tmp_path, many(4, estimate="5s"))
    desk.step(5)
    assert (desk.state.paused, nodes(desk), len(desk.pending(standby=True))) == (None, 1, 1)


def test_a_standby_stays_while_an_allocation_that_has_left_is_about_to_give_its_hours_back(tmp_path):
    desk = Desk(tmp_path, many(8, estimate="30m"), cpus_per_node=4, max_node_hours=3)
    staying, leaving = desk.grant(rounds=3), desk.grant(rounds=3)
    leaving.run(*leaving.jobs)
    leaving.write(ev.Sealed(True, "idle"))
    desk.step()
    standby = desk.pending(standby=True)
    desk.request(ev.SetRequested, {}, {"max_node_hours": 2.5}, rounds=30)
    assert desk.state.settings.limits.max_node_hours == 2.5
    assert staying.jobs and desk.pending(standby=True) == standby != []


def test_a_new_standby_is_not_given_up_for_an_older_one_that_may_have_ended(tmp_path):
    desk = Desk(tmp_path, many(4))
    (old,) = desk.pending(standby=True)
    desk.queue.down = True
    desk.take_over()
    runner = desk.grant(rounds=0)
    joined = ev.Joined(
        ev.Process("n9", 7, ""), Resources(4, GIB), "default", f"s{old.scheduler_id}", "900", 0, "901"
    )
    desk.runners.append(type(runner)(desk, "0-0009", joined, 3500))
    desk.step(3)
    assert "901" in [each.scheduler_id for each in desk.pending(standby=True)]


@pytest.mark.parametrize(
    ("keys", "options", "created"),
    [
        ({"estimate": "30m"}, {"max_nodes": 3}, 4096),
        ({}, {"max_nodes": 3}, 4096),
        ({"estimate": "30m"}, {"max_nodes": 100}, 8192),
        ({"estimate": "0.02s"}, {"max_nodes": 20}, 12_000),
    ],
)
def test_a_command_creates_only_the_jobs_that_it_needs_to_order_the_same_nodes(
    tmp_path, monkeypatch, keys, options, created
):
    options = options | {"cpus_per_node": 4}
    staying = Desk(tmp_path / "staying", many(12_000, **keys), **options)
    monkeypatch.setattr(Desk, "step", lambda desk, rounds=1: None)
    command = Desk(tmp_path / "command", many(12_000, **keys), **options)
    monkeypatch.undo()
    command.visit()
    assert command.state.counts[READY] == created

    def orders(desk):
        return [(each.intent.walltime_s, each.intent.ahead) for each in desk.state.allocations.values()]

    assert orders(command) == orders(staying)
    command.take_over()
    command.step()
    assert command.state.counts[READY] == 12_000
