"""The quick part of the crash sweep, and the rules by which it names points and judges its own coverage."""

import pytest

from chaos.outcome import Outcome
from chaos.sweep import run
from chaos.sweep.points import MOMENTS, Point, choose, missing_moments, points_of
from chaos.sweep.stage import set_stage
from chaos.sweep.trial import AFTER_PACK, Trial

STALE_WRITER = Point.parse("local/calm/submitter/before/link/control-commit/Requeued/1")


def row(*details, call="link", kind="control-commit"):
    return {"role": "submitter", "when": "before", "call": call, "kind": kind, "details": list(details)}


def failures(outcomes):
    return "\n".join(outcome.story() for outcome in outcomes if outcome.violations)


@pytest.mark.parametrize(
    ("backend", "seed"), [("local", 1), pytest.param("slurm", 2, marks=pytest.mark.testbed)]
)
def test_a_sample_of_crash_points_breaks_no_promise(backend, seed):
    with set_stage(slurm=backend == "slurm") as stage:
        points, listings = run.list_points(stage, [backend])
        assert not failures(listings)
        assert not missing_moments(points)
        strikes = run.sample(points, seed, 5)
        outcomes = run.strike_all(stage, strikes, at_once=3).values()
    assert not failures(outcomes)
    assert [outcome.injected for outcome in outcomes] == [1] * 5


def test_a_stopped_writer_wakes_after_a_takeover_and_loses():
    with set_stage(slurm=False) as stage:
        trial = Trial(stage, "local", "calm", STALE_WRITER, "STOP")
        outcome = trial.run()
    assert not failures([outcome])
    assert outcome.injected == 1
    assert outcome.note.startswith("woke after a takeover")
    assert len({row["process"] for row in trial.trace if "LeaseAcquired" in row["details"]}) >= 3


def test_the_sweep_notices_a_commit_that_overwrites_its_rival(tmp_path, monkeypatch):
    """Without put-if-absent, the woken writer replaces a commit of its successor."""
    (tmp_path / "sabotage.py").write_text(
        "import os\n"
        "from walkaway.eventstore.log.disk import SystemDisk\n"
        "def link(self, source, target):\n"
        "    try:\n"
        "        os.link(source, target)\n"
        "    except FileExistsError:\n"
        "        os.replace(source, target)\n"
        "SystemDisk.link = link\n"
    )
    with set_stage(slurm=False) as stage:
        inject = stage.env["PYTHONPATH"].split(":")[0]
        (tmp_path / "sitecustomize.py").write_text(
            f"import sabotage\nexec(open('{inject}/sitecustomize.py').read())"
        )
        stage.env["PYTHONPATH"] = f"{tmp_path}:{stage.env['PYTHONPATH']}"
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        outcome = Trial(stage, "local", "calm", STALE_WRITER, "STOP", finish_s=60).run()
    assert "P5" in {violation.promise for violation in outcome.violations}
    assert (outcome.kept / "output/events").is_dir()
    assert outcome.rerun == f"python -m chaos sweep --point {STALE_WRITER} --signal STOP"


def test_a_commit_is_found_by_its_leading_event_whatever_it_shares_a_batch_with():
    trace = [row("Admitted", "Assigned"), row("Assigned", "Requeued"), row("Unblocked", "Assigned")]
    named = [(point.detail, point.occurrence) for point in points_of(trace, "local", "calm")]
    assert named == [("Admitted", 1), ("Requeued", 1), ("Assigned", 3)]


def test_a_poll_is_struck_a_few_times_and_a_loss_adds_only_new_calls():
    polls = [row("Stream.poll", call="open")] * 100
    calm = points_of(polls, "local", "calm")
    loss = points_of([*polls, row("Sealed", kind="runner-commit")], "local", "loss")
    chosen = [(point.course, point.detail, point.occurrence) for point in choose([calm, loss], 1)]
    assert chosen == [*(("calm", "Stream.poll", n) for n in (1, 6, 18)), ("loss", "Sealed", 1)]


@pytest.mark.parametrize("injected", [0, 1])
def test_only_a_point_that_was_struck_counts_as_covered(injected):
    point = Point.parse("slurm/calm/submitter/before/link/control-commit/Finished/1")
    outcome = Outcome("sweep", "", "", "", injected, note=AFTER_PACK)
    (coverage,) = run.check_coverage({(point, "STOP"): outcome})
    gaps = [violation.detail for violation in coverage.violations]
    assert sum(gap.startswith("SIGKILL") for gap in gaps) == len(MOMENTS)
    assert ("SIGSTOP never struck the finish, before the link" in gaps) == (not injected)
    assert ("no stalled writer of the control stream woke after a pack" in gaps) == (not injected)
    assert "no stalled sealer woke after a pack" in gaps
