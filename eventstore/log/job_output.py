"""Where jobs' output is kept, and how to read it while it grows or after its writer was killed.

By default each channel of an attempt has a file of its own, made on its first byte. Packed, a runner appends
all output to `output.pack` and then a fixed-size entry for each piece to `output.index`. An entry is written
only after the bytes that it names, so whatever the index shows can be read.
"""

import contextlib
import os
import re
import struct
from collections.abc import Sequence

from walkaway.eventstore.format.layout import Channel, Layout
from walkaway.eventstore.log.archive import open_file

FOLDER_MODE = 0o755
FILE_MODE = 0o644

# The key is a format mark, the channel, the job and the attempt. The place is an offset and a length.
_KEY = struct.Struct("<3scQI")
_PLACE = struct.Struct("<QQ")
_ENTRY_BYTES = _KEY.size + _PLACE.size
_INDEX_READ_BYTES = _ENTRY_BYTES * 32768

_PLAIN_NAME = re.compile(r"[^/\x00-\x1f\x7f\ud800-\udfff]+")
_DIGEST_SUFFIX = re.compile(r"~[0-9a-f]{24}\Z")
_NAME_BYTES_MAX = 255


def job_dir(layout: Layout, name: str) -> str:
    """A path under job-outputs/ that no job of another name shares."""
    if (
        _PLAIN_NAME.fullmatch(name)
        and name not in (".", "..")
        and len(name.encode()) <= _NAME_BYTES_MAX
        and not _DIGEST_SUFFIX.search(name)
    ):
        return f"{layout.job_outputs}/{name}"
    import hashlib

    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:24]
    readable = re.sub(r"[^\w-]+", "_", name)[:50]
    return f"{layout.job_outputs}/{readable}~{digest}"


def make_log_folder(path: str) -> None:
    """Unlike os.makedirs, this keeps other users from writing to the parents too, whatever the umask."""
    try:
        os.mkdir(path, FOLDER_MODE)
    except FileExistsError:
        pass
    except FileNotFoundError:
        _make_visible(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, FOLDER_MODE)


def _make_visible(folder: str) -> None:
    """Another node may have made it just after our miss was cached. A listing clears that miss."""
    make_log_folder(folder)
    if not os.path.isdir(folder):
        os.listdir(os.path.dirname(folder))


def open_log(path: str, flags: int = os.O_APPEND) -> int:
    """Open a log for writing, making it and its folder if need be. It is never truncated."""
    flags |= os.O_WRONLY | os.O_CREAT
    try:
        return os.open(path, flags, FILE_MODE)
    except FileNotFoundError:
        _make_visible(os.path.dirname(path))
        return os.open(path, flags, FILE_MODE)


def pack_path(layout: Layout, runner: str) -> str:
    return f"{layout.runner_logs(runner)}/output.pack"


def index_path(layout: Layout, runner: str) -> str:
    return f"{layout.runner_logs(runner)}/output.index"


def index_entry(job: int, attempt: int, channel: Channel, offset: int, length: int) -> bytes:
    return _key(job, attempt, channel) + _PLACE.pack(offset, length)


def read_log(
    layout: Layout,
    runner: str,
    folder: int,
    job: int,
    attempt: int,
    channel: Channel,
    offset: int = 0,
    limit: int | None = None,
) -> bytes:
    """Up to `limit` bytes of an attempt's output, from `offset`. Empty if there are none yet."""
    path, pieces = _locate(layout, runner, folder, job, attempt, channel)
    return _read_pieces(path, pieces, offset, limit)


class PackReader:
    """Reads the packed output of many ended attempts, with one pass over each runner's index."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._pieces: dict[str, dict[bytes, list[tuple[int, int]]]] = {}

    def read(
        self, runner: str, folder: int, job: int, attempt: int, channel: Channel, offset: int, limit: int
    ) -> bytes:
        if runner not in self._pieces:
            self._pieces[runner] = {}
            with contextlib.suppress(FileNotFoundError), open_file(index_path(self._layout, runner)) as file:
                while len(entry := file.read(_ENTRY_BYTES)) == _ENTRY_BYTES:
                    place = _PLACE.unpack_from(entry, _KEY.size)
                    self._pieces[runner].setdefault(entry[: _KEY.size], []).append(place)
        pieces = self._pieces[runner].get(_key(job, attempt, channel))
        if pieces is None:
            return read_log(self._layout, runner, folder, job, attempt, channel, offset, limit)
        return _read_pieces(pack_path(self._layout, runner), pieces, offset, limit)


def log_tail(
    layout: Layout, runner: str, folder: int, job: int, attempt: int, channel: Channel, size: int = 2000
) -> str:
    """The last `size` bytes, as text."""
    return _tail(*_locate(layout, runner, folder, job, attempt, channel), size)


def log_tails(
    layout: Layout, runner: str, logs: Sequence[tuple[int, int, int, Channel]], size: int = 2000
) -> list[str]:
    """The ends of many of a runner's logs, each given as (folder, job, attempt, channel), in one pass."""
    try:
        with open_file(index_path(layout, runner)) as file:
            index = file.read()
    except (FileNotFoundError, NotADirectoryError):
        return [log_tail(layout, runner, *log, size) for log in logs]
    pieces: dict[bytes, list[tuple[int, int]]] = {_key(*log[1:]): [] for log in logs}
    for at in range(0, len(index) - _ENTRY_BYTES + 1, _ENTRY_BYTES):
        if (found := pieces.get(index[at : at + _KEY.size])) is not None:
            found.append(_PLACE.unpack_from(index, at + _KEY.size))
    return [_tail(pack_path(layout, runner), pieces[_key(*log[1:])], size) for log in logs]


def file_tail(path: str, size: int = 2000, start: int = 0) -> str:
    """The end of a hook's log, leaving out what lies before `start`."""
    try:
        return _tail(path, [(start, max(_size(path) - start, 0))], size)
    except OSError:
        return ""


def _key(job: int, attempt: int, channel: Channel) -> bytes:
    return _KEY.pack(b"wa1", channel[0].encode(), job, attempt)


def _locate(
    layout: Layout, runner: str, folder: int, job: int, attempt: int, channel: Channel
) -> tuple[str, list[tuple[int, int]]]:
    """The file, and the offset and length of each piece of the output in it."""
    path = layout.job_log(runner, folder, job, attempt, channel)
    try:
        return path, [(0, _size(path))]
    except (FileNotFoundError, NotADirectoryError):
        pieces = _packed_pieces(index_path(layout, runner), _key(job, attempt, channel))
        return pack_path(layout, runner), pieces


def _size(path: str) -> int:
    """It opens the file, because a network filesystem may answer a bare stat with a cached size."""
    with open_file(path, buffering=0) as file:
        return file.seek(0, os.SEEK_END)


def _packed_pieces(index: str, key: bytes) -> list[tuple[int, int]]:
    pieces: list[tuple[int, int]] = []
    try:
        with open_file(index) as file:
            while block := file.read(_INDEX_READ_BYTES):
                at = block.find(key)
                while at >= 0:
                    if at % _ENTRY_BYTES == 0 and at + _ENTRY_BYTES <= len(block):
                        pieces.append(_PLACE.unpack_from(block, at + _KEY.size))
                    at = block.find(key, at + 1)
                if len(block) < _INDEX_READ_BYTES:
                    break  # It may end in half an entry, which would misalign a further read.
    except (FileNotFoundError, NotADirectoryError):
        pass
    return pieces


def _read_pieces(path: str, pieces: list[tuple[int, int]], offset: int, limit: int | None) -> bytes:
    wanted = sum(length for _, length in pieces) - offset
    if limit is not None:
        wanted = min(wanted, limit)
    if wanted <= 0:
        return b""
    parts = []
    with open_file(path) as file:
        for start, length in pieces:
            if offset >= length:
                offset -= length
                continue
            file.seek(start + offset)
            size = min(length - offset, wanted)
            parts.append(file.read(size))
            wanted -= size
            offset = 0
            if not wanted or len(parts[-1]) < size:
                break
    return b"".join(parts)


def _tail(path: str, pieces: list[tuple[int, int]], size: int) -> str:
    offset = max(sum(length for _, length in pieces) - size, 0)
    data = _read_pieces(path, pieces, offset, size)
    if offset:
        data = data.lstrip(bytes(range(0x80, 0xC0)))  # The cut may fall inside a character.
    return data.decode(errors="replace")
