"""The user's own defaults for the options of `submit`, from config.toml.

A flag beats the workflow file, which beats the profile, which beats the top of the config.
"""

import os
import re
from datetime import time
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from walkaway.api.user_folders import config_folder
from walkaway.common.errors import InputError
from walkaway.common.text import parse_toml, read_text
from walkaway.common.values import suggest, to_text
from walkaway.workflow.compile.settings import join_sbatch, sbatch_name, wants_slurm
from walkaway.workflow.model.settings import Group, Monitoring, Timing
from walkaway.workflow.spec.options import (
    ALLOCATION_OPTIONS,
    Options,
    group_fields,
    is_set,
    pool_sizes,
    sbatch_options,
    to_cluster,
)
from walkaway.workflow.spec.spec import GroupSpec, WorkflowSpec

# The three that are left out make sense only for one workflow.
_KEYS = tuple(key for key in Options.__struct_fields__ if key not in ("only", "limit", "profile"))
_SBATCH_SPELLINGS = {
    "account": "-A.*|--account",
    "partition": "-p.*|--partition",
    "qos": "-q.*|--qos",
    "walltime": "-t.*|--time",
}


class Default(Struct, frozen=True):
    """A value that the config gave, and where it stands there."""

    key: str
    value: object
    source: str


class _Section(Struct, frozen=True):
    source: str
    values: dict[str, Any]
    is_profile: bool


def apply_config(spec: WorkflowSpec, options: Options, *, local: bool) -> tuple[Options, list[Default]]:
    """The options, with the config's values for those that neither they nor the workflow set."""
    if spec.unconfined:
        if options.profile is not None:
            raise InputError(f"{spec.origin} is a JADE config, which keeps its own settings. Drop --profile.")
        return options, []
    defaults: list[Default] = []
    for section in _read_sections(options.profile):
        # An account at the top of the config is no reason to order nodes from inside an allocation.
        asks_for_nodes = section.is_profile or wants_slurm(spec, options)
        orders_no_nodes = local or ("SLURM_JOB_ID" in os.environ and not asks_for_nodes)
        for key, value in section.values.items():
            if orders_no_nodes and key in (*ALLOCATION_OPTIONS, "cluster"):
                continue
            taken, merged = _merge(key, value, spec, options)
            if taken is not None:
                options = replace(options, **{key: merged})
                defaults.append(Default(key, taken, section.source))
    return options, defaults


def defaults_from_variables(group: Group) -> list[Default]:
    """What sbatch will take from the user's shell, because nothing else has set it."""
    overridden = set(map(_key_of_sbatch_option, group.sbatch))
    return [
        Default(key, value, f"$SBATCH_{key.upper()}")
        for key in ("account", "partition", "qos")
        if (value := os.environ.get(f"SBATCH_{key.upper()}"))
        and not getattr(group, key)
        and key not in overridden
    ]


def cluster_from_variables() -> Default | None:
    """The cluster that sbatch would take from the user's shell."""
    for name in ("SLURM_CLUSTERS", "SBATCH_CLUSTERS"):
        if value := os.environ.get(name):
            return Default("cluster", to_cluster(value, f"${name}"), f"${name}")
    return None


def _key_of_sbatch_option(option: str) -> str | None:
    name = sbatch_name(option)
    return next((key for key, pattern in _SBATCH_SPELLINGS.items() if re.fullmatch(pattern, name)), None)


def _merge(key: str, value: Any, spec: WorkflowSpec, options: Options) -> tuple[object, object]:
    """The part of the value that nothing overrides, or None; and the option's new value."""
    group = spec.groups.get("default", GroupSpec())
    if key == "sbatch":
        flags = sbatch_options(options.sbatch, "--sbatch")
        overridden = set(map(sbatch_name, flags + sbatch_options(group.sbatch, f"{spec.origin}: sbatch")))
        kept = tuple(each for each in sbatch_options(value, key) if sbatch_name(each) not in overridden)
        return " ".join(kept) or None, join_sbatch(kept, flags)
    if key == "pool":
        given = pool_sizes(options.pool, "--pool")
        known = spec.limits.pools | given
        sizes = {name: size for name, size in pool_sizes(value, key).items() if name not in known}
        return " ".join(f"{name}={size}" for name, size in sizes.items()) or None, sizes | given
    if is_set(getattr(options, key)) or is_set(getattr(group, key, None)) or key in spec.written_keys:
        return None, None
    return value, value


def _read_sections(profile: str | None) -> list[_Section]:
    """The chosen profile, and then the top of the file."""
    path = os.path.join(config_folder(), "config.toml")
    if not os.path.isabs(path) or not os.path.exists(path):
        if profile is not None:
            raise InputError(f"There is no profile {profile!r}, because {path} does not exist.")
        return []
    top = parse_toml(read_text(path), path)
    profiles = top.pop("profiles", {})
    if not isinstance(profiles, dict) or not all(isinstance(each, dict) for each in profiles.values()):
        raise InputError(f"{path}: start each profile with a heading of its own, such as [profiles.gpu].")
    sections = [_Section(path, _checked(top, path), is_profile=False)]
    if profile is not None:
        if profile not in profiles:
            hint = suggest(profile, profiles) or f" Its profiles are: {', '.join(profiles) or 'none'}."
            raise InputError(f"{path} has no [profiles.{profile}].{hint}")
        source = f"{path}, profile {profile}"
        sections.insert(0, _Section(source, _checked(profiles[profile], source), is_profile=True))
    return sections


def _checked(table: dict[str, Any], source: str) -> dict[str, Any]:
    """Each value is read once here, so that a message names the config and not a flag that nobody typed."""

    def label(key: str) -> str:
        return f"{source}: {key}"

    values: dict[str, Any] = {}
    for written, value in table.items():
        key = "pool" if written == "pools" else written.replace("-", "_")
        if key not in _KEYS:
            hint = suggest(key, (*_KEYS, "profiles")) or f" The keys are {', '.join(_KEYS)}."
            raise InputError(f"{source}: unknown key {written!r:.80}.{hint}")
        if key in values:
            raise InputError(f"{label(key)} is there twice, in two spellings. Keep one.")
        values[key] = str(value) if isinstance(value, time) else value  # An unquoted 04:00:00 is a time.
    options = Options(**values)
    group_fields(options, label)
    options.job_defaults(label)
    options.limit_changes(label)
    options.timing(Timing(), label)
    options.monitoring(Monitoring(), label)
    options.scratch_folder(label)
    options.cluster_name(label)
    to_text(values.get("notify", ""), label("notify"))
    for key, value in values.items():
        if "bool" in str(Options.__annotations__[key]) and not isinstance(value, bool):
            raise InputError(f"{label(key)}: expected true or false, not {value!r:.80}.")
    for option in sbatch_options(options.sbatch, label("sbatch")):
        # Under `sbatch` it would override a flag such as -A, and flags must override the config.
        if own_key := _key_of_sbatch_option(option):
            raise InputError(f"{label('sbatch')}: write {option!r} with the key `{own_key}` instead.")
    return values
