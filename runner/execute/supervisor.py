"""In an allocation of several nodes Slurm never says that one runner has died, so a parent process does."""

import contextlib
import os
import signal
from collections.abc import Callable
from functools import partial

from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import runner_decoder
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.log.store import Store, open_store
from walkaway.eventstore.log.stream import Stream
from walkaway.machine.processes import end_leftovers
from walkaway.schedulers.base import PROCESS_GONE

LEFTOVER_TRIES_MAX = 100
_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCONT)


def fork_supervisor(output: str) -> Callable[[str], None]:
    """Returns only in the child, which is to be the runner, with the call by which it gives its id."""
    reader, writer = os.pipe()
    pid = os.fork()
    if not pid:
        os.close(reader)
        return lambda runner: _send_id(writer, runner)
    os.close(writer)
    for number in _FORWARDED:
        signal.signal(number, lambda number, _: _forward(pid, number))
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    runner = os.read(reader, 100).decode()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if exit_code and runner:
        store = open_store(output)
        for _ in range(LEFTOVER_TRIES_MAX):
            if end_leftovers(runner):
                store.with_retries(partial(seal_dead_runner, store, runner))
                break
            store.clock.sleep(0.1)
    raise SystemExit(exit_code if exit_code >= 0 else 128 - exit_code)


def seal_dead_runner(store: Store, runner: str, evidence: str = PROCESS_GONE) -> None:
    """Only a submitter can write to the stream before we do, and its seal serves as well as ours."""
    stream = Stream(store, runner)
    with contextlib.suppress(PackedAwayError):
        if number := stream.find_head():
            head = stream.read(number)
            if not any(isinstance(event, ev.Sealed) for event in runner_decoder.decode_lines(head.body)):
                stream = Stream(store, runner, number, head.header.id)
                seal = ev.Sealed(False, "dead", evidence)
                # The writer keeps the name that 1.0 stored.
                stream.append(stream.draft([seal], "minder", store.clock.now()))


def _send_id(writer: int, runner: str) -> None:
    with contextlib.suppress(OSError):
        os.write(writer, runner.encode())
    os.close(writer)


def _forward(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
