"""Names, commands and paths are UTF-8 on every node, whatever the locale of the shell that typed them."""

import io
import os
import sys
from typing import TYPE_CHECKING

from walkaway.common.errors import InputError

if TYPE_CHECKING:
    from walkaway.workflow.spec.spec import WorkflowSpec


def use_utf8() -> None:
    """Starts this process again if it must. PYTHONUTF8 would do the same, but jobs would inherit it."""
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":  # PYTHONIOENCODING.
        sys.stdout.reconfigure(errors="backslashreplace")


def working_folder() -> str:
    """A user's own Python cannot be started again, and may spell a path as no runner would."""
    folder, encoding = os.getcwd(), sys.getfilesystemencoding()
    if encoding != "utf-8" and not folder.isascii():
        raise InputError(
            f"{folder!a} is not an ASCII path, and this Python reads paths as {encoding}. "
            "Start it with `python -X utf8`."
        )
    return folder


def with_logical_folder(spec: "WorkflowSpec") -> "WorkflowSpec":
    """Keep $PWD for the jobs if it reaches the working folder through a symbolic link.

    The folder itself is stored by its physical path, so pointing the link elsewhere moves no job.
    """
    from msgspec.structs import replace

    pwd, folder = os.environ.get("PWD", ""), os.getcwd()
    if pwd != folder and os.path.isabs(pwd) and pwd.isprintable() and os.path.realpath(pwd) == folder:
        return replace(spec, env={**spec.env, "PWD": pwd})
    return spec
