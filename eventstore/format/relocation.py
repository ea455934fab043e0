"""Where a path of a project lies after the project was moved or copied."""

from collections.abc import Sequence
from os.path import commonpath, isabs, join, normpath, relpath

from msgspec import structs

from walkaway.eventstore.format.events import Relocated
from walkaway.workflow.model.settings import Settings


def is_within(path: str, folder: str) -> bool:
    return commonpath((path, folder)) == folder


def relocated_path(path: str, relocations: Sequence[Relocated]) -> str:
    for move in relocations:
        if not isabs(path) or not is_within(path, move.old):
            continue
        # A copy may lie inside its original, and a path that is in the copy already must stay.
        if not (is_within(move.new, move.old) and is_within(path, move.new)):
            path = normpath(join(move.new, relpath(path, move.old)))
    return path


def relocated_settings(settings: Settings, relocations: Sequence[Relocated]) -> Settings:
    if not relocations:
        return settings
    cwd = relocated_path(settings.cwd, relocations)
    return structs.replace(settings, cwd=cwd, output=relocations[-1].output)
