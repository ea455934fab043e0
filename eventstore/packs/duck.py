"""A DuckDB connection that behaves on a compute node, and history's lines as its rows."""

import os
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import duckdb

if TYPE_CHECKING:
    from walkaway.eventstore.packs.packs import Entry

THREADS_MAX = 4

# One row for each line of history, from the text that `log_text` makes. Fields of Started and Ended get
# columns of their own, because nearly all lines are those two.
LOG_FROM_TEXT = """
with commits as (
    select string_split(part, chr(31)) as field
    from (select unnest(string_split(?::varchar, chr(30))) as part) where part <> ''
), split as (
    select field[1]::bigint as first_line, nullif(field[2], '')::bigint as position, field[3] as stream,
        field[4]::bigint as seq, field[5]::double as time, string_split(field[6], chr(10)) as lines
    from commits
), lines as (
    select * exclude (lines), unnest(range(len(lines)))::integer as idx, unnest(lines) as data from split
), parsed as (
    select *, json_transform(data, '{"type": "VARCHAR", "job": "BIGINT", "attempt": "INTEGER",
        "time": "DOUBLE", "outcome": "VARCHAR", "seconds": "DOUBLE", "exit_code": "INTEGER",
        "cpu_seconds": "DOUBLE", "max_rss_bytes": "BIGINT", "stdout_bytes": "BIGINT",
        "stderr_bytes": "BIGINT", "folder": "INTEGER", "cause": "VARCHAR"}') as event
    from lines
)
select first_line + idx as line, position, stream, seq, idx, coalesce(event.time, time) as time, event.type,
    event.job, event.attempt, event.outcome, event.seconds, event.exit_code, event.cpu_seconds,
    event.max_rss_bytes, event.stdout_bytes, event.stderr_bytes, event.folder, event.cause, data
from parsed
"""


def log_text(entries: Sequence["Entry"]) -> str:
    """JSON escapes control characters, so they can part fields. One string binds faster than a list."""
    return "\x1e".join(
        f"{entry.line}\x1f{entry.position or ''}\x1f{entry.commit.stream}\x1f{entry.commit.number}\x1f"
        f"{entry.commit.header.time!r}\x1f{entry.commit.data[:-1].decode()}"
        for entry in entries
    )


def connect(threads_max: int = THREADS_MAX, memory_limit: str = "8GB") -> duckdb.DuckDBPyConnection:
    """DuckDB's defaults follow Slurm's variables, into hundreds of threads or no memory at all."""
    return duckdb.connect(
        config={
            "threads": min(len(os.sched_getaffinity(0)), threads_max),
            "async_threads": 0,
            "pin_threads": "off",
            "memory_limit": memory_limit,
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )


def sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def plain_path(folder: str) -> str:
    """A path by which DuckDB can read a folder, even one inside an archive."""
    from walkaway.eventstore.log.archive import real_folder  # A process of 1.0 cannot load it.

    return _without_patterns(real_folder(folder))


@cache
def _without_patterns(folder: str) -> str:
    """A path to a folder that DuckDB's readers will not take for a pattern. Its descriptor stays open."""
    if not set(folder).intersection("*?[\\"):
        return folder
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"
