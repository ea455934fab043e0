"""Where the messages of the `walkaway` logger go: to a runner's log, or to the user whose command this is."""

import atexit
import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from logging.handlers import QueueHandler, QueueListener

from walkaway.eventstore.log.job_output import open_log

LEVEL_VARIABLE = "WALKAWAY_LOG_LEVEL"
LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}
FLUSH_WAIT_S = 5.0

log = logging.getLogger("walkaway")


def log_to_file(who: str, path: str) -> None:
    """Write to the file and to stderr from a thread, so that a stalled filesystem holds up no loop."""
    writer = _Writer(path)
    handler = QueueHandler(writer.queue)
    handler.setFormatter(logging.Formatter(f"%(asctime)s {who}: %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(_chosen_level() or logging.INFO)
    writer.start()
    atexit.register(writer.stop)


@contextlib.contextmanager
def log_to_user(warn: Callable[[str], None]) -> Iterator[None]:
    """For a command that may act as the submitter. Warnings go to `warn`, and the rest to stderr."""
    handler = _UserHandler(warn)
    log.addHandler(handler)
    try:
        handler.setLevel(_chosen_level() or logging.WARNING)
        if handler.level < log.getEffectiveLevel():
            log.setLevel(handler.level)
        yield
    finally:
        log.removeHandler(handler)


def _chosen_level() -> int | None:
    name = os.environ.get(LEVEL_VARIABLE, "").strip().lower()
    if name and name not in LEVELS:
        log.warning("%s=%s is ignored. It must be one of: %s.", LEVEL_VARIABLE, name, ", ".join(LEVELS))
    return LEVELS.get(name)


class _Writer(QueueListener):
    """It uses no handler, because `logging` waits at exit for each handler, even one on a dead mount."""

    def __init__(self, path: str) -> None:
        super().__init__(queue.SimpleQueue())
        self._path = path

    def handle(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            print(record.msg, file=sys.stderr, flush=True)
        # Closing the file is what shows the line to other nodes.
        with contextlib.suppress(OSError), open(open_log(self._path), "a", errors="backslashreplace") as file:
            print(record.msg, file=file)

    def stop(self) -> None:
        self.enqueue_sentinel()
        if self._thread is not None:
            self._thread.join(FLUSH_WAIT_S)


class _UserHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._warn = warn
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            super().emit(record)
        elif record.thread == self._thread:  # Another thread's warning is about another call.
            self._warn(record.getMessage())
