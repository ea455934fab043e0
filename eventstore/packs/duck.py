"""A DuckDB connection that behaves on a compute node, and history's lines as its rows."""

import atexit
import os
import resource
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import duckdb

from walkaway.common.cgroups import memory_limits

if TYPE_CHECKING:
    from walkaway.eventstore.packs.packs import Entry

THREADS_MAX = 4
MEMORY_MIN_BYTES = 256_000_000
MEMORY_MAX_BYTES = 8_000_000_000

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


def connect(threads_max: int = THREADS_MAX, *, spill: bool = False) -> duckdb.DuckDBPyConnection:
    """DuckDB's defaults follow Slurm's variables, into hundreds of threads or no memory at all.

    With `spill`, what does not fit in memory goes to temporary files.
    """
    connection = duckdb.connect(
        config={
            "threads": min(len(os.sched_getaffinity(0)), threads_max),
            "async_threads": 0,
            "pin_threads": "off",
            "memory_limit": f"{memory_limit_bytes()}B",
            "temp_directory": f"{_spill_folder()}/{os.urandom(8).hex()}" if spill else "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    # Under `python -c`, at a prompt and in a notebook, DuckDB would draw a bar on the caller's stdout.
    return connection.execute("set enable_progress_bar = false")


@cache
def memory_limit_bytes() -> int:
    """Half of what the process may have. Python needs some, and DuckDB does not count all of its own."""
    allowed = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *memory_limits()]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            allowed.append(limit // 2)  # These also count what is reserved and never used.
    return min(max(min(allowed) // 2, MEMORY_MIN_BYTES), MEMORY_MAX_BYTES)


@cache
def _spill_folder() -> str:
    """Only its owner can enter it, unlike a folder that DuckDB makes. It is removed as the process exits."""
    folder, owner = tempfile.mkdtemp(prefix="walkaway-spill-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # And not a fork of it.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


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
