"""Moves large gates into the manifest, where each is stored once however many chunks use it."""

from collections import Counter

from walkaway.workflow.compile.parts import ListedPart, Part
from walkaway.workflow.model.jobs import INLINE_RANGES_MAX, Gate

# A batch that repeats no more ranges than this keeps format 1, which every release can read.
REPEATED_RANGES_MAX = 100_000


def share_gates(parts: list[Part]) -> list[Gate]:
    """The gates for the manifest. In the parts, each is replaced by a gate that holds its index."""
    large: dict[int, Gate] = {}  # By identity, as the jobs that wait for one glob have the same object.
    waiters: Counter[int] = Counter()
    for part in parts:
        if isinstance(part, ListedPart):
            uses = ((gate, 1) for gates in part.jobs.gates for gate in gates)
        else:
            uses = ((gate, part.count) for gate in part.source.gates)
        for gate, jobs in uses:
            if gate.range_count > INLINE_RANGES_MAX:
                large[id(gate)] = gate
                waiters[id(gate)] += jobs
    shared = [gate for key, gate in large.items() if waiters[key] > 1]
    if sum(gate.range_count * (waiters[id(gate)] - 1) for gate in shared) <= REPEATED_RANGES_MAX:
        return []
    small = {id(gate): Gate(any_outcome=gate.any_outcome, shared=at) for at, gate in enumerate(shared)}
    for part in parts:
        if isinstance(part, ListedPart):
            part.jobs.gates = [[small.get(id(g), g) for g in gates] or () for gates in part.jobs.gates]
        else:
            part.source.gates = [small.get(id(gate), gate) for gate in part.source.gates]
    return shared
