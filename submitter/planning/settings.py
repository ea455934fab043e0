"""Changes the settings for `set` and `update`, and tells the runners and allocations that they affect."""

import msgspec
from msgspec import structs

from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning.round import Round
from walkaway.workflow.model.settings import Group, Hooks, Limits, Settings


def change_settings(turn: Round, request: ev.SetRequested | ev.UpdateRequested) -> str | None:
    """Returns why nothing was changed, if the request is refused."""
    old = turn.state.settings
    configured = configured_by(old, request)
    if isinstance(configured, str):
        return configured
    turn.emit(configured)
    groups = configured.groups
    changed = [name for name, group in old.groups.items() if _as_ordered(group) != _as_ordered(groups[name])]
    turn.replace_waiting_allocations(lambda each: each.intent.group in changed, "its options were changed")
    _prepare_again(turn, [name for name in changed if _scripts(old.groups[name]) != _scripts(groups[name])])
    return None


def configured_by(old: Settings, request: ev.SetRequested | ev.UpdateRequested) -> ev.Configured | str:
    """The event that applies the request, or why it is refused."""
    groups = dict(old.groups)
    try:
        for name, changes in request.groups.items():
            group = groups[name] if isinstance(request, ev.SetRequested) else groups.get(name, Group())
            groups[name] = msgspec.convert(structs.asdict(group) | changes, Group)
        pools = old.limits.pools | request.limits.get("pools", {})
        limits = msgspec.convert(structs.asdict(old.limits) | request.limits | {"pools": pools}, Limits)
        hooks = msgspec.convert(structs.asdict(old.hooks) | request.hooks, Hooks)
    except (KeyError, msgspec.ValidationError) as error:
        return f"the new settings are wrong: {error}"
    return ev.Configured(groups, limits, hooks if request.hooks else None)


def reconfigure_nodes(turn: Round, change: ev.NodeChange) -> None:
    """`replace_outdated` then dismisses the present runners."""
    turn.emit(ev.NodesReconfigured(change))
    if change.environment:  # An allocation is given its environment when it is ordered.
        turn.replace_waiting_allocations(lambda _: True, "the environment was refreshed")


def _prepare_again(turn: Round, changed: list[str]) -> None:
    """A runner that is admitted again runs the new preamble before it starts another job."""
    groups = turn.state.settings.groups
    for runner in turn.state.open_runners():
        if not runner.dismissed and not set(changed).isdisjoint(runner.groups):
            turn.emit(ev.Admitted(runner.id, runner.slots, {name: groups[name] for name in runner.groups}))


def _scripts(group: Group) -> tuple[str | None, str | None]:
    return group.preamble, group.wrap


def _as_ordered(group: Group) -> Group:
    """Without the fields that make no difference to an allocation that is ordered already."""
    return structs.replace(
        group, max_nodes=None, jobs_per_node=None, slots=None, largest_node=None, expected_wait_s=None
    )
