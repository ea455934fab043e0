"""A workflow's history as JADE's structured events."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import msgspec

from walkaway.jade.files import local_time
from walkaway.jade.outputs.outcomes import Outcomes

Event = dict[str, Any]


class LoggedEvent(msgspec.Struct):
    source: str
    category: str
    name: str
    message: str
    timestamp: str
    event_class: str = "StructuredLogEvent"
    data: dict[str, Any] = {}


def derive_events(outcomes: Outcomes) -> list[Event]:
    found = [*_of_the_run(outcomes), *_of_slurm(outcomes), *_of_jobs(outcomes)]
    return sorted(found, key=lambda event: event["timestamp"])


def _event(unix_s: float, source: str, category: str, name: str, message: str, data: dict[str, Any]) -> Event:
    return msgspec.structs.asdict(LoggedEvent(source, category, name, message, local_time(unix_s), data=data))


def _of_the_run(outcomes: Outcomes) -> Iterator[Event]:
    view, size = outcomes.view, {"num_jobs": len(outcomes.names)}
    yield _event(view.state.created_time, "submitter", "HPC", "submit_completed", "The run began", size)
    for unix_s in outcomes.history.closings:
        yield _event(unix_s, "submitter", "HPC", "submit_completed", "The run ended", size)
    for each in outcomes.history.errors:
        yield _event(
            each.time, each.source, "Error", "log_error", each.message, {"error": each.detail.strip(": \n")}
        )


def _of_slurm(outcomes: Outcomes) -> Iterator[Event]:
    allocations = outcomes.view.allocations
    for unix_s, queued in outcomes.history.queued:
        source, intent = f"batch_{queued.number}", allocations[queued.number].intent
        data = {"job_id": queued.scheduler_id}
        details = {"group": intent.group, "standby": intent.standby}
        yield _event(unix_s, source, "HPC", "hpc_submit", "An allocation was ordered", data | details)
        yield _event(unix_s, source, "HPC", "hpc_job_assigned", "Slurm gave it an id", data)


def _of_jobs(outcomes: Outcomes) -> Iterator[Event]:
    view = outcomes.view
    folders = set(view.store.disk.list(view.layout.job_outputs))
    for name, _, status, _, ended_s, _ in outcomes.results.values():
        if status == "finished":
            folder = f"{view.layout.job_outputs}/{name}"
            size = {"bytes_consumed": folder_bytes(folder) if name in folders else 0}
            yield _event(
                ended_s or 0, name, "ResourceUtilization", "bytes_consumed", "Size of its folder", size
            )
            if name in folders:
                yield from _logged(f"{folder}/events.log")
    for note in outcomes.history.notes:
        yield _event(note.time, outcomes.names[note.job], "Job", note.name, "", note.data)


def _logged(path: str) -> Iterator[Event]:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, RecursionError, msgspec.ValidationError):  # Cut by a kill.
                yield msgspec.structs.asdict(msgspec.convert(json.loads(line), LoggedEvent))


def folder_bytes(folder: str) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
