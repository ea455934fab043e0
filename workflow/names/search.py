"""Matches many globs against many names, without reading every name for every glob."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from walkaway.workflow.names.globs import EDGE, Glob

_FEW_NAMES = 32
_SCANS_BEFORE_INDEXING = 8
_CACHED_ROWS_PER_NAME = 8


class NameSearch:
    def __init__(self, names: list[str], jobs: Sequence[int]) -> None:
        """`jobs` has the id of each name."""
        self.size = len(names)
        self._names, self._jobs = names, jobs
        self._sorted = sorted(range(len(names)), key=names.__getitem__)
        self._names_read = 0
        self._suffix_arrays: dict[tuple[str, int], Sequence[int]] = {}
        self._rows: dict[str, set[int]] = {}  # By a literal that many names hold.
        self._rows_cached = 0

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
        """At most `to_beat` names, among them all that match. None if reading every name is no worse."""
        if to_beat <= _FEW_NAMES or self._names_read < _SCANS_BEFORE_INDEXING * self.size:
            return None
        counts = {literal: len(self._occurrences(literal)[1]) for literal in glob.literals()}
        rarest = sorted(counts, key=counts.__getitem__)
        if not rarest or counts[rarest[0]] > to_beat:
            return None
        if counts[rarest[0]] <= _FEW_NAMES:
            return list(self._rows_with(rarest[0]))
        # In a grid of names, each literal picks a whole row or column, and only together do they pick few.
        for literal in rarest:
            if literal not in self._rows and self._rows_cached < _CACHED_ROWS_PER_NAME * self.size:
                self._rows[literal] = self._rows_with(literal)
                self._rows_cached += counts[literal]
        cached = [self._rows[literal] for literal in rarest if literal in self._rows]
        first = self._rows.get(rarest[0]) or self._rows_with(rarest[0])
        return list(first.intersection(*(rows for rows in cached if rows is not first)))

    def _rows_with(self, literal: str) -> set[int]:
        places, span = self._occurrences(literal)
        return {bisect_right(self._starts, places[at]) - 1 for at in span}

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
        return EDGE + EDGE.join(self._names) + EDGE

    @cached_property
    def _starts(self) -> Sequence[int]:
        return array("q", accumulate((len(name) + 1 for name in self._names), initial=0))
