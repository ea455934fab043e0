"""Turns a function and its arguments into a job, in the user's own process."""

import hashlib
import inspect
import io
import marshal
import numbers
import os
import pickle
import re
import sys
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from msgspec.structs import astuple

from walkaway.calls.by_value import Pickler
from walkaway.calls.digests import SCALARS, Digester, digest_bytes
from walkaway.common.errors import InputError
from walkaway.workflow.model.calls import CallCommand
from walkaway.workflow.read.builder import Job
from walkaway.workflow.spec.spec import CallSpec, JobSpec, PickledFunction

PARAMS_MAX = 32
PARAM_LENGTH_MAX = 200
_NO_FILE = "<dynamic-code>"


class _Pickler(Pickler):
    def reducer_override(self, value: object) -> object:
        if type(value) is Job:
            raise InputError(
                "The function uses a job through a global or an enclosing variable. "
                "Give the job in `args` or `kwargs` instead."
            )
        if type(value) is CodeType:  # cloudpickle drops the name of its file, which a traceback needs.
            make, fields = self.dispatch_table[CodeType](value)
            return make, tuple(value.co_filename if each == _NO_FILE else each for each in fields)
        return super().reducer_override(value)


class _ArgumentsPickler(_Pickler):
    def __init__(self, file: io.BytesIO, name_of_job: Callable[[object], str | None]) -> None:
        super().__init__(file, protocol=5)
        self._name_of_job = name_of_job

    def persistent_id(self, value: object) -> str | None:
        return self._name_of_job(value) if type(value) is Job else None


class CallPickler:
    def __init__(self, name_of_job: Callable[[Job], str] | None = None) -> None:
        """`name_of_job` gives the name by which a worker finds the value of a job among the arguments."""
        self._name_of_job = name_of_job
        self._digester = Digester(self._job_name)
        self._functions: dict[bytes, PickledFunction] = {}

    def function(self, function: Callable[..., object]) -> PickledFunction:
        """It is pickled as it is now, since what it refers to may have changed since the last time."""
        if not callable(function):
            raise InputError(f"{function!r:.80} is not a function. Give the function itself, without ().")
        file = io.BytesIO()
        try:
            _Pickler(file, protocol=5).dump(function)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The function {_name_of(function)} cannot be pickled: {error}. It uses an object from "
                "outside that cannot be sent to another process. Create that object inside the function."
            ) from None
        data = file.getvalue()
        key = hashlib.blake2b(data).digest()
        if key not in self._functions:
            import_path = tuple(os.path.abspath(entry) for entry in sys.path if os.path.exists(entry or "."))
            self._functions[key] = PickledFunction(
                _name_of(function), self._digest(function, data), data, _parameters(function), import_path
            )
        return self._functions[key]

    def call(
        self,
        options: JobSpec,
        function: PickledFunction,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        fresh_process: bool,
    ) -> CallSpec:
        """A job like `options`, which calls the function."""
        if SCALARS.issuperset(map(type, (*args, *kwargs.values()))):
            # The commonest case, several times faster. Version 2 of marshal ignores the identity of objects.
            data, digest = pickle.dumps((args, kwargs), 5), digest_bytes(marshal.dumps((args, kwargs), 2))
        else:
            data = self._pickle_arguments(function, args, kwargs)
            digest = self._digest((args, kwargs), data)
        command = CallCommand(function.name, function.digest, digest, fresh_process).text()
        params = _params(function.parameters, args, kwargs)
        return CallSpec(
            command,
            *astuple(options)[1:],
            function=function,
            arguments=data,
            arguments_digest=digest,
            params=params,
        )

    def _pickle_arguments(self, function: PickledFunction, *arguments: object) -> bytes:
        file = io.BytesIO()
        try:
            _ArgumentsPickler(file, self._job_name).dump(arguments)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"An argument of {function.name} cannot be pickled: {error}. Pass plain data, such as a "
                "file's path, and open or make the object inside the function."
            ) from None
        return file.getvalue()

    def _digest(self, value: object, data: bytes) -> str:
        try:
            return self._digester.of(value)
        except Exception:  # The pickle's own digest errs only by seeing a change where there is none.
            return digest_bytes(data)

    def _job_name(self, value: object) -> str | None:
        if type(value) is not Job:
            return None
        if self._name_of_job is None:
            raise InputError("Only `Workflow.call` takes a job as an argument. Pass the job's value instead.")
        return self._name_of_job(value)


def _name_of(function: object) -> str:
    named = getattr(function, "func", function)  # Of a functools.partial.
    return re.sub(r"[^\w.]", "", str(getattr(named, "__name__", type(named).__name__)))[:80] or "function"


def _parameters(function: Callable[..., object]) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD)


def _params(names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, str]:
    """The arguments that are numbers or short text, and such entries of an argument that is a dict."""
    if len(args) > len(names):
        names += tuple(f"arg{number}" for number in range(len(names) + 1, len(args) + 1))
    given = dict(zip(names, args, strict=False)) | kwargs
    params: dict[str, str] = {}
    for name, value in given.items():
        if (text := _as_param(value)) is not None:
            params[name] = text
        elif isinstance(value, Mapping) and len(value) <= PARAMS_MAX:
            for key, entry in value.items():
                is_free = isinstance(key, str) and key.isprintable() and key not in given
                if is_free and (text := _as_param(entry)) is not None:
                    params.setdefault(str(key), text)
    return params if len(params) <= PARAMS_MAX else dict(list(params.items())[:PARAMS_MAX])


def _as_param(value: object) -> str | None:
    if isinstance(value, int):
        return str(value) if value.bit_length() < 128 else None
    if isinstance(value, str | float | os.PathLike | numbers.Real):
        text = str(value)
        if len(text) <= PARAM_LENGTH_MAX and text.isprintable():
            return text
    return None
