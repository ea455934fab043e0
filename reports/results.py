"""A row for each job or attempt, tied to its logs. It comes from history alone, with no look at a log."""

import re
from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

from walkaway.common import progress
from walkaway.common.range_map import lookup
from walkaway.common.ranges import Ranges, count_ids, ids_in
from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, STATE_NAMES
from walkaway.eventstore.format.layout import Channel
from walkaway.eventstore.log import job_output
from walkaway.reports.allocations import output_paths
from walkaway.reports.workflow_view import WorkflowView

COLUMNS = (
    "name", "state", "reason", "attempts", "group_name", "command", "params", "id",
    "attempt", "outcome", "exit_code", "cause", "started", "ended", "seconds", "cpu_seconds", "max_rss_bytes",
    "stdout", "stderr", "stdout_bytes", "stderr_bytes", "log_folder",
    "runner", "host", "allocation", "slurm_id", "runner_log", "slurm_output",
)  # fmt: skip
JOBS_NAMED_MAX = 100_000  # In a statement.
_NEVER_STARTED = (None,) * (len(COLUMNS) - COLUMNS.index("attempt"))


class AttemptRow(NamedTuple):
    """One that started. While it runs, and if it was lost, what only its end can tell is None."""

    job: int
    attempt: int
    runner: str
    folder: int
    started: float
    ended: float | None
    outcome: str | None
    exit_code: int | None
    cause: str | None
    seconds: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None
    stdout_bytes: int | None
    stderr_bytes: int | None

    @property
    def log(self) -> tuple[str, int, int, int]:
        """What the functions of `job_output` take between the layout and the channel."""
        return self.runner, self.folder, self.job, self.attempt


class Place(NamedTuple):
    runner: str
    host: str
    allocation: int | None
    slurm_id: str | None
    runner_log: str
    slurm_output: str | None


def result_tuples(
    view: WorkflowView, jobs: Ranges | None = None, all_attempts: bool = False
) -> Iterator[tuple[Any, ...]]:
    """Each job with its last attempt or, with `all_attempts`, each attempt that started. In order of id."""
    state, definitions = view.state, view.definitions
    jobs = state.present if jobs is None else jobs
    if not count_ids(jobs):
        return
    places, reasons = runner_places(view), final_reasons(view)
    earlier_commands = _earlier_commands(view) if all_attempts else {}
    attempts = started_attempts(view, jobs)
    attempt = next(attempts, None)
    for ref, start, stop in definitions.pieces(jobs):
        progress.report("Listing jobs", start, len(state.job_states))
        chunk = definitions.catalog.chunk(ref)
        for job in range(start, stop):
            offset, code, starts = job - ref.first, state.job_states[job], state.starts(job)
            needs = definitions.needs(job) if lookup(state.resized, job) else chunk.needs_of(offset)
            head = (
                chunk.name(offset, job),
                STATE_NAMES[code],
                reasons[job] if code in (FAILED, CANCELED, DROPPED) else None,
                starts,
                needs.group,
                chunk.commands[offset],
                chunk.params[offset] if chunk.params else {},
                job,
            )
            while attempt is not None and attempt.job <= job:
                if attempt.job == job and (all_attempts or attempt.attempt == starts):
                    if earlier_commands:
                        command = earlier_commands.get((job, attempt.attempt), chunk.commands[offset])
                        head = (*head[:5], command, *head[6:])
                    yield head + _attempt_cells(view, attempt) + places[attempt.runner]
                attempt = next(attempts, None)
            if not starts and not all_attempts:
                yield head + _NEVER_STARTED


def parameter_names(view: WorkflowView, jobs: Ranges) -> list[str]:
    """The user's own that any of these jobs has, in the order in which they were declared."""
    catalog, names = view.definitions.catalog, dict[str, None]()
    for ref, start, stop in view.definitions.pieces(jobs):
        if ref.swept:
            declared: Iterable[Iterable[str]] = (axis.names for axis in catalog.sweep_of(ref)[0].grid.axes)
        else:
            declared = catalog.chunk(ref).params[start - ref.first : stop - ref.first]
        names.update(dict.fromkeys(chain.from_iterable(declared)))
    return [name for name in names if not _is_helper(name, names)]


def _is_helper(name: str, names: Container[str]) -> bool:
    """`walkaway run` adds parameters that number and name the jobs, and one for each such form as {/.}."""
    if re.fullmatch(r"#(label)?[0-9]+", name):
        return True
    return any(name.endswith(part) and name.removesuffix(part) in names for part in ("/.", "//", "/", "."))


def last_attempts(view: WorkflowView, jobs: Ranges, number: int | None = None) -> Iterator[AttemptRow]:
    """Of each of these jobs that has started, its last attempt, or the one with this number."""
    if not jobs:
        return
    wanted, job = iter(ids_in(jobs)), -1
    for attempt in started_attempts(view, jobs):
        while job < attempt.job:
            job = next(wanted)
        if attempt.job == job and attempt.attempt == (number or view.state.starts(job)):
            yield attempt


def _earlier_commands(view: WorkflowView) -> dict[tuple[int, int], str]:
    """By job and attempt, the commands from before an update."""
    if not view.state.earlier_chunks:
        return {}
    rows = view.tables.execute("select id, attempt, command from _earlier_commands").fetchall()
    return {(job, attempt): command for job, attempt, command in rows}


def started_attempts(view: WorkflowView, jobs: Ranges) -> Iterator[AttemptRow]:
    """In order of job and attempt. Those of jobs that lie between these may be included."""
    if len(jobs) > 1 and count_ids(jobs) <= JOBS_NAMED_MAX:
        return stream_attempts(view, f"job in (select unnest('{list(ids_in(jobs))}'::bigint[]))")
    return stream_attempts(view, f"job >= {jobs[0][0]:d} and job < {jobs[-1][1]:d}")


def stream_attempts(view: WorkflowView, condition: str) -> Iterator[AttemptRow]:
    tables = view.tables
    tables.execute("describe _attempts")
    # On a cursor of its own, the stream survives whatever else is asked meanwhile.
    relation = tables.connection.cursor().sql(
        f"select {', '.join(AttemptRow._fields)} from _attempts "
        f"where attempt is not null and {condition} order by job, attempt"
    )
    return map(AttemptRow._make, tables.fetch(relation))


def attempts_of(view: WorkflowView, job: int) -> list[AttemptRow]:
    return list(started_attempts(view, ((job, job + 1),))) if view.state.starts(job) else []


def runner_places(view: WorkflowView) -> dict[str, Place]:
    outputs = output_paths(view)
    rows = view.tables.execute("select id, host, allocation, slurm_id from runners").fetchall()
    return {
        runner: Place(runner, host, number, slurm_id, view.layout.runner_log(runner), outputs.get(number))
        for runner, host, number, slurm_id in rows
    }


def final_reasons(view: WorkflowView) -> list[str | None]:
    """By job id, why it was last failed or canceled, where its last attempt does not say it all."""
    state = view.state
    reasons: list[str | None] = [None] * len(state.job_states)
    if state.count(FAILED, CANCELED):
        spans = view.tables.execute(
            "select start, stop, if(type = 'Materialized', 'dependency', reason) from _spans "
            "where state in ('failed', 'canceled') order by line"
        )
        for start, stop, reason in spans.fetchall():
            reasons[start:stop] = [reason or None] * (stop - start)
    for start, stop in state.select(DROPPED):
        reasons[start:stop] = ["workflow" if state.canceled else "requested"] * (stop - start)
    return reasons


def _attempt_cells(view: WorkflowView, attempt: AttemptRow) -> tuple[Any, ...]:
    return (
        attempt.attempt,
        attempt.outcome,
        attempt.exit_code,
        attempt.cause,
        datetime.fromtimestamp(attempt.started, UTC),
        None if attempt.ended is None else datetime.fromtimestamp(attempt.ended, UTC),
        attempt.seconds,
        attempt.cpu_seconds,
        attempt.max_rss_bytes,
        None if attempt.stdout_bytes == 0 else log_file(view, attempt, "out"),
        None if attempt.stderr_bytes == 0 else log_file(view, attempt, "err"),
        attempt.stdout_bytes,
        attempt.stderr_bytes,
        attempt.folder,
    )


def log_file(view: WorkflowView, attempt: AttemptRow, channel: Channel) -> str:
    if view.state.settings.pack_output:
        return job_output.pack_path(view.layout, attempt.runner)
    return view.layout.job_log(*attempt.log, channel)
