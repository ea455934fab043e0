"""The Python API. It calls the same code as the command line."""

import contextlib
import html
import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Generic, Literal, overload

from walkaway.api.calls import CallBuilder, split_options
from walkaway.api.client import WorkflowClient
from walkaway.api.submission import launch, prepare
from walkaway.api.waiting import follow_to_end
from walkaway.common.errors import CallError, InputError
from walkaway.common.ranges import count_ids, ids_in
from walkaway.common.values import Duration, to_seconds
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.store import open_store
from walkaway.reports.liveness import workflow_status
from walkaway.reports.origin import jobs_in_order
from walkaway.reports.selection import Selection, find_one_job
from walkaway.reports.summary import counts_line, default_output, summarize
from walkaway.reports.workflow_view import WorkflowView, read
from walkaway.workflow.spec.options import Options

if TYPE_CHECKING:
    import duckdb
    import pandas
    from typing_extensions import TypeVar

    from walkaway.api.values import Values

    Value = TypeVar("Value", default=Any)  # So that a plain `Run` needs no argument.
else:
    from typing import TypeVar

    Value = TypeVar("Value")

A = TypeVar("A")
B = TypeVar("B")

# The view from the last `add`, by process and folder, so that a loop of `add` reads only what is new.
# `add` takes it out while it works, so that no two threads share it.
_last_added_to: dict[tuple[int, str], WorkflowView] = {}


def warn_caller(message: str) -> None:
    warnings.warn(message.removeprefix("Warning: "), stacklevel=2)


def output_or_default(output: str | os.PathLike[str] | None) -> str:
    return os.path.abspath(output or default_output())


class Workflow(CallBuilder):
    """Collects jobs, calls, groups and sweeps. Its arguments are the top-level keys of a workflow file."""

    def submit(
        self, output: str | os.PathLike[str] | None = None, *, local: bool | None = None, **options: Any
    ) -> "Run":
        """Check everything, start, and return at once. `options` are the flags of `walkaway submit`."""
        return _submit(self, Options.of(**options), output, local)


def _submit(
    flow: CallBuilder, options: Options, output: str | os.PathLike[str] | None, local: bool | None
) -> "Run":
    submission = prepare(flow.spec(), options, output_or_default(output), local=local)
    for warning in submission.warnings:
        warn_caller(warning)
    launch(submission, warn_caller)
    return Run(submission.output)


class Run(Generic[Value]):
    """A submitted workflow. It holds only the folder's path, so each method sees the present state."""

    def __init__(self, output: str | os.PathLike[str] | None = None, *, trust: bool = False) -> None:
        self.output = output_or_default(output)
        self._trust = trust
        read_head(open_store(self.output))

    def __repr__(self) -> str:
        return f"walkaway.open({self.output!r})"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        status = self.status()
        jobs = status["jobs"]
        ended = jobs["succeeded"] + jobs["failed"] + jobs["canceled"]
        detail = f"<br>{html.escape(status['paused']['detail'])}" if status["paused"] else ""
        return (
            f"<div><b>{html.escape(status['name'])}</b>: {status['state']} "
            f'<progress value="{ended}" max="{jobs["total"] or 1}"></progress><br>{counts_line(jobs)}{detail}'
            f"<br><code>{html.escape(repr(self))}</code></div>"
        )

    def status(self) -> dict[str, Any]:
        """Return the state, the counts of jobs and the submitter, as `replay --format json` prints them."""
        view = read(self.output)
        return summarize(view.state, workflow_status(view.history))

    def wait(self, timeout: Duration | None = None) -> str:
        """Wait until the workflow stops, and return `succeeded`, `failed`, `canceled`, `paused` or `stalled`.

        If `timeout` seconds pass first, it returns `running`.
        """
        timeout_s = None if timeout is None else to_seconds(timeout, "timeout", bare_unit_s=1, zero=True)
        return follow_to_end(self.output, timeout_s)[0]

    def query(self, sql: str) -> "duckdb.DuckDBPyRelation":
        """Run one SELECT over the SQL views as they are now, and return a DuckDB relation."""
        return read(self.output).tables.query(sql, lock=False)

    @overload
    def values(
        self, timeout: Duration | None = None, *, return_exceptions: Literal[False] = False
    ) -> Iterator[Value]: ...

    @overload
    def values(
        self, timeout: Duration | None = None, *, return_exceptions: bool
    ) -> Iterator[Value | Exception]: ...

    def values(self, timeout: Duration | None = None, *, return_exceptions: bool = False) -> Iterator[Any]:
        """Yield the value of each call in order, waiting for each. A failed call raises its own exception."""
        deadline_s = _deadline_s(timeout)
        with self._values() as values:
            for job in ids_in(jobs_in_order(WorkflowView(values.history))):
                if values.index.is_call(job):
                    try:
                        value = values.result(job, deadline_s, return_exceptions=return_exceptions)
                    except StopIteration as error:  # No iterator can raise it as an error.
                        name = values.index.definitions.catalog.name_of(job)
                        raise CallError(f"Job {name!r} raised {error!r}.") from error
                    yield value

    def value(self, name: str, timeout: Duration | None = None) -> Value:
        """Wait for one job and return its value. A command's value is None."""
        deadline_s = _deadline_s(timeout)
        with self._values() as values:
            value: Value = values.result(find_one_job(WorkflowView(values.history), str(name)), deadline_s)
            return value

    def to_pandas(self, *, values: bool = True) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each job. With `values` False, no call's value is loaded."""
        from walkaway.api.frame import to_frame

        view = read(self.output)
        if not (values and "calls" in view.state.features):
            return to_frame(view, None)
        with self._values(view.history) as found:
            return to_frame(view, found.value)

    def _values(self, history: History | None = None) -> "AbstractContextManager[Values]":
        from walkaway.api.values import Values  # Only now, as commands need no cloudpickle.

        history = history or History(open_store(self.output), keep=True)
        return contextlib.closing(Values(history, trust=self._trust))

    def add(self, workflow: Workflow, **options: Any) -> int:
        """Add another workflow's jobs, which may wait for this one's by name. Returns their number."""
        key = os.getpid(), self.output
        view = _last_added_to.pop(key, None)
        client = WorkflowClient(view.store if view else open_store(self.output), warn_caller)
        client.followed = view
        with client.noting_interrupts():
            count = client.add(workflow.spec(), Options.of(**options))
        _last_added_to.clear()
        if client.followed:
            _last_added_to[key] = client.followed
        return count

    def update(
        self, workflow: Workflow | None = None, *, dry_run: bool = False, refresh_env: bool = False
    ) -> dict[str, int]:
        """Make the workflow match `workflow`, or else its file, with the least work.

        Returns the number of jobs by what happens to them, such as {"changed: command": 30, "new": 10}.
        """
        with self._client() as client:
            spec = None if workflow is None else workflow.spec()
            update = client.update(spec, dry_run=dry_run, refresh_env=refresh_env)
        return {reason: count_ids(jobs) for reason, jobs in update.jobs.items()}

    def cancel(
        self, *jobs: str, failed: bool = False, outcome: str | Iterable[str] = (), where: str | None = None
    ) -> int:
        """Cancel the jobs that the names, globs and conditions select, or else the whole workflow.

        Returns the number of unfinished jobs that were selected.
        """
        with self._client() as client:
            return client.cancel(_selection(jobs, failed, outcome, where))

    def resubmit(
        self,
        *jobs: str,
        failed: bool = False,
        outcome: str | Iterable[str] = (),
        where: str | None = None,
        group: str | None = None,
        refresh_env: bool = False,
        **options: Any,
    ) -> int:
        """Run the selected jobs again, or else every job that failed or was canceled.

        `options` are the job options of `walkaway resubmit`. Returns the number of jobs that were selected.
        """
        with self._client() as client:
            return client.resubmit(
                _selection(jobs, failed, outcome, where),
                Options.of(**options),
                group,
                refresh_env=refresh_env,
            )

    def set(
        self, *, group: str | None = None, relocate: bool | str | os.PathLike[str] = False, **options: Any
    ) -> None:
        """Change allocation options and limits. `options` are the flags of `walkaway set`.

        After a move or a copy of the project, `relocate=True` runs the jobs in the new place. It also takes
        a folder to run them in.
        """
        with self._client() as client:
            if relocate:
                client.relocate(None if relocate is True else os.fspath(relocate))
            if options or not relocate:
                client.set(Options.of(**options), group)

    def pause(self) -> None:
        """Let running jobs finish, and start no more until `resume`."""
        with self._client() as client:
            client.pause()

    def resume(self, *, clear_hosts: bool = False) -> None:
        """Restart a paused or stalled workflow. With `clear_hosts`, excluded hosts are used again."""
        with self._client() as client:
            client.resume(clear_hosts=clear_hosts)

    def _client(self) -> AbstractContextManager[WorkflowClient]:
        return WorkflowClient(open_store(self.output), warn_caller).noting_interrupts()


def open(output: str | os.PathLike[str] | None = None, *, trust: bool = False) -> Run:
    """Open the workflow in an output folder, which by default is `$WALKAWAY_OUTPUT`, or `output`.

    Loading a value can run any code, so those in another user's folder are loaded only with `trust`.
    """
    return Run(output, trust=trust)


@overload
def map(
    function: Callable[[A], Value],
    items: Iterable[A],
    /,
    *,
    output: str | os.PathLike[str] | None = None,
    local: bool | None = None,
    **options: Any,
) -> Run[Value]: ...


@overload
def map(
    function: Callable[[A, B], Value],
    first: Iterable[A],
    second: Iterable[B],
    /,
    *,
    output: str | os.PathLike[str] | None = None,
    local: bool | None = None,
    **options: Any,
) -> Run[Value]: ...


@overload
def map(
    function: Callable[..., Value],
    first: Iterable[Any],
    second: Iterable[Any],
    third: Iterable[Any],
    /,
    *more: Iterable[Any],
    output: str | os.PathLike[str] | None = None,
    local: bool | None = None,
    **options: Any,
) -> Run[Value]: ...


def map(
    function: Callable[..., Value],
    /,
    *iterables: Iterable[Any],
    output: str | os.PathLike[str] | None = None,
    local: bool | None = None,
    **options: Any,
) -> Run[Value]:
    """Submit a call for each item, and return at once. `options` are those of a job, a workflow and `submit`.

    As with Python's own `map`, each iterable gives one argument, and the shortest sets the number of calls.
    """
    name = str(options.get("name") or getattr(function, "__name__", "map")).strip("<>")
    flow, job_options, submit_options = split_options(options, name)
    flow._add_mapped(function, zip(*iterables, strict=False), job_options)
    if not flow.spec().jobs:
        raise InputError("There are no items to call the function with, so nothing was submitted.")
    return _submit(flow, submit_options, output, local)


def _deadline_s(timeout: Duration | None) -> float:
    if timeout is None:
        return math.inf
    return time.monotonic() + to_seconds(timeout, "timeout", bare_unit_s=1, zero=True)


def _selection(
    jobs: tuple[str, ...], failed: bool, outcome: str | Iterable[str], where: str | None
) -> Selection:
    return Selection(
        tuple(str(job) for job in jobs),
        failed,
        (outcome,) if isinstance(outcome, str) else tuple(outcome),
        where,
    )
