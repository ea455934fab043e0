"""Which file a workflow came from, and whether that has been edited since."""

import os

import msgspec
from msgspec import structs

from walkaway.common.errors import DAMAGE_ADVICE, DamageError, InputError
from walkaway.common.ranges import Ranges, merge_ranges, subtract_ranges
from walkaway.common.text import read_text
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format.relocation import relocated_contexts
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.planning.jobs.update import removed_jobs
from walkaway.workflow.model.batch import origin_name
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.spec.options import JOB_FIELDS
from walkaway.workflow.spec.spec import SourceFile
from walkaway.workflow.update.origin import Origin


def read_origin(view: WorkflowView) -> Origin:
    """That of the last update, or else of `submit`."""
    return _recorded_origin(view) or origin_of_1_0(view.state, view.definitions)


def jobs_in_order(view: WorkflowView) -> Ranges:
    """Those of the file in its order, which an update may have changed, and then those that came by `add`."""
    state = view.state
    if not state.redefinitions:
        return state.present
    origin = read_origin(view)
    added = subtract_ranges(state.present, merge_ranges((*origin.jobs, *removed_jobs(state))))
    return (*(origin.order or origin.jobs), *added)


def _recorded_origin(view: WorkflowView) -> Origin | None:
    state = view.state
    name = origin_name(state.redefinitions[-1].batch if state.redefinitions else state.batches[0].batch)
    if not state.redefinitions and not view.store.has_job_file(name):
        return None
    try:
        origin = msgspec.json.decode(view.store.read_job_file(name), type=Origin)
    except msgspec.DecodeError as error:
        raise DamageError(f"{view.layout.jobs}/{name} is damaged: {error}. {DAMAGE_ADVICE}") from None
    if origin.file is None:
        return origin
    moved = relocated_contexts([Context(origin.file.path)], name, state.relocations)[0].cwd
    return structs.replace(origin, file=structs.replace(origin.file, path=moved))


def edited_file(view: WorkflowView) -> str | None:
    """The path of the workflow's file, if it has changed since `submit` or the last `update`."""
    origin = _recorded_origin(view)
    file = None if origin is None else origin.file
    if file is None or not os.path.isfile(file.path):
        return None
    try:
        return file.path if SourceFile.of(file.path, read_text(file.path, [])) != file else None
    except InputError:
        return None


def origin_of_1_0(state: State, definitions: Definitions) -> Origin:
    """1.0 recorded neither the file nor the flags. A need that all its jobs share is taken for a flag's."""
    jobs = ((0, sum(state.batches[0].counts)),)
    needs: set[Needs] = set()
    for source in definitions.catalog.sources():
        if source.first >= jobs[0][1]:
            break
        if source.swept:
            needs.update(definitions.catalog.swept_source(source)[0].source.needs)
            continue
        for ref, _, _ in definitions.pieces(((source.first, source.first + source.count),)):
            needs.update(definitions.metadata(ref).needs)
    defaults = {}
    for field, _ in JOB_FIELDS.values():
        values = {getattr(each, field) for each in needs}
        if len(values) == 1 and getattr(Needs(), field) not in values:
            defaults[field] = values.pop()
    return Origin(jobs, None, job_defaults=defaults)
