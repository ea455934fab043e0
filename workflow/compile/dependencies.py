"""Resolves `after` and `after_any` into gates, and checks that each entry finds a job."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from random import Random

from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges, count_ids, intersect_ranges, merge_ranges, subtract_ranges
from walkaway.common.values import suggest, to_text
from walkaway.workflow.catalog.expand import Matched, SweptJobs, glob_of, make_gate
from walkaway.workflow.compile.parts import ListedPart, Part, SweptPart
from walkaway.workflow.compile.sharing import REPEATED_RANGES_MAX
from walkaway.workflow.model.batch import Field, Template, Wait
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, INLINE_RANGES_MAX, Gate
from walkaway.workflow.model.template import Grid, fields_of, literals_of
from walkaway.workflow.names.columns import ENUMERATED_MAX
from walkaway.workflow.names.globs import Glob, Token, glob_tokens, has_wildcard, interleave
from walkaway.workflow.names.index import READS_BEFORE_SPELLING_OUT, NameIndex
from walkaway.workflow.names.patterns import NamePattern
from walkaway.workflow.spec.spec import Entries, Position

_KEYS = (("after", False), ("after_any", True))
_VALUES_SAMPLED = 64


class DependencyResolver:
    """Fills in the parts' gates and waits. Jobs are counted from the start of the workflow."""

    def __init__(
        self, entries: Entries, parts: list[Part], index: NameIndex, earlier: list[int], removed: Ranges = ()
    ) -> None:
        """`index` has every name, and `earlier` the first ids of the earlier batches' sources."""
        self.parts, self.first = parts, parts[0].first
        self.stop = parts[-1].first + parts[-1].count
        # By a sweep's first id, all the jobs that its waits could match.
        self.possible_targets: dict[int, list[Ranges]] = {}
        self.problems: dict[int, str] = {}  # Why a job cannot be added, which --only may leave out.
        self._entries, self._index, self._removed = entries, index, removed
        self._part_firsts = [part.first for part in parts]
        self._source_firsts = earlier + self._part_firsts
        self._entry_ids: list[tuple[int, int]] = []
        for part in parts:
            if isinstance(part, SweptPart):
                self._entry_ids.append((part.first, part.first + part.count))
            else:
                self._entry_ids += [
                    (job, job + 1) for job in range(part.first, part.first + len(part.entries))
                ]
        self._globs: dict[tuple[str, bool], Matched] = {}
        self._gates: dict[tuple[Ranges, bool], Gate] = {}
        self._lists: dict[tuple[int, bool], tuple[list[tuple[str, Matched]], list[Gate]]] = {}
        self._sweeps: dict[int, SweptJobs] = {}

    def resolve(self) -> None:
        """Resolve and check every job. Without this, `gates_of` does so for just the job that it is given."""
        if self.problems:
            raise InputError(self.problems[min(self.problems)])
        for part in self.parts:
            self._resolve_part(part)

    def list_part(self, number: int) -> ListedPart:
        """Resolve one part now and, if it is a sweep, put the list of its jobs in its place."""
        part = self.parts[number]
        self._resolve_part(part)
        if isinstance(part, SweptPart):
            part = ListedPart(part.first, part.count, self.swept_jobs(part).jobs(range(part.count)), range(0))
            self.parts[number] = part
        return part

    @property
    def has_inputs(self) -> bool:
        return any(job.inputs for job in self._entries.jobs)

    def _resolve_part(self, part: Part) -> None:
        if isinstance(part, SweptPart):
            self.check_search_cost(part, part.count)
            for number, wait in enumerate(self.swept_jobs(part).source.waits):
                self._check_matches(part, number)
                wait.shared = self._repeats_large_gates(part, wait)
        elif part.entries and not part.jobs.gates:
            part.jobs.gates = [
                self._listed_gates(entry, job) for job, entry in enumerate(part.entries, part.first)
            ]

    def check_search_cost(self, part: SweptPart, waiters: int) -> None:
        """Refuse a glob that, for each of this many jobs, reads a long list of another sweep's values.

        The index spells out a smaller sweep when that happens, and searches its names in linear time.
        """
        large = [pattern for pattern in self._index.patterns if pattern.grid.count > ENUMERATED_MAX]
        if not (large and waiters):
            return
        grid = part.sweep.grid
        for wait in filter(_is_glob, self.swept_jobs(part).source.waits):
            fields = fields_of(wait.pattern)
            searches = min(waiters, grid.count_along(field.axis for field in fields))
            for other in large:
                if other.first not in wait.sources:
                    continue
                reads_max = READS_BEFORE_SPELLING_OUT * max(other.grid.count, part.count)
                sample, before = _sample_globs(part, wait), other.rows_read
                for glob in sample[:searches]:
                    other.boxes(glob, 1)
                    if (other.rows_read - before) * searches > reads_max * min(len(sample), searches):
                        raise InputError(
                            f"{self._entries.place(part.entry)}: {_key_of(wait)}: for each of its values, "
                            f"this glob would search a long list of the values in {other.shown()!r}, which "
                            f"has more than {ENUMERATED_MAX:,} jobs. Write out the start of the name, up to "
                            "the value, as in sim-{case}-*, or split that sweep."
                        )

    def part_of(self, job: int) -> Part:
        return self.parts[bisect_right(self._part_firsts, job) - 1]

    def swept_jobs(self, part: SweptPart) -> SweptJobs:
        if part.first not in self._sweeps:
            self._resolve_swept(part)
            self._sweeps[part.first] = SweptJobs(
                part.source, part.sweep.grid, part.first, self.first, lambda _: self._index
            )
        return self._sweeps[part.first]

    def gates_of(self, job: int) -> Sequence[Gate]:
        if job in self.problems:
            raise InputError(self.problems[job])
        part = self.part_of(job)
        row = job - part.first
        if isinstance(part, ListedPart):
            if part.jobs.gates:
                return part.jobs.gates[row]
            return self._listed_gates(part.entries[row], job) if part.entries else ()
        swept = self.swept_jobs(part)
        gates = list(part.source.gates)
        for number, wait in enumerate(part.source.waits):
            if gate := swept.wait_gates(number, [row])[0]:
                if not gate.range_count:
                    raise self._unmatched(part, wait, row)
                gates.append(gate)
        return gates

    def name_of(self, job: int) -> str:
        return self.given_name(job) or str(job + 1)

    def given_name(self, job: int) -> str:
        """Empty for a job that is known only by its number."""
        part = self.part_of(job)
        if isinstance(part, ListedPart):
            return part.jobs.names[job - part.first] if part.jobs.names else ""
        return part.sweep.grid.render(part.source.name, [job - part.first])[0]

    def _listed_gates(self, entry: int, job: int) -> Sequence[Gate]:
        gates: list[Gate] = []
        for key, any_outcome in _KEYS:
            if targets := getattr(self._entries.jobs[entry], key):
                # Python callers hand one long list to many jobs.
                found = self._lists.get((id(targets), any_outcome))
                if found is None:
                    found = self._look_up(targets, any_outcome)
                    if len(targets) > 8:
                        self._lists[id(targets), any_outcome] = found
                gates += self._glob_gates(found[0], entry, key, job) + found[1]
        return gates or ()

    def _look_up(
        self, targets: Sequence[str | Position], any_outcome: bool
    ) -> tuple[list[tuple[str, Matched]], list[Gate]]:
        """What each target that is no job's name matches as a glob, and one gate for all the others."""
        globs, named = [], []
        for target in targets:
            if isinstance(target, Position):
                named.append(self._entry_ids[target.index])
            elif (found := self._index.exact(target)) is not None:
                if self._removed and intersect_ranges(self._removed, ((found, found + 1),)):
                    raise InputError(
                        f"{self._entries.origin}: no job can wait for {target!r:.200}, "
                        "which an update has removed."
                    )
                named.append((found, found + 1))
            else:
                if (target, any_outcome) not in self._globs:
                    self._globs[target, any_outcome] = Matched(
                        subtract_ranges(self._index.find(target), self._removed), self.first, any_outcome
                    )
                globs.append((target, self._globs[target, any_outcome]))
                if not globs[-1][1].jobs:
                    break  # It is an error, so the rest does not matter.
        if not named:
            return globs, []
        jobs = merge_ranges(named)
        return globs, [self._gates.setdefault((jobs, any_outcome), make_gate(jobs, self.first, any_outcome))]

    def _glob_gates(
        self, globs: list[tuple[str, Matched]], entry: int, key: str, job: int | None
    ) -> list[Gate]:
        """A gate for each glob, which leaves out `job`."""
        gates = []
        for target, matched in globs:
            gates.append(matched.gate if job is None else matched.gate_for(job))
            if not gates[-1].range_count:
                raise self._unknown(target, has_wildcard(target), entry, key)
        return gates

    def _unmatched(self, part: SweptPart, wait: Wait, point: int) -> InputError:
        target = part.sweep.grid.render(wait.pattern, [point])[0]
        return self._unknown(target, _is_glob(wait), part.entry, _key_of(wait))

    def _unknown(self, target: str, is_glob: bool, entry: int, key: str) -> InputError:
        problem = f"no other job matches {target!r:.200}" if is_glob else f"there is no job {target!r:.200}"
        hint = suggest(target, self._index.samples(target))
        if "{" in target:
            hint = " Only a name that this job's own sweep declares is replaced; * matches any value."
        elif not is_glob and self._index.find(f"{target}-*"):
            hint = f" For all jobs whose names start with it, write {target + '-*'!r}."
        return InputError(f"{self._entries.place(entry)}: {key}: {problem}.{hint or ' Check the name.'}")

    def _resolve_swept(self, part: SweptPart) -> None:
        for key, any_outcome in _KEYS:
            where = f"{self._entries.place(part.entry)}: {key}"
            fixed = []
            for target in getattr(self._entries.jobs[part.entry], key):
                pattern = (
                    part.sweep.template(to_text(target, where), where) if isinstance(target, str) else ()
                )
                if fields_of(pattern):
                    part.source.waits.append(self._wait(part, pattern, any_outcome))
                else:
                    fixed.append(target)
            globs, named = self._look_up(fixed, any_outcome)
            only_job = part.first if part.count == 1 else None
            part.source.gates += self._glob_gates(globs, part.entry, key, only_job) + named

    def _wait(self, part: SweptPart, pattern: Template, any_outcome: bool) -> Wait:
        literals = literals_of(pattern)
        stars: list[list[Token]] = [[None]] * (len(literals) - 1)
        globs = [interleave([glob_tokens(literal) for literal in literals], stars)]
        if any("[" in literal for literal in literals):  # As an exact name, it matches other jobs.
            globs.append(interleave(literals, stars))
        reach = merge_ranges(span for glob in globs for span in self._index.match(glob, whole_sweeps=True))
        self.possible_targets.setdefault(part.first, []).append(make_gate(reach, self.first, False).own)
        firsts = self._source_firsts
        sources = {
            first
            for start, stop in reach
            for first in firsts[bisect_right(firsts, start) - 1 : bisect_right(firsts, stop - 1)]
        }
        return Wait(pattern, sorted(sources), any_outcome)

    def _repeats_large_gates(self, part: SweptPart, wait: Wait) -> bool:
        """Judged by a sample of its values, since either answer gives the same jobs."""
        grid, fields = part.sweep.grid, fields_of(wait.pattern)
        if not _is_glob(wait) or _differ_for_each_job(grid, fields):
            return False
        most = max(INLINE_RANGES_MAX, REPEATED_RANGES_MAX // part.count)
        return any(len(self._index.match(glob, most=2 * most)) > most for glob in _sample_globs(part, wait))

    def _check_matches(self, part: SweptPart, number: int) -> None:
        wait = part.source.waits[number]
        grid, sources = part.sweep.grid, set(wait.sources)
        others = [p for p in self._index.patterns if p.first in sources and p.first != part.first]
        if any(_always_matches(wait.pattern, grid, other) for other in others):
            return
        axes = {field.axis for field in fields_of(wait.pattern)}
        if grid.count_along(axes) > ENUMERATED_MAX:
            raise InputError(
                f"{self._entries.place(part.entry)}: {_key_of(wait)}: cannot check more than "
                f"{ENUMERATED_MAX:,} names one by one. Give both jobs the same named sweep, and copy the "
                "other job's `name` here exactly, braces included."
            )
        points, is_glob = grid.points_along(axes), _is_glob(wait)
        swept, offset = self.swept_jobs(part), part.first - self.first
        for start in range(0, len(points), CHUNK_JOBS_MAX):
            some = points[start : start + CHUNK_JOBS_MAX]
            gates = swept.wait_gates(number, some)
            # A glob's only match may be a job that uses the same glob, and so would wait for nothing.
            lone = [g.own[0][0] - offset for g in gates if is_glob and g and count_ids(g.own[:2]) == 1]
            lone = [point for point in lone if 0 <= point < part.count]
            for point, gate in zip(some + lone, gates + swept.wait_gates(number, lone), strict=True):
                if gate is not None and not gate.range_count:
                    raise self._unmatched(part, wait, point)


def _sample_globs(part: SweptPart, wait: Wait) -> list[Glob]:
    # The same seed each time, so that one file always gives one manifest.
    points = Random(0).sample(range(part.count), min(part.count, _VALUES_SAMPLED))
    rows = part.sweep.grid.value_rows(fields_of(wait.pattern), points)
    return [glob_of(wait, values) for values in dict.fromkeys(rows)]


def _differ_for_each_job(grid: Grid, fields: list[Field]) -> bool:
    for number, axis in enumerate(grid.axes):
        used = [field for field in fields if field.axis == number]
        if axis.size > 1 and not (used and (axis.span or len(_rows(grid.cells, used)) == axis.size)):
            return False
    return True


def _is_glob(wait: Wait) -> bool:
    return any(map(has_wildcard, literals_of(wait.pattern)))


def _key_of(wait: Wait) -> str:
    return "after_any" if wait.any_outcome else "after"


def _always_matches(pattern: Template, grid: Grid, other: NamePattern) -> bool:
    """Whether the pattern finds a job of the other sweep at every point, with symbols for the values."""
    symbols = {field: chr(0xD801 + number) for number, field in enumerate(dict.fromkeys(fields_of(pattern)))}
    theirs: dict[Field, str] = {}
    for axis in dict.fromkeys(field.axis for field in symbols):
        mine = [field for field in symbols if field.axis == axis]
        taken = {field.axis for field in theirs}
        covering = next((t for t in _covering_fields(mine, grid, other) if t[0].axis not in taken), None)
        if covering is None:
            return False
        theirs |= {counterpart: symbols[field] for field, counterpart in zip(mine, covering, strict=True)}
    taken = {field.axis for field in theirs}
    name = tuple(
        theirs.get(piece, "\ud800") if isinstance(piece, Field) and piece.axis in taken else piece
        for piece in other.template
    )
    glob: Glob = interleave(
        [glob_tokens(literal) for literal in literals_of(pattern)], [symbols[f] for f in fields_of(pattern)]
    )
    return bool(NamePattern(0, other.grid, name).boxes(glob))


def _covering_fields(mine: list[Field], grid: Grid, other: NamePattern) -> Iterator[list[Field]]:
    """Fields of one of the other sweep's axes that take every value that mine take, namesakes first."""
    axis = grid.axes[mine[0].axis]
    candidates = sorted(enumerate(other.grid.axes), key=lambda pair: pair[1].names != axis.names)
    for number, candidate in candidates:
        columns = {name: column for column, name in enumerate(candidate.names)}
        covering = [Field(number, columns.get(axis.names[field.column], 0), field.format) for field in mine]
        if axis.span and candidate.span:
            few, many = range(*axis.span), range(*candidate.span)
            if axis.width == candidate.width and all(value in many for value in (*few[:2], few[-1])):
                yield covering
        elif axis == candidate or (
            max(axis.size, candidate.size) <= ENUMERATED_MAX
            and all(counterpart in other.fields for counterpart in covering)
            and _rows(grid.cells, mine) <= _rows(other.grid.cells, covering)
        ):
            yield covering


def _rows(cells: Callable[[Field], list[str]], fields: list[Field]) -> set[tuple[str, ...]]:
    return set(zip(*map(cells, fields), strict=True))
