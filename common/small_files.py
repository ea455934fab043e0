"""Reads what the kernel says in /proc and /sys."""

import os


def read_small(path: str) -> bytes:
    """A file of /proc or /sys, or nothing if it has gone or is not ours to read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def names_in_folder(folder: str) -> list[str]:
    """Sorted, and none if the folder cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
