"""Tells the user's own modules, which may be edited at any time, from installed ones."""

import os
import sys
from types import ModuleType

_INSTALLED_FOLDERS = ("/site-packages/", "/dist-packages/")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"


def user_source(module: ModuleType | None) -> str | None:
    """The module's file, unless it is part of Python, of walkaway or of an installed package."""
    # An ordinary look-up would make a lazy module load itself.
    names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    path = names.get("__file__")
    if not isinstance(path, str) or str(names.get("__package__")).partition(".")[0] == "walkaway":
        return None
    return path if is_users_file(path) else None


def is_users_file(path: str) -> bool:
    return not (path.startswith(_STANDARD_LIBRARY) or any(folder in path for folder in _INSTALLED_FOLDERS))


class EditWatch:
    """Notices that one of the user's modules has changed on disk since this process imported it."""

    def __init__(self) -> None:
        self._known = set(sys.modules)
        self._count = len(sys.modules)
        self._stamps: dict[str, tuple[int, int] | None] = {}

    def note_imports(self) -> None:
        if len(sys.modules) == self._count:
            return
        modules = sys.modules.copy()
        for name in modules.keys() - self._known:
            if path := user_source(modules[name]):
                self._stamps[path] = _stamp(path)
        self._known, self._count = set(modules), len(modules)

    def has_edits(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        with open(path, "rb") as file:  # On NFS, only opening a file is sure to refresh what stat says.
            status = os.fstat(file.fileno())
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
