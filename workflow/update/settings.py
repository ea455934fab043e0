"""Carries the edits of a file's settings into a workflow, and keeps what flags and `set` have changed."""

from typing import Any, TypeVar

from msgspec import Struct, structs

from walkaway.workflow.compile.settings import inherited_changes, join_sbatch
from walkaway.workflow.model.settings import Group, NodeSettings, Settings

_Table = TypeVar("_Table", bound=Struct)


def merge_settings(now: Settings, before: Settings | None, written: Settings, *, inherit: bool) -> Settings:
    """`before` and `written` are the file's alone, last time and today. An edit of the file wins.

    Where it is not known what the file said before, every value that it states counts as an edit.
    """
    if before is None:
        before = Settings(now.name, now.cwd, now.backend, {}, hook_timeout_s=written.hook_timeout_s)
    default = _merged_group(
        now.groups["default"], before.groups.get("default", Group()), written.groups["default"]
    )
    groups = now.groups | {"default": default}
    for name, group in written.groups.items():
        if name == "default":
            continue
        if name in now.groups:
            groups[name] = _merged_group(now.groups[name], before.groups.get(name, Group()), group)
        else:
            groups[name] = group
        if inherit:
            groups[name] = _inheriting(
                groups[name], group, written.groups["default"], default, now.groups.get(name)
            )
    limits = _merged(now.limits, before.limits, written.limits)
    # A pool that the file has no more may still be used by jobs that came by `add`.
    pools = now.limits.pools | _merged_table(now.limits.pools, before.limits.pools, written.limits.pools)
    nodes = _merged(*map(NodeSettings.of, (now, before, written)))
    env = _merged_table(dict(now.env), dict(before.env), dict(written.env))
    merged = structs.replace(
        now,
        groups=groups,
        limits=structs.replace(limits, pools=pools),
        hooks=_merged(now.hooks, before.hooks, written.hooks),
    )
    return structs.replace(nodes, env=tuple(env.items())).applied_to(merged)


def fixed_settings_edited(before: Settings | None, written: Settings) -> list[str]:
    """The edited keys that only a new workflow can take."""
    if before is None:
        return []
    timing = [name.removesuffix("_s") for name in changed_fields(before.timing, written.timing)]
    return timing + [name for name in changed_fields(before, written) if name in ("pack_output", "cluster")]


def changed_fields(old: _Table, new: _Table) -> dict[str, Any]:
    return {name: value for name, value in structs.asdict(new).items() if value != getattr(old, name)}


def _merged(now: _Table, before: _Table, written: _Table) -> _Table:
    """A key that is deleted from the file goes back to its default, unless a flag or `set` gave it."""
    unset = type(now)()
    edits = changed_fields(before, written)
    for name in list(edits):
        if edits[name] == getattr(unset, name) and getattr(now, name) != getattr(before, name):
            del edits[name]
    return structs.replace(now, **edits)


def _merged_group(now: Group, before: Group, written: Group) -> Group:
    if written.sbatch == before.sbatch:
        return _merged(now, before, written)
    not_from_file = tuple(option for option in now.sbatch if option not in before.sbatch)
    return structs.replace(_merged(now, before, written), sbatch=join_sbatch(not_from_file, written.sbatch))


def _merged_table(now: dict[str, Any], before: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in now.items() if name in written or name not in before}
    return kept | {name: value for name, value in written.items() if before.get(name) != value}


def _inheriting(
    group: Group, written: Group, written_default: Group, default: Group, old: Group | None
) -> Group:
    """What the file leaves to the default group comes from that as it is now, with its flags."""
    inherited = inherited_changes(structs.asdict(default), written, written_default)
    new_or_edited = {
        name: value
        for name, value in inherited.items()
        if old is None or getattr(group, name) != getattr(old, name)
    }
    return structs.replace(group, **new_or_edited)
