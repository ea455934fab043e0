"""Names, commands and paths are UTF-8 on every node, whatever the locale of the shell that typed them."""

import io
import os
import sys


def use_utf8() -> None:
    """Starts this process again if it must. PYTHONUTF8 would do the same, but jobs would inherit it."""
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":  # PYTHONIOENCODING.
        sys.stdout.reconfigure(errors="backslashreplace")
