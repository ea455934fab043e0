"""Ends a wait early when a process of this host writes a control commit.

Polling stays the truth: inotify sees no other host's writes, and it may be missing or at its limits.
"""

import math
import os
from typing import TYPE_CHECKING

from walkaway.eventstore.format.layout import COMMITS_PER_FOLDER, CONTROL, Layout
from walkaway.eventstore.log.clock import SystemClock

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent
    from watchdog.observers.api import BaseObserver

# Watching begins after a wait this long. A process that is always busy never pays for watchdog's import.
START_AFTER_S = 0.05


class CommitWatch:
    """It watches two folders, however long the stream is: its root, and the one with the newest commits."""

    def __init__(self, layout: Layout, clock: SystemClock) -> None:
        self._root = layout.stream(CONTROL)
        self._clock = clock
        self._observer: BaseObserver | None = None
        self._unavailable = False
        self._watched_folder: int | None = None
        self._newest_folder = 0
        self._newest_commit = 0
        self._waiting_after = math.inf

    def wait(self, position: int, seconds: float) -> None:
        """Like the clock's `wait_for_wakeup`, but a commit after `position` ends it too.

        The caller's own commits are never after its position, so they do not wake it.
        """
        if self._unavailable or (self._observer is None and seconds <= START_AFTER_S):
            self._clock.wait_for_wakeup(seconds)
            return
        if self._observer is None:
            began_s = self._clock.monotonic()
            self._clock.wait_for_wakeup(START_AFTER_S)
            if self._clock.monotonic() - began_s < START_AFTER_S:
                return
        self._waiting_after = position
        folder = max(position // COMMITS_PER_FOLDER, self._newest_folder)
        if folder != self._watched_folder:
            self._watch(folder)  # It may have missed a commit just now, so the caller must poll again.
        elif self._newest_commit <= position:
            self._clock.wait_for_wakeup(seconds)
        # A commit ends only one wait, or one that cannot be read would make the caller spin.
        self._waiting_after, self._newest_commit = math.inf, 0

    def close(self) -> None:
        if self._observer is not None:
            self._observer.stop()
        self._observer = self._watched_folder = None

    def dispatch(self, event: "FileSystemEvent") -> None:
        """Called by watchdog, from its thread."""
        name = os.path.basename(os.fsdecode(event.src_path)).removesuffix(".jsonl")
        if not name.isdecimal():
            return
        if event.is_directory:
            self._newest_folder = max(self._newest_folder, int(name))
            self._clock.wake()
        else:
            self._newest_commit = max(self._newest_commit, int(name))
            if int(name) > self._waiting_after:
                self._clock.wake()

    def _watch(self, folder: int) -> None:
        try:
            from watchdog.events import DirCreatedEvent, FileCreatedEvent
            from watchdog.observers.inotify import InotifyObserver

            if self._observer is None:
                self._observer = InotifyObserver()
                self._observer.start()
            self._observer.unschedule_all()
            for path, kind in (
                (self._root, DirCreatedEvent),
                (f"{self._root}/{folder:06d}", FileCreatedEvent),
            ):
                self._observer.schedule(self, path, event_filter=[kind])  # type: ignore[arg-type]
            self._watched_folder = folder
        except Exception:  # No inotify, no watch or no thread is to be had. That only costs time.
            self._unavailable = True
            self.close()
