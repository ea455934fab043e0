"""Looks for what would stop a workflow and does not show in its fold: broken files and a full quota."""

import os
import zlib

from walkaway.common.errors import DAMAGE_ADVICE, DamageError
from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.state import BLOCKED, HELD, READY, UNMATERIALIZED
from walkaway.eventstore.log.store import FULL_ERRORS, Store
from walkaway.eventstore.packs.packs import read_pack_file
from walkaway.reports.workflow_view import WorkflowView
from walkaway.workflow.model.batch import origin_name
from walkaway.workflow.model.jobs import decode_chunk
from walkaway.workflow.model.settings import Settings


def check_files(view: WorkflowView) -> None:
    """Raises DamageError unless every pack and job definition is whole."""
    for file in view.packs:
        read_pack_file(view.store, file)
    state = view.state
    _check_definitions(view, ((0, len(state.job_states)),))
    for name in (*state.earlier_chunks, *(origin_name(each.batch) for each in state.redefinitions[-1:])):
        view.store.read_job_file(name)


def check_unfinished_jobs(view: WorkflowView) -> None:
    """Raises DamageError unless the files that are needed to run them are whole."""
    _check_definitions(view, view.state.select(UNMATERIALIZED, BLOCKED, READY, *HELD))


def _check_definitions(view: WorkflowView, jobs: Ranges) -> None:
    state, read = view.state, view.store.read_job_file
    if jobs and state.node_settings:
        read(state.node_settings)
    if jobs and (scripts := damaged_scripts(view.store, state.settings)):
        raise DamageError(f"{view.layout.scripts}/{scripts[0]} is missing or damaged. {DAMAGE_ADVICE}")
    calls: set[str | None] = set()
    for ref in dict.fromkeys(ref for ref, _, _ in view.definitions.pieces(jobs)):
        if not ref.swept or ref.name in state.chunks:
            data = read(ref.name)
            if b'"calls":' in data:
                calls.update(context.calls for context in decode_chunk(data, "contexts").contexts)
    for name in filter(None, calls):
        read(name)


def damaged_scripts(store: Store, settings: Settings) -> list[str]:
    """The names of those files of `walkaway sbatch` that are not as it wrote them."""
    damaged = []
    for name, checksum in settings.first_batch.scripts.items() if settings.first_batch else ():
        path = f"{store.layout.scripts}/{name}"
        try:
            if zlib.crc32(store.read(path)) != checksum:
                damaged.append(name)
        except DamageError:
            damaged.append(name)
        except PermissionError:
            pass  # Only their owner may read them.
    return damaged


def quota_error(view: WorkflowView) -> OSError | None:
    """No process can record that the folder is full, so this tries a write."""
    if view.state.finished or not os.access(view.layout.events, os.W_OK):
        return None
    error = view.store.write_error()
    return error if error is not None and error.errno in FULL_ERRORS else None
