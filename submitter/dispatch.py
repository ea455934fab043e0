"""Hands ready jobs to runners: first what fits now, then a backlog, then what waits behind those."""

import math
from collections.abc import Iterator
from itertools import groupby, islice

from walkaway.eventstore import events as ev
from walkaway.eventstore.state import ASSIGNED, Runner, State
from walkaway.submitter.estimates import (
    how_many_fit,
    is_fresh,
    per_node,
    shape_of,
    time_left_s,
    time_needed_s,
    typical_s,
)
from walkaway.submitter.ready import Lot, in_serving_order
from walkaway.submitter.round import Round
from walkaway.workflow.jobs import Needs, room_for_either
from walkaway.workflow.ranges import Ranges, ids_in

LOTS_STOCKED_MAX = 256  # A backlog only saves time, so a round need not look at every lot for it.
BACKLOG_JOB_MAX_S = 300.0  # For longer jobs, the wait for the next assignment is a small loss.
BACKLOG_POLLS = 6  # A result's way to the submitter and a new job's way back, with some to spare.
BACKLOG_JOBS_MAX = 8192
BACKLOG_REFILL = 1.5  # Refilling past the mark keeps assignments few and large.
BOUND_JOBS_MAX = 1000


class Offer:
    """One runner's room in this round."""

    def __init__(self, state: State, runner: Runner) -> None:
        self.runner = runner
        self.shape = shape_of(runner)
        self.left_s = time_left_s(state, runner)
        self.fresh = is_fresh(state, runner)
        self.kept = (0, 0, 0)  # CPUs, memory and GPUs held back for jobs that are first in line.
        self.closed = False  # To all that is further back in line.
        self.sent: list[int] = []

    def suits(self, needs: Needs, needed_s: float) -> bool:
        """Whether such a job could run here if the runner were empty."""
        in_time = self.fresh or needed_s < self.left_s
        return in_time and needs.group in self.runner.groups and per_node(needs, self.shape) > 0

    def room(self, needs: Needs, scale: float = 1.0) -> int:
        runner, shape = self.runner, self.shape
        if self.closed or runner.taken_by is not None:
            return 0
        return how_many_fit(
            needs,
            shape.cpus * scale - runner.cpus - self.kept[0],
            (shape.memory_bytes or math.inf) * scale - runner.memory_bytes - self.kept[1],
            shape.gpus * scale - runner.gpus - self.kept[2],
        )

    def keep(self, needs: Needs) -> None:
        self.kept = room_for_either(self.kept, needs)

    @property
    def empty(self) -> bool:
        return not (self.runner.held or self.closed or self.kept[0]) and self.runner.taken_by is None


def dispatch(round: Round) -> list[Offer]:
    state = round.state
    offers = [Offer(state, runner) for runner in state.runners.values() if round.is_serving(runner)]
    groups = round.jobs.ready.by_group()
    shapes = [lot.shape for lots in groups.values() for lot in in_time(state, lots, offers)]
    # A retry goes last on the node where it failed, in case the node is to blame.
    wary = {offer.runner.id for offer in offers if offer.runner.quick_failures and not state.local}
    for lot in in_serving_order(shapes):
        if not any(offer.runner.cpus < offer.shape.cpus and not offer.closed for offer in offers):
            break
        avoided = lot.handling.failed_on if lot.handling.failed_on in wary else None
        _fill(round, lot, [offer for offer in offers if offer.runner.id != avoided])
    for lot in in_serving_order(
        each for each in shapes if each.count and each.front.handling.failed_on in wary
    ):
        _fill(round, lot, [offer for offer in offers if offer.runner.id == lot.handling.failed_on])
    for offer in offers:
        offer.kept = (0, 0, 0)
    for lot in islice(in_serving_order(shapes), LOTS_STOCKED_MAX):
        _stock(round, lot, offers)
    if not any(shape.count for shape in shapes):
        for offer in offers:
            _bind_followers(round, offer)
    return offers


def in_time(state: State, lots: list[Lot], offers: list[Offer]) -> Iterator[Lot]:
    """The lots for which some runner of their group has time enough."""
    serving = (offer for offer in offers if lots and lots[0].needs.group in offer.runner.groups)
    longest_s = max((math.inf if offer.fresh else offer.left_s for offer in serving), default=0.0)
    return (lot for lot in lots if longest_s and time_needed_s(state, lot.handling) < longest_s)


def _fill(round: Round, lot: Lot, offers: list[Offer]) -> None:
    needs, needed_s = lot.needs, time_needed_s(round.state, lot.handling)
    suitable = [offer for offer in offers if not offer.closed and offer.suits(needs, needed_s)]
    if needs.nodes > 1 or lot.handling.alone:
        _fill_whole_nodes(round, lot, suitable)
        return
    for offer in suitable:
        if count := min(lot.count, offer.room(needs)):
            _assign(round, lot, count, offer)
    # What still waits keeps its place, or a stream of small jobs would starve a big one.
    for offer in suitable[: lot.waiting]:
        offer.keep(needs)


def _fill_whole_nodes(round: Round, lot: Lot, suitable: list[Offer]) -> None:
    nodes = lot.needs.nodes
    teams: dict[int | str, list[Offer]] = {}
    for offer in suitable:
        teams.setdefault(offer.runner.allocation or offer.runner.id, []).append(offer)
    for team in teams.values():
        while lot.count and len(empty := [offer for offer in team if offer.empty]) >= nodes:
            _assign(round, lot, 1, empty[0], tuple(offer.runner for offer in empty[1:nodes]))
    for team in [team for team in teams.values() if len(team) >= nodes][: lot.waiting]:
        for offer in sorted(team, key=lambda offer: bool(offer.runner.held))[:nodes]:
            offer.closed = True


def _stock(round: Round, lot: Lot, offers: list[Offer]) -> None:
    """Queue jobs on runners, so that a slot is filled the moment it frees."""
    state, needs = round.state, lot.needs
    needed_s, each_s = time_needed_s(state, lot.handling), typical_s(state, needs)
    suitable = [offer for offer in offers if not offer.closed and offer.suits(needs, needed_s)]
    if each_s is None or each_s > BACKLOG_JOB_MAX_S or needs.nodes > 1 or lot.handling.alone:
        for offer in suitable[: lot.waiting]:
            offer.closed = True
        return
    round_trip_s = BACKLOG_POLLS * state.settings.timing.poll_s
    fair_share = math.ceil(lot.shape.count / max(len(suitable), 1))
    for offer in suitable:
        runner = offer.runner
        proven = state.local or state.blameless or (runner.successes and not runner.quick_failures[2:])
        if (
            not proven
            or offer.left_s < needed_s + each_s
            or (not state.local and lot.handling.failed_on == runner.id)
        ):
            continue
        depth = min(
            max(1.0, round_trip_s / max(each_s, 1e-4)), BACKLOG_JOBS_MAX / per_node(needs, offer.shape)
        )
        if lot.count and offer.room(needs, 1 + depth):
            count = min(lot.count, fair_share, offer.room(needs, 1 + depth * BACKLOG_REFILL))
            _assign(round, lot, count, offer)
    if needs.cpus > 1:
        for offer in suitable[: lot.waiting]:
            offer.closed = True


def _assign(round: Round, lot: Lot, count: int, offer: Offer, partners: tuple[Runner, ...] = ()) -> None:
    state, handling = round.state, lot.handling
    needed_s = time_needed_s(state, handling)
    fresh_only = offer.fresh and needed_s > offer.left_s * 0.9
    team = (offer.runner, *partners) if partners else ()
    taken = lot.take(count)
    if len(offer.sent) < BOUND_JOBS_MAX and count <= offer.shape.cpus:
        offer.sent += ids_in(taken)
    for (chunk, chunk_first, attempt), jobs in _by_chunk_and_attempt(round, taken).items():
        round.emit(
            ev.Assigned(
                offer.runner.id,
                tuple(jobs),
                attempt,
                lot.needs,
                chunk,
                chunk_first,
                fresh_only=fresh_only,
                expected_s=None if fresh_only else needed_s or None,
                partners=tuple(runner.id for runner in partners),
                hosts=tuple(runner.joined.process.host for runner in team),
                alone=handling.alone or bool(partners),
                announce=handling.announce,
            )
        )


def _by_chunk_and_attempt(round: Round, jobs: Ranges) -> dict[tuple[str, int, int], list[tuple[int, int]]]:
    state = round.state
    found: dict[tuple[str, int, int], list[tuple[int, int]]] = {}
    for ref, start, stop in round.jobs.definitions.pieces(jobs):
        if state.start_bytes.count(0, 2 * start, 2 * stop) == 2 * (stop - start):
            found.setdefault((ref.name, ref.first, 1), []).append((start, stop))
            continue
        for starts, run in groupby(range(start, stop), state.starts):
            ids = list(run)
            found.setdefault((ref.name, ref.first, starts + 1), []).append((ids[0], ids[-1] + 1))
    return found


def _bind_followers(round: Round, offer: Offer) -> None:
    """Send tiny jobs along behind their blockers, since a round trip for each link would dwarf a chain."""
    state, dependencies, runner = round.state, round.jobs.dependencies, offer.runner
    sent = set(offer.sent)
    for blocker in offer.sent:
        for job in dependencies.next_in_line(blocker)[: offer.shape.cpus]:
            blockers = dependencies.few_blockers(job)
            if len(sent) >= BOUND_JOBS_MAX or not blockers or not sent.issuperset(blockers):
                continue
            handling = round.jobs.ready.handling(job)
            needs, each_s = handling.needs, typical_s(state, handling.needs)
            tiny = each_s is not None and each_s < state.settings.timing.poll_s
            plain = needs.nodes == 1 and not handling.announce and runner.taken_by is None
            if not (tiny and plain and offer.suits(needs, time_needed_s(state, handling))):
                continue
            assert all(state.codes[each] == ASSIGNED for each in blockers)
            ref = round.jobs.definitions.locate(job)
            after = tuple((each, state.starts(each) + 1) for each in blockers)
            jobs, attempt = ((job, job + 1),), state.starts(job) + 1
            round.emit(ev.Assigned(runner.id, jobs, attempt, needs, ref.name, ref.first, after=after))
            dependencies.forget(jobs)
            sent.add(job)
            offer.sent.append(job)
