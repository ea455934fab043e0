"""What went wrong around the jobs: in hooks, to runners, and in Slurm's own output."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from walkaway.eventstore.fold.state import Allocation
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.job_output import file_tail
from walkaway.reports.allocations import output_paths
from walkaway.reports.causes import LINE_CHARS_MAX, describe_exit, error_line
from walkaway.reports.workflow_view import WorkflowView

OUTPUTS_READ_MAX = 1000
OUTPUT_TAIL_BYTES = 64 << 10

# Older releases begin these lines with "slurmstepd:", newer ones with the time. The first match counts.
_SLURM_MESSAGES = (
    (r"\*\*\* (JOB|STEP) .* DUE TO TIME LIMIT", "Slurm ended the allocation at its time limit"),
    (r"\*\*\* (JOB|STEP) .* DUE TO NODE FAILURE", "Slurm ended the allocation for a node failure"),
    (r"\*\*\* (JOB|STEP) .* DUE TO PREEMPTION", "The allocation was preempted"),
    (r"\*\*\* (JOB|STEP) .* DUE TO JOB REQUEUE", "Slurm requeued the allocation"),
    (r"\*\*\* (JOB|STEP) .* CANCELLED AT", "The allocation was canceled"),
    (
        r"error: .*(oom[-_]kill|Out Of Memory|[Ee]xceeded (job |step )?memory limit)",
        "Slurm killed for memory",
    ),
    (r"^srun: (error|fatal): ", "srun"),
    (r"^slurmstepd[^:]*: (error|fatal): |^\[[\dT:.-]+\] (error|fatal): ", "slurmstepd"),
)


class InfrastructureError(NamedTuple):
    source: str
    what: str
    line: str  # The words that tell it from others of its kind, if any.
    output: str
    log: str | None
    host: str | None = None
    exit_code: int | None = None
    exact: bool = True


def infrastructure_errors(view: WorkflowView) -> list[InfrastructureError]:
    return [*_of_hooks(view), *_of_runners(view), *_of_lost_output(view), *_of_allocations(view)]


def slurm_errors(output: str) -> dict[tuple[str, str], str]:
    """Each thing that Slurm reports in an allocation's output, as (what, its own words), with the line."""
    found: dict[tuple[str, str], str] = {}
    for line in output.splitlines():
        if not ("error" in line or "fatal" in line or "***" in line):
            continue  # This is far cheaper than the patterns.
        for pattern, what in _SLURM_MESSAGES:
            if match := re.search(pattern, line):
                words = line[match.end() :][:LINE_CHARS_MAX] if what in ("srun", "slurmstepd") else ""
                found.setdefault((what, words), line)
                break
    return found


def _of_hooks(view: WorkflowView) -> Iterator[InfrastructureError]:
    for ended in view.state.hooks_done.values():
        if ended.exit_code:
            yield _hook(ended, view.layout.hook_log(ended.hook, ended.run, "err"), None)
    rows = view.tables.execute(
        "select stream, host, data from _rare join runners on id = stream "
        "where type = 'NodeHookRan' and (data->>'exit_code') <> '0' order by line"
    )
    for runner, host, data in rows.fetchall():
        yield _hook(msgspec.json.decode(data, type=ev.NodeHookRan), view.layout.runner_log(runner), host)


def _hook(ran: ev.HookEnded | ev.NodeHookRan, log: str, host: str | None) -> InfrastructureError:
    what = f"{ran.hook}, {describe_exit(ran.exit_code)}"
    return InfrastructureError(
        "hook", what, error_line(ran.stderr_tail), ran.stderr_tail, log, host, ran.exit_code
    )


def _of_runners(view: WorkflowView) -> Iterator[InfrastructureError]:
    words = {"dead": "The runner died", "silent": "The runner fell silent"}
    rows = view.tables.execute(
        "select id, host, exit_reason, coalesce(exit_detail, '') from runners "
        "where exit_reason in ('dead', 'silent', 'damage') or exit_reason = 'setup_failed' and id not in "
        "(select stream from _rare where type = 'NodeHookRan' and (data->>'exit_code') <> '0') order by ended"
    )
    for runner, host, reason, detail in rows.fetchall():
        what, log = words.get(reason, "The runner could not work"), view.layout.runner_log(runner)
        yield InfrastructureError(
            "runner", what, error_line(detail), "" if reason in words else detail, log, host
        )


def _of_lost_output(view: WorkflowView) -> Iterator[InfrastructureError]:
    if not view.state.outputs_lost:
        return
    rows = view.tables.execute(
        "select job, attempt, stream, host, data->>'output_error' from _log join runners on id = stream "
        "where type = 'Ended' and (data->>'output_error') is not null order by line"
    )
    for job, attempt, runner, host, error in rows.fetchall():
        sample = f"The log of attempt {attempt} of job {view.definitions.catalog.name_of(job)} is not whole."
        what = "Output could not be written, and was dropped"
        yield InfrastructureError("output", what, error, sample, view.layout.runner_logs(runner), host)


def _of_allocations(view: WorkflowView) -> Iterator[InfrastructureError]:
    records = view.allocations.values()
    for each in records:
        if each.ended is not None and each.ended.refusal == "permanent":
            detail = each.ended.detail
            yield InfrastructureError("slurm", "sbatch refused", error_line(detail), detail, None)
    paths = output_paths(view)
    # Where the allocations share one file, it is read once.
    by_path = {paths[each.number]: each for each in records if each.number in paths}
    chosen = sorted(by_path, key=lambda path: _ended_oddly(by_path[path]))[-OUTPUTS_READ_MAX:]
    outputs: dict[str, str] = {}
    view.store.clock.parallel(lambda path: outputs.update({path: file_tail(path, OUTPUT_TAIL_BYTES)}), chosen)
    for path in chosen:
        for error in _of_allocation(by_path[path], path, outputs[path]):
            yield error._replace(exact=len(chosen) == len(by_path))


def _ended_oddly(allocation: Allocation) -> bool:
    return allocation.ended is None or allocation.ended.state not in ("COMPLETED", "CANCELLED", "ABSENT")


def _of_allocation(allocation: Allocation, path: str, output: str) -> Iterator[InfrastructureError]:
    errors = slurm_errors(output)
    if allocation.condemned is not None:  # We canceled it ourselves.
        errors = {key: line for key, line in errors.items() if "CANCELLED AT" not in line}
    for (what, words), line in errors.items():
        host = re.search(r"\*\*\* \w+ \S+ ON (\S+)", line)
        yield InfrastructureError("slurm", what, words, line, path, host[1] if host else None)
    ended = allocation.ended
    if ended is not None and ended.wasted and not allocation.runners and not errors:
        said = output or ended.detail
        yield InfrastructureError(
            "slurm", "No runner started", error_line(said), said, path if output else None
        )
