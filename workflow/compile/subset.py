"""--only and --limit: some of a batch's jobs, with all that they depend on."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, islice

from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges, count_ids, ids_in, merge_ranges, to_ranges
from walkaway.common.values import suggest, to_count
from walkaway.workflow.catalog.expand import Jobs
from walkaway.workflow.compile.dependencies import DependencyResolver
from walkaway.workflow.compile.parts import ListedPart, Part, SweptPart
from walkaway.workflow.model.jobs import Context, Gate
from walkaway.workflow.names.columns import ALL, ENUMERATED_MAX
from walkaway.workflow.names.index import NameIndex
from walkaway.workflow.spec.options import Options


def choose_jobs(parts: list[Part], names: NameIndex, options: Options) -> list[int] | None:
    """The ids of the chosen jobs, or None if that is all of them."""
    limit = ALL if options.limit is None else to_count(options.limit, "--limit")
    first, stop = parts[0].first, parts[-1].first + parts[-1].count
    chosen: Ranges = ((first, stop),)
    if options.only_patterns:
        matches = min(max(map(names.least_matches, options.only_patterns)), limit)
        if matches < stop - first:
            _check_size(matches)
        most = min(limit, ENUMERATED_MAX) + 1
        chosen = merge_ranges(
            span for pattern in options.only_patterns for span in _find(names, pattern, most)
        )
    count = min(count_ids(chosen), limit)
    if count == stop - first:
        return None
    _check_size(count)
    return list(islice(ids_in(chosen), count))


def extract_subset(
    resolver: DependencyResolver, chosen: list[int], earlier: NameIndex | None, warnings: list[str]
) -> tuple[ListedPart, list[str]]:
    """The chosen jobs and all that they depend on, listed in full, and their names.

    They keep the names that they have in the whole. A dependency that the workflow has already is not added.
    """
    for part in resolver.parts:
        if isinstance(part, SweptPart):
            waiters = bisect_left(chosen, part.first + part.count) - bisect_left(chosen, part.first)
            resolver.check_search_cost(part, waiters)
    kept, existing = _with_dependencies(resolver, chosen, earlier)
    if len(kept) > len(chosen):
        more = len(kept) - len(chosen)
        warnings.append(f"The {len(chosen):,} chosen jobs depend on {more:,} more, which run too.")
    subset = _renumbered(resolver, kept, existing)
    names = [name or str(job + 1) for job, name in zip(kept, subset.names, strict=True)]
    return ListedPart(resolver.first, len(kept), subset, range(0)), names


def _find(names: NameIndex, pattern: str, most: int) -> Ranges:
    if found := names.find(pattern, most):
        return found
    hint = suggest(pattern, names.samples(pattern)) or " Give a name, or a glob in quotes."
    raise InputError(f"--only: no job matches {pattern!r}.{hint}")


def _check_size(count: int) -> None:
    if count > ENUMERATED_MAX:
        raise InputError(
            f"--only and --limit choose at most {ENUMERATED_MAX:,} jobs, with what those depend on. "
            "Choose fewer, or take the others out of the file."
        )


def _with_dependencies(
    resolver: DependencyResolver, chosen: list[int], earlier: NameIndex | None
) -> tuple[dict[int, Sequence[Gate]], dict[int, int]]:
    """The jobs to add, in order and with their gates; and the ids of dependencies that the workflow has."""
    todo, seen = list(chosen), set(chosen)
    kept: dict[int, Sequence[Gate]] = {}
    existing: dict[int, int] = {}
    opened: set[int] = set()  # By identity; `kept` holds each gate, which keeps its id unique.
    while todo:
        waiter = todo.pop()
        kept[waiter] = resolver.gates_of(waiter)
        for gate in kept[waiter]:
            if id(gate) in opened:
                continue
            opened.add(id(gate))
            _check_size(count_ids(gate.own))
            for offset in ids_in(gate.own):
                job = resolver.first + offset
                if job in seen:
                    continue
                seen.add(job)
                if earlier and (old := earlier.exact(resolver.given_name(job))) is not None:
                    existing[job] = old
                else:
                    todo.append(job)
            _check_size(len(seen))
    return dict(sorted(kept.items())), existing


def _renumbered(
    resolver: DependencyResolver, gates: dict[int, Sequence[Gate]], existing: dict[int, int]
) -> Jobs:
    subset, kept, replaced = Jobs([], []), list(gates), sorted(existing)
    moved: dict[int, Gate] = {}
    plain = Context()

    def places(ids: list[int], gate: Gate) -> Ranges:
        spans = (
            (bisect_left(ids, resolver.first + a), bisect_left(ids, resolver.first + b)) for a, b in gate.own
        )
        return merge_ranges(spans)

    def move(gate: Gate) -> Gate:
        if id(gate) not in moved:
            old = to_ranges(existing[replaced[at]] for at in ids_in(places(replaced, gate)))
            moved[id(gate)] = Gate(places(kept, gate), merge_ranges(gate.earlier + old), gate.any_outcome)
        return moved[id(gate)]

    for first, run in groupby(kept, lambda job: resolver.part_of(job).first):
        part, ids = resolver.part_of(first), list(run)
        rows: Sequence[int] = [job - first for job in ids]
        if isinstance(part, ListedPart):
            whole = part.jobs
        else:
            whole, rows = resolver.swept_jobs(part).jobs(rows), range(len(ids))
        for job, row in zip(ids, rows, strict=True):
            number = "" if job == resolver.first + len(subset.names) else str(job + 1)
            subset.names.append((whole.names and whole.names[row]) or number)
            subset.commands.append(whole.commands[row])
            subset.needs.append(whole.needs[row])
            subset.contexts.append(whole.contexts[row] if whole.contexts else plain)
            subset.params.append(whole.params[row] if whole.params else {})
            subset.gates.append([move(gate) for gate in gates[job]] or ())
    return subset
