"""The data that the page's script draws. Its size is bounded, whatever the size of the workflow."""

import math
from collections.abc import Mapping
from typing import Any

from walkaway.common.units import counted
from walkaway.reports.usage.series import Series, Spans, mean_load
from walkaway.reports.usage.stats import by_host
from walkaway.reports.usage.tallies import AttemptPicker, RunnerTally
from walkaway.reports.usage.totals import UsageTotals

RUNNERS_MAX = 4000
HOSTS_MAX = 2000
LEASES_MAX = 1000
LOAD_BINS_IN_ALL = 60_000
LOAD_BINS_MAX = 800
LINES_MAX = 32
NAME_CHARS_MAX = 80

Json = dict[str, Any]

_NODE_METRICS = {
    "cpu_percent": ("CPU", "%"),
    "memory_used_bytes": ("memory", "B"),
    "disk_read_bytes_per_s": ("disk reads", "B/s"),
    "disk_write_bytes_per_s": ("disk writes", "B/s"),
    "network_received_bytes_per_s": ("network in", "B/s"),
    "network_sent_bytes_per_s": ("network out", "B/s"),
    "energy_joules": ("energy so far", "J"),
}
_PROCESS_METRICS = {"cpu_percent": ("CPU", "%"), "rss_bytes": ("memory", "B")}


def timeline(totals: UsageTotals) -> Json:
    picker = totals.picker

    def at(time: float | None) -> float | None:
        return None if time is None else round(time - totals.start, 3)

    runners = sorted(totals.runners.values(), key=lambda runner: not runner.killed)[:RUNNERS_MAX]
    wanted = set(list(dict.fromkeys(runner.host for runner in runners))[:HOSTS_MAX])
    hosts = {host: row for row, host in enumerate(host for host in by_host(totals) if host in wanted)}
    runners = [runner for runner in runners if runner.host in hosts]
    bins = min(LOAD_BINS_IN_ALL // max(len(runners), 1), LOAD_BINS_MAX)
    row_of = {runner.id: hosts[runner.host] for runner in runners}
    name_of = totals.view.definitions.catalog.name_of
    attempts = [each for each in sorted(picker.picked(), key=lambda each: each.job) if each.runner in row_of]
    leases = totals.leases[-LEASES_MAX:]
    return {
        "hosts": list(hosts),
        "runners": [
            (
                hosts[each.host], at(each.started), at(each.heard),
                at(each.sealed_time if each.killed else None),
                each.joined.scheduler_id, each.sealed and each.sealed.reason, each.slots,
                None if picker.complete else _load_percent(each, bins),
            )
            for each in runners
        ],
        "attempts": [
            (
                row_of[each.runner], at(each.started), at(each.ended), each.outcome,
                name_of(each.job)[:NAME_CHARS_MAX], each.attempt, each.exit_code, each.max_rss_bytes,
            )
            for each in attempts
        ],
        "leases": [
            (row_of.get(lease.runner or ""), at(time), lease.epoch, lease.holder.host, lease.reason)
            for time, lease in leases
        ],
        "note": _timeline_note(totals, picker, len(attempts), len(runners), len(leases)),
    }  # fmt: skip


def _timeline_note(
    totals: UsageTotals, picker: AttemptPicker, attempts: int, runners: int, leases: int
) -> str:
    notes = []
    if not picker.complete:
        notes.append(
            f"With {picker.count:,} attempts, each runner is shaded by the share of its slots in use."
        )
        if attempts:
            notes.append(f"Drawn on top: {counted(attempts, 'attempt')} that did not succeed.")
    if runners < len(totals.runners):
        notes.append(f"{runners:,} of {len(totals.runners):,} runners are shown.")
    if leases < len(totals.leases):
        notes.append(f"The last {leases:,} of {len(totals.leases):,} leases are shown.")
    return " ".join(notes)


def _load_percent(runner: RunnerTally, bins: int) -> list[int]:
    loads = mean_load([runner.spans], runner.started, runner.heard, bins)
    return [min(round(100 * load / max(runner.slots, 1)), 100) for load in loads]


def first_shown_s(totals: UsageTotals) -> float:
    """A long wait for the first node would squeeze the rest into a corner."""
    seconds = totals.end - totals.start
    waited_s = (
        min((runner.started for runner in totals.runners.values()), default=totals.start) - totals.start
    )
    return waited_s - (seconds - waited_s) / 100 if seconds / 4 < waited_s < seconds else 0.0


def workflow_plots(totals: UsageTotals) -> list[Json]:
    if not totals.runners:
        return []
    runners, first_s = totals.runners.values(), first_shown_s(totals)
    step_s = (totals.end - totals.start - first_s) / LOAD_BINS_MAX
    times = [round(first_s + (index + 0.5) * step_s, 4) for index in range(LOAD_BINS_MAX)]

    def line(name: str, spans: list[Spans]) -> Json:
        loads = mean_load(spans, totals.start + first_s, totals.end, LOAD_BINS_MAX)
        return {"name": name, "times": times, "values": [round(load, 1) for load in loads]}

    offered = line(
        "offered", [Spans.of((each.started, each.started + each.life_s, each.slots) for each in runners)]
    )
    held = line("held by jobs", [runner.spans for runner in runners])
    plots = [{"title": "Slots", "unit": "", "lines": [offered, held], "note": ""}]

    sampled = [runner for runner in runners if runner.series.samples]
    shown = _spread(sorted(sampled, key=lambda runner: runner.extents().get("cpu_percent", (0, 0))[1]))
    note = f"{len(shown)} of {len(sampled):,} runners, from the least busy to the most."
    lines = [(runner.host, runner.series) for runner in sorted(shown, key=lambda runner: runner.host)]
    plots += _plots("Node", _NODE_METRICS, lines, totals.start, note if len(shown) < len(sampled) else "")

    name_of = totals.view.definitions.catalog.name_of
    lines = []
    for _, job, attempt, series in sorted(totals.job_series, reverse=True):
        name = name_of(job)[:NAME_CHARS_MAX]
        lines.append((f"{name} (attempt {attempt})" if attempt > 1 else name, series))
    note = f"The {counted(len(lines), 'attempt')} that used the most memory."
    return plots + _plots("Job", _PROCESS_METRICS, lines, totals.start, note)


def collection_plots(collected: Mapping[str, Series], machine: str, start: float) -> list[Json]:
    processes = [(subject, series) for subject, series in collected.items() if subject != machine]
    machines = [(machine, collected[machine])] if machine in collected else []
    return _plots("Process", _PROCESS_METRICS, processes, start) + _plots(
        "Machine", _NODE_METRICS, machines, start
    )


def _spread(ordered: list[RunnerTally]) -> list[RunnerTally]:
    if len(ordered) <= LINES_MAX:
        return ordered
    return [ordered[index * (len(ordered) - 1) // (LINES_MAX - 1)] for index in range(LINES_MAX)]


def _plots(
    subject: str,
    metrics: Mapping[str, tuple[str, str]],
    named: list[tuple[str, Series]],
    start: float,
    note: str = "",
) -> list[Json]:
    for _, series in named:
        series.flush()
    plots = []
    for metric, (title, unit) in metrics.items():
        lines = [
            {
                "name": name,
                "times": [round(time - start, 2) for time in series.times],
                "values": [_short(value) for value in series.points[metric]],
            }
            for name, series in named
            if metric in series.points
        ]
        if any(any(line["values"]) for line in lines) or (lines and metric == "cpu_percent"):
            plots.append({"title": f"{subject} {title}", "unit": unit, "lines": lines, "note": note})
    return plots


def _short(value: float) -> float | None:
    if math.isnan(value):
        return None
    return round(value) if value >= 100 else round(value, 1)
