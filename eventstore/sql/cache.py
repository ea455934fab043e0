"""The query cache: the rows of `jobs` and `attempts` as Parquet, so that a query need not fold them again.

No event names these files. A file's name says which block it holds, in which state, and has its checksum.
A file that is outdated, damaged or missing is passed over, and that block is folded from the events.
"""

import contextlib
import re
import zlib
from typing import NamedTuple

from walkaway.eventstore.fold.blocks import idle_revisions, jobs_of_block
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.packs.packs import FOLD_VERSION

# The views that are stored, each with the view that makes its rows, and their order.
STORED_VIEWS = {"jobs": ("jobs", "id"), "attempts": ("_stored_attempts", "job_id, attempt")}

_NAME = re.compile(r"(\d+)-(\d+)-([0-9a-f]{8})\.(\w+)\.([0-9a-f]{8})\.parquet", re.ASCII)


class CacheKey(NamedTuple):
    block: int
    revision: int
    fingerprint: str  # Of the block's job states, and of the SQL that makes its rows.
    view: str


class QueryCache:
    def __init__(self, store: Store, state: State, sql_source: str) -> None:
        self._store = store
        self._state = state
        self._version = zlib.crc32(sql_source.encode(), FOLD_VERSION)
        self._files: dict[str, tuple[CacheKey, int]] = {}
        with contextlib.suppress(OSError):
            for match in filter(None, map(_NAME.fullmatch, store.disk.list(store.layout.query_cache))):
                key = CacheKey(int(match[1]), int(match[2]), match[3], match[4])
                self._files[match[0]] = key, int(match[5], 16)

    def wanted(self, view: str) -> list[CacheKey]:
        """What can be stored of the workflow as it is now."""
        state, keys = self._state, []
        for block, revision in idle_revisions(state).items():
            start, stop = jobs_of_block(block)
            fingerprint = zlib.crc32(state.job_states[start:stop], self._version)
            fingerprint = zlib.crc32(state.attempt_counts[2 * start : 2 * stop], fingerprint)
            keys.append(CacheKey(block, revision, f"{fingerprint:08x}", view))
        return keys

    def usable(self, view: str) -> dict[int, str]:
        """By block, the name of a file that is current and whole."""
        wanted = set(self.wanted(view)) if self._files else set()
        current = [name for name, (key, _) in sorted(self._files.items()) if key in wanted]
        return {self._files[name][0].block: name for name in current if self._is_whole(name)}

    def put(self, key: CacheKey, data: bytes) -> None:
        """Store one block of a view, in place of its earlier files."""
        store, checksum = self._store, zlib.crc32(data)
        for name, (old, _) in list(self._files.items()):
            if (old.block, old.view) == (key.block, key.view) and old.revision <= key.revision:
                store.discard(f"{store.layout.query_cache}/{name}")
                del self._files[name]
        name = f"{key.block:05d}-{key.revision}-{key.fingerprint}.{key.view}.{checksum:08x}.parquet"
        store.put(f"{store.layout.query_cache}/{name}", data)
        self._files[name] = key, checksum

    def _is_whole(self, name: str) -> bool:
        try:
            data = self._store.disk.read(f"{self._store.layout.query_cache}/{name}")
        except OSError:
            return False
        return zlib.crc32(data) == self._files[name][1]
