"""Drops from the state what is long over, so that it does not grow with history. The packs still have it."""

from itertools import islice

from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.layout import COMMITS_PER_RUNNER_PAGE, RUNNER_PAGES_KEPT, runner_page

ANSWERS_KEPT = 2000
ENDED_ALLOCATIONS_KEPT = 5000


def forget_old(state: State, packed_through: int) -> None:
    for request in list(islice(state.request_errors, max(len(state.request_errors) - ANSWERS_KEPT, 0))):
        del state.request_errors[request]
    _forget_allocations(state)
    state.first_page = max(state.first_page, packed_through // COMMITS_PER_RUNNER_PAGE - RUNNER_PAGES_KEPT)
    state.released_runners = {
        name: seal
        for name, seal in state.released_runners.items()
        if int(runner_page(name)) >= state.first_page or name in state.freed
    }


def _forget_allocations(state: State) -> None:
    excess = max(len(state.ended_allocations) - ENDED_ALLOCATIONS_KEPT, 0)
    for number, allocation in list(islice(state.ended_allocations.items(), excess)):
        if state.refusal is None or state.refusal.number != number:
            del state.ended_allocations[number]
            state.forgotten_allocations += 1
            if state.ended_by_id.get(allocation.scheduler_id or "") == number:
                del state.ended_by_id[allocation.scheduler_id or ""]
