"""What every release owes to users of the earlier ones. Add to these files, and change nothing in them."""

import json
import shutil
import subprocess

import pytest

import walkaway
from tests.contract.surface import HERE, lines_of, surface

ARCHIVE_1_1 = HERE / "release-1.1.tar.gz"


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


@pytest.mark.parametrize("unpacked", [False, True])
def test_a_folder_of_1_1_opens_whole(shell, unpacked):
    """It has a pool, declared files, MPI tasks, Python calls, an update and a query cache."""
    output = shell.folder / "output"
    if unpacked:
        subprocess.run(["tar", "--no-same-owner", "-xf", ARCHIVE_1_1], cwd=shell.folder, check=True)
    else:
        shutil.copy(ARCHIVE_1_1, output)
    assert shell.query("select name, state, attempts from jobs where name != 'spare' order by id") == [
        ("sort", "succeeded", 1),
        *((f"load-{number}", "succeeded", 2) for number in (1, 2, 3)),
        ("ranks", "succeeded", 1),
        ("broken", "failed", 2),
        *((name, "succeeded", 1) for name in ("power-3", "power-4", "total")),
    ]
    assert shell.json("status")["jobs"]["total"] == 9  # The update removed `spare`.
    assert all(check["passed"] for check in shell.json("replay", "--verify"))
    assert [shell("logs", "load-2", "--attempt", n).stdout for n in (1, 2)] == ["frist 2\n", "first 2\n"]
    assert "no such input" in shell("errors").stdout
    assert walkaway.Run(output).value("total") == 24
