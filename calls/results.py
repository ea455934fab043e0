"""The pickles of what a call returns or raises. Only workers and the user's own process load them."""

import contextlib
import io
import pickle
from collections.abc import Callable
from typing import Any

from walkaway.calls.by_value import ValueUnpickler, dumps
from walkaway.calls.digests import SCALARS
from walkaway.common.errors import CallError


class RemoteTraceback(Exception):
    """The cause of a failed call's exception. Its text is the traceback from the worker."""


def dump_value(value: object) -> bytes:
    return pickle.dumps(value, 5) if type(value) in SCALARS else dumps(value)


def load_value(data: bytes, job_name: Callable[[], str]) -> Any:
    try:
        return ValueUnpickler(io.BytesIO(data)).load()
    except Exception as error:
        raise CallError(
            f"The value of job {job_name()!r} cannot be loaded here: {type(error).__name__}: {error}. "
            "Read it with the Python version and the modules that the call had."
        ) from error


def dump_failure(error: BaseException, traceback_text: str) -> bytes:
    """The text stands apart from the exception, so that it can be read where the exception's class cannot."""
    # Many exceptions pickle but do not load, because their __init__ takes other arguments than their `args`.
    for form in (error, (type(error), error.args, vars(error)), (type(error), (_message_of(error),), {})):
        with contextlib.suppress(Exception):
            data = dumps(form)
            if _message_of(_load_exception(data)) == _message_of(error):
                return pickle.dumps((traceback_text, data), 5)
    return pickle.dumps((traceback_text, b""), 5)


def _message_of(error: BaseException) -> str | None:
    try:
        return str(error)
    except Exception:
        return None


def load_failure(data: bytes, job: str) -> BaseException:
    traceback_text, pickled = pickle.loads(data)
    try:
        error = _load_exception(pickled)
    except Exception:
        last_line = traceback_text.strip().rpartition("\n")[2]
        error = CallError(f"Job {job!r} raised an exception that cannot be loaded here: {last_line}")
    if not isinstance(error, Exception):  # A call's sys.exit() must not end the program that reads its value.
        error = CallError(f"Job {job!r} raised {error!r}.")
    error.__cause__ = RemoteTraceback(f"in job {job!r}:\n{traceback_text.rstrip()}")
    return error


def _load_exception(data: bytes) -> BaseException:
    loaded = ValueUnpickler(io.BytesIO(data)).load()
    if isinstance(loaded, BaseException):
        return loaded
    kind, args, attributes = loaded
    error: BaseException = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
