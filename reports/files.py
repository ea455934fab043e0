"""Writes derived files so that a reader sees the old one or the whole new one."""

import contextlib
import os

from walkaway.common.errors import InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.disk import SystemDisk


def temporary_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.tmp")


def replace_file(path: str, text: str) -> None:
    temporary = temporary_beside(path)
    try:
        SystemDisk().write_new(temporary, text.encode(errors="replace"))
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def refuse_inside_store(layout: Layout, path: str) -> None:
    for ours in (layout.events, layout.jobs, layout.environment):
        if f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(ours)}/"):
            raise InputError(f"{path} is part of the workflow's own records. Choose a name outside {ours}.")
