"""Fills the query cache from the events, and compares it with them. It works on one block at a time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from walkaway.common import progress
from walkaway.eventstore.fold.blocks import jobs_of_block
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.packs.duck import sql_text
from walkaway.eventstore.packs.packs import read_snapshot, write_spare_snapshot
from walkaway.eventstore.sql.cache import STORED_VIEWS
from walkaway.eventstore.sql.views import Tables


def fill_cache(history: History) -> int:
    """Write the files that are missing, outdated or damaged, and return how many there were."""
    tables, written = Tables(history, many_blocks=True), _replace_snapshot(history)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "block.parquet")
        for view, (source, order) in STORED_VIEWS.items():
            usable = tables.cache.usable(view)
            for key in progress.track(f"Storing {view}", tables.cache.wanted(view)):
                if key.block not in usable:
                    rows = tables.folded(source, (jobs_of_block(key.block),))
                    tables.execute(
                        f"copy (from {rows} order by {order}) to {sql_text(str(path))} "
                        "(format parquet, compression zstd, compression_level 1)"
                    )
                    tables.cache.put(key, path.read_bytes())
                    written += 1
    return written


def _replace_snapshot(history: History) -> int:
    store, packed = history.store, history.packed
    if packed is None or read_snapshot(store, packed) is not None:
        return 0
    state = History(store, stop=lambda state, commit: commit.number > packed.through).state
    write_spare_snapshot(store, packed, state)
    return 1


def cache_differences(history: History) -> Iterator[str]:
    """The files that queries use, but whose rows are not those that the events give."""
    tables = Tables(history, many_blocks=True)
    for view, (source, _) in STORED_VIEWS.items():
        for block, name in progress.track(f"Checking {view}", list(tables.cache.usable(view).items())):
            digest = "select count(*), sum(hash(row(*columns(*)))) from "
            folded = tables.execute(digest + tables.folded(source, (jobs_of_block(block),))).fetchall()
            if tables.execute(digest + tables.cache_files([name])).fetchall() != folded:
                yield f"{history.store.layout.query_cache}/{name} differs from the events, so delete it"
