"""A change that needs new runners, because a runner reads its settings and its environment once."""

import msgspec

from walkaway.api.own_allocation import staying_runners
from walkaway.common.errors import InputError
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.workflow.model.settings import NodeSettings, Settings


def node_change(
    batch: str, settings: Settings, *, environment: bool
) -> tuple[ev.NodeChange, dict[str, bytes]]:
    """Returns the change, and the content of the settings file that it names."""
    change = ev.NodeChange(f"{batch}/nodes.json", NodeSettings.of(settings), environment)
    return change, {change.file: msgspec.json.encode(change.settings)}


def refuse_to_abandon_allocation(state: State) -> None:
    if not state.settings.limits.orders_nodes and not state.paused and staying_runners(state):
        raise InputError(
            "This change needs new runners, and the allocation that the workflow runs in may end when the "
            "present runners leave. Run `walkaway pause`, make the change, "
            "and then run `walkaway resume` in an allocation."
        )
