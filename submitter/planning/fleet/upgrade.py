"""Replaces runners and allocations that an upgrade, an update or a move of the project has outdated."""

from walkaway.eventstore.fold.state import RunnerState
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.versions import missing_features
from walkaway.submitter.planning.round import Round


def replace_outdated(turn: Round) -> None:
    """A runner never folds history, so an outdated one can finish its running jobs. It gets no more."""
    state = turn.state
    if not state.features:
        return
    for runner in state.open_runners():
        if missing := missing_features(state.features, runner.joined.features):
            _dismiss_too_old(turn, runner, missing)
        elif runner.joined.relocations < len(state.relocations) and not runner.dismissed:
            _dismiss(
                turn, runner, "It would run jobs in the project's old place.", "the project was relocated"
            )
        elif runner.joined.node_settings != state.node_settings and not runner.dismissed:
            _dismiss(turn, runner, "It has the old environment or settings.", "the settings were changed")
    turn.replace_waiting_allocations(
        lambda each: bool(missing_features(state.features, each.intent.features)),
        "an older walkaway ordered it",
    )


def _dismiss(turn: Round, runner: RunnerState, detail: str, change: str) -> None:
    turn.emit(ev.Dismissed(runner.id, "sent_home", detail))
    allocation = turn.state.live_allocation(runner.joined.scheduler_id) if runner.joined.token else None
    if allocation is not None and not allocation.runners:
        turn.cancel_allocations([allocation], f"{change} as it started")


def _dismiss_too_old(turn: Round, runner: RunnerState, missing: list[str]) -> None:
    state = turn.state
    if runner.dismissed:
        return
    reason = f"its walkaway is too old for this workflow, which uses {', '.join(missing)}"
    turn.emit(ev.Dismissed(runner.id, "sent_home", f"It gets no more jobs, because {reason}."))
    allocation = state.live_allocation(runner.joined.scheduler_id) if runner.joined.token else None
    if allocation is not None and not allocation.runners:
        # If a new release ordered it, the nodes have an old one, and ordering again will not help.
        ordered_by_new = not missing_features(state.features, allocation.intent.features)
        turn.cancel_allocations([allocation], reason, wasted=ordered_by_new)
