"""Writes JADE's output files in three steps. Each may be repeated at any time."""

import json
import os
import shutil
from collections import defaultdict

from walkaway.eventstore.log.job_output import make_log_folder
from walkaway.jade.database import write_database
from walkaway.jade.events import EventsSummary
from walkaway.jade.files import (
    CONFIG_FILE,
    OWN_FOLDER,
    RESULTS_FILE,
    file_stem,
    put,
    remove,
    replacing,
)
from walkaway.jade.outputs.outcomes import Outcomes, write_csv, write_json, write_stdio
from walkaway.jade.outputs.statistics import Row, write_parquet
from walkaway.jade.results import ResultsSummary
from walkaway.jade.tables import printable
from walkaway.jade.viewers import VIEWERS, describe_stats
from walkaway.reports.workflow_view import WorkflowView


def export(view: WorkflowView, *, reports: bool, afresh: bool = False) -> None:
    """Until the last job has ended, only the live files are written."""
    root, outcomes = view.layout.root, Outcomes(view)
    if afresh:
        _restore_inputs(root)
    write_csv(outcomes)
    write_stdio(outcomes, afresh=afresh)
    if not (view.state.closing or view.state.finished):
        if not afresh:  # Only the engine's own export is sure not to race with the last one.
            remove(f"{root}/{RESULTS_FILE}")
        return
    events = EventsSummary.of(outcomes)
    write_parquet(root, events.samples)
    write_json(outcomes)
    if reports:
        _write_reports(view, events)


def _restore_inputs(root: str) -> None:
    make_log_folder(f"{root}/job-outputs")
    original = f"{root}/{OWN_FOLDER}/{CONFIG_FILE}"
    if os.path.exists(original) and not os.path.exists(f"{root}/{CONFIG_FILE}"):
        with replacing(f"{root}/{CONFIG_FILE}") as temporary:
            shutil.copyfile(original, temporary)


def _write_reports(view: WorkflowView, events: EventsSummary) -> None:
    from walkaway.reports.final import FINAL_SACCT_TIMEOUT_S, PAGE_NAME
    from walkaway.reports.html.page import report_page
    from walkaway.reports.html.report_data import ReportData

    root = view.layout.root
    results = ResultsSummary(root)
    put(f"{root}/results.txt", results.describe() + "\n")
    for name in events.list_unique_names():
        records = [event.to_dict() for event in events.list_events(name)]
        put(f"{root}/events/{file_stem(name)}.json", json.dumps(records))
    if view.state.settings.monitoring.mode != "none":
        _write_statistics(root, events)
    write_database(results, events)
    report = ReportData(view, sacct_timeout_s=FINAL_SACCT_TIMEOUT_S)
    failures = "".join(_describe_failures(group) for group in report.errors if group["source"] == "job")
    put(f"{root}/errors.txt", f"{events.describe_category('Error')}\n{failures}")
    put(f"{root}/{PAGE_NAME}", report_page(report, str(view.state.closing or view.state.finished)))


def _describe_failures(group: Row) -> str:
    lines = [f"{group['count']:,} failed with: {group['cause']}", f"  One of them is {group['sample_job']}."]
    lines += (f"    {line}" for line in (group["sample"] or "").splitlines())
    return "\n" + "".join(printable(line) + "\n" for line in lines)


def _write_statistics(root: str, events: EventsSummary) -> None:
    put(f"{root}/stats.txt", describe_stats(events) + "\n")
    put(f"{root}/stats_summary.json", json.dumps(events.stats_summary, indent=2) + "\n")
    if events.samples:
        for viewer in VIEWERS:
            viewer(events).plot_to_file(f"{root}/stats")
        return
    by_batch = defaultdict[str, list[Row]](list)
    for item in events.stats_summary:
        by_batch[item["batch"]].append(item)
    for batch, items in by_batch.items():
        put(f"{root}/stats/{batch}_resource_stats.json", json.dumps(items))
