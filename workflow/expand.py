"""Turns sources into chunks. The same manifest always gives the same bytes."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct

from walkaway.workflow.batch import Field, Swept, Wait
from walkaway.workflow.columns import intersect
from walkaway.workflow.globs import glob_tokens, has_wildcard, interleave
from walkaway.workflow.jobs import CHUNK_JOBS_MAX, Chunk, Context, Gate, Needs
from walkaway.workflow.names import NameIndex
from walkaway.workflow.quoting import CommandForm
from walkaway.workflow.ranges import Ranges
from walkaway.workflow.template import Grid, fields_of, literals_of, printf_form

_Item = TypeVar("_Item", Needs, Context)
_NO_END = 1 << 62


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


def without(jobs: Ranges, job: int) -> Ranges:
    """`jobs` itself, if `job` is not among them."""
    return intersect(jobs, ((0, job), (job + 1, _NO_END))) if intersect(jobs, ((job, job + 1),)) else jobs


def join_cwd(base: str | None, cwd: str | None) -> str | None:
    return os.path.join(base, cwd) if base and cwd else base or cwd or None


class SweptJobs:
    """`first` and `batch_first` are ids as the manifest assumed them, and `names` must count the same way."""

    def __init__(
        self, source: Swept, grid: Grid, first: int, batch_first: int, names: Callable[[Wait], NameIndex]
    ) -> None:
        self.source, self.grid, self.first = source, grid, first
        self._batch_first, self._names = batch_first, names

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
        form = CommandForm(literals_of(self.source.command), self.source.shell)
        return list(map(form.fill, self.grid.value_rows(fields_of(self.source.command), points)))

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
        columns = [self.wait_gates(wait, points) for wait in self.source.waits]
        if not columns:
            return [self.source.gates] * len(points)
        return [[*self.source.gates, *filter(None, row)] for row in zip(*columns, strict=True)]

    def wait_gates(self, wait: Wait, points: Sequence[int]) -> list[Gate | None]:
        """None where the pattern comes out empty; an empty gate where it matches nothing."""
        index, literals = self._names(wait), literals_of(wait.pattern)
        form = printf_form(literals)
        tokens = [glob_tokens(literal) for literal in literals] if any(map(has_wildcard, literals)) else None
        known: dict[tuple[str, ...], tuple[Ranges, Gate]] = {}
        gates: list[Gate | None] = []
        for point, values in zip(points, self.grid.value_rows(fields_of(wait.pattern), points), strict=True):
            if values not in known:
                if (job := index.exact(form % values)) is not None:
                    known[values] = (), make_gate(((job, job + 1),), self._batch_first, wait.any_outcome)
                else:
                    jobs = index.match(interleave(tokens, values)) if tokens else ()
                    known[values] = jobs, make_gate(jobs, self._batch_first, wait.any_outcome)
            matched, gate = known[values]
            if matched and (others := without(matched, self.first + point)) is not matched:
                gate = make_gate(others, self._batch_first, wait.any_outcome)
            gates.append(gate if any(literals) or any(values) else None)
        return gates
