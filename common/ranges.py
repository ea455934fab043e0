"""Sets of job ids as sorted half-open ranges, so that a million neighbours cost two numbers."""

from collections.abc import Iterable, Iterator
from itertools import chain

Ranges = tuple[tuple[int, int], ...]


def to_ranges(ids: Iterable[int]) -> Ranges:
    found: list[tuple[int, int]] = []
    start = stop = -1
    for job in sorted(ids):
        if job > stop:
            if start >= 0:
                found.append((start, stop))
            start = job
        stop = job + 1
    if start >= 0:
        found.append((start, stop))
    return tuple(found)


def merge_ranges(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        elif start < stop:
            merged.append((start, stop))
    return tuple(merged)


def ids_in(ranges: Ranges) -> Iterator[int]:
    return chain.from_iterable(range(start, stop) for start, stop in ranges)


def count_ids(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


def intersect_ranges(first: Ranges, second: Ranges) -> Ranges:
    found, index = [], 0
    for start, stop in first:
        while index < len(second) and second[index][0] < stop:
            low, high = second[index]
            if high > start:
                found.append((max(start, low), min(stop, high)))
            if high > stop:
                break
            index += 1
    return tuple(found)
