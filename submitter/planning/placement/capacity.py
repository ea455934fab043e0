"""One runner's room and time in this round."""

import math
from collections import Counter
from collections.abc import Iterator

from walkaway.eventstore.fold.state import RunnerState, State
from walkaway.submitter.planning.index.ready import ReadyQueue
from walkaway.submitter.planning.placement.estimates import is_fresh, time_left_s, time_needed_s
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import NOTHING, PARTS_PER_GPU, parts_of


class RunnerCapacity:
    def __init__(self, state: State, runner: RunnerState) -> None:
        self._state = state
        self.runner = runner
        self.node = runner.resources.as_room()
        self.left_s = time_left_s(state, runner)
        self.fresh = is_fresh(state, runner)
        self.reserved = NOTHING  # For the jobs that are first in line and do not fit yet.
        self.closed = False  # To all that is further back in line.
        self.sent: list[int] = []  # Jobs that it was given in this round, if they are few.

    def suits(self, needs: Needs, needed_s: float) -> bool:
        """Whether such a job could run here if the runner were empty."""
        has_time = self.fresh or needed_s < self.left_s
        return has_time and needs.group in self.runner.groups and self.node.count_fitting(needs) > 0

    def room(self, needs: Needs, scale: float = 1.0) -> int:
        """How many more such jobs it takes, if it may hold `scale` times what it can run at once."""
        if self.closed or self.runner.exclusive_job is not None:
            return 0
        whole = self.node if scale == 1 else self.node.scaled(scale)
        count = whole.minus(self.runner.load).minus(self.reserved).count_fitting(needs)
        if count and needs.gpu_share < 1:
            return min(count, shares_left(self._state, self.runner, needs, scale))
        return count

    def reserve(self, needs: Needs) -> None:
        """Waiting jobs start one at a time, so the room that is kept for them is not a sum."""
        self.reserved = self.reserved.at_least(needs)

    @property
    def has_free_cpus(self) -> bool:
        return not self.closed and self.runner.load.cpus < self.node.cpus

    @property
    def empty(self) -> bool:
        runner = self.runner
        return not (runner.held or self.closed or self.reserved.cpus) and runner.exclusive_job is None


def shares_left(state: State, runner: RunnerState, needs: Needs, scale: float = 1.0) -> int:
    """The most shares of this size that its GPUs could still take, however its jobs are spread over them.

    The sum alone would send a third job of 0.6 to two GPUs, where it would wait while other nodes idle.
    Only the runner knows which job has which GPU, so it has the last word.
    """
    places = int(runner.resources.gpus * (PARTS_PER_GPU // needs.gpu_parts) * scale)
    for index, count in Counter(runner.held.values()).items():
        held = state.needs[index]
        places -= count * held.gpus * (parts_of(held.gpu_share) // needs.gpu_parts)
    return max(places, 0)


def in_time(state: State, queues: list[ReadyQueue], capacities: list[RunnerCapacity]) -> Iterator[ReadyQueue]:
    """Those of one group's queues for which some runner has time enough."""
    serving = (each for each in capacities if queues and queues[0].needs.group in each.runner.groups)
    longest_s = max((math.inf if each.fresh else each.left_s for each in serving), default=0.0)
    return (queue for queue in queues if longest_s and time_needed_s(state, queue.placement) < longest_s)
