"""Materializes jobs as there is room, and moves them between blocked, ready and canceled."""

from collections.abc import Callable, Iterable

from walkaway.common.ranges import Ranges, merge_ranges, subtract_ranges
from walkaway.eventstore.fold.state import (
    ASSIGNED,
    BLOCKED,
    CANCELED,
    READY,
    RUNNING,
    UNMATERIALIZED,
    IndexChanges,
)
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.instructions import PlanAgain
from walkaway.submitter.planning.policy import (
    MATERIALIZE_DEFAULT,
    MATERIALIZE_PER_SLOT,
    PIECES_PER_ROUND,
    TOP_UP_JOBS_MAX,
)
from walkaway.submitter.planning.round import Round
from walkaway.workflow.catalog.catalog import ChunkRef, Source
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX

HasEnough = Callable[[Round, Iterable[Source]], bool]  # Whether more jobs of these sources can wait.


def update_jobs(turn: Round, has_enough: HasEnough) -> None:
    state, jobs = turn.state, turn.jobs
    changes = state.index_changes or IndexChanges()
    came_back = merge_ranges(changes.came_back)
    if jobs.stale:
        jobs.stale = False
        jobs.ready.push(state.select(READY, within=subtract_ranges(((0, len(state.job_states)),), came_back)))
        came_back = merge_ranges((*state.select(BLOCKED), *came_back))
    _place(turn, came_back)
    _propagate_results(turn)
    if state.counts[UNMATERIALIZED]:
        _materialize(turn, has_enough)
        _propagate_results(turn)
    jobs.chains.rank_new_jobs()


def _place(turn: Round, jobs: Ranges) -> None:
    """Put jobs where their gates say. One that was sent behind its blockers may come back still blocked."""
    state = turn.state
    sorted_jobs = turn.jobs.dependencies.classify(state.select(BLOCKED, READY, within=jobs))
    if too_early := state.select(READY, within=sorted_jobs[BLOCKED]):
        turn.emit(ev.Requeued(too_early, "dependency", blocked=True))
    _free_or_cancel(turn, sorted_jobs)


def _free_or_cancel(turn: Round, sorted_jobs: dict[int, Ranges]) -> None:
    if freed := turn.state.select(BLOCKED, within=sorted_jobs[READY]):
        turn.emit(ev.Unblocked(freed))
    turn.jobs.ready.push(sorted_jobs[READY])
    if sorted_jobs[CANCELED]:
        turn.emit(ev.Canceled(sorted_jobs[CANCELED], "dependency"))


def _propagate_results(turn: Round) -> None:
    state = turn.state
    while state.index_changes and state.index_changes.ended:
        ended, state.index_changes.ended = state.index_changes.ended, []
        _free_or_cancel(turn, turn.jobs.dependencies.after_ends(ended))
    state.index_changes = IndexChanges()


def _materialize(turn: Round, has_enough: HasEnough) -> None:
    state = turn.state
    cursors = _cursors(turn)
    limit = state.settings.limits.max_materialize
    if limit is None:
        # A list of commands is on disk already, so holding it back would save nothing.
        for source in [source for source in cursors if not source.swept]:
            del cursors[source]
            unmaterialized = state.select(
                UNMATERIALIZED, within=((source.first, source.first + source.count),)
            )
            for ref, start, stop in turn.jobs.definitions.pieces(unmaterialized):
                _create(turn, ref, start, stop)
        _top_up_empty_sweeps(turn, cursors)
    for _ in range(PIECES_PER_ROUND):
        if has_enough(turn, cursors) or not _materialize_piece(turn, cursors, limit):
            return
    turn.instruct(PlanAgain())


def _top_up_empty_sweeps(turn: Round, cursors: dict[Source, int]) -> None:
    """Under the default limit a big sweep must not keep out a small one, or one of another group."""
    state, dependencies, fed = turn.state, turn.jobs.dependencies, 0
    if state.count(BLOCKED, READY, ASSIGNED, RUNNING) < MATERIALIZE_DEFAULT // 2:
        return
    for source, cursor in list(cursors.items()):
        if fed < PIECES_PER_ROUND and state.job_states.rfind(READY, source.first, cursor) < 0:
            ref, start, stop = _run_at(turn, cursor, TOP_UP_JOBS_MAX)
            if not dependencies.must_wait(ref, start):
                lacking = dependencies.first_unmaterialized_blocker(ref, start, stop)
                _create(turn, ref, start, lacking[0] if lacking else stop)
                _move_cursor(turn, cursors, source)
                fed += 1


def _move_cursor(turn: Round, cursors: dict[Source, int], source: Source) -> None:
    cursors[source] = turn.state.job_states.find(UNMATERIALIZED, cursors[source], source.first + source.count)
    if cursors[source] < 0:
        del cursors[source]


def _cursors(turn: Round) -> dict[Source, int]:
    """The first unmaterialized job of each source that has one."""
    cursors, start = {}, 0
    while (job := turn.state.job_states.find(UNMATERIALIZED, start)) >= 0:
        source = turn.jobs.definitions.catalog.source_of(job)
        cursors[source], start = job, source.first + source.count
    return cursors


def _materialize_piece(turn: Round, cursors: dict[Source, int], hard_limit: int | None) -> bool:
    """A job is materialized only after those it waits for, so the limit can never starve a dependency."""
    state = turn.state
    slots = sum(runner.slots for runner in state.open_runners())
    limit = hard_limit or max(MATERIALIZE_DEFAULT, MATERIALIZE_PER_SLOT * slots)
    room = limit - state.count(BLOCKED, READY, ASSIGNED, RUNNING)
    if not cursors or (room < min(limit // 4, CHUNK_JOBS_MAX) and state.counts[READY] > slots):
        return False
    if not state.count(READY, ASSIGNED, RUNNING):
        # Listed or resubmitted jobs may fill the limit while they wait for jobs that are still to come.
        room = max(room, 1 if hard_limit else TOP_UP_JOBS_MAX)
    if room <= 0:
        return False
    lacking = None
    for source in sorted(cursors, key=lambda source: (cursors[source] - source.first) / source.count):
        ref, start, stop = _run_at(turn, cursors[source], room)
        if found := turn.jobs.dependencies.first_unmaterialized_blocker(ref, start, stop):
            stop, lacking = found
        if start < stop:
            _create(turn, ref, start, stop)
            _move_cursor(turn, cursors, source)
            return True
    if lacking is None:
        return False
    _create_blocker(turn, lacking, room)
    for source in list(cursors):
        _move_cursor(turn, cursors, source)
    return True


def _create_blocker(turn: Round, job: int, room: int) -> None:
    """Follow a job's unmaterialized blockers, which lie ahead of every cursor, to one that has none."""
    while True:
        ref, start, stop = _run_at(turn, job, room)
        found = turn.jobs.dependencies.first_unmaterialized_blocker(ref, start, stop)
        if found is None or found[0] > start:
            _create(turn, ref, start, found[0] if found else stop)
            return
        job = found[1]


def _run_at(turn: Round, start: int, count_max: int) -> tuple[ChunkRef, int, int]:
    """The unmaterialized jobs that follow each other from `start`, which is one, within its chunk."""
    ref = turn.jobs.definitions.locate(start)
    states = turn.state.job_states[start : min(start + count_max, ref.first + ref.count)]
    return ref, start, start + len(states) - len(states.lstrip(bytes([UNMATERIALIZED])))


def _create(turn: Round, ref: ChunkRef, start: int, stop: int) -> None:
    found = turn.jobs.dependencies.classify(((start, stop),))
    turn.emit(ev.Materialized(start, stop - start, ref.name, ref.first, found[BLOCKED], found[CANCELED]))
    turn.jobs.ready.push(found[READY])
    turn.jobs.dependents.reaches.learn(ref)
