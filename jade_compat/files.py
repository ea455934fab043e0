"""Where JADE's files go, and how they are replaced."""

import contextlib
import datetime
import os

from walkaway.common import atomic_file
from walkaway.eventstore.format.layout import CONTROL, Layout
from walkaway.eventstore.log.job_output import job_dir, make_log_folder

CONFIG_FILE = "config.json"
GROUPS_FILE = "submitter_groups.json"
RESULTS_FILE = "results.json"
OWN_FOLDER = "jade-state"  # The config as it was submitted, and how far job-stdio has come.

_STEM_BYTES_MAX = 240


def holds_workflow(output: str) -> bool:
    """False for a folder that JADE itself, or `stats collect`, wrote."""
    folder = Layout(output).stream(CONTROL)
    if not os.path.isdir(folder):
        return False
    from walkaway.eventstore.log.store import open_store
    from walkaway.eventstore.log.stream import Stream

    return bool(Stream(open_store(output), CONTROL).find_head())


def file_stem(name: str) -> str:
    """The name itself, unless it cannot be part of a file's name."""
    if len(name.encode(errors="replace")) > _STEM_BYTES_MAX:
        name += "/"  # No file name holds a slash, so job_dir shortens this one and adds a hash.
    return os.path.basename(job_dir(Layout(""), name))


def replacing(path: str) -> contextlib.AbstractContextManager[str]:
    """`atomic_file.replacing`, in a folder that is made if it is missing."""
    make_log_folder(os.path.dirname(os.path.abspath(path)))
    return atomic_file.replacing(path)


def put(path: str, text: str) -> None:
    with replacing(path) as temporary, open(temporary, "x", encoding="utf-8", errors="replace") as file:
        file.write(text)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def local_time(unix_s: float) -> str:
    return datetime.datetime.fromtimestamp(unix_s).isoformat(" ", "microseconds")
