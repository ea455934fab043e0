"""From a workflow's groups, hooks and limits, and the options, to the settings that are stored."""

import os
from typing import Any, Literal

from msgspec.structs import asdict, replace

from walkaway.common.errors import InputError
from walkaway.common.values import to_line, to_text
from walkaway.workflow.compile.sources import checked_env
from walkaway.workflow.model.settings import Group, Limits, Settings
from walkaway.workflow.spec.options import ALLOCATION_OPTIONS, Options, group_fields, is_set
from walkaway.workflow.spec.spec import GroupSpec, WorkflowSpec

_NOT_INHERITED = (
    "partition",
    "cpus_per_node",
    "node_memory_bytes",
    "gres",
    "largest_node",
    "expected_wait_s",
)


def wants_slurm(spec: WorkflowSpec, options: Options) -> bool:
    in_groups = (getattr(group, name) for group in spec.groups.values() for name in ALLOCATION_OPTIONS)
    return options.has_allocation_option or spec.cluster is not None or any(map(is_set, in_groups))


def compile_settings(
    spec: WorkflowSpec, options: Options, *, cwd: str, backend: Literal["local", "slurm"]
) -> Settings:
    fields, flags = _written_fields(spec, "default"), options.group_changes()
    if "sbatch" in flags:
        flags["sbatch"] = join_sbatch(fields.get("sbatch", ()), flags["sbatch"])
    default = Group(**fields | flags)
    others = {name: _inherit(spec, name, default) for name in spec.groups if name != "default"}
    for name, hook in asdict(spec.hooks).items():
        to_text(hook or "", f"{spec.origin}: {name}")
    stem = os.path.splitext(os.path.basename(spec.origin))[0].encode(errors="replace").decode()
    return Settings(
        name=to_line(spec.name, f"{spec.origin}: name") if spec.name else stem.strip() or "workflow",
        cwd=to_text(cwd, "The current folder"),
        backend=backend,
        groups={"default": default} | others,
        limits=changed_limits(spec.limits, options.limit_changes()),
        timing=options.timing(spec.timing),
        hooks=replace(spec.hooks, **options.hook_changes()),
        hook_timeout_s=spec.hook_timeout_s,
        exports=spec.exports,
        monitoring=options.monitoring(spec.monitoring),
        scratch=options.scratch_folder() or spec.scratch,
        pack_output=spec.pack_output if options.pack_output is None else bool(options.pack_output),
        env=tuple(checked_env(spec.env, f"{spec.origin}: env").items()),
        cluster=(options.cluster_name() or spec.cluster) if backend == "slurm" else None,
    )


def changed_limits(limits: Limits, changes: dict[str, Any]) -> Limits:
    return replace(limits, **changes | {"pools": limits.pools | changes.get("pools", {})})


def compile_groups(spec: WorkflowSpec, existing: dict[str, Group]) -> dict[str, Group]:
    """The groups that an added file brings. It may repeat an existing one, but not change it."""
    for name in filter(existing.__contains__, spec.groups):
        for field, value in _written_fields(spec, name).items():
            held = getattr(existing[name], field)
            if value != held and not (field == "sbatch" and set(value) <= set(held)):
                key = field.removesuffix("_s").removesuffix("_bytes")
                raise InputError(
                    f"{spec.origin}: groups.{name}.{key} differs from the workflow's, and `add` changes no "
                    f"group. Remove it, give the group a new name, or use `walkaway set --group {name}`."
                )
    return {name: _inherit(spec, name, existing["default"]) for name in spec.groups if name not in existing}


def compile_pools(spec: WorkflowSpec, existing: dict[str, int]) -> dict[str, int]:
    """The pools that an added file brings. One that exists keeps its size, which `set` may have changed."""
    return {name: size for name, size in spec.limits.pools.items() if name not in existing}


def inherited_changes(changes: dict[str, Any], group: Group, default: Group) -> dict[str, Any]:
    """Those of the default group's changes that reach a group, because it has the default's old value."""
    shared = (key for key in changes if key not in _NOT_INHERITED)
    return {key: changes[key] for key in shared if getattr(group, key) == getattr(default, key)}


def _written_fields(spec: WorkflowSpec, name: str) -> dict[str, Any]:
    group, where = spec.groups.get(name, GroupSpec()), f"{spec.origin}: groups.{name}"
    to_line(name, f"{spec.origin}: a group's name")
    scripts = {
        key: to_text(text, f"{where}.{key}")
        for key in ("preamble", "wrap")
        if (text := getattr(group, key)) is not None
    }
    # Empty text turns an inherited script off.
    return group_fields(group, lambda key: f"{where}.{key}") | {
        key: text or None for key, text in scripts.items()
    }


def _inherit(spec: WorkflowSpec, name: str, default: Group) -> Group:
    base = replace(default, **dict.fromkeys(_NOT_INHERITED)) if spec.inherit_groups else Group()
    return replace(base, **_written_fields(spec, name))


def sbatch_name(option: str) -> str:
    return option.replace("=", " ").split()[0]


def join_sbatch(written: tuple[str, ...], flags: tuple[str, ...]) -> tuple[str, ...]:
    replaced = set(map(sbatch_name, flags))
    return (*(option for option in written if sbatch_name(option) not in replaced), *flags)
