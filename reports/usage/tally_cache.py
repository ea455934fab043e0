"""The tallies of the packs, as one file of the query cache. One that is outdated or damaged is passed over.

Its name has the number of packs that it covers, a fingerprint of those and of the code, and its checksum.
"""

import contextlib
import re
import zlib
from array import array
from pathlib import Path
from typing import NamedTuple

import msgspec

from walkaway.reports.usage.tallies import Tallies
from walkaway.reports.workflow_view import WorkflowView

_NAME = re.compile(r"(\d+)-([0-9a-f]{8})\.([0-9a-f]{8})\.tallies", re.ASCII)
_SOURCES = ("series.py", "tallies.py", "totals.py")


class StoredTallies(NamedTuple):
    path: str
    packs: int
    tallies: Tallies


def encode_tallies(tallies: Tallies) -> bytes:
    return msgspec.msgpack.encode(tallies, enc_hook=array.tobytes)


def read_tallies(view: WorkflowView) -> StoredTallies | None:
    for name in _names(view):
        path, packs = f"{view.layout.query_cache}/{name[0]}", int(name[1])
        if packs <= len(view.packs) and name[2] == _fingerprint(view, packs):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                data = view.store.disk.read(path)
                if zlib.crc32(data) == int(name[3], 16):
                    tallies = msgspec.msgpack.decode(
                        data, type=Tallies, dec_hook=lambda _, raw: array("d", raw)
                    )
                    return StoredTallies(path, packs, tallies)
    return None


def write_tallies(view: WorkflowView, tallies: Tallies) -> None:
    """Store those of all the packs, in place of earlier ones."""
    folder, packs, data = view.layout.query_cache, len(view.packs), encode_tallies(tallies)
    for name in _names(view):
        if int(name[1]) <= packs:
            view.store.discard(f"{folder}/{name[0]}")
    view.store.put(f"{folder}/{packs}-{_fingerprint(view, packs)}.{zlib.crc32(data):08x}.tallies", data)


def _names(view: WorkflowView) -> list[re.Match[str]]:
    with contextlib.suppress(OSError):
        return list(filter(None, map(_NAME.fullmatch, view.store.disk.list(view.layout.query_cache))))
    return []


def _fingerprint(view: WorkflowView, packs: int) -> str:
    code = b"".join(Path(__file__).with_name(name).read_bytes() for name in _SOURCES)
    return f"{zlib.crc32(code + msgspec.json.encode(view.packs[:packs])):08x}"
