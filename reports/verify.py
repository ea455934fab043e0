"""`replay --verify`: checks the files, the two folds against each other, and the promises."""

from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from typing import Any

import msgspec
from msgspec import Struct

from walkaway.common.errors import InputError, WalkawayError
from walkaway.common.ranges import ids_in
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, DROPPED, STATE_NAMES, State
from walkaway.eventstore.format.commit import Commit, missing_file
from walkaway.eventstore.format.errors import DamageError
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream
from walkaway.eventstore.packs.packs import encode_snapshot, read_snapshot
from walkaway.eventstore.sql.views import Tables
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


class _Auditor:
    """Looks at the state between any two control commits of a full replay."""

    def __init__(self) -> None:
        self.overspending: list[str] = []
        self.snapshots: dict[int, bytes] = {}
        self.wanted_position = 0
        self._nodes = 0

    def __call__(self, state: State, next_commit: Commit) -> bool:
        if state.position == self.wanted_position:
            self.snapshots[state.position] = encode_snapshot(state)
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
    auditor = _Auditor()
    try:
        packed = History(store).packed
        snapshot = None if packed is None else read_snapshot(store, packed)
        auditor.wanted_position = snapshot.position if snapshot else 0
        history = History(store, keep=True, stop=auditor)
        history.include_tails()
    except InputError:
        raise
    except WalkawayError as error:
        return [Check("files", False, str(error))]
    state, tables = history.state, Tables(history)
    same = snapshot is None or auditor.snapshots.get(snapshot.position) == encode_snapshot(snapshot)
    checks: dict[str, tuple[Callable[[], Iterator[str] | list[str]], str]] = {
        "files": (lambda: _gaps(history), f"{state.lines:,} lines have their checksums, with no gap"),
        "job definitions": (lambda: _bad_chunks(history), f"{len(state.chunks):,} files are whole"),
        "snapshot": (
            lambda: [] if same else ["it differs from the fold of the events"],
            "it equals the fold of the events" if snapshot else "none is in use",
        ),
        "P5 one history": (lambda: fold_differences(state, tables), "the SQL and the Python fold agree"),
        "P3 nothing repeated": (
            lambda: _attempts(tables, _REPEATS, "was started unasked"),
            "no finished job ran again unasked",
        ),
        "P4 one live attempt": (
            lambda: _attempts(tables, _OVERLAPS, "began before the last was over"),
            "each attempt ended before the next began",
        ),
        "P6 bounded spending": (lambda: auditor.overspending, "no allocation was admitted past a limit"),
    }
    return [_run(name, find, assurance) for name, (find, assurance) in checks.items()]


def fold_differences(state: State, tables: Tables) -> Iterator[str]:
    """Where the SQL fold and the Python fold disagree."""
    in_sql = tables.execute("select id, state, attempts from _states order by id").fetchall()
    ids = ids_in(state.select(*range(BLOCKED, DROPPED)))
    in_python = [(job, STATE_NAMES[state.job_states[job]], state.starts(job)) for job in ids]
    yield from _differences("job", in_sql, in_python)
    runners = [(name, True) for name in state.released_runners]
    runners += [(runner.id, runner.sealed is not None) for runner in state.runners.values()]
    in_sql = tables.execute("select id, ended is not null from runners order by id").fetchall()
    yield from _differences("runner", in_sql, sorted(runners))
    allocations = [
        (each.number, each.scheduler_id, each.intent.group, each.ended and each.ended.state)
        for each in (*state.ended_allocations.values(), *state.allocations.values())
    ]
    in_sql = tables.execute(
        "select number, slurm_id, group_name, end_state from allocations order by 1"
    ).fetchall()
    yield from _differences("allocation", in_sql, sorted(allocations))
    in_sql = tables.execute(
        "select epoch, ended is not null from leases order by epoch desc limit 1"
    ).fetchall()
    lease = [(state.lease.acquired.epoch, state.lease.released)] if state.lease else []
    yield from _differences("lease", in_sql, lease)


def _differences(what: str, in_sql: list[Any], in_python: list[Any]) -> Iterator[str]:
    if in_sql != in_python:
        for one, other in zip_longest(in_sql, in_python):
            if one != other:
                yield f"{what} {one} in SQL is {other} in Python"


def _run(name: str, find: Callable[[], Iterator[str] | list[str]], assurance: str) -> Check:
    try:
        problems = list(islice(find(), PROBLEMS_SHOWN))
    except WalkawayError as error:
        problems = [str(error)]
    return Check(name, not problems, "; ".join(problems) or assurance)


def _gaps(history: History) -> Iterator[str]:
    """Replay has read every commit that is not packed. A packed one must keep its name, or be won again."""
    state = history.state
    lasts = {CONTROL: state.position} | {
        name: state.read_of(name) for name in (*state.released_runners, *state.runners)
    }
    for name, last in lasts.items():
        stream = Stream(history.store, name)
        if (number := stream.first_gap(last)) is not None:
            yield str(missing_file(stream.path(number)))


def _bad_chunks(history: History) -> Iterator[str]:
    store = history.store
    catalog = Definitions(history.state, store.read_job_file).catalog
    for name, first in history.state.chunks.items():
        try:
            count = len(msgspec.json.decode(store.read_job_file(name), type=Chunk).commands)
        except (msgspec.DecodeError, DamageError) as error:
            yield f"{store.layout.jobs}/{name}: {error}"
        else:
            if count != catalog.locate(first).count:
                yield f"{store.layout.jobs}/{name} holds {count} jobs, not {catalog.locate(first).count}"


def _attempts(tables: Tables, statement: str, fault: str) -> list[str]:
    return [
        f"attempt {attempt} of job id {job} {fault}" for job, attempt in tables.execute(statement).fetchall()
    ]
