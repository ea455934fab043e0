from collections import deque

import pytest

from walkaway.eventstore.format.events import Assigned
from walkaway.runner.core.ports import Launch
from walkaway.runner.core.slots import Slots
from walkaway.runner.core.store_sync import AssignedJobs
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.model.resources import Resources


def slots_with(*deliveries, cpus=4, gpus=1):
    slots = Slots(Resources(cpus, 100, gpus))
    slots.resize(cpus)
    for delivery in deliveries:
        add(slots, *delivery)
    return slots


def add(slots, jobs, needs, after=()):
    launches = deque(Launch(job, 1, str(job), "true", Context(), needs, 0) for job in jobs)
    blockers = tuple((job, 1) for job in after)
    slots.add(AssignedJobs(Assigned("r", (), 1, needs, "", 0, after=blockers), launches))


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


def share(amount):
    return Needs(gpus=1, gpu_share=amount)


def gpus_of(launches):
    return {job: launch.gpus for job, launch in launches.items()}


@pytest.mark.parametrize("count", [3, 6, 7, 10, 100])
def test_equal_shares_fill_a_gpu_exactly(count):
    slots = slots_with((range(count + 1), share(1 / count), ()), cpus=200)
    running = take(slots)
    assert len(running) == count
    for launch in running.values():
        slots.release(launch, succeeded=True)
    slots.withdraw(lambda assigned, job: True)
    add(slots, [500], Needs(gpus=1))
    assert list(take(slots)) == [500]


def test_shares_are_packed_so_that_whole_gpus_stay_free():
    jobs = ([1], share(0.7), ()), ([2], share(0.6), ()), ([3], share(0.3), ()), ([4], Needs(gpus=2), ())
    assert gpus_of(take(slots_with(*jobs, gpus=4))) == {1: (0,), 2: (1,), 3: (0,), 4: (2, 3)}


def test_a_share_that_fits_only_by_the_sum_waits_and_small_ones_cannot_starve_it():
    slots = slots_with(([1], share(0.7), ()), ([2, 3], share(0.6), ()), cpus=100, gpus=2)
    running = take(slots)
    assert gpus_of(running) == {1: (0,), 2: (1,)}
    add(slots, range(10, 50), share(0.1))
    assert set(gpus_of(take(slots)).values()) == {(0,)}
    slots.release(running[1], succeeded=True)
    assert take(slots)[3].gpus == (0,)
