"""Finds jobs that wait for each other."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges
from walkaway.workflow.compile.dependencies import DependencyResolver
from walkaway.workflow.compile.parts import ListedPart
from walkaway.workflow.names.columns import ENUMERATED_MAX

_SHOWN_MAX = 10


def check_cycles(resolver: DependencyResolver, origin: str) -> None:
    """Takes each sweep as one node first, and looks at single jobs only if that finds a cycle."""
    waiters = list(_dependents(resolver))
    if all(not waited or waited[-1][1] <= start for start, _, edges in waiters for waited in edges):
        return
    starts, stops = [start for start, _, _ in waiters], [stop for _, stop, _ in waiters]
    as_nodes: dict[int, Ranges] = {}

    def waiter_edges(node: int) -> list[Ranges]:
        for waited in waiters[node][2]:
            if id(waited) not in as_nodes:
                spans = (
                    (bisect_right(stops, start), bisect_right(starts, stop - 1)) for start, stop in waited
                )
                as_nodes[id(waited)] = tuple(spans)
        return [as_nodes[id(waited)] for waited in waiters[node][2]]

    cleared = bytearray(len(waiters))
    if not _find_cycle(cleared, waiter_edges):
        return
    done = bytearray(b"\1") * (resolver.stop - resolver.first)
    for (start, stop, _), is_cleared in zip(waiters, cleared, strict=True):
        if not is_cleared:
            done[start:stop] = bytes(stop - start)
    steps_left = ENUMERATED_MAX if done.count(0) <= ENUMERATED_MAX else 20_000

    def job_edges(job: int) -> list[Ranges]:
        nonlocal steps_left
        steps_left -= 1
        if steps_left < 0:
            raise InputError(
                f"{origin}: cannot rule out a cycle among more than {ENUMERATED_MAX:,} jobs, as `after` "
                "could lead from a sweep back to itself. Start each sweep's name with a word of its own."
            )
        return [gate.own for gate in resolver.gates_of(resolver.first + job)]

    if cycle := _find_cycle(done, job_edges):
        names = [repr(resolver.name_of(resolver.first + job)) for job in [*cycle[:_SHOWN_MAX], cycle[0]]]
        if len(cycle) > _SHOWN_MAX:
            names.insert(-1, f"{len(cycle) - _SHOWN_MAX:,} more")
        keys = "`after` or `inputs`" if resolver.has_inputs else "`after`"
        raise InputError(
            f"{origin}: a cycle of dependencies: {' waits for '.join(names)}. Remove one from {keys}."
        )


def _dependents(resolver: DependencyResolver) -> Iterator[tuple[int, int, list[Ranges]]]:
    """Each listed job and each sweep that waits for any job: its ids, and all that it could wait for."""
    for part in resolver.parts:
        start = part.first - resolver.first
        if isinstance(part, ListedPart):
            for job, gates in enumerate(part.jobs.gates, start):
                if gates:
                    yield job, job + 1, [gate.own for gate in gates]
        elif edges := [gate.own for gate in part.source.gates] + resolver.possible_targets.get(
            part.first, []
        ):
            yield start, start + part.count, edges


def _find_cycle(done: bytearray, edges: Callable[[int], Sequence[Ranges]]) -> list[int]:
    """Depth first, without recursion. Marks in `done` the nodes that lead to no cycle."""
    finished: dict[int, Ranges] = {}  # Long shared lists are walked once. Holding one keeps its id unique.

    def open_nodes(lists: Sequence[Ranges]) -> Iterator[int]:
        for spans in lists:
            if id(spans) not in finished:
                for start, stop in spans:
                    while (start := done.find(0, start, stop)) >= 0:
                        yield start
                if len(spans) > 8 or (spans and spans[-1][1] - spans[0][0] > 1000):
                    finished[id(spans)] = spans

    path: dict[int, None] = {}
    stack = [open_nodes([((0, len(done)),)])]
    while stack:
        node = next(stack[-1], None)
        if node is None:
            stack.pop()
            if path:
                done[path.popitem()[0]] = 1
        elif node in path:
            nodes = list(path)
            return nodes[nodes.index(node) :]
        else:
            path[node] = None
            stack.append(open_nodes(edges(node)))
    return []
