"""Figures as people read them. The terminal, the text summaries and the page show the same tables."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from walkaway.common.units import counted, format_size
from walkaway.reports.usage.stats import Row


class Table(NamedTuple):
    titles: list[str]
    rows: list[list[str]]
    numeric: list[bool]


def number(value: float) -> str:
    """About three digits, and never an exponent."""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    digits = next((digits for digits in range(1, 6) if abs(value) >= 10 ** (2 - digits)), 6)
    return f"{value:.{digits}f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    """In a form that options and workflow files take."""
    if seconds < 59.95:
        return f"{number(seconds * 1000)}ms" if 0 < seconds < 0.9995 else f"{number(seconds)}s"
    minutes, rest_s = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest_s}s" if rest_s else f"{minutes}m"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours}h{minutes}m" if minutes else f"{hours}h"


def percent(fraction: float) -> str:
    return f"{fraction:.0%}"


def energy(joules: float) -> str:
    if joules < 3600:
        return f"{number(joules)} J"
    return f"{number(joules / 3600)} Wh" if joules < 3.6e6 else f"{number(joules / 3.6e6)} kWh"


@cache
def _formatter_for(column: str) -> Callable[[float], str]:
    """Names end with their unit."""
    if "bytes" in column:
        return format_size
    if column.endswith("seconds"):
        return duration
    if column.endswith(("_share", "_efficiency")):
        return percent
    if "percent" in column:
        return lambda value: f"{value:.0f}%"
    return energy if column.endswith("joules") else number


def format_cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else _formatter_for(column)(value)


def table(rows: Sequence[Mapping[str, Any]], titles: Mapping[str, str]) -> Table:
    """The titled columns, less those that are empty in every row."""
    columns = [name for name in titles if not rows or any(row[name] not in (None, "") for row in rows)]
    return Table(
        [titles[name] for name in columns],
        [[format_cell(name, row[name]) for name in columns] for row in rows],
        [any(isinstance(row[name], int | float) for row in rows) for name in columns],
    )


def kind_label(row: Row) -> str:
    return (row["kind"] or "(other)") + (f" [{row['group_name']}]" if row["group_name"] != "default" else "")


def _labelled(rows: Iterable[Row]) -> list[Row]:
    return [row | {"kind": kind_label(row)} for row in rows]


def use_table(rows: Iterable[Row]) -> Table:
    titles = {
        "kind": "kind", "attempts": "attempts", "failed": "failed", "cpus": "cpus", "cpus_used": "used",
        "memory_bytes": "memory", "max_rss_bytes": "peak", "estimate_seconds": "estimate",
        "median_seconds": "median", "p95_seconds": "p95", "max_seconds": "longest",
    }  # fmt: skip
    return table([row | {"cpus_used": _hundredths(row["cpus_used"])} for row in _labelled(rows)], titles)


def _hundredths(value: float | None) -> float | None:
    return None if value is None else round(value, 2)


def suggestion(row: Row) -> str:
    """As options of `submit` and `resubmit`. Slots belong to a group, so they are shown apart."""
    options = {"cpus": "suggested_cpus", "memory": "suggested_memory_bytes"}
    options["estimate"] = "suggested_estimate_seconds"
    return shlex.join(
        word
        for flag, name in options.items()
        if row[name]
        for word in (f"--{flag}", format_cell(name, row[name]))
    )


def suggestion_table(rows: Iterable[Row]) -> Table:
    titles = {"kind": "kind", "options": "ask for", "suggested_slots": "slots", "note": "note"}
    return table([row | {"options": suggestion(row)} for row in _labelled(rows)], titles)


def job_table(rows: Sequence[Row]) -> Table:
    titles = {
        "name": "name", "state": "state", "attempts": "attempts", "outcome": "outcome",
        "exit_code": "exit code", "seconds": "time", "host": "host",
    }  # fmt: skip
    return table(rows, titles)


def node_table(rows: Sequence[Row]) -> Table:
    titles = {
        "host": "host", "attempts": "attempts", "failed": "failed", "seconds": "time", "slots": "slots",
        "idle_share": "idle", "job_cpu_share": "jobs' cpu", "cpu_percent_mean": "node cpu",
        "memory_bytes": "memory", "memory_used_bytes_max": "node peak",
    }  # fmt: skip
    return table(rows, titles)


def metric_table(rows: Iterable[Row], subject: str) -> Table:
    extent = ("minimum", "mean", "maximum")
    cells = [
        [row[subject], row["metric"], *(format_cell(row["metric"], row[key]) for key in extent)]
        for row in rows
    ]
    return Table([subject, "metric", *extent], cells, [False, False, True, True, True])


def allocation_table(rows: Sequence[Row]) -> Table:
    """Where no allocation has an energy figure for the same reason, the totals say so once."""
    titles = {
        "output": "output", "slurm_id": "slurm id", "state": "state", "nodes": "nodes",
        "node_hours": "node-hours", "charge": "charge", "idle_share": "idle", "source": "source",
        "energy_joules": "energy", "counter_joules": "node counters", "energy_quality": "quality",
        "energy_reason": "why",
    }  # fmt: skip
    if len({row["output"] for row in rows}) < 2:
        del titles["output"]
    if all(row["energy_quality"] == "missing" for row in rows):
        del titles["energy_quality"], titles["energy_reason"]
    return table(rows, titles)


def total_table(rows: Sequence[Row]) -> Table:
    titles = {
        "output": "output", "allocations": "allocations", "node_hours": "node-hours",
        "cpu_hours": "cpu-hours", "charge": "charge", "idle_share": "idle", "energy_joules": "energy",
        "counter_joules": "node counters",
    }  # fmt: skip
    return table(rows, titles)


def share_table(rows: Sequence[Row], subject: str) -> Table:
    titles = {
        "output": "output", subject: subject, "held_cpu_hours": "cpu-hours held", "node_hours": "node-hours",
        "charge": "charge", "estimated_energy_joules": "energy (estimate)",
    }  # fmt: skip
    if len({row.get("output") for row in rows}) < 2:
        del titles["output"]
    return table(_labelled(rows) if subject == "kind" else rows, titles)


def total_sentences(total: Row, allocations: Sequence[Row]) -> list[str]:
    hours, ran = number(total["node_hours"]), counted(total["allocations"], "allocation")
    first = f"{hours} node-hours in {ran}"
    if total["charge"] is not None:
        first += f", a charge of {number(total['charge'])}"
    if total["idle_share"] is not None:
        first += f"; {percent(total['idle_share'])} of the slots stood idle"
    sentences = [first + "."]
    if unknown := sum(row["node_hours"] is None for row in allocations):
        sentences.append(
            f"The node-hours leave out {counted(unknown, 'allocation')} of unknown size or length."
        )
    if total["energy_joules"] is not None:
        sentences.append(
            f"Energy by Slurm: {energy(total['energy_joules'])}, covering {total['energy_allocations']:,} of "
            f"{ran} and {number(total['energy_node_hours'])} of {hours} node-hours."
        )
    elif total["allocations"]:
        reasons = [row["energy_reason"] for row in allocations if row["node_hours"] != 0] or ["nothing ran"]
        sentences.append(f"No energy figure: {max(sorted(set(reasons)), key=reasons.count)}.")
    if total["counter_joules"] is not None:
        sentences.append(
            f"Energy by the nodes' own counters, an estimate: {energy(total['counter_joules'])}, "
            f"covering {number(total['counter_node_hours'])} of {hours} node-hours."
        )
    return sentences


def error_count(group: Row) -> str:
    return f"{'' if group['exact'] else 'about '}{group['count']:,}"


def error_location(group: Row) -> str:
    parts = {"Seen on": ", ".join(group["hosts"]), "For example, job": group["sample_job"]}
    return " ".join(f"{lead} {text}." for lead, text in parts.items() if text)
