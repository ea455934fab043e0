"""Says how a job's definition in the file differs from the one that the workflow has."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from msgspec import structs

from walkaway.common.ranges import Ranges, merge_ranges, subtract_ranges
from walkaway.workflow.model.jobs import Context, Gate, Needs

# A job that differs in one of these runs again. It is counted under the first that applies.
CAUSES = ("command", "environment", "folder", "inputs", "outputs", "dependencies")
RESOURCES = "resources"  # It differs in what it needs, which is no reason to run it again.
DETAILS = "details"  # Nor is a blocker that is gone or new, or a parameter that it does not use.


class Differences:
    """The jobs that differ in each way."""

    def __init__(self) -> None:
        self._spans: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def add(self, kind: str, jobs: Ranges) -> None:
        self._spans[kind] += jobs

    def of(self, *kinds: str) -> Ranges:
        return merge_ranges(span for kind in kinds for span in self._spans[kind])


def context_cause(new: Context, old: Context) -> str | None:
    compared = {
        "command": new.shell == old.shell,
        "environment": dict(new.env) == dict(old.env) and new.unconfined == old.unconfined,
        "folder": new.cwd == old.cwd,
        "inputs": set(new.inputs) == set(old.inputs),
        "outputs": set(new.outputs) == set(old.outputs),
    }
    return next((cause for cause, same in compared.items() if not same), None)


@lru_cache(4096)
def same_needs(new: Needs, old: Needs) -> bool:
    """A job's kind depends on the other jobs of its file, and only serves to learn durations."""
    return structs.replace(new, kind="") == structs.replace(old, kind="")


class GateComparer:
    """All gates hold the workflow's ids. Many jobs share their gates, so a pair is compared once."""

    def __init__(self, first_new: int) -> None:
        self._new_jobs = ((first_new, 1 << 62),)
        self._known: dict[tuple[tuple[int, ...], tuple[int, ...]], str | None] = {}

    def difference(self, new: Sequence[Gate], old: Sequence[Gate]) -> str | None:
        """The caller must keep the gates alive, since they are remembered by identity."""
        key = tuple(map(id, new)), tuple(map(id, old))
        if key not in self._known:
            self._known[key] = self._compare(new, old)
        return self._known[key]

    def _compare(self, new: Sequence[Gate], old: Sequence[Gate]) -> str | None:
        strict = [_members([gate for gate in gates if not gate.any_outcome]) for gates in (new, old)]
        if _members(new) == _members(old) and strict[0] == strict[1]:
            return None
        # A job that gains only new blockers runs again as their dependent.
        gained = subtract_ranges(subtract_ranges(_members(new), _members(old)), self._new_jobs)
        return "dependencies" if gained else DETAILS


def _members(gates: Sequence[Gate]) -> Ranges:
    return (
        gates[0].earlier if len(gates) == 1 else merge_ranges(span for gate in gates for span in gate.earlier)
    )
