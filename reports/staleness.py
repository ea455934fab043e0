"""Which successes are out of date, judged by what each recorded of its files and by no clock."""

import os
from collections.abc import Iterator
from functools import cache, partial
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from walkaway.common.gc_pause import collector_paused
from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.state import SUCCEEDED
from walkaway.eventstore.format.commit import runner_decoder
from walkaway.eventstore.format.events import Ended, FileStamp
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.relocation import relocated_contexts
from walkaway.machine.fresh_files import FreshFiles
from walkaway.reports.workflow_view import WorkflowView
from walkaway.workflow.model.jobs import Context

_RECORDED_INPUTS = """
select job, attempt, data->>'inputs' from _log
where type = 'Ended' and job >= ? and job < ? and (data->>'inputs') is not null
"""
_decode_stamps = msgspec.json.Decoder(tuple[FileStamp, ...]).decode


class Stale(NamedTuple):
    cause: Literal["input", "output"]  # An input differs or is gone, or an output is gone.
    path: str  # As the job declares it.


@collector_paused()
def stale_jobs(view: WorkflowView, jobs: Ranges) -> dict[int, Stale]:
    """Those of these jobs that have succeeded and are stale. Their dependents are not included."""
    state = view.state
    if "files" not in state.features:
        return {}
    contexts = dict(_contexts_with_files(view, state.select(SUCCEEDED, within=jobs)))
    recorded = _recorded_inputs(view, [job for job, context in contexts.items() if context.inputs])
    on_disk, home = cache(partial(_size_and_time, FreshFiles())), state.settings.cwd
    stale = {}
    for job, context in contexts.items():
        folder = os.path.join(home, context.cwd) if context.cwd else home
        stamps = recorded.get(job, ())
        # They are paired by position, because a relocation changes the paths. With no record, all differ.
        then = [(stamp.size_bytes, stamp.mtime_ns) for stamp in stamps]
        for at, path in enumerate(context.inputs):
            if len(then) != len(context.inputs) or on_disk(_joined(folder, path)) != then[at]:
                stale[job] = Stale("input", path)
                break
        else:
            for path in context.outputs:
                if on_disk(_joined(folder, path)) is None:
                    stale[job] = Stale("output", path)
                    break
    return stale


def _contexts_with_files(view: WorkflowView, jobs: Ranges) -> Iterator[tuple[int, Context]]:
    catalog, name = view.definitions.catalog, None
    for start, stop in jobs:
        while start < stop:
            ref = catalog.locate(start)
            end = min(stop, ref.first + ref.count)
            if not ref.swept:  # Jobs that declare files are always listed.
                if ref.name != name:
                    name, chunk = ref.name, catalog.chunk(ref)
                    chunk = replace(
                        chunk, contexts=relocated_contexts(chunk.contexts, name, view.state.relocations)
                    )
                for job in range(start, end):
                    context = chunk.context(job - ref.first)
                    if context.inputs or context.outputs:
                        yield job, context
            start = end


def _recorded_inputs(view: WorkflowView, jobs: list[int]) -> dict[int, tuple[FileStamp, ...]]:
    """Of the last attempt of each. `jobs` is sorted. Other jobs may be included."""
    if not jobs:
        return {}
    if view.history.packed is None:  # Starting DuckDB would take longer than all the rest.
        commits = (commit for commit in view.history.unpacked if commit.stream != CONTROL)
        events = (event for commit in commits for event in runner_decoder.decode_lines(commit.body))
        ends = (event for event in events if isinstance(event, Ended))
        return {end.job: end.inputs for end in ends if end.attempt == view.state.starts(end.job)}
    rows = view.tables.execute(_RECORDED_INPUTS, [jobs[0], jobs[-1] + 1]).fetchall()
    return {job: _decode_stamps(text) for job, attempt, text in rows if attempt == view.state.starts(job)}


def _joined(folder: str, path: str) -> str:
    return path if path[0] == "/" else f"{folder}/{path}"


def _size_and_time(files: FreshFiles, path: str) -> tuple[int, int] | None:
    found = files.find(path)
    return (found.st_size, found.st_mtime_ns) if found else None
