"""Specs from plain tables, as TOML, JSON and Python's keyword arguments give them."""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from datetime import time, timedelta
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from walkaway.common.errors import InputError
from walkaway.common.values import suggest, to_seconds
from walkaway.workflow.model.settings import Hooks, Limits, Monitoring, Timing
from walkaway.workflow.spec.options import LIMIT_FIELDS, Options, pool_sizes
from walkaway.workflow.spec.spec import (
    HOOK_TIMEOUT_S,
    CheckpointSpec,
    GroupSpec,
    JobSpec,
    SweepSpec,
    WorkflowSpec,
    job_place,
)

_Spec = TypeVar("_Spec")

_JOB_KEYS = frozenset(JobSpec.__struct_fields__)
_SETTING_KEYS = (
    *LIMIT_FIELDS,
    "cluster",
    *("scratch", "monitor", "monitor_interval", "monitor_stats", "lease", "poll", "queue_poll", "idle"),
)
_TOP_KEYS = (
    "name",
    "hook_timeout",
    "jobs",
    "groups",
    "sweeps",
    "pools",
    "env",
    "pack_output",
    *Hooks.__struct_fields__,
    *_SETTING_KEYS,
)
_WHERE_KEYS_BELONG = (
    (_JOB_KEYS, "in a job, under [[jobs]]"),
    (GroupSpec.__struct_fields__, "in a group, such as [groups.default]"),
    (_TOP_KEYS, "at the top of the file, above the first [table]"),
    (("rows",), 'in a sweep: sweep = { rows = "cases.csv" }'),
)
# What other tools call our keys, where spelling alone would suggest nothing or the wrong one.
_KEYS_IN_OTHER_TOOLS = {
    "after": "depends_on depends dependencies deps requires needs blocked_by",
    "command": "cmd run script",
    "inputs": "input sources",
    "outputs": "output targets",
    "memory": "mem ram",
    "node_memory": "mem memory",
    "cpus": "cores threads",
    "tasks": "ntasks ranks np",
    "pin": "bind affinity",
    "cwd": "dir workdir directory",
    "walltime": "time time_limit",
    "timeout": "time time_limit",
    "partition": "queue",
    "jobs": "tasks commands steps",
    "groups": "group",
    "sweeps": "sweep",
    "sweep": "matrix params parameters",
}
_TYPE_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def _table(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict | Mapping):
        raise InputError(f"{where}: expected a table of keys and values, not {value!r:.80}.")
    return dict(value)


def _checked_table(value: object, keys: Collection[str], where: str) -> dict[str, Any]:
    """The table without its nulls, and with durations and paths as text."""
    table: dict[str, Any] = {}
    for key, item in _table(value, where).items():
        if key not in keys:
            raise InputError(f"{where}: unknown key {key!r:.80}.{_key_hint(str(key), keys)}")
        if type(item) is str:
            table[key] = item
        elif isinstance(item, timedelta):
            table[key] = f"{item.total_seconds():f}s"
        elif isinstance(item, time | os.PathLike):  # TOML reads an unquoted 04:00:00 as a time of day.
            table[key] = str(item)
        elif isinstance(item, float) and item.is_integer():
            table[key] = int(item)
        elif item is not None:
            table[key] = item
    return table


def _key_hint(key: str, keys: Collection[str]) -> str:
    for ours, theirs in _KEYS_IN_OTHER_TOOLS.items():
        if ours in keys and key.lower() in theirs.split():
            return f" Did you mean {ours!r}?"
    home = next((f" It belongs {place}." for known, place in _WHERE_KEYS_BELONG if key in known), "")
    return home or suggest(key, keys) or f" The keys are {', '.join(sorted(keys))}."


def _convert(table: dict[str, Any], kind: type[_Spec], where: str) -> _Spec:
    try:
        return msgspec.convert(table, kind)
    except UnicodeEncodeError as error:
        raise InputError(f"{where}: {error.object!r:.80} holds bytes that are not UTF-8.") from None
    except msgspec.ValidationError as error:
        found = re.match(r"Expected `(.*?)`.* - at `\$\.(\w+)", str(error))
        if not found:
            raise InputError(f"{where}: {error}.") from None
        expected = " or ".join(_TYPE_WORDS[word] for word in found[1].split(" | ") if word in _TYPE_WORDS)
        raise InputError(f"{where}: {found[2]}: expected {expected}, not {table[found[2]]!r:.80}.") from None


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset | range) else [value]


def _as_text(value: object) -> object:
    """Numbers and paths as text. Anything else is left for the type check."""
    return str(value) if type(value) in (int, float) or isinstance(value, os.PathLike) else value


def _env(value: object, where: str) -> dict[str, Any]:
    table = _table(value, f"{where}: env").items()
    return {name: str(item).lower() if isinstance(item, bool) else _as_text(item) for name, item in table}


def _joined_lines(value: object) -> object:
    return "\n".join(value) if isinstance(value, list) and all(isinstance(v, str) for v in value) else value


def job_from_table(value: object, where: str) -> JobSpec:
    table = _checked_table({"command": value} if isinstance(value, str) else value, _JOB_KEYS, where)
    if "command" not in table:
        raise InputError(f"{where}: it has no `command`. Give it one.")
    if isinstance(table["command"], list | tuple):
        words = [_as_text(word) for word in table["command"]]
        if not all(isinstance(word, str) for word in words):
            raise InputError(f"{where}: command: each word must be text or a number, in {words!r:.80}.")
        table["command"] = shlex.join(map(str, words))
        table.setdefault("shell", False)
    for key in ("name", "group"):
        if key in table:
            table[key] = _as_text(table[key])
    for key in ("after", "after_any"):
        if key in table:
            table[key] = [_as_text(name) for name in _as_list(table[key])]
            if not all(isinstance(name, str) for name in table[key]):
                raise InputError(f"{where}: {key}: expected names of jobs, not {table[key]!r:.80}.")
    for key in ("inputs", "outputs"):
        if key in table:
            table[key] = [_as_text(path) for path in _as_list(table[key])]
            if not all(isinstance(path, str) for path in table[key]):
                raise InputError(f"{where}: {key}: expected paths of files, not {table[key]!r:.80}.")
    if "retry_on" in table:
        table["retry_on"] = _as_list(table["retry_on"])
    if isinstance(table.get("uses"), str | list | tuple):
        table["uses"] = dict.fromkeys(map(str, _as_list(table["uses"])), 1)
    if "env" in table:
        table["env"] = _env(table["env"], where)
    if (checkpoint := table.pop("checkpoint", False)) is not False:
        place = f"{where}: checkpoint"
        keys = _checked_table(
            {} if checkpoint is True else checkpoint, CheckpointSpec.__struct_fields__, place
        )
        table["checkpoint"] = _convert(keys, CheckpointSpec, place)
    return _convert(table, JobSpec, where)


def group_from_table(value: object, where: str) -> GroupSpec:
    table = _checked_table(value, GroupSpec.__struct_fields__, where)
    readers = {
        "account": _as_text,
        "partition": _as_text,
        "qos": _as_text,
        "sbatch": _as_list,
        "preamble": _joined_lines,
    }
    for key in readers.keys() & table.keys():
        table[key] = readers[key](table[key])
    return _convert(table, GroupSpec, where)


def workflow_from_table(value: object, origin: str, folder: str | None = None) -> WorkflowSpec:
    table = _checked_table(value, (*_TOP_KEYS, "$schema"), origin)
    groups = _table(table.get("groups", {}), f"{origin}: groups")
    groups = {name: _table(group, f"{origin}: groups.{name}") for name, group in groups.items()}
    for key in (*LIMIT_FIELDS, "cluster"):  # These cover the whole workflow, but look like a group's keys.
        if key in groups.get("default", ()):
            table[key] = groups["default"].pop(key)
    settings = Options(**{key: table[key] for key in _SETTING_KEYS if key in table})

    def label(key: str) -> str:
        return f"{origin}: {key}"

    sweeps: dict[str, SweepSpec] = _table(table.get("sweeps", {}), label("sweeps"))
    hooks = {key: _joined_lines(table[key]) for key in Hooks.__struct_fields__ if key in table}
    pools = pool_sizes(_table(table.get("pools", {}), label("pools")), label("pools"))
    plain = {key: _as_text(table[key]) for key in ("name", "pack_output") if key in table}
    return replace(
        _convert(plain | {"env": _env(table.get("env", {}), origin)}, WorkflowSpec, origin),
        origin=origin,
        folder=folder,
        jobs=_jobs(table.get("jobs", []), origin),
        groups={name: group_from_table(group, label(f"groups.{name}")) for name, group in groups.items()},
        sweeps={name: _table(sweep, label(f"sweeps.{name}")) for name, sweep in sweeps.items()},
        hooks=_convert(hooks, Hooks, origin),
        hook_timeout_s=_hook_timeout_s(table.get("hook_timeout"), label("hook_timeout")),
        limits=Limits(**settings.limit_changes(label), pools=pools),
        timing=settings.timing(Timing(), label),
        monitoring=settings.monitoring(Monitoring(), label),
        scratch=settings.scratch_folder(label),
        cluster=settings.cluster_name(label),
        written_keys=frozenset(table),
    )


def _hook_timeout_s(value: Any, where: str) -> float | None:
    if value is None:
        return HOOK_TIMEOUT_S
    if isinstance(value, str) and value.strip().lower() == "none":
        return None
    try:
        return to_seconds(value, where)
    except InputError as error:
        raise InputError(f'{error} For no limit, write "none".') from None


def _jobs(entries: object, origin: str) -> list[JobSpec]:
    if not isinstance(entries, list):
        raise InputError(
            f"{origin}: jobs must be a list. In TOML, start each job with [[jobs]], in double brackets."
        )
    jobs = []
    for number, entry in enumerate(entries):
        name = entry.get("name") if isinstance(entry, dict) else None
        jobs.append(job_from_table(entry, job_place(origin, name, number)))
    return jobs
