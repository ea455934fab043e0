"""An update's batch: the new jobs, and new definitions for only those chunks and sweeps that differ."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec
from msgspec import structs

from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges, intersect_ranges, merge_ranges, subtract_ranges
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.catalog.expand import Jobs
from walkaway.workflow.model.batch import (
    SHARED_GATES_FORMAT,
    Listed,
    Manifest,
    Wait,
    chunk_name,
    manifest_name,
    redefined_chunk_name,
)
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, INLINE_RANGES_MAX, Context, Gate
from walkaway.workflow.model.template import Grid, literals_of
from walkaway.workflow.names.globs import has_wildcard
from walkaway.workflow.names.index import NameIndex
from walkaway.workflow.update import sweeps
from walkaway.workflow.update.boxes import Run
from walkaway.workflow.update.differences import (
    DETAILS,
    RESOURCES,
    Differences,
    GateComparer,
    context_cause,
    same_needs,
)
from walkaway.workflow.update.matching import Matching, SweepMatch
from walkaway.workflow.update.reader import JobReader, SweptSource


class UpdateBatch:
    def __init__(self, batch: str, old: JobReader, new: JobReader, owned: Ranges, removed: Ranges) -> None:
        """`owned` are the jobs that the file gave last time, and `removed` those that it gave before that."""
        self.batch = batch
        self.differences = Differences()
        self.sweeps: list[int] = []  # These two are as in the Redefined event.
        self.chunks: list[int] = []
        self.files: dict[str, bytes] = {}  # By their paths under jobs/. The manifest comes last.
        self._old, self._new = old, new
        self._matching = matching = Matching(old, new, owned, removed)
        self._manifest = Manifest(SHARED_GATES_FORMAT, old.catalog.total, [], [])
        self._gate_comparer = GateComparer(old.catalog.total)
        self._translated: dict[int, Gate] = {}  # Both by identity: the readers keep every gate alive.
        self._stored: dict[int, Gate] = {}

        self.jobs = matching.image(new.all_jobs)
        self.order = matching.in_order()
        self.removed = subtract_ranges(owned, self.jobs)
        self.restored = intersect_ranges(removed, self.jobs)
        self._source_firsts = self._all_source_firsts()
        self._add_listed()
        for match in matching.added_sweeps:
            self._check_numbers(match)
            self._add_sweep(match, match.grid)
        self.counts = tuple(source.count for source in self._manifest.sources)
        self._compare_all()
        self.files[manifest_name(batch)] = msgspec.json.encode(self._manifest)

    # --- New jobs

    def _all_source_firsts(self) -> list[int]:
        firsts = self._old.catalog.source_firsts()
        if self._matching.added_listed:
            firsts.append(self._old.catalog.total)
        return firsts + [match.first for match in self._matching.added_sweeps]

    def _add_listed(self) -> None:
        jobs = Jobs([], [])
        for _, piece in self._new.pieces(self._matching.added_listed):
            piece.gates = [self._translate(gates) for gates in piece.gates]
            for column, more in zip(structs.astuple(jobs), structs.astuple(piece), strict=True):
                column += more
        if not jobs.commands:
            return
        first = self._old.catalog.total
        jobs.names = [name or self._name_if_taken(job) for job, name in enumerate(jobs.names, first)]
        self._manifest.sources.append(Listed(len(jobs.commands), any(jobs.names)))
        for number, start in enumerate(range(0, len(jobs.commands), CHUNK_JOBS_MAX)):
            self._store(chunk_name(self.batch, number), jobs, start)

    def _name_if_taken(self, job: int) -> str:
        """An unnamed job goes by its number, unless that is another job's name, as after `--only 7`."""
        name, suffix = str(job + 1), 0
        while self._old.names.exact(name) is not None or self._is_given_name(name):
            suffix += 1
            name = f"{job + 1}.{suffix}"
        return name if suffix else ""

    def _is_given_name(self, name: str) -> bool:
        job = self._new.names.exact(name)
        if job is None or str(job + 1) != name:
            return job is not None
        return bool(next(self._new.pieces(((job, job + 1),)))[1].names[0])

    def _check_numbers(self, match: SweepMatch) -> None:
        if match.new.source.name:
            return
        numbers = NameIndex()
        numbers.add_numbered(match.first, match.first + match.grid.count)
        if taken := numbers.shared_name(self._old.names) or numbers.shared_name(self._new.names):
            raise InputError(
                f"The new jobs of an unnamed sweep would be known by their numbers, and {taken!r} is "
                "another job's name. Give the sweep a name."
            )

    def _add_sweep(self, match: SweepMatch, grid: Grid, old: SweptSource | None = None) -> None:
        source, axes = sweeps.on_matched_grid(match), self._manifest.sweeps
        if grid.axes not in axes:
            axes.append(grid.axes)
        source.sweep = axes.index(grid.axes)
        source.name = source.name if old is None else old.source.name
        source.gates = [self._as_stored(gate) for gate in self._fixed_gates(match)]
        source.waits = [self._translate_wait(wait) for wait in source.waits]
        self._manifest.sources.append(source)

    # --- Gates

    def _fixed_gates(self, match: SweepMatch) -> Sequence[Gate]:
        return self._translate(self._new.gates(match.new.source.gates, match.new.ref))

    def _translate(self, gates: Sequence[Gate]) -> Sequence[Gate]:
        """The file's gates, with the workflow's ids."""
        for gate in gates:
            if id(gate) not in self._translated:
                self._translated[id(gate)] = structs.replace(gate, earlier=self._matching.image(gate.earlier))
        return [self._translated[id(gate)] for gate in gates] or ()

    def _translate_wait(self, wait: Wait) -> Wait:
        spans = [(s.first, s.first + s.count) for s in self._new.catalog.sources() if s.first in wait.sources]
        jobs, firsts = self._matching.image(merge_ranges(spans)), self._source_firsts
        if not re.search(r"[^0-9*?]", "".join(literals_of(wait.pattern))) and self._new.names.has_numbered:
            raise InputError(
                "A large sweep may wait for unnamed jobs by their numbers, which `update` does not keep. "
                "Give every job a name."
            )
        sources = {
            first
            for start, stop in jobs
            for first in firsts[bisect_right(firsts, start) - 1 : bisect_right(firsts, stop - 1)]
        }
        return structs.replace(wait, sources=sorted(sources))

    def _as_stored(self, gate: Gate) -> Gate:
        if gate.range_count <= INLINE_RANGES_MAX:
            return gate
        if id(gate) not in self._stored:
            self._stored[id(gate)] = Gate(any_outcome=gate.any_outcome, shared=len(self._manifest.gates))
            self._manifest.gates.append(gate)
        return self._stored[id(gate)]

    def _store(self, name: str, jobs: Jobs, start: int = 0) -> None:
        chunk = jobs.chunk(start)
        chunk.gates = [self._as_stored(gate) for gate in chunk.gates]
        self.files[name] = msgspec.json.encode(chunk)

    # --- Old jobs

    def _compare_all(self) -> None:
        """A chunk is compared job by job, unless all its matches come from the structure of one sweep."""
        matching = self._matching
        old_sweeps = {sweep.first: sweep for sweep in self._old.sweeps()}
        by_structure = merge_ranges(old_sweeps[match.first].span for match in matching.kept_sweeps)
        listed = merge_ranges(
            (ref.first, ref.first + ref.count)
            for ref, _ in self._by_chunk(by_structure, matching.kept)
            if not ref.swept
        )
        paired = self._by_chunk(by_structure, matching.paired)
        listed = merge_ranges((*listed, *((ref.first, ref.first + ref.count) for ref, _ in paired)))
        for match in matching.kept_sweeps:
            self._compare_sweep(match, old_sweeps[match.first], listed)
        replaced = merge_ranges(old_sweeps[first].span for first in self.sweeps)
        one_by_one = merge_ranges((*subtract_ranges(self._old.all_jobs, by_structure), *listed))
        for ref, runs in self._by_chunk(one_by_one, matching.kept):
            in_replaced_sweep = ref.swept and bool(intersect_ranges(replaced, ((ref.first, ref.first + 1),)))
            self._compare_chunk(ref, runs, always_list=in_replaced_sweep)

    def _by_chunk(self, within: Ranges, runs: list[Run]) -> Iterator[tuple[ChunkRef, list[Run]]]:
        """The parts of these runs that are within those old jobs, by the old jobs' chunks."""

        def cut() -> Iterator[tuple[ChunkRef, Run]]:
            ref = None
            for run in sorted(runs, key=lambda run: run.old):
                for start, stop in intersect_ranges(within, ((run.old, run.old + run.length),)):
                    while start < stop:
                        if ref is None or start >= ref.first + ref.count:
                            ref = self._old.catalog.locate(start)
                        end = min(stop, ref.first + ref.count)
                        yield ref, Run(run.new + start - run.old, start, end - start)
                        start = end

        for ref, parts in groupby(cut(), key=lambda part: part[0]):
            yield ref, [run for _, run in parts]

    def _compare_sweep(self, match: SweepMatch, old: SweptSource, listed: Ranges) -> None:
        found = list(sweeps.sweep_differences(match, old))
        if _base_folder(self._new, match.new) != _base_folder(self._old, old):
            found.append(("folder", match.rows))
        old_gates = self._old.gates(old.source.gates, old.ref)
        if kind := self._gate_comparer.difference(self._fixed_gates(match), old_gates):
            found.append((kind, match.rows))
        for kind, rows in found:
            jobs = merge_ranges((run.old, run.old + run.length) for run in match.runs(rows))
            self.differences.add(kind, subtract_ranges(jobs, listed))
        if found or self._must_search_more_sources(match, old):
            self.sweeps.append(old.first)
            self._add_sweep(match, sweeps.with_new_values(match), old)

    def _must_search_more_sources(self, match: SweepMatch, old: SweptSource) -> bool:
        """A name keeps its job for ever, so only a glob or a restored job can need a source that is new."""
        has_restored = bool(intersect_ranges(self.restored, (old.span,)))
        return any(
            (has_restored or any(map(has_wildcard, literals_of(wait.pattern))))
            and not set(self._translate_wait(wait).sources) <= set(old_wait.sources)
            for wait, old_wait in zip(match.new.source.waits, old.source.waits, strict=True)
        )

    def _compare_chunk(self, ref: ChunkRef, runs: list[Run], *, always_list: bool) -> None:
        _, jobs = next(self._old.pieces(((ref.first, ref.first + ref.count),)))
        differs = always_list
        for run in runs:
            for start, piece in self._new.pieces(((run.new, run.new + run.length),)):
                offset = run.old + start - run.new - ref.first
                differs |= self._take_over(jobs, offset, piece, ref.first)
        if differs:
            self.chunks.append(ref.first)
            self._store(redefined_chunk_name(self.batch, ref.first), jobs)

    def _take_over(self, jobs: Jobs, offset: int, piece: Jobs, first: int) -> bool:
        """Put the file's definitions in place of those of `jobs` that differ. Returns whether any did."""
        part = slice(offset, offset + len(piece.commands))
        has_gates = any(piece.gates) or any(jobs.gates[part])
        columns = ("commands", "contexts", "params", "needs")
        if not has_gates and all(getattr(piece, name) == getattr(jobs, name)[part] for name in columns):
            return False
        differs = False
        for row, at in enumerate(range(part.start, part.stop)):
            gates = self._translate(piece.gates[row])
            kinds = [self._gate_comparer.difference(gates, jobs.gates[at]) if has_gates else None]
            if piece.commands[row] != jobs.commands[at]:
                kinds.append("command")
            elif piece.contexts[row] != jobs.contexts[at]:
                kinds.append(context_cause(piece.contexts[row], jobs.contexts[at]))
            if not same_needs(piece.needs[row], jobs.needs[at]):
                kinds.append(RESOURCES)
            if piece.params[row] != jobs.params[at]:
                kinds.append(DETAILS)
            for kind in filter(None, kinds):
                self.differences.add(kind, ((first + at, first + at + 1),))
            if any(kinds):
                if piece.commands[row] == jobs.commands[at] and not context_cause(
                    piece.contexts[row], jobs.contexts[at]
                ):
                    piece.contexts[row] = jobs.contexts[at]  # Its record has its inputs in their old order.
                differs, jobs.gates[at] = True, gates
                for name in columns:
                    getattr(jobs, name)[at] = getattr(piece, name)[row]
        return differs


def _base_folder(reader: JobReader, sweep: SweptSource) -> str | None:
    return reader.contexts([Context(sweep.source.base_cwd)], sweep.ref)[0].cwd
