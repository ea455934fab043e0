"""results.db: results, statistics and events in SQLite."""

import contextlib
import json
import re
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from walkaway.jade.events import EventsSummary
from walkaway.jade.files import local_time, replacing
from walkaway.jade.outputs.statistics import FIGURES, KINDS
from walkaway.jade.results import ResultsSummary

DATA_COLUMNS_MAX = 1000  # SQLite allows 2,000.

_RESULT = """create table result(
    name TEXT PRIMARY KEY, return_code INTEGER, status TEXT, exec_time_s REAL,
    completion_time TEXT, hpc_job_id TEXT
)"""
_TYPES = {bool: "INTEGER", int: "INTEGER", float: "REAL"}


def write_database(results: ResultsSummary, events: EventsSummary) -> None:
    with (
        replacing(f"{events.output}/results.db") as temporary,
        # Nobody else has the file yet, and many cluster filesystems have no locks.
        contextlib.closing(sqlite3.connect(_without_locks(temporary), uri=True)) as database,
        database,
    ):
        database.execute("pragma journal_mode = off")
        database.execute("pragma synchronous = off")
        database.execute(_RESULT)
        rows: list[Sequence[Any]] = [
            (*each[:4], each.completion_time and local_time(each.completion_time), each.hpc_job_id)
            for each in results.results
        ]
        rows += [(name, None, "missing", None, None, None) for name in results.missing_jobs]
        database.executemany("insert into result values (?, ?, ?, ?, ?, ?)", rows)
        _add_statistics(database, events)
        _add_events(database, events)


def _without_locks(path: str) -> str:
    return "file:" + re.sub(r"[%?#]", lambda found: f"%{ord(found[0]):02x}", path) + "?nolock=1"


def _add_statistics(database: sqlite3.Connection, events: EventsSummary) -> None:
    for kind in KINDS:
        items = [item for item in events.stats_summary if item["type"] == kind.title and item["average"]]
        named = ["name"] if "name" in kind.labels else []
        columns = [(label, "TEXT") for label in (*named, "source", "stat")]
        columns += [(column, "REAL") for column in kind.metrics]
        rows = [
            [*(item[key] for key in (*named, "batch")), figure, *map(item[figure].get, kind.metrics)]
            for item in items
            for figure in FIGURES
        ]
        if rows:
            _add_table(database, kind.title.lower(), columns, rows)


def _add_events(database: sqlite3.Connection, events: EventsSummary) -> None:
    taken = {"result", *(kind.title.lower() for kind in KINDS)}
    for name in events.list_unique_names():
        found = events.list_events(name)
        types = {key: _TYPES.get(type(value), "TEXT") for event in found for key, value in event.data.items()}
        keys = list(types)[:DATA_COLUMNS_MAX]
        columns = [(label, "TEXT") for label in ("source", "message", "timestamp")]
        rows = ([e.source, e.message, e.timestamp, *(_cell(e.data.get(key)) for key in keys)] for e in found)
        _add_table(database, _free_name(name, taken), columns + [(key, types[key]) for key in keys], rows)


def _add_table(
    database: sqlite3.Connection, name: str, columns: list[tuple[str, str]], rows: Iterable[Sequence[Any]]
) -> None:
    taken: set[str] = set()
    definitions = ", ".join(f'"{_free_name(column, taken)}" {kind}' for column, kind in columns)
    database.execute(f'create table "{name}"({definitions})')
    database.executemany(f'insert into "{name}" values ({", ".join("?" * len(columns))})', rows)


def _free_name(wanted: str, taken: set[str]) -> str:
    name = re.sub(r"\W", "_", wanted)
    while not name or name.lower() in taken or name.lower().startswith("sqlite_"):
        name = f"_{name}"
    taken.add(name.lower())
    return name


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    fits = isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 2**63)
    return value if fits else json.dumps(value)
