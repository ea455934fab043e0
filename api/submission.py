"""From a workflow as written to one that is running: check everything, write the store, see it started."""

import contextlib
import os
import shlex
import shutil
import stat
from collections.abc import Callable
from typing import Literal

from msgspec import Struct, structs

from walkaway.admin.checks import cheap_checks
from walkaway.admin.storage import log_file_warnings
from walkaway.api.forecast import budget_warnings
from walkaway.api.own_allocation import OwnAllocation, find_own_allocation, groups_within, start_runners
from walkaway.api.preflight import check_budget, survey_group
from walkaway.api.recent import remember
from walkaway.api.sender import RequestSender, write_batch
from walkaway.api.user_config import Default, apply_config, cluster_from_variables
from walkaway.api.working_folder import with_logical_folder, working_folder
from walkaway.common.atomic_file import replace_file
from walkaway.common.errors import InputError, WalkawayError
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.layout import CONTROL, Layout
from walkaway.eventstore.log.job_output import make_log_folder
from walkaway.eventstore.log.store import Store, open_store
from walkaway.eventstore.log.stream import Stream
from walkaway.submitter.from_command import create
from walkaway.submitter.planning.index.reach import REACH_FILE
from walkaway.workflow.compile.batch import CompiledBatch, compile_batch
from walkaway.workflow.compile.fit import check_fit, check_pools
from walkaway.workflow.compile.settings import compile_settings, wants_slurm
from walkaway.workflow.model.settings import Settings
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec
from walkaway.workflow.update.origin import Origin, origin_of, with_first_batch

REPORT_EXPORT = ("report", "--final")
_OUR_NAMES = ("events", "jobs", "logs", "values", "slurm", "scripts", "environment")
_REFUSED = ("setup_failed", "refused", "never_starts")


class Submission(Struct, frozen=True):
    """A checked workflow. Nothing has been written yet."""

    output: str
    workflow: str
    settings: Settings
    draft: CompiledBatch
    origin: Origin
    warnings: list[str]
    defaults: list[Default] = []  # What the user's config has added.
    allocation: OwnAllocation | None = None  # The user's, if the workflow is to run in it.
    scripts: dict[str, bytes] = {}


def prepare(spec: WorkflowSpec, options: Options, output: str, *, local: bool | None) -> Submission:
    """With `local` None, the options and this machine decide."""
    store = open_store(output)
    refuse_if_in_use(store)
    options, defaults = apply_config(spec, options, local=bool(local))
    backend = _choose_backend(spec, options, local)
    if backend == "slurm" and not (options.cluster or spec.cluster) and (found := cluster_from_variables()):
        options, defaults = structs.replace(options, cluster=str(found.value)), [*defaults, found]
    warnings: list[str] = []
    allocation = _allocation_to_use(warnings) if backend == "local" and local is None else None
    if allocation is not None:
        backend = "slurm"
    settings = compile_settings(with_logical_folder(spec), options, cwd=working_folder(), backend=backend)
    workflow = store.clock.token()[:8]
    draft = compile_batch(spec, options, batch=store.clock.token()[:12], groups=settings.groups, earlier=None)
    warnings, groups = warnings + draft.warnings, dict(settings.groups)
    used = {needs.group for needs in draft.needs}
    if allocation is None:
        for name, group in settings.groups.items():
            groups[name], notes = survey_group(
                store.layout, workflow, settings, name, group, check=name in used, needs=draft.needs
            )
            warnings += notes
    else:
        groups = groups_within(allocation, groups, draft.needs)
        settings = structs.replace(settings, limits=structs.replace(settings.limits, orders_nodes=False))
    exports = (
        settings.exports
        if settings.exports.report
        else structs.replace(settings.exports, report=REPORT_EXPORT)
    )
    settings = structs.replace(settings, groups=groups, exports=exports, output=store.layout.root)
    warnings += check_fit(draft.needs, groups, local=backend == "local")
    check_pools(draft.needs, settings.limits.pools)
    warnings += log_file_warnings(store.layout.root, sum(draft.counts), pack_output=settings.pack_output)
    if allocation is None:
        warnings += check_budget(settings, used) + budget_warnings(settings, draft.total_by_needs)
    origin = origin_of(spec, options, settings, draft)
    return Submission(
        store.layout.root, workflow, settings, draft, origin, warnings, defaults, allocation, spec.scripts
    )


def was_created(submission: Submission) -> bool:
    """Whether an interrupted `launch` got as far as making the workflow."""
    control = Stream(open_store(submission.output), CONTROL)
    return bool(control.find_head()) and submission.workflow.encode() in control.read(1).data


def launch(submission: Submission, say: Callable[[str], None]) -> State:
    """Returns once the work is safe to walk away from. If it is refused, nothing is left behind."""
    store, draft = open_store(submission.output), submission.draft
    layout = store.layout
    for warning in cheap_checks(layout.root):
        say(f"Warning: {warning}")
    made = _make_folders(layout)
    sender = RequestSender(store, say)
    request = ev.AddRequested(store.clock.token(), {}, draft.batch, draft.counts, 0)
    written = [f"{layout.jobs}/{draft.batch}"]
    written += {f"{layout.scripts}/{path.partition('/')[0]}" for path in submission.scripts}
    try:
        checksum = write_batch(store, draft)
        store.put_job_file(*submission.origin.as_job_file(draft.batch))
        _write_scripts(layout, submission.scripts)
    except BaseException:
        _remove(written, made)
        raise
    features = list(draft.features)
    if submission.settings.backend == "slurm":
        features.append("allocation_names")
    settings = with_first_batch(submission.settings, draft, submission.origin, checksum, submission.scripts)
    if not create(store, sender.host, ev.Created(submission.workflow, settings), request, features):
        _remove(written, [])
        refuse_if_in_use(store)
    sender.keep_environment(submission.settings, replace=True)
    remember(layout.root)
    state = sender.wait_until_applied(request.id)
    if (
        state.paused is not None
        and state.paused.cause in _REFUSED
        and not state.runners
        and not state.released_runners
    ):
        written.append(f"{layout.jobs}/{REACH_FILE}")
        _remove([layout.events, *written, layout.environment, *_ours(layout, made)], made)
        raise InputError(f"Nothing was submitted: {state.paused.detail}")
    if submission.allocation is not None and not state.paused:
        return start_runners(submission.allocation, layout, state, say)
    return state


def _allocation_to_use(warnings: list[str]) -> OwnAllocation | None:
    try:
        return find_own_allocation()
    except WalkawayError as error:
        warnings.append(f"The jobs run on this machine alone. {error}")
        return None


def _write_scripts(layout: Layout, scripts: dict[str, bytes]) -> None:
    """Only their owner can read them, because they may hold exported values."""
    for path, content in scripts.items():
        make_log_folder(os.path.dirname(f"{layout.scripts}/{path}"))
        replace_file(f"{layout.scripts}/{path}", content, 0o700)


def _choose_backend(spec: WorkflowSpec, options: Options, local: bool | None) -> Literal["local", "slurm"]:
    has_slurm = shutil.which("sbatch") is not None
    if local:
        return "local"
    if local is False or wants_slurm(spec, options):
        if not has_slurm:
            raise InputError("sbatch is not on the PATH. Load Slurm, or pass --local to run on this machine.")
        return "slurm"
    if has_slurm and "SLURM_JOB_ID" not in os.environ:
        if os.environ.get("SBATCH_ACCOUNT"):
            return "slurm"
        raise InputError(
            "This looks like a login node. Give an allocation option, such as -A proj -t 4:00:00, "
            "or pass --local to run the jobs here."
        )
    return "local"


def refuse_if_in_use(store: Store, flag: str = "-o") -> None:
    """`flag` is the option that names the output folder."""
    root = store.layout.root
    if os.path.isfile(root):
        raise InputError(
            f"{root} is not a folder. Choose another with {flag}. If it is an archive, "
            f"`tar -xf {shlex.quote(root)}` unpacks it."
        )
    if os.path.lexists(root) and not os.path.isdir(root):
        raise InputError(f"{root} is not a folder. Choose another with {flag}.")
    if Stream(store, CONTROL).find_head():
        raise InputError(
            f"{root} holds a workflow already. Choose another folder with {flag}, or use `walkaway add`, "
            "`resubmit` or `resume` on this one. If you have edited its file, use `walkaway update`."
        )


def _make_folders(layout: Layout) -> list[str]:
    """Returns the paths that did not exist, parents first."""
    missing = [f"{layout.root}/{name}" for name in _OUR_NAMES if not os.path.lexists(f"{layout.root}/{name}")]
    folder = layout.root
    while not os.path.exists(folder):
        missing.insert(0, folder)
        folder = os.path.dirname(folder)
    for folder in (layout.root, layout.events, layout.jobs, layout.runners):
        make_log_folder(folder)
        found = os.stat(folder)
        if found.st_uid != os.geteuid() and folder not in missing:
            raise InputError(
                f"{folder} belongs to another user, who could then run commands as you. Choose another."
            )
        if found.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not found.st_mode & stat.S_ISVTX:
            os.chmod(folder, stat.S_IMODE(found.st_mode) & ~(stat.S_IWGRP | stat.S_IWOTH))
    return missing


def _ours(layout: Layout, made: list[str]) -> list[str]:
    return [path for path in (layout.logs, layout.values, layout.slurm) if path in made]


def _remove(trees: list[str], made: list[str]) -> None:
    """The folders in `made` are removed only if they are empty, since setup may have written there."""
    for path in trees:
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(path)
    for path in reversed(made):
        with contextlib.suppress(OSError):
            os.rmdir(f"{path}/runners")
        with contextlib.suppress(OSError):
            os.rmdir(path)
