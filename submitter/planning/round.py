"""One round of planning, as each of its steps sees it."""

from collections.abc import Callable

from msgspec import Struct, field

from walkaway.eventstore.fold.control import apply
from walkaway.eventstore.fold.state import Allocation, RunnerState, State
from walkaway.eventstore.format import events as ev
from walkaway.schedulers.base import Capabilities
from walkaway.submitter.planning.index.job_index import JobIndex
from walkaway.submitter.planning.inputs import LeaseMemory, RoundInputs
from walkaway.submitter.planning.instructions import Instruction, Plan
from walkaway.submitter.planning.policy import QUIET_LEASES


class Round(Struct):
    state: State
    jobs: JobIndex
    memory: LeaseMemory
    inputs: RoundInputs
    plan: Plan = field(default_factory=Plan)

    @property
    def capabilities(self) -> Capabilities:
        return self.inputs.capabilities

    @property
    def now_s(self) -> float:
        """For measuring how long something has lasted. `state.time` is the time for the record."""
        return self.inputs.healthy_clock_s

    def emit(self, event: ev.ControlEvent) -> None:
        """Decide something. It is folded at once, so that the next decision sees it."""
        apply(self.state, event)
        self.plan.events.append(event)

    def instruct(self, instruction: Instruction) -> None:
        self.plan.instructions.append(instruction)

    def cancel_allocations(
        self, allocations: list[Allocation], reason: str, *, wasted: bool = False, replaced: bool = False
    ) -> None:
        if numbers := tuple(allocation.number for allocation in allocations if not allocation.condemned):
            self.emit(ev.Condemned(numbers, reason, wasted, replaced))

    def replace_waiting_allocations(self, is_outdated: Callable[[Allocation], bool], reason: str) -> None:
        """With --chain they are kept, unless this submitter may order others in their place."""
        chained = self.state.settings.limits.chain is not None
        if not chained or self.inputs.may_submit:
            waiting = (each for each in self.state.allocations.values() if each.state != "running")
            self.cancel_allocations(list(filter(is_outdated, waiting)), reason, replaced=not chained)

    def pause(self, cause: ev.PauseCause, detail: str) -> None:
        if self.state.paused is None and self.state.unfinished:
            self.emit(ev.Paused(cause, detail))

    def silent_s(self, runner: RunnerState) -> float:
        return self.now_s - self.memory.heard_s[runner.id]

    def is_quiet(self, runner: RunnerState) -> bool:
        return self.silent_s(runner) > self.state.settings.timing.lease_s * QUIET_LEASES

    def is_serving(self, runner: RunnerState) -> bool:
        """Whether it may be given work."""
        if not runner.slots or runner.sealed or runner.dismissed or runner.leaving:
            return False
        if runner.id in self.memory.dead or runner.joined.process.host in self.state.avoided_hosts():
            return False
        if runner.allocation is not None:
            allocation = self.state.allocations.get(runner.allocation)
            if allocation is None or allocation.condemned:
                return False
        return not self.is_quiet(runner)

    def is_own(self, allocation: Allocation) -> bool:
        return allocation.scheduler_id == self.inputs.own_scheduler_id

    def waiting_standbys(self) -> list[Allocation]:
        return [each for each in self.state.allocations.values() if each.after and not each.condemned]

    def standby_anchors(self) -> set[int]:
        """The allocations whose end, by a cancel too, would start a standby."""
        return {number for standby in self.waiting_standbys() for number in standby.after}
