"""Read squeue's listing. An absent allocation counts as dead, so any doubt spoils the whole answer."""

import re
import time
from collections.abc import Collection

from walkaway.schedulers.base import Phase, QueueRow
from walkaway.schedulers.slurm.commands import parse_time_s

FORMAT = "%j|%i|%T|%M|%L|%P|%S|%r|"
# The header tells an empty queue from a command that printed something else, or nothing.
HEADER = "NAME|JOBID|STATE|TIME|TIME_LEFT|PARTITION|START_TIME|REASON|"

_ROW = re.compile(
    r"(?P<token>[^|]+)\|(?P<job>\d+)(?:_(?P<tasks>[^|]+))?\|(?P<state>[^|]+)"
    r"\|(?P<elapsed>[^|]*)\|(?P<left>[^|]*)\|(?P<partitions>[^|]*)\|(?P<start>[^|]*)"
    r"\|(?P<reason>.*)\|",
    re.ASCII,
)
_SHOWN_NAME = re.compile(r"^[\w.+-]+:", re.ASCII)
_TASK_RANGE = re.compile(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", re.ASCII)

_STATES: dict[Phase, str] = {
    "pending": "PENDING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT EXPEDITING",
    "running": "RUNNING CONFIGURING POWER_UP_NODE RESIZING SIGNALING STOPPED SUSPENDED UPDATE_DB",
    "ending": "COMPLETING STAGE_OUT LAUNCH_FAILED RECONFIG_FAIL",  # Flags, which hide the base state.
    "ended": "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT",
    "unknown": "REVOKED",  # Another cluster of the federation may be running it.
}
PHASES = {state: phase for phase, states in _STATES.items() for state in states.split()}

_NEVER_STARTS = re.compile(
    r"DependencyNeverSatisfied|Invalid(Account|QOS)|JobHoldMaxRequeue|Reservation(Deleted|Invalid)"
    r"|.*requeued[ _]held"
)
# Limits on one job never pass. Limits on the sum of a user's, account's or group's jobs do.
_NEVER_IN_THIS_PARTITION = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|MaxMemPerLimit|(Account|QOS)NotAllowed"
    r"|(Assoc|QOS)Max\w*Per(Job|Node)(Limit)?|QOSMin\w+"
)
_HELD_BY_SLURM = ("RESV_DEL_HOLD", "SPECIAL_EXIT")


def parse_queue(listing: str, prefix: str, also: Collection[str] = ()) -> list[QueueRow] | None:
    """The rows that have `prefix` after the workflow's name, or an id in `also`. None if there is doubt."""
    _, header, body = listing.partition(HEADER + "\n")
    *lines, unfinished = (_SHOWN_NAME.sub("", line) for line in body.split("\n"))
    if not header or "|" in unfinished or (unfinished and prefix.startswith(unfinished[: len(prefix)])):
        return None
    rows = []
    for line in lines:
        if not line.startswith(prefix):
            # Another job of this user, or a banner. Its name is free text, so it is read from its id on.
            for scheduler_id in also:
                if (at := line.rfind(f"|{scheduler_id}|")) >= 0:
                    match = _ROW.fullmatch("name" + line[at:])
                    if match is None:
                        return None
                    rows.append(_row(scheduler_id, "", match))
            continue
        match = _ROW.fullmatch(line, len(prefix))
        identities = _identities(match["token"], match["job"], match["tasks"]) if match else None
        if match is None or identities is None:
            return None
        rows += [_row(scheduler_id, token, match) for scheduler_id, token in identities]
    # Tasks canceled before they started leave one row under the array's bare id. It is not task 0.
    arrays = {row.scheduler_id.partition("_")[0] for row in rows if "_" in row.scheduler_id}
    return [row for row in rows if row.scheduler_id not in arrays]


def _identities(token: str, job: str, tasks: str | None) -> list[tuple[str, str]] | None:
    if tasks is None:
        return [(job, token)]
    if not token.isdecimal():
        return None
    identities = []
    for part in filter(None, tasks.strip("[]").partition("%")[0].split(",")):
        match = _TASK_RANGE.fullmatch(part)
        if match is None:
            return None
        numbers = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        identities += [(f"{job}_{task}", str(int(token) + task)) for task in numbers]
    return identities


def _row(scheduler_id: str, token: str, match: re.Match[str]) -> QueueRow:
    state = match["state"]
    phase = PHASES.get(state, "unknown")
    reason = "" if match["reason"] == "None" else match["reason"]
    stuck = state in _HELD_BY_SLURM or _NEVER_STARTS.fullmatch(reason) is not None
    # A job that waits in several partitions shows the reason of just one, and may start in another.
    stuck |= "," not in match["partitions"] and _NEVER_IN_THIS_PARTITION.fullmatch(reason) is not None
    has_forecast = phase == "pending" and match["start"].isdecimal()
    return QueueRow(
        scheduler_id=scheduler_id,
        token=token,
        phase=phase,
        state=state,
        reason=reason,
        never_starts=phase == "pending" and stuck,
        node_at_fault="launch failed" in reason,
        suspended=state == "SUSPENDED",
        elapsed_s=parse_time_s(match["elapsed"]),
        left_s=parse_time_s(match["left"]),
        starts_in_s=max(int(match["start"]) - time.time(), 0.0) if has_forecast else None,
    )
