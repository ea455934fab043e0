"""`doctor --job`: a tiny real job, submitted as an allocation would be, that tests a compute node."""

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from walkaway.admin.checks import CheckResult, nearest_existing
from walkaway.admin.job_steps import step_result
from walkaway.common.units import format_duration
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order, QueueRow, Refusal
from walkaway.schedulers.never_starts import Sightings, believed, updated_sightings
from walkaway.schedulers.slurm.commands import CommandResult
from walkaway.schedulers.slurm.options import user_options
from walkaway.schedulers.slurm.paths import with_absolute_paths
from walkaway.schedulers.slurm.refusals import classify
from walkaway.schedulers.slurm.saved_environment import CLIENT_VARIABLES, save_environment
from walkaway.schedulers.slurm.scheduler import SlurmScheduler
from walkaway.schedulers.slurm.script import sbatch_arguments
from walkaway.workflow.model.settings import Group

WALLTIME_S = 120.0
LONGEST_POLL_S = 30.0

_FOLDER_TEST = """
import sys
from walkaway.admin.checks import check_folder
failures = [result.detail for result in check_folder(sys.argv[1]) if result.status == "failed"]
sys.exit("; ".join(failures) or 0)
"""
_FORGET_THIS_JOB = (
    f'for name in "${{!SLURM_@}}"; do case $name in {"|".join(CLIENT_VARIABLES)}) ;; '
    '*) unset "$name";; esac; done'
)
_PYTHON = "interpreter on a node"
_FOLDER = "folder on a node"
_SHARED_FOLDER = "Choose a folder that compute nodes mount and can write to, with -o."


class _Probe(Order, frozen=True):
    """An order that runs the tests in place of a runner. Each leaves its output and its exit code."""

    def runner_command(self) -> list[str]:
        python = [sys.executable, "-P", "-c"]
        sbatch = ["sbatch", "--test-only", *sbatch_arguments(self, Layout(self.output)), "--wrap=true"]
        steps = {
            "interpreter": shlex.join([*python, "import duckdb, msgspec, psutil, walkaway"]),
            "folder": shlex.join([*python, _FOLDER_TEST, self.output]),
            "srun": shlex.join([sys.executable, "-P", "-m", "walkaway.admin.job_steps"]),
            "sbatch": f"{_FORGET_THIS_JOB}; {shlex.join(sbatch)}",
        }
        lines = [f"cd {shlex.quote(self.output)} && test -e environment || exit", "uname -n >host"]
        lines += [f"({command}) >{name}.log 2>&1; echo $? >{name}.code" for name, command in steps.items()]
        return ["/bin/bash", "-c", "\n".join(lines)]


def check_compute_node(
    folder: str, group: Group, cluster: str | None, timeout_s: float, tell: Callable[[str], None]
) -> list[CheckResult]:
    root = tempfile.mkdtemp(prefix=".walkaway-doctor-", dir=nearest_existing(folder))
    layout = Layout(root)
    order = _Probe(
        os.urandom(4).hex(),
        root,
        number=0,
        token="0",
        group_name="default",
        group=_smallest_request(group),
        cluster=cluster,
    )
    scheduler = SlurmScheduler(layout, order.workflow, cluster=cluster)
    last: QueueRow | None = None
    try:
        save_environment(layout, os.environ)
        submitted = scheduler.submit(order)
        if isinstance(submitted, Refusal):
            mend = "Change the request, or try again later."
            return [CheckResult("test job", "failed", submitted.message, mend)]
        slurm_id = submitted[0]
        tell(f"Waiting up to {format_duration(timeout_s)} for test job {slurm_id}.")
        last = _wait(scheduler, slurm_id, timeout_s)
        if last is None or last.phase != "ended":
            state = f"{last.state} {last.reason}".strip() if last else "not visible in squeue"
            mend = "Allow more time with --job-timeout, or try a quicker --partition."
            if last and last.never_starts:
                mend = "It would never start: change the request."
            return [CheckResult("test job", "failed", f"job {slurm_id} is still {state}", mend)]
        return _read_results(Path(root), last, scheduler.output_tail(0, slurm_id))
    finally:
        if last is None or last.phase != "ended":  # By name, since sbatch may have lost its answer.
            scheduler.cancel([row.scheduler_id for row in scheduler.queue() or () if row.phase != "ended"])
        shutil.rmtree(root, ignore_errors=True)


def _smallest_request(group: Group) -> Group:
    group = with_absolute_paths(group, os.getcwd(), os.environ)
    kept = tuple(shlex.quote(str(each)) for each in user_options(group) if each.name not in ("nodes", "time"))
    cpus = group.cpus_per_node or 1
    return replace(group, walltime_s=WALLTIME_S, nodes_per_allocation=1, cpus_per_node=cpus, sbatch=kept)


def _wait(scheduler: SlurmScheduler, slurm_id: str, timeout_s: float) -> QueueRow | None:
    started = time.monotonic()
    last = None
    sightings: Sightings = {}
    while (waited_s := time.monotonic() - started) < timeout_s:
        time.sleep(min(1 + waited_s / 4, LONGEST_POLL_S, timeout_s - waited_s))
        rows = scheduler.queue()
        if rows is None:
            continue
        purged = QueueRow(slurm_id, "0", "ended", "ended")
        last = next((row for row in rows if row.scheduler_id == slurm_id), purged)
        sightings = updated_sightings(sightings, rows, waited_s)
        last = believed(last, sightings, waited_s)
        if last.phase == "ended" or last.never_starts:
            break
    return last


def _read_results(root: Path, row: QueueRow, output_tail: str) -> list[CheckResult]:
    files = {}
    for path in root.iterdir():  # The listing also clears cached misses.
        if path.name == "host" or path.suffix in (".log", ".code"):
            with contextlib.suppress(OSError):
                files[path.name] = path.read_text(errors="replace").strip()
    ending = f"job {row.scheduler_id} ended as {row.state} {row.reason}".strip()
    if "host" not in files:
        detail = f"{ending} and wrote nothing in {root.parent}. {output_tail}".strip()
        return [CheckResult(_FOLDER, "failed", detail, _SHARED_FOLDER)]
    if not files.get("sbatch.code"):
        detail = f"{ending} before its tests did. {output_tail}".strip()
        return [
            CheckResult("test job", "failed", detail, "Try again, with more --node-memory if it ran out.")
        ]

    host = files["host"]
    interpreter, folder, sbatch = (
        CommandResult(int(files[f"{name}.code"]), "", files[f"{name}.log"])
        for name in ("interpreter", "folder", "sbatch")
    )
    if not interpreter.ok:
        mend = "Install walkaway, and the Python under it, on a filesystem that compute nodes mount."
        python = CheckResult(_PYTHON, "failed", f"{host}: {interpreter.words.splitlines()[-1]}", mend)
        links = CheckResult(
            _FOLDER, "skipped", f"{host} can write there; testing links needs the interpreter"
        )
    else:
        python = CheckResult(_PYTHON, "ok", f"{sys.executable} imports walkaway on {host}")
        if folder.ok:
            links = CheckResult(_FOLDER, "ok", f"{host} writes and links there")
        else:
            links = CheckResult(_FOLDER, "failed", f"{host}: {folder.words}", _SHARED_FOLDER)
    steps = [step_result(host, files["srun.code"], files["srun.log"])] if interpreter.ok else []
    return [python, links, *steps, _sbatch_result(host, sbatch)]


def _sbatch_result(host: str, answer: CommandResult) -> CheckResult:
    if answer.ok:
        return CheckResult("sbatch on a node", "ok", f"{host} may submit")
    if classify(answer, array=False).kind == "limit":
        mend = "Ask for a submit limit of at least two, so that a standby can wait in the queue."
        return CheckResult("sbatch on a node", "warning", f"{host}: {answer.words}", mend)
    mend = "Submit with --chain N, which never calls sbatch from a compute node."
    return CheckResult("sbatch on a node", "failed", f"{host}: {answer.words}", mend)
