"""What comes out of a round of planning: events to commit, and instructions to carry out after that."""

from typing import TypeVar

from msgspec import Struct

from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import Order


class SubmitOrder(Struct, frozen=True):
    """Ask the scheduler for allocations, whose intents are among the events."""

    order: Order


class SealRunner(Struct, frozen=True):
    """End the stream of a runner that is dead or silent."""

    runner: str
    seal: ev.Sealed


class RunHook(Struct, frozen=True):
    started: ev.HookStarted


class StopHook(Struct, frozen=True):
    """Kill the hook that is running."""


class PollQueue(Struct, frozen=True):
    """Read the scheduler's queue sooner than usual, because a decision waits for it."""

    why: str


class PlanAgain(Struct, frozen=True):
    """There is more to do, so start the next round without a pause."""


class Stay(Struct, frozen=True):
    """Neither release the lease nor let a user's command return: the work is not yet safe to leave."""

    why: str


Instruction = SubmitOrder | SealRunner | RunHook | StopHook | PollQueue | PlanAgain | Stay
_Kind = TypeVar("_Kind", bound=Instruction)


class Plan(Struct):
    events: list[ev.ControlEvent] = []
    instructions: list[Instruction] = []

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self.instructions if isinstance(each, kind)]

    def has(self, *kinds: type[Instruction]) -> bool:
        return any(isinstance(each, kinds) for each in self.instructions)
