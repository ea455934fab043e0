"""Keeps tests, chaos runs and benchmarks away from the user's own config and list of workflows."""

import atexit
import os
import shutil
import tempfile


def use_temporary_home() -> None:
    """For this process and all that it starts."""
    folder = tempfile.mkdtemp(prefix="walkaway-home-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ.update(XDG_CONFIG_HOME=f"{folder}/config", XDG_STATE_HOME=f"{folder}/state")
