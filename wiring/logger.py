"""The log of a runner and of its submitter."""

import atexit
import contextlib
import queue
import sys
import threading
import time
from collections.abc import Callable

from walkaway.eventstore.log.job_output import open_log


def logger(who: str, path: str | None = None) -> Callable[[str], None]:
    """Writes dated lines from a thread, so that a stalled filesystem holds up no loop."""
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def write() -> None:
        while (line := lines.get()) is not None:
            with contextlib.suppress(OSError):
                print(line, file=sys.stderr, flush=True)
            with contextlib.suppress(OSError):
                if path is not None:
                    with open(open_log(path), "a") as file:
                        print(line, file=file)

    writer = threading.Thread(target=write, name="log", daemon=True)
    writer.start()

    @atexit.register
    def flush() -> None:
        lines.put(None)
        writer.join(5)

    return lambda text: lines.put(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {who}: {text}")
