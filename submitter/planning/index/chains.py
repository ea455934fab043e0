"""Finds the ready jobs that head a long chain, which should start first because the chain ends last."""

from walkaway.common.ranges import Ranges, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, READY, State
from walkaway.submitter.planning.index.dependencies import DependencyTracker
from walkaway.submitter.planning.index.ready import ReadyJobs, length_rank
from walkaway.submitter.planning.policy import LONG_CHAIN_FACTOR, UNKNOWN_LENGTH_S


class ChainRanker:
    """A job that waits for several others counts only behind the first of them that has not ended."""

    def __init__(
        self, state: State, definitions: Definitions, dependencies: DependencyTracker, ready: ReadyJobs
    ) -> None:
        self._state = state
        self._definitions = definitions
        self._dependencies = dependencies
        self._ready = ready
        # For each job, the time of the longest chain that starts with it, and the next job of that chain.
        self._longest: dict[int, tuple[float, int | None]] = {}

    def rank_new_jobs(self) -> None:
        """The whole chain gets one rank, so that chains of equal length are still finished one by one."""
        arrived, blocked = self._ready.take_arrivals(), self._state.counts[BLOCKED]
        if len(self._longest) > 4 * blocked:
            self._longest.clear()  # Most of those jobs have ended.
        if not blocked:
            return
        heads: dict[int, list[int]] = {}
        for job in self._unranked(arrived):
            seconds = self._measure(job)
            if seconds >= LONG_CHAIN_FACTOR * self._own_s(job):
                heads.setdefault(length_rank(seconds), []).append(job)
                self._rank_followers(job, length_rank(seconds))
        for rank, jobs in heads.items():
            self._ready.remove(to_ranges(jobs))
            for job in jobs:
                self._ready.set_chain_rank(job, rank)
            self._ready.push(to_ranges(jobs))
        self._ready.take_arrivals()

    def forget_lengths(self) -> None:
        self._longest.clear()

    def _unranked(self, arrived: Ranges) -> list[int]:
        jobs = self._dependencies.watched_among(self._state.select(READY, within=arrived))
        return [job for job in jobs if not self._ready.chain_rank(job)]

    def _own_s(self, job: int) -> float:
        return self._definitions.needs(job).estimate_s or UNKNOWN_LENGTH_S

    def _measure(self, head: int) -> float:
        longest, stack = self._longest, [head]
        while stack:
            job = stack[-1]
            followers = self._dependencies.next_in_line(job)
            if unmeasured := [each for each in followers if each not in longest]:
                stack += unmeasured
                continue
            follower = max(followers, key=lambda each: longest[each][0], default=None)
            longest[stack.pop()] = (
                self._own_s(job) + (0 if follower is None else longest[follower][0]),
                follower,
            )
        return longest[head][0]

    def _rank_followers(self, head: int, rank: int) -> None:
        job = self._longest[head][1]
        while (
            job is not None and self._state.job_states[job] == BLOCKED and self._ready.chain_rank(job) < rank
        ):
            self._ready.set_chain_rank(job, rank)
            job = self._longest[job][1]
