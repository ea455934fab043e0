"""The quick part of the scenarios, and the command that runs them."""

import pytest
from click.testing import CliRunner

from chaos.__main__ import conclude, main
from chaos.checker import Violation
from chaos.outcome import Outcome
from chaos.scenarios import run
from chaos.testbed.harness import unavailable


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.testbed] * bool(run.SCENARIOS[name].bed)) for name in run.QUICK],
)
def test_a_real_fault_breaks_no_promise(name):
    bed = run.SCENARIOS[name].bed
    if reason := bed and unavailable(fs=bed.fs, cgroups=bed.cgroups):
        pytest.skip(reason)
    outcome = run.run_scenario(name)
    assert not outcome.violations, outcome.story()
    assert outcome.injected


def test_a_scenario_whose_fault_never_shows_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setitem(run.SCENARIOS, "calm/local", run.Scenario("none", lambda scene: None, None))
    outcome = run.run_scenario("calm/local")
    assert outcome.violations == [Violation("fault", "the scenario saw no fault")]
    assert outcome.kept.is_dir()


def test_the_table_counts_misses_and_any_violation_fails_the_command(capsys):
    passed, missed = (Outcome("sweep, local", "SIGKILL runner", f"p{n}", "", n) for n in (1, 0))
    failed = Outcome("sweep, local", "SIGKILL runner", "p2", "again", 1, [Violation("P3", "it ran twice")])
    assert conclude([passed, missed], "") == 0
    capsys.readouterr()
    assert conclude([passed, missed, failed], "") == 1
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Not reached: p0", "P3: it ran twice", "rerun: again", "total 3 2 1 1"} <= set(lines)


@pytest.mark.parametrize("arguments", ["sweep --point nonsense", "scenarios --scenario nonsense"])
def test_asking_for_what_does_not_exist_is_no_pass(arguments):
    result = CliRunner().invoke(main, arguments.split())
    assert result.exit_code == 2
    assert "--list" in result.stderr
