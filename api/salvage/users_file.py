"""Makes lost job definitions again from the user's file, if it still compiles to the very same bytes."""

import os
from bisect import bisect_right
from itertools import accumulate
from typing import Any

from msgspec import structs

from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges, merge_ranges
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.relocation import relocated_path
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.catalog.expand import Jobs
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.model.jobs import Context, Gate, Needs
from walkaway.workflow.read.files import read_workflow
from walkaway.workflow.spec.options import Options
from walkaway.workflow.update.origin import checksum_of, read_draft


class CompiledFile:
    """`files` is empty unless the user's file gives what it gave when `checksum` was taken."""

    def __init__(
        self, state: State, path: str, job_defaults: dict[str, Any], batch: str, checksum: int
    ) -> None:
        settings = state.settings
        self.path = relocated_path(path, state.relocations)
        self.files: dict[str, bytes] = {}
        if not os.path.isfile(self.path):
            return
        try:
            spec, options = read_workflow(self.path, local=state.local), Options.of_job_defaults(job_defaults)
            draft = compile_batch(
                spec, options, batch=batch, groups=settings.groups, earlier=None, home=settings.cwd
            )
        except InputError:
            return
        files = dict(draft.files())
        if checksum_of(files.values()) == checksum:
            self.files, self._reader = files, read_draft(draft, files, settings.cwd)

    def jobs_of(self, ref: ChunkRef, order: Ranges, filler: str) -> tuple[Jobs, Ranges]:
        """A chunk as the update left it, and those of its jobs that the file gives.

        `order` has the ids of the file's jobs, in the file's order. The others get the command `filler`.
        """
        count, starts = ref.count, [0, *accumulate(stop - start for start, stop in order)]
        jobs = Jobs([filler] * count, [Needs()] * count, [""] * count, [Context()] * count, [{}] * count)
        jobs.gates, given, translated = [()] * count, [], dict[Gate, Gate]()

        def translate(gate: Gate) -> Gate:
            if gate not in translated:
                spans = [
                    (
                        order[at][0] + max(start - starts[at], 0),
                        min(order[at][0] + stop - starts[at], order[at][1]),
                    )
                    for start, stop in gate.earlier
                    for at in range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
                ]
                translated[gate] = structs.replace(gate, earlier=merge_ranges(spans))
            return translated[gate]

        for (first, last), in_file in zip(order, starts, strict=False):
            start, stop = max(first, ref.first), min(last, ref.first + count)
            shift = in_file - first
            for at, piece in self._reader.pieces(((start + shift, stop + shift),)):
                piece.gates = [[translate(gate) for gate in gates] or () for gates in piece.gates]
                offset = at - shift - ref.first
                for column, values in zip(structs.astuple(jobs), structs.astuple(piece), strict=True):
                    column[offset : offset + len(values)] = values
            given.append((start, stop))
        return jobs, merge_ranges(given)
