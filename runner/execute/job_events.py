"""Jobs' own events. A job appends them to a file on its node, and the runner commits them with its own."""

import os
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from walkaway.common.errors import InputError
from walkaway.eventstore.format.events import Noted
from walkaway.machine.processes import MARK_VARIABLE

NOTES_VARIABLE = "WALKAWAY_NOTES"
NOTE_BYTES_MAX = 65536
NESTING_MAX = 32
READ_BYTES = 4 * NOTE_BYTES_MAX


def emit(name: str, data: Mapping[str, Any] | None = None) -> None:
    """Record an event of the job that this process is part of."""
    path = os.environ.get(NOTES_VARIABLE)
    job, _, attempt = os.environ.get(MARK_VARIABLE, "").rpartition("/")[2].partition(".")
    if not (path and job.isdecimal() and attempt.isdecimal()):
        raise InputError("Only a job can emit an event, and this process is not part of one.")
    if not isinstance(name, str) or not name:
        raise InputError("An event needs a name, such as 'converged'.")
    if not isinstance(data, Mapping | None):
        raise InputError(f'The data of event {name!r} must be an object, such as {{"loss": 0.1}}.')
    try:
        note = Noted(int(job), int(attempt), time.time(), name, dict(data or {}))
        line = msgspec.json.encode(note, enc_hook=_plain_value)
        too_deep = _is_too_deep(msgspec.json.decode(line, type=Noted).data)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"The data of event {name!r} cannot be stored as JSON: {error}") from None
    if len(line) > NOTE_BYTES_MAX or too_deep:
        raise InputError(
            f"Event {name!r} is over the limit of {NOTE_BYTES_MAX} bytes or {NESTING_MAX} levels. "
            "Write the data to a file, and emit its path."
        )
    try:
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb", buffering=0) as file:
            # The first newline closes off a line that a full disk cut short.
            file.write(b"\n" + line + b"\n")
    except OSError as error:
        raise InputError(
            f"Cannot emit event {name!r} through {path}: {error.strerror}. "
            "Emit from the job's first node, and in a container bind that folder."
        ) from None


def _plain_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # The numbers and arrays of NumPy and similar libraries.
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _is_too_deep(value: Any, depth: int = 0) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth >= NESTING_MAX or any(_is_too_deep(item, depth + 1) for item in items)


class NoteReader:
    def __init__(self, path: str) -> None:
        self.path = path
        self.has_more = False  # The last read left some for the next.
        self._offset = 0

    def read(self) -> list[Noted]:
        try:
            with open(self.path, "rb", buffering=0) as file:
                block = os.pread(file.fileno(), READ_BYTES, self._offset)
        except OSError:
            self.has_more = False
            return []
        self.has_more = len(block) == READ_BYTES
        whole = block.rfind(b"\n") + 1
        if self.has_more and not whole:
            self._offset += len(block)  # No event is this long, so skip it.
        self._offset += whole
        notes = []
        for line in filter(None, block[:whole].split(b"\n")):
            try:
                notes.append(msgspec.json.decode(line, type=Noted))
            except (ValueError, msgspec.DecodeError, RecursionError):
                continue  # Cut short by a kill or a full disk.
        return notes
