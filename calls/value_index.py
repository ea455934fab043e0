"""Finds the stored value of each job's last attempt, and reads its bytes. Nothing here unpickles."""

import contextlib
import zlib
from functools import lru_cache, partial
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import msgspec

from walkaway.common.errors import DamageError
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import runner_decoder
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.archive import open_file
from walkaway.eventstore.log.store import Store

if TYPE_CHECKING:
    import duckdb

JOBS_PER_QUERY = 16384
OPEN_FILES_MAX = 64


class Ending(NamedTuple):
    runner: str
    event: ev.Ended


class ValueIndex:
    """Over a History that was loaded with `keep`. Each commit is decoded once, however often it is asked."""

    def __init__(self, history: History) -> None:
        self.history = history
        self._definitions = Definitions(history.state, history.store.read_job_file)
        self._state = history.state
        self._packed = history.packed
        self._recent: dict[int, Ending] = {}
        self._commits_read = 0
        self._packed_block = lru_cache(4)(self._query_block)
        self._connection: duckdb.DuckDBPyConnection | None = None

    @property
    def definitions(self) -> Definitions:
        self._follow_history()
        return self._definitions

    def is_call(self, job: int) -> bool:
        ref = self.definitions.locate(job)
        return (
            not ref.swept and self._definitions.catalog.chunk(ref).context(job - ref.first).calls is not None
        )

    def ending(self, job: int) -> Ending | None:
        """How the job's last attempt ended. None if it has not started, still runs, or was lost."""
        self._follow_history()
        attempt, found = self._state.starts(job), self._recent.get(job)
        if found is None and attempt and self._packed is not None:
            found = self._packed_block(job // JOBS_PER_QUERY).get(job)
        return found if found is not None and found.event.attempt == attempt else None

    def _follow_history(self) -> None:
        history = self.history
        if history.state is not self._state or history.packed is not self._packed:
            if history.state is not self._state:
                self._definitions = Definitions(history.state, history.store.read_job_file)
            self._state, self._packed, self._recent, self._commits_read = history.state, history.packed, {}, 0
            self._packed_block.cache_clear()
        while self._commits_read < len(history.unpacked):
            commit = history.unpacked[self._commits_read]
            self._commits_read += 1
            if commit.stream != CONTROL:
                for event in runner_decoder.decode_lines(commit.body):
                    if type(event) is ev.Ended:
                        self._recent[event.job] = Ending(commit.stream, event)

    def _query_block(self, block: int) -> dict[int, Ending]:
        from walkaway.eventstore.packs import duck

        assert self._packed is not None
        self._connection = self._connection or duck.connect(threads_max=1)
        folder = duck.plain_path(self.history.store.layout.packs)
        paths = [f"{folder}/{file.name}" for file in self._packed.packs]
        self.history.check_packs()
        first = block * JOBS_PER_QUERY
        rows = self._connection.execute(
            f"select stream, data from read_parquet([{', '.join(map(duck.sql_text, paths))}], "
            "hive_partitioning = false) "
            f"where type = 'Ended' and job >= {first:d} and job < {first + JOBS_PER_QUERY:d} order by line"
        ).fetchall()
        decode = msgspec.json.Decoder(ev.Ended).decode
        endings = (Ending(runner, decode(data)) for runner, data in rows)
        return {each.event.job: each for each in endings}


class ValueFiles:
    """The runners' files of values. It keeps some of them open until it is closed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[str, BinaryIO] = {}
        self._missing: set[str] = set()

    def read(self, runner: str, place: ev.StoredValue) -> bytes:
        # On NFS, a file that is open already may not show what was added to it since.
        if runner in self._open and (data := self._read_open(runner, place)) is not None:
            return data
        path = self._store.layout.runner_values(runner)
        self._store.with_retries(lambda: self._open_anew(runner, path))
        if (data := self._read_open(runner, place)) is None:
            raise DamageError(
                f"{path} is damaged: the value at byte {place.offset:,} is cut short or altered. "
                "Restore the file from a backup, or run the call again with `walkaway resubmit`."
            )
        return data

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _open_anew(self, runner: str, path: str) -> None:
        if runner in self._open or len(self._open) >= OPEN_FILES_MAX:
            self._open.pop(runner if runner in self._open else next(iter(self._open))).close()
        open_values = partial(open_file, buffering=0)
        with contextlib.suppress(FileNotFoundError):
            self._open[runner] = open_values(path)
            return
        if runner not in self._missing:  # Its other values need not wait for it as well.
            with contextlib.suppress(DamageError):
                self._open[runner] = self._store.once_visible(path, open_values)
                return
            self._missing.add(runner)
        raise DamageError(
            f"{path} is missing. Restore it from a backup, or run its calls again with `walkaway resubmit`."
        )

    def _read_open(self, runner: str, place: ev.StoredValue) -> bytes | None:
        file, data = self._open[runner], b""
        file.seek(place.offset)
        while len(data) < place.size_bytes:  # One read gives at most 2 GiB.
            more = file.read(place.size_bytes - len(data))
            if not more:
                return None
            data += more
        return data if zlib.crc32(data) == place.checksum else None
