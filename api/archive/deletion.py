"""Deletes a folder that has been archived, except for whatever the archive does not hold."""

import contextlib
import os
import stat

from walkaway.api.archive.tar import saved_environments
from walkaway.common.errors import WalkawayError
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.log.archive_file import BLOCK_BYTES, Archive, Entry
from walkaway.eventstore.log.store import Store, open_store
from walkaway.eventstore.log.stream import Stream


def ends_like(store: Store, archived: Store, position: int) -> bool:
    """Whether the folder's last control commit is the archive's, or the copy of it that a deletion leaves."""
    control = Stream(store, CONTROL)
    head = store.with_retries(control.find_head)
    last = archived.read(Stream(archived, CONTROL).path(position))
    return head in (position, position + 1) and store.read(control.path(head)) == last


def delete_archived(store: Store, archive: Archive, position: int) -> list[str]:
    """`position` is the archive's last control commit. Returns the paths that were kept."""
    root = store.layout.root
    fence = _take_next_commit(store, archive, position)
    for path in saved_environments(root):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    # The events go last, because until then they keep `submit` from starting a workflow here.
    listing = archive.listing(archive.top)
    for name in sorted(listing, key=lambda name: name == b"events"):
        _delete(archive, f"{root}/{os.fsdecode(name)}", listing[name])
    os.unlink(fence)
    with contextlib.suppress(OSError):
        folder = fence
        while folder != root:
            folder = os.path.dirname(folder)
            os.rmdir(folder)
    return _paths_in(root)


def _take_next_commit(store: Store, archive: Archive, position: int) -> str:
    """Whoever reopens the workflow needs this number too, so either they fail or we do.

    It gets a copy of the last commit, which no reader accepts there. A hard link fits even in a full quota.
    """
    control = Stream(store, CONTROL)
    last, path = control.path(position), control.path(position + 1)
    data = open_store(archive.path).read(archive.path + last[len(store.layout.root) :])
    if os.path.dirname(last) == os.path.dirname(path):
        # An earlier deletion may have made the copy, and removed the commit.
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            store.with_retries(lambda: store.disk.link(last, path))
    else:
        store.put(path, data)
    if store.read(path) != data:
        raise WalkawayError(
            f"The workflow was reopened just after it was archived, so nothing was deleted. {archive.path} "
            "is whole, and holds the workflow as it was before."
        )
    return path


def _delete(archive: Archive, path: str, entry: Entry) -> None:
    with contextlib.suppress(OSError):  # What cannot be deleted is reported with the rest that was kept.
        mode = os.lstat(path).st_mode
        if entry.kind == "folder" and stat.S_ISDIR(mode):
            for name, child in archive.listing(entry).items():
                _delete(archive, f"{path}/{os.fsdecode(name)}", child)
            os.rmdir(path)
        elif entry.kind == "symlink" and stat.S_ISLNK(mode):
            if os.fsencode(os.readlink(path)) == entry.target:
                os.unlink(path)
        elif entry.kind == "file" and stat.S_ISREG(mode) and _has_same_content(archive, path, entry):
            os.unlink(path)


def _has_same_content(archive: Archive, path: str, entry: Entry) -> bool:
    archived = archive.open(entry)
    with open(path, "rb", buffering=0) as file:
        while data := file.read(BLOCK_BYTES):
            if data != archived.read(len(data)):
                return False
    return not archived.read(1)


def _paths_in(root: str) -> list[str]:
    """The files, and the folders in which none is found."""
    paths: list[str] = []
    unreadable: list[OSError] = []
    for folder, folders, files in os.walk(root, onerror=unreadable.append):
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        paths += [f"{folder}/{name}" for name in (*files, *links)]
        if not folders and not files:
            paths.append(folder)
    return sorted(paths + [error.filename for error in unreadable if os.path.lexists(error.filename)])
