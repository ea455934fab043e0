"""The flags that `submit-jobs`, `config submitter-params` and `pipeline create` share."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from walkaway.common.errors import InputError
from walkaway.jade.cli.common import EXISTING_FILE, warn
from walkaway.workflow.jade.document import JadeConfig, use_default_group
from walkaway.workflow.jade.params import (
    BATCH_SIZE_DEFAULT,
    HpcConfig,
    ResourceMonitorStats,
    SingularityParams,
    SubmitterParams,
    load_hpc_config,
    load_submitter_params,
    local_hpc_config,
)

Function = TypeVar("Function", bound=Callable[..., Any])
Flags = Mapping[str, Any]

_STATS = tuple(ResourceMonitorStats().to_data())
_SHORT_STATS = {"mem": "memory", "net": "network", "proc": "process"}
_NO_EFFECT = "Saved for JADE; has no effect here."
_COUNT = click.IntRange(min=1)

# Each flag's name in Python: its spellings, and what else click needs.
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "hpc_config": (
        "-h --hpc-config",
        {"default": "hpc_config.toml", "show_default": True, "help": "The file from `config hpc`."},
    ),
    "local": (
        "-l --local",
        {"is_flag": True, "help": "Run on this machine. Setting LOCAL_SUBMITTER does the same."},
    ),
    "per_node_batch_size": (
        "-b --per-node-batch-size",
        {
            "type": _COUNT,
            "default": BATCH_SIZE_DEFAULT,
            "show_default": True,
            "help": "Order a node for this many ready jobs.",
        },
    ),
    "max_nodes": (
        "-n --max-nodes",
        {"type": click.IntRange(min=2), "help": "The most Slurm jobs, pending and running."},
    ),
    "num_parallel_processes_per_node": (
        "-q --num-parallel-processes-per-node --num-processes",
        {"type": _COUNT, "help": "Jobs at once on a node. By default, one for each CPU."},
    ),
    "poll_interval": ("-p --poll-interval", {"type": float, "default": 10.0, "help": _NO_EFFECT}),
    "time_based_batching": (
        "-t --time-based-batching",
        {"is_flag": True, "help": "Order nodes by the jobs' estimates. Needs -q."},
    ),
    "try_add_blocked_jobs": (
        "--try-add-blocked-jobs/--no-try-add-blocked-jobs",
        {"default": True, "help": _NO_EFFECT},
    ),
    "resource_monitor_stats": (
        "-m --resource-monitor-stats",
        {
            "type": click.Choice([*_STATS, *_SHORT_STATS]),
            "multiple": True,
            "metavar": "STAT",
            "help": f"What to sample instead of cpu and memory: {', '.join(_STATS)}. May repeat.",
        },
    ),
    "resource_monitor_interval": (
        "-r --resource-monitor-interval",
        {"type": _COUNT, "help": "Seconds between samples (10). Without -R it selects periodic."},
    ),
    "resource_monitor_type": (
        "-R --resource-monitor-type",
        {
            "type": click.Choice(["aggregation", "periodic", "none"]),
            "help": "Keep a summary (the default), every sample, or nothing.",
        },
    ),
    "reports": ("--reports/--no-reports", {"default": True, "help": "Write reports at the end."}),
    "no_distributed_submitter": ("-N --no-distributed-submitter", {"is_flag": True, "help": _NO_EFFECT}),
    "enable_singularity": (
        "-S --enable-singularity",
        {"is_flag": True, "help": "On Slurm, run jobs in the image that -C names."},
    ),
    "container": ("-C --container", {"type": click.Path(exists=True), "help": "The Singularity image."}),
    "node_setup_script": (
        "-x --node-setup-script",
        {"type": EXISTING_FILE, "help": "Runs on each node first, in place of node_setup_command."},
    ),
    "node_shutdown_script": (
        "-y --node-shutdown-script",
        {"type": EXISTING_FILE, "help": "Runs on each node last, in place of node_teardown_command."},
    ),
    "dry_run": ("--dry-run", {"is_flag": True, "help": "Show what would be submitted, and submit nothing."}),
    "verbose": ("--verbose", {"is_flag": True, "help": _NO_EFFECT}),
}
_ALWAYS_OBEYED = ("local", "dry_run", "verbose")


def submitter_options(*names: str) -> Callable[[Function], Function]:
    """Adds these flags, by default all, to a command that collects them as `**flags`."""

    def decorate(function: Function) -> Function:
        for name in reversed(names or tuple(_OPTIONS)):
            spellings, settings = _OPTIONS[name]
            function = click.option(*spellings.split(), name, **settings)(function)
        return function

    return decorate


def wants_local(flags: Flags) -> bool:
    return bool(flags.get("local")) or os.environ.get("LOCAL_SUBMITTER") is not None


def params_from_flags(given: Flags) -> SubmitterParams:
    defaults = {name: settings.get("default") for name, (_, settings) in _OPTIONS.items()}
    flags: Flags = {**defaults, **given}
    _check_conflicts(flags)
    interval_s = flags["resource_monitor_interval"]
    chosen = {_SHORT_STATS.get(name, name) for name in flags["resource_monitor_stats"] or ()}
    return SubmitterParams(
        generate_reports=flags["reports"],
        hpc_config=local_hpc_config() if wants_local(flags) else _hpc_config(flags["hpc_config"]),
        max_nodes=flags["max_nodes"],
        num_parallel_processes_per_node=flags["num_parallel_processes_per_node"],
        per_node_batch_size=flags["per_node_batch_size"],
        node_setup_script=flags["node_setup_script"],
        node_shutdown_script=flags["node_shutdown_script"],
        poll_interval=min(flags["poll_interval"], interval_s or 10),
        resource_monitor_interval=interval_s or 10,
        resource_monitor_type=flags["resource_monitor_type"] or ("periodic" if interval_s else "aggregation"),
        resource_monitor_stats=ResourceMonitorStats(**{name: name in chosen for name in _STATS if chosen}),
        try_add_blocked_jobs=flags["try_add_blocked_jobs"],
        time_based_batching=bool(flags["time_based_batching"]),
        dry_run=bool(flags["dry_run"]),
        verbose=bool(flags["verbose"]),
        singularity_params=(
            SingularityParams(enabled=True, container=flags["container"])
            if flags["enable_singularity"]
            else None
        ),
        distributed_submitter=not flags["no_distributed_submitter"],
    )


def _check_conflicts(flags: Flags) -> None:
    if flags["time_based_batching"] and flags["per_node_batch_size"] != BATCH_SIZE_DEFAULT:
        raise InputError("-t orders nodes by time and -b by count. Give only one of them.")
    if flags["time_based_batching"] and flags["num_parallel_processes_per_node"] is None:
        raise InputError("-t needs to know how many jobs run at once on a node. Add -q.")
    if flags["dry_run"] and wants_local(flags):
        raise InputError("--dry-run shows what Slurm would be asked, so a local run has none. Drop one.")
    if flags["enable_singularity"] and not flags["container"]:
        raise InputError("-S needs an image. Name it with -C.")


def _hpc_config(path: str) -> HpcConfig:
    if not os.path.exists(path):
        raise InputError(f"There is no {path}. Make it with `walkaway jade config hpc`, or add --local.")
    return load_hpc_config(path)


def choose_groups(config: JadeConfig, flags: Flags, params_file: str | None = None) -> None:
    """Gives the config, in memory, the groups that it will run with.

    Its own groups win, then `params_file`, then the flags, each as a whole. But --local and --dry-run
    always hold, since ignoring them would spend an allocation.
    """
    if config.submission_groups:
        _warn_of_ignored_flags(f"{config.origin} has submission groups", *(["-s"] if params_file else []))
    elif params_file is not None:
        use_default_group(config, load_submitter_params(params_file))
        _warn_of_ignored_flags(f"{params_file} holds the submitter parameters")
    else:
        use_default_group(config, params_from_flags(flags))
    for group in config.submission_groups:
        if wants_local(flags):
            group.submitter_params.hpc_config = local_hpc_config()
        if flags.get("dry_run"):
            group.submitter_params.dry_run = True


def _warn_of_ignored_flags(reason: str, *others: str) -> None:
    ctx = click.get_current_context(silent=True)
    typed = [
        spellings.split()[0]
        for name, (spellings, _) in _OPTIONS.items()
        if name not in _ALWAYS_OBEYED
        and ctx
        and ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
    ]
    if others or typed:
        warn(f"{reason}, so these flags have no effect: {' '.join([*others, *typed])}")
