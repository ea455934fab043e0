"""The submitter process that a runner starts beside itself, and the link between the two."""

import contextlib
import logging
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable

import msgspec

from walkaway.common.job_variables import user_environment
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import SystemClock

log = logging.getLogger(__name__)

WAKE = b"n"
RETIRE = b"r"
TERMINATE = b"t"


class SubmitterArgs(msgspec.Struct, frozen=True):
    """All that the submitter process is told, as JSON on its command line."""

    output: str
    runner: str
    scheduler_id: str | None = msgspec.field(name="slurm_id")
    link_fd: int
    expired_at: int | None
    left_s: float | None


class WakeSocket:
    """One end of a socket pair. A thread passes what arrives to `on_messages`, and b"" at the end."""

    def __init__(self, end: socket.socket, on_messages: Callable[[bytes], None]) -> None:
        self._end = end
        self._on_messages = on_messages
        self._room = select.poll()
        self._room.register(end, select.POLLOUT)
        self._listener = threading.Thread(target=self._listen, name="link", daemon=True)
        self._listener.start()

    def wake(self) -> None:
        # The socket stops looking writable when a quarter full. One more unread wake-up would add nothing,
        # and the rest of the room is kept for messages that must arrive.
        if self._room.poll(0):
            self.send(WAKE)

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):
            self._end.send(message, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)
        self._listener.join()
        self._end.close()

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while messages := self._end.recv(4096):
                self._on_messages(messages)
        self._on_messages(b"")


class SystemSubmitterChild:
    def __init__(self, layout: Layout, clock: SystemClock, runner: str, scheduler_id: str | None) -> None:
        self._output = os.path.abspath(layout.root)
        self._clock = clock
        self._runner = runner
        self._scheduler_id = scheduler_id
        self._environment = user_environment(os.environ)
        self._pid: int | None = None
        self._link: WakeSocket | None = None
        self._sent: set[bytes] = set()
        self._woken = False
        self._crashed = False

    def command(self, args: SubmitterArgs) -> list[str]:
        module = "walkaway.cli.submitter_process"
        return [sys.executable, "-P", "-Xutf8", "-m", module, msgspec.json.encode(args).decode()]

    def start(self, expired_at: int | None, left_s: float | None) -> None:
        if self.running():
            return
        ours, theirs = socket.socketpair()
        with theirs:
            link_fd = 4 if theirs.fileno() == 3 else 3  # Only a copy to another number survives the exec.
            arguments = self.command(
                SubmitterArgs(self._output, self._runner, self._scheduler_id, link_fd, expired_at, left_s)
            )
            actions = [
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), link_fd),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            ]
            try:
                self._pid = os.posix_spawn(
                    arguments[0], arguments, self._environment, file_actions=actions, setpgroup=0
                )
            except OSError as error:
                ours.close()
                self._crashed = True
                log.error("cannot start the submitter: %s", error)
                return
        self._crashed = False
        self._sent.clear()
        self._link = WakeSocket(ours, self._on_messages)

    def running(self) -> bool:
        if self._pid is not None:
            ended, status = os.waitpid(self._pid, os.WNOHANG)
            if ended:
                self._pid = None
                self._crashed = status != 0
                if self._link:
                    self._link.close()
                    self._link = None
        return self._pid is not None

    def crashed(self) -> bool:
        return not self.running() and self._crashed

    def wake(self) -> None:
        if self._link:
            self._link.wake()

    def take_wakeup(self) -> bool:
        if not self._woken:
            return False
        self._woken = False
        return True

    def retire(self, terminated: bool) -> None:
        message = TERMINATE if terminated else RETIRE
        if self._link and message not in self._sent:
            self._sent.add(message)
            self._link.send(message)

    def kill(self) -> None:
        if self._pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)

    def _on_messages(self, messages: bytes) -> None:
        if WAKE in messages:
            self._woken = True
        self._clock.wake()
