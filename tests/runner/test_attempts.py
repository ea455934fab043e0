import pytest

from tests.desk import StillClock
from walkaway.runner.core.attempts import Attempts
from walkaway.runner.core.ports import Exit, Launch
from walkaway.workflow.model.jobs import Checkpoint, Context, Needs


class SignalLog:
    continued_at = grace_ends_at = None

    def __init__(self):
        self.signals = []

    def start(self, launch):
        pass

    def signal(self, job, name):
        self.signals.append(name)


def started(needs=None, at_s=100.0):
    node = SignalLog()
    attempts = Attempts(node, StillClock())
    attempts.move_end(drain_s=940, end_s=1000)
    attempts.full_walltime_cutoff_s = 5
    attempts.begin(Launch(0, 1, "a", "true", Context(), needs or Needs(), 0), at_s)
    attempts.launch(0, at_s)
    return attempts, node


def ending(attempts, exit_code, now_s=990.0):
    attempts.exited([Exit(0, exit_code)], now_s)
    [(_, ended)] = attempts.collect_finished(now_s + 1)
    return ended.outcome, ended.cause


def test_a_timeout_is_term_then_kill():
    attempts, node = started(Needs(timeout_s=50))
    for now_s, signals in ((149, []), (150, ["TERM"]), (160, ["TERM", "KILL"])):
        attempts.fire_alarms(now_s)
        assert node.signals == signals
    assert ending(attempts, 0) == ("timeout", None)


@pytest.mark.parametrize(("at_s", "cause"), [(100.0, "walltime"), (3.0, "outlasted")])
def test_a_job_that_we_signalled_is_interrupted_whatever_it_exits_with(at_s, cause):
    attempts, _ = started(at_s=at_s)
    attempts.stop_all("walltime", 940, 10)
    assert ending(attempts, 0) == ("interrupted", cause)


def test_an_exit_just_after_slurms_sigcont_waits_for_the_sigterm_that_may_follow():
    attempts, node = started()
    node.continued_at = 500.0
    attempts.exited([Exit(0, 0)], 500.01)
    assert attempts.collect_finished(500.02) == []
    attempts.stop_all("terminated", 500.03, 10)
    assert [ended.outcome for _, ended in attempts.collect_finished(500.04)] == ["interrupted"]


def test_a_job_killed_by_someone_else_has_failed():
    assert ending(started()[0], -9) == ("failed", None)


def test_a_checkpoint_is_asked_for_with_its_full_notice_before_the_drain():
    attempts, node = started(Needs(checkpoint=Checkpoint("USR1", before_s=200)))
    attempts.fire_alarms(739)
    assert node.signals == []
    attempts.fire_alarms(740)
    assert node.signals == ["USR1"]
    assert ending(attempts, 85) == ("interrupted", "checkpoint")


def test_a_suspension_counts_against_no_timeout():
    attempts, node = started(Needs(timeout_s=50))
    attempts.postpone(300)
    attempts.fire_alarms(449)
    assert node.signals == [] and attempts.drain_s == 1240


def told_to_save(signal):
    attempts, node = started(Needs(checkpoint=Checkpoint(signal, before_s=200)))
    attempts.fire_alarms(740)
    assert node.signals == [signal]
    return attempts, node


@pytest.mark.parametrize(
    ("signal", "exit_code", "expected"),
    [
        ("USR1", 0, ("succeeded", None)),
        ("USR1", -10, ("interrupted", "walltime")),
        ("TERM", 0, ("interrupted", "walltime")),
    ],
)
def test_a_job_that_saves_and_goes_on_to_its_end_has_succeeded(signal, exit_code, expected):
    assert ending(told_to_save(signal)[0], exit_code, now_s=900) == expected


def test_a_job_that_saved_and_was_then_told_to_stop_has_not_succeeded():
    attempts, _ = told_to_save("USR1")
    attempts.stop_all("walltime", 940, 10)
    assert ending(attempts, 0) == ("interrupted", "walltime")


def test_a_job_that_saved_and_then_got_slurms_sigterm_before_us_has_not_succeeded():
    attempts, node = told_to_save("USR1")
    node.continued_at = 800.0
    attempts.exited([Exit(0, 0)], 800.01)
    assert attempts.collect_finished(800.02) == []
    attempts.stop_all("terminated", 800.03, 10)
    assert [ended.cause for _, ended in attempts.collect_finished(800.04)] == ["terminated"]


@pytest.mark.parametrize(("grace_ends_at", "kill_s"), [(None, 230), (210, 230), (500, 500)])
def test_a_checkpoint_has_its_notice_or_a_preemptions_grace_whichever_is_longer(grace_ends_at, kill_s):
    attempts, node = started(Needs(checkpoint=Checkpoint("USR1", before_s=30)))
    attempts.stop_all("terminated", 200, 10)
    node.grace_ends_at = grace_ends_at
    attempts.fire_alarms(kill_s - 1)
    assert node.signals == ["USR1"]
    attempts.fire_alarms(kill_s)
    assert node.signals == ["USR1", "KILL"]


def test_a_fenced_runners_jobs_get_no_grace_even_in_a_preemption():
    attempts, node = started(Needs(checkpoint=Checkpoint("USR1", before_s=30)))
    node.grace_ends_at = 500
    attempts.stop_all("terminated", 200, 10)
    attempts.stop_all("terminated", 201, 0)
    attempts.fire_alarms(201)
    assert node.signals == ["USR1", "KILL"]
