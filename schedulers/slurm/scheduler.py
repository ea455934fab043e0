"""The scheduler interface, on Slurm's command-line tools."""

import contextlib
import functools
import os
import re
from collections.abc import Collection

from msgspec.structs import replace

from walkaway.common.errors import InputError, WalkawayError
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.job_output import file_tail
from walkaway.schedulers.base import Order, QueueRow, Refusal
from walkaway.schedulers.environment_file import load_environment
from walkaway.schedulers.slurm import site_config, squeue
from walkaway.schedulers.slurm.capabilities import CAPABILITIES
from walkaway.schedulers.slurm.commands import (
    NOT_STARTED,
    TIMEOUT_S,
    CommandResult,
    call,
    cluster_options,
    query_environment,
)
from walkaway.schedulers.slurm.refusals import RETRYING, classify
from walkaway.schedulers.slurm.script import batch_script, name_prefix, output_path, sbatch_arguments

TRIES = 3  # Of scancel and scontrol, which are safe to repeat.

_ID_LINE = re.compile(r"^\s*(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", re.MULTILINE)
_WORKFLOW_IN_NAME = re.compile(rf"(?:^|:){name_prefix('([0-9a-z]+)')}[^-:]+$")
_SLURM_ID = re.compile(r"[1-9]\d*(_\d+)?", re.ASCII)
_GONE = re.compile(r"Invalid job id|already (completing|completed|finished)|no longer pending")


class SlurmScheduler:
    capabilities = CAPABILITIES

    def __init__(
        self, layout: Layout, workflow: str, timeout_s: float = TIMEOUT_S, cluster: str | None = None
    ) -> None:
        self._layout = layout
        self._prefix = name_prefix(workflow)
        self._timeout_s = timeout_s
        self._cluster = cluster

    def submit(self, order: Order) -> list[str] | Refusal:
        try:
            environ = load_environment(self._layout)
            is_known = site_config.knows_oom_kill_step(environ)
            argv = ["sbatch", *sbatch_arguments(order, self._layout, knows_oom_kill_step=is_known)]
            # Before 23.02, Slurm fails a job whose output folder is missing, and says nothing.
            _make_folder(self._layout.slurm)
            _make_folder(self._layout.allocation_logs(order.number))
        except (InputError, ValueError, FileNotFoundError, PermissionError) as error:
            return Refusal("permanent", f"cannot call sbatch: {error}")
        except OSError as error:
            return Refusal("passing", f"cannot call sbatch: {error}")

        # From the same folder each time, so that SLURM_SUBMIT_DIR too is the same in every generation.
        folder = environ["PWD"] if os.path.isdir(environ.get("PWD", "")) else self._layout.root
        answer = call(
            argv, environ, stdin=batch_script(order), cwd=folder, timeout_s=self._timeout_s, stop_at=RETRYING
        )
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
        rows = squeue.parse_queue(answer.out, self._prefix, also) if answer.ok else None
        if rows is None:
            return None
        # Without accounting, Slurm 23.11 gives this reason to jobs that only wait for their turn.
        return [
            replace(row, never_starts=False)
            if row.reason == "InvalidAccount" and not self._checks_accounts
            else row
            for row in rows
        ]

    def workflows_here(self) -> list[str]:
        """Each allocation starts in its output folder, and has its workflow's id in its name."""
        answer = self._ask(["squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%j|%Z"])
        if not answer.ok and answer.code != NOT_STARTED:
            raise WalkawayError(f"squeue failed, so walkaway cannot tell what is running: {answer.words}")
        rows = (line.partition("|") for line in answer.out.splitlines())
        names = (
            name
            for name, _, folder in rows
            if os.path.realpath(folder) == os.path.realpath(self._layout.root)
        )
        return sorted({found[1] for name in names if (found := _WORKFLOW_IN_NAME.search(name))})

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

    @functools.cached_property
    def _checks_accounts(self) -> bool:
        return site_config.may_check_accounts(site_config.read_config(self._environment(), self._cluster))

    def _environment(self) -> dict[str, str]:
        """For the Slurm that sbatch talks to, but never with the PATH of another user's workflow."""
        if self._owner() == os.getuid():
            with contextlib.suppress(OSError, ValueError):
                return load_environment(self._layout)
        return dict(os.environ)

    def _ask(self, argv: list[str]) -> CommandResult:
        argv = [argv[0], *cluster_options(self._cluster), *argv[1:]]
        return call(argv, query_environment(self._environment()), timeout_s=self._timeout_s)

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
