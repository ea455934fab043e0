"""Commit files, parsed with plain json."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

CONTROL = "control"

Event = dict[str, Any]


@dataclass(frozen=True)
class Violation:
    promise: str  # "P1" to "P8", "order" or "capacity". The simulator adds "crash" and "runaway".
    detail: str

    def __str__(self) -> str:
        return f"{self.promise}: {self.detail}"


@dataclass(slots=True)
class Commit:
    stream: str
    number: int
    header: dict[str, Any]
    events: list[Event]


def parse_commit(stream: str, number: int, data: bytes) -> Commit:
    """Raises ValueError for a damaged one."""
    header, *events = json.loads(b"[%s]" % data.rstrip(b"\n").replace(b"\n", b","))
    # The checksum covers all that follows its own field.
    covered = data.partition(b'"checksum":"')[2][len(b'00000000",') :]
    if header.get("checksum") != f"{zlib.crc32(covered):08x}":
        raise ValueError("its checksum is wrong")
    if header["count"] != len(events):
        raise ValueError(f"it should hold {header['count']} events")
    return Commit(stream, number, header, events)


def is_tombstone(data: bytes) -> bool:
    return len(data) < 64 and b'"tombstone":true' in data


def ids(ranges: Iterable[Iterable[int]]) -> list[int]:
    return [job for start, stop in ranges for job in range(start, stop)]
