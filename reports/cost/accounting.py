"""What a workflow cost: node-hours, charge and energy, from sacct or else from the events."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec import Struct

from walkaway.eventstore.fold.state import Allocation
from walkaway.reports.usage.stats import Row, by_host, idle_share
from walkaway.reports.usage.tallies import RunnerTally
from walkaway.reports.usage.totals import UsageTotals
from walkaway.reports.workflow_view import WorkflowView

if TYPE_CHECKING:
    from walkaway.reports.cost.energy import AllocationUse

CLOCK_SLACK_S = 60.0

ALLOCATION_COLUMNS = (
    "output", "slurm_id", "group_name", "state", "nodes", "node_hours", "cpu_hours", "charge", "idle_share",
    "source", "energy_joules", "energy_quality", "energy_reason", "counter_joules",
)  # fmt: skip
TOTAL_COLUMNS = (
    "output", "allocations", "node_hours", "cpu_hours", "charge", "idle_share", "energy_joules",
    "energy_allocations", "energy_node_hours", "counter_joules", "counter_node_hours",
)  # fmt: skip
SHARE_COLUMNS = ("held_cpu_hours", "node_hours", "charge", "estimated_energy_joules")


class Cost(Struct):
    """Of one allocation, or of one worker, which has none."""

    output: str | None
    slurm_id: str | None
    group_name: str | None
    state: str | None
    nodes: int | None
    node_hours: float | None
    cpu_hours: float | None
    source: str
    energy_joules: int | None
    energy_quality: str
    energy_reason: str
    runners: Sequence[RunnerTally] = ()
    offered_cpu_s: float = 0.0  # Slots multiplied by the time that is charged.
    counted: dict[str, float] = {}  # Joules from the nodes' own counters, by runner.

    @property
    def held_cpu_s(self) -> float:
        return sum(sum(runner.held_cpu_s.values()) for runner in self.runners)


def ask_sacct(views: Sequence[WorkflowView], timeout_s: float) -> "list[AllocationUse] | None":
    """For workflows of one cluster. None if sacct is missing, disabled or silent."""
    slurm_ids = [each.scheduler_id or "" for view in views if not view.state.local for each in _queued(view)]
    if not slurm_ids:
        return []
    from walkaway.reports.cost.energy import read_sacct

    return read_sacct(slurm_ids, timeout_s, views[0].state.settings.cluster)


def _queued(view: WorkflowView) -> list[Allocation]:
    return [each for each in view.allocations.values() if each.scheduler_id]


def listed_costs(uses: "Iterable[AllocationUse]") -> list[Cost]:
    return [_listed_cost(use) for use in uses]


def _listed_cost(use: "AllocationUse") -> Cost:
    cpu_hours = None if use.cpus is None or use.elapsed_s is None else use.cpus * use.elapsed_s / 3600
    return Cost(
        None, use.slurm_id, None, use.state, use.nodes, use.node_hours, cpu_hours, "sacct",
        use.energy_joules, use.energy_quality, use.energy_reason,
    )  # fmt: skip


def workflow_costs(totals: UsageTotals, uses: "Iterable[AllocationUse] | None", output: str) -> list[Cost]:
    state = totals.view.state
    known = {} if state.local else {use.slurm_id: use for use in uses or ()}
    why_none = "sacct gave no answer" if uses is None else "sacct does not list it"
    runners_by_id = defaultdict(list)
    for runner in totals.runners.values():
        runners_by_id[runner.joined.token and runner.joined.scheduler_id].append(runner)
    # An id that Slurm gave twice goes to its later allocation.
    allocations = {each.scheduler_id: each for each in _queued(totals.view)}
    costs = []
    for slurm_id, allocation in allocations.items():
        runners = runners_by_id.pop(slurm_id, [])
        cost = _allocation_cost(allocation, runners, "it ran without Slurm" if state.local else why_none)
        costs.append(_prefer_sacct(cost, known[slurm_id], runners) if slurm_id in known else cost)
        costs[-1].runners, costs[-1].group_name = runners, allocation.intent.group
    for runner in (runner for runners in runners_by_id.values() for runner in runners):
        status = "worker" if runner.joined.token is None else "stray"
        reason = "it is not one of the workflow's allocations"
        costs.append(
            _cost_from_events(runner.joined.scheduler_id, status, 1, runner.life_s, [runner], reason)
        )
    counted = counter_joules(totals)
    for cost in costs:
        cost.output = output
        cost.counted = {runner.id: counted[runner.id] for runner in cost.runners if runner.id in counted}
        if cost.runners:
            cost.offered_cpu_s = (cost.node_hours or 0) * 3600 * max(runner.slots for runner in cost.runners)
        else:  # It ran, if at all, without a runner, so all of its time was idle.
            shape = state.shapes.get(cost.group_name or "")
            cost.offered_cpu_s = (cost.node_hours or 0) * 3600 * (shape.cpus if shape else 1)
    return costs


def _allocation_cost(allocation: Allocation, runners: list[RunnerTally], reason: str) -> Cost:
    ended, nodes = allocation.ended, allocation.intent.nodes
    node_s = sum(runner.life_s for runner in runners)
    # For one that vanished from the queue, history holds an upper bound that is meant for the budget.
    if ended is not None and (ended.state != "ABSENT" or not runners):
        node_s = max(node_s, ended.seconds * nodes)
    if ended is not None:
        status = "ENDED" if ended.state == "ABSENT" else ended.state
    elif allocation.condemned or (len(runners) >= nodes and all(runner.sealed for runner in runners)):
        status = "ENDED"
    else:
        status = allocation.state.upper()
    return _cost_from_events(allocation.scheduler_id, status, nodes, node_s, runners, reason)


def _cost_from_events(
    slurm_id: str | None, state: str, nodes: int, node_s: float, runners: list[RunnerTally], reason: str
) -> Cost:
    cpus = max((runner.joined.node.cpus for runner in runners), default=None)
    cpu_hours = None if node_s and not cpus else (cpus or 0) * node_s / 3600
    group = runners[0].joined.group if runners else None
    return Cost(
        None,
        slurm_id,
        group,
        state,
        nodes,
        node_s / 3600,
        cpu_hours,
        "events",
        None,
        "missing",
        reason,
        runners,
    )


def _prefer_sacct(own: Cost, use: "AllocationUse", runners: list[RunnerTally]) -> Cost:
    """Slurm reuses ids, and another cluster has the same ones."""
    if use.node_hours is None or use.elapsed_s is None:
        own.energy_reason = use.energy_reason or own.energy_reason
        return own
    lived_s = max((runner.life_s for runner in runners), default=0.0)
    if use.nodes != own.nodes or use.elapsed_s + CLOCK_SLACK_S < lived_s:
        if use.elapsed_s:
            own.energy_reason = "what sacct lists under this id does not match the events"
        return own
    return _listed_cost(use)


def counter_joules(totals: UsageTotals) -> dict[str, float]:
    """By runner. A counter covers the whole node, so runners that were on one at once split it evenly."""
    counted: dict[str, float] = {}
    for runners in by_host(totals).values():
        read = {each.id: extent[2] for each in runners if (extent := each.extents().get("energy_joules"))}
        metered = [runner for runner in runners if read.get(runner.id) and runner.life_s]
        edges = sorted({time for runner in metered for time in (runner.started, runner.heard)})
        own_s: dict[str, float] = defaultdict(float)
        for start, end in pairwise(edges):
            present = [runner for runner in metered if runner.started <= start and end <= runner.heard]
            for runner in present:
                own_s[runner.id] += (end - start) / len(present)
        counted |= {runner.id: read[runner.id] * own_s[runner.id] / runner.life_s for runner in metered}
    return counted


def _charge(node_hours: float | None, rate: float | None) -> float | None:
    return None if node_hours is None or rate is None else node_hours * rate


def allocation_rows(costs: Iterable[Cost], rate: float | None) -> list[Row]:
    return [
        {name: getattr(cost, name, None) for name in ALLOCATION_COLUMNS}
        | {
            "charge": _charge(cost.node_hours, rate),
            "idle_share": idle_share(cost.held_cpu_s, cost.offered_cpu_s),
            "counter_joules": round(sum(cost.counted.values())) if cost.counted else None,
        }
        for cost in costs
    ]


def total_row(costs: Sequence[Cost], rate: float | None, output: str | None = None) -> Row:
    """An allocation that never ran is not counted. Energy comes with how much of the work it covers."""
    ran = [cost for cost in costs if cost.node_hours != 0 or cost.runners or cost.energy_joules]
    metered = [cost for cost in ran if cost.energy_joules is not None]
    counted = [cost for cost in ran if cost.counted]
    node_hours = sum(cost.node_hours or 0.0 for cost in ran)
    counted_s = sum(each.life_s for cost in counted for each in cost.runners if each.id in cost.counted)
    return {
        "output": output,
        "allocations": len(ran),
        "node_hours": node_hours,
        "cpu_hours": sum(cost.cpu_hours or 0.0 for cost in ran),
        "charge": _charge(node_hours, rate),
        "idle_share": idle_share(sum(cost.held_cpu_s for cost in ran), sum(c.offered_cpu_s for c in ran)),
        "energy_joules": sum(cost.energy_joules or 0 for cost in metered) if metered else None,
        "energy_allocations": len(metered),
        "energy_node_hours": sum(cost.node_hours or 0.0 for cost in metered),
        "counter_joules": round(sum(sum(cost.counted.values()) for cost in counted)) if counted else None,
        "counter_node_hours": counted_s / 3600,
    }


class Share(Struct):
    """Some jobs' part of the cost of the nodes that they ran on, idle time included. It is an estimate."""

    held_cpu_s: float = 0.0
    node_hours: float = 0.0
    joules: float | None = None

    def row(self, rate: float | None) -> Row:
        values = (self.held_cpu_s / 3600, self.node_hours, _charge(self.node_hours, rate), self.joules)
        return dict(zip(SHARE_COLUMNS, values, strict=True))


class Prices:
    """What holding one CPU for a second cost, on each runner."""

    def __init__(self, costs: Iterable[Cost]) -> None:
        self._of: dict[str, tuple[float, float | None]] = {}
        for cost in costs:
            held_cpu_s = cost.held_cpu_s
            for runner in cost.runners:
                own_cpu_s, joules = sum(runner.held_cpu_s.values()), cost.counted.get(runner.id)
                if own_cpu_s:
                    self._of[runner.id] = ((cost.node_hours or 0) / held_cpu_s, joules and joules / own_cpu_s)

    def add(self, share: Share, runner: str, held_cpu_s: float) -> None:
        node_hours, joules = self._of.get(runner, (0.0, None))
        share.held_cpu_s += held_cpu_s
        share.node_hours += node_hours * held_cpu_s
        if joules is not None:
            share.joules = (share.joules or 0.0) + joules * held_cpu_s


def kind_shares(totals: UsageTotals, costs: Iterable[Cost], rate: float | None) -> list[Row]:
    prices = Prices(costs)
    shares: dict[tuple[str, str], Share] = defaultdict(Share)
    for runner in totals.runners.values():
        for kind, held_cpu_s in runner.held_cpu_s.items():
            prices.add(shares[kind], runner.id, held_cpu_s)
    ordered = sorted(shares.items(), key=lambda item: -item[1].node_hours)
    return [{"kind": kind, "group_name": group, **share.row(rate)} for (kind, group), share in ordered]


def job_shares(
    totals: UsageTotals, held: Iterable[tuple[int, str, float]], costs: Iterable[Cost], rate: float | None
) -> Iterable[Row]:
    """`held` has the job, the runner and the CPU-seconds held of each attempt."""
    prices, catalog = Prices(costs), totals.view.definitions.catalog
    shares: dict[int, Share] = defaultdict(Share)
    for job, runner, held_cpu_s in held:
        prices.add(shares[job], runner, held_cpu_s)
    return ({"job": catalog.name_of(job), **shares[job].row(rate)} for job in sorted(shares))
