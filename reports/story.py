"""One job's story: every event that names it, in words."""

from collections.abc import Iterator
from typing import Any

import msgspec

from walkaway.reports.workflow_view import WorkflowView

_EVENTS = """
with named as (
    select line from _log where job = $1 and type in ('Started', 'Ended', 'Noted')
    union select line from _spans where $1 >= start and $1 < stop
    union select line from (
        select line, unnest(_ranges(data, 'jobs')) as span from _rare
        where type in ('Recalled', 'Stopped', 'Resized', 'Dropped')
    ) where $1 >= span[1] and $1 < span[2]
)
select position, time, stream, type, data::varchar as data from events
where line in (from named) and ($2::bigint is null or position <= $2) order by line
"""


def tell_story(view: WorkflowView, job: int, until: int | None) -> Iterator[dict[str, Any]]:
    commands = {}
    if view.state.redefinitions:  # Otherwise every attempt ran the same.
        statement = "select attempt, command from definitions where job_id = ?"
        commands = dict(view.tables.execute(statement, [job]).fetchall())
    for row in view.tables.rows(_EVENTS, [job, until]):
        event = msgspec.json.decode(row["data"])
        runner = event.get("runner") or (None if row["stream"] == "control" else row["stream"])
        yield {
            "position": row["position"],
            "time": row["time"],
            "event": row["type"],
            "attempt": event.get("attempt"),
            "runner": runner,
            "detail": commands.get(event["attempt"], "") if row["type"] == "Started" else _detail(job, event),
        }


def _detail(job: int, event: dict[str, Any]) -> str:
    def among(key: str) -> bool:
        return any(start <= job < stop for start, stop in event.get(key, ()))

    match event["type"]:
        case "Materialized":
            if among("blocked"):
                return "blocked"
            return "canceled: dependency" if among("canceled") else "ready"
        case "Ended":
            cause = f" ({event['cause']})" if "cause" in event else ""
            code = f", exit code {event['exit_code']}" if "exit_code" in event else ""
            return f"{event['outcome']}{cause}{code}, after {event['seconds']:.3f} s"
        case "Released":
            return "lost with its runner" if among("lost") else "never started; its runner is gone"
        case "Returned":
            return "never started"
        case "Stopped" if event.get("remove"):
            return "to be removed"
        case "Stopped":
            return "to be canceled" if event["then"] == "cancel" else "to run again from the start"
        case "Removed":
            return "no longer in the file"
        case "Dropped" if event.get("removed") and not event.get("undo"):
            return "removed before it was materialized"
        case "Dropped":
            return "wanted again" if event.get("undo") else "canceled before it was materialized"
        case "Resized" if event.get("reset"):
            return "it takes its needs from the file again"
        case "Resized":
            return ", ".join(f"{key} = {value}" for key, value in event["resize"].items())
        case "Noted":
            return f"{event['name']} {msgspec.json.encode(event.get('data', {})).decode()}"
    return str(event.get("reason", ""))
