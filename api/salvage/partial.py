"""A view of what a damaged folder still proves, for the commands that only read."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from walkaway.api.salvage.rebuild import rebuild
from walkaway.api.salvage.remains import describe_damage
from walkaway.api.salvage.values import value_checker
from walkaway.common.errors import DamageError
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.eventstore.packs.packs import default_codec
from walkaway.machine.processes import this_process
from walkaway.reports.workflow_view import WorkflowView


@contextlib.contextmanager
def partial_view(output: str, error: DamageError) -> Iterator[WorkflowView]:
    """Its events and job files are in a temporary folder, and its logs are where they always were."""
    old = open_store(output)
    with tempfile.TemporaryDirectory(prefix="walkaway-partial-") as folder:
        store = open_store(folder)
        for path in (store.layout.runners, store.layout.jobs):
            os.makedirs(path)
        with value_checker(old, {}) as has_value:
            damage = rebuild(old, store, default_codec, this_process(), has_value, None).damage
        store.layout = Layout(old.layout.root, records=folder)
        first = describe_damage(output, error)
        # Each sentence starts with a path. Leave out those whose file the first one names.
        others = [each for each in damage if each.partition(" is ")[0] not in first]
        yield WorkflowView(History(store, keep=True), [first, *others])
