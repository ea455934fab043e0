"""The files that exist and those that jobs will make, as one tree in which paths and globs are looked up."""

import contextlib
import fnmatch
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from glob import has_magic

from walkaway.common.errors import InputError

NAMES_COMPARED_MAX = 20_000_000
LOOKS_BEFORE_LISTING = 100
_LAST_CHARACTER = "\U0010ffff"


class FileTree:
    """A file's key is its absolute path with the links among its folders resolved, so it has only one."""

    def __init__(self) -> None:
        self.makers: dict[str, int] = {}  # The job that makes each output. Fill it before any look-up.
        self._real_folders = {"": ""}  # The root is "", so that every key is folder/name.
        self._listings: dict[str, _Listing] = {}
        self._looks: dict[str, int] = {}
        self._existing: dict[str, set[str]] = {}
        self._compared = 0

    def key(self, folder: str, path: str) -> str:
        """`folder` is absolute, and is where a relative path starts."""
        parent, _, name = (path if path[0] == "/" else f"{folder}/{path}").rpartition("/")
        if name in ("", ".", ".."):
            return self._real_folder(f"{parent}/{name}")
        return f"{self._real_folders.get(parent) or self._real_folder(parent)}/{name}"

    def enclosing_output(self, key: str) -> str | None:
        """The output that is this file, or that is a folder with this file in it."""
        while key and key not in self.makers:
            key = key.rpartition("/")[0]
        return key or None

    def exists(self, key: str) -> bool:
        """A folder that many inputs are in is listed, which costs far less than a look at each."""
        folder, _, name = key.rpartition("/")
        looks = self._looks[folder] = self._looks.get(folder, 0) + 1
        if looks == LOOKS_BEFORE_LISTING:
            listing = _Listing()
            with contextlib.suppress(InputError):  # Its files may still be open to one who knows their names.
                listing.read(f"{folder}/")
            self._existing[folder] = set(listing.names)
        return name in self._existing.get(folder, ()) or os.path.exists(key)

    def makers_under(self, key: str) -> Sequence[int]:
        """The jobs that have an output somewhere in this folder."""
        if key not in self._declared_names:
            return ()
        found = []
        for name in self._declared_names[key]:
            child = f"{key}/{name}"
            if child in self.makers:
                found.append(self.makers[child])
            found += self.makers_under(child)
        return found

    def matches(self, folder: str, pattern: str, *, with_folders: bool) -> list[str]:
        """The paths that a glob matches, sorted, and spelled as the glob spells them."""
        paths = ["/" if pattern[0] == "/" else ""]
        parts = [part for part in pattern.split("/") if part]
        if parts[-1] == "**":
            parts.append("*")
        for part in parts[:-1]:
            if part == "**":
                paths = self._with_subfolders(folder, paths)
            elif has_magic(part):
                paths = [f"{path}{name}/" for path in paths for name in self._names(folder, path, part)]
            else:
                paths = [f"{path}{part}/" for path in paths]
        found = set()
        for path in paths:
            listing = self._listing(folder, path)
            for name in self._names(folder, path, parts[-1]):
                if with_folders or name not in listing.folders:
                    found.add(path + name)
        return sorted(found)

    def _with_subfolders(self, folder: str, paths: list[str]) -> list[str]:
        found = list(paths)
        for path in found:
            listing = self._listing(folder, path)
            self._count(1)
            # As in bash, ** follows no link, since one may lead in a circle.
            found += [f"{path}{name}/" for name in listing.folders - listing.links if name[0] != "."]
        return found

    def _names(self, folder: str, path: str, pattern: str) -> list[str]:
        pieces = re.split(r"[*?\[\]]", pattern)
        start, end = pieces[0], pieces[-1]
        names = self._listing(folder, path).candidates(start, end)
        self._count(len(names) + 1)
        if not pattern.startswith("."):
            names = [name for name in names if name[0] != "."]
        if pattern == f"{start}*{end}":  # The usual case needs no regular expression, which is slow to make.
            least = len(pattern) - 1
            return [n for n in names if len(n) >= least and n.startswith(start) and n.endswith(end)]
        return fnmatch.filter(names, pattern)

    def _count(self, names: int) -> None:
        self._compared += names
        if self._compared > NAMES_COMPARED_MAX:
            raise InputError(
                f"the globs would be compared with more than {NAMES_COMPARED_MAX:,} names in all. "
                "Write out the start or the end of the name, as in parts/{case}-*."
            )

    def _listing(self, folder: str, path: str) -> "_Listing":
        key = self.key(folder, f"{path}.")
        if key not in self._listings:
            listing, declared = _Listing(), self._declared_names.get(key, set())
            # What lies in a job's output folder is left out, or a glob would match more after the run.
            if not self.enclosing_output(key):
                listing.read(f"{key}/")
            outputs = {name for name in declared if f"{key}/{name}" in self.makers}
            listing.folders = (listing.folders | declared) - outputs
            listing.names = sorted(declared.union(listing.names))
            self._listings[key] = listing
        return self._listings[key]

    @cached_property
    def _declared_names(self) -> dict[str, set[str]]:
        """For each folder, the outputs in it and the folders that lead to others."""
        names: dict[str, set[str]] = {}
        for key in self.makers:
            while key:
                key, _, name = key.rpartition("/")
                if key in names:
                    names[key].add(name)
                    break
                names[key] = {name}
        return names

    def _real_folder(self, path: str) -> str:
        real = self._real_folders.get(path)
        if real is None:
            parent, _, name = path.rpartition("/")
            real = f"{self._real_folder(parent)}/{name}"
            if name in ("", ".", "..") or os.path.islink(real):
                real = os.path.realpath(real).rstrip("/")
            self._real_folders[path] = real
        return real


class _Listing:
    """The names in one folder."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.folders: set[str] = set()
        self.links: set[str] = set()
        self._reversed: list[str] = []

    def read(self, folder: str) -> None:
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_symlink():
                        if not os.path.exists(entry.path):
                            continue
                        self.links.add(entry.name)
                    self.names.append(entry.name)
                    if entry.is_dir():
                        self.folders.add(entry.name)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise InputError(f"the folder {folder!r} cannot be listed: {error.strerror}.") from None

    def candidates(self, start: str, end: str) -> list[str]:
        """Those with this start or those with this end, whichever are fewer."""
        by_start = _starting_with(self.names, start)
        if len(by_start) > 8 and end:
            self._reversed = self._reversed or sorted(name[::-1] for name in self.names)
            by_end = _starting_with(self._reversed, end[::-1])
            if len(by_end) < len(by_start):
                return [self._reversed[at][::-1] for at in by_end]
        return self.names[by_start.start : by_start.stop]


def _starting_with(names: list[str], start: str) -> range:
    return range(bisect_left(names, start), bisect_left(names, start + _LAST_CHARACTER))


def check_utf8(paths: Iterable[str]) -> None:
    for path in paths:
        if not path.isascii() and re.search("[\ud800-\udfff]", path):
            raise InputError(
                f"it matches {repr(os.fsencode(path))[1:]}, whose name is not UTF-8. Rename that file."
            )


def clean_path(path: str) -> str:
    """Without ./ and doubled slashes. A path with .. is kept, since it may lead through a link."""
    if path[0] == "~":
        path = os.path.expanduser(path)
    return path if ".." in path else os.path.normpath(path)
