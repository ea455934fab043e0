"""Fixtures for tests in which release 1.0 and today's code share one output folder."""

import pytest

from tests.conftest import TESTBED_REQUIRED
from tests.contract.mixed_versions.releases import COMMIT, LinkedEnvironment, Release, has_commit
from tests.contract.mixed_versions.support import Project


@pytest.fixture(scope="session")
def release():
    if not has_commit():
        reason = f"this clone lacks commit {COMMIT}, which is release 1.0; run `git fetch --unshallow`"
        if TESTBED_REQUIRED:
            pytest.fail(f"WALKAWAY_REQUIRE_TESTBED is set, but {reason}", pytrace=False)
        pytest.skip(reason)
    return Release()


@pytest.fixture
def old_environment(release, tmp_path):
    """It holds 1.0 until its `upgrade` is called."""
    return LinkedEnvironment(tmp_path / "venv", release)


@pytest.fixture
def project(old_environment, tmp_path):
    """An empty folder, with the command of 1.0 as `project.old` and today's as `project.new`."""
    project = Project(tmp_path / "project", old_environment.python)
    yield project
    project.kill()
