"""Roughly which jobs each chunk waits for, so that a search for dependents reads only a few chunks.

Working that out means reading every chunk. A large workflow therefore keeps it in a file, which is only a
cache: a chunk never changes, so whatever the file says is true, and whatever it lacks is worked out again.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import msgspec
from msgspec import Struct

from walkaway.common.errors import WalkawayError
from walkaway.common.ranges import Ranges, merge_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import State
from walkaway.submitter.planning import policy
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.model.jobs import Gate

REACH_FILE = "reach-1.json"  # Under jobs/. A change to its meaning, or to BUCKET_BITS, needs another number.
BUCKET_BITS = 8  # A bucket is a run of ids, as many as this power of two.

Reach = tuple[int, int]  # The lowest bucket that a chunk waits for, and a bit for each bucket from there on.


class _Stored(Struct):
    chunks: list[tuple[str, int, int, str]]  # Each one's name, first id and reach, with the bits in hex.


def buckets_of(start: int, stop: int) -> range:
    return range(start >> BUCKET_BITS, (stop - 1 >> BUCKET_BITS) + 1)


def reach_of(jobs: Iterable[tuple[int, int]]) -> Reach:
    spans = {(start >> BUCKET_BITS, stop - 1 >> BUCKET_BITS) for start, stop in jobs}
    lowest, bits = min(spans, default=(0, 0))[0], 0
    for first, last in spans:
        bits |= (2 << last - lowest) - (1 << first - lowest)
    return lowest, bits


def _whole_buckets(jobs: Ranges) -> Ranges:
    buckets = {buckets_of(*span) for span in jobs}
    return merge_ranges((each.start << BUCKET_BITS, each.stop << BUCKET_BITS) for each in buckets)


def overlap(one: Reach, other: Reach) -> bool:
    lower, higher = (one, other) if one[0] <= other[0] else (other, one)
    return bool(lower[1] >> higher[0] - lower[0] & higher[1])


class ChunkReaches:
    def __init__(self, state: State, definitions: Definitions, read: Callable[[str], bytes]) -> None:
        self._state = state
        self._definitions = definitions
        self._read = read
        self._learned: dict[tuple[str, int], Reach] = {}  # By a chunk's name and first id.
        self._shared: dict[tuple[Gate, str], Ranges] = {}  # Large gates, which many chunks may have.
        self._unsaved_jobs = 0

    def all(self) -> dict[int, Reach]:
        """By the first id of each materialized chunk that waits for something."""
        found = {}
        for name, first in self._state.chunks.items():
            reach = self._known(name, first) or self.learn(self._definitions.locate(first))
            if reach[1]:
                found[first] = reach
        return found

    def learn(self, ref: ChunkRef) -> Reach:
        """It costs least just after the chunk was read for another purpose."""
        if (ref.name, ref.first) not in self._learned:
            self._note(ref, reach_of(self._waited_for(ref)))
        return self._learned[ref.name, ref.first]

    def _waited_for(self, ref: ChunkRef) -> Iterator[tuple[int, int]]:
        members = self._definitions.catalog.members
        for gate in self._definitions.metadata(ref).gates:
            if gate.own or gate.earlier:
                yield from members(gate, ref)
                continue
            if (gate, ref.batch) not in self._shared:
                self._shared[gate, ref.batch] = _whole_buckets(members(gate, ref))
            yield from self._shared[gate, ref.batch]

    def carry_over(self, old: ChunkRef, new: ChunkRef) -> None:
        """The new file of these jobs has the same gates as the old one."""
        if reach := self._known(old.name, old.first):
            self._note(new, reach)

    def take_file(self) -> bytes | None:
        """New content for the file, if enough was learned since the last call."""
        if self._unsaved_jobs < policy.REACH_UNSAVED_JOBS_MIN or not self._is_large:
            return None
        self._unsaved_jobs = 0
        known = ((name, first, self._known(name, first)) for name, first in self._state.chunks.items())
        rows = [(name, first, reach[0], f"{reach[1]:x}") for name, first, reach in known if reach]
        return msgspec.json.encode(_Stored(rows))

    @property
    def _is_large(self) -> bool:
        return len(self._state.job_states) >= policy.REACH_SAVED_FROM_JOBS

    def _note(self, ref: ChunkRef, reach: Reach) -> None:
        self._learned[ref.name, ref.first] = reach
        self._unsaved_jobs += ref.count

    def _known(self, name: str, first: int) -> Reach | None:
        return self._learned.get((name, first)) or self._saved.get((name, first))

    @cached_property
    def _saved(self) -> dict[tuple[str, int], Reach]:
        if self._is_large:
            with contextlib.suppress(WalkawayError, OSError, ValueError):
                rows = msgspec.json.decode(self._read(REACH_FILE), type=_Stored).chunks
                return {(name, first): (lowest, int(bits, 16)) for name, first, lowest, bits in rows}
        return {}
