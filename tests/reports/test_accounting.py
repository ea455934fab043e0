import os
from pathlib import Path

import pytest

from tests.desk import Desk, many
from tests.reports.support import cli, finish, known_history, rows
from walkaway.eventstore.format import events as ev

LISTING = Path(__file__).parent / "data/sacct-energy.txt"
HEADER = "JobID|AllocNodes|AllocCPUS|ElapsedRaw|State|ConsumedEnergyRaw"


@pytest.fixture(autouse=True)
def sacct(tmp_path, monkeypatch):
    """A stand-in that fails, until it is given a script."""
    program = tmp_path / "bin/sacct"
    program.parent.mkdir()
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")

    def does(script):
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    does("exit 1")
    return does


def used(*arguments):
    return [row for row in rows("accounting", *arguments) if row["node_hours"]]


@pytest.mark.parametrize("script", ["exit 1", "sleep 600"])
def test_without_sacct_the_events_answer(tmp_path, sacct, monkeypatch, script):
    known_history(tmp_path / "a")
    sacct(script)
    monkeypatch.setattr("walkaway.reports.cost.energy.SACCT_TIMEOUT_S", 0.3)
    (row,) = used("-o", tmp_path / "a", "--rate", 10)
    assert (row["source"], row["node_hours"], row["cpu_hours"], row["charge"]) == ("events", 1, 4, 10)
    assert (row["idle_share"], row["energy_joules"], row["energy_quality"]) == (0.75, None, "missing")


def test_sacct_is_preferred_unless_it_lists_another_job(tmp_path, sacct):
    slurm_id = known_history(tmp_path / "a").runners[0].scheduler_id
    sacct(f"echo '{HEADER}\n{slurm_id}|1|4|7200|COMPLETED|3600000'")
    (row,) = used("-o", tmp_path / "a")
    assert (row["source"], row["node_hours"], row["idle_share"]) == ("sacct", 2, 0.875)
    assert (row["energy_joules"], row["energy_quality"]) == (3_600_000, "ok")
    assert used("-o", tmp_path / "a", "--no-sacct")[0]["node_hours"] == 1

    sacct(f"echo '{HEADER}\n{slurm_id}|1|4|20|COMPLETED|9000'")
    (row,) = used("-o", tmp_path / "a")
    assert (row["source"], row["node_hours"], row["energy_joules"]) == ("events", 1, None)
    assert "does not match" in row["energy_reason"]


def test_several_workflows_add_up_and_none_counts_twice(tmp_path):
    known_history(tmp_path / "a", joules=5000)
    known_history(tmp_path / "b")
    folders = ("-o", tmp_path / "a", "-o", tmp_path / "b", "-o", f"{tmp_path}/b/../a")
    assert [row["charge"] for row in used(*folders, "--by", "workflow", "--rate", 3)] == [3, 3]
    (total,) = used(*folders, "--by", "total")
    assert (total["allocations"], total["node_hours"], total["counter_joules"]) == (2, 2, 5000)
    assert total["counter_node_hours"] == pytest.approx(0.5, abs=0.01)


def test_a_listing_gives_checked_energy_and_its_coverage(tmp_path):
    found = {row["slurm_id"]: row["energy_joules"] for row in rows("accounting", "--from", LISTING)}
    assert found == {
        "7352012": 4576, "7352013": None, "7393882": None, "7402270": None, "7403327": 82123795, "1464": 703,
    }  # fmt: skip
    text = cli("accounting", "--from", LISTING).stdout
    assert "22.8 kWh, covering 3 of 6 allocations and 24 of 66.4 node-hours" in text
    assert "went backwards" in text

    bare = tmp_path / "bare.txt"
    bare.write_text(LISTING.read_text().partition("\n")[2])
    assert "--fields" in cli("accounting", "--from", bare, code=2).stderr
    assert cli("accounting", "--from", bare, "--fields", HEADER.replace("|", ",")).stdout == text


@pytest.mark.parametrize(("by", "subject"), [("job", "job"), ("kind", "kind")])
def test_the_counter_is_shared_by_cpus_held(tmp_path, by, subject):
    known_history(tmp_path / "a", joules=5000)
    shares = used("-o", tmp_path / "a", "--by", by)
    assert sorted(row[subject].partition(":")[0] for row in shares) == ["big", "small"]
    for row in shares:
        assert (row["estimated_energy_joules"], row["node_hours"]) == pytest.approx((2500, 0.5))
    assert "estimate" in cli("accounting", "-o", tmp_path / "a", "--by", by).stdout


def test_two_runners_on_one_node_do_not_count_its_counter_twice(tmp_path):
    desk = Desk(tmp_path / "a", many(8), jobs_per_node=4)
    runners = [desk.grant(host="n1", rounds=0), desk.grant(host="n1", rounds=2)]
    finish(desk, runners[0], 10, runners[0].jobs[0])
    for runner in runners:
        runner.write(*(ev.Sampled(desk.clock.time, {"energy_joules": joules}) for joules in (300, 800)))
    assert used("-o", tmp_path / "a", "--by", "total")[0]["counter_joules"] == 800


@pytest.mark.parametrize(
    "flags",
    [
        ("--rate", "-1"),
        ("--rate", "nan"),
        ("--fields", "JobID"),
        ("--from", LISTING, "--by", "job"),
        ("--from", "/no"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, flags):
    known_history(tmp_path / "a")
    monkeypatch.setenv("WALKAWAY_OUTPUT", str(tmp_path / "a"))
    assert cli("accounting", *flags, code=2).stdout == ""
