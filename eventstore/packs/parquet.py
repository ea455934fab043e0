"""A pack's format: Parquet, with a row for each line of each commit, so that nothing is lost in packing."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from walkaway.eventstore.packs.duck import LOG_FROM_TEXT, connect, log_text, sql_text

if TYPE_CHECKING:  # A process of 1.0 loads this module too, and cannot load today's fold.
    from walkaway.eventstore.packs.packs import Entry

# Rows are sorted by type and groups are small, so a query for rare events skips the bulk.
_WRITE = """
copy (select * from ({log}) order by type in ('Started', 'Ended') nulls first, type, line)
to {path} (format parquet, compression zstd, compression_level 1, row_group_size 8192)
"""
_READ = """
select stream, seq, string_agg(data, chr(10) order by line) || chr(10)
from read_parquet({path}, hive_partitioning = false) group by stream, seq order by min(line)
"""


class ParquetCodec:
    def encode(self, entries: Sequence["Entry"]) -> bytes:
        with tempfile.TemporaryDirectory() as folder, connect(threads_max=1) as connection:
            path = Path(folder, "pack.parquet")
            connection.execute(
                _WRITE.format(log=LOG_FROM_TEXT, path=sql_text(str(path))), [log_text(entries)]
            )
            return path.read_bytes()

    def decode(self, data: bytes) -> Iterator[tuple[str, int, bytes]]:
        with tempfile.TemporaryDirectory() as folder, connect() as connection:
            path = Path(folder, "pack.parquet")
            path.write_bytes(data)
            rows = connection.execute(_READ.format(path=sql_text(str(path)))).fetchall()
        return ((stream, number, text.encode()) for stream, number, text in rows)
