import contextlib

import pytest

from tests.cluster.confined import ConfinedCluster, own_memory_group
from tests.cluster.support import Flow


@pytest.fixture
def make_flow(make_cluster):
    """Each on a cluster of its own. Without accounting, one starts in a fraction of the time."""

    def make(**options):
        return Flow(make_cluster(**{"cgroups": True, "accounting": False, **options}))

    return make


@pytest.fixture
def make_confined_flow(make_cluster):
    """Its allocations are held to their memory. `make_cluster` skips the test where there is no testbed."""
    if own_memory_group() is None:
        pytest.skip("a real out-of-memory kill needs the cgroup v1 memory controller")
    with contextlib.ExitStack() as stack:
        yield lambda **options: Flow(stack.enter_context(ConfinedCluster(accounting=False, **options)))
