"""Repeated looks at a live workflow, each of which reads only the commits that are new."""

import copy
import os
from functools import partial

import msgspec

from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.reports.workflow_view import WorkflowView


class Follower:
    def __init__(self, output: str | os.PathLike[str]) -> None:
        self._store = open_store(output)
        self._history: History | None = None

    def look(self) -> WorkflowView:
        history = self._refreshed()
        # Runners' commits past the last cut are not history yet, so they are folded into a copy.
        shown = copy.copy(history)
        shown.state = msgspec.msgpack.decode(msgspec.msgpack.encode(history.state), type=State)
        shown.unpacked = list(history.unpacked)
        shown.tails = {name: copy.copy(tail) for name, tail in history.tails.items()}
        for tail in shown.tails.values():
            tail.commits = tail.commits.copy()
        shown.fold_tails()
        return WorkflowView(shown)

    def _refreshed(self) -> History:
        while True:
            history, fresh = self._history, False
            # Starting anew after each pack bounds the commits that are kept in memory.
            if history is None or history.state.packed != history.packed:
                history, fresh = History(self._store, keep=True), True
            self._history = history
            try:
                self._store.with_retries(partial(_read_runners, history, everywhere=fresh))
            except PackedAwayError:
                self._history = None
                if fresh and History(self._store).state.packed == history.state.packed:
                    raise
                continue
            history.catch_up(sure=True)
            return history


def _read_runners(history: History, *, everywhere: bool) -> None:
    history.discover(everywhere=everywhere)
    history.read_tails()
