"""Fixtures for tests on the real Slurm testbed. Mark each such test with `testbed`."""

import contextlib
import functools
import inspect
import os

import hypothesis
import pytest
from click.testing import CliRunner

from chaos.testbed.harness import Cluster, unavailable
from chaos.testbed.own_home import use_temporary_home
from tests.shell import Shell

use_temporary_home()

# For `make test-floors`: click 8.1 keeps stderr apart only when it is asked to.
if "mix_stderr" in inspect.signature(CliRunner).parameters:
    CliRunner.__init__ = functools.partialmethod(CliRunner.__init__, mix_stderr=False)

# The same examples every time, however slow the machine is.
hypothesis.settings.register_profile(
    "steady",
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("steady")

# Read now, because tests clear WALKAWAY_* variables.
TESTBED_REQUIRED = os.environ.get("WALKAWAY_REQUIRE_TESTBED") == "1"


@functools.cache
def _unavailable(fs, cgroups):
    return unavailable(fs=fs, cgroups=cgroups)


def _require_testbed(fs="none", cgroups=False):
    if reason := _unavailable(fs, cgroups):
        skip_unless_required(reason)


def skip_unless_required(reason):
    if TESTBED_REQUIRED:
        pytest.fail(f"WALKAWAY_REQUIRE_TESTBED is set, but {reason}", pytrace=False)
    pytest.skip(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("testbed"):
        _require_testbed()


def _cluster_factory():
    with contextlib.ExitStack() as clusters:

        def make(**options):
            cluster = Cluster(**options)
            _require_testbed(cluster.fs, cluster.cgroups)
            return clusters.enter_context(cluster)

        yield make


@pytest.fixture
def make_cluster():
    """Starts clusters, with the options of `Cluster`, that come down after the test."""
    yield from _cluster_factory()


@pytest.fixture(scope="module")
def make_module_cluster():
    """The same, for a module's own fixture: they come down after its last test."""
    yield from _cluster_factory()


@pytest.fixture
def shell(tmp_path):
    """The walkaway command in an empty folder. A workflow that is still running there is canceled."""
    shell = Shell(tmp_path)
    yield shell
    shell.stop_workflow()
