"""The folder from which a workflow is submitted, in which its jobs start."""

import os
import sys

from msgspec.structs import replace

from walkaway.common.errors import InputError
from walkaway.workflow.spec.spec import WorkflowSpec


def working_folder() -> str:
    """Refuses a path that runners, which use UTF-8, would read differently from this Python."""
    folder, encoding = os.getcwd(), sys.getfilesystemencoding()
    if encoding != "utf-8" and not folder.isascii():
        raise InputError(
            f"{folder!a} is not an ASCII path, and this Python reads paths as {encoding}. "
            "Start it with `python -X utf8`."
        )
    return folder


def with_logical_folder(spec: WorkflowSpec) -> WorkflowSpec:
    """Keep $PWD for the jobs if it reaches the working folder through a symbolic link.

    The folder itself is stored by its physical path, so pointing the link elsewhere moves no job.
    """
    pwd, folder = os.environ.get("PWD", ""), os.getcwd()
    if pwd != folder and os.path.isabs(pwd) and pwd.isprintable() and os.path.realpath(pwd) == folder:
        return replace(spec, env={**spec.env, "PWD": pwd})
    return spec
