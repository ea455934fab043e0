"""What `submit` says it is about to do."""

import os
import time
from collections import Counter

from walkaway.api.forecast import Forecast, forecast_of
from walkaway.api.preflight import sample_order
from walkaway.api.submission import Submission
from walkaway.api.user_config import defaults_from_variables
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.units import counted, format_duration, format_size
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.layout import Layout
from walkaway.reports.summary import output_flag
from walkaway.schedulers.registry import backend_named
from walkaway.workflow.compile.fit import group_shape
from walkaway.workflow.model.settings import Group

COMMANDS_SHOWN = 5


def describe(submission: Submission) -> str:
    settings, draft = submission.settings, submission.draft
    total = sum(draft.counts)
    lines = [f"{settings.name}: {counted(total, 'job')}"]
    if settings.backend == "local":
        return f"{lines[0]} on this machine, with {_shape(settings.groups['default'])}."
    if (allocation := submission.allocation) is not None:
        nodes, ends_at = counted(len(allocation.nodes), "node"), allocation.ends_at
        left = "" if ends_at is None else f", which has {format_duration(ends_at - time.time())} left"
        return f"{lines[0]} on the {nodes} of Slurm job {allocation.scheduler_id}{left}."
    if settings.cluster:
        lines[0] += f" on cluster {settings.cluster}"
    hours: list[float | None] = []
    for name, count in _jobs_by_group(submission).items():
        group = settings.groups[name]
        length = format_duration(group.walltime_s) if group.walltime_s else "no time limit"
        nodes = counted(group.nodes_per_allocation, "node")
        lines.append(
            f"  {name}: {counted(count, 'job')}; each allocation is {nodes} with {_shape(group)} "
            f"for {length}; at most {group.node_limit} at once"
        )
        hours.append(group.walltime_s and group.node_limit * group.walltime_s / 3600)
    forecast = forecast_of(settings, draft.total_by_needs)
    if forecast.node_hours:
        lines.append(_expected(forecast))
    limit, chain = settings.limits.max_node_hours, settings.limits.chain
    if limit is not None:
        lines.append(f"Worst case: {_hours(limit)} node-hours, by --max-node-hours.")
    elif all(hours) and (chain or forecast.unknown_jobs):
        wave = sum(each or 0 for each in hours)
        lines.append(
            f"Worst case: {_hours(wave * chain)} node-hours, in {chain} generations."
            if chain
            else f"Worst case: {_hours(wave)} node-hours, and as much again each time that "
            "the walltime runs out. --max-node-hours sets a limit."
        )
    return "\n".join(lines)


def dry_run_text(submission: Submission) -> str:
    lines = [describe(submission)]
    if sharing := _sharing_lines(submission):
        lines += ["On the node:", *sharing]
    if defaults := _default_lines(submission):
        lines += ["Defaults:", *defaults]
    commands, total = submission.draft.first_commands(COMMANDS_SHOWN), sum(submission.draft.counts)
    lines.append("Commands:" if len(commands) == total else f"The first {len(commands)} commands:")
    lines += ["  " + command.strip().replace("\n", "\n    ") for command in commands]
    return escape_control_chars("\n".join(lines)) + "\n" + batch_scripts(submission)


def _sharing_lines(submission: Submission) -> list[str]:
    """The commonest ways in which jobs have tasks, a share of a GPU or pinned CPUs."""
    counts: Counter[str] = Counter()
    for needs, count in submission.draft.total_by_needs.items():
        parts = []
        if needs.tasks > 1:
            parts.append(f"{needs.tasks} tasks of {counted(needs.cpus_per_task, 'CPU')}")
        if needs.gpu_share < 1:
            parts.append(f"{needs.gpu_share:g} of a GPU")
        if needs.pin:
            parts.append("pinned CPUs")
        if parts:
            counts[", ".join(parts)] += count
    return [f"  {counted(count, 'job')} with {words}" for words, count in counts.most_common(COMMANDS_SHOWN)]


def _default_lines(submission: Submission) -> list[str]:
    defaults, settings = list(submission.defaults), submission.settings
    if settings.backend != "local":
        defaults += defaults_from_variables(settings.groups["default"])
    return [f"  {each.key} = {each.value}  (from {each.source})" for each in defaults]


def submitted_message(state: State, output: str) -> str:
    flag = output_flag(output)
    if state.paused is not None:
        return f"Submitted, but paused. {state.paused.detail} `walkaway why{flag}` says what to do."
    on_a_node = state.local and "SLURMD_NODENAME" in os.environ
    if (on_a_node or not state.settings.limits.orders_nodes) and not (state.finished or state.closing):
        return f"Submitted. {stay_advice(output)}"
    covered = any(
        each.after and each.scheduler_id and not each.condemned for each in state.allocations.values()
    )
    if covered or state.local or state.finished or state.closing:
        return f"Submitted, and safe to leave. `walkaway status{flag}` shows how it goes."
    return (
        "Submitted, but a limit leaves no room for a standby. "
        f"If the allocation ends before the work does, run `walkaway resume{flag}`."
    )


def stay_advice(output: str) -> str:
    flag = output_flag(output)
    return (
        "The jobs run in this allocation, and stop when it ends. "
        f"Keep it open with `walkaway wait{flag}`, or go on later with `walkaway resume{flag}`."
    )


def batch_scripts(submission: Submission) -> str:
    if submission.allocation is not None:
        return ""
    layout, groups = Layout(submission.output), submission.settings.groups
    orders = [
        sample_order(layout, submission.workflow, submission.settings, name, groups[name])
        for name in _jobs_by_group(submission)
    ]
    return backend_named(submission.settings.backend).render(orders)


def _jobs_by_group(submission: Submission) -> dict[str, int]:
    counts: dict[str, int] = {}
    for needs, count in submission.draft.total_by_needs.items():
        counts[needs.group] = counts.get(needs.group, 0) + count
    return counts


def _expected(forecast: Forecast) -> str:
    hours, finish = _hours(forecast.node_hours), format_duration(forecast.finish_s)
    text = f"Expected: about {hours} node-hours. If the nodes can be kept full, the work is done in {finish}"
    if forecast.queue_s:
        wait = format_duration(forecast.queue_s)
        text += f". Of that, {wait} is Slurm's forecast of the wait, which is often high"
    if forecast.unknown_jobs:
        text += f". That leaves out {counted(forecast.unknown_jobs, 'job')} of unknown length"
    return f"{text}."


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"


def _shape(group: Group) -> str:
    shape = group_shape(group)
    if shape is None:
        return "all its CPUs"
    parts = [counted(shape.cpus, "slot")]
    if shape.memory_bytes:
        parts.append(format_size(shape.memory_bytes))
    if shape.gpus:
        parts.append(counted(shape.gpus, "GPU"))
    return ", ".join(parts)
