"""The commit file: a header line, then one line for each event."""

import re
import zlib
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, get_args

import msgspec
from msgspec import Struct

from walkaway.common.errors import DAMAGE_ADVICE, DamageError
from walkaway.eventstore.format.errors import IllegalEventError, PackedAwayError, TooOldError
from walkaway.eventstore.format.events import ControlEvent, Created, Event, Relocated, RunnerEvent
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.versions import FORMAT_WRITTEN, FORMATS_READ

E = TypeVar("E")

TOMBSTONE = b'{"format":1,"tombstone":true}\n'  # The same in every format.

_START = re.compile(rb'\{"format":(\d{1,9}),(?:"checksum":"([0-9a-f]{8})",)?')


class Note(Struct, frozen=True, omit_defaults=True):
    """What a runner needs to know of the whole workflow. Every control commit repeats it."""

    hold_s: float = 0.0  # How long the lease lasts without a renewal. 0: it is free.
    fleet: int = 0  # About how many runners will contend for it.
    progress: int = 0  # The count of results.
    closed: bool = False  # No runner is wanted.
    base: int = 0  # The commit that holds the latest Packed.
    unsettled: bool = False  # The work is not yet safe to walk away from, for want of a standby perhaps.
    avoided: tuple[str, ...] = ()  # Hosts that a standby's successor leaves out.
    requires: tuple[str, ...] = ()  # The features that a process must have to take part.
    relocations: tuple[Relocated, ...] = ()  # Each time that the project was moved or copied.
    node_settings: str = ""  # The file of the last NodesReconfigured.
    packing_error: str = ""  # Why the holder's last try at packing failed.


class Header(Struct, frozen=True, omit_defaults=True):
    id: str
    previous: str  # The id of the commit before it.
    writer: str
    time: float
    count: int
    # In the control stream:
    note: Note | None = None
    epoch: int = 0  # Of the lease holder that wrote it. 0: a user's request.
    cut: dict[str, int] = {}
    in_force: Created | None = None  # Now and then, the id and the settings, lest a purge take the only copy.
    # In a runner's stream:
    position: int = 0  # The last control commit that the runner had read.
    left_s: float | None = None  # Until it drains.


class Commit(Struct, frozen=True):
    stream: str
    number: int
    header: Header
    data: bytes  # The whole file.

    @property
    def body(self) -> bytes:
        return self.data[self.data.index(b"\n") + 1 :]


class _Envelope(Struct):
    type: str
    optional: bool = False


class EventDecoder(Generic[E]):
    """Decodes the events of one kind of stream. It skips an unknown type that its writer marked optional."""

    def __init__(self, union: Any) -> None:
        self._decoder: msgspec.json.Decoder[E] = msgspec.json.Decoder(union)
        self._types = {kind.__struct_config__.tag for kind in get_args(union)}

    def decode_lines(self, lines: bytes) -> list[E]:
        try:
            return self._decoder.decode_lines(lines)
        except msgspec.ValidationError:
            return [self._decoder.decode(line) for line in lines.splitlines() if not self._may_skip(line)]

    def _may_skip(self, line: bytes) -> bool:
        envelope = msgspec.json.decode(line, type=_Envelope)
        return envelope.optional and envelope.type not in self._types


_encoder = msgspec.json.Encoder()
_header_decoder = msgspec.json.Decoder(Header)
control_decoder: EventDecoder[ControlEvent] = EventDecoder(ControlEvent)
runner_decoder: EventDecoder[RunnerEvent] = EventDecoder(RunnerEvent)


def encode_commit(stream: str, header: Header, events: Sequence[Event]) -> bytes:
    """Raises IllegalEventError for what could not be read back: once on disk, it would stop every reader."""
    try:
        head, body = _encoder.encode(header), _encoder.encode_lines(events)
        _header_decoder.decode(head)
        (control_decoder if stream == CONTROL else runner_decoder).decode_lines(body)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise IllegalEventError(f"a commit to {stream} could not be read back: {error}") from None
    checked = head[1:] + b"\n" + body
    return b'{"format":%d,"checksum":"%08x",%s' % (FORMAT_WRITTEN, zlib.crc32(checked), checked)


def decode_commit(stream: str, number: int, data: bytes, path: str) -> Commit:
    if data == TOMBSTONE:
        raise PackedAwayError(path)
    start = _START.match(data)
    if start is not None and int(start[1]) > max(FORMATS_READ):
        raise TooOldError(
            f"{path} has format {int(start[1])}, and this walkaway is too old: it reads up to format "
            f"{max(FORMATS_READ)}. Upgrade walkaway."
        )
    if start is None or int(start[1]) not in FORMATS_READ:
        raise DamageError(f"{path} is damaged: it {'has no header' if data else 'is empty'}. {DAMAGE_ADVICE}")
    if start[2] != b"%08x" % zlib.crc32(memoryview(data)[start.end() :]):
        raise DamageError(f"{path} is damaged: it is cut short or altered, by its checksum. {DAMAGE_ADVICE}")
    try:
        header = _header_decoder.decode(data[: data.index(b"\n")])
    except ValueError as error:
        raise DamageError(f"{path} is damaged: its header is wrong ({error}). {DAMAGE_ADVICE}") from None
    if data.count(b"\n") != header.count + 1:
        raise DamageError(f"{path} is damaged: it should hold {header.count} events. {DAMAGE_ADVICE}")
    return Commit(stream, number, header, data)


def missing_file(path: str) -> DamageError:
    return DamageError(f"{path} is missing, perhaps purged or deleted. {DAMAGE_ADVICE}")
