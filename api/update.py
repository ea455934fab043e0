"""Works out an update: how a workflow differs from its edited file, and what must run because of that."""

from functools import partial

from msgspec import Struct, structs

from walkaway.admin.storage import log_file_warnings
from walkaway.api.node_change import node_change, refuse_to_abandon_allocation
from walkaway.api.preflight import check_budget, survey_group
from walkaway.api.update_checks import (
    check_added_jobs,
    check_leftover_outputs,
    refuse_array_script,
    refuse_other_file,
)
from walkaway.common.gc_pause import collector_paused
from walkaway.common.ranges import (
    Ranges,
    count_ids,
    intersect_ranges,
    merge_ranges,
    subtract_ranges,
    to_ranges,
)
from walkaway.eventstore.fold.control import apply
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import (
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    HELD,
    READY,
    SUCCEEDED,
    UNMATERIALIZED,
    State,
)
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.relocation import new_batch_name, relocated_contexts
from walkaway.eventstore.format.versions import features_of
from walkaway.reports.origin import read_origin
from walkaway.reports.staleness import stale_jobs
from walkaway.reports.workflow_view import WorkflowView
from walkaway.submitter.from_command import runner_positions
from walkaway.submitter.planning.index.dependents import DependentFinder
from walkaway.submitter.planning.jobs.rerun import repeatable
from walkaway.submitter.planning.jobs.update import redefine_jobs, removed_jobs
from walkaway.workflow.compile.batch import CompiledBatch, compile_batch
from walkaway.workflow.compile.fit import check_fit, check_pools
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.model.settings import Group, NodeSettings, Settings
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec
from walkaway.workflow.update.batch import UpdateBatch
from walkaway.workflow.update.differences import CAUSES, RESOURCES
from walkaway.workflow.update.origin import Origin, checksum_of, paths_of, read_draft, stamp_inputs
from walkaway.workflow.update.reader import JobReader
from walkaway.workflow.update.settings import changed_fields, fixed_settings_edited, merge_settings

_ENDED_OR_HELD = (SUCCEEDED, FAILED, CANCELED, DROPPED, *HELD)


class Update(Struct):
    """Nothing has been written yet."""

    request: ev.UpdateRequested
    files: dict[str, bytes]
    features: tuple[str, ...]
    jobs: dict[str, Ranges]  # What happens to which jobs, by the words that say it. No job is in two.
    left: dict[str, Ranges]  # Jobs that it does not run, though the user may expect that.
    settings: list[str]  # The names of the settings that change.
    stale_files: dict[int, str]
    origin_changed: bool
    warnings: list[str]
    definitions: Definitions  # As they will be.

    @property
    def has_effect(self) -> bool:
        request = self.request
        return bool(self.jobs or self.settings or request.sweeps or request.chunks or request.nodes)


@collector_paused()
def plan_update(view: WorkflowView, spec: WorkflowSpec, *, refresh_env: bool = False) -> Update:
    """It folds the update into the view's state, so the view is of no use afterwards."""
    state, now = view.state, view.state.settings
    origin, batch = read_origin(view), new_batch_name(view.store.clock.token(), state.relocations)
    refuse_array_script(origin)

    # 1. Compile the file by itself, as `submit` would.
    written = compile_settings(spec, Options(), cwd=now.cwd, backend=now.backend)
    settings = merge_settings(now, origin.written, written, inherit=spec.inherit_groups)
    options = Options.of_job_defaults(origin.job_defaults)
    draft = compile_batch(spec, options, batch=batch, groups=settings.groups, earlier=None, home=now.cwd)
    settings, warnings = _checked(view, settings, draft)
    if fixed := fixed_settings_edited(origin.written, written):
        warnings.append(
            f"{spec.origin}: a workflow keeps its {', '.join(fixed)}, so that edit has no effect."
        )

    # 2. Compare it with the workflow.
    draft_files = dict(draft.files())
    old = JobReader(
        view.definitions.catalog, now.cwd, partial(relocated_contexts, relocations=state.relocations)
    )
    new = read_draft(draft, draft_files, now.cwd)
    changes = UpdateBatch(batch, old, new, origin.jobs, removed_jobs(state))
    refuse_other_file(state, spec, written.name, origin, changes)
    warnings += check_added_jobs(state, old, origin, changes)
    doubtful, leftovers = check_leftover_outputs(state, old, new, origin, changes)
    inputs = stamp_inputs(new, now.cwd) if "files" in draft.features else {}
    order = () if changes.order == changes.jobs else changes.order
    next_origin = Origin(changes.jobs, written, spec.file, origin.job_defaults, inputs, order, doubtful)
    origin_changed = next_origin != structs.replace(origin, compiled=None)
    next_origin = structs.replace(next_origin, compiled=checksum_of(draft_files.values()))

    # 3. Choose the jobs to run again.
    kept = intersect_ranges(changes.jobs, old.all_jobs)
    causes = {f"changed: {cause}": changes.differences.of(cause) for cause in CAUSES}
    if dict(settings.env) != dict(now.env) and not origin.lacks_settings:
        causes["changed: environment"] = kept
    unchanged = subtract_ranges(kept, _all_of(causes))
    stale = stale_jobs(view, unchanged)
    outdated = _started_on_old_inputs(state, old, unchanged, origin, next_origin)
    failed = state.select(FAILED, within=unchanged)
    canceled = merge_ranges((*state.select(CANCELED, DROPPED, within=kept), *_being_canceled(state, kept)))
    rerun = {
        "restored": changes.restored,
        **causes,
        "stale: input": to_ranges([*outdated, *(job for job in stale if stale[job].cause == "input")]),
        "stale: output": to_ranges(job for job in stale if stale[job].cause == "output"),
        "failed": repeatable(state, view.definitions, failed),
        "canceled": canceled if state.canceled else (),
    }
    behind_removed = state.select(SUCCEEDED, within=dependents_of(view, view.definitions, changes.removed))

    # 4. Make the request.
    files = _files_beside_jobs(draft_files, new) | changes.files | dict([next_origin.as_job_file(batch)])
    request = _request(view, changes, settings, _all_of(rerun))
    if refresh_env or NodeSettings.of(settings) != NodeSettings.of(now):
        refuse_to_abandon_allocation(state)
        nodes, node_file = node_change(batch, settings, environment=refresh_env)
        request, files = structs.replace(request, nodes=nodes), files | node_file

    # 5. Try it on our own state, to learn what else will run, and which sweeps to expand.
    definitions = Definitions(state, lambda name: files.get(name) or view.store.read_job_file(name))
    to_run = redefine_jobs(state, definitions, request, partial(apply, state))
    expanded = {name: data for name, data in definitions.expanded.items() if name in state.chunks}
    downstream = state.select(*_ENDED_OR_HELD, within=dependents_of(view, definitions, to_run))
    running = merge_ranges((*to_run, *repeatable(state, definitions, downstream)))
    others = {
        "new": subtract_ranges(changes.jobs, kept),
        "dependents": running,
        "with other resources": request.resized,
        "removed": changes.removed,
    }
    unfinished = merge_ranges(
        (*state.select(UNMATERIALIZED, BLOCKED, READY, *HELD), *others["new"], *running)
    )
    warnings += log_file_warnings(view.layout.root, count_ids(unfinished), pack_output=now.pack_output)
    left = {"failed": failed, "canceled": canceled, "once": downstream, "behind removed": behind_removed}
    return Update(
        request=structs.replace(request, expanded=tuple(state.chunks[name] for name in expanded)),
        files=expanded | files,
        features=("updates", "shared_gates", *draft.features, *features_of(settings.limits)),
        jobs=_each_once(rerun | others),
        left=_each_once(left, without=running),
        settings=_changed_settings(now, settings),
        stale_files={job: each.path for job, each in stale.items()},
        origin_changed=origin_changed,
        warnings=draft.warnings + warnings + leftovers,
        definitions=definitions,
    )


def _request(
    view: WorkflowView, changes: UpdateBatch, settings: Settings, rerun: Ranges
) -> ev.UpdateRequested:
    state, now = view.state, view.state.settings
    return ev.UpdateRequested(
        view.store.clock.token(),
        runner_positions(state),
        changes.batch,
        changes.counts,
        len(state.batches),
        changes.jobs,
        sweeps=tuple(changes.sweeps),
        chunks=tuple(changes.chunks),
        resized=changes.differences.of(RESOURCES),
        rerun=rerun,
        removed=changes.removed,
        groups=_group_changes(now, settings),
        limits=changed_fields(now.limits, settings.limits),
        hooks=changed_fields(now.hooks, settings.hooks),
    )


def dependents_of(view: WorkflowView, definitions: Definitions, jobs: Ranges) -> Ranges:
    return subtract_ranges(
        DependentFinder(view.state, definitions, view.store.read_job_file).find(jobs), jobs
    )


def _checked(view: WorkflowView, settings: Settings, draft: CompiledBatch) -> tuple[Settings, list[str]]:
    """Makes the checks that `submit` makes. The scheduler is asked only about groups that have changed."""
    state, groups, warnings = view.state, dict(settings.groups), list[str]()
    used = {needs.group for needs in draft.needs}
    for name, group in settings.groups.items():
        if group != state.settings.groups.get(name):
            groups[name], notes = survey_group(
                view.layout,
                state.workflow,
                settings,
                name,
                group,
                check=name in used,
                needs=draft.needs,
                submitted=True,
            )
            warnings += notes
    settings = structs.replace(settings, groups=groups)
    check_pools(draft.needs, settings.limits.pools)
    warnings += check_fit(draft.needs, groups, local=state.local)
    if groups != state.settings.groups or settings.limits != state.settings.limits:
        warnings += check_budget(settings, used)
    return settings, warnings


def _started_on_old_inputs(
    state: State, old: JobReader, jobs: Ranges, before: Origin, now: Origin
) -> list[int]:
    """The jobs that runners hold, and that have an input which has changed since the last update."""
    changed = {path for path, stamp in before.inputs.items() if now.inputs.get(path, stamp) != stamp}
    if not changed:
        return []
    return [
        job
        for start, piece in old.pieces(state.select(*HELD, within=jobs))
        for job, context in enumerate(piece.contexts, start)
        if not changed.isdisjoint(paths_of(context, context.inputs))
    ]


def _being_canceled(state: State, jobs: Ranges) -> Ranges:
    stopping = to_ranges(job for job, then in state.stopping.items() if then in ("cancel", "discard"))
    return intersect_ranges(stopping, jobs)


def _files_beside_jobs(files: dict[str, bytes], jobs: JobReader) -> dict[str, bytes]:
    """Those that the jobs refer to, such as the arguments of Python calls."""
    contexts = (each for _, piece in jobs.pieces(jobs.listed_jobs) for each in piece.contexts)
    return {name: files[name] for name in {context.calls for context in contexts} if name}


def _group_changes(now: Settings, settings: Settings) -> dict[str, dict[str, object]]:
    return {
        name: changed_fields(now.groups.get(name, Group()), group)
        for name, group in settings.groups.items()
        if group != now.groups.get(name)
    }


def _changed_settings(now: Settings, settings: Settings) -> list[str]:
    names = []
    for group, changes in _group_changes(now, settings).items():
        if group in now.groups:
            names += [
                f"groups.{group}.{key}" for key in changes if key not in ("largest_node", "expected_wait_s")
            ]
        else:
            names.append(f"groups.{group}")
    names += changed_fields(now.limits, settings.limits)
    names += changed_fields(now.hooks, settings.hooks) | changed_fields(
        NodeSettings.of(now), NodeSettings.of(settings)
    )
    return [name.removesuffix("_s").removesuffix("_bytes") for name in names]


def _all_of(reasons: dict[str, Ranges]) -> Ranges:
    return merge_ranges(span for jobs in reasons.values() for span in jobs)


def _each_once(reasons: dict[str, Ranges], without: Ranges = ()) -> dict[str, Ranges]:
    """Each job under the first reason that has it, and no reason without a job."""
    found: dict[str, Ranges] = {}
    seen = without
    for reason, jobs in reasons.items():
        if own := subtract_ranges(jobs, seen):
            found[reason], seen = own, merge_ranges((*seen, *own))
    return found
