"""In a worker: the values of the jobs that stand among a call's arguments."""

import time
from typing import Any

from walkaway.calls.results import load_value
from walkaway.calls.value_index import ValueFiles, ValueIndex
from walkaway.common.errors import CallError
from walkaway.eventstore.fold.state import HELD, STATE_NAMES, SUCCEEDED
from walkaway.eventstore.format.events import StoredValue
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import Store

POLL_S = 0.1


class DependencyValues:
    def __init__(self, store: Store, runner: str) -> None:
        self._runner = runner
        self._index = ValueIndex(History(store, keep=True))
        self._files = ValueFiles(store)

    def catch_up(self) -> None:
        """History then holds the assignment of the call, and so everything that led to it."""
        self._index.history.catch_up(sure=True)

    def value(self, name: str, recent: dict[int, StoredValue]) -> Any:
        """A command has no value, and stands for None."""
        index = self._index
        found = index.definitions.catalog.find(name)
        if not found:
            raise CallError(f"It needs the value of job {name!r}, which this workflow does not have.")
        job = found[0][0]
        if not index.is_call(job):
            return None
        if job in recent:
            return load_value(self._files.read(self._runner, recent[job]), lambda: name)
        while (code := index.history.state.job_states[job]) in HELD:  # Its end is on its way into history.
            time.sleep(POLL_S)
            self.catch_up()
        ending = index.ending(job)
        if code != SUCCEEDED or ending is None or ending.event.value is None:
            raise CallError(f"It needs the value of job {name!r}, which is {STATE_NAMES[code]} and has none.")
        return load_value(self._files.read(ending.runner, ending.event.value), lambda: name)
