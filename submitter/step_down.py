"""When a submitter may release the lease: once its runner has left, and what it began is in safe hands."""

import math

from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.clock import Clock
from walkaway.submitter.effects.scheduler_calls import SchedulerCalls
from walkaway.submitter.planning.round import Round

# Beside a runner that has left, staying costs node time. A user's command stays as long as it must.
PATIENCE_S = 30.0


def calls_follow(turn: Round) -> bool:
    """Whether this round's commit is to be followed by a call of scancel or scontrol."""
    return any(
        isinstance(event, ev.Condemned | ev.StandbyMoved | ev.AllocationQueued) for event in turn.events
    )


class StepDownPolicy:
    def __init__(self, scheduler_calls: SchedulerCalls, clock: Clock) -> None:
        self._scheduler_calls = scheduler_calls
        self._clock = clock
        self._since_s = math.inf
        self._looked_last = False

    def is_due(self, turn: Round) -> bool:
        state, facts = turn.state, turn.facts
        if not facts.stepping_down and not _has_lost_its_runner(turn):
            return False
        self._since_s = min(self._since_s, self._clock.monotonic())
        if turn.orders or turn.hook or facts.submitting:
            return False
        if not facts.terminated and (state.closing or facts.hook_busy):
            return False
        if facts.own_runner and self._clock.monotonic() - self._since_s > PATIENCE_S:
            return True
        if facts.own_runner in state.runners or turn.seals or (facts.hook_busy and state.paused):
            return False
        if not facts.terminated and (turn.must_stay or state.requests):
            return False
        if state.allocations and turn.memory.view is None and not state.finished:
            return False  # What seems to cover the work may have ended.
        if calls_follow(turn) or self._scheduler_calls.busy:
            return False
        return state.local or self._has_looked_last(turn)

    def _has_looked_last(self, turn: Round) -> bool:
        """A last look at the queue records what our scancel ended, or that the user canceled the standby."""
        state, facts = turn.state, turn.facts
        others = [each for each in state.allocations.values() if each.scheduler_id != facts.own_scheduler_id]
        if self._looked_last or not any(
            each.condemned or (facts.terminated and each.after) for each in others
        ):
            return True
        self._looked_last = True
        self._scheduler_calls.poll_queue(state, facts.healthy_clock_s, hurry=False, now=True)
        return False


def _has_lost_its_runner(turn: Round) -> bool:
    """The runner beside it fell silent and was given up, so it will never say to retire."""
    state, facts = turn.state, turn.facts
    own = (each for each in state.allocations.values() if each.scheduler_id == facts.own_scheduler_id)
    return facts.own_runner in state.released_runners and any(each.condemned for each in own)
