"""Sends and loads what a script defines, which no other process can import.

cloudpickle keeps one class for each class that it has sent or loaded, and every later load overwrites that
class. It has no public way to prevent this, so this module uses its private tables and functions.
"""

import functools
import io
import pickle
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NewType

import cloudpickle
from cloudpickle import cloudpickle as internals

from walkaway.calls.digests import CACHED_FUNCTION, is_imported

_CLASS_BY_ID = internals._DYNAMIC_CLASS_TRACKER_BY_ID
_ID_BY_CLASS = internals._DYNAMIC_CLASS_TRACKER_BY_CLASS
_unfilled_classes: set[str] = set()  # The ids of classes that a value has begun to load.


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> object:
        if type(value) is CACHED_FUNCTION and not is_imported(value):
            state = {name: each for name, each in vars(value).items() if name != "cache_parameters"}
            return (
                _make_cached,
                (value.__wrapped__, value.cache_parameters()),
                state,
                None,
                None,
                _fill_cached,
            )
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented or getattr(value, "__module__", None) != "__main__":
            return reduced
        if type(value) in self.dispatch_table:
            return NotImplemented
        if isinstance(value, NewType):  # type: ignore[arg-type,unused-ignore]
            return NewType, (vars(value)["__name__"], value.__supertype__)
        reduced = value.__reduce_ex__(5)
        if isinstance(reduced, str):
            raise pickle.PicklingError(
                f"{reduced!r} can only be sent by its name, so define it in a module and not in a script"
            )
        return reduced


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    Pickler(file, protocol=5).dump(value)
    return file.getvalue()


# Stored pickles name these two functions.
def _make_cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _fill_cached(cached: object, state: dict[str, object]) -> None:
    vars(cached).update(state)


class ValueUnpickler(pickle.Unpickler):
    """Leaves alone the classes that this process already has."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is internals._make_skeleton_class or found is internals._make_skeleton_enum:
            return functools.partial(_find_or_make_class, found)
        return _fill_new_class if found is internals._class_setstate else found


def _find_or_make_class(make: Callable[..., object], *args: Any) -> object:
    class_id = args[-2]
    if (known := _CLASS_BY_ID.get(class_id)) is not None:
        return known
    _unfilled_classes.add(class_id)
    return make(*args)


def _fill_new_class(kind: type, state: object) -> None:
    if _ID_BY_CLASS[kind] in _unfilled_classes:
        internals._class_setstate(kind, state)
        _unfilled_classes.discard(_ID_BY_CLASS[kind])


class CallUnpickler(pickle.Unpickler):
    """Loads a function or its arguments in a worker, and notes the definitions that came with them."""

    def __init__(self, data: bytes, value_of_job: Callable[[str], object] | None = None) -> None:
        super().__init__(io.BytesIO(data))
        self._value_of_job = value_of_job
        self.names: dict[str, object] = {}
        self.class_states: dict[type, object] = {}

    def persistent_load(self, name: str) -> object:
        assert self._value_of_job is not None
        return self._value_of_job(name)

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if not any(
            found is each for each in (internals._class_setstate, internals._function_setstate, _fill_cached)
        ):
            return found
        # `fill` must not refer to self, because that cycle would keep the arguments in memory.
        names, class_states = self.names, self.class_states

        def fill(value: Any, state: object) -> None:
            found(value, state)
            # A recursive function is filled after its decorator's wrapper, which owns the name.
            is_wrapped = getattr(names.get(value.__qualname__), "__wrapped__", None) is value
            if value.__module__ == "__main__" and not is_wrapped:
                names[value.__qualname__] = value
            if isinstance(value, type):
                class_states[value] = state

        return fill


class LoadedFunction:
    """A function with classes of its own, since another function may have other versions of the same ones."""

    def __init__(self, data: bytes) -> None:
        _CLASS_BY_ID.clear()
        unpickler = CallUnpickler(data)
        self.function: Callable[..., object] = unpickler.load()
        self.is_reusable = isinstance(self.function, FunctionType)  # A call may change any other object.
        self._names, self._class_states = unpickler.names, unpickler.class_states
        self._classes = dict(_CLASS_BY_ID)
        self._overwritten: set[type] = set()

    def load_arguments(self, data: bytes, value_of_job: Callable[[str], object]) -> Any:
        """Nothing that earlier calls brought along stays in force."""
        if _CLASS_BY_ID or self._classes:
            _CLASS_BY_ID.clear()
            _CLASS_BY_ID.update(self._classes)
        for kind in self._overwritten:
            internals._class_setstate(kind, self._class_states[kind])
        unpickler = CallUnpickler(data, value_of_job)
        try:
            return unpickler.load()
        finally:
            self._overwritten = unpickler.class_states.keys() & self._class_states.keys()
            WORKER_MAIN.__script_names__ = unpickler.names | self._names


class _WorkerMain(ModuleType):
    """A worker's `__main__`, where pickle finds the script's functions and classes for `multiprocessing`."""

    __script_names__: dict[str, object] = {}  # noqa: RUF012

    def __getattr__(self, name: str) -> object:
        # A process that was not forked would not find the name, and its Pool would wait for ever.
        if name not in self.__script_names__ or _has_unforked_children():
            raise AttributeError(name)
        return self.__script_names__[name]


def _has_unforked_children() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return False
    if multiprocessing.context.get_spawning_popen() is not None:
        return True
    # active_children() would also reap them, behind the back of their Pool.
    return any(
        getattr(child._popen, "method", "fork") != "fork" for child in list(multiprocessing.process._children)
    )


WORKER_MAIN = _WorkerMain("__main__")
