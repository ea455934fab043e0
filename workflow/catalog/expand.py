"""Turns sources into chunks. The same manifest always gives the same bytes."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct

from walkaway.common.ranges import Ranges, count_ids, intersect_ranges
from walkaway.workflow.catalog.quoting import CommandForm
from walkaway.workflow.model.batch import Field, Swept, Wait
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, INLINE_RANGES_MAX, Chunk, Context, Gate, Match, Needs
from walkaway.workflow.model.template import Grid, fields_of, literals_of, printf_form
from walkaway.workflow.names.globs import Glob, glob_tokens, has_wildcard, interleave
from walkaway.workflow.names.index import NameIndex

_Item = TypeVar("_Item", Needs, Context)
_NO_END = 1 << 62
_MATCHES_CACHED = 65_536


class Jobs(Struct):
    """Consecutive jobs, by column. As in Chunk, an empty column means its default for all."""

    commands: list[str]
    needs: list[Needs]
    names: list[str] = []
    contexts: list[Context] = []
    params: list[dict[str, str]] = []
    gates: list[Sequence[Gate]] = []

    def chunk(self, start: int = 0) -> Chunk:
        part = slice(start, start + CHUNK_JOBS_MAX)
        needs, needs_index = _distinct(self.needs[part])
        contexts, context_index = _distinct(self.contexts[part])
        names, params = self.names[part], self.params[part]
        # By identity, because hashing a gate would cost its size again for every job that shares it.
        gates = {id(gate): gate for waited in self.gates[part] for gate in waited}
        numbers = {key: number for number, key in enumerate(gates)}
        return Chunk(
            commands=self.commands[part],
            needs=needs,
            names=names if any(names) else [],
            needs_index=needs_index,
            contexts=[] if contexts == [Context()] else contexts,
            context_index=context_index,
            params=params if any(params) else [],
            gates=list(gates.values()),
            gate_indexes=[[numbers[id(g)] for g in waited] for waited in self.gates[part]] if gates else [],
        )


def _distinct(items: list[_Item]) -> tuple[list[_Item], list[int]]:
    if not items or items.count(items[0]) == len(items):
        return items[:1], []
    numbers: dict[_Item, int] = {}
    index = [numbers.setdefault(item, len(numbers)) for item in items]
    return list(numbers), index


def make_gate(jobs: Ranges, batch_first: int, any_outcome: bool) -> Gate:
    own = [(max(0, start - batch_first), stop - batch_first) for start, stop in jobs if stop > batch_first]
    earlier = [(start, min(stop, batch_first)) for start, stop in jobs if start < batch_first]
    return Gate(tuple(own), tuple(earlier), any_outcome)


class Matched:
    """The jobs that a glob matches, and one gate for all that wait for them."""

    def __init__(self, jobs: Ranges, batch_first: int, any_outcome: bool) -> None:
        self.jobs, self.gate = jobs, make_gate(jobs, batch_first, any_outcome)
        self._batch_first = batch_first
        self._without: dict[int, Gate] = {}

    def gate_for(self, job: int) -> Gate:
        """A glob leaves out the job itself."""
        # Two jobs that match their own glob are a cycle, which is refused. More copies would only delay that.
        if (
            len(self._without) < 2
            and job not in self._without
            and intersect_ranges(self.jobs, ((job, job + 1),))
        ):
            others = intersect_ranges(self.jobs, ((0, job), (job + 1, _NO_END)))
            self._without[job] = make_gate(others, self._batch_first, self.gate.any_outcome)
        return self._without.get(job, self.gate)


def glob_of(wait: Wait, values: Sequence[str]) -> Glob:
    return interleave([glob_tokens(literal) for literal in literals_of(wait.pattern)], values)


def join_cwd(base: str | None, cwd: str | None) -> str | None:
    return os.path.join(base, cwd) if base and cwd else base or cwd or None


def swept_commands(source: Swept, grid: Grid, points: Sequence[int]) -> list[str]:
    form = CommandForm(literals_of(source.command), source.shell)
    return list(map(form.fill, grid.value_rows(fields_of(source.command), points)))


class SweptJobs:
    """`first` and `batch_first` are ids as the manifest assumed them, and `names` must count the same way.

    Given `number`, the source's index in the manifest, the large gates of shared waits come as a Match.
    """

    def __init__(
        self,
        source: Swept,
        grid: Grid,
        first: int,
        batch_first: int,
        names: Callable[[Wait], NameIndex],
        number: int | None = None,
    ) -> None:
        self.source, self.grid, self.first = source, grid, first
        self._batch_first, self._names, self._number = batch_first, names, number
        self._matches: dict[tuple[int, tuple[str, ...]], Matched] = {}

    def jobs(self, points: Sequence[int]) -> Jobs:
        return Jobs(
            commands=self.commands(points),
            needs=self.needs(points),
            names=self.grid.render(self.source.name, points),
            contexts=self._contexts(points),
            params=self.params(points),
            gates=self.gates(points),
        )

    def commands(self, points: Sequence[int]) -> list[str]:
        return swept_commands(self.source, self.grid, points)

    def needs(self, points: Sequence[int]) -> list[Needs]:
        source = self.source
        if not source.needs_index:
            return source.needs * len(points)
        places = (self.grid.place_along(source.needs_axes, point) for point in points)
        return [source.needs[source.needs_index[place]] for place in places]

    def params(self, points: Sequence[int]) -> list[dict[str, str]]:
        declared = {
            name: Field(number, column)
            for number, axis in enumerate(self.grid.axes)
            for column, name in enumerate(axis.names)
        }
        rows = self.grid.value_rows([*declared.values()], points)
        return [dict(zip(declared, row, strict=True)) for row in rows]

    def _contexts(self, points: Sequence[int]) -> list[Context]:
        source = self.source
        templates = [source.cwd, *(template for _, template in source.env)]
        rows = list(zip(*(self.grid.render(template, points) for template in templates), strict=True))
        variables = [name for name, _ in source.env]
        contexts = {
            row: Context(
                join_cwd(source.base_cwd, row[0]), tuple(zip(variables, row[1:], strict=True)), source.shell
            )
            for row in set(rows)
        }
        return [contexts[row] for row in rows]

    def gates(self, points: Sequence[int]) -> list[Sequence[Gate]]:
        columns = [self.wait_gates(number, points) for number in range(len(self.source.waits))]
        if not columns:
            return [self.source.gates] * len(points)
        return [[*self.source.gates, *filter(None, row)] for row in zip(*columns, strict=True)]

    def wait_gates(self, number: int, points: Sequence[int]) -> list[Gate | None]:
        """None where the pattern comes out empty; an empty gate where it matches nothing."""
        wait = self.source.waits[number]
        index, literals = self._names(wait), literals_of(wait.pattern)
        form, is_glob = printf_form(literals), any(map(has_wildcard, literals))
        known: dict[tuple[str, ...], tuple[Matched | None, Gate]] = {}
        gates: list[Gate | None] = []
        for point, values in zip(points, self.grid.value_rows(fields_of(wait.pattern), points), strict=True):
            if values not in known:
                if (job := index.exact(form % values)) is not None:
                    known[values] = None, make_gate(((job, job + 1),), self._batch_first, wait.any_outcome)
                elif is_glob:
                    found = self.matched(number, values)
                    known[values] = found, self._as_written(found.gate, number, values)
                else:
                    known[values] = None, Gate(any_outcome=wait.any_outcome)
            matched, gate = known[values]
            if matched and (own := matched.gate_for(self.first + point)) is not matched.gate:
                gate = own
            gates.append(gate if any(literals) or any(values) else None)
        return gates

    def matched(self, number: int, values: tuple[str, ...]) -> Matched:
        """What a wait matches as a glob. Large matches are kept, because later chunks need them again."""
        if (number, values) in self._matches:
            return self._matches[number, values]
        wait = self.source.waits[number]
        matched = Matched(self._names(wait).match(glob_of(wait, values)), self._batch_first, wait.any_outcome)
        if count_ids(matched.jobs) > INLINE_RANGES_MAX:
            if len(self._matches) >= _MATCHES_CACHED:
                self._matches.popitem()
            self._matches[number, values] = matched
        return matched

    def _as_written(self, gate: Gate, number: int, values: tuple[str, ...]) -> Gate:
        if (
            self._number is not None
            and self.source.waits[number].shared
            and gate.range_count > INLINE_RANGES_MAX
        ):
            return Gate(any_outcome=gate.any_outcome, match=Match(self._number, number, values))
        return gate
