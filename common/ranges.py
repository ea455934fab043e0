"""Sets of job ids as sorted half-open ranges, so that a million neighbours cost two numbers."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter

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


def intersect_ranges(one: Ranges, other: Ranges) -> Ranges:
    few, many = (one, other) if len(one) <= len(other) else (other, one)
    found = []
    for start, stop in few:
        at = bisect_right(many, start, key=itemgetter(1))
        while at < len(many) and many[at][0] < stop:
            found.append((max(start, many[at][0]), min(stop, many[at][1])))
            at += 1
    return tuple(found)


def subtract_ranges(one: Ranges, other: Ranges) -> Ranges:
    if not (one and other):
        return one
    edges = [min(one[0][0], other[0][0]), *(edge for span in other for edge in span), one[-1][1]]
    gaps = tuple((start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop)
    return intersect_ranges(one, gaps)
