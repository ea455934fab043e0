"""Digests of functions and arguments that are the same in another process, unless something has changed.

A pickle's own bytes will not do. They hold line numbers, random ids of classes and the order of sets, and of
a function that can be imported they hold only the name.
"""

import copyreg
import enum
import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import cloudpickle

from walkaway.calls.local_imports import imported_sources
from walkaway.calls.user_modules import user_source

SCALARS = frozenset((int, float, bool, str, bytes, type(None)))
_NESTING_MAX = 8
CACHED_FUNCTION = type(functools.cache(len))
# Objects from these modules hold data. Others, such as locks and random generators, differ between processes.
_DATA_MODULES = frozenset(
    ("argparse", "array", "collections", "datetime", "decimal", "fractions", "pathlib", "re")
)
_DATA_TYPES = (SimpleNamespace, range, slice, complex, bytearray)
# Python adds these to a class by itself, some of them only when the class is first used.
_IGNORED_MEMBERS = frozenset((
    "__dict__", "__doc__", "__firstlineno__", "__slotnames__", "__weakref__", "__annotations__", "_abc_impl",
    "__annotate_func__", "__annotations_cache__",
))  # fmt: skip


def digest_bytes(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


class Digester:
    def __init__(self, name_of_job: Callable[[object], str | None]) -> None:
        self.name_of_job = name_of_job
        self._imported: dict[int, tuple[object, str]] = {}  # Holding the object keeps its id unique.

    def of(self, value: object, seen: dict[int, tuple[int, object]] | None = None) -> str:
        hashed = hashlib.blake2b(digest_size=8)
        _StablePickler(SimpleNamespace(write=hashed.update), self, dict(seen or {})).dump(value)
        return hashed.hexdigest()

    def of_imported(self, root: object) -> str:
        """Of a function, class or module that the worker will import, with the user's code that it uses."""
        if id(root) not in self._imported:
            self._imported[id(root)] = root, digest_bytes(ascii(_ImportedCode(root).outlines()).encode())
        return self._imported[id(root)][1]


class _StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes a description in place of whatever has no stable pickle. Its output is never loaded."""

    def __init__(self, file: object, digester: Digester, seen: dict[int, tuple[int, object]]) -> None:
        super().__init__(file, protocol=5)
        self._digester = digester
        self._seen = seen

    def persistent_id(self, value: Any) -> object:
        kind = type(value)
        if kind is str:  # As a new object, or the bytes would depend on which equal strings are one object.
            return value.encode(errors="surrogatepass")
        if kind in SCALARS or kind in (tuple, list, dict):
            return None
        if kind in (set, frozenset):
            return kind.__name__, sorted(self._digester.of(each, self._seen) for each in value)
        if kind is TypeVar:
            return "type variable", value.__name__
        if issubclass(kind, FunctionType | type | ModuleType) or kind is CACHED_FUNCTION:
            return self._describe_code(value)
        name = self._digester.name_of_job(value)
        return None if name is None else ("job", name)

    def _describe_code(self, value: Any) -> object:
        if is_imported(value):
            return ("imported", self._digester.of_imported(value)) if _is_users(value) else None
        if type(value) is CACHED_FUNCTION:
            return "cached", value.__wrapped__
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        if isinstance(value, FunctionType):
            self._seen[id(value)] = len(self._seen), value
            return _code_outline(value.__code__), list(_used_by(value)), vars(value)
        if isinstance(value, type) and value.__module__ != "builtins":
            self._seen[id(value)] = len(self._seen), value
            return value.__qualname__, value.__bases__, _members(value)
        return None


class _ImportedCode:
    """The worker imports this code anew, so of the objects around it only those that hold data count."""

    def __init__(self, root: object) -> None:
        self._queue: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._root = self._refer(root, 0)

    def outlines(self) -> list[object]:
        return [self._root, *map(self._outline, self._queue)]  # The queue grows as we go.

    def _outline(self, value: Any) -> object:
        if isinstance(value, type):
            return self._refer(value.__bases__, 0), self._refer(_members(value), 0)
        if not isinstance(value, FunctionType):
            return [self._refer(each, 0) for each in (type(value), *_state_of(value))]
        return _code_outline(value.__code__), [self._refer(each, 0) for each in _used_by(value)]

    def _refer(self, value: Any, depth: int) -> object:
        kind = type(value)
        if kind in SCALARS:
            return hex(value) if kind is int else value
        if depth > _NESTING_MAX:
            return None
        if kind in (tuple, list):
            return [self._refer(each, depth + 1) for each in value]
        if kind is dict:
            return [
                (self._refer(key, depth + 1), self._refer(each, depth + 1)) for key, each in value.items()
            ]
        if kind in (set, frozenset):
            return sorted(filter(None, map(_set_member_outline, value)))
        if issubclass(kind, ModuleType):
            return value.__name__
        if issubclass(kind, FunctionType | type):
            return value.__module__, value.__qualname__, self._number(value) if _is_users(value) else None
        if _holds_data(kind):
            return "object", self._number(value)
        return self._refer((kind, *_wrapped_by(value)), depth + 1)

    def _number(self, value: object) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._queue)
            self._queue.append(value)
        return self._numbers[id(value)]


def _set_member_outline(value: object) -> str | None:
    if type(value) is tuple:
        return ascii([_set_member_outline(each) for each in value])
    return ascii(value) if type(value) in SCALARS or isinstance(value, enum.Enum | PurePath) else None


def _is_numpy(kind: type) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(kind, numpy.ndarray | numpy.generic)


def _holds_data(kind: type) -> bool:
    if kind in _DATA_TYPES or str(kind.__module__).partition(".")[0] in _DATA_MODULES:
        return True
    return _is_users(kind) or _is_numpy(kind)


def _state_of(value: Any) -> tuple[object, ...]:
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if _is_numpy(type(value)):
        content = value.tolist() if value.dtype.hasobject else digest_bytes(value.tobytes())
        return str(value.dtype), value.shape, content
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
        return tuple(list(each) if isinstance(each, Iterator) else each for each in parts[1:])
    except Exception:  # It need not be picklable, since it is never sent.
        return (getattr(value, "__dict__", None),)


def _wrapped_by(value: object) -> tuple[object, ...]:
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, classmethod | staticmethod):
        return (value.__func__,)
    return (getattr(value, "__dict__", {}).get("__wrapped__"),)


def _module_of(value: Any) -> ModuleType | None:
    return value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)


def _is_users(value: object) -> bool:
    return user_source(_module_of(value)) is not None


def is_imported(value: Any) -> bool:
    """Whether cloudpickle stores only its name."""
    found: Any = _module_of(value)
    if found is None or found.__name__ == "__main__":
        return False
    if any(
        f"{found.__name__}.".startswith(f"{name}.") for name in cloudpickle.list_registry_pickle_by_value()
    ):
        return False
    if found is not value:
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
    return found is value


def _members(kind: type) -> dict[str, object]:
    return {name: member for name, member in sorted(vars(kind).items()) if name not in _IGNORED_MEMBERS}


def _code_outline(code: CodeType) -> tuple[object, ...]:
    """All that it does, without the file and the lines that it stands in."""
    constants = [_constant_outline(each) for each in code.co_consts]
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    return code.co_code, code.co_exceptiontable, constants, names, signature


def _constant_outline(constant: object) -> object:
    if isinstance(constant, CodeType):
        return _code_outline(constant)
    return sorted(map(ascii, constant)) if isinstance(constant, frozenset) else ascii(constant)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _used_by(function: FunctionType) -> Iterator[object]:
    """Its defaults, its closure, the globals that it names, and what it names in the user's modules."""
    yield function.__defaults__, function.__kwdefaults__
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            yield None
    names = [name for name in dict.fromkeys(_names_in(function.__code__)) if not name.startswith("__")]
    if sources := imported_sources(function):
        yield sources
    spaces = [function.__globals__]
    for space in spaces:  # It grows as we go.
        for name in filter(space.__contains__, names):
            value = space[name]
            yield name, (value if space is function.__globals__ else _InModule(value))
            if user_source(value) and not any(vars(value) is each for each in spaces):
                spaces.append(vars(value))


class _InModule:
    """Something that a function reaches through a module, and that is therefore not pickled with it."""

    def __init__(self, value: object) -> None:
        self.__wrapped__ = value

    def __reduce__(self) -> tuple[object, ...]:
        return str, (ascii(_ImportedCode(self.__wrapped__).outlines()),)
