"""The submitter's index of waiting jobs. All of it is derived from the state and the job definitions."""

from collections.abc import Callable

from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, READY, State
from walkaway.submitter.planning.index.chains import ChainRanker
from walkaway.submitter.planning.index.dependencies import DependencyTracker
from walkaway.submitter.planning.index.dependents import DependentFinder
from walkaway.submitter.planning.index.ready import ReadyJobs
from walkaway.workflow.catalog.catalog import ChunkRef


class JobIndex:
    """The ready and the blocked jobs. It is built in the first round after a takeover."""

    def __init__(self, state: State, read: Callable[[str], bytes]) -> None:
        self._state = state
        self.definitions = Definitions(state, read)
        self.dependents = DependentFinder(state, self.definitions, read)
        self.clear()

    def clear(self) -> None:
        self.ready = ReadyJobs(self._state, self.definitions)
        self.dependencies = DependencyTracker(self._state, self.definitions)
        self.chains = ChainRanker(self._state, self.definitions, self.dependencies, self.ready)
        self.stale = True

    def withdraw(self, jobs: Ranges, defined_by: ChunkRef | None = None) -> None:
        """Take waiting jobs out of the index, ahead of an event that changes them.

        After a Redefined event, `defined_by` is the chunk that defined them until then.
        """
        if not self.stale:
            self.ready.remove(self._state.select(READY, within=jobs), defined_by)
            self.dependencies.forget(self._state.select(BLOCKED, within=jobs))

    def place_again(self, jobs: Ranges) -> None:
        """Have this round's `update_jobs` look anew at the gates of those of these jobs that wait."""
        assert self._state.index_changes is not None
        self._state.index_changes.came_back += jobs
