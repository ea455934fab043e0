"""Writes all the streams of a new workflow from one process. Each event is folded, and so checked, first."""

from collections.abc import Callable, Sequence

from msgspec import structs

from walkaway.eventstore.fold.control import apply, close_commit
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit, Note
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.relocation import relocated_path
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream
from walkaway.eventstore.packs.packs import PackCodec
from walkaway.submitter.effects.packer import Packer, PackSizes
from walkaway.submitter.lease import note_of, settings_to_repeat

WRITER = "salvage"


class HistoryWriter:
    def __init__(self, store: Store, codec: Callable[[], PackCodec], like: State, holder: ev.Process) -> None:
        """The workflow gets the id, settings, features and relocations of `like`."""
        self.store = store
        self._create(like)
        self._history = History(store, keep=True, codec=codec)
        self.state = self._history.state
        self._packer = Packer(self._history, PackSizes())
        self._events: list[ev.ControlEvent] = []
        self._cut: dict[str, int] = {}
        self.state.time = store.clock.now()
        self.emit(ev.LeaseAcquired(1, holder, WRITER, features=store.features))
        self.commit()

    def _create(self, like: State) -> None:
        """Job files hold paths from before each relocation, so the new history has those too."""
        output = like.settings.output or ""
        moves = tuple(
            structs.replace(move, output=output, workflow=like.workflow) for move in like.relocations
        )
        undone = [structs.replace(move, old=move.new, new=move.old) for move in reversed(moves)]
        settings = structs.replace(like.settings, cwd=relocated_path(like.settings.cwd, undone))
        enabled = [ev.FeatureEnabled(like.features)] if like.features else []
        events = [ev.Created(like.workflow, settings), *enabled, *moves]
        control, note = Stream(self.store, CONTROL), Note(requires=like.features, relocations=moves)
        self._append(control, control.draft(events, WRITER, like.created_time, note=note))

    def emit(self, *events: ev.ControlEvent) -> None:
        for event in events:
            apply(self.state, event)
            self._events.append(event)

    def report(self, runner: str, events: Sequence[ev.RunnerEvent], time: float) -> None:
        """Write a runner's commit. The next control commit makes it history."""
        if self._events:
            self.commit()
        tail = self._history.tail(runner)
        draft = tail.stream.draft(
            events, runner, time or self.state.created_time, position=self.state.position
        )
        tail.commits.append(self._append(tail.stream, draft))
        self._cut |= self._history.fold_tails()

    def commit(self) -> None:
        self._commit()
        self._packer.step(may_start=True)
        while self._packer.busy:
            if (event := self._packer.collect()) is None:
                self.store.clock.wait_for_wakeup(0.1)
                continue
            self.emit(event)
            self._commit()
            self._packer.step(may_start=False)

    def finish(self) -> None:
        self.commit()
        self.emit(ev.LeaseReleased("done"))
        self._commit()
        self.store.with_retries(self._history.control.make_durable)

    def _commit(self) -> None:
        state, control = self.state, self._history.control
        packs = any(isinstance(event, ev.Packed) for event in self._events)
        note = note_of(state, control.position + 1 if packs else state.base, False, "")
        in_force = settings_to_repeat(state, self._events)
        draft = control.draft(
            self._events, WRITER, state.time, note=note, epoch=1, cut=self._cut, in_force=in_force
        )
        self._history.record(self._append(control, draft))
        close_commit(state, draft)
        self._events, self._cut = [], {}

    def _append(self, stream: Stream, draft: Commit) -> Commit:
        return self.store.with_retries(lambda: stream.append(draft))
