import os
import signal
import socket
import sys

import msgspec
import pytest

from tests.runner.real_node import until
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import SystemClock
from walkaway.wiring.submitter_child import SubmitterArgs, SystemSubmitterChild
from walkaway.wiring.system_host import SystemHost

# Answers each nudge, and writes down how it was told to leave. Only a wake-up ends its long wait_for_wakeup.
ECHO = """
import os, sys, msgspec
from walkaway.wiring.submitter_child import Brief
from walkaway.wiring.system_host import Layout, SystemClock, SystemHost
brief = msgspec.json.decode(sys.argv[1], type=Brief)
clock = SystemClock()
host = SystemHost(Layout(brief.output), clock, link_fd=brief.link_fd)
while not (host.retiring or host.terminated):
    host.nudge() if host.nudged() else clock.wait_for_wakeup(1000)
with open(brief.output + "/left", "w") as file:
    print(host.terminated, host.orphaned, os.getpgrp() == os.getpid(), brief.expired_at, file=file)
"""


class Echo(SystemSubmitterChild):
    def command(self, brief):
        real = super().command(brief)
        assert msgspec.json.decode(real[-1], type=SubmitterArgs) == brief
        return [sys.executable, "-c", ECHO, real[-1]]


@pytest.fixture
def companion(tmp_path):
    clock = SystemClock()
    companion = Echo(Layout(str(tmp_path)), clock, "0-a", None)
    companion.start(41, None)
    companion.nudge()
    until(companion.nudged, lambda: clock.wait_for_wakeup(60))
    yield companion
    companion.kill()
    until(lambda: not companion.running())


@pytest.mark.parametrize("terminated", [False, True])
def test_a_flood_of_unread_nudges_neither_blocks_nor_drowns_the_retirement(companion, tmp_path, terminated):
    os.kill(companion._pid, signal.SIGSTOP)
    for _ in range(5000):
        companion.nudge()
    companion.retire(terminated)
    os.kill(companion._pid, signal.SIGCONT)
    until(lambda: not companion.running())
    assert not companion.crashed()
    assert (tmp_path / "left").read_text() == f"{terminated} False True 41\n"


def test_sigterm_terminates_it(companion, tmp_path):
    os.kill(companion._pid, signal.SIGTERM)
    until(lambda: not companion.running())
    assert (tmp_path / "left").read_text().startswith("True False")


def test_a_killed_companion_has_crashed_and_can_start_again(companion):
    companion.kill()
    until(companion.crashed)
    companion.nudge()
    companion.start(None, 5.0)
    assert companion.running()
    assert not companion.crashed()


def test_a_link_that_closes_unannounced_orphans_the_host(tmp_path):
    ours, theirs = socket.socketpair()
    host = SystemHost(Layout(str(tmp_path)), SystemClock(), link_fd=theirs.detach(), signals=False)
    assert not host.retiring
    host.nudge()
    ours.close()
    until(lambda: host.retiring)
    assert host.orphaned
    assert not host.terminated
