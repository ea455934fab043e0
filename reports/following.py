"""The loop of every command that follows a live workflow. Each look reads only the commits that are new."""

import contextlib
import copy
import math
import os
import time
from collections.abc import Iterator
from functools import partial

import msgspec

from walkaway.common import progress
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.store import open_store
from walkaway.eventstore.log.wake import CommitWatch
from walkaway.reports.workflow_view import WorkflowView

FIRST_POLL_S = 0.01
LOCAL_POLL_S = 0.05
LOCAL_POLL_WITH_TAILS_S = 0.25  # Such a look copies the state, so it costs more.
SHORT_RUN_S = 60.0
REST_FACTOR = 4  # A watch rests this many times as long as a look took, to spare the login node.


def follow(
    output: str | os.PathLike[str],
    *,
    with_tails: bool = True,
    interval_s: float | None = None,
    timeout_s: float | None = None,
) -> Iterator[WorkflowView]:
    """Yields a view of the workflow now and after each pause, until the caller stops or the time is up.

    Without tails, a view holds only what the submitter has recorded. That is far cheaper to read.
    """
    follower = Follower(output) if with_tails else _HistoryFollower(output)
    began_s = time.monotonic()
    deadline_s = math.inf if timeout_s is None else began_s + timeout_s
    pause_s, position = FIRST_POLL_S, 0
    with contextlib.closing(CommitWatch(open_store(output).layout, SystemClock())) as watch:
        while True:
            cpu_before_s = time.process_time()
            view = follower.look()
            progress.finish()
            yield view
            state, now_s = view.state, time.monotonic()
            if now_s >= deadline_s:
                return
            poll_s = state.settings.timing.poll_s
            if interval_s is not None:
                pause_s = max(interval_s, REST_FACTOR * (time.process_time() - cpu_before_s))
            elif with_tails:
                pause_s = min(poll_s, LOCAL_POLL_WITH_TAILS_S) if state.local else poll_s
            else:
                may_end_soon = state.local and (state.closing or now_s - began_s < SHORT_RUN_S)
                pause_s = min(1.5 * pause_s, LOCAL_POLL_S if may_end_soon else poll_s)
            # A commit may cut the pause short, but a busy workflow must not keep us looking all the time.
            rest_s = max(LOCAL_POLL_S, REST_FACTOR * (time.process_time() - cpu_before_s))
            if interval_s is not None and state.position != position:
                rest_s = pause_s  # So at most one change is shown in each interval.
            position, wait_s = state.position, min(pause_s, deadline_s - now_s)
            time.sleep(min(rest_s, wait_s))
            if wait_s > rest_s:
                watch.wait(position, wait_s - rest_s)
                if interval_s is not None:
                    time.sleep(LOCAL_POLL_S)  # If a request woke us, the one look should see its answer.


class _HistoryFollower:
    def __init__(self, output: str | os.PathLike[str]) -> None:
        self._history = History(open_store(output))

    def look(self) -> WorkflowView:
        self._history.catch_up()
        return WorkflowView(self._history)


class Follower:
    """Its views include the tails: what runners have written and the submitter has not yet recorded."""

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
