"""Finds the user's modules that a function imports in its body, without importing them."""

import ast
import contextlib
import dis
import functools
import hashlib
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType

from walkaway.calls.user_modules import is_users_file

Import = tuple[str, tuple[str, ...]]  # The module, with any leading dots, and the names taken from it.


def imported_sources(function: FunctionType) -> dict[str, str]:
    """A digest of each such module, and of the user's modules that these import in turn."""
    digests: dict[str, str] = {}
    queue = [(_imports_in(function.__code__), function.__globals__.get("__package__"))]
    for imports, package in queue:  # It grows as we go.
        for name in _absolute_names(imports, package):
            for module, path, parent in _user_files(name):
                if module not in digests:
                    digests[module], further = _parse(Path(path).read_bytes())
                    queue.append((further, parent))
    return digests


@functools.lru_cache(1024)
def _imports_in(code: CodeType) -> tuple[Import, ...]:
    found: list[Import] = []
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            found.append(("." * level.argval + step.argval, names.argval or ()))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found.extend(_imports_in(constant))
    return tuple(found)


def _absolute_names(imports: Iterable[Import], package: str | None) -> Iterator[str]:
    for module, names in imports:
        with contextlib.suppress(ImportError):  # A relative import outside a package.
            absolute = resolve_name(module, package)
            yield absolute
            yield from (f"{absolute}.{name}" for name in names)


def _user_files(name: str) -> Iterator[tuple[str, str, str]]:
    """The name, the file and the package of the module, and of each package above it."""
    parts, folders = name.split("."), None
    if parts[0] == "walkaway":
        return
    for count, part in enumerate(parts, 1):
        spec = PathFinder.find_spec(part, folders)
        if spec is None or (spec.origin and not is_users_file(spec.origin)):
            return
        # Iterating would look a namespace package up again, by its last name alone.
        locations = spec.submodule_search_locations
        folders = list(getattr(locations, "_path", locations) or ())
        if spec.origin and spec.origin.endswith(".py"):
            yield ".".join(parts[:count]), spec.origin, ".".join(parts[: count if folders else count - 1])


@functools.lru_cache(256)
def _parse(source: bytes) -> tuple[str, tuple[Import, ...]]:
    imports: tuple[Import, ...] = ()
    with contextlib.suppress(SyntaxError, ValueError):  # The call will report it.
        tree = ast.parse(source)
        source, imports = ast.dump(tree).encode(), _imports_in(compile(tree, "", "exec"))
    return hashlib.blake2b(source, digest_size=8).hexdigest(), imports
