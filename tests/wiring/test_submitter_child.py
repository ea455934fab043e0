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

# Answers each wake-up, and writes down how it was told to leave. Nothing else ends its long wait.
ECHO = """
import os, sys, msgspec
from walkaway.wiring.submitter_child import SubmitterArgs
from walkaway.wiring.system_host import Layout, SystemClock, SystemHost
args = msgspec.json.decode(sys.argv[1], type=SubmitterArgs)
clock = SystemClock()
host = SystemHost(Layout(args.output), clock, link_fd=args.link_fd)
while not (host.retiring or host.terminated):
    host.wake_runner()
    clock.wait_for_wakeup(1000)
with open(args.output + "/left", "w") as file:
    print(host.terminated, os.getpgrp() == os.getpid(), args.expired_at, file=file)
"""


class Echo(SystemSubmitterChild):
    def command(self, args):
        real = super().command(args)
        assert msgspec.json.decode(real[-1], type=SubmitterArgs) == args
        return [sys.executable, "-c", ECHO, real[-1]]


@pytest.fixture
def child(tmp_path):
    clock = SystemClock()
    child = Echo(Layout(str(tmp_path)), clock, "0-a", None)
    child.start(41, None)
    child.wake()
    until(child.take_wakeup, lambda: clock.wait_for_wakeup(60))
    yield child
    child.kill()
    until(lambda: not child.running())


@pytest.mark.parametrize("terminated", [False, True])
def test_a_flood_of_unread_wakeups_neither_blocks_nor_drowns_the_retirement(child, tmp_path, terminated):
    os.kill(child._pid, signal.SIGSTOP)
    for _ in range(5000):
        child.wake()
    child.retire(terminated)
    os.kill(child._pid, signal.SIGCONT)
    until(lambda: not child.running())
    assert not child.crashed()
    assert (tmp_path / "left").read_text() == f"{terminated} True 41\n"


def test_sigterm_terminates_it(child, tmp_path):
    os.kill(child._pid, signal.SIGTERM)
    until(lambda: not child.running())
    assert (tmp_path / "left").read_text().startswith("True")


def test_a_killed_child_has_crashed_and_can_start_again(child):
    child.kill()
    until(child.crashed)
    child.wake()
    child.start(None, 5.0)
    assert child.running()
    assert not child.crashed()


def test_a_link_that_closes_unannounced_retires_the_submitter(tmp_path):
    ours, theirs = socket.socketpair()
    host = SystemHost(Layout(str(tmp_path)), SystemClock(), link_fd=theirs.detach(), signals=False)
    assert not host.retiring
    host.wake_runner()
    ours.close()
    until(lambda: host.retiring)
    assert not host.terminated
