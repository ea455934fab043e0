"""One look at a workflow: all that is on disk at this moment, as state and as SQL views."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from walkaway.eventstore.fold.control import apply
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import Allocation, State
from walkaway.eventstore.format.commit import Commit, control_decoder
from walkaway.eventstore.format.events import PackFile
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.eventstore.packs.packs import packed_commits
from walkaway.schedulers.base import Backend
from walkaway.schedulers.registry import backend_named

if TYPE_CHECKING:
    from walkaway.eventstore.sql.views import Tables

_ALLOCATION_EVENTS = """
select time, data from _log where type like 'Allocation%' or type in ('Condemned', 'StandbyMoved')
order by line
"""


class WorkflowView:
    def __init__(self, history: History, damage: Sequence[str] = ()) -> None:
        """With `damage`, the history is only what a damaged folder still proves."""
        self.history = history
        self.damage = damage
        self.state: State = history.state
        self.store = history.store
        self.layout = history.store.layout
        self.definitions = Definitions(history.state, history.store.read_job_file)

    @cached_property
    def backend(self) -> Backend:
        return backend_named(self.state.settings.backend)

    @property
    def cluster_flag(self) -> str:
        """For a Slurm command that we suggest, with a space before it."""
        return f" -M {self.state.settings.cluster}" if self.state.settings.cluster else ""

    def with_meaning(self, reason: str) -> str:
        """The scheduler's reason why an allocation pends, and what it means."""
        words = self.backend.explain(reason)
        return f"{reason} ({words})" if words else reason

    @cached_property
    def tables(self) -> "Tables":
        """Importing DuckDB takes a fifth of a second, so what the state can answer should not come here."""
        from walkaway.eventstore.sql.views import Tables

        return Tables(self.history)

    @cached_property
    def allocations(self) -> dict[int, Allocation]:
        """All that were ever ordered, by number. Of one that the state has forgotten, no runner is known."""
        state, past = self.state, State("", self.state.settings, 0.0)
        if state.forgotten_allocations:
            for past.time, line in self.tables.execute(_ALLOCATION_EVENTS).fetchall():
                apply(past, control_decoder.decode_lines(line.encode())[0])
        return dict(sorted((past.ended_allocations | state.ended_allocations | state.allocations).items()))

    @property
    def packs(self) -> Sequence[PackFile]:
        return self.history.packed.packs if self.history.packed else ()

    def packed_commits(self, packs: Sequence[PackFile]) -> Iterable[Commit]:
        return packed_commits(self.store, self.history.codec(), packs) if packs else ()

    def commits(self, first_pack: int = 0) -> Iterator[Commit]:
        """History in order, packed or not."""
        yield from self.packed_commits(self.packs[first_pack:])
        yield from self.history.unpacked


def read(output: str | os.PathLike[str]) -> WorkflowView:
    history = History(open_store(output), keep=True)
    history.include_tails()
    history.check_packs()
    return WorkflowView(history)
