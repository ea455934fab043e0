"""Keeps trying a write while the output folder refuses it, as under a full quota, but not for ever."""

import errno
import logging
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PAUSE_MAX_S = 5.0
TRIES_MIN = 4

# Waiting cures none of these.
_PERMANENT_ERRORS = (errno.EFBIG, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)

log = logging.getLogger(__name__)


class WriteRetries:
    def __init__(self, hold_s: float) -> None:
        """Once writes have failed for `hold_s` in a row, each gets one try, until one succeeds again."""
        self._hold_s = hold_s
        self._give_up_s: float | None = None

    def write(self, path: str, call: Callable[[], T]) -> T:
        """`call` must be safe to repeat. Raises its last OSError if it never succeeds."""
        try:
            result = call()
        except OSError as error:
            if self._give_up_s is not None and time.monotonic() >= self._give_up_s:
                raise
            result = self._retry(path, call, error)
        self._give_up_s = None
        return result

    def _retry(self, path: str, call: Callable[[], T], first: OSError) -> T:
        import tenacity  # Only now, because its import would slow every runner's start.

        give_up_s = self._give_up_s = self._give_up_s or time.monotonic() + self._hold_s

        def gives_up(tries: tenacity.RetryCallState) -> bool:
            if tries.attempt_number == TRIES_MIN:
                log.warning("cannot write %s: %s", path, first.strerror)
            error = tries.outcome.exception() if tries.outcome else None
            is_permanent = isinstance(error, OSError) and error.errno in _PERMANENT_ERRORS
            return tries.attempt_number >= TRIES_MIN and (is_permanent or time.monotonic() >= give_up_s)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(OSError),
            stop=gives_up,
            wait=tenacity.wait_exponential(0.04, max=min(PAUSE_MAX_S, self._hold_s / 10)),
            reraise=True,
        )(call)
