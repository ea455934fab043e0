"""Reads every commit and snapshot that a damaged folder still has, and finds out which commits it lacks."""

import contextlib
import zlib
from collections.abc import Callable, Iterator

import msgspec

from walkaway.common.errors import DAMAGE_ADVICE, DamageError
from walkaway.common.ranges import to_ranges
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit, control_decoder, decode_commit, runner_decoder
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.versions import require_features
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream
from walkaway.eventstore.packs.packs import PackCodec, decode_snapshot

READS_MAX = 5


def describe_damage(path: str, error: DamageError | OSError) -> str:
    if isinstance(error, OSError):
        return f"{path} cannot be read: {error.strerror}."
    return str(error).removesuffix(DAMAGE_ADVICE).strip()


class Remains:
    """Without a codec it reads no packs, which is quick, and enough to find what is running."""

    def __init__(self, store: Store, codec: Callable[[], PackCodec] | None) -> None:
        self.store = store
        self.commits: dict[str, dict[int, Commit]] = {CONTROL: {}}
        self.decisions: dict[int, list[ev.ControlEvent]] = {}  # The events of each control commit.
        self.snapshot: State | None = None
        self.lost: dict[str, list[int]] = {}  # By stream: neither a file, a pack nor the snapshot has them.
        self._codec = codec
        self._heads: dict[str, int] = {}  # The highest number of each stream that anything speaks of.
        self._problems: dict[str, str] = {}  # By path.
        self._checksums: dict[str, int] = {}  # Of the packs that were read.
        self._snapshots_tried: set[str] = set()
        # The workflow may still be running, so a commit is lost only if a second look misses it too.
        for _ in range(READS_MAX):
            before = self.lost
            self._read_once()
            if not self.lost or self.lost == before:
                break
        self._note_forks()

    def events_of(self, commit: Commit) -> list[ev.RunnerEvent]:
        return runner_decoder.decode_lines(commit.body)

    def is_in_snapshot(self, stream: str, number: int) -> bool:
        if self.snapshot is None:
            return False
        if stream == CONTROL:
            return number <= self.snapshot.position
        return self.snapshot.is_over(stream) or number <= self.snapshot.read_of(stream)

    def damage(self) -> Iterator[str]:
        """A sentence for each file, or run of files, whose content is nowhere else."""
        yield from self._damaged_packs()
        for name, numbers in self.lost.items():
            path = Stream(self.store, name).path
            yield from (self._problems[path(n)] for n in numbers if path(n) in self._problems)
            for start, stop in to_ranges(n for n in numbers if path(n) not in self._problems):
                if stop - start == 1:
                    yield f"{path(start)} is missing, and no pack has it."
                else:
                    yield f"The {stop - start:,} commits from {path(start)} on are missing."

    def _damaged_packs(self) -> Iterator[str]:
        events = (event for number in sorted(self.decisions) for event in self.decisions[number])
        listings = [event for event in events if isinstance(event, ev.Packed)]
        for file in listings[-1].packs if listings else ():
            path = f"{self.store.layout.packs}/{file.name}"
            if file.name not in self._checksums:
                yield self._problems.get(path, f"{path} is missing.")
            elif self._checksums[file.name] != file.checksum:
                yield f"{path} is damaged: it is cut short or altered."

    def _read_once(self) -> None:
        layout = self.store.layout
        self._read_snapshot()
        for name in self._list(layout.packs):
            if self._codec is not None and name.endswith(".parquet") and name not in self._checksums:
                self._read_pack(self._codec(), name)
        self._read_stream(CONTROL)
        for page in self._list(layout.runners):
            for name in self._list(f"{layout.runners}/{page}"):
                if page.isdecimal() and name.startswith(f"{page}-"):
                    self._read_stream(name)
        lost = {name: self._lacking(name, head) for name, head in self._heads.items()}
        self.lost = {name: numbers for name, numbers in lost.items() if numbers}

    def _lacking(self, stream: str, head: int) -> list[int]:
        found = self.commits.get(stream, {})
        return [n for n in range(1, head + 1) if n not in found and not self.is_in_snapshot(stream, n)]

    def _list(self, folder: str) -> list[str]:
        self.store.with_retries(lambda: self.store.refresh_folder_cache(folder))
        return sorted(self.store.with_retries(lambda: self.store.disk.list(folder)))

    def _read_file(self, path: str) -> bytes | None:
        try:
            return self.store.read(path)
        except (DamageError, OSError) as error:
            self._problems[path] = describe_damage(path, error)
            return None

    def _read_snapshot(self) -> None:
        """Each is the fold of some part of history, even one that no commit came to name."""
        for folder in (self.store.layout.packs, self.store.layout.query_cache):
            for path in (f"{folder}/{name}" for name in self._list(folder) if name.endswith(".snapshot")):
                if path not in self._snapshots_tried:
                    self._snapshots_tried.add(path)
                    state = decode_snapshot(self._read_file(path) or b"")
                    if state is not None and not self.is_in_snapshot(CONTROL, state.position):
                        require_features(state.features, self.store.features)
                        self.snapshot = state

    def _read_pack(self, codec: PackCodec, name: str) -> None:
        """Each commit has a checksum of its own, so a damaged pack may still give some."""
        data = self._read_file(f"{self.store.layout.packs}/{name}")
        if data is None:
            return
        self._checksums[name] = zlib.crc32(data)
        with contextlib.suppress(DamageError):
            for stream, number, content in codec.decode(data):
                with contextlib.suppress(DamageError):
                    self._keep(decode_commit(stream, number, content, name))

    def _read_stream(self, name: str) -> None:
        stream, known = Stream(self.store, name), self.commits.setdefault(name, {})
        self._speak_of(name, self.store.with_retries(stream.find_head))

        def read(number: int) -> None:
            try:
                self._keep(stream.read(number))
            except (DamageError, OSError) as error:
                self._problems[stream.path(number)] = describe_damage(stream.path(number), error)
            except PackedAwayError:
                pass

        wanted = [number for number in self.store.with_retries(stream.list_numbers) if number not in known]
        if self._codec is None:
            wanted = [number for number in wanted if not self.is_in_snapshot(name, number)]
        self.store.clock.parallel(read, wanted)

    def _keep(self, commit: Commit) -> None:
        header = commit.header
        try:
            if commit.stream == CONTROL:
                require_features(header.note.requires if header.note else (), self.store.features)
                self.decisions[commit.number] = control_decoder.decode_lines(commit.body)
            else:
                self.events_of(commit)
        except msgspec.DecodeError as error:
            path = Stream(self.store, commit.stream).path(commit.number)
            raise DamageError(f"{path} holds an event that cannot be read: {error}.") from None
        self.commits.setdefault(commit.stream, {})[commit.number] = commit
        for name, number in ((commit.stream, commit.number), (CONTROL, header.position), *header.cut.items()):
            self._speak_of(name, number)

    def _speak_of(self, stream: str, number: int) -> None:
        self._heads[stream] = max(self._heads.get(stream, 0), number)

    def _note_forks(self) -> None:
        """A number whose file was lost may have been won again, so the commit that first had it is lost."""
        for name, commits in self.commits.items():
            for number, commit in commits.items():
                later = commits.get(number + 1)
                if later is not None and later.header.previous != commit.header.id:
                    path = Stream(self.store, name).path(number)
                    self._problems[path] = f"{path} was replaced by a commit from another history."
                    self.lost[name] = sorted([*self.lost.get(name, ()), number])
