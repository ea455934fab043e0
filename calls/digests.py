"""Digests of functions and arguments that are the same in another process, unless something has changed.

A pickle's own bytes will not do. They hold line numbers, random ids of classes and the order of sets, and of
a function that can be imported they hold only the name.
"""

import functools
import hashlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import cloudpickle

from walkaway.calls.user_modules import user_source

SCALARS = frozenset((int, float, bool, str, bytes, type(None)))
_NESTING_MAX = 8
_CACHED_FUNCTION = type(functools.cache(len))
# Python adds these to a class by itself, some of them only when the class is first used.
_IGNORED_MEMBERS = frozenset((
    "__dict__", "__doc__", "__firstlineno__", "__slotnames__", "__weakref__", "__annotations__", "_abc_impl",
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
        if issubclass(kind, FunctionType | type | ModuleType) or kind is _CACHED_FUNCTION:
            return self._describe_code(value)
        name = self._digester.name_of_job(value)
        return None if name is None else ("job", name)

    def _describe_code(self, value: Any) -> object:
        if _is_imported(value):
            return ("imported", self._digester.of_imported(value)) if _is_users(value) else None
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
    """The worker imports this code anew, so of the objects around it only plain constants count."""

    def __init__(self, root: object) -> None:
        self._queue: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._root = self._refer(root, 0)

    def outlines(self) -> list[object]:
        return [self._root, *map(self._outline, self._queue)]  # The queue grows as we go.

    def _outline(self, value: FunctionType | type) -> object:
        if isinstance(value, type):
            return self._refer(value.__bases__, 0), self._refer(_members(value), 0)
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
            return sorted(ascii(self._refer(each, _NESTING_MAX)) for each in value if type(each) in SCALARS)
        if issubclass(kind, ModuleType):
            return value.__name__
        if issubclass(kind, FunctionType | type):
            if _is_users(value) and id(value) not in self._numbers:
                self._numbers[id(value)] = len(self._queue)
                self._queue.append(value)
            return value.__module__, value.__qualname__, self._numbers.get(id(value))
        return self._refer((kind, *_wrapped_by(value)), depth + 1)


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


def _is_imported(value: Any) -> bool:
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
    # A module may be named by a global, or by an import inside the function.
    spaces = [function.__globals__, *(vars(sys.modules[n]) for n in names if user_source(sys.modules.get(n)))]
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
