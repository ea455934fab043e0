"""The workflow's Slurm jobs: as history has them, and as Slurm does when no submitter is there to ask."""

from msgspec import Struct

from walkaway.eventstore.fold.state import Allocation, State
from walkaway.reports.liveness import has_live_holder, queue_rows
from walkaway.reports.workflow_view import WorkflowView
from walkaway.schedulers.base import QueueRow

ACTIVE = ("pending", "running")


class AllocationRow(Struct):
    number: int | None  # None: Slurm lists it, and no submitter has recorded it yet.
    slurm_id: str | None
    group_name: str | None
    standby: bool  # It waits for the end of another.
    state: str  # intended, pending, running, condemned or ended.
    reason: str | None
    never_starts: bool = False
    end_state: str | None = None
    nodes: int | None = None
    walltime_seconds: float | None = None
    seconds: float | None = None
    slurm_output: str | None = None
    starts_in_seconds: float | None = None  # Slurm's forecast for one that pends.


def allocation_rows(view: WorkflowView, now: float, *, ended: bool = True) -> list[AllocationRow]:
    """In order of number. Without `ended`, only those that are not over."""
    state = view.state
    records = view.allocations if ended else state.allocations
    rows = [_recorded(records[number], now, state.time) for number in sorted(records)]
    unsure = not state.finished or any(row.state != "ended" for row in rows)
    queue = queue_rows(view.history) if unsure and not has_live_holder(state) else None
    if queue is not None:
        listed = {each.scheduler_id: each for each in queue}
        for row in rows:
            if row.slurm_id is not None and row.state != "ended":
                _update_from_queue(row, listed.get(row.slurm_id))
        rows += _unrecorded(state, queue, rows)
    _find_new_standbys(rows, records)
    if not ended:
        return [row for row in rows if row.state != "ended"]
    outputs = output_paths(view)
    for row in rows:
        record = records.get(row.number or 0)
        if record is not None and (row.seconds is not None or record.started_time or record.runners):
            row.slurm_output = outputs.get(record.number)
    return rows


def output_paths(view: WorkflowView) -> dict[int, str]:
    """By number, the file to which Slurm writes an allocation's own output once it starts."""
    ordered_as: dict[str, int] = {}  # A standby's successor writes beside the standby.
    paths = {}
    for number, each in view.allocations.items():
        if each.scheduler_id is not None:
            token = each.intent.token
            ordered_as[each.scheduler_id] = (
                int(token) if token.isdecimal() else ordered_as.get(token[1:], number)
            )
            paths[number] = view.backend.output_path(
                view.layout, ordered_as[each.scheduler_id], each.scheduler_id
            )
    return paths


def _recorded(allocation: Allocation, now: float, last_time: float) -> AllocationRow:
    intent, ended = allocation.intent, allocation.ended
    row = AllocationRow(
        allocation.number,
        allocation.scheduler_id,
        intent.group,
        intent.standby if ended else bool(allocation.after),
        allocation.state,
        allocation.reason or None,
        nodes=intent.nodes,
        walltime_seconds=intent.walltime_s,
    )
    if allocation.condemned is not None:
        row.state, row.reason = "condemned", allocation.condemned.reason
    if ended is not None:
        row.state, row.end_state, row.reason = "ended", ended.state, ended.detail or row.reason
        row.seconds = ended.seconds if ended.seconds or allocation.started_time else None
    elif allocation.departed >= intent.nodes:
        # No submitter is left to see the last allocation end, so its runners' seals speak for it.
        row.state, row.reason = "ended", allocation.exit_detail or None
        row.seconds = max(last_time - (allocation.started_time or last_time), 0.0)
    elif allocation.started_time is not None:
        row.seconds = max(now - allocation.started_time, 0.0)
    elif allocation.expected_start_time is not None:
        row.starts_in_seconds = max(allocation.expected_start_time - now, 0.0)
    return row


def _update_from_queue(row: AllocationRow, listed: QueueRow | None) -> None:
    if listed is None or listed.phase in ("ended", "ending"):
        row.reason = row.reason if row.state == "condemned" else None
        row.state, row.end_state = "ended", "ABSENT" if listed is None else listed.state
        row.seconds = (listed.elapsed_s if listed else None) or None
    elif row.state in ("intended", "pending") and listed.phase in ACTIVE:
        pending = listed.phase == "pending"
        row.state, row.reason = listed.phase, (pending and listed.reason) or None
        row.standby &= pending and listed.reason in ("Dependency", "")
        row.never_starts, row.starts_in_seconds = listed.never_starts, listed.starts_in_s
        row.seconds = None if pending else listed.elapsed_s


def _find_new_standbys(rows: list[AllocationRow], records: dict[int, Allocation]) -> None:
    """Until its scheduler's next pass, a full cluster can give a job with a dependency an ordinary reason."""
    active = {row.number for row in rows if row.state in ACTIVE}
    for row in rows:
        if row.state == "pending" and row.reason in ("Resources", "Priority"):
            record = records.get(row.number or 0)
            if record is not None and any(number in active for number in record.after):
                row.standby, row.reason = True, "Dependency"


def _unrecorded(state: State, queue: list[QueueRow], rows: list[AllocationRow]) -> list[AllocationRow]:
    """An intent whose id was never committed gets its id here. Any other unknown job gets a new row."""
    known = {each.scheduler_id for each in (*state.allocations.values(), *state.ended_allocations.values())}
    intended = {str(row.number): row for row in rows if row.slurm_id is None and row.state == "intended"}
    unknown = []
    for listed in queue:
        if listed.scheduler_id not in known and listed.phase in ACTIVE:
            if (row := intended.pop(listed.token, None)) is None:
                unknown.append(row := AllocationRow(None, None, None, True, "pending", None))
            row.slurm_id = listed.scheduler_id
            _update_from_queue(row, listed)
    return unknown
