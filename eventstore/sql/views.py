"""History as SQL views, in a DuckDB that can read the store and do nothing else."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

import duckdb

from walkaway.common.errors import WalkawayError
from walkaway.common.ranges import Ranges, merge_ranges
from walkaway.eventstore.fold.blocks import jobs_of_block, materialized_blocks
from walkaway.eventstore.fold.state import OMITTED
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.packs.duck import LOG_FROM_TEXT, connect, log_text, plain_path, sql_text
from walkaway.eventstore.sql.cache import QueryCache
from walkaway.eventstore.sql.fold import FOLD_SCRIPT
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX

_SQL_FILES = (FOLD_SCRIPT, FOLD_SCRIPT.with_name("views.sql"))
_MACRO = re.compile(r"^-- macro \w+: .*\n((?s:.*?);)$", re.MULTILINE)
_VIEW = re.compile(
    r"^-- view (\w+): (.*)\n-- needs: (.*)\n(?:-- cached: (\w+): (.*)\n)?((?s:.*?));$", re.MULTILINE
)
_CHUNK_COLUMNS = {
    "commands": "varchar[]",
    "names": "varchar[]",
    "params": "json[]",
    "needs_index": "integer[]",
    "contexts": "struct(cwd varchar, env varchar[][], inputs varchar[], outputs varchar[])[]",
    "context_index": "integer[]",
    "needs": 'struct(kind varchar, "group" varchar, cpus integer, memory_bytes bigint, gpus integer, '
    "nodes integer, estimate_s double, timeout_s double, priority integer, retries integer, "
    "tasks integer, gpu_share double)[]",
}
_SUPPLIED = ("_log", "_chunks", "_earlier_chunks")
_NOT_BY_JOB = ("_rare", "runners")
MAIN = "main"
ALL_JOBS = ((0, 1 << 62),)
CODES_PER_ROW = 2048
_DIGITS = bytes.maketrans(bytes(range(OMITTED + 1)), b"01234567080")  # 0 is a job that has no row.
_STATE_DIGITS = """
select split_part(block, ' ', 1)::bigint as first, split_part(block, ' ', 2) as digits
from (select unnest(string_split(?::varchar, ',')) as block) where block <> ''
"""
# Any other table function may read a file, or has an effect.
_HARMLESS_FUNCTIONS = frozenset(
    (
        "range",
        "generate_series",
        "unnest",
        "json_each",
        "json_tree",
        "repeat",
        "histogram",
        "histogram_values",
    )
)


class QueryError(WalkawayError):
    """A statement that DuckDB, or the rule of reading only the views, refuses."""


@contextmanager
def query_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise QueryError(str(error)) from None


class View(NamedTuple):
    meaning: str
    needs: list[str]
    cached_in: str  # The stored view that has its rows, if any,
    cached_columns: str  # and how to select them from it.
    sql: str


@cache
def _sql_source() -> str:
    return "\n".join(path.read_text() for path in _SQL_FILES)


@cache
def views() -> dict[str, View]:
    found = _VIEW.findall(_sql_source())
    return {name: View(meaning, needs.split(", "), *rest) for name, meaning, needs, *rest in found}


def public_views() -> list[str]:
    return [name for name in views() if not name.startswith("_")]


class Tables:
    """The views over a History that was loaded with `keep`. Each is made when a statement first names it."""

    def __init__(self, history: History | None, *, many_blocks: bool = False) -> None:
        """With no history the views are empty. `many_blocks` keeps what calls of `folded` share."""
        self._history = history
        self._many_blocks = many_blocks
        self._made: set[tuple[str, str]] = set()
        self._schemas: dict[Ranges, str] = {}
        self._usable: dict[str, dict[int, str]] = {}
        self._locked = False
        self._spilling: duckdb.DuckDBPyConnection | None = None
        self.connection = connect(spill=True)
        macros = "\n".join(_MACRO.findall(_sql_source()))
        self.connection.execute(f"set TimeZone = 'UTC'; {macros}")
        if history is not None:
            self._files = Layout(plain_path(history.store.layout.records))
            folders = ", ".join(map(sql_text, (self._files.jobs, self._files.packs, self._files.query_cache)))
            self.connection.execute(
                f"set allowed_directories = [{folders}]; set parquet_metadata_cache = true"
            )
            self.cache = QueryCache(history.store, history.state, _sql_source())

    def query(self, statement: str, *, lock: bool = True) -> duckdb.DuckDBPyRelation:
        """A user's statement: one SELECT over the views. Without `lock`, Python may save the result."""
        with query_errors():
            self._check(statement)
            self._make_views(statement)
            if lock and not self._locked:
                self._spilling = self.connection.cursor()
                self._spilling.execute("set TimeZone = 'UTC'; set debug_force_external = true")
                self.connection.execute("set enable_external_access = false; set lock_configuration = true")
                self._locked = True
            return self.connection.sql(statement)

    def fetch(self, relation: duckdb.DuckDBPyRelation) -> Iterator[tuple[Any, ...]]:
        with query_errors():
            try:
                rows = relation.iter_rows()
                first = list(islice(rows, 1))
            except duckdb.OutOfMemoryException:
                # DuckDB keeps a sort in memory if it nearly fits, and then fails. So tell it to spill.
                if self._spilling is None:
                    raise
                rows, first = self._spilling.sql(relation.sql_query()).iter_rows(), []
            yield from chain(first, rows)

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> duckdb.DuckDBPyConnection:
        """One of walkaway's own statements. Users' text goes in `parameters`."""
        with query_errors():
            self._make_views(statement)
            return self.connection.execute(statement, parameters)

    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[dict[str, Any]]:
        cursor = self.execute(statement, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def _check(self, statement: str) -> None:
        statements = self.connection.extract_statements(statement)
        if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
            raise QueryError("A query is one SELECT statement. `walkaway events schema` lists the views.")
        serialized = self.connection.execute("select json_serialize_sql(?::varchar)", [statement]).fetchall()
        tree = json.loads(serialized[0][0])
        if tree["error"]:
            raise QueryError(f"A query is one SELECT statement. {tree['error_message']}")
        for node in _nodes(tree):
            if node.get("type") == "TABLE_FUNCTION":
                name = str(node["function"].get("function_name"))
                if name.lower() not in _HARMLESS_FUNCTIONS:
                    raise QueryError(f"A query reads the views and nothing else, so it cannot call {name}.")
            elif node.get("type") == "BASE_TABLE" and re.search(r"[./\\]", node.get("table_name", "")):
                raise QueryError(f"A query reads the views and nothing else, not {node['table_name']}.")

    def folded(self, view: str, jobs: Ranges) -> str:
        """The name of a copy of a view that has only these jobs, and that takes nothing from the cache."""
        if jobs not in self._schemas:
            self._schemas[jobs] = f"_part_{len(self._schemas)}"
            self.connection.execute(f"create schema {self._schemas[jobs]}")
        self._make(view, self._schemas[jobs], jobs)
        return f"{self._schemas[jobs]}.{view}"

    def cache_files(self, names: Iterable[str]) -> str:
        return _read_parquet(f"{self._files.query_cache}/{name}" for name in names)

    def _make_views(self, statement: str) -> None:
        words = re.findall(r"\w+", statement.lower())
        for name in public_views() if {"show", "information_schema"}.intersection(words) else words:
            if name in views() or name in _SUPPLIED:
                self._make(name)

    def _make(self, name: str, schema: str = MAIN, jobs: Ranges = ALL_JOBS) -> None:
        if name in _NOT_BY_JOB:
            schema, jobs = MAIN, ALL_JOBS
        if (schema, name) in self._made:
            return
        if name == "_state_digits":
            self.connection.execute(f"create table {schema}.{name} as {_STATE_DIGITS}", [self._digits(jobs)])
        else:
            is_common = (
                self._many_blocks and schema == MAIN and (name == "runners" or name.endswith("_spans"))
            )
            select = self._select(name, schema, jobs)
            self.connection.execute(f"create {'table' if is_common else 'view'} {schema}.{name} as {select}")
        self._made.add((schema, name))

    def _select(self, name: str, schema: str, jobs: Ranges) -> str:
        if name in ("_chunks", "_earlier_chunks"):
            return self._select_chunks(name, jobs)
        if schema != MAIN and (name == "_log" or name.endswith("_spans")):
            self._make(name)
            return _only_jobs(name, jobs)
        if name == "_log":
            return self._select_log()
        view = views()[name]
        if schema == MAIN and (cached := self._select_cached(name, view)):
            return cached
        for needed in view.needs:
            self._make(needed, schema, jobs)
        return view.sql.partition(" as\n")[2]

    def _select_cached(self, name: str, view: View) -> str | None:
        if self._history is None or not view.cached_in:
            return None
        if view.cached_in not in self._usable:
            self._usable[view.cached_in] = self.cache.usable(view.cached_in)
        if not (files := self._usable[view.cached_in]):
            return None
        select = f"select {view.cached_columns} from {self.cache_files(files.values())}"
        blocks = materialized_blocks(self._history.state)
        if others := merge_ranges(jobs_of_block(block) for block in blocks if block not in files):
            select += f" union all by name from {self.folded(name, others)}"
        return select

    def _select_log(self) -> str:
        history = self._history
        self.connection.execute(
            f"create table _recent as {LOG_FROM_TEXT}", [log_text(history.entries() if history else [])]
        )
        if history is None or history.packed is None:
            return "from _recent"
        history.check_packs()
        packs = _read_parquet(f"{self._files.packs}/{file.name}" for file in history.packed.packs)
        return f"from _recent union all by name from {packs}"

    def _digits(self, jobs: Ranges) -> str:
        codes, rows = self._history.state.job_states if self._history else b"", []
        for start, stop in jobs:
            digits = codes[start:stop].translate(_DIGITS).decode()
            for offset in range(0, len(digits), CODES_PER_ROW):
                if (row := digits[offset : offset + CODES_PER_ROW]).strip("0"):
                    rows.append(f"{start + offset} {row}")
        return ",".join(rows)

    def _select_chunks(self, view: str, jobs: Ranges) -> str:
        chunks: dict[str, int] = {}
        if self._history is not None:
            state = self._history.state
            for name, first in (state.chunks if view == "_chunks" else state.earlier_chunks).items():
                if any(first < stop and first + CHUNK_JOBS_MAX > start for start, stop in jobs):
                    chunks[name] = first
        if self._history is None or not chunks:
            columns = ", ".join(f"null::{kind} as {name}" for name, kind in _CHUNK_COLUMNS.items())
            return f"select 0::bigint as first, '' as file, {columns} where false"
        store = self._history.store
        # Each is read here first, since DuckDB would check no checksum, and clear no cached miss.
        largest_bytes = max(len(store.read_job_file(name)) for name in chunks)
        paths = ", ".join(sql_text(f"{self._files.jobs}/{name}") for name in chunks)
        columns = ", ".join(f"{name}: {sql_text(kind)}" for name, kind in _CHUNK_COLUMNS.items())
        firsts = ", ".join(map(str, chunks.values()))
        return (
            f"select ([{firsts}]::bigint[])[file_index::bigint + 1] as first, "
            f"[{', '.join(map(sql_text, chunks))}][file_index::bigint + 1] as file, * "
            f"from read_json([{paths}], columns = {{{columns}}}, format = 'newline_delimited', "
            f"hive_partitioning = false, maximum_object_size = {max(largest_bytes + 1, 16 << 20)})"
        )


def _read_parquet(paths: Iterable[str]) -> str:
    return f"read_parquet([{', '.join(map(sql_text, paths))}], hive_partitioning = false)"


def _only_jobs(view: str, jobs: Ranges) -> str:
    """The starts and ends in _log, or the ranges in a view of spans, that belong to these jobs."""
    if view == "_log":
        return "from main._log where " + " or ".join(
            f"(job >= {start} and job < {stop})" for start, stop in jobs
        )
    return (
        "select * exclude (low, high) replace (greatest(start, low) as start, least(stop, high) as stop) "
        f"from main.{view} join (values {', '.join(map(str, jobs))}) wanted(low, high) "
        "on start < high and stop > low"
    )


def describe_views() -> list[dict[str, str]]:
    tables = Tables(None)
    return [
        {"view": name, "column": row["column_name"], "type": row["column_type"]}
        for name in public_views()
        for row in tables.rows(f"describe {name}")
    ]


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node
