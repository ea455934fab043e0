"""The steps of `archive`: refuse what is unfinished or damaged, write, sync, check, and only then publish."""

import contextlib
import errno
import os
import time
from typing import NamedTuple

from walkaway.api.archive.deletion import delete_archived, ends_like
from walkaway.api.archive.tar import FolderWriter, check_as_tar
from walkaway.api.sender import refuse_if_not_ours
from walkaway.api.waiting import let_processes_exit
from walkaway.common.errors import DamageError, InputError, WalkawayError
from walkaway.eventstore.format.relocation import is_within
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.archive import ArchiveDisk
from walkaway.eventstore.log.archive_file import Archive
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.store import Store, open_store
from walkaway.reports.liveness import has_live_holder, workflow_status
from walkaway.reports.summary import output_flag
from walkaway.reports.verify import verify

RELEASE_TIMEOUT_S = 30.0
RELEASE_POLL_S = 0.1


class Archived(NamedTuple):
    files: int | None  # None if an earlier command wrote the archive.
    size_bytes: int
    special_files: list[str]
    kept: list[str]  # What a deletion has left in the folder.


def archive_workflow(output: str, file: str, *, delete: bool = False) -> Archived:
    store = open_store(os.path.realpath(output))
    if isinstance(store.disk, ArchiveDisk):
        raise InputError(f"{output} is an archive already. Name a workflow's folder with -o.")
    path = _checked_path(store, file, may_exist=delete)
    if delete:
        refuse_if_not_ours(store)
    if delete and os.path.isfile(path):
        position, files, special_files = _check_earlier(store, file, path), None, []
    else:
        position = _final_position(store)
        writer = _create(store, file, path, position)
        files, special_files = writer.files, writer.special_files
    _sync(os.path.dirname(path))

    kept = []
    if delete:
        try:
            kept = delete_archived(store, Archive(path), position)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"{file} is whole. Run the same command again to delete the rest of {output}.")
            raise
    return Archived(files, os.stat(path).st_size, special_files, kept)


def _create(store: Store, file: str, path: str, position: int) -> FolderWriter:
    _refuse_linked_records(store)
    _refuse_damage(store, "The workflow is damaged, so no archive was written")

    partial = f"{path}.{os.urandom(4).hex()}.partial"
    try:
        try:
            writer = _write(store.layout.root, partial)
        finally:
            # A reopened workflow also explains a file that has vanished or grown.
            _refuse_if_reopened(store, position)
        _check(partial, position)
        _refuse_if_reopened(store, position)
        _publish(partial, path)
    except OSError as error:
        if error.filename in (None, partial):
            error.filename = file
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)
    return writer


def _check_earlier(store: Store, file: str, path: str) -> int:
    """Refuses any file but a whole archive of this very folder. Returns its last control commit."""
    archived = open_store(path)
    try:
        position = read_head(archived).number
    except InputError:
        position = 0
    if not position or not ends_like(store, archived, position):
        raise InputError(
            f"{file} exists, and is not an archive of {store.layout.root} as it is now. "
            "Nothing was deleted. Choose a new file."
        )
    _sync(path)
    _refuse_damage(archived, f"{file} failed its check, so nothing was deleted")
    check_as_tar(Archive(path))
    return position


def _checked_path(store: Store, file: str, *, may_exist: bool) -> str:
    if not (may_exist and os.path.isfile(file)) and (os.path.lexists(file) or not os.path.basename(file)):
        raise InputError(f"{file} exists or names a folder. Choose a new file, such as study.tar.gz.")
    path = os.path.realpath(file)
    if is_within(path, store.layout.root):
        raise InputError(f"{file} is inside the folder that is to be archived. Choose a place outside it.")
    if not os.path.isdir(os.path.dirname(path)):
        raise InputError(f"There is no folder {os.path.dirname(path)}. Make it, or choose another place.")
    return path


def _final_position(store: Store) -> int:
    """The last control commit. A submitter still writes one or two after the workflow has finished."""
    history, deadline_s = History(store), time.monotonic() + RELEASE_TIMEOUT_S
    while True:
        history.catch_up(sure=True)
        state = history.state
        if not state.finished or state.requests:
            raise InputError(
                f"The workflow is {workflow_status(history)}, and only a finished one can be archived. "
                f"Let it finish, or end it with `walkaway cancel{output_flag(store.layout.root)}`."
            )
        if not has_live_holder(state) or time.monotonic() > deadline_s:
            let_processes_exit(state)
            return state.position
        time.sleep(RELEASE_POLL_S)


def _refuse_linked_records(store: Store) -> None:
    layout = store.layout
    for folder in (layout.events, layout.jobs, layout.logs, layout.values, layout.scripts, layout.slurm):
        if os.path.islink(folder):
            raise InputError(
                f"{folder} is a symbolic link, so the archive would lack what it points to. "
                "Put the real folder in its place, and try again."
            )


def _refuse_damage(store: Store, problem: str) -> None:
    for check in verify(store):
        if not check.passed:
            raise DamageError(f"{problem}: {check.detail}")


def _refuse_if_reopened(store: Store, position: int) -> None:
    if read_head(store).number != position:
        raise WalkawayError(
            "The workflow was reopened or changed while it was being archived, so no archive was written "
            "and nothing was deleted. Try again when it has finished."
        )


def _write(root: str, path: str) -> FolderWriter:
    # Only its owner can read it, because it holds files such as scripts/ that only their owner could read.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        writer = FolderWriter(root, file)
        writer.write()
        file.flush()
        os.fsync(file.fileno())
        # The check should read what the disk holds, and not what this machine remembers of it.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return writer


def _check(path: str, position: int) -> None:
    store = open_store(path)
    _refuse_damage(store, "The new file failed its check, so no archive was written")
    if read_head(store).number != position:
        raise DamageError("The new file lacks the last events, so no archive was written. Try again.")
    check_as_tar(Archive(path))


def _publish(partial: str, path: str) -> None:
    """Unlike a rename, a link cannot replace a file that someone has made meanwhile."""
    try:
        os.link(partial, path)
    except OSError:
        if not os.path.lexists(path):
            os.rename(partial, path)  # Storage for archives often has no hard links.
        elif not os.path.samefile(partial, path):  # On NFS, a link can succeed and report failure.
            raise InputError(
                f"{path} appeared while the archive was being written, and was left alone. "
                "Choose another name."
            ) from None


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some filesystems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)
