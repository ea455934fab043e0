"""Reads what the kernel says in /proc and /sys."""


def read_small(path: str) -> bytes:
    """A file of /proc or /sys, or nothing if it has gone or is not ours to read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
