"""How far the long step of a reading command has come. The command line shows it, and nothing else looks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Step(NamedTuple):
    doing: str
    done: int = 0
    total: int = 0  # 0: it is not known.


current: Step | None = Step("Working")  # None: the command now only waits.


def report(doing: str, done: int = 0, total: int = 0) -> None:
    global current
    current = current and Step(doing, done, total)


def finish() -> None:
    global current
    current = None


def track(doing: str, items: Sequence[T]) -> Iterator[T]:
    for done, item in enumerate(items):
        report(doing, done, len(items))
        yield item
    report("Working")
