"""The object that `status` prints. It comes from the state and the unpacked commits, never from DuckDB."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from walkaway.eventstore.fold.state import FAILED
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit, runner_decoder
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.log.job_output import log_tail
from walkaway.reports.allocations import allocation_rows
from walkaway.reports.causes import error_line
from walkaway.reports.liveness import has_live_holder, workflow_status
from walkaway.reports.queue_time import with_queue_waits
from walkaway.reports.summary import summarize
from walkaway.reports.throughput import forecast
from walkaway.reports.why.notices import notices
from walkaway.reports.workflow_view import WorkflowView

FAILURES_SHOWN = 5
_FAILURE_MARKS = (b'"outcome":"failed"', b'"outcome":"timeout"', b'"outcome":"out_of_memory"')


def status_of(view: WorkflowView, now: float | None = None) -> dict[str, Any]:
    state, now = view.state, time.time() if now is None else now
    status = "damaged" if view.damage else workflow_status(view.history)
    live = [] if state.finished else allocation_rows(view, now, ended=False)
    elapsed_s = max((state.time if state.finished else now) - state.created_time, 0.0)
    advice = notices(view, status, live)
    goes_on = status == "running" and not any(each.topic == "full" for each in advice)
    rate, left_s = forecast(view, now) if goes_on else (None, None)
    if goes_on and not state.local:
        left_s = with_queue_waits(view, live, left_s, now)
    runners = [] if status == "stalled" else list(state.open_runners())
    return summarize(state, status) | {
        "backend": state.settings.backend,
        "submitted": datetime.fromtimestamp(state.created_time, UTC),
        "elapsed_seconds": elapsed_s,
        "jobs_per_second": rate,
        "seconds_left": left_s,
        "submitter_alive": has_live_holder(state),
        "hook_running": state.hook_running and state.hook_running.hook,
        "runners": len(runners),
        "slots": sum(runner.slots for runner in runners),
        "excluded_hosts": state.excluded,
        "allocations": msgspec.to_builtins(live),
        "latest_failures": latest_failures(view),
        "failed_hooks": failed_hooks(view),
        "notices": msgspec.to_builtins(advice),
    }


def latest_failures(view: WorkflowView) -> list[dict[str, Any]]:
    """Newest first. Of a failure that is packed already, the state has only the name."""
    state = view.state
    wanted = min(FAILURES_SHOWN, state.counts[FAILED])
    recent = sorted(islice(_unpacked_failures(view), wanted), key=lambda found: -found[1].time)
    name_of = view.definitions.catalog.name_of
    rows = {
        ended.job: {
            "name": name_of(ended.job),
            "attempt": ended.attempt,
            "outcome": ended.outcome,
            "exit_code": ended.exit_code,
            "ended": datetime.fromtimestamp(ended.time, UTC),
            "message": _message(view, runner, ended),
        }
        for runner, ended in recent
    }
    older = (
        job for job in reversed(state.failure_history) if state.job_states[job] == FAILED and job not in rows
    )
    unknown = dict.fromkeys(("outcome", "exit_code", "ended", "message"))
    for job in list(islice(older, wanted - len(rows))):
        rows[job] = {"name": name_of(job), "attempt": state.starts(job), **unknown}
    return list(rows.values())


def failed_hooks(view: WorkflowView) -> list[dict[str, Any]]:
    """The workflow's own, and each hook of the nodes with its latest failure."""
    rows = [
        _hook_row(ended, view.layout.hook_log(ended.hook, ended.run, "err"))
        for ended in view.state.hooks_done.values()
        if ended.exit_code
    ]
    on_nodes: dict[str, dict[str, Any]] = {}
    for commit in _runner_commits(view, b'"type":"NodeHookRan"'):
        for event in runner_decoder.decode_lines(commit.body):
            if isinstance(event, ev.NodeHookRan) and event.exit_code:
                row = _hook_row(event, view.layout.runner_log(commit.stream)) | {"count": 0}
                on_nodes.setdefault(event.hook, row)["count"] += 1
    return [*rows, *on_nodes.values()]


def _hook_row(ended: ev.HookEnded | ev.NodeHookRan, log: str) -> dict[str, Any]:
    message = error_line(ended.stderr_tail) or None
    return {"hook": ended.hook, "exit_code": ended.exit_code, "count": 1, "message": message, "log": log}


def _runner_commits(view: WorkflowView, *marks: bytes) -> Iterator[Commit]:
    """Newest first, those that hold one of these. Searching is far cheaper than decoding."""
    for commit in reversed(view.history.unpacked):
        if commit.stream != CONTROL and any(mark in commit.data for mark in marks):
            yield commit


def _unpacked_failures(view: WorkflowView) -> Iterator[tuple[str, ev.Ended]]:
    state = view.state
    for commit in _runner_commits(view, *_FAILURE_MARKS):
        for event in reversed(runner_decoder.decode_lines(commit.body)):
            if not isinstance(event, ev.Ended):
                continue
            if state.job_states[event.job] == FAILED and event.attempt == state.starts(event.job):
                yield commit.stream, event


def _message(view: WorkflowView, runner: str, ended: ev.Ended) -> str | None:
    if not ended.stderr_bytes:
        return None
    mark = b'"type":"Started","job":%d,"attempt":%d,' % (ended.job, ended.attempt)
    for commit in _runner_commits(view, mark):
        for event in runner_decoder.decode_lines(commit.body):
            if isinstance(event, ev.Started) and (event.job, event.attempt) == (ended.job, ended.attempt):
                try:
                    tail = log_tail(view.layout, runner, event.folder, ended.job, ended.attempt, "err")
                except OSError:
                    return None
                return error_line(tail) or None
    return None
