"""Pools and max_running: how many more of some jobs may be handed out.

A job takes its share from its assignment until its runner gives it up or is released. That is all in the
state, so the count holds across takeovers, and a dead runner's share is free exactly when its jobs are.
"""

from collections import Counter
from typing import NamedTuple

from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import State
from walkaway.submitter.planning.index.job_index import JobIndex
from walkaway.submitter.planning.index.ready import Line, ReadyQueue, serving_order
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Limits

PoolKey = tuple[str, str]  # ("pool", its name), ("entry", the key of a job's max_running) or ("workflow", "")


class Claim(NamedTuple):
    pool: PoolKey
    amount: int
    size: int


def claims_of(needs: Needs, limits: Limits) -> list[Claim]:
    claims = [Claim(("pool", name), amount, limits.pools.get(name, 0)) for name, amount in needs.uses]
    if needs.max_running is not None:
        claims.append(Claim(("entry", needs.max_running[0]), 1, needs.max_running[1]))
    if limits.max_running is not None:
        claims.append(Claim(("workflow", ""), 1, limits.max_running))
    return claims


def amounts_in_use(state: State, definitions: Definitions) -> Counter[PoolKey]:
    used: Counter[PoolKey] = Counter()
    limits = state.settings.limits
    for runner in state.runners.values():
        for index, jobs in Counter(runner.held.values()).items():
            for claim in claims_of(state.needs[index], limits):
                used[claim.pool] += claim.amount * jobs
        if not state.redefinitions:
            continue
        # An update may have told us since that a running job uses more than it was handed out with.
        for job in runner.running:
            had = {claim.pool: claim.amount for claim in claims_of(state.needs[runner.held[job]], limits)}
            for claim in claims_of(definitions.needs(job), limits):
                used[claim.pool] += max(claim.amount - had.get(claim.pool, 0), 0)
    return used


def oversized_claim(needs: Needs, limits: Limits) -> Claim | None:
    """A claim that its pool could not meet even if it were all free."""
    return next((claim for claim in claims_of(needs, limits) if claim.amount > claim.size), None)


class Pools:
    """The pools as they are when it is made, and as the caller then takes from them."""

    def __init__(self, state: State, jobs: JobIndex) -> None:
        self._limits = state.settings.limits
        self._used: Counter[PoolKey] = Counter()
        self._waiting: dict[PoolKey, list[tuple[Line, int]]] = {}
        if "pools" not in state.features:
            return
        self._used = amounts_in_use(state, jobs.definitions)
        for queues in jobs.ready.by_group().values():
            for queue in queues:
                if oversized_claim(queue.needs, self._limits) is None:
                    for claim in claims_of(queue.needs, self._limits):
                        self._waiting.setdefault(claim.pool, []).append((queue.line, claim.amount))

    def startable(self, queue: ReadyQueue) -> int:
        """How many of the jobs that wait in this queue, and behind it, the pools have room for."""
        count = queue.waiting
        if count:
            for claim in claims_of(queue.needs, self._limits):
                free = claim.size - self._used[claim.pool] - self._kept_for_earlier(claim.pool, queue)
                count = min(count, max(free, 0) // claim.amount)
        return count

    def take(self, needs: Needs, jobs: int) -> None:
        for claim in claims_of(needs, self._limits):
            self._used[claim.pool] += claim.amount * jobs

    def share_out(self, queues: list[ReadyQueue]) -> dict[ReadyQueue, int]:
        """How many of each queue's jobs would start now, if there were nodes for all."""
        counts = {}
        for queue in sorted(queues, key=serving_order):
            counts[queue] = self.startable(queue)
            self.take(queue.needs, counts[queue])
            if counts[queue] == queue.waiting:
                for claim in claims_of(queue.needs, self._limits):
                    lines = self._waiting.get(claim.pool, [])
                    lines[:] = [each for each in lines if each[0] is not queue.line]
        return counts

    def _kept_for_earlier(self, pool: PoolKey, queue: ReadyQueue) -> int:
        """Jobs that are ahead in line keep a share, or a stream of small claims would starve a big one."""
        order = serving_order(queue)
        waiting = self._waiting.get(pool, ())
        return max(
            (amount for line, amount in waiting if line.count and serving_order(line.front) < order),
            default=0,
        )
