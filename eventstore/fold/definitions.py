"""What planning needs to know of each job's definition. The files never change, so this is only a cache."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import msgspec

from walkaway.common.errors import DAMAGE_ADVICE, DamageError
from walkaway.common.range_map import lookup
from walkaway.common.ranges import Ranges, ids_in
from walkaway.eventstore.fold.state import State
from walkaway.workflow.catalog.catalog import Catalog, ChunkRef
from walkaway.workflow.model.jobs import Chunk, Needs, decode_chunk

CHUNKS_KEPT = 128


class Definitions:
    def __init__(self, state: State, read: Callable[[str], bytes]) -> None:
        self._state = state
        self._read = read
        self._catalog = Catalog(read)
        self.metadata = lru_cache(CHUNKS_KEPT)(self._read_metadata)
        self._last: ChunkRef | None = None
        self.expanded: dict[str, bytes] = {}  # Chunks of sweeps that are not on disk yet.

    @property
    def catalog(self) -> Catalog:
        for added in self._state.batches[self._catalog.batches :]:
            self._catalog.add(added.batch, added.first, added.counts)
        for update in self._state.redefinitions[self._catalog.updates :]:
            self._catalog.redefine(update.batch, update.sweeps, update.chunks)
            self._last = None
        return self._catalog

    def locate(self, job: int) -> ChunkRef:
        updated = len(self._state.redefinitions) > self._catalog.updates
        if updated or self._last is None or not 0 <= job - self._last.first < self._last.count:
            self._last = self.catalog.locate(job)
        return self._last

    def pieces(self, jobs: Ranges) -> Iterator[tuple[ChunkRef, int, int]]:
        """Cut ranges at the edges of chunks."""
        for start, stop in jobs:
            while start < stop:
                ref = self.locate(start)
                end = min(stop, ref.first + ref.count)
                yield ref, start, end
                start = end

    def expand(self, ref: ChunkRef) -> None:
        self.expanded[ref.name] = msgspec.json.encode(self.catalog.chunk(ref))

    def _read_metadata(self, ref: ChunkRef) -> Chunk:
        """A chunk's needs and gates, without its commands and names."""
        is_stored = ref.name in self._state.chunks or ref.name in self._state.earlier_chunks
        if ref.swept and not is_stored and ref.name not in self.expanded:
            self.expand(ref)
        data = self.expanded.get(ref.name) or self._read(ref.name)
        try:
            return decode_chunk(data, "needs", "needs_index", "gates", "gate_indexes")
        except msgspec.DecodeError as error:
            raise DamageError(f"jobs/{ref.name} is damaged ({error}). {DAMAGE_ADVICE}") from None

    def needs(self, job: int, ref: ChunkRef | None = None) -> Needs:
        """With any later changes of size. `ref` may be a chunk that an update has since replaced."""
        ref = ref or self.locate(job)
        needs = self.metadata(ref).needs_of(job - ref.first)
        if self._state.resized and (resize := lookup(self._state.resized, job)):
            return resize.applied_to(needs)
        return needs

    def groups_of(self, jobs: Ranges) -> list[str]:
        return sorted({self.needs(job).group for job in ids_in(jobs)})
