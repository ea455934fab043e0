"""The parts of a batch while it is compiled. Each becomes one source of its manifest."""

from collections import Counter

from msgspec import Struct

from walkaway.workflow.catalog.expand import Jobs
from walkaway.workflow.compile.sweeps import Sweep
from walkaway.workflow.model.batch import Swept
from walkaway.workflow.model.jobs import Needs


class ListedPart(Struct):
    first: int
    count: int
    jobs: Jobs
    entries: range  # Its indexes in Entries.jobs; empty for a commands file.


class SweptPart(Struct):
    first: int
    count: int
    source: Swept
    sweep: Sweep
    entry: int


Part = ListedPart | SweptPart


def tally_needs(part: Part) -> list[tuple[Needs, int, str]]:
    """Each distinct Needs, how many jobs have it, and the first one's name."""
    if isinstance(part, ListedPart):
        needs, names = part.jobs.needs, part.jobs.names
        firsts = dict(zip(reversed(needs), range(part.count - 1, -1, -1), strict=True))
        return [
            (need, count, (names and names[firsts[need]]) or str(part.first + firsts[need] + 1))
            for need, count in Counter(needs).items()
        ]
    source, grid = part.source, part.sweep.grid
    index = source.needs_index or [0]
    points = dict(zip(reversed(index), reversed(grid.points_along(source.needs_axes)), strict=True))
    return [
        (
            source.needs[number],
            count * part.count // len(index),
            grid.render(source.name, [points[number]])[0] or str(part.first + points[number] + 1),
        )
        for number, count in Counter(index).items()
    ]
