"""All that the page and the text summaries say of a workflow, gathered once."""

from collections import Counter
from functools import cached_property
from itertools import chain, islice

from walkaway.common.ranges import ids_in, to_ranges
from walkaway.eventstore.fold import state as codes
from walkaway.reports.cost import accounting
from walkaway.reports.results import last_attempts
from walkaway.reports.usage import stats
from walkaway.reports.usage.stats import Row
from walkaway.reports.usage.tallies import AttemptUsage
from walkaway.reports.usage.totals import UsageTotals
from walkaway.reports.workflow_view import WorkflowView

JOBS_LISTED_MAX = 2000

_WORST_FIRST = (
    (codes.FAILED,),
    (codes.CANCELED, codes.DROPPED),
    (codes.RUNNING, codes.ASSIGNED, codes.READY, codes.BLOCKED, codes.UNMATERIALIZED),
    (codes.SUCCEEDED,),
)


class ReportData:
    def __init__(self, view: WorkflowView, *, rate: float | None = None, sacct_timeout_s: float) -> None:
        state = view.state
        self.view = view
        listed = chain.from_iterable(ids_in(state.select(*alike)) for alike in _WORST_FIRST)
        self._last: dict[int, AttemptUsage | None] = dict.fromkeys(islice(listed, JOBS_LISTED_MAX))
        self.totals = UsageTotals(view, self._watch)
        self.outcomes = sum((Counter(kind.outcomes) for kind in self.totals.kinds.values()), Counter[str]())
        self.kinds = stats.kind_rows(self.totals)
        self.nodes = stats.node_rows(self.totals)
        uses = accounting.ask_sacct([view], sacct_timeout_s)
        costs = accounting.workflow_costs(self.totals, uses, view.layout.root)
        self.allocations = accounting.allocation_rows(costs, rate)
        self.total = accounting.total_row(costs, rate)
        self.shares = accounting.kind_shares(self.totals, costs, rate)

    def _watch(self, attempt: AttemptUsage) -> None:
        if attempt.job in self._last:
            self._last[attempt.job] = attempt

    @cached_property
    def errors(self) -> list[Row]:
        """Looking for errors loads DuckDB, so a local run in which nothing failed skips it."""
        state = self.view.state
        no_errors = (
            state.local
            and set(self.outcomes) <= {"succeeded", "running"}
            and not (state.count(codes.FAILED, codes.CANCELED, codes.DROPPED) or state.paused)
            and not any(hook.exit_code for hook in state.hooks_done.values() if hook.hook != "report")
            and not any(
                each.ended and (each.ended.wasted or each.ended.refusal)
                for each in self.view.allocations.values()
            )
            and not state.outputs_lost
            and not any(runner.had_errors for runner in self.totals.runners.values())
        )
        if no_errors:
            return []
        from walkaway.reports.errors import error_groups

        return error_groups(self.view)

    def job_rows(self) -> list[Row]:
        """The first JOBS_LISTED_MAX jobs, failures first, each with its last attempt."""
        state, catalog = self.view.state, self.view.definitions.catalog
        if self.totals.is_from_cache:
            self._look_up_earlier_attempts()
        names = {job: catalog.name_of(job) for job in sorted(self._last)}
        return [
            {
                "name": names[job],
                "state": codes.STATE_NAMES[state.job_states[job]],
                "attempts": state.starts(job),
                "outcome": last and last.outcome,
                "exit_code": last and last.exit_code,
                "seconds": last and last.ended - last.started,
                "host": last and self.totals.runners[last.runner].host,
            }
            for job, last in self._last.items()
        ]

    def _look_up_earlier_attempts(self) -> None:
        """Those that ended before the pass over history began."""
        unseen = to_ranges(job for job, last in self._last.items() if last is None)
        for row in last_attempts(self.view, unseen):
            heard = self.totals.runners[row.runner].heard
            ended = row.started + (max(heard - row.started, 0.0) if row.seconds is None else row.seconds)
            self._last[row.job] = AttemptUsage(
                row.job,
                row.attempt,
                row.runner,
                row.started,
                ended,
                row.outcome or "running",
                row.exit_code,
                0,
            )
