"""Writes the views as Parquet or SQLite."""

import contextlib
import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator

from walkaway.common import progress
from walkaway.common.atomic_file import temporary_beside
from walkaway.common.errors import InputError, WalkawayError
from walkaway.eventstore.log.disk import FILE_MODE, FOLDER_MODE
from walkaway.eventstore.packs.duck import plain_path, sql_text
from walkaway.eventstore.sql.views import public_views
from walkaway.reports.workflow_view import WorkflowView

ROWS_AT_ONCE = 10_000
KEYS_IN_PART = 131_072

_FORMATS = {".parquet": "parquet", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}
_ORDER = {"events": "line", "jobs": "id", "attempts": "job_id, attempt", "allocations": "number"}
_SQLITE_TYPES = {"BOOLEAN": "integer", "INTEGER": "integer", "BIGINT": "integer", "DOUBLE": "real"}


def format_of(path: str) -> str:
    format = _FORMATS.get(os.path.splitext(path.rstrip("/"))[1].lower())
    if format is None and not (path.endswith("/") or os.path.isdir(path)):
        raise InputError(f"{path}: end the name with .parquet or .sqlite, or give --format.")
    return format or "parquet"


def export_views(workflow: WorkflowView, path: str, format: str, *, force: bool = False) -> dict[str, int]:
    """Returns each view's count of rows. Nothing is replaced until all of it is written."""
    path = os.path.realpath(path)
    for ours in (workflow.layout.events, workflow.layout.jobs, workflow.layout.environment):
        if f"{path}/".startswith(f"{os.path.realpath(ours)}/"):
            raise InputError(f"{path} is part of the workflow's own records. Choose a name outside {ours}.")
    names = {view: f"{view}.parquet" for view in public_views()}
    targets = [f"{path}/{name}" for name in names.values()] if format == "parquet" else [path]
    if os.path.exists(path) and os.path.isdir(path) != (format == "parquet"):
        found, wanted = ("file", "folder") if format == "parquet" else ("folder", "file")
        raise InputError(f"{path} is a {found}, and this export is a {wanted}. Choose another name.")
    if not force and (taken := next(filter(os.path.lexists, targets), None)):
        raise InputError(f"{taken} exists. Choose another name, or replace it with --force.")
    if not os.path.isdir(os.path.dirname(path)):
        raise OSError(errno.ENOENT, "No such folder", os.path.dirname(path))
    staging = temporary_beside(targets[0] if os.path.isdir(path) else path)
    os.mkdir(staging, FOLDER_MODE)
    try:
        if format == "sqlite":
            counts = _write_sqlite(workflow, f"{staging}/export")
            for suffix in ("-journal", "-wal", "-shm"):  # SQLite would apply an old one to the new file.
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path + suffix)
            os.replace(f"{staging}/export", path)
            return counts
        counts = {view: _write_parquet(workflow, view, f"{staging}/{name}") for view, name in names.items()}
        if os.path.isdir(path):
            for name in names.values():
                os.replace(f"{staging}/{name}", f"{path}/{name}")
        else:
            os.rename(staging, path)
        return counts
    except sqlite3.Error as error:
        raise WalkawayError(f"{path} could not be written: {error}.") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _in_parts(workflow: WorkflowView, view: str) -> Iterator[str]:
    """Queries that give the view's rows in order. DuckDB can run out of memory in one large sort."""
    progress.report(f"Writing {view}")
    if view not in _ORDER:
        yield f"from {view}"
        return
    tables, order = workflow.tables, _ORDER[view]
    key = order.partition(",")[0]
    tables.execute(f"create or replace table _exported as from {view}")
    ((last,),) = tables.execute(f"select coalesce(max({key}), 0) from _exported").fetchall()
    for start in progress.track(f"Writing {view}", range(0, last + 1, KEYS_IN_PART)):
        yield f"from _exported where {key} >= {start} and {key} < {start + KEYS_IN_PART} order by {order}"
    tables.execute("drop table _exported")


def _write_parquet(workflow: WorkflowView, view: str, path: str) -> int:
    def copy(rows: str, target: str) -> int:
        statement = f"copy ({rows}) to {sql_text(target)} (format parquet, compression zstd)"
        return int(workflow.tables.execute(statement).fetchall()[0][0])

    counts = [copy(rows, f"{path}.{index}") for index, rows in enumerate(_in_parts(workflow, view))]
    if len(counts) == 1:
        os.rename(f"{path}.0", path)
    else:
        folder, name = os.path.split(path)
        parts = [f"{plain_path(folder)}/{name}.{index}" for index in range(len(counts))]
        copy(f"from read_parquet([{', '.join(map(sql_text, parts))}], hive_partitioning = false)", path)
        for part in parts:
            os.unlink(part)
    os.chmod(path, os.stat(path).st_mode & FILE_MODE)
    return sum(counts)


def _write_sqlite(workflow: WorkflowView, path: str) -> dict[str, int]:
    counts = dict.fromkeys(public_views(), 0)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("pragma journal_mode = off")
        for view in counts:
            kinds = {
                row["column_name"]: row["column_type"] for row in workflow.tables.rows(f"describe {view}")
            }
            columns = (f'"{name}" {_SQLITE_TYPES.get(kind, "text")}' for name, kind in kinds.items())
            database.execute(f"create table {view} ({', '.join(columns)})")
            # SQLite's date functions read a time as DuckDB prints it.
            picks = ", ".join(
                f'"{name}"{"" if kind in _SQLITE_TYPES else "::varchar"}' for name, kind in kinds.items()
            )
            for part in _in_parts(workflow, view):
                cursor = workflow.tables.execute(f"select {picks} {part}")
                while rows := cursor.fetchmany(ROWS_AT_ONCE):
                    database.executemany(f"insert into {view} values ({', '.join('?' * len(kinds))})", rows)
                    counts[view] += len(rows)
        database.commit()
    return counts
