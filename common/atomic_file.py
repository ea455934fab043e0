"""Replaces a file in one step, so that readers find either the old file or the whole new one."""

import contextlib
import os
from collections.abc import Iterator


def temporary_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.tmp")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields an unused path. The file that the caller makes there then takes the place of `path`."""
    temporary = temporary_beside(path)
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def sync_folder(path: str) -> None:
    """Put the names in a folder on disk. Some network filesystems cannot sync a folder, and need not."""
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def replace_file(path: str, data: bytes, mode: int = 0o644, *, keep_mode: bool = False) -> None:
    """Writes and syncs the data. With `keep_mode`, a file that exists passes on its permissions."""
    try:
        with (
            replacing(path) as temporary,
            open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file,
        ):
            if keep_mode:
                with contextlib.suppress(FileNotFoundError):
                    os.chmod(temporary, os.stat(path).st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if error.errno is not None:
            error.filename = path  # The temporary name would mean nothing to the user.
        raise
