"""Reads job definitions in a form in which the workflow's and the file's can be compared."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import structs

from walkaway.common.ranges import Ranges, merge_ranges
from walkaway.workflow.catalog.catalog import Catalog, ChunkRef, Relocate
from walkaway.workflow.catalog.expand import Jobs, SweptJobs
from walkaway.workflow.model.batch import Swept
from walkaway.workflow.model.jobs import Context, Gate
from walkaway.workflow.model.template import Grid
from walkaway.workflow.names.index import NameIndex
from walkaway.workflow.names.patterns import NamePattern


class SweptSource(NamedTuple):
    first: int
    jobs: SweptJobs
    ref: ChunkRef

    @property
    def source(self) -> Swept:
        return self.jobs.source

    @property
    def grid(self) -> Grid:
        return self.jobs.grid

    @property
    def span(self) -> tuple[int, int]:
        return self.first, self.first + self.grid.count

    def pattern(self) -> NamePattern:
        return NamePattern(self.first, self.grid, self.source.name)


class JobReader:
    """It fills every column, and gives a job's folder relative to the workflow's if it lies within that."""

    def __init__(self, catalog: Catalog, cwd: str, relocate: Relocate | None = None) -> None:
        self.catalog = catalog
        self.all_jobs = merge_ranges([(0, catalog.total)])
        listed = (source for source in catalog.sources() if not source.swept)
        self.listed_jobs = merge_ranges((source.first, source.first + source.count) for source in listed)
        self._cwd = cwd
        self._relocate = relocate
        self._chunks: dict[str, Jobs] = {}
        self._gates: dict[tuple[Gate, str], Gate] = {}

    @cached_property
    def names(self) -> NameIndex:
        return self.catalog.name_index()

    def sweeps(self) -> list[SweptSource]:
        return self._sweeps

    @cached_property
    def _sweeps(self) -> list[SweptSource]:
        swept = (source for source in self.catalog.sources() if source.swept)
        return [SweptSource(source.first, *self.catalog.swept_source(source)) for source in swept]

    def pieces(self, jobs: Ranges) -> Iterator[tuple[int, Jobs]]:
        """These jobs, a chunk at a time, each piece with its first id. Gates hold ids in `earlier`."""
        for start, stop in jobs:
            while start < stop:
                ref = self.catalog.locate(start)
                end = min(stop, ref.first + ref.count)
                yield start, self._piece(ref, start, end)
                start = end

    def gates(self, gates: Sequence[Gate], ref: ChunkRef) -> list[Gate]:
        return [self._gate(gate, ref) for gate in gates]

    def contexts(self, contexts: list[Context], ref: ChunkRef) -> list[Context]:
        if self._relocate is not None:
            contexts = self._relocate(contexts, ref.name)
        return [structs.replace(each, cwd=self._folder(each.cwd)) if each.cwd else each for each in contexts]

    def _folder(self, cwd: str) -> str | None:
        # Not normpath: through a symbolic link, ".." leads elsewhere.
        return cwd.removeprefix(self._cwd + os.sep) if cwd != self._cwd else None

    def _gate(self, gate: Gate, ref: ChunkRef) -> Gate:
        key = (gate, ref.batch)
        if key not in self._gates:
            self._gates[key] = Gate(earlier=self.catalog.members(gate, ref), any_outcome=gate.any_outcome)
        return self._gates[key]

    def _piece(self, ref: ChunkRef, start: int, stop: int) -> Jobs:
        if ref.swept:
            sweep, first = self.catalog.sweep_of(ref)
            jobs = sweep.jobs(range(start - first, stop - first))
            distinct = {id(gate): gate for gates in jobs.gates for gate in gates}
            resolved = dict(zip(distinct, self.gates(list(distinct.values()), ref), strict=True))
            jobs.gates = [[resolved[id(gate)] for gate in gates] or () for gates in jobs.gates]
            jobs.contexts = self.contexts(jobs.contexts, ref)
            return jobs
        if ref.name not in self._chunks:
            self._chunks[ref.name] = self._listed(ref)
        columns = structs.astuple(self._chunks[ref.name])
        return Jobs(*(column[start - ref.first : stop - ref.first] for column in columns))

    def _listed(self, ref: ChunkRef) -> Jobs:
        chunk, count = self.catalog.chunk(ref), ref.count
        contexts, gates = self.contexts(chunk.contexts or [Context()], ref), self.gates(chunk.gates, ref)
        return Jobs(
            commands=chunk.commands,
            needs=[chunk.needs[at] for at in chunk.needs_index] or chunk.needs[:1] * count,
            names=chunk.names or [""] * count,
            contexts=[contexts[at] for at in chunk.context_index] or contexts[:1] * count,
            params=chunk.params or [{}] * count,
            gates=[[gates[at] for at in indexes] or () for indexes in chunk.gate_indexes] or [()] * count,
        )
