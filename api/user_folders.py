"""Where a user's own files are, by the XDG Base Directory Specification. The folders need not exist."""

import os


def config_folder() -> str:
    return _folder("XDG_CONFIG_HOME", "~/.config")


def state_folder() -> str:
    return _folder("XDG_STATE_HOME", "~/.local/state")


def _folder(variable: str, default: str) -> str:
    """The path is relative only for a user who has no home at all."""
    base = os.environ.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser(default), "walkaway")
