"""Use against request, for each kind of job and each node, and what to ask for next time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from walkaway.reports.usage.series import Extent
from walkaway.reports.usage.tallies import KindTally, RunnerTally
from walkaway.reports.usage.totals import UsageTotals

Row = dict[str, Any]

HEADROOM = 1.2
CPU_SLACK = 0.15  # A job that uses 1.1 CPUs is a one-CPU job with a helper thread.
MOSTLY_WAITING = 0.5  # Below this share of its CPUs, a job leaves room for more jobs than there are CPUs.
JOBS_PER_CPU_MAX = 4
CROWDED_PERCENT = 90  # On a node this busy, a job that got little CPU may have wanted more.
MEMORY_MIN_BYTES = 64 << 20
FAILURE_OUTCOMES = ("failed", "timeout", "out_of_memory", "lost")

KIND_COLUMNS = (
    "kind", "group_name", "attempts", "succeeded", "failed", "cpus", "cpus_used", "cpu_efficiency",
    "memory_bytes", "max_rss_bytes", "estimate_seconds", "median_seconds", "p95_seconds", "max_seconds",
    "suggested_cpus", "suggested_memory_bytes", "suggested_estimate_seconds", "suggested_slots", "note",
)  # fmt: skip
NODE_COLUMNS = (
    "host", "runners", "killed", "attempts", "failed", "seconds", "cpus", "slots", "idle_share",
    "job_cpu_share", "cpu_percent_mean", "cpu_percent_max", "memory_bytes", "memory_used_bytes_max",
    "cpu_model",
)  # fmt: skip
METRIC_COLUMNS = ("host", "metric", "minimum", "mean", "maximum")


def kind_rows(totals: UsageTotals) -> list[Row]:
    """The kinds that took the most time come first."""
    kinds = sorted(totals.kinds.values(), key=lambda kind: -kind.measured_cpu_s)
    crowded = _crowded_kinds(totals)
    return [_kind_row(kind, (kind.kind, kind.group) in crowded) for kind in kinds if kind.outcomes]


def _crowded_kinds(totals: UsageTotals) -> set[tuple[str, str]]:
    """Those that spent most of their time on nodes with no CPU to spare."""
    balance: dict[tuple[str, str], float] = defaultdict(float)
    for runner in totals.runners.values():
        crowded = runner.extents().get("cpu_percent", (0, 0))[1] >= CROWDED_PERCENT
        for kind, held_cpu_s in runner.held_cpu_s.items():
            balance[kind] += held_cpu_s if crowded else -held_cpu_s
    return {kind for kind, crowded_s in balance.items() if crowded_s > 0}


def _kind_row(kind: KindTally, crowded: bool) -> Row:
    seconds = sorted(kind.seconds)
    return {
        "kind": kind.kind,
        "group_name": kind.group,
        "attempts": sum(kind.outcomes.values()),
        "succeeded": len(seconds),
        "failed": sum(kind.outcomes.get(outcome, 0) for outcome in FAILURE_OUTCOMES),
        "cpus": max(needs.cpus for needs in kind.asked),
        "cpus_used": share(kind.cpu_seconds, kind.measured_s),
        "cpu_efficiency": share(kind.cpu_seconds, kind.measured_cpu_s),
        "memory_bytes": max(needs.memory_bytes for needs in kind.asked) or None,
        "max_rss_bytes": kind.max_rss_bytes or None,
        "estimate_seconds": max(needs.estimate_s or 0 for needs in kind.asked) or None,
        "median_seconds": _quantile(seconds, 0.5),
        "p95_seconds": _quantile(seconds, 0.95),
        "max_seconds": _quantile(seconds, 1),
        **_suggestions(kind, _quantile(seconds, 0.95), crowded),
    }


def _suggestions(kind: KindTally, p95_s: float | None, crowded: bool) -> Row:
    notes = []
    cpus = memory_bytes = slots = None
    if any(needs.nodes > 1 for needs in kind.asked):
        notes.append("only its first process was measured, not its tasks on other nodes")
    elif any(needs.tasks > 1 for needs in kind.asked):
        notes.append("it has several tasks, and those that srun starts are not measured")
    else:
        memory_bytes = _suggest_memory(kind)
        if (used := _quantile(sorted(kind.cpus_used), 0.95)) is not None:
            cpus = max(math.ceil(used - CPU_SLACK), 1)
            slots = _suggest_slots(kind, cpus, cpus if crowded else used, memory_bytes)
            if crowded and used < MOSTLY_WAITING * max(needs.cpus for needs in kind.asked):
                notes.append("its nodes were fully busy, so it may have wanted more CPU")
        elif kind.seconds:
            notes.append("too short to judge its CPU use")
    if count := kind.outcomes.get("out_of_memory"):
        notes.append(f"{count:,} ran out of memory")
    if count := kind.outcomes.get("timeout"):
        notes.append(f"{count:,} timed out")
    if not kind.seconds:
        notes.append("no success yet")
    return {
        "suggested_cpus": cpus,
        "suggested_memory_bytes": memory_bytes,
        "suggested_estimate_seconds": None if p95_s is None else _round_duration_up(p95_s * HEADROOM),
        "suggested_slots": slots,
        "note": "; ".join(notes),
    }


def _suggest_memory(kind: KindTally) -> int | None:
    if kind.too_little_bytes and kind.too_little_bytes >= kind.enough_bytes:
        wanted = 2.0 * kind.too_little_bytes  # A job that was killed never showed its peak.
    elif kind.max_rss_bytes and kind.seconds:
        wanted = max(kind.max_rss_bytes * HEADROOM, kind.enough_bytes)
    else:
        return None
    step = max(1 << max(int(wanted).bit_length() - 3, 0), MEMORY_MIN_BYTES)
    return math.ceil(wanted / step) * step


def _suggest_slots(kind: KindTally, cpus: int, cpus_used: float, memory_bytes: int | None) -> int | None:
    """For a node that runs only this kind, with the suggested `cpus`."""
    if kind.node is None or any(needs.gpus for needs in kind.asked):
        return None
    jobs = kind.node.cpus // cpus
    if cpus_used < MOSTLY_WAITING:
        jobs = int(kind.node.cpus / max(cpus_used, 1 / JOBS_PER_CPU_MAX))
    if memory_bytes:
        jobs = min(jobs, kind.node.memory_bytes // memory_bytes)
    return max(jobs, 1) * cpus


def _round_duration_up(seconds: float) -> int:
    steps = ((20, 1), (120, 5), (1800, 60), (7200, 300), (math.inf, 900))
    step_s = next(step_s for below_s, step_s in steps if seconds < below_s)
    return max(math.ceil(seconds / step_s), 1) * step_s


def _quantile(ordered: Sequence[float], fraction: float) -> float | None:
    return ordered[max(math.ceil(len(ordered) * fraction), 1) - 1] if ordered else None


def share(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole > 0 else None


def idle_share(held_cpu_s: float, offered_cpu_s: float) -> float | None:
    return share(max(offered_cpu_s - held_cpu_s, 0), offered_cpu_s)


def by_host(totals: UsageTotals) -> dict[str, list[RunnerTally]]:
    hosts = defaultdict(list)
    for runner in totals.runners.values():
        hosts[runner.host].append(runner)
    return {host: hosts[host] for host in sorted(hosts, key=lambda host: (len(host), host))}


def node_rows(totals: UsageTotals) -> list[Row]:
    return [_node_row(host, runners) for host, runners in by_host(totals).items()]


def _node_row(host: str, runners: list[RunnerTally]) -> Row:
    extents = _combine_extents(runners)
    cpu_percent = extents.get("cpu_percent", (None, None, None))
    return {
        "host": host,
        "runners": len(runners),
        "killed": sum(runner.killed for runner in runners),
        "attempts": sum(sum(runner.outcomes.values()) for runner in runners),
        "failed": sum(runner.outcomes.get(outcome, 0) for runner in runners for outcome in FAILURE_OUTCOMES),
        "seconds": round(sum(runner.life_s for runner in runners), 3),
        "cpus": max(runner.joined.node.cpus for runner in runners),
        "slots": max(runner.slots for runner in runners),
        "idle_share": idle_share(
            sum(sum(runner.held_cpu_s.values()) for runner in runners),
            sum(runner.slots * runner.life_s for runner in runners),
        ),
        "job_cpu_share": share(
            sum(runner.cpu_seconds for runner in runners),
            sum(runner.joined.node.cpus * runner.life_s for runner in runners),
        ),
        "cpu_percent_mean": cpu_percent[1],
        "cpu_percent_max": cpu_percent[2],
        "memory_bytes": max(runner.joined.node.memory_bytes for runner in runners),
        "memory_used_bytes_max": extents.get("memory_used_bytes", (None, None, None))[2],
        "cpu_model": runners[-1].machine.get("cpu_model"),
    }


def metric_rows(totals: UsageTotals) -> list[Row]:
    return [
        dict(zip(METRIC_COLUMNS, (host, metric, *extent), strict=True))
        for host, runners in by_host(totals).items()
        for metric, extent in _combine_extents(runners).items()
    ]


def _combine_extents(runners: list[RunnerTally]) -> dict[str, Extent]:
    parts = defaultdict(list)
    for runner in runners:
        for metric, extent in runner.extents().items():
            if metric != "energy_joules":  # It only ever grows, so its mean says nothing.
                parts[metric].append((extent, runner.samples))
    return {
        metric: (
            min(extent[0] for extent, _ in found),
            round(sum(extent[1] * count for extent, count in found) / sum(count for _, count in found), 2),
            max(extent[2] for extent, _ in found),
        )
        for metric, found in sorted(parts.items())
    }
