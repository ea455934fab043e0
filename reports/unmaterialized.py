"""Tries a condition on the jobs that have no row in the `jobs` view, because they are not materialized.

They get the view's columns, a block of jobs at a time, but only the columns that the condition names.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from walkaway.common.errors import InputError
from walkaway.common.range_map import lookup
from walkaway.common.ranges import Ranges, count_ids, ids_in
from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, GONE, SUCCEEDED, UNMATERIALIZED
from walkaway.reports.workflow_view import WorkflowView
from walkaway.workflow.catalog.catalog import Catalog, ChunkRef
from walkaway.workflow.model.jobs import Gate, Needs
from walkaway.workflow.model.template import Grid

if TYPE_CHECKING:
    from walkaway.eventstore.sql.views import Tables

JOBS_MAX = 20_000_000
RANGES_MAX = 1_000_000  # A request lists every range, and every later reader of the workflow holds them.
BLOCK_JOBS = 100_000

_Piece = tuple[ChunkRef, int, int]  # Consecutive jobs of one chunk.


class _Column(NamedTuple):
    sql: str
    field: str  # The field of a job from which it is computed.


_COLUMNS = {
    "name": _Column("name", "name"),
    "command": _Column("command", "command"),
    "group_name": _Column("coalesce(needs.\"group\", 'default')", "needs"),
    "state": _Column("state", "state"),
    "attempts": _Column("0::bigint", "id"),
    "exit_code": _Column("null::integer", "id"),
    "params": _Column("params", "params"),
    "cpus": _Column("coalesce(needs.cpus, 1)", "needs"),
    "memory_bytes": _Column("needs.memory_bytes", "needs"),
    "gpus": _Column("coalesce(needs.gpus, 0)", "needs"),
    "estimate_seconds": _Column("needs.estimate_s", "needs"),
    "timeout_seconds": _Column("needs.timeout_s", "needs"),
    "nodes": _Column("coalesce(needs.nodes, 1)", "needs"),
    "priority": _Column("coalesce(needs.priority, 0)", "needs"),
    "retries": _Column("coalesce(needs.retries, 0)", "needs"),
    "kind": _Column("coalesce(needs.kind, '')", "needs"),
    "reason": _Column("reason", "reason"),
    "id": _Column("id", "id"),
    "tasks": _Column("coalesce(needs.tasks, 1)", "needs"),
    "gpu_share": _Column("coalesce(needs.gpu_share, 1)", "needs"),
}
_NEEDS_TYPE = (
    '[{"kind": "varchar", "group": "varchar", "cpus": "integer", "memory_bytes": "bigint", '
    '"gpus": "integer", "nodes": "integer", "estimate_s": "double", "timeout_s": "double", '
    '"priority": "integer", "retries": "integer", "tasks": "integer", "gpu_share": "double"}]'
)
_IDS = """unnest(flatten([range(span[1], span[2]) for span in from_json(?, '[["bigint"]]')])) as id"""
# Consecutive ids differ from their row numbers by the same amount.
_MATCHING_RANGES = """
select min(id), max(id) + 1
from (select id, id - row_number() over (order by id) as run from _unmaterialized as jobs where (
{condition}
)) group by run order by 1
"""


def matching_unmaterialized(view: WorkflowView, condition: str, within: Ranges) -> Ranges:
    jobs = view.state.select(UNMATERIALIZED, DROPPED, within=within)
    if (count := count_ids(jobs)) > JOBS_MAX:
        raise InputError(
            f"--where can examine {JOBS_MAX:,} jobs that are not materialized, and there are {count:,}. "
            "Narrow the choice with a name or a glob, such as 'sim-a-*'."
        )
    words = set(re.findall(r"\w+", condition.lower()))
    names_whole_row = "columns" in words or "jobs" in words
    columns = [name for name in _COLUMNS if name == "id" or name in words or names_whole_row]
    selected = ", ".join(f"{_COLUMNS[name].sql} as {name}" for name in columns)
    fields = {_COLUMNS[name].field for name in columns} - {"id"}
    job_fields = _JobFields(view, as_unmaterialized="unmaterialized" in words)
    tables = view.tables
    found: list[tuple[int, int]] = []
    for rows, parameters in _block_statements(view, jobs, fields, job_fields):
        tables.execute(
            f"create or replace table _unmaterialized as select {selected} from ({rows})", parameters
        )
        found += tables.fetch(tables.query(_MATCHING_RANGES.format(condition=condition)))
        if len(found) > RANGES_MAX:
            raise InputError(
                f"--where picks more than {RANGES_MAX:,} separate runs of unmaterialized jobs, "
                "too many for one command. Take a part at a time, as with `and id < 1000000`."
            )
    return tuple(found)


def _block_statements(
    view: WorkflowView, jobs: Ranges, fields: set[str], job_fields: "_JobFields"
) -> Iterator[tuple[str, list[str]]]:
    """For each block of jobs, a statement that gives their ids and these fields, and its parameters."""
    catalog = view.definitions.catalog
    for first, pieces in groupby(
        view.definitions.pieces(jobs), lambda piece: _large_sweep_start(catalog, piece[0])
    ):
        from_python, params_column, joins = fields, "", ""
        if first is not None and "params" in fields:
            sweep, _ = catalog.sweep_of(catalog.locate(first))
            from_python = fields - {"params"}
            params_column, joins = _params_in_sql(view.tables, sweep.grid, first)
        for block in _blocks(pieces):
            rows, parameters = _rows_in_sql(
                block, {name: job_fields.values(name, block) for name in from_python}
            )
            yield f"select * {params_column} from ({rows}) {joins}", parameters


def _large_sweep_start(catalog: Catalog, ref: ChunkRef) -> int | None:
    """The first id of the chunk's sweep, if that is large enough to have DuckDB compute its parameters."""
    if not ref.swept:
        return None
    sweep, first = catalog.sweep_of(ref)
    return first if sweep.grid.count >= BLOCK_JOBS else None


def _blocks(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    block, size = [], 0
    for ref, start, stop in pieces:
        block.append((ref, start, stop))
        size += stop - start
        if size >= BLOCK_JOBS:
            yield block
            block, size = [], 0
    if block:
        yield block


def _rows_in_sql(block: list[_Piece], lists: dict[str, list[Any]]) -> tuple[str, list[str]]:
    """A statement that puts the lists side by side, and its parameters. JSON binds faster than a list."""
    parts, values = [_IDS], [_json([(start, stop) for _, start, stop in block])]
    for name in lists.keys() - {"needs"}:
        kind = "json" if name == "params" else "varchar"
        parts.append(f"""unnest(from_json(?, '["{kind}"]')) as {name}""")
        values.append(_json(lists[name]))
    if "needs" not in lists:
        return f"select {', '.join(parts)}", values
    # Few needs are distinct, and each is slow to parse.
    numbers = {needs: number for number, needs in enumerate(set(lists["needs"]))}
    parts.append("""unnest(from_json(?, '["bigint"]')) as number""")
    values += [_json(list(map(numbers.__getitem__, lists["needs"]))), _json(list(numbers))]
    distinct = f"unnest(range({len(numbers)})) as number, unnest(from_json(?, '{_NEEDS_TYPE}')) as needs"
    return f"select * from (select {', '.join(parts)}) join (select {distinct}) using (number)", values


def _params_in_sql(tables: "Tables", grid: Grid, first: int) -> tuple[str, str]:
    """The `params` column of a sweep, computed from `id`, and the joins that it needs."""
    from walkaway.eventstore.packs.duck import sql_text

    members, joins = [], []
    for number, axis in enumerate(grid.axes):
        row = f"((id - {first}) // {grid.strides[number]} % {axis.size})"
        if axis.span:
            start, _, step = axis.span
            value = f"printf('%0{max(axis.width, 1)}d', {start} + {row} * ({step}))"
            members.append(f"""{sql_text(_json(axis.names[0]))} || ':"' || {value} || '"'""")
        else:
            rows = (dict(zip(axis.names, cells, strict=True)) for cells in zip(*axis.columns, strict=True))
            tables.execute(
                f"create or replace table _axis_{number} as "
                f"select unnest(range({axis.size})) as row_{number}, "
                f"""unnest(from_json(?, '["varchar"]')) as members_{number}""",
                [_json([_json(each)[1:-1] for each in rows])],
            )
            members.append(f"members_{number}")
            joins.append(f"join _axis_{number} on row_{number} = {row}")
    return f", ('{{' || concat_ws(',', {', '.join(members)}) || '}}')::json as params", " ".join(joins)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class _JobFields:
    """Gives one field of a block's jobs at a time, as a list."""

    def __init__(self, view: WorkflowView, *, as_unmaterialized: bool) -> None:
        self._state, self._definitions = view.state, view.definitions
        self._catalog = view.definitions.catalog
        self._as_unmaterialized = as_unmaterialized
        self._is_open_cached = lru_cache(1024)(self._gate_is_open)

    def values(self, name: str, block: list[_Piece]) -> list[Any]:
        values: list[Any] = []
        for ref, pieces in groupby(block, key=lambda piece: piece[0]):
            ids = list(ids_in(tuple((start, stop) for _, start, stop in pieces)))
            values += self._chunk_values(name, ref, ids)
        return values

    def _chunk_values(self, name: str, ref: ChunkRef, ids: list[int]) -> Sequence[Any]:
        if name == "reason":
            reason = "workflow" if self._state.canceled else "requested"
            return [reason if self._state.job_states[job] == DROPPED else None for job in ids]
        if name == "state":
            return self._states(ref, ids)
        values = self._as_submitted(name, ref, ids)
        if name == "name":
            return [value or str(job + 1) for value, job in zip(values, ids, strict=True)]
        if name == "needs" and self._state.resized:
            return [self._resized(needs, job) for needs, job in zip(values, ids, strict=True)]
        return values

    def _as_submitted(self, name: str, ref: ChunkRef, ids: list[int]) -> Sequence[Any]:
        if ref.swept:
            sweep, first = self._catalog.sweep_of(ref)
            points = [job - first for job in ids]
            if name == "name":
                return sweep.grid.render(sweep.source.name, points)
            if name == "command":
                return sweep.commands(points)
            if name == "params":
                return sweep.params(points)
            return sweep.needs(points) if name == "needs" else sweep.gates(points)
        chunk, offsets = self._catalog.chunk(ref), [job - ref.first for job in ids]
        if name == "name":
            return [chunk.name(offset, ref.first + offset) for offset in offsets]
        if name == "command":
            return [chunk.commands[offset] for offset in offsets]
        if name == "params":
            return [chunk.params[offset] if chunk.params else {} for offset in offsets]
        return list(map(chunk.needs_of if name == "needs" else chunk.gates_of, offsets))

    def _resized(self, needs: Needs, job: int) -> Needs:
        resize = lookup(self._state.resized, job)
        return needs if resize is None else resize.applied_to(needs)

    def _states(self, ref: ChunkRef, ids: list[int]) -> list[str]:
        """A job is ready or blocked, as if it had a row, unless the condition asks for 'unmaterialized'."""
        codes = self._state.job_states
        if self._as_unmaterialized:
            return ["canceled" if codes[job] == DROPPED else "unmaterialized" for job in ids]
        gates = self._as_submitted("gates", ref, ids)
        if not any(gates):
            return ["canceled" if codes[job] == DROPPED else "ready" for job in ids]
        # By identity, because hashing a gate would cost its size again for every job that shares it.
        distinct = {id(gate): gate for job_gates in gates for gate in job_gates}
        closed = {key for key, gate in distinct.items() if not self._is_open_cached(gate, ref)}
        states = []
        for job, job_gates in zip(ids, gates, strict=True):
            if codes[job] == DROPPED:
                states.append("canceled")
            else:
                states.append("ready" if closed.isdisjoint(map(id, job_gates)) else "blocked")
        return states

    def _gate_is_open(self, gate: Gate, ref: ChunkRef) -> bool:
        accepted = (SUCCEEDED, FAILED, CANCELED, DROPPED) if gate.any_outcome else (SUCCEEDED,)
        members = self._catalog.members(gate, ref)
        return self._state.select(*accepted, *GONE, within=members) == members
