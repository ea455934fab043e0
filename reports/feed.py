"""The newest events, and then each new one exactly once, whether it is still a file or already packed."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.format.layout import CONTROL
from walkaway.reports.workflow_view import WorkflowView

_PACKED = "select stream, seq, time, type, data from _log where type is not null and position <= ?"


class EventRow(NamedTuple):
    stream: str
    seq: int
    time: datetime
    type: str
    data: dict[str, Any]


class Bookmark(NamedTuple):
    position: int
    read: dict[str, int]  # Each stream's last commit that was shown.


def bookmark(view: WorkflowView, earlier: Bookmark | None = None) -> Bookmark:
    state = view.state
    read = state.released_runners | {runner.id: runner.last_commit for runner in state.runners.values()}
    read[CONTROL] = state.position
    # A look that starts anew may, for a moment, see less of a runner than the look before it.
    if earlier is not None:
        for stream, number in earlier.read.items():
            read[stream] = max(read.get(stream, 0), number)
    return Bookmark(state.position, read)


def newest_events(view: WorkflowView, count: int) -> list[EventRow]:
    """Oldest first."""
    commits = reversed(view.history.unpacked)
    rows = list(islice((row for commit in commits for row in reversed(list(_rows_of(commit)))), count))
    if len(rows) < count and (packed := view.history.packed) is not None:
        statement = f"{_PACKED} order by line desc limit ?"
        rows += _decoded(view.tables.execute(statement, [packed.through, count - len(rows)]).fetchall())
    return rows[::-1]


def events_after(view: WorkflowView, mark: Bookmark) -> Iterator[EventRow]:
    packed = view.history.packed
    if packed is not None and packed.through > mark.position:
        cursor = view.tables.execute(
            f"{_PACKED} and position > ? order by line", [packed.through, mark.position]
        )
        while batch := cursor.fetchmany(4096):
            yield from _decoded(row for row in batch if row[1] > mark.read.get(row[0], 0))
    for commit in view.history.unpacked:
        if commit.number > mark.read.get(commit.stream, 0):
            yield from _rows_of(commit)


def _rows_of(commit: Commit) -> Iterator[EventRow]:
    for line in commit.body.splitlines():
        data = msgspec.json.decode(line)
        time = datetime.fromtimestamp(data.get("time", commit.header.time), UTC)
        yield EventRow(commit.stream, commit.number, time, data["type"], data)


def _decoded(rows: Iterable[tuple[Any, ...]]) -> Iterator[EventRow]:
    for stream, seq, time, kind, data in rows:
        yield EventRow(stream, seq, datetime.fromtimestamp(time, UTC), kind, msgspec.json.decode(data))
