"""The scheduler interface, on Slurm's command-line tools."""

import contextlib
import os
import re
from collections.abc import Collection

from walkaway.common.errors import InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.job_output import file_tail
from walkaway.schedulers.base import Order, QueueRow, Refusal
from walkaway.schedulers.environment_file import load_environment
from walkaway.schedulers.slurm import squeue
from walkaway.schedulers.slurm.capabilities import CAPABILITIES
from walkaway.schedulers.slurm.commands import TIMEOUT_S, CommandResult, call, query_environment
from walkaway.schedulers.slurm.refusals import classify
from walkaway.schedulers.slurm.script import batch_script, name_prefix, output_path, sbatch_arguments

TRIES = 3  # Of scancel and scontrol, which are safe to repeat.

_ID_LINE = re.compile(r"^\s*(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", re.MULTILINE)
_SLURM_ID = re.compile(r"[1-9]\d*(_\d+)?", re.ASCII)
_GONE = re.compile(r"Invalid job id|already (completing|completed|finished)|no longer pending")


class SlurmScheduler:
    capabilities = CAPABILITIES

    def __init__(self, layout: Layout, workflow: str, timeout_s: float = TIMEOUT_S) -> None:
        self._layout = layout
        self._prefix = name_prefix(workflow)
        self._timeout_s = timeout_s

    def submit(self, order: Order) -> list[str] | Refusal:
        try:
            argv = ["sbatch", *sbatch_arguments(order, self._layout)]
            environ = load_environment(self._layout)
            # Before 23.02, Slurm fails a job whose output folder is missing, and says nothing.
            _make_folder(self._layout.slurm)
            _make_folder(self._layout.allocation_logs(order.number))
        except (InputError, ValueError, FileNotFoundError, PermissionError) as error:
            return Refusal("permanent", f"cannot call sbatch: {error}")
        except OSError as error:
            return Refusal("passing", f"cannot call sbatch: {error}")

        # From the same folder each time, so that SLURM_SUBMIT_DIR too is the same in every generation.
        folder = environ["PWD"] if os.path.isdir(environ.get("PWD", "")) else self._layout.root
        answer = call(argv, environ, stdin=batch_script(order), cwd=folder, timeout_s=self._timeout_s)
        if not answer.ok:
            return classify(answer, array=order.count > 1)
        job = self._job_id(answer.out, order.token)
        if job is None:
            return Refusal("unknown", f"no job id in the answer of sbatch: {answer.out.strip()[-500:]!r}")
        return [f"{job}_{task}" for task in range(order.count)] if order.count > 1 else [job]

    def _job_id(self, printed: str, token: str) -> str | None:
        candidates = set(_ID_LINE.findall(printed))
        if len(candidates) != 1:
            # A banner has numbers of its own, or runs into the id. The queue knows which one is ours.
            ours = {row.scheduler_id.partition("_")[0] for row in self.queue() or () if row.token == token}
            candidates = ours.intersection(re.findall(r"\d+", printed))
        return str(candidates.pop()) if len(candidates) == 1 else None

    def queue(self, also: Collection[str] = ()) -> list[QueueRow] | None:
        users = ",".join(str(uid) for uid in sorted({os.getuid(), self._owner()}))
        argv = ["squeue", "--all", "--array", "--states=all", f"--user={users}", f"--format={squeue.FORMAT}"]
        answer = self._ask(argv)
        return squeue.parse_queue(answer.out, self._prefix, also) if answer.ok else None

    def cancel(self, scheduler_ids: list[str]) -> bool:
        """True once Slurm has taken the request for each of them, or knows it no more."""
        if not all(_SLURM_ID.fullmatch(scheduler_id) for scheduler_id in scheduler_ids):
            return False
        if not scheduler_ids:
            return True
        answer = self._run_with_retries(["scancel", *scheduler_ids])
        return answer.ok or _only_gone(answer)

    def set_dependency(self, scheduler_id: str, after: list[str]) -> bool:
        if not all(_SLURM_ID.fullmatch(each) for each in (scheduler_id, *after)):
            return False
        dependency = ":".join(["afterany", *after]) if after else ""
        return self._run_with_retries(
            ["scontrol", "update", f"JobId={scheduler_id}", f"Dependency={dependency}"]
        ).ok

    def output_tail(self, number: int, scheduler_id: str) -> str:
        return file_tail(output_path(self._layout, number, scheduler_id)).strip()

    def _owner(self) -> int:
        try:
            return os.stat(self._layout.environment).st_uid
        except OSError:
            return os.getuid()

    def _ask(self, argv: list[str]) -> CommandResult:
        """Ask the Slurm that sbatch talks to, but never through the PATH of another user's workflow."""
        environ = dict(os.environ)
        if self._owner() == os.getuid():
            with contextlib.suppress(OSError, ValueError):
                environ = load_environment(self._layout)
        return call(argv, query_environment(environ), timeout_s=self._timeout_s)

    def _run_with_retries(self, argv: list[str]) -> CommandResult:
        import tenacity

        def worth_repeating(answer: CommandResult) -> bool:
            return not (answer.ok or answer.code is None or _only_gone(answer))

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(worth_repeating),
            stop=tenacity.stop_after_attempt(TRIES) | tenacity.stop_after_delay(self._timeout_s / 8),
            wait=tenacity.wait_random_exponential(multiplier=0.25, max=2),
            retry_error_callback=lambda state: state.outcome.result() if state.outcome else None,
        )
        return retrying(self._ask, argv)


def _only_gone(answer: CommandResult) -> bool:
    errors = [line for line in answer.err.splitlines() if "error" in line] or [answer.err]
    return all(_GONE.search(line) for line in errors)


def _make_folder(path: str) -> None:
    try:
        os.mkdir(path, 0o755)
    except FileExistsError:
        return
    # The umask may have taken bits away. A setgid bit from the parent keeps the project's quota group.
    os.chmod(path, os.stat(path).st_mode & 0o2000 | 0o755)
