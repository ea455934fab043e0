"""The workflows that this user has submitted, for `walkaway list`.

Each is a small file of its own, named by its time, so that submits on many hosts need no lock. The list is
only a convenience: nothing else reads it, and a failure to write it is ignored.
"""

import contextlib
import os
import time
from collections.abc import Iterator

from walkaway.api.user_folders import state_folder

KEPT_MAX = 1000


def remember(output: str) -> None:
    folder = _folder()
    home = os.path.expanduser("~")
    if not os.path.isabs(folder) or (folder.startswith(f"{home}/") and not os.path.isdir(home)):
        return  # The user has no home folder, and we should not create one.
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/{time.time_ns():020d}-{os.urandom(4).hex()}", "xb") as file:
            file.write(os.fsencode(output))
        for name in sorted(os.listdir(folder))[:-KEPT_MAX]:
            os.unlink(f"{folder}/{name}")


def recent_outputs() -> Iterator[str]:
    """Newest first, and each once. They may have been deleted since."""
    folder, names, seen = _folder(), [], {""}
    with contextlib.suppress(OSError):
        names = sorted(os.listdir(folder), reverse=True)
    for name in names:
        try:
            with open(f"{folder}/{name}", "rb") as file:
                output = os.fsdecode(file.read())
        except OSError:
            continue
        if output not in seen:
            seen.add(output)
            yield output


def _folder() -> str:
    return os.path.join(state_folder(), "workflows")
