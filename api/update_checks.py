"""Refuses the updates that would lose work, or give a wrong result without a word."""

import os

from walkaway.common.errors import InputError
from walkaway.common.ranges import ids_in, intersect_ranges, merge_ranges, subtract_ranges
from walkaway.eventstore.fold.state import BLOCKED, CANCELED, HELD, READY, SUCCEEDED, UNMATERIALIZED, State
from walkaway.workflow.spec.spec import WorkflowSpec
from walkaway.workflow.update.batch import UpdateBatch
from walkaway.workflow.update.origin import Origin, paths_of
from walkaway.workflow.update.reader import JobReader


def refuse_array_script(origin: Origin) -> None:
    if origin.is_array_script:
        raise InputError(
            "This workflow runs the copy of a script that `walkaway sbatch` made, and cannot be updated. "
            "Submit the corrected script into a new folder, with --array for the tasks that are left."
        )


def refuse_other_file(
    state: State, spec: WorkflowSpec, name: str, origin: Origin, changes: UpdateBatch
) -> None:
    """`name` is the one that the file would give a new workflow."""
    if spec.file is None or name == state.settings.name or changes.removed != origin.jobs or changes.restored:
        return
    if origin.file is None or origin.file.path != spec.file.path:
        raise InputError(
            f"{spec.origin} has none of the workflow's jobs, so this update would remove them all. "
            f"To add its jobs, use `walkaway add {spec.origin}`. "
            "To start afresh, submit it into a new folder."
        )


def check_added_jobs(state: State, old: JobReader, origin: Origin, changes: UpdateBatch) -> list[str]:
    """Nothing waits for a removed job, so an added job could run without what it needs. Returns warnings."""
    never_done = subtract_ranges(changes.removed, state.select(SUCCEEDED, within=changes.removed))
    if not never_done:
        return []
    added = subtract_ranges(old.all_jobs, merge_ranges((*origin.jobs, *changes.jobs)))

    def first_in_need(*codes: int) -> tuple[str, str] | None:
        for start, piece in old.pieces(state.select(*codes, within=added)):
            for job, gates in enumerate(piece.gates, start):
                for gate in gates:
                    if not gate.any_outcome and (needed := intersect_ranges(gate.earlier, never_done)):
                        return old.catalog.name_of(job), old.catalog.name_of(needed[0][0])
        return None

    if found := first_in_need(UNMATERIALIZED, BLOCKED, READY, *HELD):
        raise InputError(
            f"Job {found[0]}, which was added with `walkaway add`, waits for job {found[1]}, "
            f"which is no longer in the file. Put {found[1]} back, or cancel {found[0]} first."
        )
    if found := first_in_need(CANCELED):
        return [
            f"Job {found[0]}, which was added with `walkaway add`, needs job {found[1]}, "
            f"which is now removed. Job {found[0]} stays canceled, "
            f"and `walkaway resubmit` would run it without {found[1]}."
        ]
    return []


def check_leftover_outputs(
    state: State, old: JobReader, new: JobReader, origin: Origin, changes: UpdateBatch
) -> tuple[tuple[str, ...], list[str]]:
    """A removed job's outputs stay, and a glob finds them. Returns the doubtful ones, and warnings."""
    if "files" not in state.features or not (changes.removed or origin.doubtful_outputs):
        return (), []

    def absolute(paths: list[str] | tuple[str, ...]) -> set[str]:
        return {os.path.normpath(os.path.join(state.settings.cwd, path)) for path in paths}

    held = set(ids_in(state.select(*HELD, within=changes.removed)))
    leftovers, doubtful = set[str](), set(filter(os.path.lexists, absolute(origin.doubtful_outputs)))
    for start, piece in old.pieces(intersect_ranges(changes.removed, old.listed_jobs)):
        for job, context in enumerate(piece.contexts, start):
            outputs = absolute(paths_of(context, context.outputs))
            if state.job_states[job] == SUCCEEDED:
                leftovers |= outputs
            elif state.starts(job) or job in held:
                doubtful |= outputs
    inputs, made = set[str](), set[str]()
    for _, piece in new.pieces(new.listed_jobs):
        for context in piece.contexts:
            inputs |= absolute(paths_of(context, context.inputs))
            made |= absolute(paths_of(context, context.outputs))
    if unsafe := sorted((doubtful - made) & inputs):
        raise InputError(
            f"{unsafe[0]} may be half written, because the job that makes it did not succeed and is gone "
            f"from the file. It would still be an input{_with_others(unsafe)}. "
            "Move it away, and update again."
        )
    warnings = []
    if stale := sorted((leftovers - made) & inputs):
        warnings.append(
            f"{stale[0]} is still an input{_with_others(stale)}, though the job that made it is removed. "
            "If it should no longer be used, delete it and update again."
        )
    return tuple(sorted(os.path.relpath(path, state.settings.cwd) for path in doubtful - made)), warnings


def _with_others(paths: list[str]) -> str:
    return f" (with {len(paths) - 1:,} more like it)" if len(paths) > 1 else ""
