"""The Python API. It calls the same code as the command line."""

import os
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from walkaway.api.client import WorkflowClient
from walkaway.api.submission import launch, prepare
from walkaway.api.waiting import follow_to_end
from walkaway.common.values import Duration, to_seconds
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.store import open_store
from walkaway.reports.liveness import workflow_status
from walkaway.reports.selection import Selection
from walkaway.reports.summary import summarize
from walkaway.reports.workflow_view import read
from walkaway.workflow.read.builder import WorkflowBuilder
from walkaway.workflow.spec.options import Options

if TYPE_CHECKING:
    import duckdb


def _warn(message: str) -> None:
    warnings.warn(message.removeprefix("Warning: "), stacklevel=2)


def _output_or_default(output: str | os.PathLike[str] | None) -> str:
    return os.path.abspath(output or os.environ.get("WALKAWAY_OUTPUT") or "output")


class Workflow(WorkflowBuilder):
    """Jobs, groups and sweeps, with the keys of a workflow file as arguments."""

    def submit(
        self, output: str | os.PathLike[str] | None = None, *, local: bool | None = None, **options: Any
    ) -> "Run":
        """Check everything, start, and return at once. `options` are the flags of `walkaway submit`."""
        submission = prepare(self.spec(), Options.of(**options), _output_or_default(output), local=local)
        for warning in submission.warnings:
            _warn(warning)
        launch(submission, _warn)
        return Run(submission.output)


class Run:
    """A submitted workflow. It holds nothing but the path, so each call sees the present."""

    def __init__(self, output: str | os.PathLike[str] | None = None) -> None:
        self.output = _output_or_default(output)
        read_head(open_store(self.output))

    def __repr__(self) -> str:
        return f"walkaway.open({self.output!r})"

    def status(self) -> dict[str, Any]:
        """The state, the counts of jobs and the submitter, as `walkaway replay --format json` prints them."""
        view = read(self.output)
        return summarize(view.state, workflow_status(view.history))

    def wait(self, timeout: Duration | None = None) -> str:
        """Returns succeeded, failed, canceled, paused or stalled; or running, after `timeout` seconds."""
        timeout_s = None if timeout is None else to_seconds(timeout, "timeout", bare_unit_s=1, zero=True)
        return follow_to_end(self.output, timeout_s)[0]

    def query(self, sql: str) -> "duckdb.DuckDBPyRelation":
        """One SELECT over the views, as they are now."""
        return read(self.output).tables.query(sql, lock=False)

    def add(self, workflow: Workflow, **options: Any) -> int:
        """Add another workflow's jobs, which may wait for this one's by name. Returns their number."""
        with self._client() as client:
            return client.add(workflow.spec(), Options.of(**options))

    def cancel(
        self, *jobs: str, failed: bool = False, outcome: str | Iterable[str] = (), where: str | None = None
    ) -> int:
        """With no selection, the whole workflow. Returns how many unfinished jobs were chosen."""
        with self._client() as client:
            return client.cancel(_selection(jobs, failed, outcome, where))

    def resubmit(
        self,
        *jobs: str,
        failed: bool = False,
        outcome: str | Iterable[str] = (),
        where: str | None = None,
        group: str | None = None,
        **options: Any,
    ) -> int:
        """With no selection, every job that failed or was canceled. Returns how many were chosen."""
        with self._client() as client:
            return client.resubmit(_selection(jobs, failed, outcome, where), Options.of(**options), group)

    def set(
        self, *, group: str | None = None, relocate: bool | str | os.PathLike[str] = False, **options: Any
    ) -> None:
        """`relocate` is True to run jobs where the project was moved or copied to, or a folder for them."""
        with self._client() as client:
            if relocate:
                client.relocate(None if relocate is True else os.fspath(relocate))
            if options or not relocate:
                client.set(Options.of(**options), group)

    def pause(self) -> None:
        with self._client() as client:
            client.pause()

    def resume(self, *, clear_hosts: bool = False) -> None:
        """With `clear_hosts`, the hosts that were excluded as bad are used again."""
        with self._client() as client:
            client.resume(clear_hosts=clear_hosts)

    def _client(self) -> AbstractContextManager[WorkflowClient]:
        return WorkflowClient(open_store(self.output), _warn).noting_interrupts()


def open(output: str | os.PathLike[str] | None = None) -> Run:
    """The workflow in an output folder: by default `$WALKAWAY_OUTPUT`, or `output`."""
    return Run(output)


def _selection(
    jobs: tuple[str, ...], failed: bool, outcome: str | Iterable[str], where: str | None
) -> Selection:
    return Selection(
        tuple(map(str, jobs)), failed, (outcome,) if isinstance(outcome, str) else tuple(outcome), where
    )
