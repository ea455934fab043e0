"""Runs the scenario files beside this one: a real submitter, with scripted runners and a scripted queue.

A line that starts with ">" is a step, and the indented lines below it are what the submitter then decided.
After a change to the planner, run them with WALKAWAY_REWRITE_SCENARIOS=1 and review the difference.
"""

import os
import shlex
from pathlib import Path

import pytest
from msgspec import structs

from tests.desk import Desk
from walkaway.common.ranges import ids_in
from walkaway.eventstore.format import events as ev
from walkaway.workflow.read.builder import WorkflowBuilder

REWRITE = os.environ.get("WALKAWAY_REWRITE_SCENARIOS") == "1"
JOB_FIELDS = ("jobs", "blocked", "canceled", "lost", "returned")
DULL_FIELDS = (
    "needs",
    "chunk",
    "chunk_first",
    "groups",
    "features",
    "token",
    "holder",
    "walltime_s",
    "nodes",
)
DULL_EVENTS = (ev.Request, ev.Acknowledged, ev.Added, ev.AllocationObserved)


class Scenario:
    """Each public method is a kind of step."""

    def __init__(self, folder):
        self._folder, self._flow, self._desk, self._shown = folder, WorkflowBuilder("test"), None, 0

    def job(self, name, **keys):
        self._flow.add("true", name=name, **keys)

    def submit(self, **options):
        self._desk = Desk(self._folder, self._flow, **options)

    def node_starts(self, allocation, cpus="4"):
        self._desk.grant(self._desk.state.allocations[int(allocation)], cpus=int(cpus), rounds=3)

    def start(self, runner, *jobs):
        self._runner(runner).start(*jobs)
        self._desk.step(3)

    def finish(self, runner, *jobs, outcome="succeeded"):
        self._runner(runner).run(*jobs, outcome=outcome, seconds=600.0)
        self._desk.step(3)

    def node_fails(self, runner):
        self._runner(runner).die()
        self._desk.step(5)

    def runner_leaves(self, runner):
        dismissed = self._runner(runner).record.dismissed
        self._runner(runner).leave(dismissed.reason, dismissed.detail)
        self._desk.step(5)

    def take_over(self):
        self._desk.take_over()
        self._desk.step(3)

    def cancel(self, *jobs):
        self._desk.request(ev.CancelRequested, self._desk.jobs(*jobs))

    def resubmit(self, *jobs):
        self._desk.request(ev.ResubmitRequested, self._desk.jobs(*jobs))

    def wait(self, seconds):
        self._desk.step(int(seconds))

    def _runner(self, name):
        return next(runner for runner in self._desk.runners if runner.id == name)

    def _new_decisions(self):
        events = self._desk.events if self._desk else []
        new, self._shown = events[self._shown :], len(events)
        return [self._describe(event) for event in new if not isinstance(event, DULL_EVENTS)]

    def _describe(self, event):
        words = [type(event).__name__]
        for name, value in structs.asdict(event).items():
            if name in JOB_FIELDS and isinstance(value, tuple):
                value = ",".join(map(self._desk.name, ids_in(value)))
            if value and name not in DULL_FIELDS:
                words.append(name if value is True else f"{name}={value!r}".replace("'", ""))
        return " ".join(words)


def play(text, folder):
    scenario, lines = Scenario(folder), []
    for line in text.splitlines():
        if not line.startswith("    "):
            lines.append(line)
        if line.startswith("> "):
            step, *words = shlex.split(line[2:])
            keys = dict(word.split("=", 1) for word in words if "=" in word)
            getattr(scenario, step.replace("-", "_"))(*(word for word in words if "=" not in word), **keys)
            lines += [f"    {decision}" for decision in scenario._new_decisions()]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda path: path.stem)
def test_scenario(path, tmp_path):
    played = play(path.read_text(), tmp_path)
    if REWRITE:
        path.write_text(played)
    assert played == path.read_text()
