from collections import deque

from walkaway.eventstore.format.events import Assigned
from walkaway.runner.core.ports import Launch
from walkaway.runner.core.slots import Slots
from walkaway.runner.core.store_sync import AssignedJobs
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.model.resources import Resources


def slots_with(*deliveries):
    slots = Slots(Resources(4, 100, 1))
    slots.resize(4)
    for jobs, needs, after in deliveries:
        launches = deque(Launch(job, 1, str(job), "true", Context(), needs, 0) for job in jobs)
        slots.add(
            AssignedJobs(Assigned("r", (), 1, needs, "", 0, after=tuple((job, 1) for job in after)), launches)
        )
    return slots


def take(slots):
    return {launch.job: launch for _, launch in slots.take()}


def test_a_big_job_keeps_its_room_from_those_behind_it():
    slots = slots_with(([1, 2], Needs(), ()), ([3], Needs(cpus=4), ()), ([4], Needs(), ()))
    running = take(slots)
    assert list(running) == [1, 2]
    for launch in running.values():
        slots.release(launch, succeeded=True)
    assert list(take(slots)) == [3]


def test_a_job_that_waits_for_a_gpu_lets_others_use_the_cpus():
    assert list(take(slots_with(([1, 2], Needs(gpus=1), ()), ([3, 4, 5], Needs(), ())))) == [1, 3, 4]


def test_priority_overtakes_arrival():
    assert list(take(slots_with(([1], Needs(cpus=4), ()), ([2], Needs(cpus=4, priority=1), ())))) == [2]


def test_a_bound_job_starts_after_its_blockers_succeed_and_is_dropped_if_one_does_not():
    slots = slots_with(
        ([1, 2], Needs(), ()), ([3], Needs(), [1]), ([4], Needs(), [1, 2]), ([5], Needs(), [4])
    )
    running = take(slots)
    assert slots.release(running[1], succeeded=True) == []
    assert list(take(slots)) == [3]
    assert slots.release(running[2], succeeded=False) == [4, 5]
    assert slots.waiting == 0


def test_withdrawing_a_job_takes_those_bound_to_it():
    slots = slots_with(([1, 2], Needs(), ()), ([3], Needs(), [1]))
    assert slots.withdraw(lambda assigned, job: job == 1) == [1, 3]
    assert list(take(slots)) == [2]
