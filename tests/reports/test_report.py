import os
import subprocess
import sys

import pytest

from tests.desk import Desk, flow_of, many
from tests.reports.browser import chromium
from tests.reports.support import cli, finish, known_history
from walkaway.eventstore.format import events as ev
from walkaway.reports.usage.tallies import ATTEMPTS_MAX

FILES = ("report.html", "results.txt", "errors.txt", "stats.txt")
ODD = "</script><b id=odd>{{body}}&amp;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(autouse=True)
def no_sacct(monkeypatch):
    monkeypatch.setattr("walkaway.schedulers.slurm.sacct._run_sacct", lambda *_: None)


def submit(folder, *arguments, **options):
    command = [sys.executable, "-m", "walkaway", "submit", "--local", "-o", folder / "output", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


def test_a_workflow_leaves_its_report_and_a_flawless_one_loads_nothing_heavy(tmp_path):
    assert submit(tmp_path, "-", input="true\ntrue\n", umask=0).returncode == 0
    output = tmp_path / "output"
    assert {(output / name).stat().st_mode & 0o777 for name in FILES} == {0o644}
    assert "succeeded. 2 jobs: 2 succeeded" in (output / "results.txt").read_text()
    assert (output / "errors.txt").read_text() == "No errors.\n"

    command = [sys.executable, "-X", "importtime", "-m", "walkaway", "report", "--final"]
    env = os.environ | {"WALKAWAY_OUTPUT": str(output)}
    lines = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "walkaway.reports.html.page" in imported and not imported & {"duckdb", "jinja2", "rich", "psutil"}


def test_names_and_output_stay_text(tmp_path, browser):
    name = ODD.replace("/", "")
    (tmp_path / "odd.toml").write_text(
        f"name = '{ODD}'\n[[jobs]]\nname = '{name}'\n"
        f"command = '''printf '{ODD}\\033[2J' >&2; sleep 0.3; exit 3'''"
    )
    assert submit(tmp_path, "odd.toml").returncode == 1
    browser.open(tmp_path / "output/report.html")
    assert browser.evaluate("byId('odd')") is None
    assert browser.text("h1").startswith(ODD) and ODD in browser.text("pre")
    assert browser.hover_on_colour("#lanes", "failed").startswith(name)
    assert browser.complaints() == []
    assert "\x1b" not in (tmp_path / "output/errors.txt").read_text()


def test_the_browser_notices_what_it_should(tmp_path, browser):
    (tmp_path / "bad.html").write_text("<img src='absent.png'><script>absent()</script>")
    browser.open(tmp_path / "bad.html")
    complaints = str(browser.complaints())
    assert "absent.png" in complaints and "absent is not defined" in complaints


def test_a_large_run_is_shaded_and_keeps_its_failures(tmp_path, browser):
    desk = Desk(tmp_path, many(3 * ATTEMPTS_MAX, estimate="0.01s"))
    runner = desk.grant(cpus=1024, rounds=2)
    finish(desk, runner, 15, "j1", outcome="timeout")
    desk.step()
    while desk.state.unfinished:
        finish(desk, runner, 1, *list(runner.record.held)[:1024])
        runner.write(*(ev.Sampled(desk.clock.time, {"cpu_percent": 50}) for _ in range(1000)))
        desk.step()
    cli("report", "--final", "-o", tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 80_000
    listed = (tmp_path / "results.txt").read_text().splitlines()
    assert listed[5].split()[:2] == ["j1", "failed"] and "10,000 more jobs" in listed[-1]
    browser.open(tmp_path / "report.html", scheme="dark")
    assert browser.hover_on_colour("#lanes", "timeout").startswith("j1\n")
    assert "% in use" in browser.hover_on_colour("#lanes", "succeeded")
    assert browser.complaints() == []


def test_a_report_before_anything_has_run(tmp_path, browser):
    Desk(tmp_path, flow_of(a={}))
    cli("report", "--final", "-o", tmp_path)
    browser.open(tmp_path / "report.html")
    assert "No runner has started yet." in browser.text("main") and browser.complaints() == []


def test_the_plots_of_collect(tmp_path, browser):
    cli("stats", "collect", "-o", tmp_path, "--pid", os.getpid(), "--interval", "0.05", "--duration", "0.5")
    browser.open(tmp_path / "plots.html")
    shown = browser.picture("#plots canvas")
    browser.click("#plots .toggle")
    assert browser.picture("#plots canvas") != shown and browser.complaints() == []


def test_the_page_goes_where_it_is_told_and_over_nothing_else(tmp_path):
    known_history(tmp_path / "a")
    assert cli("report", "-o", tmp_path / "a").stdout == f"{tmp_path}/a/report.html\n"
    assert "a charge of 7" in cli("report", "-", "-o", tmp_path / "a", "--rate", 7).stdout
    (tmp_path / "study.toml").write_text("mine")
    cli("report", tmp_path / "study.toml", "-o", tmp_path / "a", code=2)
    assert (tmp_path / "study.toml").read_text() == "mine"
    assert (
        f"{tmp_path}/no/a.html" in cli("report", tmp_path / "no/a.html", "-o", tmp_path / "a", code=2).stderr
    )
