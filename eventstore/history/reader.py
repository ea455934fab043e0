"""Reads the streams in the one order of history, and keeps their fold."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec

from walkaway.common.errors import DamageError
from walkaway.eventstore.fold.control import first_state, fold_control_commit
from walkaway.eventstore.fold.runner import fold_runner_commit
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.commit import Commit, Note, control_decoder, missing_file, runner_decoder
from walkaway.eventstore.format.errors import IllegalEventError, PackedAwayError
from walkaway.eventstore.format.events import Packed
from walkaway.eventstore.format.layout import COMMITS_PER_RUNNER_PAGE, CONTROL
from walkaway.eventstore.format.versions import require_features
from walkaway.eventstore.log.head import RELOADS_MAX, read_head
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream
from walkaway.eventstore.packs.packs import Entry, PackCodec, default_codec, packed_commits, read_snapshot


class Tail:
    """A runner's stream, with the commits that were read from it and are not history yet."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.commits: deque[Commit] = deque()


class History:
    """`state` is the fold of history up to control commit `state.position`.

    With `stop` it folds from the very start, and ends before the first control commit for which that is true,
    or, with `stop_after_cut`, between that commit's cut and its own events.
    With `keep`, `unpacked` lists every commit that it folded after `packed`.
    """

    state: State
    control: Stream
    note: Note

    def __init__(
        self,
        store: Store,
        *,
        keep: bool = False,
        stop: Callable[[State, Commit], bool] | None = None,
        stop_after_cut: bool = False,
        codec: Callable[[], PackCodec] = default_codec,
    ) -> None:
        self.store = store
        self.codec = codec
        self._keep = keep
        self._stop = stop
        self._stop_after_cut = stop_after_cut
        self.packed: Packed | None = None
        self.unpacked: list[Commit] = []
        self.tails: dict[str, Tail] = {}
        self._load()

    def catch_up(self, *, sure: bool = False) -> None:
        try:
            while commit := self.store.with_retries(lambda: self.control.poll(sure=sure)):
                self.fold_control(commit)
        except PackedAwayError:
            self._load()
        except DamageError:
            if not self._was_packed_meanwhile():
                raise
            self._load()

    def check_packs(self) -> None:
        """The snapshot is enough to run a workflow, but whoever reads its past needs every pack."""
        folder = self.store.layout.packs
        if self.packed is not None:
            self.store.with_retries(lambda: self.store.refresh_folder_cache(folder))
            names = set(self.store.with_retries(lambda: self.store.disk.list(folder)))
            for file in self.packed.packs:
                if file.name not in names:
                    self.store.read(f"{folder}/{file.name}")

    def _was_packed_meanwhile(self) -> bool:
        """Then what we lack may be in the new pack, with its tombstone purged."""
        note = read_head(self.store).header.note
        return note is not None and note.base > self.state.position

    def fold_control(self, commit: Commit) -> None:
        """Fold the commit to which `control` has just moved, with its cut."""
        if commit.header.note is not None:
            require_features(commit.header.note.requires, self.store.features)
        self._fold_cut(self._read_cut(commit), commit)
        self._fold_own_events(commit)

    def _read_cut(self, commit: Commit) -> list[Commit]:
        cut = commit.header.cut
        behind = [name for name in cut if self.tail(name).stream.position < cut[name]]

        def read_cut(name: str) -> None:
            tail = self.tails[name]
            while tail.stream.position < cut[name]:
                tail.commits.append(tail.stream.take())

        self.store.clock.parallel(read_cut, behind)
        covered = []
        for name, number in cut.items():
            commits = self.tails[name].commits
            while commits and commits[0].number <= number:
                covered.append(commits.popleft())
        return covered

    def tail(self, runner: str) -> Tail:
        if runner not in self.tails:
            known = self.state.runners.get(runner)
            cursor = (known.last_commit, known.last_id) if known else (0, None)
            self.tails[runner] = Tail(Stream(self.store, runner, *cursor))
        return self.tails[runner]

    def discover(self, *, everywhere: bool) -> None:
        """Look for new runners: on the newest pages, or on all."""
        disk, root = self.store.disk, self.store.layout.runners
        page = self.state.position // COMMITS_PER_RUNNER_PAGE
        if everywhere:
            disk.list(self.store.layout.events)
        first = self.state.first_page if everywhere else page - 1
        pages = [name for name in disk.list(root) if name.isdecimal() and int(name) >= first]
        for name in sorted(pages):
            for runner in sorted(disk.list(f"{root}/{name}")):
                if runner not in self.state.released_runners and runner.startswith(f"{name}-"):
                    self.tail(runner)
        for runner in self.state.runners:
            self.tail(runner)

    def read_tails(self, *, sure: bool = False) -> None:
        """Read, without folding, what the open runners have written past the last cut."""

        def read(tail: Tail) -> None:
            tail.commits += tail.stream.drain(sure=sure)

        for name in [name for name in self.tails if self.state.is_over(name)]:
            del self.tails[name]
        sealed = {runner.id for runner in self.state.runners.values() if runner.sealed}
        self.store.clock.parallel(read, [tail for name, tail in self.tails.items() if name not in sealed])

    def is_behind_runners(self) -> bool:
        """Whether some runner has read a control commit that we have not."""
        newest = (tail.commits[-1] for tail in self.tails.values() if tail.commits)
        return any(commit.header.position > self.state.position for commit in newest)

    def fold_tails(self) -> dict[str, int]:
        """Fold the commits that were read past the last cut, and return the cut that covers them."""
        cut = {}
        for name, tail in self.tails.items():
            # A runner may have read further than we have, and speak of jobs that we have not seen assigned.
            while tail.commits and tail.commits[0].header.position <= self.state.position:
                commit = tail.commits.popleft()
                self._fold_runner(commit)
                cut[name] = commit.number
        return cut

    def include_tails(self) -> None:
        """Fold everything that is on disk. After this `state` is for showing only: do not catch up again."""

        def read() -> None:
            self.discover(everywhere=True)
            self.read_tails(sure=True)

        for _ in range(RELOADS_MAX):
            try:
                self.store.with_retries(read)
                break
            except PackedAwayError:
                self._load()
        self.catch_up(sure=True)
        if self.is_behind_runners():
            raise missing_file(self.control.path(self.state.position + 1))
        for name, tail in self.tails.items():
            if not self.state.is_over(name) and tail.stream.find_head() > tail.stream.position:
                self._rule_out_gap(tail.stream)
        self.fold_tails()

    def record(self, commit: Commit) -> None:
        """Note a control commit that is about to be closed in the fold."""
        if self._keep:
            self.unpacked.append(commit)
        self.note = commit.header.note or self.note

    def forget_packed(self, packed: Packed) -> None:
        """Whoever wrote a newer pack, what it holds must not go into the next one too."""
        if self.packed is None or packed.through > self.packed.through:
            numbers = [commit.number if commit.stream == CONTROL else 0 for commit in self.unpacked]
            del self.unpacked[: numbers.index(packed.through) + 1 if packed.through in numbers else 0]
            self.packed = packed

    def entries(self) -> list[Entry]:
        """`unpacked`, each with its place in history."""
        entries, line, position = [], self.state.lines, None
        for commit in reversed(self.unpacked):
            line -= commit.header.count + 1
            position = commit.number if commit.stream == CONTROL else position
            entries.append(Entry(line, position, commit))
        return entries[::-1]

    def _rule_out_gap(self, stream: Stream) -> None:
        try:
            stream.read(stream.position + 1)
        except PackedAwayError:
            return

    def _load(self) -> None:
        base = -1
        for _ in range(RELOADS_MAX):
            head = read_head(self.store)
            self.note = head.header.note or Note()
            require_features(self.note.requires, self.store.features)
            retried, base = base == self.note.base, self.note.base
            try:
                self._load_from(base, head.number)
                return
            except PackedAwayError as error:
                if retried:
                    raise DamageError(f"{error} was packed, but no commit names its pack.") from None
        raise DamageError(f"{self.store.layout.events} is packed faster than it can be read. Try again.")

    def _load_from(self, base: int, head: int) -> None:
        self.tails, self.unpacked, self.packed = {}, [], None
        self.control = Stream(self.store, CONTROL)
        if base:
            commit = self.control.read(base)
            with self._as_damage(commit):
                events = control_decoder.decode_lines(commit.body)
            self.packed = next(event for event in events if isinstance(event, Packed))
            snapshot = None if self._stop else read_snapshot(self.store, self.packed)
            if snapshot is not None:
                self.state = snapshot
            elif not self._fold_packed(packed_commits(self.store, self.codec(), self.packed.packs)):
                return
            self.unpacked = []
            self.control = Stream(self.store, CONTROL, self.state.position, self.state.last_id)
        while self.control.position < head:
            commit = self.control.take()
            if not self._fold_unless_stopped(self._read_cut(commit), commit):
                return

    def _fold_packed(self, commits: Iterable[Commit]) -> bool:
        covered: list[Commit] = []
        for commit in commits:
            if commit.stream != CONTROL:
                covered.append(commit)
            elif self._fold_unless_stopped(covered, commit):
                covered, self.unpacked = [], []
            else:
                return False
        return True

    def _fold_unless_stopped(self, covered: list[Commit], commit: Commit) -> bool:
        stopped = commit.number > 1 and self._stop is not None and self._stop(self.state, commit)
        if not stopped or self._stop_after_cut:
            self._fold_cut(covered, commit)
        if not stopped:
            self._fold_own_events(commit)
        return not stopped

    def _fold_cut(self, covered: list[Commit], commit: Commit) -> None:
        if commit.header.epoch:
            self.state.time = commit.header.time
        for runner_commit in covered:
            self._fold_runner(runner_commit)

    def _fold_own_events(self, commit: Commit) -> None:
        with self._as_damage(commit):
            events = control_decoder.decode_lines(commit.body)
            if commit.number == 1:
                self.state = first_state(commit, events)
                self.unpacked = [commit] if self._keep else []
            else:
                self.record(commit)
                fold_control_commit(self.state, commit, events)
        require_features(self.state.features, self.store.features)
        if self.state.packed is not None:
            self.forget_packed(self.state.packed)

    def _fold_runner(self, commit: Commit) -> None:
        if self._keep:
            self.unpacked.append(commit)
        with self._as_damage(commit):
            fold_runner_commit(self.state, commit, runner_decoder.decode_lines(commit.body))

    @contextmanager
    def _as_damage(self, commit: Commit) -> Iterator[None]:
        try:
            yield
        except (msgspec.DecodeError, IllegalEventError) as error:
            path = Stream(self.store, commit.stream).path(commit.number)
            hint = " If a newer walkaway wrote it, upgrade." if isinstance(error, msgspec.DecodeError) else ""
            raise DamageError(f"{path} cannot be folded: {error}.{hint}") from None
