"""The file that holds the environment from which allocations start.

It may hold secrets, so only its owner can read it. It has NAME=VALUE entries, each ended by a NUL.
"""

import os
from collections.abc import Mapping

from walkaway.common.atomic_file import replace_file, sync_folder
from walkaway.eventstore.format.layout import Layout


def write_environment(layout: Layout, environ: Mapping[str, str]) -> None:
    content = b"".join(os.fsencode(f"{name}={value}\0") for name, value in environ.items())
    replace_file(layout.environment, content, 0o600)
    sync_folder(layout.root)


def load_environment(layout: Layout) -> dict[str, str]:
    """Raises OSError if the file cannot be read, and ValueError if it is damaged."""
    with open(layout.environment, "rb") as file:
        *entries, rest = os.fsdecode(file.read()).split("\0")
    if rest or not entries or not all("=" in entry for entry in entries):
        raise ValueError(f"{layout.environment} is damaged")
    return dict(entry.split("=", 1) for entry in entries)
