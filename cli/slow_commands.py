"""A line of progress on a terminal's stderr, for a reading command that takes more than two seconds."""

import contextlib
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from walkaway.common import progress

DELAY_S = 2.0
REDRAW_S = 0.25
_ERASE = "\r\x1b[K"


class _ProgressLine:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal.fileno()
        self._stopped = threading.Event()
        self._began_s = time.monotonic()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """When it returns, the line is erased."""
        if not self._stopped.is_set():
            self._stopped.set()
            self._thread.join()

    def make_way(self) -> None:
        """Stops the line before a message is printed, unless the line is not nearly due yet."""
        if time.monotonic() - self._began_s > DELAY_S / 2:
            self.stop()

    def _run(self) -> None:
        if self._stopped.wait(DELAY_S):
            return
        with contextlib.suppress(OSError):  # The terminal has gone.
            drawn = False
            while not self._stopped.is_set() and (step := progress.current):
                # A command in the background leaves the terminal to the shell.
                if _is_in_foreground(self._terminal):
                    share = f", {100 * step.done // step.total}%" if step.total else ""
                    text = f"{step.doing}{share} ({time.monotonic() - self._began_s:.0f} s)"
                    drawn = os.write(self._terminal, (_ERASE + text).encode()) > 0
                self._stopped.wait(REDRAW_S)
            if drawn:
                os.write(self._terminal, _ERASE.encode())


def _is_in_foreground(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so it has no background.
        return True


class _NoticedOutput:
    """A stream that calls a function before anything is written to it."""

    def __init__(self, stream: Any, notice: Callable[[], None]) -> None:
        self._stream, self._notice = stream, notice

    def write(self, data: Any) -> Any:
        self._notice()
        return self._stream.write(data)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return _NoticedOutput(found, self._notice) if name == "buffer" else found


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """The line stops at the first output to a terminal or a pipe, since a pipe may lead to a pager."""
    line, stdout, stderr = _ProgressLine(sys.stderr), sys.stdout, sys.stderr
    sys.stderr = cast(TextIO, _NoticedOutput(stderr, line.make_way))
    if stdout.isatty() or stat.S_ISFIFO(os.fstat(stdout.fileno()).st_mode):
        sys.stdout = cast(TextIO, _NoticedOutput(stdout, line.stop))
    try:
        yield
    finally:
        line.stop()
        sys.stdout, sys.stderr = stdout, stderr
