"""Failures grouped by cause: of jobs, of hooks, of runners, and what Slurm said of the allocations."""

import math
import random
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from walkaway.eventstore.fold.state import FAILED, SUCCEEDED
from walkaway.eventstore.format.layout import Channel
from walkaway.eventstore.log import job_output
from walkaway.reports import causes
from walkaway.reports.causes import describe_ending
from walkaway.reports.infrastructure_errors import InfrastructureError, infrastructure_errors
from walkaway.reports.results import AttemptRow, final_reasons, log_file, runner_places, stream_attempts
from walkaway.reports.workflow_view import WorkflowView

LOGS_READ_MAX = 2000
TAIL_BYTES = 4000
SAMPLE_LINES = 12
SIZE_STEP = 1.05  # Logs within this factor of each other in size are sampled together.
HOSTS_LISTED = 10


class ErrorGroup(Struct):
    count: int
    source: str  # job, hook, runner, output, slurm or leftovers.
    cause: str
    outcome: str | None
    exit_code: int | None
    exact: bool  # False: only a sample of the logs was read, and the count is scaled up from it.
    hosts: list[str]  # Of those that were read, ten at most.
    sample_job: str | None
    sample_attempt: int | None
    sample_channel: str | None
    sample_log: str | None
    sample: str


class _Ending(NamedTuple):
    """What history alone says of a failure."""

    outcome: str | None
    exit_code: int | None
    reason: str | None


class _Stratum:
    """Failures that look alike from outside, with a fair sample of them."""

    def __init__(self, ending: _Ending, *, needs_logs: bool) -> None:
        self.ending = ending
        self.needs_logs = needs_logs
        self.count = 0
        self.kept: list[AttemptRow] = []


class _Case(NamedTuple):
    attempt: AttemptRow
    weight: float  # How many failures it stands for.
    exact: bool
    name: str
    params: dict[str, str]
    line: str
    tail: str


def error_groups(
    view: WorkflowView, *, all_attempts: bool = False, logs_read_max: int = LOGS_READ_MAX
) -> list[dict[str, Any]]:
    """Jobs' groups first, and the largest first. `all_attempts` counts attempts, retried ones included."""
    of_jobs = _job_groups(view, all_attempts, logs_read_max)
    others = _infrastructure_groups(infrastructure_errors(view))
    groups = [*sorted(of_jobs, key=_largest_first), *sorted(others, key=_largest_first)]
    groups += _leftover_groups(view)
    return [msgspec.structs.asdict(group) for group in groups]


def error_channel(attempt: AttemptRow) -> Channel:
    return "out" if attempt.stderr_bytes == 0 and attempt.stdout_bytes else "err"


def _largest_first(group: ErrorGroup) -> tuple[int, str]:
    return -group.count, group.cause


def _job_groups(view: WorkflowView, all_attempts: bool, logs_read_max: int) -> list[ErrorGroup]:
    if not (all_attempts or view.state.counts[FAILED]):
        return []
    strata = _stratify(view, all_attempts, logs_read_max)
    _divide_budget([stratum for stratum in strata if stratum.needs_logs], logs_read_max)
    to_read: list[AttemptRow] = []
    for stratum in strata:
        to_read += stratum.kept if stratum.needs_logs else stratum.kept[:1]
    tails = _read_tails(view, to_read)
    catalog = view.definitions.catalog
    alike: dict[tuple[_Ending, str, str], list[_Case]] = {}
    # In order of id, so that each chunk of definitions is loaded once.
    for attempt, stratum in sorted(((a, s) for s in strata for a in s.kept), key=lambda pair: pair[0][:2]):
        ref, tail = view.definitions.locate(attempt.job), tails.get(attempt[:2], "")
        chunk, offset = catalog.chunk(ref), attempt.job - ref.first
        name, params = chunk.name(offset, attempt.job), chunk.params[offset] if chunk.params else {}
        line = causes.error_line(tail) if stratum.needs_logs else ""
        if error_channel(attempt) == "out" and not causes.looks_like_error(line):
            line = ""
        exact = not stratum.needs_logs or stratum.count == len(stratum.kept)
        key = (stratum.ending, causes.generalize(line, name, params.items()), line and causes.raised_in(tail))
        case = _Case(attempt, stratum.count / len(stratum.kept), exact, name, params, line, tail)
        alike.setdefault(key, []).append(case)
    hosts = {runner: place.host for runner, place in runner_places(view).items()}
    groups = [_job_group(view, key[0], cases, hosts) for key, cases in alike.items()]
    if estimated := [group for group in groups if not group.exact]:
        # Rounding must not make the groups add up to another total than `status` shows.
        min(estimated, key=_largest_first).count += sum(s.count for s in strata) - sum(
            g.count for g in groups
        )
    return groups


def _stratify(view: WorkflowView, all_attempts: bool, kept_max: int) -> list[_Stratum]:
    """A rare failure among a million mostly differs in exit code or size of log, and so is not missed."""
    state, reasons, rng = view.state, final_reasons(view), random.Random(0)
    strata: dict[tuple[Any, ...], _Stratum] = {}
    for attempt in stream_attempts(view, "outcome not in ('succeeded', 'canceled')"):
        final = state.job_states[attempt.job] == FAILED and attempt.attempt == state.starts(attempt.job)
        if not final and (not all_attempts or attempt.cause in ("checkpoint", "stopped")):
            continue
        reason = reasons[attempt.job] if final else None
        size = attempt.stderr_bytes or attempt.stdout_bytes or 0
        by_itself = attempt.outcome == "failed"
        size_class = int(math.log(size, SIZE_STEP)) if size and by_itself else None
        key = (attempt.outcome, attempt.exit_code if by_itself else None, reason, size_class)
        if (stratum := strata.get(key)) is None:
            stratum = strata[key] = _Stratum(_Ending(*key[:3]), needs_logs=size_class is not None)
        stratum.count += 1
        if len(stratum.kept) < (kept_max if stratum.needs_logs else 10 * HOSTS_LISTED):
            stratum.kept.append(attempt)
        elif (slot := int(rng.random() * stratum.count)) < len(stratum.kept):
            stratum.kept[slot] = attempt
    return list(strata.values())


def _divide_budget(strata: list[_Stratum], budget: int) -> None:
    """Small strata are read whole, and leave the rest of their share to the large."""
    rng = random.Random(0)
    for index, stratum in enumerate(sorted(strata, key=lambda each: each.count)):
        share = max(budget // (len(strata) - index), 1)
        if share < len(stratum.kept):
            stratum.kept = rng.sample(stratum.kept, share)
        budget -= len(stratum.kept)


def _read_tails(view: WorkflowView, attempts: list[AttemptRow]) -> dict[tuple[int, ...], str]:
    by_runner: dict[str, list[AttemptRow]] = {}
    for attempt in attempts:
        by_runner.setdefault(attempt.runner, []).append(attempt)
    tails: dict[tuple[int, ...], str] = {}

    def read(runner: str) -> None:
        logs = [(each.folder, each.job, each.attempt, error_channel(each)) for each in by_runner[runner]]
        try:
            texts = job_output.log_tails(view.layout, runner, logs, TAIL_BYTES)
        except OSError as error:
            texts = [f"(The log cannot be read: {error.strerror}.)"] * len(logs)
        tails.update((log[1:3], text) for log, text in zip(logs, texts, strict=True))

    view.store.clock.parallel(read, list(by_runner))
    return tails


def _job_group(view: WorkflowView, ending: _Ending, cases: list[_Case], hosts: dict[str, str]) -> ErrorGroup:
    first = next((case for case in cases if case.tail), cases[0])
    generalize = partial(causes.generalize, name=cases[0].name, values=cases[0].params.items())
    cause = describe_ending(ending.outcome, ending.exit_code)
    if first.line:
        cause += ": " + causes.common_wording([case.line for case in cases], generalize)
    elif ending.outcome == "failed":
        missing = not first.tail and first.attempt.stderr_bytes
        cause += ", and the log is missing" if missing else ", with no message"
    if ending.reason:
        cause += f" ({ending.reason})"
    return ErrorGroup(
        round(sum(case.weight for case in cases)),
        "job",
        cause,
        ending.outcome,
        ending.exit_code,
        all(case.exact for case in cases),
        sorted({hosts[case.attempt.runner] for case in cases})[:HOSTS_LISTED],
        first.name,
        first.attempt.attempt,
        f"std{error_channel(first.attempt)}",
        log_file(view, first.attempt, error_channel(first.attempt)) if first.tail else None,
        "\n".join(causes.last_lines(first.tail, SAMPLE_LINES)),
    )


def _leftover_groups(view: WorkflowView) -> list[ErrorGroup]:
    """Jobs that count as succeeded, although some of their work may have been cut short."""
    state, count, first = view.state, 0, None
    if not state.counts[SUCCEEDED]:
        return []
    runners = set()
    for attempt in stream_attempts(view, "outcome = 'succeeded' and leftovers_killed > 0"):
        if state.job_states[attempt.job] == SUCCEEDED and attempt.attempt == state.starts(attempt.job):
            count += 1
            first = first or attempt
            runners.add(attempt.runner)
    if first is None:
        return []
    places = runner_places(view)
    group = ErrorGroup(
        count,
        "leftovers",
        "succeeded, but left processes in the background, which were killed",
        "succeeded",
        0,
        True,
        sorted({places[runner].host for runner in runners})[:HOSTS_LISTED],
        view.definitions.catalog.name_of(first.job),
        first.attempt,
        "stderr",
        log_file(view, first, "err"),
        "\n".join(causes.last_lines(_read_tails(view, [first])[first[:2]], SAMPLE_LINES)),
    )
    return [group]


def _infrastructure_groups(found: list[InfrastructureError]) -> Iterator[ErrorGroup]:
    alike: dict[tuple[str, str, str], list[InfrastructureError]] = {}
    for each in found:
        alike.setdefault((each.source, each.what, causes.generalize(each.line)), []).append(each)
    for (source, what, _), members in alike.items():
        last, line = members[-1], causes.common_wording([each.line for each in members])
        yield ErrorGroup(
            len(members),
            source,
            f"{what}: {line}" if line else what,
            None,
            last.exit_code,
            all(each.exact for each in members),
            sorted({each.host for each in members if each.host})[:HOSTS_LISTED],
            None,
            None,
            None,
            last.log,
            "\n".join(causes.last_lines(last.output, SAMPLE_LINES)),
        )
