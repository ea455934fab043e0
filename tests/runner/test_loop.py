"""How a runner leaves. It has one slot and two jobs, and no submitter ever answers it."""

import pytest

from tests.desk import Desk, many
from tests.runner.fakes import FakeNode, FakeSubmitter
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import runner_decoder
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.stream import Stream
from walkaway.runner.core.loop import RunnerConfig, RunnerLoop
from walkaway.runner.core.ports import Exit
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group, Timing


class Running:
    def __init__(self, store):
        self.store, self.node, self.head = store, FakeNode(store.clock), read_head(store)
        self.control = Stream(store, "control", self.head.number, self.head.header.id)
        self.send(
            ev.Admitted("0-r", 1, {"default": Group()}),
            ev.Assigned("0-r", ((0, 2),), 1, Needs(), "first/0.json", 0),
        )

    def send(self, *events):
        self.control.append(self.control.draft(events, "test", 1.0))

    def once_a_job_runs(self, action):
        def on_wait():
            if self.node.started:
                self.node.on_wait = lambda: None
                action()

        self.node.on_wait = on_wait

    def run(self, left_s=None):
        joined = ev.Joined(ev.Process("node", 1, ""), Resources(1, 1 << 30, 0))
        config = RunnerConfig("0-r", joined, Timing(lease_s=4, idle_s=4), left_s)
        return RunnerLoop(self.store, self.head, config, self.node, FakeSubmitter()).run().reason

    def written(self, kind):
        commits = Stream(self.store, "0-r").drain(sure=True)
        events = (event for commit in commits for event in runner_decoder.decode_lines(commit.body))
        return [event for event in events if isinstance(event, kind)]


@pytest.fixture
def running(tmp_path):
    return Running(Desk(tmp_path, many(2)).store)


def test_at_the_walltime_it_stops_its_job_and_returns_the_other(running):
    assert running.run(left_s=60) == "walltime"
    assert [(ended.job, ended.outcome) for ended in running.written(ev.Ended)] == [(0, "interrupted")]
    assert running.written(ev.Returned) == [ev.Returned(((1, 2),))]


def test_a_signal_interrupts_the_job_and_does_not_fail_it(running):
    running.once_a_job_runs(lambda: setattr(running.node, "terminated", True))
    assert running.run() == "terminated"
    assert [ended.cause for ended in running.written(ev.Ended)] == ["terminated"]


def test_a_failed_setup_starts_no_job(running):
    running.node.failure = "no such module"
    assert (running.run(), running.node.started) == ("setup_failed", [])
    assert running.written(ev.Returned) == [ev.Returned(((0, 2),))]


def test_with_no_submitter_it_finishes_its_jobs_and_leaves(running):
    running.node.start = lambda launch: running.node.exits.append(Exit(launch.job, 0))
    assert (running.run(), running.node.ran_teardown) == ("abandoned", True)
    assert [ended.outcome for ended in running.written(ev.Ended)] == ["succeeded", "succeeded"]


def test_once_it_is_given_up_it_records_nothing_more_and_runs_no_teardown(running):
    running.once_a_job_runs(lambda: running.send(ev.Released("0-r")))
    assert (running.run(), running.node.ran_teardown) == ("silent", False)
    assert running.written(ev.Ended | ev.Sealed) == []
