"""The `walkaway` logger: the level that the user chose, and how a command shows its messages."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator

LEVEL_VARIABLE = "WALKAWAY_LOG_LEVEL"
LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}

log = logging.getLogger("walkaway")


@contextlib.contextmanager
def log_to_user(warn: Callable[[str], None]) -> Iterator[None]:
    """For a command that may act as the submitter. Warnings go to `warn`, and the rest to stderr."""
    handler = _UserHandler(warn)
    log.addHandler(handler)
    try:
        handler.setLevel(chosen_level() or logging.WARNING)
        if handler.level < log.getEffectiveLevel():
            log.setLevel(handler.level)
        yield
    finally:
        log.removeHandler(handler)


def chosen_level() -> int | None:
    name = os.environ.get(LEVEL_VARIABLE, "").strip().lower()
    if name and name not in LEVELS:
        log.warning("%s=%s is ignored. It must be one of: %s.", LEVEL_VARIABLE, name, ", ".join(LEVELS))
    return LEVELS.get(name)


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
