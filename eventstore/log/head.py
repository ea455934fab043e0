"""Finds the end of the control stream, without folding it."""

from walkaway.common.errors import InputError
from walkaway.eventstore.format.commit import Commit, missing_file
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream

RELOADS_MAX = 20


def read_head(store: Store) -> Commit:
    """The newest control commit."""
    control = Stream(store, CONTROL)
    for _ in range(RELOADS_MAX):
        head = store.with_retries(control.find_head)
        if not head:
            if store.disk.list(store.layout.runners) or store.disk.list(store.layout.packs):
                raise missing_file(control.path(1))
            raise InputError(
                f"{store.layout.root} holds no workflow. Name its output folder with -o, or submit one."
            )
        try:
            return control.read(head)
        except PackedAwayError:
            continue
    raise missing_file(control.path(head + 1))
