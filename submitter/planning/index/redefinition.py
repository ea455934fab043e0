"""Finds the waiting jobs to which an update gives other needs or gates. The rest of the index can stay."""

from collections.abc import Iterable

from walkaway.common.ranges import Ranges, ids_in, intersect_ranges, merge_ranges, to_ranges
from walkaway.eventstore.fold.state import BLOCKED, READY, State
from walkaway.submitter.planning.index.job_index import JobIndex
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.model.jobs import Gate


class Redefinition:
    """Make it just before the Redefined event, and call `update_index` just after."""

    def __init__(self, state: State, index: JobIndex, chunks: Iterable[int], sweeps: Iterable[int]) -> None:
        """The chunks and sweeps are given by their first ids."""
        self._state = state
        self._index = index
        self._definitions = definitions = index.definitions
        self._old_refs = [definitions.locate(first) for first in chunks]
        self._old_outlines = {first: definitions.catalog.sweep_outline(first) for first in sweeps}

    def update_index(self) -> None:
        catalog = self._definitions.catalog
        alike = merge_ranges(
            outline.span
            for first, outline in self._old_outlines.items()
            if catalog.sweep_outline(first) == outline
        )
        for old in self._old_refs:
            new, chunk = self._definitions.locate(old.first), ((old.first, old.first + old.count),)
            if old.swept and new.swept and intersect_ranges(alike, chunk):
                self._index.dependents.reaches.carry_over(old, new)
            elif changed := self._compare(old, new, self._state.select(BLOCKED, READY, within=chunk)):
                self._index.withdraw(changed, old)
                self._index.place_again(changed)
                self._index.chains.forget_lengths()

    def _compare(self, old: ChunkRef, new: ChunkRef, jobs: Ranges) -> Ranges:
        """Returns those of these jobs that differ."""
        if not jobs:
            return ()
        before, after = self._definitions.metadata(old), self._definitions.metadata(new)
        offsets, changed = [job - old.first for job in ids_in(jobs)], []
        if (before.needs, before.needs_index) != (after.needs, after.needs_index):
            changed += [at for at in offsets if before.needs_of(at) != after.needs_of(at)]
        numbers: dict[tuple[Ranges, bool], int] = {}
        old_gates, new_gates = (
            self._number(before.gates, old, numbers),
            self._number(after.gates, new, numbers),
        )
        if (old_gates, before.gate_indexes) == (new_gates, after.gate_indexes):
            self._index.dependents.reaches.carry_over(old, new)
        else:
            no_gates: list[list[int]] = [[]] * old.count
            old_indexes, new_indexes = before.gate_indexes or no_gates, after.gate_indexes or no_gates
            changed += [
                at
                for at in offsets
                if {old_gates[each] for each in old_indexes[at]}
                != {new_gates[each] for each in new_indexes[at]}
            ]
        return to_ranges(old.first + at for at in changed)

    def _number(self, gates: list[Gate], ref: ChunkRef, numbers: dict[tuple[Ranges, bool], int]) -> list[int]:
        """Gates that mean the same get the same number, however their batches wrote them."""
        members = self._definitions.catalog.members
        return [numbers.setdefault((members(gate, ref), gate.any_outcome), len(numbers)) for gate in gates]
