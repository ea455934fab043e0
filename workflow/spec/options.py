"""The options of `submit`, `add`, `resubmit` and `set`, as typed. Each is checked when it is used."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import asdict, replace

from walkaway.common.errors import InputError
from walkaway.common.values import (
    Count,
    Duration,
    Size,
    suggest,
    to_amount,
    to_bytes,
    to_count,
    to_line,
    to_seconds,
    to_switch,
    to_text,
)
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.model.settings import Monitoring, Timing
from walkaway.workflow.spec.spec import GroupSpec

Label = Callable[[str], str]  # What messages call an option, given its snake_case name.

ALLOCATION_OPTIONS = (
    *("account", "partition", "walltime", "qos"),
    *("cpus_per_node", "node_memory", "gres", "nodes_per_allocation", "sbatch"),
)
GPU_SHARE_MIN = 0.001
_MONITOR_MODES = ("none", "aggregation", "periodic")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _count_from_zero(value: object, where: str) -> int:
    return to_count(value, where, least=0)


def _gpu_amount(value: object, where: str) -> float:
    """A whole number of GPUs, or a share of one."""
    is_decimal = re.fullmatch(r"[0-9]{0,9}\.[0-9]+(e-[0-9]+)?|[0-9]e-[0-9]+", str(value).strip().lower())
    if is_decimal and GPU_SHARE_MIN <= (share := float(str(value))) < 1:
        return share
    try:
        return _count_from_zero(value, where)
    except InputError as error:
        raise InputError(
            f"{error} For a share of one GPU, write a number from {GPU_SHARE_MIN} to 1, such as 0.5."
        ) from None


def with_gpu_share(fields: dict[str, Any]) -> dict[str, Any]:
    """Job options as Needs and Resize store them, where half a GPU is one GPU and a share of 0.5."""
    if 0 < fields.get("gpus", 0) < 1:
        return fields | {"gpus": 1, "gpu_share": fields["gpus"]}
    return fields


def sbatch_options(value: str | Sequence[str], where: str) -> tuple[str, ...]:
    lines = [to_line(option, where) for option in _as_list(value)]
    return tuple(line if line.startswith("-") else f"--{line}" for line in lines)


def to_cluster(value: object, where: str) -> str:
    name = to_line(value, where) if not isinstance(value, list | tuple) else ",".join(map(str, value))
    if "," in name or name.lower() == "all":
        raise InputError(
            f"{where}: {name!r:.80} means several clusters, and a workflow runs on one. Name it with -M NAME."
        )
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(f"{where}: {name!r:.80} is not a cluster's name. `sacctmgr list clusters` has them.")
    return name


def _as_list(value: str | Sequence[str]) -> Sequence[str]:
    return value if isinstance(value, list | tuple) else [value]  # type: ignore[list-item]


# Option: the stored field and its reader.
_Fields = dict[str, tuple[str, Callable[[Any, str], Any]]]
_GROUP_FIELDS: _Fields = {
    "account": ("account", to_line),
    "partition": ("partition", to_line),
    "walltime": ("walltime_s", to_seconds),
    "qos": ("qos", to_line),
    "cpus_per_node": ("cpus_per_node", to_count),
    "node_memory": ("node_memory_bytes", to_bytes),
    "gres": ("gres", to_line),
    "nodes_per_allocation": ("nodes_per_allocation", to_count),
    "sbatch": ("sbatch", sbatch_options),
    "max_nodes": ("max_nodes", to_count),
    "jobs_per_node": ("jobs_per_node", to_count),
    "slots": ("slots", to_count),
}
LIMIT_FIELDS: _Fields = {
    "max_node_hours": ("max_node_hours", to_amount),
    "max_failures": ("max_failures", to_count),
    "max_materialize": ("max_materialize", to_count),
    "chain": ("chain", to_count),
    "queue_ahead": ("queue_ahead", _count_from_zero),
    "max_running": ("max_running", to_count),
}
JOB_FIELDS: _Fields = {
    "cpus": ("cpus", to_count),
    "memory": ("memory_bytes", to_bytes),
    "gpus": ("gpus", _gpu_amount),
    "tasks": ("tasks", to_count),
    "pin": ("pin", to_switch),
    "estimate": ("estimate_s", to_seconds),
    "timeout": ("timeout_s", to_seconds),
    "retries": ("retries", _count_from_zero),
}


def pool_sizes(given: str | Sequence[str] | Mapping[str, Count], where: str) -> dict[str, int]:
    """From a table of sizes, or from words such as db=2."""
    if not isinstance(given, Mapping):
        pairs = [str(word).rpartition("=") for word in _as_list(given)]
        for name, _, size in pairs:
            if not name:
                raise InputError(f"{where}: {size!r:.80} is not a name with a size. Write it like db=2.")
        given = {name: size for name, _, size in pairs}
    return {to_line(name, where): to_count(size, f"{where}: {name}") for name, size in given.items()}


def is_set(value: object) -> bool:
    return value is not None and value != () and value != []


def _read(source: object, fields: _Fields, label: Label) -> dict[str, Any]:
    return {
        stored: reader(value, label(name))
        for name, (stored, reader) in fields.items()
        if is_set(value := getattr(source, name))
    }


def group_fields(source: "Options | GroupSpec", label: Label) -> dict[str, Any]:
    """The allocation and size options that are set, by their names in Group."""
    return _read(source, _GROUP_FIELDS, label)


class Options(Struct, frozen=True, kw_only=True):
    cluster: str | None = None
    account: str | None = None
    partition: str | None = None
    walltime: Duration | None = None
    qos: str | None = None
    cpus_per_node: Count | None = None
    node_memory: Size | None = None
    gres: str | None = None
    nodes_per_allocation: Count | None = None
    sbatch: str | Sequence[str] = ()
    max_nodes: Count | None = None
    jobs_per_node: Count | None = None
    slots: Count | None = None
    max_materialize: Count | None = None
    max_node_hours: float | str | None = None
    max_failures: Count | None = None
    chain: Count | None = None
    queue_ahead: Count | None = None
    max_running: Count | None = None
    pool: str | Sequence[str] | Mapping[str, Count] = ()
    cpus: Count | None = None
    memory: Size | None = None
    gpus: Count | float | None = None
    tasks: Count | None = None
    pin: bool | None = None
    estimate: Duration | None = None
    timeout: Duration | None = None
    retries: Count | None = None
    only: str | Sequence[str] = ()
    limit: Count | None = None
    scratch: str | os.PathLike[str] | None = None
    monitor: str | None = None
    monitor_interval: Duration | None = None
    monitor_stats: str | Sequence[str] = ()
    lease: Duration | None = None
    poll: Duration | None = None
    queue_poll: Duration | None = None
    idle: Duration | None = None
    pack_output: bool | None = None
    notify: str | None = None
    profile: str | None = None

    @classmethod
    def of(cls, **given: Any) -> Self:
        for name in given:
            if name not in cls.__struct_fields__:
                known = cls.__struct_fields__
                hint = suggest(name, known) or f" The options are {', '.join(known)}."
                raise InputError(f"There is no option {name!r}.{hint}")
        return cls(**{name: value for name, value in given.items() if value is not None})

    @classmethod
    def of_job_defaults(cls, defaults: dict[str, Any]) -> Self:
        """The reverse of `job_defaults`."""
        units = {"memory": "B", "estimate": "s", "timeout": "s"}
        given = {name: defaults.get(stored) for name, (stored, _) in JOB_FIELDS.items()}
        for name, unit in units.items():
            given[name] = None if given[name] is None else f"{given[name]:f}{unit}"
        return cls.of(**given)

    @property
    def has_allocation_option(self) -> bool:
        return any(is_set(getattr(self, name)) for name in (*ALLOCATION_OPTIONS, "cluster"))

    @property
    def only_patterns(self) -> list[str]:
        return [str(pattern) for pattern in _as_list(self.only)] if is_set(self.only) else []

    def job_defaults(self, label: Label = flag) -> dict[str, Any]:
        """The job options that are set, by their names in Needs. `cpus` and `gpus` are still as typed."""
        return _read(self, JOB_FIELDS, label)

    def resize(self, group: str | None = None) -> Resize | None:
        changes = with_gpu_share(self.job_defaults())
        for name in ("tasks", "pin"):
            if name in changes:
                raise InputError(
                    f"`resubmit` cannot change `{name}`. Set it in the workflow, and run `walkaway update`."
                )
        return Resize(group=group, **changes) if changes or group is not None else None

    def group_changes(self) -> dict[str, Any]:
        return group_fields(self, flag)

    def limit_changes(self, label: Label = flag) -> dict[str, Any]:
        """By their names in Limits. The word "none" lifts a limit."""
        lifted = {name: None for name in LIMIT_FIELDS if str(getattr(self, name)) in ("none", "unlimited")}
        changes = _read(replace(self, **lifted), LIMIT_FIELDS, label) | lifted
        if self.pool:
            changes["pools"] = pool_sizes(self.pool, label("pool"))
        return changes

    def hook_changes(self) -> dict[str, str | None]:
        """By their names in Hooks. Empty text removes a hook."""
        if self.notify is None:
            return {}
        return {"notify": to_text(self.notify, flag("notify")).strip() or None}

    def timing(self, base: Timing, label: Label = flag) -> Timing:
        changes = {
            f"{name}_s": to_seconds(value, label(name), bare_unit_s=1, zero=name == "idle")
            for name in ("lease", "poll", "queue_poll", "idle")
            if (value := getattr(self, name)) is not None
        }
        return replace(base, **changes)

    def monitoring(self, base: Monitoring, label: Label = flag) -> Monitoring:
        fields = asdict(base)
        if self.monitor is not None:
            fields["mode"] = _choice(self.monitor, _MONITOR_MODES, label("monitor"))
        if self.monitor_interval is not None:
            fields["interval_s"] = to_seconds(self.monitor_interval, label("monitor_interval"), bare_unit_s=1)
        if is_set(self.monitor_stats):
            words = " ".join(map(str, _as_list(self.monitor_stats))).replace(",", " ").split()
            chosen = [_choice(word, Monitoring().stats, label("monitor_stats")) for word in words]
            fields["stats"] = tuple(dict.fromkeys(chosen))
        return Monitoring(**fields)

    def cluster_name(self, label: Label = flag) -> str | None:
        return None if self.cluster is None else to_cluster(self.cluster, label("cluster"))

    def scratch_folder(self, label: Label = flag) -> str | None:
        if self.scratch is None:
            return None
        path = os.fspath(self.scratch) if isinstance(self.scratch, os.PathLike) else self.scratch
        return to_line(path, label("scratch"))


def _choice(value: object, choices: Sequence[str], where: str) -> str:
    word = str(value).strip().lower()
    if word not in choices:
        raise InputError(
            f"{where}: {value!r:.80} is not one of {', '.join(choices)}.{suggest(word, choices)}"
        )
    return word
