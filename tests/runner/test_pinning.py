import os

import pytest

from tests.runner.real_node import make_rig_fixture, rig_fixture  # noqa: F401
from walkaway.machine.topology import numa_nodes
from walkaway.runner.execute.pinning import PinnedCpus

SHOW_CPUS = "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status"


@pytest.fixture
def two_sockets(tmp_path):
    """Each has two cores, and CPU n + 4 is the second thread of CPU n. A third node has only memory."""
    system = tmp_path / "sys/devices/system"
    files = {"node/node0/cpulist": "0-1,4-5", "node/node1/cpulist": "2-3,6-7", "node/node2/cpulist": ""}
    files |= {f"cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
    for name, text in (files | {"node/online": "0-2"}).items():
        (system / name).parent.mkdir(parents=True, exist_ok=True)
        (system / name).write_text(f"{text}\n")
    return str(tmp_path)


def test_the_topology_has_only_our_cpus_with_the_threads_of_a_core_together(two_sockets):
    assert numa_nodes(range(8), two_sockets) == [[0, 4, 1, 5], [2, 6, 3, 7]]
    assert numa_nodes([1, 2, 5], two_sockets) == [[1, 5], [2]]
    assert numa_nodes([3, 1], f"{two_sockets}/no-sysfs") == [[1, 3]]


def test_a_job_stays_within_one_numa_node_where_it_fits(two_sockets):
    pinned = PinnedCpus(numa_nodes(range(8), two_sockets))
    first, second = pinned.take(2), pinned.take(3)
    assert (first, second, pinned.take(1)) == ((0, 4), (2, 3, 6), (7,))
    pinned.release(second)
    assert pinned.take(4) == (1, 2, 3, 6)  # No node has four free, so it takes most from one.


def test_with_more_slots_than_cpus_the_least_used_are_shared():
    pinned = PinnedCpus([[0, 1]])
    assert [pinned.take(count) for count in (1, 1, 1, 1, 3)] == [(0,), (1,), (0,), (1,), (0, 1)]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_pinned_jobs_run_on_cpus_of_their_own_and_others_anywhere(rig):
    ours, everywhere = os.sched_getaffinity(0), rig.output(SHOW_CPUS)
    jobs = [rig.start(f"{SHOW_CPUS}; sleep 100", pin=True) for _ in range(2)]
    first, second = (int(rig.first_line(job)) for job in jobs)
    assert first != second and {first, second} <= ours
    assert (rig.output(SHOW_CPUS), os.sched_getaffinity(0)) == (everywhere, ours)
    rig.node.signal(jobs[1], "KILL")
    rig.finish(jobs[1])
    assert rig.output(SHOW_CPUS, pin=True) == str(second)
