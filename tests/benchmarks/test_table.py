"""The benchmarks' judgement and arithmetic. Nothing here measures speed."""

import time

import pytest

from benchmarks import __main__ as command
from benchmarks import launching
from benchmarks.bench import WALKAWAY, Bench, BenchmarkError, times, write_commands
from benchmarks.busy import Span, plateau
from benchmarks.fleet import Fleet, count_inodes
from benchmarks.metered_world import MeteredWorld
from benchmarks.simulated import judge
from benchmarks.table import Result, Row, figures, report
from benchmarks.workflows import clone, require_succeeded
from chaos.simulator.world import SHAPE


@pytest.fixture
def bench(tmp_path):
    return Bench(Result("test", "measured", 1), tmp_path, tmp_path, runs=3)


@pytest.mark.parametrize(
    ("bound", "value", "verdict"),
    [
        ("at most", 5, "met"),
        ("at most", 5.001, "missed"),
        ("at least", 5, "met"),
        ("at least", 4.999, "missed"),
        ("under", 4.999, "met"),
        ("under", 5, "missed"),
        ("at most", float("nan"), "missed"),
        ("at most", None, "not measured"),
    ],
)
def test_a_figure_is_judged_by_its_bound(bound, value, verdict):
    result = Result("test", "measured", 1, [Row("it", value, "x", 5, bound)])
    assert f"| {verdict} |" in figures([result])
    assert result.passed == (verdict == "met")


def test_a_narrow_miss_is_not_rounded_to_its_target():
    result = Result("test", "measured", 1, [times("it", 1.2504, 1, 1.25)])
    assert "| at most 1.25x | 1.2504x | missed |" in figures([result])


def test_simulated_and_scaled_figures_say_so():
    real = Result("a", "measured", 0.1, [Row("real", 1, "", 2)])
    measured, simulated = report([Result("b", "simulated", 1, [Row("model", 1, "")]), real], "").split(
        "## Sim"
    )
    assert "met (scale 0.1)" in measured and "model" not in measured and "model" in simulated


def test_a_miss_or_a_failure_is_saved_and_fails_the_command(tmp_path, monkeypatch, capsys):
    benchmarks = {
        "broken": lambda bench: bench.run("false"),
        "slow": lambda bench: bench.add(times("slow", 3, 1, 2)),
        "fast": lambda bench: bench.add(times("fast", 1, 1, 2)),
    }
    monkeypatch.setattr(command, "BENCHMARKS", benchmarks)
    monkeypatch.setattr(command, "level_the_field", lambda: None)
    monkeypatch.setattr(command.os, "sync", lambda: None)
    folders = ["--cache", str(tmp_path), "--results", str(tmp_path)]
    assert command.main(folders) == 1
    table = capsys.readouterr().out
    assert "| failed | false exited with 1" in table and "| 3.00x | missed |" in table
    assert [command.main([name, "--saved", *folders]) for name in benchmarks] == [1, 1, 0]


def test_contenders_take_turns_and_are_judged_by_medians(bench):
    order, seconds = [], iter([1, 50, 7, 2])

    def run(name):
        order.append(name)
        return next(seconds)

    assert bench.interleave({"a": lambda: run("a"), "b": lambda: run("b")}, {"b": 1}) == {"a": 2, "b": 7}
    assert order == ["a", "a", "b", "a"]


def test_a_hung_command_is_killed(bench):
    with pytest.raises(BenchmarkError, match="was killed"):
        bench.run("sleep", 600, timeout_s=0.01)


def test_a_copy_of_a_kept_run_can_be_changed_and_the_run_stays_as_it_was(bench):
    kept, jobs = bench.folder() / "output", write_commands(bench.folder() / "jobs.txt", "true", 1)
    bench.run(WALKAWAY, "submit", jobs, "--local", "-o", kept)
    copy = clone(bench, kept)
    bench.run(WALKAWAY, "add", jobs, "--wait", "-o", copy)
    require_succeeded(bench, copy, 2)
    require_succeeded(bench, kept, 1)


def test_a_peer_that_does_not_finish_gets_no_time(bench):
    def quitter(jobs):
        return bench.run("test", jobs, "-lt", 10).seconds

    _, absent = launching._race(bench, lambda jobs: 1.0, {"peer": lambda _: quitter}, 10, {})
    assert "peer failed" in absent["peer"] and list(bench.result.samples_s) == ["walkaway"]


def test_idle_time_counts_only_between_ramp_up_and_tail():
    spans = [Span("a", 0, 14), Span("b", 10, 20), Span("a", 18, 40), Span("b", 20, 21)]
    assert plateau(spans, runners=2, slots_each=1) == (10, 20, 80)
    with pytest.raises(BenchmarkError, match="2 runners ran jobs, not 3"):
        plateau(spans, runners=3, slots_each=1)


def test_a_fleet_misses_each_simulated_target():
    small = Fleet(10, 10_000, 99, 20, 500, 700, 1, 1000, 100, 50)
    large = Fleet(100, 100_000, 96.9, 20, 500, 700, 1, 12_100, 100, 2201)
    assert [row.verdict for row in judge([small, large]) if row.limit] == ["missed"] * 3
    assert [row.verdict for row in judge([small]) if row.limit] == ["met"] * 3


@pytest.mark.parametrize(("role", "charged"), [("submitter", True), ("runner", False)])
def test_only_a_submitters_cpu_time_passes_on_the_virtual_clock(role, charged):
    with MeteredWorld(1, SHAPE) as world:
        process, took_s = world.new_process(world.login, role, None), []

        def work():
            began_s, until_s = world.kernel.now, time.process_time() + 0.02
            while time.process_time() < until_s:
                pass
            process.sleep(0.001)
            took_s.append(world.kernel.now - began_s)

        world.start(process, work)
        world.run_until_quiet()
    assert (took_s[0] >= 0.02) == charged


def test_hard_links_are_one_inode():
    with MeteredWorld(1, SHAPE) as world:
        tombstone = b"buried"
        for path, data in {"/a": None, "/b": None, "/a/1": tombstone, "/a/2": tombstone}.items():
            world.fs.add(path, data)
        for path, data in {"/b/1": tombstone, "/b/empty": b"", "/b/also-empty": b""}.items():
            world.fs.add(path, data)
        assert count_inodes(world.fs) == 6
