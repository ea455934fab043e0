"""Where JADE's files go, and how they are replaced."""

import contextlib
import datetime
import os
from collections.abc import Iterator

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
    too_long = len(name.encode(errors="replace")) > _STEM_BYTES_MAX
    return os.path.basename(job_dir(Layout(""), name + "/" * too_long))


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """A new path that then takes the place of `path`, so that readers never see half a file."""
    folder = os.path.dirname(os.path.abspath(path))
    make_log_folder(folder)
    temporary = f"{folder}/.{os.urandom(6).hex()}.tmp"
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        remove(temporary)


def put(path: str, text: str) -> None:
    with replacing(path) as temporary, open(temporary, "x", encoding="utf-8", errors="replace") as file:
        file.write(text)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def local_time(unix_s: float) -> str:
    return datetime.datetime.fromtimestamp(unix_s).isoformat(" ", "microseconds")
