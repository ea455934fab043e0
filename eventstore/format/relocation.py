"""Where a path of a project lies after the project was moved or copied."""

from collections.abc import Sequence
from os.path import commonpath, isabs, join, normpath, relpath

from msgspec import structs

from walkaway.eventstore.format.events import Relocated
from walkaway.workflow.model.jobs import Context
from walkaway.workflow.model.settings import Settings


def is_within(path: str, folder: str) -> bool:
    return commonpath((path, folder)) == folder


def relocated_path(path: str, relocations: Sequence[Relocated]) -> str:
    for move in relocations:
        if isabs(path) and is_within(path, move.old):
            path = normpath(join(move.new, relpath(path, move.old)))
    return path


def new_batch_name(token: str, relocations: Sequence[Relocated]) -> str:
    """The name counts the relocations so far, which its paths have in them already."""
    return f"{token[:12]}.{len(relocations)}" if relocations else token[:12]


def relocated_contexts(
    contexts: list[Context], chunk: str, relocations: Sequence[Relocated]
) -> list[Context]:
    """The contexts of a chunk, after the relocations that came since it was written."""
    batch = chunk.partition("/")[0]
    later = relocations[int(batch.partition(".")[2] or 0) :]
    if not later:
        return contexts
    return [
        structs.replace(
            each,
            cwd=each.cwd and relocated_path(each.cwd, later),
            inputs=tuple(relocated_path(path, later) for path in each.inputs),
            outputs=tuple(relocated_path(path, later) for path in each.outputs),
        )
        for each in contexts
    ]


def relocated_settings(settings: Settings, relocations: Sequence[Relocated]) -> Settings:
    if not relocations:
        return settings
    cwd = relocated_path(settings.cwd, relocations)
    return structs.replace(settings, cwd=cwd, output=relocations[-1].output)
