"""A `concurrent.futures.Executor` whose calls are the jobs of a workflow."""

import concurrent.futures
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future
from typing import Any, ParamSpec, TypeVar, cast

from walkaway.api.call_batches import CallBatches
from walkaway.api.calls import split_options
from walkaway.api.public import output_or_default, warn_caller
from walkaway.api.values import ENDED, Values
from walkaway.calls.pickling import CallPickler
from walkaway.common.errors import WalkawayError
from walkaway.common.ranges import Ranges, ids_in, merge_ranges, to_ranges
from walkaway.eventstore.fold.state import BLOCKED, FAILED, HELD, READY, RUNNING, SUCCEEDED, UNMATERIALIZED
from walkaway.workflow.spec.spec import CallSpec, PickledFunction

P = ParamSpec("P")
T = TypeVar("T")

GATHER_S = 0.002  # Calls that are submitted within this long of each other go together.
# Each batch makes several files, so the more calls are still to end, the longer new ones are gathered.
GATHER_PER_UNFINISHED_S = 0.0005
GATHER_MAX_S = 1.0
GATHER_IN_QUEUE_S = 15.0  # Until a node is there, each batch also costs the scheduler a question.
LOOK_S = 0.25


class _CallFuture(Future[Any]):
    def __init__(self, on_cancel: Callable[["_CallFuture"], None]) -> None:
        super().__init__()
        self.job: int | None = None
        self.claimed = False  # The executor has marked it as running, or has confirmed that it is canceled.
        self._on_cancel = on_cancel

    def cancel(self) -> bool:
        if is_canceled := super().cancel():
            self._on_cancel(self)
        return is_canceled

    def claim(self) -> bool:
        """False if it was canceled. `wait` and `as_completed` see a cancel only after this."""
        if not self.claimed:
            self.claimed = True
            self.set_running_or_notify_cancel()
        return not self.cancelled()


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose calls run as jobs.

    It takes the options of `walkaway.map`. The first call creates the workflow in `output`.
    """

    def __init__(
        self, output: str | os.PathLike[str] | None = None, *, local: bool | None = None, **options: Any
    ) -> None:
        self.output = output_or_default(output)
        builder, job_options, submit_options = split_options(
            options, "executor", without=("name", "after", "after_any", "inputs", "outputs")
        )
        self._fresh_process = job_options.pop("fresh_process", False)
        builder.add("call", **job_options)
        spec = builder.spec()
        self._template = spec.jobs[0]
        self._batches = CallBatches(spec, submit_options, self.output, local, warn_caller)
        self._pickler = CallPickler()
        self._lock = threading.Lock()
        self._launched = threading.Event()
        self._thread: threading.Thread | None = None
        # Users' threads set these, under the lock.
        self._unsent: list[tuple[CallSpec, _CallFuture]] = []
        self._canceled: list[_CallFuture] = []
        self._shut_down = self._cancels_all = False
        self._broken: BaseException | None = None
        # These belong to our own thread.
        self._sending: list[_CallFuture] = []  # In the request that awaits its answer.
        self._sent: dict[int, _CallFuture] = {}
        self._unfinished: Ranges = ()
        self._sent_s = 0.0

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Pickle the call now, and return its future. Calls made close together are sent as one batch."""
        function = fn if isinstance(fn, PickledFunction) else self._pickler.function(fn)
        call = self._pickler.call(self._template, function, args, kwargs, self._fresh_process)
        future = _CallFuture(self._note_cancel)
        with self._lock:
            if self._broken is not None:
                raise _broken_by(self._broken)
            if self._shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._unsent.append((call, future))
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="walkaway-executor")
                self._thread.start()
            elif len(self._unsent) == 1:
                self._batches.wake()
        # Wait for the first batch. A busy caller would hold up our thread, and so delay the first nodes.
        if not self._launched.is_set():
            self._launched.wait()
        return future

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """Submit a call for each item. The function is pickled only once, and `chunksize` is not needed."""
        return super().map(cast(Callable[..., T], self._pickler.function(fn)), *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls, and give the nodes back as soon as the submitted ones have ended."""
        with self._lock:
            self._shut_down = True
            self._cancels_all |= cancel_futures
        self._batches.wake()
        if wait and self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()

    def _note_cancel(self, future: _CallFuture) -> None:
        with self._lock:
            self._canceled.append(future)
        self._batches.wake()

    def _work(self) -> None:
        try:
            while self._step():
                pass
            self._batches.close()
        except BaseException as error:
            self._break(error)
        finally:
            self._launched.set()

    def _step(self) -> bool:
        """Returns whether there is more to do. The end of the program counts as a shutdown."""
        batches = self._batches
        with self._lock:
            self._shut_down |= not threading.main_thread().is_alive()
            ending, cancels_all, self._cancels_all = self._shut_down, self._cancels_all, False
        if cancels_all:
            for future in (*(future for _, future in self._unsent), *self._sending, *self._sent.values()):
                future.cancel()
        if batches.values is not None:
            self._receive(batches.values)
        self._send_cancels()
        wait_s = LOOK_S
        is_canceled = batches.values is not None and batches.values.state.canceled
        if self._unsent and not self._sending and not is_canceled:
            gather_s = min(GATHER_PER_UNFINISHED_S * len(self._sent), GATHER_MAX_S)
            if batches.waits_for_nodes():
                gather_s = GATHER_IN_QUEUE_S
            wait_s = 0 if ending else self._sent_s + gather_s - time.monotonic()
            if wait_s <= 0:
                self._send()
                return True
        if ending and not (self._unsent or self._sending):
            batches.release_nodes()
            if not self._sent:
                return False
        batches.wait(min(wait_s, LOOK_S))
        return True

    def _send(self) -> None:
        time.sleep(GATHER_S)
        with self._lock:
            unsent, self._unsent = self._unsent, []
        wanted = [(call, future) for call, future in unsent if not future.cancelled() or future.claim()]
        if wanted:
            self._sending = [future for _, future in wanted]
            self._batches.send([call for call, _ in wanted])
        self._sent_s = time.monotonic()
        self._launched.set()

    def _receive(self, values: Values) -> None:
        values.history.catch_up()
        if self._sending and (first := self._batches.first_job_once_added()) is not None:
            for job, future in enumerate(self._sending, first):
                future.job, self._sent[job] = job, future
            self._unfinished = merge_ranges((*self._unfinished, (first, first + len(self._sending))))
            self._sending = []
        stopped = self._batches.why_stopped() if self._sent and not self._sending else None
        state = values.state
        for job in ids_in(state.select(RUNNING, within=self._unfinished)):
            self._sent[job].claim()
        for job in ids_in(state.select(*ENDED, within=self._unfinished)):
            self._finish(values, job, self._sent[job])
            del self._sent[job]
        self._unfinished = state.select(UNMATERIALIZED, BLOCKED, READY, *HELD, within=self._unfinished)
        if state.canceled and self._unsent:  # Adding calls would start the workflow again.
            raise WalkawayError("The workflow was canceled, so this Executor takes no more calls.")
        if stopped is not None:
            raise stopped

    def _finish(self, values: Values, job: int, future: _CallFuture) -> None:
        code = values.state.job_states[job]
        if code not in (SUCCEEDED, FAILED):
            Future.cancel(future)  # It may have been `walkaway cancel`.
        if not future.claim():
            return
        try:
            if code == SUCCEEDED:
                future.set_result(values.value(job))
            else:
                future.set_exception(values.error(job) if code == FAILED else CancelledError())
        except Exception as error:  # A value that cannot be read or loaded spoils only its own future.
            future.set_exception(error)

    def _send_cancels(self) -> None:
        """A future whose request has no answer yet has no job to name, and waits for the next step."""
        if not self._canceled or self._sending:
            return
        with self._lock:
            canceled, self._canceled = self._canceled, []
        for future in canceled:
            future.claim()
        jobs = {future.job for future in canceled if future.job is not None and future.job in self._sent}
        if jobs:
            self._batches.cancel(to_ranges(sorted(jobs)))

    def _break(self, error: BaseException) -> None:
        with self._lock:
            self._broken, unsent, self._unsent = error, self._unsent, []
        for future in (*(future for _, future in unsent), *self._sending, *self._sent.values()):
            if not future.done() and future.claim():
                future.set_exception(_broken_by(error))
        for future in self._canceled:
            future.claim()
        with contextlib.suppress(Exception):
            self._batches.stop_following()


def _broken_by(error: BaseException) -> BrokenExecutor:
    broken = BrokenExecutor(str(error))
    broken.__cause__ = error
    return broken
