"""Node-hours and energy for each allocation, from sacct, with every figure checked.

Slurm meters whole nodes, so on a node shared with other jobs even a good figure is an upper bound.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from walkaway.common.text import origin_of, read_text
from walkaway.schedulers.slurm.sacct import Record, parse_records, query_records

SACCT_TIMEOUT_S = 30.0
NODE_POWER_MAX_W = 30_000  # About twice what a server with eight large GPUs is rated for.
NODE_POWER_MIN_W = 1
ROUNDING_S = 1  # sacct cuts every time to whole seconds.
WRAPPED_MIN_JOULES = 2**63  # What a negative difference looks like in an unsigned counter.

_NO_VALUE_MARKERS = (2**32 - 2, 2**32 - 1)
_RUNS_AGAIN = ("REQUEUED", "NODE_FAIL", "PREEMPTED", "RESIZING")
_SPANNING_STEPS = ("batch", "extern", "interactive")

Quality = Literal["ok", "from_steps", "missing", "invalid", "implausible"]


class AllocationUse(Struct, frozen=True):
    slurm_id: str
    state: str | None
    nodes: int | None
    cpus: int | None
    elapsed_s: float | None
    node_hours: float | None  # None if the listing has no node count or no elapsed time.
    energy_joules: int | None  # None unless believable.
    energy_quality: Quality
    energy_reason: str  # Empty for "ok".


class _Verdict(Struct, frozen=True):
    quality: Quality
    reason: str = ""
    joules: int | None = None


def parse_listing(text: str, origin: str, fields: str | Sequence[str] | None = None) -> list[AllocationUse]:
    """A row per allocation of `sacct -P` output. `fields` names the columns if it has no header."""
    return _allocations(parse_records(text, origin, fields))


def read_listing(path: str | Path, fields: str | Sequence[str] | None = None) -> list[AllocationUse]:
    return parse_listing(read_text(str(path)), origin_of(str(path)), fields)


def read_sacct(
    slurm_ids: Iterable[str | int], timeout_s: float = SACCT_TIMEOUT_S, cluster: str | None = None
) -> list[AllocationUse] | None:
    """Rows for the ids that sacct knows, or None if it is missing, disabled or hangs."""
    records = query_records(list(dict.fromkeys(map(str, slurm_ids))), timeout_s, cluster)
    return None if records is None else _allocations(records)


def _allocations(records: list[Record]) -> list[AllocationUse]:
    return [_combine([_use(run) for run in runs]) for runs in _runs_by_id(records).values()]


def _runs_by_id(records: list[Record]) -> dict[str, list[dict[str | None, Record]]]:
    """Each run maps a step's name, or None for the job's own line, to its record.

    An id comes again after a requeue, and then both runs count. Otherwise it is a later look at the
    same job, or a reused number, and only the last counts.
    """
    by_id: dict[str, list[dict[str | None, Record]]] = {}
    for record in records:
        runs = by_id.setdefault(record.slurm_id, [{}])
        if record.step is None and (earlier := runs[-1].get(None)):
            if not (earlier.state or "").startswith(_RUNS_AGAIN):
                runs.pop()
            runs[:] = [*(run for run in runs if run[None] != record), {}]
        runs[-1][record.step] = record
    return by_id


def _use(run: dict[str | None, Record]) -> AllocationUse:
    steps = [record for step, record in run.items() if step is not None]
    job = run.get(None)
    if job is None:
        reason = "the listing has steps of this job but not its own line"
        return AllocationUse(steps[0].slurm_id, None, None, None, None, None, None, "missing", reason)
    verdict = _judge(job, steps)
    return AllocationUse(
        slurm_id=job.slurm_id,
        state=job.state,
        nodes=job.nodes,
        cpus=job.cpus,
        elapsed_s=job.elapsed_s,
        node_hours=None if job.nodes is None or job.elapsed_s is None else job.nodes * job.elapsed_s / 3600,
        energy_joules=verdict.joules,
        energy_quality=verdict.quality,
        energy_reason=verdict.reason,
    )


def _combine(runs: list[AllocationUse]) -> AllocationUse:
    runs = [run for run in runs if run.elapsed_s != 0] or runs[-1:]
    if len(runs) == 1:
        return runs[0]
    worst = max(runs, key=lambda run: (run.energy_joules is None, run.energy_quality != "ok"))
    return structs.replace(
        runs[-1],
        elapsed_s=_sum_if_known([run.elapsed_s for run in runs]),
        node_hours=_sum_if_known([run.node_hours for run in runs]),
        energy_joules=None if worst.energy_joules is None else sum(run.energy_joules or 0 for run in runs),
        energy_quality=worst.energy_quality,
        energy_reason=worst.energy_reason and f"in one of its {len(runs)} runs, {worst.energy_reason}",
    )


def _sum_if_known(values: list[float | None]) -> float | None:
    return None if None in values else sum(value or 0.0 for value in values)


def _check(record: Record) -> _Verdict:
    """Could these nodes have used this much in this time?"""
    joules = record.energy_joules
    if not record.energy_text or joules == 0:
        return _Verdict("missing", "Slurm recorded no reading")
    if joules is None:
        return _Verdict("invalid", f"{record.energy_text!r} is not a number of joules")
    if joules >= WRAPPED_MIN_JOULES:
        return _Verdict("invalid", f"{record.energy_text} is a counter that went backwards")
    if joules in _NO_VALUE_MARKERS:
        return _Verdict("invalid", f"{joules} is Slurm's marker for no value")
    if record.nodes is None or record.elapsed_s is None:
        return _Verdict("missing", "the figure cannot be checked without AllocNodes and ElapsedRaw")
    least_joules = NODE_POWER_MIN_W * record.nodes * (record.elapsed_s - ROUNDING_S)
    most_joules = NODE_POWER_MAX_W * record.nodes * (record.elapsed_s + ROUNDING_S)
    if not least_joules <= joules <= most_joules:
        power_w = joules / max(record.nodes * record.elapsed_s, 1)
        return _Verdict("implausible", f"{joules} J would mean {power_w:,.1f} W from each node")
    return _Verdict("ok", joules=joules)


def _judge(job: Record, steps: list[Record]) -> _Verdict:
    """Slurm makes the job's figure by adding up its srun steps, each of which read whole nodes' meters."""
    launched = [step for step in steps if step.step not in _SPANNING_STEPS]
    overlapping = _overlap(job, launched)
    own = _check(job)
    if (own_joules := own.joules) is not None:
        bad = next((verdict for verdict in map(_check, launched) if verdict.quality == "invalid"), None)
        largest_step_joules = max((_check(step).joules or 0 for step in steps), default=0)
        if bad:
            own = _Verdict("invalid", f"the sum includes a step where {bad.reason}")
        elif overlapping and 0 < largest_step_joules < own_joules:
            own = _Verdict("implausible", "the figure adds up steps that ran at once on one node")
        else:
            return own

    readings = [_check(step).joules or 0 for step in steps if _spans(step, job)]
    in_turn = [_check(step).joules or 0 for step in launched]
    if not overlapping and all(in_turn):
        readings.append(sum(in_turn))
    if joules := max(readings, default=0):
        return _Verdict("from_steps", f"taken from the steps, not the job's line: {own.reason}", joules)
    if own.quality == "missing":
        faults = (verdict for verdict in map(_check, steps) if verdict.quality in ("invalid", "implausible"))
        return next(faults, own)
    return own


def _spans(step: Record, job: Record) -> bool:
    """Did this step's reading cover all the job's nodes for all its time?"""
    if step.nodes != job.nodes or step.elapsed_s is None or job.elapsed_s is None:
        return False
    return step.step in _SPANNING_STEPS or step.elapsed_s >= 0.99 * job.elapsed_s - ROUNDING_S


def _overlap(job: Record, launched: list[Record]) -> bool:
    """Did steps use more nodes at once than the job had, so that some shared a meter?"""
    if len(launched) < 2 or job.nodes is None or job.elapsed_s is None:
        return False
    step_node_s = sum((step.nodes or 1) * max((step.elapsed_s or 0) - ROUNDING_S, 0) for step in launched)
    if step_node_s > job.nodes * (job.elapsed_s + ROUNDING_S):
        return True
    changes = []
    for step in launched:
        if step.start_s is not None and step.end_s is not None and step.end_s - ROUNDING_S > step.start_s:
            changes += [(step.start_s, step.nodes or 1), (step.end_s - ROUNDING_S, -(step.nodes or 1))]
    busy_nodes = 0
    for _, change in sorted(changes):
        busy_nodes += change
        if busy_nodes > job.nodes:
            return True
    return False
