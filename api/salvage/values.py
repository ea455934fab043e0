"""Tells whether a Python call's value is still whole."""

import contextlib
from collections.abc import Iterator

from walkaway.api.salvage.verdicts import HasValue
from walkaway.calls.value_index import ValueFiles
from walkaway.common.errors import DamageError
from walkaway.eventstore.format.events import StoredValue
from walkaway.eventstore.log.store import Store


@contextlib.contextmanager
def value_checker(store: Store, damage: dict[str, None]) -> Iterator[HasValue]:
    """It adds a sentence to `damage` for each file that has lost a value."""

    def has_value(runner: str, place: StoredValue) -> bool:
        try:
            files.read(runner, place)
        except (DamageError, OSError):
            damage[f"{store.layout.runner_values(runner)} is missing or damaged."] = None
            return False
        return True

    with contextlib.closing(ValueFiles(store)) as files:
        yield has_value
