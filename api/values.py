"""The values of a workflow's calls, in the user's own process."""

import math
import os
import shlex
import time
from typing import Any

from walkaway.calls import results
from walkaway.calls.value_index import ValueFiles, ValueIndex
from walkaway.common.errors import CallError, InputError
from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, GONE, SUCCEEDED, State
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.archive import ArchiveDisk
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.wake import CommitWatch
from walkaway.reports.causes import describe_ending
from walkaway.reports.liveness import StallWatch
from walkaway.reports.summary import output_flag

ENDED = (SUCCEEDED, FAILED, CANCELED, DROPPED, *GONE)


class Values:
    """Over a History that was loaded with `keep`. Close it after use."""

    def __init__(self, history: History, *, trust: bool = False) -> None:
        store = history.store
        records = store.layout.root if isinstance(store.disk, ArchiveDisk) else store.layout.events
        if not trust and os.stat(records).st_uid != os.geteuid():
            raise InputError(
                f"{store.layout.root} belongs to another user, and loading its values runs code of their "
                "choosing as you. If you trust them, open it with walkaway.open(output, trust=True)."
            )
        assert isinstance(store.clock, SystemClock)
        self.history = history
        self.index = ValueIndex(history)
        self.watch = CommitWatch(store.layout, store.clock)
        self._files = ValueFiles(store)
        self._stall = StallWatch()
        self._stopped: str | None = None  # The workflow's state, once nothing more will happen by itself.

    @property
    def state(self) -> State:
        return self.history.state

    def close(self) -> None:
        self.watch.close()
        self._files.close()

    def wait_for(self, job: int, deadline_s: float = math.inf) -> None:
        """Until the job has ended. The deadline is on the monotonic clock."""
        while self.state.job_states[job] not in ENDED:
            if self._stopped is not None:
                flag = output_flag(self.history.store.layout.root)
                raise CallError(
                    f"Job {self._name(job)!r} has not ended, and the workflow is {self._stopped}. "
                    f"`walkaway why{flag}` says what to do."
                )
            left_s = deadline_s - time.monotonic()
            if left_s > 0:
                self.watch.wait(self.state.position, min(left_s, self.state.settings.timing.poll_s))
            self.history.catch_up()
            if left_s <= 0 and self.state.job_states[job] not in ENDED:
                raise TimeoutError(f"Job {self._name(job)!r} has not ended in time.")
            self.look_for_stop()

    def look_for_stop(self) -> str | None:
        """Once the workflow stands still, `state` takes in what its last runners wrote, and stays so."""
        if self._stopped is None and self._stall.is_due:
            self.history.catch_up(sure=True)
            self._stopped = self._stall.look(self.history)
            if self._stopped is not None:
                self.history.include_tails()
        return self._stopped

    def value(self, job: int) -> Any:
        """Of a job that has succeeded. A command's is None."""
        ending = self.index.ending(job)
        if ending is None or ending.event.value is None:
            return None
        data = self._files.read(ending.runner, ending.event.value)
        return results.load_value(data, lambda: self._name(job))

    def error(self, job: int) -> BaseException:
        """Of a job that has ended without success: its own exception if it has one."""
        name, ending = self._name(job), self.index.ending(job)
        if self.state.job_states[job] in GONE:
            what = "was removed by an update"
        elif self.state.job_states[job] != FAILED:
            what = "was canceled"
        elif ending is None:
            what = "has failed"
        elif ending.event.value and ending.event.outcome == "failed" and ending.event.exit_code:
            return results.load_failure(self._files.read(ending.runner, ending.event.value), name)
        else:
            what = f"has failed ({describe_ending(ending.event.outcome, ending.event.exit_code)})"
        command = f"walkaway why {shlex.quote(name)}{output_flag(self.history.store.layout.root)}"
        return CallError(f"Job {name!r} {what}, so it has no value. `{command}` says more.")

    def result(self, job: int, deadline_s: float, *, return_exceptions: bool = False) -> Any:
        self.wait_for(job, deadline_s)
        if self.state.job_states[job] == SUCCEEDED:
            return self.value(job)
        if return_exceptions:
            return self.error(job)
        raise self.error(job)

    def _name(self, job: int) -> str:
        return self.index.definitions.catalog.name_of(job)
