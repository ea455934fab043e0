"""The value of --array. A long range stays a range, so that its size costs nothing."""

import re
from typing import NamedTuple

from walkaway.common.errors import InputError

LISTED_MAX = 10_000_000  # Of indexes that have to be written out, because their ranges overlap.
LAZY_MIN = 10_000

_RANGE = re.compile(r"([0-9]{1,15})(?:-([0-9]{1,15})(?::([0-9]{1,15}))?)?")


class Indexes(NamedTuple):
    parts: list[range | list[int]]  # In order, with each index once.
    step: int
    max_running: int | None

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    @property
    def first(self) -> int:
        return self.parts[0][0]

    @property
    def last(self) -> int:
        return self.parts[-1][-1]


def read_indexes(text: str, where: str) -> Indexes:
    listed, _, limit = text.partition("%")
    pieces = listed.strip("[]").removesuffix(",").split(",")
    ranges = [_range(piece, where) for piece in pieces]
    if not re.fullmatch(r"[0-9]{0,9}", limit):
        raise InputError(f"{where}: %{limit:.80} is not a number of tasks. Write it as in 1-100%10.")
    # Slurm reports the first step that is written, whichever range it belongs to.
    step = next((each.step for each, piece in zip(ranges, pieces, strict=True) if ":" in piece), 1)
    return Indexes(_without_repeats(ranges, where), step, int(limit or 0) or None)


def _range(piece: str, where: str) -> range:
    if found := _RANGE.fullmatch(piece):
        first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
        if first <= last and step:
            return range(first, last + 1, step)
    raise InputError(
        f"{where}: {piece!a:.80} is not an index or a rising range. Write it as in 0-99:2,120%10."
    )


def _without_repeats(ranges: list[range], where: str) -> list[range | list[int]]:
    overlapping: list[list[range]] = []
    reached = -1
    for each in sorted(ranges, key=lambda each: each.start):
        if each.start > reached:
            overlapping.append([])
        overlapping[-1].append(each)
        reached = max(reached, each[-1])
    parts: list[range | list[int]] = []
    listed = 0
    for group in overlapping:
        if len(group) == 1 and (len(group[0]) >= LAZY_MIN or len(ranges) == 1):
            parts.append(group[0])
            continue
        listed += sum(map(len, group))
        if listed > LISTED_MAX:
            raise InputError(
                f"{where}: its short or overlapping ranges have more than {LISTED_MAX:,} indexes. "
                "Write long ranges that do not overlap."
            )
        indexes = sorted(set().union(*group))
        if parts and isinstance(parts[-1], list):
            parts[-1] += indexes
        else:
            parts.append(indexes)
    return parts
