"""Picks jobs by name, glob, outcome or SQL, for `results`, `cancel` and `resubmit`."""

from collections.abc import Sequence
from typing import get_args

from msgspec import Struct

from walkaway.common.errors import InputError
from walkaway.common.ranges import (
    Ranges,
    count_ids,
    intersect_ranges,
    merge_ranges,
    subtract_ranges,
    to_ranges,
)
from walkaway.eventstore.fold.state import FAILED, GONE
from walkaway.eventstore.format.events import Outcome
from walkaway.reports.unmaterialized import matching_unmaterialized
from walkaway.reports.workflow_view import WorkflowView

OUTCOMES = (*get_args(Outcome), "returned")

_LAST_OUTCOMES = """
select job from _attempts group by job
having list_contains(?::varchar[], arg_max_null(outcome, coalesce(attempt, 0)))
union select id from _codes where state = 'canceled' and list_contains(?::varchar[], state)
"""


class Selection(Struct, frozen=True):
    """`failed` and `outcomes` add up. Names and `where` each narrow the choice."""

    names: Sequence[str] = ()
    failed: bool = False
    outcomes: Sequence[str] = ()
    where: str | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.names or self.failed or self.outcomes) and self.where is None


def select_jobs(view: WorkflowView, selection: Selection) -> Ranges:
    chosen: Ranges = merge_ranges([(0, len(view.state.job_states))])
    if selection.names:
        chosen = merge_ranges(span for name in selection.names for span in find_jobs(view, name))
    if selection.failed or selection.outcomes:
        failed = view.state.select(FAILED) if selection.failed else ()
        chosen = intersect_ranges(chosen, merge_ranges((*failed, *_by_outcome(view, selection.outcomes))))
    if selection.where is not None:
        relation = view.tables.query(f"select id from jobs where (\n{selection.where}\n)")
        later = matching_unmaterialized(view, selection.where, chosen)
        materialized = to_ranges(row[0] for row in view.tables.fetch(relation))
        return intersect_ranges(chosen, merge_ranges((*materialized, *later)))
    # Removed jobs are chosen only by a condition, or by a name or glob that matches no others.
    present = subtract_ranges(chosen, view.state.select(*GONE, within=chosen))
    return present if present or not selection.names else chosen


def find_jobs(view: WorkflowView, pattern: str) -> Ranges:
    found = view.definitions.catalog.find(pattern)
    if not found:
        raise InputError(f"No job is named {pattern!r}. `walkaway results` lists the jobs.")
    return found


def find_one_job(view: WorkflowView, name: str) -> int:
    found = find_jobs(view, name)
    if (count := count_ids(found)) > 1:
        first = view.definitions.catalog.name_of(found[0][0])
        raise InputError(f"{name!r} matches {count:,} jobs. Name one of them, such as {first!r}.")
    return found[0][0]


def _by_outcome(view: WorkflowView, outcomes: Sequence[str]) -> Ranges:
    for outcome in outcomes:
        if outcome not in OUTCOMES:
            raise InputError(f"{outcome!r} is not an outcome. The outcomes are {', '.join(OUTCOMES)}.")
    if not outcomes:
        return ()
    return to_ranges(row[0] for row in view.tables.execute(_LAST_OUTCOMES, [list(outcomes)] * 2).fetchall())
