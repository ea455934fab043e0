"""Node-local folders: one for the runner, and in it one for each attempt."""

import contextlib
import fcntl
import os
import queue
import re
import stat
import threading
import time
from collections.abc import Mapping

from walkaway.common.small_files import read_small
from walkaway.machine.processes import end_leftovers, host_name

BASE_VARIABLES = ("SLURM_TMPDIR", "LOCAL_SCRATCH", "TMPDIR")
UNCLAIMED_AGE_S = 3600.0  # A folder with no owner's name in it is being made, unless it is this old.

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


def scratch_base(setting: str | None, environ: Mapping[str, str], cwd: str) -> str:
    if not setting:
        for folder in (*(environ.get(name, "") for name in BASE_VARIABLES), "/tmp", "/var/tmp", "/dev/shm"):
            if os.path.isabs(folder) and os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK):
                return folder
        raise ValueError("no temporary folder is writable")

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not environ.get(name):
            raise ValueError(f"{setting} names ${name}, which is not set on this node")
        return environ[name]

    return os.path.join(cwd, _VARIABLE.sub(value, os.path.expanduser(setting)))


class Scratch:
    def __init__(self, base: str, runner: str) -> None:
        self._base = base
        self._prefix = f"walkaway.{host_name()}"  # The base may be shared with other nodes; locks are not.
        self.root = f"{base}/{self._prefix}.{os.urandom(5).hex()}"
        self._runner = runner
        self._spares: list[str] = []
        self._untouched: list[str] = []
        self._lock_fd: int | None = None
        self._make_root()
        self._to_remove: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._cleaner = threading.Thread(target=self._clean, name="scratch-cleaner", daemon=True)
        self._cleaner.start()

    def make(self, name: str) -> str:
        path = f"{self.root}/{name}"
        if self._spares:
            try:
                os.rename(self._spares.pop(), path)
                return path
            except FileNotFoundError:
                self._spares.clear()
        try:
            os.mkdir(path, 0o700)
        except FileNotFoundError:
            self._make_root()  # A job, or the site's own cleaner, has emptied the temporary folder.
            os.mkdir(path, 0o700)
        return path

    def remove(self, path: str, *, reusable: bool = True) -> None:
        """Not `reusable` if some process may still be in it."""
        try:
            # Most jobs leave theirs untouched, and two renames cost a fraction of an rmdir and a mkdir.
            if reusable and os.lstat(path).st_mode == stat.S_IFDIR | 0o700 and not os.listdir(path):
                spare = f"{self.root}/spare{len(self._spares)}"
                os.rename(path, spare)
                self._spares.append(spare)
            else:
                os.rmdir(path)
        except FileNotFoundError:
            pass
        except OSError:
            self._to_remove.put(path)

    def lend(self, name: str) -> str:
        """Like `make`, for Python calls. They are so short that even the two renames would count."""
        if self._untouched and _is_untouched(path := self._untouched.pop()):
            return path
        path = self.make(name)
        os.utime(path, (0, 0))
        return path

    def take_back(self, path: str, *, reusable: bool) -> None:
        if reusable and _is_untouched(path):
            self._untouched.append(path)
        else:
            self.remove(path, reusable=reusable)

    def close(self) -> None:
        self._to_remove.put(None)
        self._cleaner.join()
        _remove_runner_folder(self.root)
        self._unlock()
        remove_tree(self.root)  # NFS keeps a folder for as long as a file in it is open.

    def _make_root(self) -> None:
        os.makedirs(self._base, exist_ok=True)
        os.mkdir(self.root, 0o700)
        self._unlock()
        # The lock that filelock takes, without its import, which would double a runner's start-up time.
        self._lock_fd = os.open(f"{self.root}/lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX)
            name = "owner"
        except OSError:
            name = "keep"  # With no locks here, nobody could tell that we are alive.
        with open(f"{self.root}/{name}", "x") as file:
            file.write(self._runner)

    def _unlock(self) -> None:
        if self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None

    def _clean(self) -> None:
        with contextlib.suppress(OSError):
            for name in os.listdir(self._base):
                path = f"{self._base}/{name}"
                if name.rpartition(".")[0] == self._prefix and path != self.root:
                    with contextlib.suppress(OSError):
                        _remove_if_abandoned(path)
        while (folder := self._to_remove.get()) is not None:
            remove_tree(folder)


def _is_untouched(path: str) -> bool:
    """Making any file in a folder sets its time, which `lend` had set to zero."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return status.st_mtime_ns == 0 and status.st_mode == stat.S_IFDIR | 0o700


def _remove_if_abandoned(path: str) -> None:
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or os.path.exists(f"{path}/keep"):
        return
    owner = os.fsdecode(read_small(f"{path}/owner"))
    if not owner and time.time() - status.st_mtime < UNCLAIMED_AGE_S:
        return
    import filelock

    with contextlib.suppress(filelock.Timeout), filelock.FileLock(f"{path}/lock", blocking=False):
        if not owner or end_leftovers(owner):
            _remove_runner_folder(path)


def _remove_runner_folder(path: str) -> None:
    """The owner's name goes last, so that the next runner finishes the work if we die in it."""
    with contextlib.suppress(OSError):
        for name in os.listdir(path):
            if name not in ("owner", "lock"):
                remove_tree(f"{path}/{name}")
    remove_tree(path)


def remove_tree(path: str) -> None:
    """Remove all that can be removed, read-only folders included, following no link."""
    with contextlib.suppress(OSError):
        os.unlink(path)
    with contextlib.suppress(OSError):
        os.rmdir(path)
    if not os.path.lexists(path):
        return
    import subprocess

    # These cope with any depth and leave alone what a job has mounted there, unlike shutil.rmtree.
    remove = ["rm", "-rf", "--one-file-system", "--", path]
    unlock = ["find", path, "-xdev", "-type", "d", "!", "-perm", "-700", "-exec", "chmod", "u+rwx", "{}", ";"]
    for command in (remove, unlock, remove):
        if os.path.lexists(path):
            with contextlib.suppress(OSError):
                subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
