"""A pack's format: Parquet, with a row for each line of each commit, so that nothing is lost in packing."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from walkaway.common.errors import DamageError
from walkaway.eventstore.packs.duck import LOG_FROM_TEXT, connect, log_text, sql_text

if TYPE_CHECKING:  # A process of 1.0 loads this module too, and cannot load today's fold.
    from walkaway.eventstore.packs.packs import Entry

LINES_PER_PART = 20_000  # DuckDB needs over a kilobyte for each line that it parses at once.

# Rows are sorted by type and groups are small, so a query for rare events skips the bulk.
_SECTIONS = ("type is null or type not in ('Started', 'Ended')", "type = 'Ended'", "type = 'Started'")
_READ = """
select stream, seq, string_agg(data, chr(10) order by line) || chr(10)
from read_parquet({path}, hive_partitioning = false) group by stream, seq order by min(line)
"""


class ParquetCodec:
    def encode(self, entries: Sequence["Entry"]) -> bytes:
        """It goes through files a part at a time, so that a large pack needs little memory."""
        with tempfile.TemporaryDirectory() as folder, connect(threads_max=1) as connection:
            numbers = count()

            def write(rows: str, compression: str = "snappy") -> Path:
                path = Path(folder, f"{next(numbers)}.parquet")
                options = f"format parquet, row_group_size 8192, compression {compression}"
                connection.execute(f"copy ({rows}) to {sql_text(str(path))} ({options})")
                return path

            parts = []
            for _, some in groupby(entries, lambda entry: entry.line // LINES_PER_PART):
                connection.execute(f"create or replace table part as {LOG_FROM_TEXT}", [log_text(list(some))])
                parts.append([write(f"from part where {section}") for section in _SECTIONS])
            rare, ended, started = zip(*parts, strict=True)
            sorted_rare = write(f"{_rows(rare)} order by type nulls first, line")
            return write(_rows([sorted_rare, *ended, *started]), "zstd, compression_level 1").read_bytes()

    def decode(self, data: bytes) -> Iterator[tuple[str, int, bytes]]:
        with tempfile.TemporaryDirectory() as folder, connect() as connection:
            path = Path(folder, "pack.parquet")
            path.write_bytes(data)
            try:
                rows = connection.execute(_READ.format(path=sql_text(str(path)))).fetchall()
            except (duckdb.OutOfMemoryException, duckdb.InterruptException):
                raise
            except (duckdb.Error, UnicodeDecodeError) as error:
                raise DamageError(f"A pack cannot be read: {error}") from None
        return ((stream, number, text.encode()) for stream, number, text in rows)


def _rows(paths: Sequence[Path]) -> str:
    names = ", ".join(sql_text(str(path)) for path in paths)
    return f"from read_parquet([{names}], hive_partitioning = false)"
