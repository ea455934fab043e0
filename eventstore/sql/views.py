"""History as SQL views, in a DuckDB that can read the store and do nothing else."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import duckdb

from walkaway.common.errors import WalkawayError
from walkaway.eventstore.fold.state import OMITTED
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.packs.duck import LOG_FROM_TEXT, connect, log_text, plain_path, sql_text
from walkaway.eventstore.sql.fold import FOLD_SCRIPT

_SQL_FILES = (FOLD_SCRIPT, FOLD_SCRIPT.with_name("views.sql"))
_MACRO = re.compile(r"^-- macro \w+: .*\n((?s:.*?);)$", re.MULTILINE)
_VIEW = re.compile(r"^-- view (\w+): (.*)\n-- needs: (.*)\n((?s:.*?));$", re.MULTILINE)
_CHUNK_COLUMNS = {
    "commands": "varchar[]",
    "names": "varchar[]",
    "params": "json[]",
    "needs_index": "integer[]",
    "contexts": "struct(cwd varchar, env varchar[][], inputs varchar[], outputs varchar[])[]",
    "context_index": "integer[]",
    "needs": 'struct(kind varchar, "group" varchar, cpus integer, memory_bytes bigint, gpus integer, '
    "nodes integer, estimate_s double, timeout_s double, priority integer, retries integer)[]",
}
CODES_PER_ROW = 2048
_DIGITS = bytes.maketrans(bytes(range(OMITTED + 1)), b"01234567080")  # 0 is a job that has no row.
_STATE_DIGITS = """
create table _state_digits as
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


class View(NamedTuple):
    meaning: str
    needs: list[str]
    sql: str


@cache
def _sql_source() -> str:
    return "\n".join(path.read_text() for path in _SQL_FILES)


@cache
def views() -> dict[str, View]:
    found = _VIEW.findall(_sql_source())
    return {name: View(meaning, needs.split(", "), sql) for name, meaning, needs, sql in found}


def public_views() -> list[str]:
    return [name for name in views() if not name.startswith("_")]


class Tables:
    """The views over a History that was loaded with `keep`. Each is made when a statement first names it."""

    def __init__(self, history: History | None) -> None:
        """With no history the views are empty."""
        self._history = history
        self._made: set[str] = set()
        self._locked = False
        self.connection = connect()
        macros = "\n".join(_MACRO.findall(_sql_source()))
        self.connection.execute(f"set TimeZone = 'UTC'; set enable_progress_bar = false; {macros}")
        if history is not None:
            self._files = Layout(plain_path(history.store.layout.root))
            folders = ", ".join(map(sql_text, (self._files.jobs, self._files.packs)))
            self.connection.execute(f"set allowed_directories = [{folders}]")

    def query(self, statement: str, *, lock: bool = True) -> duckdb.DuckDBPyRelation:
        """A user's statement: one SELECT over the views. Without `lock`, Python may save the result."""
        try:
            self._check(statement)
            self._make_views(statement)
            if lock and not self._locked:
                self.connection.execute("set enable_external_access = false; set lock_configuration = true")
                self._locked = True
            return self.connection.sql(statement)
        except duckdb.Error as error:
            raise QueryError(str(error)) from None

    def fetch(self, relation: duckdb.DuckDBPyRelation) -> Iterator[tuple[Any, ...]]:
        try:
            yield from relation.iter_rows()
        except duckdb.Error as error:
            raise QueryError(str(error)) from None

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> duckdb.DuckDBPyConnection:
        """One of walkaway's own statements. Users' text goes in `parameters`."""
        try:
            self._make_views(statement)
            return self.connection.execute(statement, parameters)
        except duckdb.Error as error:
            raise QueryError(str(error)) from None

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

    def _make_views(self, statement: str) -> None:
        words = re.findall(r"\w+", statement.lower())
        for name in public_views() if {"show", "information_schema"}.intersection(words) else words:
            if name in views() or name in ("_log", "_chunks", "_earlier_chunks"):
                self._make(name)

    def _make(self, name: str) -> None:
        if name in self._made:
            return
        if name == "_log":
            self._make_log()
        elif name == "_state_digits":
            self._make_state_digits()
        elif name == "_chunks":
            self._make_chunks(name, self._history.state.chunks if self._history else {})
        elif name == "_earlier_chunks":
            self._make_chunks(name, self._history.state.earlier_chunks if self._history else {})
        else:
            for needed in views()[name].needs:
                self._make(needed)
            self.connection.execute(views()[name].sql)
        self._made.add(name)

    def _make_log(self) -> None:
        history = self._history
        self.connection.execute(
            f"create table _recent as {LOG_FROM_TEXT}", [log_text(history.entries() if history else [])]
        )
        packed = ""
        if history is not None and history.packed is not None:
            paths = ", ".join(sql_text(f"{self._files.packs}/{file.name}") for file in history.packed.packs)
            packed = f"union all by name select * from read_parquet([{paths}], hive_partitioning = false)"
        self.connection.execute(f"create view _log as select * from _recent {packed}")

    def _make_state_digits(self) -> None:
        codes = self._history.state.job_states if self._history else b""
        digits = codes.translate(_DIGITS).decode()
        blocks = (
            (first, digits[first : first + CODES_PER_ROW]) for first in range(0, len(digits), CODES_PER_ROW)
        )
        text = ",".join(f"{first} {block}" for first, block in blocks if block.strip("0"))
        self.connection.execute(_STATE_DIGITS, [text])

    def _make_chunks(self, view: str, chunks: dict[str, int]) -> None:
        if self._history is None or not chunks:
            columns = ", ".join(f"null::{kind} as {name}" for name, kind in _CHUNK_COLUMNS.items())
            self.connection.execute(
                f"create view {view} as select 0::bigint as first, '' as file, {columns} where false"
            )
            return
        store = self._history.store
        # Each is read here first, since DuckDB would check no checksum, and clear no cached miss.
        largest_bytes = max(len(store.read_job_file(name)) for name in chunks)
        paths = ", ".join(sql_text(f"{self._files.jobs}/{name}") for name in chunks)
        columns = ", ".join(f"{name}: {sql_text(kind)}" for name, kind in _CHUNK_COLUMNS.items())
        firsts = ", ".join(map(str, chunks.values()))
        self.connection.execute(
            f"create view {view} as select ([{firsts}]::bigint[])[file_index::bigint + 1] as first, "
            f"[{', '.join(map(sql_text, chunks))}][file_index::bigint + 1] as file, * "
            f"from read_json([{paths}], columns = {{{columns}}}, format = 'newline_delimited', "
            f"hive_partitioning = false, maximum_object_size = {max(largest_bytes + 1, 16 << 20)})"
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
