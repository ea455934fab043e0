"""Writes a folder as a tar file with listings, and checks that a tar program finds the same in it."""

import gzip
import os
import re
import stat
import tarfile
from typing import BinaryIO

from walkaway.common.errors import DamageError, WalkawayError
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.archive_file import BLOCK_BYTES, Archive, ArchiveWriter, Entry, Listing

_TEMPORARY = re.compile(r"\.[0-9a-f]{16}\.tmp")


def saved_environments(root: str) -> list[str]:
    """With the private copies that a command leaves if it is killed while it saves one."""
    paths = [f"{root}/{name}" for name in os.listdir(root) if _TEMPORARY.fullmatch(name)]
    return [Layout(root).environment, *(path for path in paths if not os.lstat(path).st_mode & 0o077)]


class FolderWriter:
    """`tarfile` makes the headers. It is not left to write the rest, because it remembers every member."""

    def __init__(self, root: str, file: BinaryIO) -> None:
        self.files = 0
        self.special_files: list[str] = []  # Sockets, pipes and devices, which are left out.
        self._root = root
        self._writer = ArchiveWriter(file)
        self._environments = saved_environments(root)
        self._hard_links: dict[tuple[int, ...], tuple[str, Entry]] = {}

    def write(self) -> None:
        top = self._add_folder(self._root, os.path.basename(self._root), os.stat(self._root))
        self._writer.write(bytes(2 * tarfile.BLOCKSIZE))
        self._writer.write(bytes(-self._writer.position % tarfile.RECORDSIZE))
        self._writer.finish(top)

    def _add_folder(self, folder: str, folder_name: str, folder_found: os.stat_result) -> Entry:
        self._add_header(folder_name, folder_found, tarfile.DIRTYPE)
        listing: Listing = {}
        for child in sorted(os.listdir(folder)):
            path, name = f"{folder}/{child}", f"{folder_name}/{child}"
            if path in self._environments:
                continue
            found = os.lstat(path)
            if stat.S_ISDIR(found.st_mode):
                entry = self._add_folder(path, name, found)
            elif stat.S_ISREG(found.st_mode):
                entry = self._add_file(path, name, found)
            elif stat.S_ISLNK(found.st_mode):
                target = os.readlink(path)
                self._add_header(name, found, tarfile.SYMTYPE, target)
                entry = Entry("symlink", target=os.fsencode(target))
            else:
                self.special_files.append(path)
                continue
            listing[os.fsencode(child)] = entry
        return self._writer.add_listing(listing)

    def _add_file(self, path: str, name: str, found: os.stat_result) -> Entry:
        self.files += 1
        inode = (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns)
        if found.st_nlink > 1 and inode in self._hard_links:
            first_name, entry = self._hard_links[inode]
            self._add_header(name, found, tarfile.LNKTYPE, first_name)
            return entry
        with open(path, "rb", buffering=0) as file:
            found = os.fstat(file.fileno())  # Until the open, a network filesystem may give an old size.
            self._add_header(name, found, tarfile.REGTYPE)
            entry, left = Entry("file", self._writer.position, found.st_size), found.st_size
            while left and (data := file.read(min(left, BLOCK_BYTES))):
                self._writer.write(data)
                left -= len(data)
            if left or file.read(1):
                raise WalkawayError(
                    f"{path} changed while it was read, so no archive was written. "
                    "Stop the program that writes it, and try again."
                )
        self._writer.write(bytes(-entry.size % tarfile.BLOCKSIZE))
        if found.st_nlink > 1:
            self._hard_links[inode] = name, entry
        return entry

    def _add_header(self, name: str, found: os.stat_result, kind: bytes, target: str = "") -> None:
        header = tarfile.TarInfo(name)
        header.type, header.linkname, header.mode = kind, target, stat.S_IMODE(found.st_mode)
        header.uid, header.gid, header.mtime = found.st_uid, found.st_gid, int(found.st_mtime)
        if kind == tarfile.REGTYPE:
            header.size = found.st_size
            if found.st_mtime_ns > 0:
                # A job is stale if the time of one of its inputs differs by even a nanosecond.
                header.pax_headers = {"mtime": "{}.{:09d}".format(*divmod(found.st_mtime_ns, 10**9))}
        self._writer.write(header.tobuf(tarfile.PAX_FORMAT))


def check_as_tar(archive: Archive) -> None:
    """Read the file from its start, as tar would, and compare each member with the listings."""
    listed = archive.walk(archive.top)
    with gzip.open(archive.path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        top = tar.next()
        assert top is not None
        for name, entry in listed:
            member = tar.next()
            tar.members.clear()  # type: ignore[attr-defined]
            if member is None or member.name != f"{top.name}/{name}" or not _agrees(member, entry):
                raise DamageError(f"{archive.path} does not hold {name} as it was written.")


def _agrees(member: tarfile.TarInfo, entry: Entry) -> bool:
    if member.isreg():
        return entry == Entry("file", member.offset_data, member.size)
    return (member.type, entry.kind) in (
        (tarfile.LNKTYPE, "file"),
        (tarfile.DIRTYPE, "folder"),
        (tarfile.SYMTYPE, "symlink"),
    )
