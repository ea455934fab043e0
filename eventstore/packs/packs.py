"""Packs hold old commits, all of them, as Parquet. A snapshot beside them saves folding them again."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from inspect import get_annotations
from types import UnionType
from typing import Protocol, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from walkaway.common import progress
from walkaway.common.errors import DAMAGE_ADVICE, DamageError
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.commit import Commit, decode_commit
from walkaway.eventstore.format.events import Packed, PackFile
from walkaway.eventstore.log.store import Store

# A snapshot is only a cache, and one of another version is folded again. A change to the fields of State
# changes the version by itself. Raise this number when the fold changes and the fields do not.
FOLD_VERSION = 2


class Entry(Struct, frozen=True):
    """A commit at its place in history."""

    line: int  # Of its header, counting every line of history from 0.
    position: int | None  # The control commit that made it history. None: past the last cut.
    commit: Commit


class PackCodec(Protocol):
    def encode(self, entries: Sequence[Entry]) -> bytes: ...

    def decode(self, data: bytes) -> Iterator[tuple[str, int, bytes]]:
        """Each commit's stream, number and file content, in the order of history. May raise DamageError."""


def default_codec() -> PackCodec:
    from walkaway.eventstore.packs.parquet import ParquetCodec

    return ParquetCodec()


@cache
def snapshot_version() -> bytes:
    return b"%d-%08x\n" % (FOLD_VERSION, zlib.crc32(_describe(State, set()).encode()))


def _describe(kind: object, seen: set[type]) -> str:
    """A type with the names, types and defaults of all its fields. msgspec's own schema takes far longer."""
    if not (isinstance(kind, type) and issubclass(kind, Struct)):
        if arguments := get_args(kind):
            origin = get_origin(kind)
            name = "or" if origin in (Union, UnionType) else repr(origin)
            return f"{name}[{','.join(_describe(each, seen) for each in arguments)}]"
        return kind.__name__ if isinstance(kind, type) else repr(kind)
    if kind in seen:
        return kind.__name__
    seen.add(kind)
    types = {name: each for base in kind.__mro__ for name, each in get_annotations(base).items()}
    fields = [_describe(types[name], seen) for name in kind.__struct_fields__]
    defaults = [each for each in kind.__struct_defaults__ if isinstance(each, int | float | str)]
    return f"{kind.__name__}{kind.__struct_encode_fields__}{fields}{defaults}"


def encode_snapshot(state: State) -> bytes:
    return snapshot_version() + msgspec.msgpack.encode(msgspec.structs.replace(state, index_changes=None))


def write_pack(
    store: Store, codec: PackCodec, stem: str, entries: Sequence[Entry], snapshot: bytes
) -> tuple[PackFile, PackFile]:
    def write(name: str, data: bytes) -> PackFile:
        store.put(f"{store.layout.packs}/{name}", data)
        return PackFile(name, zlib.crc32(data))

    pack = write(f"{stem}.parquet", codec.encode(entries))
    return pack, write(f"{stem}.snapshot", zlib.compress(snapshot, 1))


def read_pack_file(store: Store, file: PackFile) -> bytes:
    path = f"{store.layout.packs}/{file.name}"
    data = store.read(path)
    if zlib.crc32(data) != file.checksum:
        raise DamageError(f"{path} is damaged: it is cut short or altered. {DAMAGE_ADVICE}")
    return data


def read_snapshot(store: Store, packed: Packed) -> State | None:
    with contextlib.suppress(DamageError):
        if state := decode_snapshot(read_pack_file(store, packed.snapshot)):
            return state
    with contextlib.suppress(OSError):
        return decode_snapshot(store.disk.read(_spare_snapshot_path(store, packed)))
    return None


def write_spare_snapshot(store: Store, packed: Packed, state: State) -> None:
    """It stands in for a snapshot that is lost, or that another release wrote."""
    for name in store.disk.list(store.layout.query_cache):
        if name.endswith(".snapshot"):
            store.discard(f"{store.layout.query_cache}/{name}")
    store.put(_spare_snapshot_path(store, packed), zlib.compress(encode_snapshot(state), 1))


def _spare_snapshot_path(store: Store, packed: Packed) -> str:
    return f"{store.layout.query_cache}/{packed.through}-{packed.packs[-1].checksum:08x}.snapshot"


def decode_snapshot(compressed: bytes) -> State | None:
    with contextlib.suppress(zlib.error, msgspec.DecodeError):
        data = zlib.decompress(compressed)
        if data.startswith(snapshot_version()):
            return msgspec.msgpack.decode(memoryview(data)[len(snapshot_version()) :], type=State)
    return None


def packed_commits(store: Store, codec: PackCodec, packs: Sequence[PackFile]) -> Iterator[Commit]:
    for file in progress.track("Reading the events", packs):
        for stream, number, data in codec.decode(read_pack_file(store, file)):
            yield decode_commit(stream, number, data, f"commit {number} of {stream} in pack {file.name}")
