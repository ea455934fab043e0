"""The one object that `status` and `replay` print."""

import os
import shlex
from typing import Any

from walkaway.common.units import counted
from walkaway.eventstore.fold.state import State


def summarize(state: State, status: str) -> dict[str, Any]:
    lease = state.lease
    holder = None if lease is None or lease.released else lease.acquired
    return {
        "name": state.settings.name,
        "state": status,
        "position": state.position,
        "jobs": state.job_counts(),
        "submitter": holder and {"epoch": holder.epoch, "host": holder.holder.host, "pid": holder.holder.pid},
        "paused": state.paused and {"cause": state.paused.cause, "detail": state.paused.detail},
    }


def progress_line(state: State) -> str:
    return counts_line(state.job_counts())


def counts_line(job_counts: dict[str, int]) -> str:
    counts = dict(job_counts)
    total = counts.pop("total")
    removed = counts.pop("removed", 0)
    parts = ", ".join(f"{count:,} {name}" for name, count in reversed(counts.items()) if count)
    if removed:
        parts += f" ({removed:,} more removed)"
    return f"{counted(total, 'job')}: {parts}" if total else "no jobs yet"


def default_output() -> str:
    return os.environ.get("WALKAWAY_OUTPUT") or "output"


def output_flag(output: str) -> str:
    """What to add to a command that we suggest."""
    return (
        "" if os.path.abspath(output) == os.path.abspath(default_output()) else f" -o {shlex.quote(output)}"
    )
