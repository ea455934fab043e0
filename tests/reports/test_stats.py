import csv
import math
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaos.testbed.harness import wait_for
from tests.desk import GIB, Desk, flow_of, many
from tests.reports.support import cli, finish, known_history, rows
from walkaway.common.units import parse_duration
from walkaway.eventstore.format import events as ev
from walkaway.reports.usage.formatting import duration
from walkaway.reports.usage.series import Series, Spans, mean_load
from walkaway.reports.workflow_view import read
from walkaway.submitter.effects.packer import PackSizes

MIB = 1 << 20


def suggested(row):
    return [row[f"suggested_{name}"] for name in ("cpus", "memory_bytes", "estimate_seconds", "slots")]


def test_use_is_set_against_request(tmp_path):
    known_history(tmp_path)
    big, small = sorted(rows("stats", "-o", tmp_path), key=lambda row: row["kind"])
    assert (big["cpus"], big["cpus_used"], big["cpu_efficiency"]) == (3, 1.9, 0.6333)
    assert (big["memory_bytes"], big["max_rss_bytes"], big["estimate_seconds"]) == (4 * GIB, GIB, 1800)
    assert suggested(big) == [2, 1280 * MIB, 720, 4]
    assert suggested(small) == [1, 128 * MIB, 2400, 16]
    assert "--cpus 2 --memory 1.25G --estimate 12m" in cli("stats", "-o", tmp_path).stdout

    (node,) = rows("stats", "--by", "node", "-o", tmp_path)
    assert (node["host"], node["attempts"], node["cpu_percent_mean"]) == ("n1", 2, 20)
    assert node["idle_share"] == pytest.approx(0.5, abs=0.01)
    assert rows("stats", "--by", "metric", "-o", tmp_path) == [
        {"host": "n1", "metric": "cpu_percent", "minimum": 5, "mean": 20, "maximum": 60}
    ]


def test_packing_changes_no_figure(tmp_path):
    known_history(tmp_path / "plain")
    known_history(tmp_path / "packed", sizes=PackSizes(commits=3, commits_per_runner=1, final_commits=1))
    assert read(tmp_path / "packed").history.packed and not read(tmp_path / "plain").history.packed
    assert rows("stats", "-o", tmp_path / "packed") == rows("stats", "-o", tmp_path / "plain")


def test_the_counts_agree_with_the_views(tmp_path):
    desk = Desk(tmp_path, many(12, retries=1), jobs_per_node=4)
    first, second = desk.grant(), desk.grant(rounds=2)
    finish(desk, first, 15, first.jobs[0], outcome="failed", cpu_seconds=3)
    finish(desk, second, 2, *second.jobs[:2], cpu_seconds=1)
    desk.step(2)
    first.start(*first.jobs[:2])
    second.start(second.jobs[0])
    first.die()
    desk.step(10)
    sql = "select host, count(*) as attempts, count(*) filter (outcome in ('failed', 'lost')) as failed "
    expected = rows(
        "events", "query", sql + "from attempts where attempt > 0 group by 1 order by 1", "-o", tmp_path
    )
    assert expected[0] == {"host": "n1", "attempts": 3, "failed": 3}
    nodes = rows("stats", "--by", "node", "-o", tmp_path)
    assert [{key: node[key] for key in expected[0]} for node in nodes] == expected
    assert [node["killed"] for node in nodes] == [1, 0]


def test_a_job_that_ran_out_of_memory_is_not_judged_by_its_peak(tmp_path):
    desk = Desk(tmp_path, flow_of(a={"memory": "1G"}))
    finish(desk, desk.grant(rounds=2), 5, "a", outcome="out_of_memory", max_rss_bytes=300 * MIB)
    (row,) = rows("stats", "-o", tmp_path)
    assert suggested(row) == [None, 2 * GIB, None, None]
    assert "1 ran out of memory" in row["note"]


def test_the_legs_of_a_checkpointed_job_add_up(tmp_path):
    desk = Desk(tmp_path, flow_of(a={"checkpoint": {"before": "1m"}}))
    runner = desk.grant(rounds=2)
    finish(desk, runner, 10, "a", outcome="interrupted", cause="checkpoint")
    desk.step(3)
    finish(desk, runner, 5, "a")
    assert rows("stats", "-o", tmp_path)[0]["max_seconds"] == 15


def test_a_starved_job_is_not_taken_for_an_idle_one(tmp_path):
    desk = Desk(tmp_path, flow_of(a={}))
    runner = desk.grant(rounds=2)
    finish(desk, runner, 10, "a", cpu_seconds=1)
    runner.write(ev.Sampled(desk.clock.time, {"cpu_percent": 100}))
    (row,) = rows("stats", "-o", tmp_path)
    assert row["suggested_slots"] == 4 and "fully busy" in row["note"]


def test_before_any_job_starts(tmp_path):
    Desk(tmp_path, flow_of(a={}))
    assert cli("stats", "-o", tmp_path).stdout == "No job has started yet.\n"
    assert cli("stats", "-o", tmp_path, "--format", "csv").stdout.startswith("kind,group_name,")


@given(st.floats(0.001, 1e7))
def test_a_duration_can_be_typed_back(seconds):
    assert parse_duration(duration(seconds)) == pytest.approx(seconds, rel=0.01)


def test_a_series_keeps_peaks_and_exact_extents():
    series = Series(16)
    for index in range(1001):
        series.add(
            index, {"rss_bytes": 9 if index == 333 else 1} | ({"cpu_percent": index} if index > 500 else {})
        )
    assert series.extents() == {"cpu_percent": (501, 750.5, 1000), "rss_bytes": (1, 1009 / 1001, 9)}
    assert 8 <= len(series.times) <= 16 and series.times[-1] == 1000
    assert max(series.points["rss_bytes"]) == 9 and math.isnan(series.points["cpu_percent"][0])


@given(st.lists(st.tuples(st.floats(-5, 15), st.floats(0, 10), st.integers(1, 8))))
def test_mean_load_is_the_overlap_with_each_bin(found):
    spans = [(start, start + length, weight) for start, length, weight in found]
    expected = [
        sum(weight * max(min(end, at + 2) - max(start, at), 0) / 2 for start, end, weight in spans)
        for at in range(0, 10, 2)
    ]
    assert mean_load([Spans.of(spans[:2]), Spans.of(spans[2:])], 0, 10, 5) == pytest.approx(
        expected, abs=1e-6
    )


def test_collect_measures_the_machine_and_keeps_earlier_data(tmp_path):
    arguments = ("stats", "collect", "-o", tmp_path, "--interval", "0.05", "--duration", "0.2")
    found = {row["metric"]: row for row in rows(*arguments, "--stats", "memory")}
    assert set(found) - {"energy_joules"} == {"memory_percent", "memory_used_bytes"}
    assert 0 < found["memory_percent"]["mean"] < 100
    assert "Machine memory" in (tmp_path / "plots.html").read_text()
    assert "--force" in cli(*arguments, code=2).stderr
    cli(*arguments, "--force")


@pytest.mark.parametrize("by", ["pid", "name"])
def test_collect_follows_a_process(tmp_path, by):
    name = f"hog{os.getpid()}"
    program = (
        f"open('/proc/self/comm', 'w').write('{name}'); held = b'x' * {80 * MIB}; print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as hog:
        hog.stdout.readline()
        target = str(hog.pid) if by == "pid" else name
        command = ["stats", "collect", f"--{by}", target, "--interval", "0.05", "-o", tmp_path]
        with subprocess.Popen([sys.executable, "-m", "walkaway", *command], text=True, **pipes) as collector:
            samples = tmp_path / "samples.csv"
            try:
                wait_for(lambda: samples.exists() and "rss_bytes" in samples.read_text(), "a sample")
            finally:
                if by == "name":
                    collector.send_signal(signal.SIGINT)
                hog.communicate(b"\n")
            assert f"{by} {target}" in collector.communicate()[0] and collector.returncode == 0
    first = next(
        row for row in csv.DictReader(samples.read_text().splitlines()) if row["metric"] == "rss_bytes"
    )
    assert 80 * MIB < float(first["value"]) < 160 * MIB
    assert "Process memory" in (tmp_path / "plots.html").read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--pid", 2**22), "No process has the id"),
        (("--stats", "gpu"), "'gpu' is not one of"),
        (("--interval", "soon"), "--interval"),
        (("--interval", "1ms"), "--interval"),
    ],
)
def test_collect_refuses_bad_input_and_writes_nothing(tmp_path, flags, words):
    assert words in cli("stats", "collect", "-o", tmp_path / "new", *flags, code=2).stderr
    assert not (tmp_path / "new").exists()
