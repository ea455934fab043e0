"""Looks for what would stop a workflow and does not show in its fold: broken files and a full quota."""

import errno
import os

from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.state import BLOCKED, HELD, READY, UNMATERIALIZED
from walkaway.eventstore.packs.packs import read_pack_file
from walkaway.reports.workflow_view import WorkflowView
from walkaway.workflow.model.batch import origin_name

FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)


def check_files(view: WorkflowView) -> None:
    """Raises DamageError unless every pack and job definition is whole."""
    for file in view.history.packed.packs if view.history.packed else ():
        read_pack_file(view.store, file)
    state = view.state
    _check_definitions(view, ((0, len(state.job_states)),))
    for name in (*state.earlier_chunks, *(origin_name(each.batch) for each in state.redefinitions[-1:])):
        view.store.read_job_file(name)


def check_unfinished_jobs(view: WorkflowView) -> None:
    """Raises DamageError unless the files that are needed to run them are whole."""
    _check_definitions(view, view.state.select(UNMATERIALIZED, BLOCKED, READY, *HELD))


def _check_definitions(view: WorkflowView, jobs: Ranges) -> None:
    view.definitions.catalog.sources()
    if view.state.node_settings:
        view.store.read_job_file(view.state.node_settings)
    refs = dict.fromkeys(ref for ref, _, _ in view.definitions.pieces(jobs))
    for ref in refs:
        if not ref.swept or ref.name in view.state.chunks:
            view.store.read_job_file(ref.name)


def quota_error(view: WorkflowView) -> OSError | None:
    """No process can record that the folder is full, so this tries a write."""
    if view.state.finished or not os.access(view.layout.events, os.W_OK):
        return None
    error = view.store.write_error()
    return error if error is not None and error.errno in FULL_ERRORS else None
