"""data/sacct-energy.txt holds figures from SchedMD's public ticket 20207, cut to six columns."""

import os
import time
from pathlib import Path

import psutil
import pytest

from walkaway.common.errors import InputError
from walkaway.reports.cost.accounting import listed_costs, total_row
from walkaway.reports.cost.energy import parse_listing, read_listing, read_sacct

LISTING = Path(__file__).parent / "data" / "sacct-energy.txt"
TEXT = LISTING.read_text()
HEADER, _, ROWS = TEXT.partition("\n")
RIGHT = {
    "7352012": (4576, "ok"),
    "7352013": (None, "implausible"),
    "7393882": (None, "missing"),
    "7402270": (None, "invalid"),
    "7403327": (82123795, "from_steps"),
    "1464": (703, "from_steps"),
}


def figures(rows):
    return {row.slurm_id: (row.energy_joules, row.energy_quality) for row in rows}


def only(*lines, fields="JobID,AllocNodes,ElapsedRaw,ConsumedEnergyRaw"):
    (row,) = parse_listing("\n".join(lines), "listing", fields)
    return row


def test_real_rows_get_their_right_values_and_a_reason():
    rows = read_listing(LISTING)
    assert figures(rows) == RIGHT
    assert [bool(row.energy_reason) for row in rows] == [row.energy_quality != "ok" for row in rows]
    assert rows[1].node_hours == pytest.approx(151521 / 3600)


def test_the_total_leaves_out_bad_figures_and_says_what_it_covers():
    total = total_row(listed_costs(read_listing(LISTING)), rate=None)
    assert total["energy_joules"] == 4576 + 82123795 + 703
    assert (total["energy_allocations"], total["allocations"]) == (3, 6)
    assert total["energy_node_hours"] == pytest.approx((22 + 86413 + 7) / 3600)
    assert total_row([], rate=None)["energy_joules"] is None


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("|\n", "\n"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("|", ";"),
        "$ sacct -p -o JobID,AllocNodes\n\n" + TEXT,
        TEXT + "\n" + TEXT,
        HEADER.lower() + "\n" + ROWS,
    ],
)
def test_other_ways_to_save_the_listing(text):
    assert parse_listing(text, "listing") == read_listing(LISTING)


def test_a_listing_without_a_header_needs_fields():
    assert (
        figures(parse_listing(ROWS, "x", "jobid%20,nnodes,ncpus,elapsedraw,state,consumedenergyraw")) == RIGHT
    )
    with pytest.raises(InputError, match=r"saved\.txt.*--fields"):
        parse_listing(ROWS, "saved.txt")
    with pytest.raises(InputError, match="line 1: expected 2 columns"):
        parse_listing(ROWS, "saved.txt", "jobid,state")


def test_a_listing_cut_inside_a_figure_is_refused():
    with pytest.raises(InputError, match="line 2: the listing stops"):
        parse_listing(HEADER + "\n7352012|1|40|22|FAILED|45", "x")


@pytest.mark.parametrize(
    ("column", "cell", "right"),
    [
        ("TRESUsageInTot", "cpu=00:00:01,energy=18014398509476944K,mem=1K", (None, "invalid")),
        ("TRESUsageInTot", "energy=16?", (None, "invalid")),
        ("TRESUsageInTot", "energy=50000K", (51200000, "ok")),
        ("ConsumedEnergy", "82.12M", (82120000, "ok")),
        ("ConsumedEnergyRaw", "0", (None, "missing")),
        ("ConsumedEnergyRaw", "123.795", (None, "invalid")),
        ("ConsumedEnergyRaw", "-5", (None, "invalid")),
        ("ConsumedEnergyRaw", "12", (None, "implausible")),
        ("ConsumedEnergyRaw", "4294967294", (None, "invalid")),
    ],
)
def test_spellings_of_a_figure(column, cell, right):
    row = only(f"1|1|1-00:00:13|14-Jun-2024_15:02|{cell}", fields=f"JobID,NNodes,Elapsed,Start,{column}")
    assert (row.energy_joules, row.energy_quality, row.elapsed_s) == (*right, 86413)


def test_steps_in_turn_or_on_different_nodes_add_up():
    assert only("1|1|20|2000", "1.0|1|10|1000", "1.1|1|10|1000").energy_quality == "ok"
    assert only("1|1|20|", "1.0|1|10|1000", "1.1|1|10|1000").energy_joules == 2000
    assert only("1|2|10|2000", "1.0|1|10|1000", "1.1|1|10|1000").energy_joules == 2000


def test_times_show_an_overlap_that_durations_hide():
    fields = "JobID,AllocNodes,Start,End,ConsumedEnergyRaw"
    job, step = "1|1|1700000000|1700000100|16000", "|1|1700000000|1700000040|8000"
    assert only(job, "1.0" + step, "1.1" + step, fields=fields).energy_joules is None
    batch = "1.batch|1|1700000000|1700000100|12000"
    assert only(job, batch, "1.0" + step, "1.1" + step, fields=fields).energy_joules == 12000


def test_the_batch_step_speaks_for_its_own_node_only():
    assert only("1|4|100|", "1.batch|1|100|20000").energy_joules is None
    assert only("1|4|100|", "1.batch|1|100|20000", "1.extern|4|100|80000").energy_joules == 80000


def test_both_runs_of_a_requeued_job_count():
    fields = "JobID,AllocNodes,ElapsedRaw,State,ConsumedEnergyRaw"
    row = only("1|1|1800|REQUEUED|300000", "1|1|1800|COMPLETED|400000", fields=fields)
    assert (row.node_hours, row.energy_joules, row.state) == (1, 700000, "COMPLETED")
    assert only("1|1|1800|REQUEUED|", "1|1|1800|COMPLETED|400000", fields=fields).energy_joules is None


def test_a_bar_in_a_job_name_moves_no_column():
    assert (
        only("1|a|b|1|10|999", fields="JobID,JobName,NNodes,ElapsedRaw,ConsumedEnergyRaw").energy_joules
        == 999
    )


@pytest.fixture
def sacct(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "sacct").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "sacct").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


def test_the_users_settings_do_not_reach_sacct(sacct, monkeypatch):
    monkeypatch.setenv("SACCT_FORMAT", "jobname")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    sacct(f'[ -z "$SACCT_FORMAT" ] && [ "$SLURM_TIME_FORMAT" = %s ] && cat "{LISTING}"')
    assert figures(read_sacct(RIGHT)) == RIGHT


@pytest.mark.parametrize("script", ["echo Slurm accounting storage is disabled >&2; exit 1", "echo nonsense"])
def test_a_broken_sacct_gives_none(sacct, script):
    sacct(script)
    assert read_sacct([1]) is None


def test_a_missing_sacct_gives_none_and_no_ids_ask_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_sacct([1]) is None
    assert read_sacct([]) == []


def test_a_hung_sacct_is_ended_with_its_children(sacct, tmp_path):
    sacct(f'sleep 600 & echo $! > "{tmp_path}/pid"; wait')
    timeout_s = 0.2
    while not (tmp_path / "pid").exists() or not (pid := (tmp_path / "pid").read_text()):
        assert read_sacct([1], timeout_s) is None
        timeout_s *= 2
    try:
        while psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
