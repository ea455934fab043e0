"""What every release owes to users of the earlier ones. Add to these files, and change nothing in them."""

import json
import shutil

import pytest

from tests.contract.surface import HERE, lines_of, surface


@pytest.fixture(scope="module")
def today():
    return surface()


def test_nothing_public_has_gone(today):
    assert sorted(lines_of("surface*.txt") - today) == []


def test_all_that_is_public_is_listed(today):
    assert sorted(today - lines_of("surface*.txt")) == []


@pytest.fixture(params=["with its snapshot", "from the packs alone"])
def old(request, shell):
    """A folder from release 1.0, with packs, a takeover, a retry, a failure and a job's own event."""
    shutil.copytree(HERE / "format-1", shell.folder / "output")
    if request.param == "from the packs alone":
        next(shell.folder.glob("output/events/packs/*.snapshot")).unlink()
    return shell


def test_an_old_folder_opens_whole(old):
    expected = json.loads((HERE / "format-1.json").read_text())
    for sql, rows in expected["queries"].items():
        assert old.json("events", "query", sql) == rows
    assert old.json("status")["jobs"].items() >= expected["jobs"].items()
    assert all(check["passed"] for check in old.json("replay", "--verify"))
    assert [old("logs", "flaky", "--attempt", number).stdout for number in (1, 2)] == [
        "attempt 1\n",
        "attempt 2\n",
    ]
    assert "no such input" in old("errors").stdout
    old("report")


def test_an_old_folder_can_run_again(old):
    old("resubmit", "sim-b-2", "--wait", code=1)
    assert old("logs", "sim-b-2").stdout == "b 2\n"
    assert old.query("select attempts from jobs where name = 'sim-b-2'") == [(2,)]
