"""Indexes the names of a batch's jobs, and refuses a name that two jobs would have."""

from walkaway.common.errors import InputError
from walkaway.workflow.compile.parts import ListedPart, Part, SweptPart
from walkaway.workflow.names.index import NameIndex
from walkaway.workflow.names.patterns import NamePattern


def add_names(index: NameIndex, parts: list[Part]) -> NameIndex:
    for part in parts:
        if isinstance(part, SweptPart) and part.source.name:
            index.add_pattern(NamePattern(part.first, part.sweep.grid, part.source.name))
        elif isinstance(part, ListedPart) and part.jobs.names:
            index.add_listed(part.first, part.jobs.names)
        else:
            index.add_numbered(part.first, part.first + part.count)
    return index


def check_all_names(origin: str, own: NameIndex, earlier: NameIndex | None) -> None:
    try:
        repeated, shared = own.repeated_name(), own.shared_name(earlier) if earlier else None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    if repeated:
        raise _repeated_name(origin, repeated)
    if shared:
        raise _taken_name(origin, shared)


def check_chosen_names(origin: str, names: list[str], own: NameIndex, earlier: NameIndex | None) -> None:
    for name in names:
        if own.is_repeated(name):
            raise _repeated_name(origin, name)
        if earlier and earlier.exact(name) is not None:
            raise _taken_name(origin, name)


def _repeated_name(origin: str, name: str) -> InputError:
    return InputError(f"{origin}: two jobs are named {name!r}.{_number_note(name)} Rename one.")


def _taken_name(origin: str, name: str) -> InputError:
    return InputError(
        f"{origin}: the workflow already has a job named {name!r}.{_number_note(name)} Rename the new one, "
        "or run the old one again with `walkaway resubmit`."
    )


def _number_note(name: str) -> str:
    return " A job with no name is named by its number." if name.isdigit() else ""
