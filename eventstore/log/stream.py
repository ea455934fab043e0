"""A numbered sequence of immutable commits. All safety rests on `append`, a put-if-absent by link()."""

import contextlib
import errno
from collections.abc import Sequence
from typing import Any

from walkaway.common.errors import DamageError
from walkaway.eventstore.format.commit import (
    TOMBSTONE,
    Commit,
    Header,
    decode_commit,
    encode_commit,
    missing_file,
)
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.format.events import Event
from walkaway.eventstore.format.layout import COMMITS_PER_FOLDER
from walkaway.eventstore.log.store import Store

MISSES_PER_LISTING = 3
_SUFFIX = ".jsonl"
_MARK = "reached-"


class Stream:
    """A cursor: `position` is the last commit that it has read or written."""

    def __init__(self, store: Store, name: str, position: int = 0, last_id: str | None = None) -> None:
        self.store = store
        self.name = name
        self.position = position
        self.last_id = last_id if position else ""
        self._root = store.layout.stream(name)
        self._misses = 0
        self._caches_misses = False

    def path(self, number: int) -> str:
        return f"{self._folder(number)}/{number:09d}{_SUFFIX}"

    def read(self, number: int) -> Commit:
        """Read a commit that must exist, without moving."""
        path = self.path(number)
        return decode_commit(self.name, number, self.store.read(path), path)

    def take(self) -> Commit:
        """Move on to the next commit, which must exist."""
        return self._advance(self.read(self.position + 1))

    def skip(self) -> None:
        self.position += 1
        self.last_id = None

    def poll(self, *, sure: bool = False) -> Commit | None:
        """Move on to the next commit if one is seen. Unless `sure`, a cached miss may hide it for a while."""
        number = self.position + 1
        if not (self._caches_misses or sure):
            with contextlib.suppress(FileNotFoundError):
                data = self.store.disk.read(self.path(number))
                return self._advance(decode_commit(self.name, number, data, self.path(number)))
            self._misses += 1
            if self._misses < MISSES_PER_LISTING:
                return None
        probed, self._misses = self._misses > 0, 0
        if self._last_listed(number) < number:
            return None
        # Once a listing has shown what a probe missed, stop probing: each probe would plant a cached miss.
        self._caches_misses |= probed and not sure
        return self.take()

    def drain(self, *, sure: bool = False) -> list[Commit]:
        """Every new commit that is seen. After an error it returns what it has, and the next call raises."""
        commits: list[Commit] = []
        try:
            while commit := self.poll() or (sure and self.poll(sure=True)):
                commits.append(commit)
        except (OSError, PackedAwayError):
            if not commits:
                raise
        return commits

    def find_head(self) -> int:
        """The highest number known to have been written."""
        names = self.store.disk.list(self._root)
        if not names:
            self.store.refresh_folder_cache(self._root)
            names = self.store.disk.list(self._root)
        head = max(_marks(names), default=0)
        for folder in sorted((int(name) for name in names if name.isdecimal()), reverse=True):
            if numbers := self._numbers_in(self._folder(folder * COMMITS_PER_FOLDER)):
                return max(head, *numbers)
        return head

    def list_numbers(self) -> list[int]:
        """Every number that has a file, be it a commit or a tombstone."""
        folders = (name for name in self.store.disk.list(self._root) if name.isdecimal())
        return sorted(number for name in folders for number in self._numbers_in(f"{self._root}/{name}"))

    def draft(self, events: Sequence[Event], writer: str, time: float, **fields: Any) -> Commit:
        assert self.last_id is not None
        header = Header(self.store.clock.token(), self.last_id, writer, time, len(events), **fields)
        return Commit(self.name, self.position + 1, header, encode_commit(self.name, header, events))

    def append(self, draft: Commit) -> Commit:
        """Offer a draft for the next number, and return the commit that has it: the draft, or a rival's.

        After an OSError the outcome is unknown, and the only safe step is to offer the same draft again.
        """
        store, number = self.store, draft.number
        assert number == self.position + 1
        opens_folder = number == 1 or number % COMMITS_PER_FOLDER == 0
        temporary = store.write_temporary(self._folder(number), draft.data, make_folders=opens_folder)
        try:
            store.disk.link(temporary, self.path(number))
        except OSError as error:
            # A link can succeed and report failure, so only the slot can say who won.
            if self._last_listed(number) < number and error.errno != errno.EEXIST:
                raise
            winner = self.take()
            return draft if winner.header.id == draft.header.id else winner
        finally:
            store.discard(temporary)
        return self._advance(draft)

    def check_head_unchanged(self) -> None:
        """Check that the stream on disk is still the one that was read, before adding to it."""
        if self.position and self.read(self.position).header.id != self.last_id:
            raise DamageError(f"{self.path(self.position)} was replaced while the workflow ran.")

    def make_durable(self) -> None:
        """Make the commits so far durable, ahead of an action that cannot be undone.

        Lustre shows a link before it is on disk, and an fsync of a new file in the same folder covers it.
        The mark then lets a reader tell when the newest commits have been lost.
        """
        disk = self.store.disk
        position = self.position  # The loop may move on meanwhile.
        self.store.discard(self.store.write_temporary(self._folder(position), b"", make_folders=False))
        marks = _marks(disk.list(self._root))
        with contextlib.suppress(FileExistsError):
            disk.write_new(f"{self._root}/{_MARK}{position}", b"")
        for number in marks:
            if number < position:
                self.store.discard(f"{self._root}/{_MARK}{number}")

    def replace_with_tombstones(self, first: int, last: int) -> None:
        """Free the inodes of packed commits. The names stay, or a stalled writer could win one again."""
        disk = self.store.disk
        for start in range(first - first % COMMITS_PER_FOLDER, last + 1, COMMITS_PER_FOLDER):
            folder = self._folder(start)
            tombstone = f"{folder}/tombstone"
            self.store.put(tombstone, TOMBSTONE)
            for number in range(max(start, first), min(start + COMMITS_PER_FOLDER - 1, last) + 1):
                temporary = f"{folder}/.{self.store.clock.token()}.tmp"
                try:
                    disk.link(tombstone, temporary)
                except FileNotFoundError:
                    self.store.refresh_folder_cache(tombstone)
                    disk.link(tombstone, temporary)
                disk.rename(temporary, self.path(number))
            # Renaming a link over another link to the same file leaves both, as does a killed packer.
            for name in disk.list(folder):
                if name.endswith(".tmp") and self._is_tombstone(f"{folder}/{name}"):
                    self.store.discard(f"{folder}/{name}")

    def _is_tombstone(self, path: str) -> bool:
        try:
            return self.store.disk.read(path) == TOMBSTONE
        except OSError:
            return False

    def _advance(self, commit: Commit) -> Commit:
        if commit.header.id == self.last_id:
            raise DamageError(
                f"{self.path(commit.number)} is a copy of the commit before it, as `walkaway archive FILE "
                "--delete` leaves when it is interrupted. If you ran that, FILE is whole: run it again."
            )
        if self.last_id is not None and commit.header.previous != self.last_id:
            raise DamageError(
                f"{self.path(commit.number)} does not follow the commit before it: "
                "one of the two comes from another history."
            )
        self.position, self.last_id, self._misses = commit.number, commit.header.id, 0
        return commit

    def _last_listed(self, number: int) -> int:
        """The highest number in the folder where `number` belongs."""
        folder = self._folder(number)
        if number == 1:
            self.store.refresh_folder_cache(folder)
        elif number % COMMITS_PER_FOLDER == 0:
            self.store.disk.list(self._root)
        numbers = self._numbers_in(folder)
        if not numbers and number > 1 and number % COMMITS_PER_FOLDER:
            # The commit before must be here, so the folder is either hidden for now, or damaged.
            self.store.once_visible(self.path(number - 1), self.store.disk.read)
            numbers = self._numbers_in(folder)
            if not numbers:
                raise missing_file(self.path(number - 1))
        return max(numbers, default=0)

    def _numbers_in(self, folder: str) -> list[int]:
        stems = (name.removesuffix(_SUFFIX) for name in self.store.disk.list(folder))
        return [int(stem) for stem in stems if stem.isdecimal()]

    def _folder(self, number: int) -> str:
        return f"{self._root}/{number // COMMITS_PER_FOLDER:06d}"


def _marks(names: list[str]) -> list[int]:
    stems = (name.removeprefix(_MARK) for name in names if name.startswith(_MARK))
    return [int(stem) for stem in stems if stem.isdecimal()]
