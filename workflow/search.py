"""Matches many globs against many names, without reading every name for every glob."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from walkaway.workflow.globs import EDGE, Glob

_FEW_NAMES = 32
_SCANS_BEFORE_INDEXING = 8


class NameSearch:
    def __init__(self, names: list[str], jobs: Sequence[int]) -> None:
        """`jobs` has the id of each name."""
        self.size = len(names)
        self._names, self._jobs = names, jobs
        self._sorted = sorted(range(len(names)), key=names.__getitem__)
        self._names_read = 0
        self._suffix_arrays: dict[tuple[str, int], Sequence[int]] = {}

    def match(self, glob: Glob) -> list[int]:
        names, prefix = self._names, glob.literal_ahead(glob.start)
        start = bisect_left(self._sorted, prefix, key=names.__getitem__)
        stop = bisect_right(self._sorted, prefix, start, key=lambda row: names[row][: len(prefix)])
        state = glob.feed(glob.start, prefix)
        if glob.accepts_any_more(state):
            return [self._jobs[row] for row in self._sorted[start:stop]]
        rows = self._rows_by_literals(glob, stop - start)
        if rows is None:
            rows = self._sorted[start:stop]
            self._names_read += len(rows)
        for literal in glob.literals():
            needle = literal.strip(EDGE)
            rows = [row for row in rows if needle in names[row]]
        return [self._jobs[row] for row in rows if glob.accepts(glob.feed(glob.start, names[row]))]

    def _rows_by_literals(self, glob: Glob, to_beat: int) -> list[int] | None:
        """The names that hold the glob's rarest literal, if they are fewer than `to_beat`."""
        if to_beat <= _FEW_NAMES or self._names_read < _SCANS_BEFORE_INDEXING * self.size:
            return None
        found = [self._occurrences(literal) for literal in glob.literals() if not literal.startswith(EDGE)]
        places, span = min(found, key=lambda pair: len(pair[1]), default=((), range(to_beat)))
        if len(span) >= to_beat:
            return None
        return list({bisect_right(self._starts, places[at]) - 1 for at in span})

    def _occurrences(self, literal: str) -> tuple[Sequence[int], range]:
        """Places in the joined names, and which of them start this literal."""
        text, size = self._text, len(literal)
        # Only the suffixes that start with this character are sorted, and only as far as is needed.
        key = literal[0], max(32, 1 << size.bit_length())
        if key not in self._suffix_arrays:
            starts = (found.start() for found in re.finditer(re.escape(key[0]), text))
            self._suffix_arrays[key] = array("q", sorted(starts, key=lambda at: text[at : at + key[1]]))
        places = self._suffix_arrays[key]
        start = bisect_left(places, literal, key=lambda at: text[at : at + size])
        return places, range(start, bisect_right(places, literal, start, key=lambda at: text[at : at + size]))

    @cached_property
    def _text(self) -> str:
        return EDGE.join(self._names) + EDGE

    @cached_property
    def _starts(self) -> Sequence[int]:
        return array("q", accumulate((len(name) + 1 for name in self._names), initial=0))
