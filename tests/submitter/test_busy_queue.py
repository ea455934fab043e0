"""Queueing ahead and fitting gaps, with the real planner and runners on the simulator's busy cluster."""

import pytest
from msgspec import structs

from chaos.simulator.busy_queue import Crowd
from chaos.simulator.user import User
from chaos.simulator.world import World
from walkaway.workflow.model.settings import Limits, Timing
from walkaway.workflow.read.builder import WorkflowBuilder

CROWD = Crowd(pending=24, job_s=200)  # On six nodes, a wait of about 800 s.


def workflow(count, seconds, *, walltime="5m", estimate=None, max_nodes=2, rerun=True, **limits):
    flow = WorkflowBuilder("busy")
    flow.group("default", walltime=walltime, max_nodes=max_nodes)
    flow.add(
        f"work seconds={seconds}", name="j{i}", sweep={"i": f"1..{count}"}, estimate=estimate, rerun=rerun
    )
    return structs.replace(flow.spec(), limits=Limits(**limits), timing=Timing(poll_s=5.0))


def finish(world, user):
    user.see_to_the_end()
    assert world.kernel.violations == []
    assert world.oracle.books.finished == "succeeded"


def longest_gap_s(world):
    """The longest time with no allocation, between the first one's start and the last one's."""
    stints = world.slurm.stints
    ends_s = [max(each.halted_at_s for each in stints[:index]) for index in range(1, len(stints))]
    return max(stint.started_s - end_s for stint, end_s in zip(stints[1:], ends_s, strict=True))


@pytest.mark.parametrize("by_age", [False, True])
def test_with_no_estimate_all_generations_wait_in_the_queue_together(by_age):
    with World(nodes=6) as world:
        world.slurm.share_with(CROWD, by_age=by_age)
        (user := User(world)).submit(workflow(96, 60))
        finish(world, user)
        first = world.slurm.stints[0].job.order
        assert (first.throttle, first.count) == (2, 22)
        assert len(world.slurm.stints) >= 5 and longest_gap_s(world) < 30
        assert all(stint.worked for stint in world.slurm.stints)  # The surplus never started.
        assert sum(process.calls["scancel"] for process in world.everyone) <= 6


def test_queue_ahead_0_makes_each_generation_wait_again():
    with World(nodes=6) as world:
        world.slurm.share_with(CROWD, by_age=True)
        (user := User(world)).submit(workflow(64, 60, estimate="60s", queue_ahead=0))
        finish(world, user)
        assert not any(each.intent.get("ahead") for each in world.oracle.books.allocations.values())
        assert longest_gap_s(world) > 300


def test_without_arrays_successors_are_ordered_one_wait_early():
    with World(nodes=6) as world:
        world.slurm.share_with(Crowd(pending=24, job_s=60), by_age=True)
        world.slurm.allows_arrays = False
        (user := User(world)).submit(workflow(180, 60, walltime="10m", estimate="60s", rerun=False))
        finish(world, user)
        assert len(world.slurm.stints) >= 4 and longest_gap_s(world) < 100  # A whole wait is about 240 s.


def test_successors_count_against_the_node_hours_and_leave_room_for_the_standby():
    with World(nodes=6) as world:
        world.slurm.share_with(CROWD, by_age=False)
        (user := User(world)).submit(workflow(96, 60, max_node_hours=0.5))
        world.run_for(60)
        assert [job.is_waiting_standby for job in world.slurm.live.values()] == [False] * 5 + [True]
        finish(world, user)


def test_a_submit_limit_that_refuses_the_array_still_gets_nodes_and_a_standby():
    with World(nodes=6) as world:
        world.slurm.share_with(CROWD, by_age=False)
        world.slurm.submit_limit = 4
        (user := User(world)).submit(workflow(40, 60))
        world.run_for(60)
        assert sorted(job.is_waiting_standby for job in world.slurm.live.values()) == [False, False, True]
        finish(world, user)


def test_lowering_max_nodes_gives_up_the_array_that_would_fill_the_places_again():
    with World(nodes=6) as world:
        world.slurm.share_with(CROWD, by_age=False)
        (user := User(world)).submit(workflow(64, 60))
        world.run_for(60)
        user.set({"default": {"max_nodes": 1}})
        finish(world, user)
        assert all(stint.worked for stint in world.slurm.stints)


@pytest.mark.parametrize("tells_end", [False, True])
def test_short_work_starts_at_once_before_maintenance(tells_end):
    with World() as world:
        world.slurm.share_with(Crowd(), by_age=False).reserve(300, 7200)
        world.slurm.tells_end = tells_end
        (user := User(world)).submit(workflow(100, 5, walltime="4h", estimate="5s", max_nodes=1))
        finish(world, user)
        order = world.slurm.stints[0].job.order
        assert (order.time_min_s, order.time_s) == (120, 540 + 1200)  # The work, and a stall.
        assert max(run.ended for run in world.runs) < 300
        assert len(world.slurm.stints) == 1  # It learned that it had more than the least.


@pytest.mark.parametrize("maintenance", [False, True])
def test_a_job_with_far_too_low_an_estimate_has_not_outlasted_a_shortened_allocation(maintenance):
    with World() as world:
        busy = world.slurm.share_with(Crowd(), by_age=False)
        if maintenance:
            busy.reserve(300, 400)
        (user := User(world)).submit(workflow(2, 2500, walltime="1h", estimate="5s"))
        finish(world, user)
        assert 2 <= max(run.attempt for run in world.runs) <= 3
        assert not world.oracle.halts


def test_a_job_that_may_not_run_twice_gets_the_whole_walltime():
    with World() as world:
        (user := User(world)).submit(workflow(2, 5, walltime="4h", estimate="5s", rerun=False))
        finish(world, user)
        assert {(job.order.time_s, job.order.time_min_s) for job in world.slurm.jobs.values()} == {
            (None, None)
        }


def test_set_turns_the_successors_off_and_the_standby_moves_first():
    with World(nodes=6) as world:
        world.slurm.share_with(CROWD, by_age=False)
        (user := User(world)).submit(workflow(96, 60))
        world.run_for(60)
        user.set(queue_ahead=0)
        world.run_for(60)
        *first, standby = world.slurm.live.values()
        assert len(first) == 2 and standby.after[0] in {job.id for job in first}
        finish(world, user)
