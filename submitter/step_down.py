"""When a submitter may release the lease: once its runner has left, and others can carry on the work."""

import math

from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.clock import Clock
from walkaway.submitter.effects.scheduler_calls import SchedulerCalls
from walkaway.submitter.planning.inputs import RoundInputs
from walkaway.submitter.planning.instructions import Plan, RunHook, SealRunner, Stay, SubmitOrder

# Beside a runner that has left, staying costs node time. A user's command stays as long as it must.
PATIENCE_S = 30.0


def calls_follow(decided: Plan) -> bool:
    """Whether this round's commit is to be followed by a cancel, or by a move of the standby."""
    return any(
        isinstance(each, ev.Condemned | ev.StandbyMoved | ev.AllocationQueued) for each in decided.events
    )


class StepDownPolicy:
    def __init__(self, scheduler_calls: SchedulerCalls, clock: Clock) -> None:
        self._scheduler_calls = scheduler_calls
        self._clock = clock
        self._since_s = math.inf
        self._polled_last = False

    def is_due(self, state: State, inputs: RoundInputs, decided: Plan, *, knows_queue: bool) -> bool:
        if not inputs.stepping_down and not _has_lost_its_runner(state, inputs):
            return False
        self._since_s = min(self._since_s, self._clock.monotonic())
        if decided.has(SubmitOrder, RunHook) or inputs.submitting:
            return False
        if not inputs.terminated and (state.closing or inputs.hook_busy):
            return False
        if inputs.own_runner and self._clock.monotonic() - self._since_s > PATIENCE_S:
            return True
        if (
            inputs.own_runner in state.runners
            or decided.has(SealRunner)
            or (inputs.hook_busy and state.paused)
        ):
            return False
        if not inputs.terminated and (decided.has(Stay) or state.requests):
            return False
        if state.allocations and not knows_queue and not state.finished:
            return False  # What seems to cover the work may have ended.
        if calls_follow(decided) or self._scheduler_calls.busy:
            return False
        return not inputs.capabilities.has_queue or self._has_polled_last(state, inputs)

    def _has_polled_last(self, state: State, inputs: RoundInputs) -> bool:
        """A last look at the queue records what our cancel ended, or that the user canceled the standby."""
        others = (each for each in state.allocations.values() if each.scheduler_id != inputs.own_scheduler_id)
        may_have_ended = any(each.condemned or (inputs.terminated and each.after) for each in others)
        if self._polled_last or not may_have_ended:
            return True
        self._polled_last = True
        self._scheduler_calls.poll_queue(state, inputs.healthy_clock_s, now=True)
        return False


def _has_lost_its_runner(state: State, inputs: RoundInputs) -> bool:
    """The runner beside it fell silent and was given up, so it will never tell it to step down."""
    own = (each for each in state.allocations.values() if each.scheduler_id == inputs.own_scheduler_id)
    is_released = inputs.own_runner is not None and state.is_over(inputs.own_runner)
    return is_released and any(each.condemned for each in own)
