"""Replaces the runners and allocations of a release that lacks a feature which the workflow has enabled."""

from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.versions import missing_features
from walkaway.submitter.planning.fleet.reconcile import find_allocation
from walkaway.submitter.planning.round import Round


def replace_old_releases(turn: Round) -> None:
    """A runner never folds history, so an old one can finish its running jobs. It gets no more."""
    state = turn.state
    if not state.features:
        return
    for runner in state.open_runners():
        missing = missing_features(state.features, runner.joined.features)
        if not missing:
            if runner.joined.relocations < len(state.relocations) and not runner.dismissed:
                turn.emit(
                    ev.Dismissed(runner.id, "sent_home", "It would run jobs in the project's old place.")
                )
                if (
                    allocation := find_allocation(state, runner.joined.scheduler_id)
                ) and not allocation.runners:
                    turn.cancel_allocations([allocation], "the project was relocated as it started")
            continue
        # No standby follows a local runner, and an old one may be unable to start its own successor.
        turn.must_stay |= state.local and not turn.facts.on_compute_node
        if runner.dismissed:
            continue
        reason = f"its walkaway is too old for this workflow, which uses {', '.join(missing)}"
        turn.emit(ev.Dismissed(runner.id, "sent_home", f"It gets no more jobs, because {reason}."))
        allocation = find_allocation(state, runner.joined.scheduler_id) if runner.joined.token else None
        if allocation is not None and not allocation.runners:
            # If a new release ordered it, the nodes have an old one, and ordering again will not help.
            ordered_by_new = not missing_features(state.features, allocation.intent.features)
            turn.cancel_allocations([allocation], reason, wasted=ordered_by_new)
    chained = state.settings.limits.chain is not None
    if not chained or turn.facts.may_submit:
        waiting = (each for each in state.allocations.values() if each.state != "running")
        old = [each for each in waiting if missing_features(state.features, each.intent.features)]
        turn.cancel_allocations(old, "an older walkaway ordered it", replaced=not chained)
