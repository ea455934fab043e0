"""Hands ready jobs to runners: first what fits now, then a backlog, then what waits behind those."""

import math
from collections.abc import Iterator
from itertools import groupby, islice

from walkaway.common.ranges import Ranges, ids_in
from walkaway.eventstore.fold.state import ASSIGNED, RunnerState, State
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.jobs.ready import ReadyQueue, in_serving_order
from walkaway.submitter.planning.placement.estimates import (
    how_many_fit,
    is_fresh,
    per_node,
    shape_of,
    time_left_s,
    time_needed_s,
    typical_s,
)
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.jobs import Needs, room_for_either

QUEUES_PREFETCHED_MAX = 256  # A backlog only saves time, so a round need not look at every lot for it.
BACKLOG_JOB_MAX_S = 300.0  # For longer jobs, the wait for the next assignment is a small loss.
BACKLOG_POLLS = 6  # A result's way to the submitter and a new job's way back, with some to spare.
BACKLOG_JOBS_MAX = 8192
BACKLOG_REFILL = 1.5  # Refilling past the mark keeps assignments few and large.
BOUND_JOBS_MAX = 1000


class RunnerCapacity:
    """One runner's room in this round."""

    def __init__(self, state: State, runner: RunnerState) -> None:
        self.runner = runner
        self.shape = shape_of(runner)
        self.left_s = time_left_s(state, runner)
        self.fresh = is_fresh(state, runner)
        self.reserved = (0, 0, 0)  # CPUs, memory and GPUs held back for jobs that are first in line.
        self.closed = False  # To all that is further back in line.
        self.sent: list[int] = []

    def suits(self, needs: Needs, needed_s: float) -> bool:
        """Whether such a job could run here if the runner were empty."""
        in_time = self.fresh or needed_s < self.left_s
        return in_time and needs.group in self.runner.groups and per_node(needs, self.shape) > 0

    def room(self, needs: Needs, scale: float = 1.0) -> int:
        runner, shape = self.runner, self.shape
        if self.closed or runner.exclusive_job is not None:
            return 0
        return how_many_fit(
            needs,
            shape.cpus * scale - runner.cpus - self.reserved[0],
            (shape.memory_bytes or math.inf) * scale - runner.memory_bytes - self.reserved[1],
            shape.gpus * scale - runner.gpus - self.reserved[2],
        )

    def keep(self, needs: Needs) -> None:
        self.reserved = room_for_either(self.reserved, needs)

    @property
    def empty(self) -> bool:
        return not (self.runner.held or self.closed or self.reserved[0]) and self.runner.exclusive_job is None


def dispatch(turn: Round) -> list[RunnerCapacity]:
    state = turn.state
    capacities = [
        RunnerCapacity(state, runner) for runner in state.runners.values() if turn.is_serving(runner)
    ]
    groups = turn.jobs.ready.by_group()
    shapes = [queue.shape for queues in groups.values() for queue in in_time(state, queues, capacities)]
    # A retry goes last on the node where it failed, in case the node is to blame.
    wary = {
        capacity.runner.id for capacity in capacities if capacity.runner.quick_failures and not state.local
    }
    for queue in in_serving_order(shapes):
        if not any(
            capacity.runner.cpus < capacity.shape.cpus and not capacity.closed for capacity in capacities
        ):
            break
        avoided = queue.placement.failed_on if queue.placement.failed_on in wary else None
        _fill(turn, queue, [capacity for capacity in capacities if capacity.runner.id != avoided])
    for queue in in_serving_order(
        each for each in shapes if each.count and each.front.placement.failed_on in wary
    ):
        _fill(
            turn,
            queue,
            [capacity for capacity in capacities if capacity.runner.id == queue.placement.failed_on],
        )
    for capacity in capacities:
        capacity.reserved = (0, 0, 0)
    for queue in islice(in_serving_order(shapes), QUEUES_PREFETCHED_MAX):
        _prefetch(turn, queue, capacities)
    if not any(shape.count for shape in shapes):
        for capacity in capacities:
            _send_dependents_ahead(turn, capacity)
    return capacities


def in_time(state: State, queues: list[ReadyQueue], capacities: list[RunnerCapacity]) -> Iterator[ReadyQueue]:
    """The lots for which some runner of their group has time enough."""
    serving = (
        capacity for capacity in capacities if queues and queues[0].needs.group in capacity.runner.groups
    )
    longest_s = max((math.inf if capacity.fresh else capacity.left_s for capacity in serving), default=0.0)
    return (queue for queue in queues if longest_s and time_needed_s(state, queue.placement) < longest_s)


def _fill(turn: Round, queue: ReadyQueue, capacities: list[RunnerCapacity]) -> None:
    needs, needed_s = queue.needs, time_needed_s(turn.state, queue.placement)
    suitable = [
        capacity for capacity in capacities if not capacity.closed and capacity.suits(needs, needed_s)
    ]
    if needs.nodes > 1 or queue.placement.alone:
        _fill_whole_nodes(turn, queue, suitable)
        return
    for capacity in suitable:
        if count := min(queue.count, capacity.room(needs)):
            _assign(turn, queue, count, capacity)
    # What still waits keeps its place, or a stream of small jobs would starve a big one.
    for capacity in suitable[: queue.waiting]:
        capacity.keep(needs)


def _fill_whole_nodes(turn: Round, queue: ReadyQueue, suitable: list[RunnerCapacity]) -> None:
    nodes = queue.needs.nodes
    teams: dict[int | str, list[RunnerCapacity]] = {}
    for capacity in suitable:
        teams.setdefault(capacity.runner.allocation or capacity.runner.id, []).append(capacity)
    for team in teams.values():
        while queue.count and len(empty := [capacity for capacity in team if capacity.empty]) >= nodes:
            _assign(turn, queue, 1, empty[0], tuple(capacity.runner for capacity in empty[1:nodes]))
    for team in [team for team in teams.values() if len(team) >= nodes][: queue.waiting]:
        for capacity in sorted(team, key=lambda capacity: bool(capacity.runner.held))[:nodes]:
            capacity.closed = True


def _prefetch(turn: Round, queue: ReadyQueue, capacities: list[RunnerCapacity]) -> None:
    """Queue jobs on runners, so that a slot is filled the moment it frees."""
    state, needs = turn.state, queue.needs
    needed_s, each_s = time_needed_s(state, queue.placement), typical_s(state, needs)
    suitable = [
        capacity for capacity in capacities if not capacity.closed and capacity.suits(needs, needed_s)
    ]
    if each_s is None or each_s > BACKLOG_JOB_MAX_S or needs.nodes > 1 or queue.placement.alone:
        for capacity in suitable[: queue.waiting]:
            capacity.closed = True
        return
    round_trip_s = BACKLOG_POLLS * state.settings.timing.poll_s
    fair_share = math.ceil(queue.shape.count / max(len(suitable), 1))
    for capacity in suitable:
        runner = capacity.runner
        proven = (
            state.local or state.jobs_fail_everywhere or (runner.successes and not runner.quick_failures[2:])
        )
        if (
            not proven
            or capacity.left_s < needed_s + each_s
            or (not state.local and queue.placement.failed_on == runner.id)
        ):
            continue
        depth = min(
            max(1.0, round_trip_s / max(each_s, 1e-4)), BACKLOG_JOBS_MAX / per_node(needs, capacity.shape)
        )
        if queue.count and capacity.room(needs, 1 + depth):
            count = min(queue.count, fair_share, capacity.room(needs, 1 + depth * BACKLOG_REFILL))
            _assign(turn, queue, count, capacity)
    if needs.cpus > 1:
        for capacity in suitable[: queue.waiting]:
            capacity.closed = True


def _assign(
    turn: Round,
    queue: ReadyQueue,
    count: int,
    capacity: RunnerCapacity,
    partners: tuple[RunnerState, ...] = (),
) -> None:
    state, placement = turn.state, queue.placement
    needed_s = time_needed_s(state, placement)
    fresh_only = capacity.fresh and needed_s > capacity.left_s * 0.9
    team = (capacity.runner, *partners) if partners else ()
    taken = queue.take(count)
    if len(capacity.sent) < BOUND_JOBS_MAX and count <= capacity.shape.cpus:
        capacity.sent += ids_in(taken)
    for (chunk, chunk_first, attempt), jobs in _by_chunk_and_attempt(turn, taken).items():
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
                hosts=tuple(runner.joined.process.host for runner in team),
                alone=placement.alone or bool(partners),
                announce=placement.announce,
            )
        )


def _by_chunk_and_attempt(turn: Round, jobs: Ranges) -> dict[tuple[str, int, int], list[tuple[int, int]]]:
    state = turn.state
    found: dict[tuple[str, int, int], list[tuple[int, int]]] = {}
    for ref, start, stop in turn.jobs.definitions.pieces(jobs):
        if state.attempt_counts.count(0, 2 * start, 2 * stop) == 2 * (stop - start):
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
    for blocker in capacity.sent:
        for job in dependencies.next_in_line(blocker)[: capacity.shape.cpus]:
            blockers = dependencies.few_blockers(job)
            if len(sent) >= BOUND_JOBS_MAX or not blockers or not sent.issuperset(blockers):
                continue
            placement = turn.jobs.ready.placement(job)
            needs, each_s = placement.needs, typical_s(state, placement.needs)
            tiny = each_s is not None and each_s < state.settings.timing.poll_s
            plain = needs.nodes == 1 and not placement.announce and runner.exclusive_job is None
            if not (tiny and plain and capacity.suits(needs, time_needed_s(state, placement))):
                continue
            assert all(state.job_states[each] == ASSIGNED for each in blockers)
            ref = turn.jobs.definitions.locate(job)
            after = tuple((each, state.starts(each) + 1) for each in blockers)
            jobs, attempt = ((job, job + 1),), state.starts(job) + 1
            turn.emit(ev.Assigned(runner.id, jobs, attempt, needs, ref.name, ref.first, after=after))
            dependencies.forget(jobs)
            sent.add(job)
            capacity.sent.append(job)
