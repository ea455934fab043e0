"""`replay --verify`: checks the files, the two folds against each other, and the promises."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import Any

import msgspec
from msgspec import Struct

from walkaway.calls.value_index import ValueFiles, ValueIndex
from walkaway.common.errors import DamageError, InputError, WalkawayError
from walkaway.common.ranges import ids_in
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, DROPPED, REMOVED, STATE_NAMES, SUCCEEDED, State
from walkaway.eventstore.fold.validate import state_problems
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.archive import ArchiveDisk
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.packs.packs import encode_snapshot, read_snapshot
from walkaway.eventstore.sql.cache_writer import cache_differences
from walkaway.eventstore.sql.views import Tables
from walkaway.reports.usage.totals import tally_differences
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.fleet.budget import committed_node_s
from walkaway.workflow.model.jobs import Chunk

PROBLEMS_SHOWN = 5

# A start that follows a success, or any earlier start of a job with rerun = false, with no resubmit between.
_REPEATS = """
with asked as (
    select unnest(range(start, stop)) as job, line from _spans where type = 'Requeued' and reason = 'resubmit'
), once as (
    select distinct unnest(range(span[1], span[2])) as job
    from (select unnest(_ranges(data, 'jobs')) as span from _rare
          where type = 'Assigned' and not (data->'needs'->>'rerun')::boolean)
), again as (select job, attempt, line from _log where type = 'Started' and attempt > 1)
select again.job, again.attempt from again
join _log last on last.job = again.job and last.attempt = again.attempt - 1
    and (last.outcome = 'succeeded' or (last.type = 'Started' and last.job in (from once)))
where not exists (from asked where asked.job = again.job and asked.line between last.line and again.line)
"""
# A start that the end or the loss of the attempt before it does not precede.
_OVERLAPS = """
with again as (select job, attempt, line from _log where type = 'Started' and attempt > 1), ends as (
    select job, line from _log where type = 'Ended' and job in (select job from again)
    union all select unnest(range(start, stop)), line from _spans where type = 'Released' and step = 0
)
select again.job, again.attempt from again left join ends on ends.job = again.job and ends.line < again.line
group by all having count(ends.line) < again.attempt - 1
"""


class Check(Struct, frozen=True):
    check: str
    passed: bool
    detail: str


class _ReplayObserver:
    """A `stop` rule for History that never stops. It looks at the state between any two control commits."""

    def __init__(self, snapshot: State | None) -> None:
        self.overspending: list[str] = []
        self.snapshot_matches = snapshot is None
        self._snapshot = snapshot
        self._nodes = 0

    def __call__(self, state: State, next_commit: Commit) -> bool:
        if self._snapshot is not None and state.position == self._snapshot.position:
            self.snapshot_matches = encode_snapshot(state) == encode_snapshot(self._snapshot)
        if not state.local:
            self._check_limits(state)
        return False

    def _check_limits(self, state: State) -> None:
        """A limit that `set` lowered may be passed already, so only growth past one is a fault."""
        nodes = sum(each.intent.nodes for each in state.allocations.values() if each.runners > each.departed)
        serving = {runner.allocation for runner in state.open_runners() if runner.held}
        working = sum(each.intent.nodes for each in state.allocations.values() if each.number in serving)
        if nodes > self._nodes and working > state.settings.node_limit:
            self.overspending.append(f"{working} nodes work at commit {state.position}")
        node_s, hours = committed_node_s(state, working_only=True), state.settings.limits.max_node_hours
        if hours is not None and nodes > self._nodes and node_s > hours * 3600 + 1:
            self.overspending.append(f"{node_s / 3600:.4g} node-hours are taken at commit {state.position}")
        self._nodes = nodes


def verify(store: Store) -> list[Check]:
    try:
        if isinstance(store.disk, ArchiveDisk):
            store.disk.archive.check()
        packed = History(store).packed
        snapshot = None if packed is None else read_snapshot(store, packed)
        observer = _ReplayObserver(snapshot)
        history = History(store, keep=True, stop=observer)
        history.include_tails()
    except InputError:
        raise
    except WalkawayError as error:
        return [Check("files", False, str(error))]
    state, tables = history.state, Tables(history)
    return [
        Check(
            "files",
            True,
            f"{state.lines:,} lines have their checksums, with no gap",
        ),
        _check("job definitions", _bad_chunks(history), f"{len(state.chunks):,} files are whole"),
        _check(
            "snapshot",
            [] if observer.snapshot_matches else ["it differs from the fold of the events"],
            "it equals the fold of the events" if snapshot else "none is in use",
        ),
        _check(
            "query cache",
            chain(cache_differences(history), tally_differences(WorkflowView(history))),
            "what queries take from it equals the events",
        ),
        _check(
            "P5 one history",
            chain(state_problems(state), fold_differences(state, tables)),
            "the SQL and the Python fold agree",
        ),
        _check(
            "P3 nothing repeated",
            _bad_attempts(tables, _REPEATS, "was started unasked"),
            "no finished job ran again unasked",
        ),
        *_value_checks(history),
        _check(
            "P4 one live attempt",
            _bad_attempts(tables, _OVERLAPS, "began before the last was over"),
            "each attempt ended before the next began",
        ),
        _check("P6 bounded spending", observer.overspending, "no allocation was admitted past a limit"),
    ]


def _check(name: str, problems: Iterable[str], detail_if_passed: str) -> Check:
    """The problems come from a generator, so an error in looking for them fails this check alone."""
    try:
        shown = list(islice(problems, PROBLEMS_SHOWN))
    except WalkawayError as error:
        shown = [str(error)]
    return Check(name, not shown, "; ".join(shown) or detail_if_passed)


def fold_differences(state: State, tables: Tables) -> Iterator[str]:
    """Where the SQL fold and the Python fold disagree."""

    def compare(subject: str, statement: str, in_python: list[Any]) -> Iterator[str]:
        in_sql = tables.execute(statement).fetchall()
        if in_sql != in_python:  # Comparing whole lists first is much faster on a million jobs.
            for sql_row, python_row in zip_longest(in_sql, in_python):
                if sql_row != python_row:
                    yield f"{subject} {sql_row} in SQL is {python_row} in Python"

    materialized = ids_in(state.select(*range(BLOCKED, DROPPED), REMOVED))
    jobs = [(job, STATE_NAMES[state.job_states[job]], state.starts(job)) for job in materialized]
    yield from compare("job", "select id, state, attempts from _states order by id", jobs)

    runners = [(name, True) for name in state.released_runners]
    runners += [(runner.id, runner.sealed is not None) for runner in state.runners.values()]
    known = {name for name, _ in runners}
    in_sql = tables.execute("select id, ended is not null from runners").fetchall()
    runners += [(name, True) for name, _ in in_sql if name not in known and state.is_over(name)]
    yield from compare("runner", "select id, ended is not null from runners order by id", sorted(runners))

    allocations = sorted(
        (each.number, each.scheduler_id, each.intent.group, each.ended and each.ended.state)
        for each in (*state.ended_allocations.values(), *state.allocations.values())
    )
    kept = [row[0] for row in allocations]
    which = f"number in (select unnest({kept}))" if state.forgotten_allocations else "true"
    statement = (
        f"select number, slurm_id, group_name, end_state from allocations where {which} order by number"
    )
    yield from compare("allocation", statement, allocations)

    lease = [(state.lease.acquired.epoch, state.lease.released)] if state.lease else []
    yield from compare(
        "lease", "select epoch, ended is not null from leases order by epoch desc limit 1", lease
    )


def _bad_chunks(history: History) -> Iterator[str]:
    store = history.store
    catalog = Definitions(history.state, store.read_job_file).catalog
    for name, first in (history.state.earlier_chunks | history.state.chunks).items():
        try:
            count = len(msgspec.json.decode(store.read_job_file(name), type=Chunk).commands)
        except (msgspec.DecodeError, DamageError) as error:
            yield f"{store.layout.jobs}/{name}: {error}"
        else:
            if count != catalog.locate(first).count:
                yield f"{store.layout.jobs}/{name} holds {count} jobs, not {catalog.locate(first).count}"


def _value_checks(history: History) -> list[Check]:
    if "calls" not in history.state.features:
        return []
    return [_check("P3 values kept", _bad_values(history), "every call that succeeded has its value, whole")]


def _bad_values(history: History) -> Iterator[str]:
    """It compares checksums, and unpickles nothing."""
    index = ValueIndex(history)
    with contextlib.closing(ValueFiles(history.store)) as files:
        for job in filter(index.is_call, ids_in(history.state.select(SUCCEEDED))):
            ending = index.ending(job)
            try:
                if ending is None or ending.event.value is None:
                    raise DamageError("it succeeded with no value")
                files.read(ending.runner, ending.event.value)
            except (DamageError, OSError) as error:
                yield f"job {index.definitions.catalog.name_of(job)}: {error}"


def _bad_attempts(tables: Tables, statement: str, fault: str) -> Iterator[str]:
    for job, attempt in tables.execute(statement).fetchall():
        yield f"attempt {attempt} of job id {job} {fault}"
