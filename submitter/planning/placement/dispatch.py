"""Hands ready jobs to runners: first what fits now, then a backlog, then what waits behind those."""

import math
from itertools import groupby, islice

from walkaway.common.ranges import Ranges, ids_in, subtract_ranges, to_ranges
from walkaway.eventstore.fold.state import ASSIGNED, RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning import policy
from walkaway.submitter.planning.index.ready import Line, ReadyQueue, in_serving_order
from walkaway.submitter.planning.placement.capacity import RunnerCapacity, in_time
from walkaway.submitter.planning.placement.estimates import expected_s, time_needed_s, trusts_nodes
from walkaway.submitter.planning.placement.pools import Pools, claims_of
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.resources import NOTHING


def dispatch(turn: Round) -> list[RunnerCapacity]:
    """Returns the runners that may be given work, each with the room that it has left."""
    state = turn.state
    capacities = [RunnerCapacity(state, each) for each in state.runners.values() if turn.is_serving(each)]
    # The fullest are filled first, so that the last jobs gather on a few nodes and the others can leave.
    capacities.sort(key=lambda each: -each.runner.fullness)
    groups = turn.jobs.ready.by_group().values()
    lines = [queue.line for queues in groups for queue in in_time(state, queues, capacities)]
    pools = Pools(state, turn.jobs)
    _fill_free_slots(turn, pools, lines, capacities)
    for capacity in capacities:
        capacity.reserved = NOTHING
    for queue in islice(in_serving_order(lines), policy.QUEUES_PREFETCHED_MAX):
        _prefetch(turn, pools, queue, capacities)
    if not any(line.count for line in lines):
        for capacity in capacities:
            _send_dependents_ahead(turn, capacity)
    return capacities


def _fill_free_slots(turn: Round, pools: Pools, lines: list[Line], capacities: list[RunnerCapacity]) -> None:
    """A retry goes last to the node where it failed, in case the node is to blame."""
    failing = set()
    if turn.capabilities.excludes_hosts:
        failing = {each.runner.id for each in capacities if each.runner.quick_failures}
    for queue in in_serving_order(lines):
        if not any(each.has_free_cpus for each in capacities):
            break
        avoided = queue.placement.failed_on if queue.placement.failed_on in failing else None
        _fill(turn, pools, queue, [each for each in capacities if each.runner.id != avoided])
    put_off = [line for line in lines if line.count and line.front.placement.failed_on in failing]
    for queue in in_serving_order(put_off):
        _fill(
            turn, pools, queue, [each for each in capacities if each.runner.id == queue.placement.failed_on]
        )


def _suitable(turn: Round, queue: ReadyQueue, capacities: list[RunnerCapacity]) -> list[RunnerCapacity]:
    needed_s = time_needed_s(turn.state, queue.placement)
    return [each for each in capacities if not each.closed and each.suits(queue.needs, needed_s)]


def _fill(turn: Round, pools: Pools, queue: ReadyQueue, capacities: list[RunnerCapacity]) -> None:
    suitable = _suitable(turn, queue, capacities)
    if queue.needs_whole_nodes:
        _fill_whole_nodes(turn, pools, queue, suitable)
        return
    for capacity in suitable:
        if count := min(queue.count, capacity.room(queue.needs), pools.startable(queue)):
            _assign(turn, pools, queue, count, capacity)
    # What still waits keeps its place, or a stream of small jobs would starve a big one.
    for capacity in suitable[: pools.startable(queue)]:
        capacity.reserve(queue.needs)


def _fill_whole_nodes(turn: Round, pools: Pools, queue: ReadyQueue, suitable: list[RunnerCapacity]) -> None:
    nodes = queue.needs.nodes
    by_allocation: dict[int | str, list[RunnerCapacity]] = {}
    for capacity in suitable:
        runner = capacity.runner
        by_allocation.setdefault(runner.allocation or runner.joined.scheduler_id or runner.id, []).append(
            capacity
        )
    large_enough = [members for members in by_allocation.values() if len(members) >= nodes]
    for members in large_enough:
        while pools.startable(queue) and len(empty := [each for each in members if each.empty]) >= nodes:
            _assign(turn, pools, queue, 1, empty[0], tuple(each.runner for each in empty[1:nodes]))
    # For each job that still waits, let the nodes that it needs run empty.
    for members in large_enough[: pools.startable(queue)]:
        for capacity in sorted(members, key=lambda each: bool(each.runner.held))[:nodes]:
            capacity.closed = True


def _prefetch(turn: Round, pools: Pools, queue: ReadyQueue, capacities: list[RunnerCapacity]) -> None:
    """Queue jobs on runners, so that a slot is filled the moment it frees."""
    needs, suitable = queue.needs, _suitable(turn, queue, capacities)
    each_s = expected_s(turn, needs)
    is_short = each_s is not None and each_s <= policy.BACKLOG_JOB_MAX_S and not queue.needs_whole_nodes
    if each_s is not None and is_short:
        round_trip_s = policy.BACKLOG_POLLS * turn.state.settings.timing.poll_s
        loads = max(1.0, round_trip_s / max(each_s, 1e-4))
        fair_share = math.ceil(queue.waiting / max(len(suitable), 1))
        for capacity in suitable:
            depth = min(loads, policy.BACKLOG_JOBS_MAX / capacity.node.count_fitting(needs))
            if (
                pools.startable(queue)
                and _takes_backlog(turn, queue, capacity, each_s)
                and capacity.room(needs, 1 + depth)
            ):
                room = capacity.room(needs, 1 + depth * policy.BACKLOG_REFILL)
                _assign(
                    turn, pools, queue, min(queue.count, fair_share, room, pools.startable(queue)), capacity
                )
    if not is_short or needs.cpus > 1:  # Smaller jobs from further back would take its place.
        for capacity in suitable[: pools.startable(queue)]:
            capacity.closed = True


def _takes_backlog(turn: Round, queue: ReadyQueue, capacity: RunnerCapacity, each_s: float) -> bool:
    """A node that may be bad gets none, since it would fail them all."""
    runner = capacity.runner
    if turn.capabilities.excludes_hosts and queue.placement.failed_on == runner.id:
        return False
    proven = trusts_nodes(turn) or (runner.successes > 0 and len(runner.quick_failures) <= 2)
    return proven and capacity.left_s >= time_needed_s(turn.state, queue.placement) + each_s


def _assign(
    turn: Round,
    pools: Pools,
    queue: ReadyQueue,
    count: int,
    capacity: RunnerCapacity,
    partners: tuple[RunnerState, ...] = (),
) -> None:
    needed_s = time_needed_s(turn.state, queue.placement)
    fresh_only = capacity.fresh and needed_s > capacity.left_s * 0.9
    taken = queue.take(count)
    pools.take(queue.needs, count)
    if len(capacity.sent) < policy.SENT_AHEAD_MAX and count <= capacity.node.cpus:
        capacity.sent += ids_in(taken)
    # A resubmit or an update clears a job's past, so whatever it saved before that does not count.
    has_past = turn.state.failure_history.__contains__
    continued = to_ranges(filter(has_past, ids_in(taken))) if queue.needs.checkpoint else ()
    parts = (
        (*key, jobs, continues)
        for continues, part in ((False, subtract_ranges(taken, continued)), (True, continued))
        for key, jobs in _by_chunk_and_attempt(turn, part).items()
    )
    for chunk, chunk_first, attempt, jobs, continues in list(parts):
        turn.emit(
            ev.Assigned(
                capacity.runner.id,
                tuple(jobs),
                attempt,
                queue.needs,
                chunk,
                chunk_first,
                fresh_only=fresh_only,
                expected_s=None if fresh_only else needed_s or None,
                partners=tuple(runner.id for runner in partners),
                hosts=tuple(runner.host for runner in (capacity.runner, *partners)) if partners else (),
                alone=queue.needs_whole_nodes,
                announce=queue.placement.announce,
                continues=continues,
            )
        )


def _by_chunk_and_attempt(turn: Round, jobs: Ranges) -> dict[tuple[str, int, int], list[tuple[int, int]]]:
    state = turn.state
    found: dict[tuple[str, int, int], list[tuple[int, int]]] = {}
    for ref, start, stop in turn.jobs.definitions.pieces(jobs):
        if state.none_has_started(start, stop):
            found.setdefault((ref.name, ref.first, 1), []).append((start, stop))
            continue
        for starts, run in groupby(range(start, stop), state.starts):
            ids = list(run)
            found.setdefault((ref.name, ref.first, starts + 1), []).append((ids[0], ids[-1] + 1))
    return found


def _send_dependents_ahead(turn: Round, capacity: RunnerCapacity) -> None:
    """Send tiny jobs along behind their blockers, since a round trip for each link would dwarf a chain."""
    state, dependencies, runner = turn.state, turn.jobs.dependencies, capacity.runner
    sent = set(capacity.sent)
    for blocker in capacity.sent:  # It grows as we go.
        for job in dependencies.next_in_line(blocker)[: capacity.node.cpus]:
            blockers = dependencies.few_blockers(job)
            if len(sent) >= policy.SENT_AHEAD_MAX or not blockers or not sent.issuperset(blockers):
                continue
            placement = turn.jobs.ready.placement(job)
            needs, each_s = placement.needs, expected_s(turn, placement.needs)
            tiny = each_s is not None and each_s < state.settings.timing.poll_s
            plain = needs.nodes == 1 and not placement.announce and runner.exclusive_job is None
            limited = bool(claims_of(needs, state.settings.limits))
            if limited or not (tiny and plain and capacity.suits(needs, time_needed_s(state, placement))):
                continue
            assert all(state.job_states[each] == ASSIGNED for each in blockers)
            ref = turn.jobs.definitions.locate(job)
            after = tuple((each, state.starts(each) + 1) for each in blockers)
            jobs, attempt = ((job, job + 1),), state.starts(job) + 1
            turn.emit(ev.Assigned(runner.id, jobs, attempt, needs, ref.name, ref.first, after=after))
            dependencies.forget(jobs)
            sent.add(job)
            capacity.sent.append(job)
