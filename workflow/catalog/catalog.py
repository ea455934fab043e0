"""Every job definition of a workflow, by id or by name, read from the stored batches when first needed."""

import contextlib
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from walkaway.common.errors import DAMAGE_ADVICE, DamageError, WalkawayError
from walkaway.common.ranges import Ranges
from walkaway.workflow.model.batch import (
    SHARED_GATES_FORMAT,
    Listed,
    Manifest,
    StoredNames,
    Swept,
    chunk_name,
    count_chunks,
    manifest_name,
    redefined_chunk_name,
)
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, Chunk, Context, Gate
from walkaway.workflow.model.template import Grid, fields_of

if TYPE_CHECKING:
    from walkaway.workflow.catalog.expand import SweptJobs
    from walkaway.workflow.names.index import NameIndex

NAMES_FILE = "names-1.json"  # A cache under jobs/. A change to its meaning needs another number.
UNSAVED_SOURCES_MAX = 32
_CHUNKS_CACHED = 8
# Takes the contexts of a chunk and its name, and gives them as they are now that the project has moved.
Relocate = Callable[[list[Context], str], list[Context]]
_Stored = TypeVar("_Stored")


class ChunkRef(Struct, frozen=True, cache_hash=True):
    name: str  # Relative to output/jobs/.
    first: int
    count: int
    batch_first: int
    swept: bool
    batch: str  # Whose manifest its gates refer to.


class Source(Struct, frozen=True):
    first: int
    count: int
    swept: bool


class SweepOutline(Struct, frozen=True):
    """All that decides the needs and gates of a sweep's jobs, with no need to expand it."""

    span: tuple[int, int]
    needs: tuple[object, ...]
    gates: list[tuple[Ranges, bool]]
    waits: tuple[object, ...]


class _SavedNames(Struct):
    sources: int
    stamp: tuple[str, str]
    names: StoredNames


class _Place(NamedTuple):
    """Where a source stands, as far as the events tell."""

    first: int
    size: int
    batch: str
    batch_first: int
    number: int  # Within the batch.
    first_chunk: int | None  # None for a sweep that an update has replaced.


def _places(batch: str, first: int, counts: tuple[int, ...]) -> list[_Place]:
    places, start, chunk = [], first, 0
    for number, count in enumerate(counts):
        places.append(_Place(start, count, batch, first, number, chunk))
        start, chunk = start + count, chunk + count_chunks(count)
    return places


class Catalog:
    def __init__(self, read: Callable[[str], bytes]) -> None:
        """`read` takes a path relative to output/jobs/."""
        self.total = 0
        self.batches = 0
        self.updates = 0
        self.unsaved_sources = 0
        self.removed: Ranges = ()  # Whoever compiles jobs to add sets it, so that none of them needs these.
        self._read = read
        self._places: list[_Place] = []
        self._firsts: list[int] = []
        self._by_batch: dict[str, list[_Place]] = {}
        self._batch_firsts: dict[str, int] = {}
        self._replacements: dict[str, list[_Place]] = {}  # By batch: the sources that follow its own.
        self._listed_by: dict[int, str] = {}  # By a chunk's first id, the update that last listed it.
        self._manifests: dict[str, Manifest] = {}
        self._chunk = lru_cache(_CHUNKS_CACHED)(self._load_chunk)
        self._wait_index = lru_cache(16)(self._load_wait_index)
        self._sweeps: dict[_Place, SweptJobs] = {}
        self._index: NameIndex | None = None
        self._indexed = 0

    def add(self, batch: str, first: int, counts: tuple[int, ...]) -> None:
        places = self._by_batch[batch] = _places(batch, first, counts)
        self._places += places
        self._firsts += [place.first for place in places]
        self.total = first + sum(counts)
        self._batch_firsts[batch] = first
        self.batches += 1

    def redefine(self, batch: str, sweeps: Iterable[int], chunks: Iterable[int]) -> None:
        """An update's batch, once added, replaces the sweeps and chunks that start at these ids."""
        replacements = self._replacements[batch] = []
        for number, first in enumerate(sweeps, len(self._by_batch[batch])):
            at = bisect_right(self._firsts, first) - 1
            self._places[at] = _Place(
                first, self._places[at].size, batch, self._batch_firsts[batch], number, None
            )
            replacements.append(self._places[at])
        self._listed_by.update(dict.fromkeys(chunks, batch))
        self.updates += 1

    def sources(self) -> list[Source]:
        return [Source(p.first, p.size, isinstance(self._source(p), Swept)) for p in self._places]

    def source_of(self, job: int) -> Source:
        place = self._place_of(job)
        return Source(place.first, place.size, isinstance(self._source(place), Swept))

    def locate(self, job: int) -> ChunkRef:
        return self._ref(self._place_of(job), job)

    def chunk(self, ref: ChunkRef) -> Chunk:
        return self._chunk(ref)

    def members(self, gate: Gate, ref: ChunkRef) -> Ranges:
        """The jobs that a gate of this chunk waits for."""
        try:
            if gate.shared is not None:
                gate = self._manifest(ref.batch).gates[gate.shared]
            elif gate.match is not None:
                place = (self._by_batch[ref.batch] + self._replacements.get(ref.batch, []))[gate.match.source]
                gate = self._swept(place).matched(gate.match.wait, gate.match.values).gate
            return gate.members(ref.batch_first)
        except (ValueError, IndexError):
            raise _damaged(ref.name, "it refers to a gate that its batch does not have") from None

    def name_of(self, job: int) -> str:
        place = self._place_of(job)
        source = self._source(place)
        if isinstance(source, Swept) and source.name:
            return self._grid(place, source).render(source.name, [job - place.first])[0]
        if isinstance(source, Listed) and source.named:
            ref = self._ref(place, job)
            return self.chunk(ref).name(job - ref.first, job)
        return str(job + 1)

    def find(self, pattern: str) -> Ranges:
        """The jobs with this name or, if there is none, those that match it as a glob."""
        index, self._index = self._index, None  # A read that fails must not leave half a source in it.
        self._index = self._index_of(self._places[self._indexed :], index) if index else self.name_index()
        self._indexed = len(self._places)
        return self._index.find(pattern)

    def swept_source(self, source: Source) -> tuple["SweptJobs", ChunkRef]:
        """A swept source as its manifest has it, and a reference by which `members` resolves its gates."""
        place = self._place_of(source.first)
        name = manifest_name(place.batch)
        return self._swept(place), ChunkRef(
            name, place.first, place.size, place.batch_first, True, place.batch
        )

    def sweep_outline(self, first: int) -> SweepOutline:
        place = self._place_of(first)
        swept, ref = self.swept_source(Source(first, place.size, True))
        source, grid = swept.source, swept.grid
        used = [field for wait in source.waits for field in fields_of(wait.pattern)]
        axes = [(grid.axes[field.axis], field.column) for field in used]
        return SweepOutline(
            (first, first + place.size),
            (source.needs, source.needs_axes, source.needs_index),
            [(self.members(gate, ref), gate.any_outcome) for gate in source.gates],
            (
                [(wait.pattern, wait.sources, wait.any_outcome) for wait in source.waits],
                [(axis.span, axis.width) if axis.span else axis.columns[column] for axis, column in axes],
                place.batch_first - self._manifest(place.batch).assumed_first,
            ),
        )

    def name_index(self) -> "NameIndex":
        """A new index of all names, for the caller to keep."""
        index, known = self._saved_names()
        self.unsaved_sources = len(self._places) - known
        return self._index_of(self._places[known:], index)

    def names_file(self) -> bytes | None:
        """New content for NAMES_FILE, if the last index of names had to read many sources without it."""
        if self.unsaved_sources < UNSAVED_SOURCES_MAX:
            return None
        names = self.name_index().stored()
        return msgspec.json.encode(_SavedNames(len(self._places), self._stamp(len(self._places)), names))

    def _saved_names(self) -> tuple["NameIndex | None", int]:
        """The index of the first so many sources, if the file is of this very history."""
        from walkaway.workflow.names.index import NameIndex

        if len(self._places) >= UNSAVED_SOURCES_MAX:
            with contextlib.suppress(WalkawayError, OSError, msgspec.DecodeError):
                saved = msgspec.json.decode(self._read(NAMES_FILE), type=_SavedNames)
                if 0 < saved.sources <= len(self._places) and saved.stamp == self._stamp(saved.sources):
                    return NameIndex.from_stored(saved.names), saved.sources
        return None, 0

    def _stamp(self, sources: int) -> tuple[str, str]:
        """The batches of the last of so many sources and of the last update, which may change names."""
        return self._places[sources - 1].batch, next(reversed(self._replacements), "")

    def source_firsts(self) -> list[int]:
        return list(self._firsts)

    def clash(self, batch: str, since: int) -> str | None:
        """A name that a stored batch would repeat if it were added now, when `since` batches were checked."""
        newer = [place for places in list(self._by_batch.values())[since:] for place in places]
        if not newer:
            return None
        counts = tuple(source.count for source in self._manifest(batch).sources)
        own = self._index_of(_places(batch, self.total, counts))
        # Its unnamed jobs now have other numbers than were checked, which any name might equal.
        others = self.name_index() if own.has_numbered else self._index_of(newer)
        return own.repeated_name() or own.shared_name(others)

    def _place_of(self, job: int) -> _Place:
        if not 0 <= job < self.total:
            raise IndexError(f"job {job} of {self.total}")
        return self._places[bisect_right(self._firsts, job) - 1]

    def _ref(self, place: _Place, job: int) -> ChunkRef:
        number = (job - place.first) // CHUNK_JOBS_MAX
        start = number * CHUNK_JOBS_MAX
        first, count = place.first + start, min(CHUNK_JOBS_MAX, place.size - start)
        if batch := self._listed_by.get(first):
            return ChunkRef(
                redefined_chunk_name(batch, first), first, count, self._batch_firsts[batch], False, batch
            )
        if place.first_chunk is None:
            name = redefined_chunk_name(place.batch, first)
        else:
            name = chunk_name(place.batch, place.first_chunk + number)
        swept = isinstance(self._source(place), Swept)
        return ChunkRef(name, first, count, place.batch_first, swept, place.batch)

    def _source(self, place: _Place) -> Listed | Swept:
        sources = self._manifest(place.batch).sources
        if place.number >= len(sources) or sources[place.number].count != place.size:
            raise _damaged(manifest_name(place.batch), "its jobs are not the ones that the events count")
        return sources[place.number]

    def _grid(self, place: _Place, source: Swept) -> Grid:
        return Grid(self._manifest(place.batch).sweeps[source.sweep])

    def _manifest(self, batch: str) -> Manifest:
        if batch not in self._manifests:
            manifest = self._decode(manifest_name(batch), Manifest)
            if manifest.format > SHARED_GATES_FORMAT:
                raise WalkawayError(f"jobs/{manifest_name(batch)} needs a later release. Upgrade walkaway.")
            if not all(_agrees_with_axes(s, manifest) for s in manifest.sources if isinstance(s, Swept)):
                raise _damaged(manifest_name(batch), "a sweep does not agree with its values")
            self._manifests[batch] = manifest
        return self._manifests[batch]

    def _decode(self, name: str, kind: type[_Stored]) -> _Stored:
        try:
            return msgspec.json.decode(self._read(name), type=kind)
        except FileNotFoundError:
            raise _damaged(name, "it is missing") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _damaged(name, str(error)) from None

    def _load_chunk(self, ref: ChunkRef) -> Chunk:
        if not ref.swept:
            chunk = self._decode(ref.name, Chunk)
            if not _has_all_columns(chunk, ref.count):
                raise _damaged(ref.name, f"it does not describe {ref.count} jobs")
            return chunk
        swept, first = self.sweep_of(ref)
        start = ref.first - first
        try:
            return swept.jobs(range(start, start + ref.count)).chunk()
        except (ValueError, IndexError) as error:
            raise _damaged(manifest_name(self._place_of(first).batch), str(error)) from None

    def sweep_of(self, ref: ChunkRef) -> tuple["SweptJobs", int]:
        """The sweep that a swept chunk is part of, and the id of its first job."""
        place = self._place_of(ref.first)
        return self._swept(place), place.first

    def _swept(self, place: _Place) -> "SweptJobs":
        from walkaway.workflow.catalog.expand import SweptJobs

        if place not in self._sweeps:
            source, assumed = self._source(place), self._manifest(place.batch).assumed_first
            if not isinstance(source, Swept):
                raise ValueError("a list stands where a sweep should")
            self._sweeps[place] = SweptJobs(
                source,
                self._grid(place, source),
                place.first - place.batch_first + assumed,
                assumed,
                lambda wait: self._wait_index(place.batch, tuple(wait.sources)),
                place.number,
            )
        return self._sweeps[place]

    def _load_wait_index(self, batch: str, firsts: tuple[int, ...]) -> "NameIndex":
        """The names of these sources, with the ids that they had when the batch was checked."""
        assumed = self._manifest(batch).assumed_first
        shift = self._batch_firsts[batch] - assumed
        places = []
        for first in firsts:
            actual = first + shift if first >= assumed else first
            places.append(self._place_of(actual)._replace(first=first))
        return self._index_of(places)

    def _index_of(self, places: Iterable[_Place], index: "NameIndex | None" = None) -> "NameIndex":
        from walkaway.workflow.names.index import NameIndex
        from walkaway.workflow.names.patterns import NamePattern

        index = index or NameIndex()
        for place in places:
            source, stop = self._source(place), place.first + place.size
            if isinstance(source, Swept) and source.name:
                index.add_pattern(NamePattern(place.first, self._grid(place, source), source.name))
            elif isinstance(source, Listed) and source.named:
                for job in range(place.first, stop, CHUNK_JOBS_MAX):
                    ref = self._ref(place, job)
                    index.add_listed(job, self._load_chunk(ref).names or [""] * ref.count)
            else:
                index.add_numbered(place.first, stop)
        return index


def _has_all_columns(chunk: Chunk, count: int) -> bool:
    columns = (chunk.names, chunk.needs_index, chunk.context_index, chunk.params, chunk.gate_indexes)
    indexes = (
        (chunk.needs_index or [0], len(chunk.needs)),
        (chunk.context_index, len(chunk.contexts)),
        ([gate for gates in chunk.gate_indexes for gate in gates], len(chunk.gates)),
    )
    return (
        len(chunk.commands) == count
        and all(len(column) in (0, count) for column in columns)
        and all(min(index) >= 0 and max(index) < size for index, size in indexes if index)
    )


def _agrees_with_axes(source: Swept, manifest: Manifest) -> bool:
    try:
        grid = Grid(manifest.sweeps[source.sweep])
        grid.render(source.name, [0, source.count - 1])
        grid.render(tuple(fields_of(source.command)), [0])
    except (ValueError, IndexError, ZeroDivisionError, OverflowError):
        return False
    ragged = any(len(column) != axis.size for axis in grid.axes for column in axis.columns)
    return grid.count == source.count and bool(source.needs) and not ragged


def _damaged(name: str, problem: str) -> DamageError:
    return DamageError(f"jobs/{name} in the output folder is damaged: {problem}. {DAMAGE_ADVICE}")
