"""Finds jobs by name or glob, whether they are listed, swept or known only by their numbers."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, product

from walkaway.common.ranges import Ranges, intersect_ranges, merge_ranges, to_ranges
from walkaway.workflow.model.batch import StoredNames
from walkaway.workflow.model.template import Grid
from walkaway.workflow.names.columns import ALL, ENUMERATED_MAX
from walkaway.workflow.names.globs import Glob, glob_tokens, has_wildcard
from walkaway.workflow.names.patterns import NamePattern
from walkaway.workflow.names.search import NameSearch

READS_BEFORE_SPELLING_OUT = 8


class NameIndex:
    """Sources are added in the order of their ids."""

    def __init__(self) -> None:
        self.patterns: list[NamePattern] = []
        self._listed: dict[str, int] = {}
        self._search = NameSearch([], [])
        self._spelled_out: dict[int, NameSearch] = {}  # By a sweep's first id.
        self._numbered: list[tuple[int, int]] = []
        self._by_prefix: dict[int, dict[str, list[NamePattern]]] = {}  # By length, then by text.
        self._repeated: dict[str, None] = {}

    @classmethod
    def from_stored(cls, names: StoredNames) -> "NameIndex":
        index = cls()
        index._listed, index._numbered = names.listed, names.numbered
        index._repeated = dict.fromkeys(names.repeated)
        for first, axes, template in names.swept:
            index.add_pattern(NamePattern(first, Grid(axes), template))
        return index

    def stored(self) -> StoredNames:
        swept = [(each.first, each.grid.axes, each.template) for each in self.patterns]
        return StoredNames(self._listed, list(self._repeated), self._numbered, swept)

    @property
    def has_numbered(self) -> bool:
        return bool(self._numbered)

    def add_numbered(self, start: int, stop: int) -> None:
        if self._numbered and self._numbered[-1][1] == start:
            start = self._numbered.pop()[0]
        self._numbered.append((start, stop))

    def add_listed(self, first: int, names: Sequence[str]) -> None:
        for job, name in enumerate(names, first):
            if not name:
                self.add_numbered(job, job + 1)
            elif self._listed.setdefault(name, job) != job:
                self._repeated[name] = None

    def add_pattern(self, pattern: NamePattern) -> None:
        self.patterns.append(pattern)
        prefix = pattern.literals[0]
        self._by_prefix.setdefault(len(prefix), {}).setdefault(prefix, []).append(pattern)

    def exact(self, name: str) -> int | None:
        job = self._listed.get(name)
        return self._unlisted(name) if job is None else job

    def is_repeated(self, name: str) -> bool:
        """Whether two of these jobs have this name, unless both are in one sweep."""
        holders = sum(1 for _ in self._all_unlisted(name)) + (name in self._listed)
        return holders > 1 or name in self._repeated

    def _unlisted(self, name: str) -> int | None:
        return next(self._all_unlisted(name), None)

    def _all_unlisted(self, name: str) -> Iterator[int]:
        if name.isdigit() and name.isascii() and name[0] != "0" and len(name) < 19:
            job = int(name) - 1
            at = bisect_right(self._numbered, job, key=lambda span: span[0])
            if at and job < self._numbered[at - 1][1]:
                yield job
        for length, patterns in self._by_prefix.items():
            for pattern in patterns.get(name[:length], ()):
                if (found := pattern.exact(name)) is not None:
                    yield found

    def match(self, glob: Glob, *, whole_sweeps: bool = False, most: int = ALL) -> Ranges:
        """With `whole_sweeps`, one match in a sweep stands for all its jobs.

        Matches after the first `most` may be left out.
        """
        if self._search.size != len(self._listed):
            self._search = NameSearch(list(self._listed), list(self._listed.values()))
        prefix, needle = glob.literal_ahead(glob.start), glob.longest_literal()
        found = list(to_ranges(self._search.match(glob)))
        if self._numbered and (not needle or needle.isdigit()):
            numbers = NamePattern.of_numbers(self._numbered[0][0], self._numbered[-1][1])
            boxes = numbers.boxes(glob, most if len(self._numbered) == 1 else ALL)
            found += intersect_ranges(merge_ranges(numbers.spans(boxes)), tuple(self._numbered))
        for pattern in self.patterns:
            start = pattern.literals[0]
            if not (start.startswith(prefix) or prefix.startswith(start)):
                continue
            if whole_sweeps:
                if pattern.boxes(glob, 1):
                    found += pattern.spans([{}])
            elif search := self._search_of(pattern):
                found += to_ranges(search.match(glob))
            else:
                for box in pattern.boxes(glob, most):
                    found += islice(pattern.spans([box]), most)
        return merge_ranges(found)

    def _search_of(self, pattern: NamePattern) -> NameSearch | None:
        """A sweep's names spelled out, once searching by its structure has cost more than that would."""
        count = pattern.grid.count
        is_worth_it = count <= ENUMERATED_MAX and pattern.rows_read > READS_BEFORE_SPELLING_OUT * count
        if is_worth_it and pattern.first not in self._spelled_out:
            names = pattern.grid.render(pattern.template, range(count))
            self._spelled_out[pattern.first] = NameSearch(names, range(pattern.first, pattern.first + count))
        return self._spelled_out.get(pattern.first)

    def find(self, pattern: str, most: int = ALL) -> Ranges:
        if (job := self.exact(pattern)) is not None:
            return ((job, job + 1),)
        return self.match(Glob(glob_tokens(pattern)), most=most) if has_wildcard(pattern) else ()

    def least_matches(self, pattern: str) -> int:
        """A quick lower bound on what `find` gives. Only sources too large to spell out are counted."""
        if self.exact(pattern) is not None:
            return 1
        numbered = [
            NamePattern.of_numbers(*span) for span in self._numbered if span[1] - span[0] > ENUMERATED_MAX
        ]
        large = [each for each in self.patterns if each.grid.count > ENUMERATED_MAX]
        glob = Glob(glob_tokens(pattern))
        return sum(each.count_matches(glob) or 0 for each in numbered + large)

    def samples(self, near: str) -> Iterator[str]:
        """Some names from which to suggest one for a misspelling."""
        for pattern in self.patterns[:100]:
            yield from pattern.grid.render(pattern.template, range(min(pattern.grid.count, 100)))
        yield from islice((name for name in self._listed if name[-2:] == near[-2:]), 2000)
        yield from islice(self._listed, 2000)

    def repeated_name(self) -> str | None:
        """A name that two of these jobs have, unless both are in one sweep."""
        listed = (name for name in self._listed if self._unlisted(name) is not None)
        pairs = chain(combinations(self.patterns, 2), self._against_numbers(self))
        return next(chain(self._repeated, listed), None) or _first_shared(pairs)

    def shared_name(self, other: "NameIndex") -> str | None:
        mine = (name for name in self._listed if other.exact(name) is not None)
        candidates = other._listed if self.patterns else filter(str.isdigit, other._listed)
        theirs = (name for name in candidates if self._unlisted(name) is not None)
        pairs = chain(
            product(self.patterns, other.patterns), self._against_numbers(other), other._against_numbers(self)
        )
        return next(chain(mine, theirs), None) or _first_shared(pairs)

    def _against_numbers(self, other: "NameIndex") -> Iterator[tuple[NamePattern, NamePattern]]:
        for pattern in self.patterns:
            if ("".join(pattern.literals) + "0").isdigit():
                yield from ((pattern, NamePattern.of_numbers(*span)) for span in other._numbered)


def _first_shared(pairs: Iterator[tuple[NamePattern, NamePattern]]) -> str | None:
    return next(filter(None, (one.shared_name(other) for one, other in pairs)), None)
