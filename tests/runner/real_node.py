"""A real SystemNode in the test's own process."""

import contextlib
import signal
import time

import pytest

from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.job_output import read_log
from walkaway.machine.processes import stat_of
from walkaway.runner.core.ports import Launch
from walkaway.runner.execute.node import SystemNode
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.model.settings import Group, Settings

HANDLED = ("TERM", "INT", "HUP", "CONT", "CHLD", "USR1", "USR2")


def until(condition, pause=lambda: time.sleep(0.01)):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        pause()
    return result


def alive(pid):
    stat = stat_of(int(pid))
    return stat is not None and not stat.ended


class Rig:
    def __init__(self, folder, make_job_steps=None, **options):
        self.folder = folder
        self.layout = Layout(str(folder / "output"))
        self.clock = SystemClock()
        self.runner = f"0-{self.clock.token()}"
        defaults = {"groups": {"default": Group()}, "scratch": str(folder / "scratch")}
        self.settings = Settings("test", str(folder), "local", **defaults | options)
        self.node = SystemNode(
            self.layout, self.settings, self.runner, self.clock, workflow="w", make_job_steps=make_job_steps
        )
        self.failure = self.node.prepare(self.settings.groups)
        self.exits = {}
        self.events = []
        self._jobs = 0

    def start(self, command, name="job", context=None, hosts=(), on_gpus=None, **needs):
        self._jobs += 1
        needs = Needs(nodes=len(hosts) or 1, **needs)
        gpus = on_gpus or tuple(range(needs.gpus))
        self.node.start(
            Launch(self._jobs, 1, name, command, context or Context(), needs, 0, hosts, gpus=gpus)
        )
        return self._jobs

    def turn(self, seconds=0.02):
        for ended in self.node.wait(seconds):
            assert ended.job not in self.exits
            if not ended.storing:
                self.exits[ended.job] = ended
        self.events += self.node.observations()

    def until(self, condition):
        return until(condition, self.turn)

    def finish(self, job):
        return self.until(lambda: self.exits.get(job))

    def run(self, command, **options):
        return self.finish(self.start(command, **options))

    def log(self, job, channel="out"):
        return read_log(self.layout, self.runner, 0, job, 1, channel).decode()

    def first_line(self, job):
        self.until(lambda: "\n" in self.log(job))
        return self.log(job).partition("\n")[0]

    def output(self, command, **options):
        ended = self.run(command, **options)
        assert ended.exit_code == 0, self.log(ended.job, "err")
        return self.log(ended.job).removesuffix("\n")

    def close(self, run_teardown=True):
        self.node.close(run_teardown)
        self.turn(0)

    def of_type(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


@pytest.fixture(name="make_rig")
def make_rig_fixture(tmp_path):
    with contextlib.ExitStack() as stack:
        for number in (signal.Signals[f"SIG{name}"] for name in HANDLED):
            stack.callback(signal.signal, number, signal.getsignal(number))

        def make(**options):
            rig = Rig(tmp_path, **options)
            stack.callback(signal.set_wakeup_fd, -1)
            stack.callback(rig.close, False)
            return rig

        yield make


@pytest.fixture(name="rig")
def rig_fixture(make_rig):
    return make_rig()
