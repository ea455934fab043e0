"""The format of an archive: a gzipped tar file, in which any one file can be found and read by itself.

docs/protocol.md describes the layout. To other tools it is an ordinary .tar.gz.
"""

import gzip
import io
import os
import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO, Literal

import msgspec

from walkaway.common.errors import DamageError, InputError
from walkaway.eventstore.format.errors import TooOldError

VERSION = 1
BLOCK_BYTES = 256 * 1024
BLOCKS_CACHED = 64
LISTINGS_CACHED = 256

_GZIP_START = b"\x1f\x8b\x08"
_MARK = b"walkaway archive"
_BLOCK = struct.Struct("<QQI")  # A gzip member's offset, size and CRC-32.
# The mark, the version, the table of blocks as in _BLOCK, the start of the listings, and the top listing.
_FOOTER = struct.Struct("<16sIQQIQQQ")
_FOOTER_START = _GZIP_START + bytes(6) + struct.pack("<BBHH", 0xFF, 1, _FOOTER.size, _FOOTER.size ^ 0xFFFF)
_FOOTER_BYTES = len(_FOOTER_START) + _FOOTER.size + 8


class Entry(msgspec.Struct, frozen=True, array_like=True):
    """The offset and size are those of a file's content, or of a folder's listing among the listings."""

    kind: Literal["file", "folder", "symlink"]
    offset: int = 0
    size: int = 0
    target: bytes = b""


Listing = dict[bytes, Entry]
_decode_listing = msgspec.msgpack.Decoder(Listing).decode


def _footer(fields: bytes) -> bytes:
    """A gzip member without compression, so that its size is known."""
    return _FOOTER_START + fields + struct.pack("<II", zlib.crc32(fields), len(fields))


class ArchiveWriter:
    """Takes the bytes of a tar file, and the listing of each folder in it."""

    def __init__(self, file: BinaryIO) -> None:
        self.position = 0
        self._file = file
        self._pending = bytearray()
        self._table = bytearray()
        self._listings = bytearray()

    def write(self, data: bytes | bytearray) -> None:
        self.position += len(data)
        self._pending += data
        while len(self._pending) >= BLOCK_BYTES:
            self._write_block()

    def add_listing(self, listing: Listing) -> Entry:
        data = msgspec.msgpack.encode(listing)
        self._listings += data
        return Entry("folder", len(self._listings) - len(data), len(data))

    def finish(self, top: Entry) -> None:
        listings_start = self.position
        self.write(self._listings)
        if self._pending:
            self._write_block()
        table = self._write_member(self._table)
        self._file.write(_footer(_FOOTER.pack(_MARK, VERSION, *table, listings_start, top.offset, top.size)))

    def _write_block(self) -> None:
        self._table += _BLOCK.pack(*self._write_member(self._pending[:BLOCK_BYTES]))
        del self._pending[:BLOCK_BYTES]

    def _write_member(self, data: bytearray) -> tuple[int, int, int]:
        member, offset = gzip.compress(data, compresslevel=3, mtime=0), self._file.tell()
        self._file.write(member)
        return offset, len(member), zlib.crc32(member)


class Archive:
    """Whatever it reads is checked. It keeps no file open, and threads may share it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._block = lru_cache(BLOCKS_CACHED)(self._read_block)
        self.listing = lru_cache(LISTINGS_CACHED)(self._read_listing)
        _, version, *table, self._listings_start, top_offset, top_size = _FOOTER.unpack(self._read_footer())
        if version > VERSION:
            raise TooOldError(f"{path} was written by a newer walkaway. Upgrade, or unpack it with tar.")
        self._table = self._read_member(*table)
        self.top = Entry("folder", top_offset, top_size)

    def find(self, path: str) -> Entry | None:
        """`path` is the archive's own, followed by the path inside the folder that it holds."""
        entry: Entry | None = self.top
        for name in os.fsencode(path[len(self.path) :]).split(b"/"):
            if name and entry is not None:
                entry = self.listing(entry).get(name) if entry.kind == "folder" else None
        return entry

    def open(self, entry: Entry) -> "_Content":
        return _Content(self, entry)

    def read(self, offset: int, size: int) -> bytes:
        """Bytes of the tar file."""
        parts, end = [], offset + size
        while offset < end:
            number, start = divmod(offset, BLOCK_BYTES)
            part = self._block(number)[start : start + end - offset]
            if not part:
                raise self._damage()
            parts.append(part)
            offset += len(part)
        return b"".join(parts)

    def walk(self, folder: Entry, prefix: str = "") -> Iterator[tuple[str, Entry]]:
        """Everything below a folder, each subfolder before what it holds."""
        for name, entry in self.listing(folder).items():
            path = prefix + os.fsdecode(name)
            yield path, entry
            if entry.kind == "folder":
                yield from self.walk(entry, f"{path}/")

    def check(self) -> None:
        """Raises DamageError if any byte of the file differs from what was written."""
        for number in range(len(self._table) // _BLOCK.size):
            self._read_block(number)

    def _read_listing(self, folder: Entry) -> Listing:
        try:
            listing = _decode_listing(self.read(self._listings_start + folder.offset, folder.size))
        except msgspec.DecodeError:
            raise self._damage() from None
        # Some of the files get unpacked, so no name may lead out of its folder.
        if b".." in listing or b"" in listing or b"/" in b"".join(listing):
            raise self._damage()
        return listing

    def _read_block(self, number: int) -> bytes:
        if number >= len(self._table) // _BLOCK.size:
            raise self._damage()
        return self._read_member(*_BLOCK.unpack_from(self._table, number * _BLOCK.size))

    def _read_member(self, offset: int, size: int, checksum: int) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(offset)
            member = file.read(size)
        if zlib.crc32(member) != checksum:
            raise self._damage()
        return gzip.decompress(member)

    def _read_footer(self) -> bytes:
        with open(self.path, "rb") as file:
            start = file.read(len(_GZIP_START))
            file.seek(max(file.seek(0, os.SEEK_END) - _FOOTER_BYTES, 0))
            footer = file.read()
        fields = footer[len(_FOOTER_START) :][: _FOOTER.size]
        if fields.startswith(_MARK) and footer == _footer(fields):
            return fields
        if start != _GZIP_START:
            raise InputError(
                f"{self.path} holds no workflow: it is neither a folder nor a whole archive that "
                "`walkaway archive` wrote. Name one of those with -o."
            )
        raise DamageError(
            f"{self.path} is cut short or altered, or `walkaway archive` did not write it. "
            "Copy it again, or see what `tar -xf` can still unpack."
        )

    def _damage(self) -> DamageError:
        return DamageError(
            f"{self.path} is damaged: it is altered, by its checksums. Copy it again, or restore a backup."
        )


class _Content(io.RawIOBase):
    def __init__(self, archive: Archive, entry: Entry) -> None:
        self._archive = archive
        self._entry = entry
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._entry.size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._entry.size - self._position, 0)
        data = self._archive.read(self._entry.offset + self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data
