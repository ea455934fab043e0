"""Each job's outcome in JADE's terms, and the files that list them."""

import csv
import json
import os
import time

import msgspec

from walkaway.eventstore.fold.state import FAILED, SUCCEEDED
from walkaway.eventstore.format.layout import Channel, Layout
from walkaway.eventstore.log.job_output import make_log_folder, read_log
from walkaway.jade import JADE_VERSION
from walkaway.jade.files import OWN_FOLDER, RESULTS_FILE, file_stem, put, replacing
from walkaway.jade.outputs.run_history import LastAttempt, RunHistory
from walkaway.jade.results import Result, count_results
from walkaway.reports.workflow_view import WorkflowView

COPY_BYTES = 1 << 24


class Outcomes:
    """As in JADE, a job that was stopped from outside, by the user or by Slurm, has no result."""

    def __init__(self, view: WorkflowView) -> None:
        self.view = view
        self.names = job_names(view)
        self.history = history = RunHistory(view)
        self.results: dict[int, Result] = {}
        state = view.state
        for job, last in history.attempts.items():
            ended, code = last.ended, state.job_states[job]
            if code in (SUCCEEDED, FAILED) and ended and ended.outcome not in ("interrupted", "lost"):
                slurm_id = None if state.local else history.runners[last.runner].scheduler_id
                exit_code = ended.exit_code or int(code == FAILED)
                self.results[job] = Result(
                    self.names[job], exit_code, "finished", ended.seconds, ended.time, slurm_id
                )
        for job, unix_s in history.canceled_by_blockers.items():
            self.results[job] = Result(self.names[job], 1, "canceled", 0.0, unix_s)

    @property
    def missing(self) -> list[int]:
        return [job for job in range(len(self.names)) if job not in self.results]

    def in_order_of_ending(self) -> list[Result]:
        return sorted(self.results.values(), key=lambda result: (result.completion_time, result.name))


def job_names(view: WorkflowView) -> list[str]:
    names: list[str] = []
    for ref, start, stop in view.definitions.pieces(((0, len(view.state.job_states)),)):
        chunk = view.definitions.catalog.chunk(ref)
        names += (chunk.name(job - ref.first, job) for job in range(start, stop))
    return names


def write_csv(outcomes: Outcomes) -> None:
    path = f"{outcomes.view.layout.root}/processed_results.csv"
    with replacing(path) as temporary, open(temporary, "x", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Result._fields)
        for name, *rest in outcomes.in_order_of_ending():
            # A spreadsheet would run such a name as a formula. results.json has it unchanged.
            formula = str(name).startswith(("=", "+", "-", "@")) and not _is_number(str(name))
            writer.writerow([f"'{name}" if formula else name, *map(str, rest)])


def _is_number(text: str) -> bool:
    return text[0] in "+-" and text[1:].replace(".", "", 1).isdecimal()


def write_json(outcomes: Outcomes) -> None:
    state, results = outcomes.view.state, outcomes.in_order_of_ending()
    missing = sorted(outcomes.names[job] for job in outcomes.missing)
    ended_s = max((result.completion_time or 0 for result in results), default=state.created_time)
    content = {
        "jade_version": JADE_VERSION,
        "timestamp": time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(ended_s)),
        "base_directory": state.settings.cwd,
        "results_summary": count_results(results, missing),
        "missing_jobs": missing,
        "results": [result._asdict() for result in results],
    }
    put(f"{outcomes.view.layout.root}/{RESULTS_FILE}", json.dumps(content))


def write_stdio(outcomes: Outcomes, *, afresh: bool) -> None:
    """job-stdio shows each job's last attempt. A file records those that are up to date."""
    layout = outcomes.view.layout
    record_path = f"{layout.root}/{OWN_FOLDER}/stdio.json"
    done = {} if afresh else _read_copied(record_path)
    make_log_folder(f"{layout.root}/job-stdio")
    for job, attempt in outcomes.history.attempts.items():
        if done.get(job) == attempt.started.attempt:
            continue
        stem, ended = f"{layout.root}/job-stdio/{file_stem(outcomes.names[job])}", attempt.ended
        out = _show_log(outcomes.view, attempt, "out", ended.stdout_bytes if ended else None, f"{stem}.o")
        err = _show_log(outcomes.view, attempt, "err", ended.stderr_bytes if ended else None, f"{stem}.e")
        if out and err and ended:
            done[job] = ended.attempt
    put(record_path, msgspec.json.encode(done).decode())


def _read_copied(path: str) -> dict[int, int]:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=dict[int, int])
    except (OSError, msgspec.DecodeError):
        return {}


def _show_log(
    view: WorkflowView, attempt: LastAttempt, channel: Channel, size: int | None, path: str
) -> bool:
    """A hard link where possible: it costs no space, and follows a running job. False if it is short."""
    if size == 0 and _create_empty(path):
        return True
    source = view.layout.job_log(*attempt.log, channel)
    with replacing(path) as temporary:
        try:
            os.link(source, temporary)
        except OSError:
            if size and not view.state.settings.pack_output:
                view.store.refresh_folder_cache(source)
            return _copy_log(view.layout, attempt, channel, temporary) >= (size or 0)
    return True


def _create_empty(path: str) -> bool:
    """It never truncates: the file may be a link to an earlier attempt's log."""
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    except FileExistsError:
        return False
    return True


def _copy_log(layout: Layout, attempt: LastAttempt, channel: Channel, path: str) -> int:
    with open(path, "xb") as file:
        while block := read_log(layout, *attempt.log, channel, file.tell(), COPY_BYTES):
            file.write(block)
        return file.tell()
