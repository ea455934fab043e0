"""Looks at users' files as they are now, past what a network filesystem's client remembers of them."""

import contextlib
import os
import stat


class FreshFiles:
    """One look at some files. It lists no folder twice, so make a new one to look again."""

    def __init__(self) -> None:
        self._opened: set[str] = set()
        self._listed: set[str] = set()

    def stat(self, path: str) -> os.stat_result | None:
        """None if there is no such file, or if it is out of reach. `path` is absolute."""
        folder = path.rpartition("/")[0]
        if folder not in self._opened:
            self._opened.add(folder)
            # The name may still lead to a file that has been replaced. Opening its folder makes NFS check
            # that, so a large folder need not be read to its end for each job.
            with contextlib.suppress(OSError), os.scandir(f"{folder}/") as entries:
                next(entries, None)
        return _stat(path)

    def find(self, path: str) -> os.stat_result | None:
        """As `stat`, but it does not trust a miss, which may be cached for any folder on the way."""
        if found := self.stat(path):
            return found
        self._list_down_to(path.rpartition("/")[0])
        return _stat(path)

    def _list_down_to(self, folder: str) -> None:
        if folder not in self._listed:
            self._listed.add(folder)
            if folder and not os.path.isdir(folder):
                self._list_down_to(folder.rpartition("/")[0])
            with contextlib.suppress(OSError):
                os.listdir(f"{folder}/")


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def reopened(path: str, found: os.stat_result) -> os.stat_result:
    """NFS asks the server for a file's size and time when it is opened, and otherwise only now and then."""
    if stat.S_ISREG(found.st_mode):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            return os.fstat(file.fileno())
    return found
