"""How much time to ask for. A group's walltime is the most, and a shorter request fits more gaps."""

import math

from walkaway.eventstore.fold.state import BLOCKED, UNMATERIALIZED
from walkaway.submitter.planning import policy
from walkaway.submitter.planning.fleet.demand import Demand
from walkaway.submitter.planning.index.ready import ReadyQueue
from walkaway.submitter.planning.placement.estimates import time_needed_s, typical_s
from walkaway.submitter.planning.round import Round


def longest_job_s(turn: Round, queues: list[ReadyQueue]) -> float | None:
    """The time that any of these ready jobs needs at most. None if the length of one is not known."""
    if not queues or any(typical_s(turn.state, queue.needs) is None for queue in queues):
        return None
    # The first queue of a line stands for others, whose estimates are a little longer or shorter.
    return max(time_needed_s(turn.state, queue.placement) for queue in queues) * policy.SIMILAR_NEEDS_FACTOR


def least_time_s(turn: Round, name: str, demand: Demand) -> float | None:
    """The shortest allocation that every ready job can use, or None if only the whole walltime will do."""
    settings, longest_s = turn.state.settings, longest_job_s(turn, demand.queues)
    walltime_s = settings.groups[name].walltime_s
    if turn.memory.plain_orders_only:
        return None
    if longest_s is None or walltime_s is None or not all(map(_may_be_cut_off, demand.queues)):
        return None
    # A runner may learn only from the next look at the queue that it got more than the least.
    least_s = _whole_minutes_s(longest_s + policy.START_AND_DRAIN_S + settings.timing.queue_poll_s)
    return least_s if least_s < walltime_s else None


def time_to_ask_s(turn: Round, name: str, demand: Demand, nodes: int) -> float | None:
    """Less than the walltime if all the work that is left is ready, and so many nodes need less for it."""
    state, least_s = turn.state, least_time_s(turn, name, demand)
    walltime_s = state.settings.groups[name].walltime_s
    if least_s is None or state.count(BLOCKED, UNMATERIALIZED) or "pools" in state.features:
        return None
    wanted_s = policy.WORK_MARGIN * (demand.work_node_s / nodes + least_s)
    wanted_s += state.settings.timing.silence_s  # Results must outlast a stall of the filesystem.
    asked_s = _whole_minutes_s(max(wanted_s, policy.SHORTEST_REQUEST_S))
    return asked_s if walltime_s is not None and asked_s < walltime_s else None


def _may_be_cut_off(queue: ReadyQueue) -> bool:
    """Not if that would fail the job or use up a continuation, or if its estimate has proved wrong."""
    return queue.needs.rerun and queue.needs.checkpoint is None and not queue.placement.at_least_s


def _whole_minutes_s(seconds: float) -> float:
    return 60.0 * math.ceil(seconds / 60)
