"""The checksum of a file under jobs/. It is the first key of the file's JSON object, which 1.0 ignores."""

import zlib

from walkaway.common.errors import DAMAGE_ADVICE, DamageError

_START = b'{"checksum":"'
_CHECKED_FROM = len(_START) + len(b'00000000",')


def add_checksum(name: str, data: bytes) -> bytes:
    return _START + _digits(name, memoryview(data)[1:]) + b'",' + data[1:]


def without_checksum(data: bytes) -> bytes:
    return b"{" + data[_CHECKED_FROM:] if data.startswith(_START) else data


def verify_checksum(name: str, data: bytes, path: str) -> None:
    """A file that 1.0 wrote has no checksum, and passes if it looks like a whole JSON object."""
    if b'"checksum":' not in data[:_CHECKED_FROM]:
        if data.startswith(b"{") and data.rstrip().endswith(b"}"):
            return
        raise DamageError(f"{path} is damaged: it is cut short or altered. {DAMAGE_ADVICE}")
    if not data.startswith(_START + _digits(name, memoryview(data)[_CHECKED_FROM:]) + b'",'):
        raise DamageError(f"{path} is damaged: it is cut short or altered, by its checksum. {DAMAGE_ADVICE}")


def _digits(name: str, rest: memoryview) -> bytes:
    """The name counts too, so that one file cannot pass for another."""
    return b"%08x" % zlib.crc32(rest, zlib.crc32(name.encode()))
