"""The log of a runner, which the submitter beside it writes to as well."""

import atexit
import contextlib
import logging
import queue
import sys
from logging.handlers import QueueHandler, QueueListener

from walkaway.eventstore.log.job_output import open_log
from walkaway.wiring.logs import chosen_level, log

FLUSH_WAIT_S = 5.0


def log_to_file(who: str, path: str) -> None:
    """Write to the file and to stderr from a thread, so that a stalled filesystem holds up no loop."""
    writer = _Writer(path)
    handler = QueueHandler(writer.queue)
    handler.setFormatter(logging.Formatter(f"%(asctime)s {who}: %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(chosen_level() or logging.INFO)
    writer.start()
    atexit.register(writer.stop)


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
