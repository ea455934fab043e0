"""Starts a JADE config on the engine, and changes it afterwards."""

import contextlib
import os
import shutil
import time
from collections.abc import Mapping, Sequence

from msgspec import structs

from walkaway.api.client import WorkflowClient
from walkaway.api.moved_folder import refuse_if_moved
from walkaway.api.plan_text import batch_scripts, describe
from walkaway.api.submission import Submission, launch, prepare
from walkaway.api.waiting import follow_to_end, stop_local_run
from walkaway.cli.output import say
from walkaway.common.control_chars import escape_control_chars
from walkaway.common.errors import InputError
from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.job_output import make_log_folder
from walkaway.eventstore.log.store import open_store
from walkaway.jade.files import CONFIG_FILE, GROUPS_FILE, OWN_FOLDER, holds_workflow, put, remove
from walkaway.jade.results import ResultsSummary
from walkaway.reports.summary import progress_line
from walkaway.reports.workflow_view import WorkflowView, read
from walkaway.schedulers.registry import scheduler_for
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.jade.config import config_to_spec, uses_slurm
from walkaway.workflow.jade.document import JadeConfig
from walkaway.workflow.jade.files import format_json, write_text
from walkaway.workflow.model.settings import Exports
from walkaway.workflow.spec.options import Options

STOP_TIMEOUT_S = 120.0


def check_run(
    config: JadeConfig, output: str, *, env: Mapping[str, str] = {}, then: Sequence[str] = ()
) -> Submission:
    """Writes nothing, and ignores what `output` holds now. `then` are more flags for the last export."""
    spec = config_to_spec(config, output=output, config_path=os.path.join(output, CONFIG_FILE))
    spec.env = {"JADE_RUNTIME_OUTPUT": output, **env}
    wants_reports = any(group.submitter_params.generate_reports for group in config.submission_groups)
    export = ("jade", "export", "--step")
    spec.exports = Exports(
        progress=(*export, "progress"),
        # Only teardown needs the results ahead of the reports, and each export costs a process.
        results=(*export, "results") if spec.hooks.teardown else (),
        report=(*export, "reports" if wants_reports else "results", *then),
    )
    root = open_store(output).layout.root
    vacant = f"{root}/{os.urandom(6).hex()}" if os.path.isdir(root) else root
    submission = prepare(spec, Options(), vacant, local=not uses_slurm(config))
    for warning in submission.warnings:
        say(f"Warning: {warning}")
    return structs.replace(submission, output=root)


def is_dry(config: JadeConfig) -> bool:
    return any(group.submitter_params.dry_run for group in config.submission_groups)


def print_plan(submission: Submission) -> None:
    print(escape_control_chars(describe(submission)) + "\n" + batch_scripts(submission), end="")
    say("This was a dry run: nothing was written or submitted.")


def start_run(config: JadeConfig, submission: Submission) -> None:
    """The config's copies come first, because the setup hook and the jobs may read them."""
    root = submission.output
    text = format_json(config.to_data())
    folders = (f"{root}/job-outputs", f"{root}/job-stdio", f"{root}/{OWN_FOLDER}")
    files = {
        f"{root}/{OWN_FOLDER}/{CONFIG_FILE}": text,
        f"{root}/{CONFIG_FILE}": text,
        f"{root}/{GROUPS_FILE}": format_json([group.to_data() for group in config.submission_groups]),
    }
    say(describe(submission))
    try:
        for folder in folders:
            make_log_folder(folder)
        for path, content in files.items():
            write_text(path, content)
        put(
            f"{root}/processed_results.csv",
            "name,return_code,status,exec_time_s,completion_time,hpc_job_id\n",
        )
        launch(submission, say)
    except BaseException as error:
        if not holds_workflow(root):
            for path in (*files, f"{root}/processed_results.csv"):
                remove(path)
            for folder in (*folders, root):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        elif isinstance(error, KeyboardInterrupt) and submission.settings.backend == "local":
            stop_local_run(root, say)
        raise


def check_output_is_free(output: str, force: bool, inputs: Sequence[str]) -> None:
    if not output:
        raise InputError("The output folder's name is empty. Give one with -o.")
    if not os.path.lexists(os.path.abspath(output)):
        return
    if not force:
        raise InputError(f"{output} exists. Name another folder with -o, or replace it with --force.")
    root = os.path.realpath(os.path.abspath(output))
    for path in (os.getcwd(), os.path.expanduser("~"), *inputs):
        if os.path.commonpath([root, os.path.realpath(path)]) == root:
            raise InputError(f"--force would delete {path} along with {output}. Name another folder with -o.")


def clear_output(output: str) -> None:
    """Stops what still runs there first, since it would go on writing to the new run's folder."""
    output = os.path.abspath(output)
    if not os.path.isdir(output):
        return
    stages = [entry.path for entry in os.scandir(output) if entry.name.startswith("output-stage")]
    for folder in filter(holds_workflow, [output, *stages]):
        _stop(folder)
    for entry in list(os.scandir(output)):  # The folder itself may be a link, or have striping set.
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry.path)
        else:
            os.unlink(entry.path)


def _stop(output: str) -> None:
    store = open_store(output)
    state = History(store).state
    scheduler = scheduler_for(store.layout, state.workflow, state.settings)
    deadline_s = time.monotonic() + STOP_TIMEOUT_S
    while live := [row.scheduler_id for row in scheduler.queue() or () if row.phase != "ended"]:
        if time.monotonic() > deadline_s:
            raise InputError(f"The run in {output} is still stopping ({' '.join(live)}). Try again later.")
        if not state.finished:
            say(f"Stopping the run in {output}: {' '.join(live)}")
            scheduler.cancel(live)
        time.sleep(0.2 if state.local else 3)


def read_run(output: str) -> WorkflowView:
    if not holds_workflow(output):
        raise InputError(
            f"{output} holds no walkaway run. Name the output folder of `walkaway jade submit-jobs`; "
            "a run that JADE itself began can only be read, with show-results, show-events and stats."
        )
    return read(output)


def state_of(output: str) -> State:
    return read_run(output).state


def wait_for_end(output: str, timeout_s: float | None = None) -> State:
    """Raises unless the run becomes complete."""
    status, state = follow_to_end(output, timeout_s)
    if not state.finished:
        detail = f" {state.paused.detail}" if state.paused and state.paused.detail else ""
        advice = "" if status == "running" else " `walkaway jade try-submit-jobs` carries on."
        raise InputError(f"The run in {output} is {status}, with {progress_line(state)}.{detail}{advice}")
    return state


def stay_with_local_run(output: str) -> int:
    """Returns JADE's exit code. Ctrl-C stops the jobs, as it does in JADE."""
    try:
        state = wait_for_end(output)
    except KeyboardInterrupt:
        stop_local_run(output, say)
        raise InputError(f"Interrupted. `walkaway jade try-submit-jobs` on {output} carries on.") from None
    say(f"Complete, with {progress_line(state)}.")
    return exit_code_of(output, state)


def exit_code_of(output: str, state: State) -> int:
    """Of a complete run. Failed jobs leave it at 0, and jobs without a result make it 1."""
    if (export := state.hooks_done.get("report")) and export.exit_code:
        raise InputError(f"The jobs have ended, but what follows them failed:\n{export.stderr_tail.strip()}")
    if not state.count(FAILED, CANCELED, DROPPED):
        return 0
    if missing := ResultsSummary(output).missing_jobs:
        say(f"{len(missing):,} jobs have no result. `walkaway jade resubmit-jobs` runs them.")
    return int(bool(missing))


class JadeClient(WorkflowClient):
    def __init__(self, output: str) -> None:
        super().__init__(open_store(output), say)

    def regroup(self, config: JadeConfig) -> None:
        """Takes over the config's groups. Hooks and monitoring stay as they were submitted."""
        state = self.read().state
        refuse_if_moved(self.store, state)
        old = state.settings
        if uses_slurm(config) == state.local:
            raise InputError("A run cannot move between Slurm and this machine. Restore its hpc_type.")
        if is_dry(config):
            raise InputError(
                f"{config.origin} sets dry_run, which a resubmission cannot obey. Set it to false."
            )
        new = compile_settings(config_to_spec(config), Options(), cwd=old.cwd, backend=old.backend)
        changes = {name: structs.asdict(self.survey(state, name, g)) for name, g in new.groups.items()}
        self.send(ev.SetRequested(*self.stamp(state), changes))

    def run_again(self, jobs: Ranges) -> None:
        state = self.read().state
        refuse_if_moved(self.store, state)
        self.send(ev.ResubmitRequested(*self.stamp(state), jobs))
