"""Holds back the exit of each Python call until its value is on disk."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from msgspec.structs import replace

from walkaway.eventstore.format.events import StoredValue
from walkaway.runner.core.ports import Exit, Launch
from walkaway.runner.execute.value_writer import PendingValue, ValueWriter

NOT_STORED_EXIT_CODE = 74  # EX_IOERR
RECENT_VALUES_MAX = 4096

Holder = TypeVar("Holder")


class CallValues(Generic[Holder]):
    def __init__(self, path: str, wake: Callable[[], None]) -> None:
        self.writer = ValueWriter(path, wake)
        self._held: deque[tuple[Holder, int, Exit, PendingValue]] = deque()
        self._recent: OrderedDict[tuple[int, int], StoredValue] = OrderedDict()

    def store(self, holder: Holder, attempt: int, ended: Exit, source: bytes | str) -> None:
        self._held.append((holder, attempt, ended, self.writer.add(source)))

    def settled(self) -> Iterator[tuple[Holder, Exit, str]]:
        """Each exit with its value. If that could not be stored, a failure and the reason."""
        while self._held and self._held[0][3].done:
            holder, attempt, ended, value = self._held.popleft()
            if value.place is None:
                yield holder, replace(ended, exit_code=ended.exit_code or NOT_STORED_EXIT_CODE), value.error
                continue
            self._recent[ended.job, attempt] = value.place
            if len(self._recent) > RECENT_VALUES_MAX:
                self._recent.popitem(last=False)
            yield holder, replace(ended, value=value.place), ""

    def of_blockers(self, launch: Launch) -> dict[int, StoredValue]:
        """A job that was sent behind its blockers starts before their ends are in history."""
        return {key[0]: self._recent[key] for key in launch.after if key in self._recent}
