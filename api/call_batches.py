"""An Executor's side of its workflow: it adds batch after batch, and follows history once for all of them."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from walkaway.api.moved_folder import refuse_if_moved
from walkaway.api.own_allocation import staying_runners
from walkaway.api.sender import RequestSender, write_batch
from walkaway.api.submission import launch, prepare
from walkaway.api.user_config import apply_config
from walkaway.api.values import Values
from walkaway.api.waiting import follow_to_end
from walkaway.common.errors import InputError, WalkawayError
from walkaway.common.ranges import Ranges
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.relocation import new_batch_name
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.store import open_store
from walkaway.reports.summary import output_flag
from walkaway.submitter.from_command import append_request, is_covered
from walkaway.workflow.compile.batch import CompiledBatch, compile_batch
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import CallSpec, WorkflowSpec

ANSWER_POLL_S = 0.02
ANSWER_POLLS = 3  # A submitter that lives answers sooner.


class CallBatches:
    """One request is open at a time. Only `wake` may be called from another thread."""

    def __init__(
        self,
        spec: WorkflowSpec,
        options: Options,
        output: str,
        local: bool | None,
        say: Callable[[str], None],
    ) -> None:
        """Checks everything with the one job of `spec`, which stands for the calls. Nothing is written."""
        self.values: Values | None = None  # From the first batch on.
        self._submission = prepare(spec, options, output, local=local)
        for warning in self._submission.warnings:
            say(warning)
        self._spec, self._say = spec, say
        self._options, _ = apply_config(spec, options, local=bool(local))
        self._clock = SystemClock()
        self._store = open_store(output, self._clock)
        self._sender = RequestSender(self._store, say)
        self._draft: CompiledBatch | None = None
        self._request: ev.AnyRequest | None = None
        self._requested_s = 0.0
        self._own_batches = 0
        self._keeps_open = True

    @property
    def _state(self) -> State:
        assert self.values is not None
        return self.values.state

    def waits_for_nodes(self) -> bool:
        if self.values is None or self._state.local:
            return False
        return self._state.unfinished > 0 and not staying_runners(self._state)

    def wake(self) -> None:
        self._clock.wake()

    def wait(self, seconds: float) -> None:
        if self.values is None:
            self._clock.wait_for_wakeup(seconds)
        else:
            self.values.watch.wait(self._state.position, seconds)

    def send(self, calls: list[CallSpec]) -> None:
        draft = self._draft = self._compile(calls)
        if self.values is None:
            settings = self._submission.settings
            settings = replace(settings, limits=replace(settings.limits, keeps_open=True))
            origin = replace(self._submission.origin, jobs=())  # To `update`, every call came by `add`.
            launch(replace(self._submission, settings=settings, draft=draft, origin=origin), self._say)
            self.values = Values(History(self._store, keep=True))
        else:
            state = self._state
            refuse_if_moved(self._store, state)
            write_batch(self._store, draft)
            # With `from_job`, the request is refused if the workflow was canceled since we last looked.
            request = ev.AddRequested(
                *self._sender.stamp(state), draft.batch, draft.counts, len(state.batches), from_job=True
            )
            self._append(request, draft.features)
        self._own_batches += 1
        for function in {call.function for call in calls if call.function.stored_in is None}:
            function.stored_in, function.data = draft.calls.function_files[function.digest], b""

    def first_job_once_added(self) -> int | None:
        """The id of the last batch's first job, once it has one and something is there to run it."""
        assert self._draft is not None
        if not self._is_answered():
            return None
        return next(each.first for each in reversed(self._state.batches) if each.batch == self._draft.batch)

    def cancel(self, jobs: Ranges) -> None:
        self._sender.send(ev.CancelRequested(*self._sender.stamp(self._state), jobs))

    def why_stopped(self) -> WalkawayError | None:
        """The error for the futures if the workflow stands still. They wait through a requested pause."""
        assert self.values is not None
        paused = self._state.paused
        if paused is not None and paused.cause == "requested":
            return None
        if (status := self.values.look_for_stop()) is None:
            return None
        detail, flag = f" {paused.detail}" if paused else "", output_flag(self._store.layout.root)
        return WalkawayError(
            f"The workflow is {status}.{detail} `walkaway why{flag}` says what to do. "
            f"Its values stay in walkaway.open({self._store.layout.root!r})."
        )

    def release_nodes(self) -> None:
        """No more calls will come, so the workflow may end with its last job."""
        if self.values is not None and self._keeps_open:
            self._keeps_open = False
            self._append(ev.SetRequested(*self._sender.stamp(self._state), limits={"keeps_open": False}))

    def close(self) -> None:
        """Returns when the workflow has ended, unless it has jobs of someone else's."""
        while self.values is not None and not self._is_answered():
            self.wait(ANSWER_POLL_S)
            self.values.history.catch_up()
        self.stop_following()
        if self.values is not None and not self._state.unfinished:
            follow_to_end(self._store.layout.root)

    def stop_following(self) -> None:
        if self.values is not None:
            self.values.close()

    def _compile(self, calls: list[CallSpec]) -> CompiledBatch:
        spec = replace(self._spec, jobs=list(calls))
        settings, earlier = self._submission.settings, None
        relocations: tuple[ev.Relocated, ...] = ()
        if self.values is not None:
            settings, relocations = self._state.settings, self._state.relocations
            # Our calls have no names and wait for nothing, so only others' jobs can clash with them.
            is_ours = len(self._state.batches) == self._own_batches
            earlier = None if is_ours else self.values.index.definitions.catalog
        batch = new_batch_name(self._clock.token(), relocations)
        return compile_batch(
            spec, self._options, batch=batch, groups=settings.groups, earlier=earlier, home=settings.cwd
        )

    def _append(self, request: ev.AnyRequest, features: tuple[str, ...] = ()) -> None:
        append_request(self._store, self._sender.host, request, features)
        self._request, self._requested_s = request, time.monotonic()

    def _is_answered(self) -> bool:
        """While nodes are at work, the submitter beside them answers. If not, we act as any command does."""
        request, state = self._request, self._state
        if request is None:
            return True
        assert self.values is not None
        # With a chain of allocations, only a user's process may order more.
        is_served = bool(staying_runners(state)) and state.settings.limits.chain is None
        is_starting = state.local and state.unfinished and not state.paused and is_covered(state)
        is_settled = request.id in state.request_errors and not self.values.history.note.unsettled
        if not ((is_served or is_starting) and is_settled):
            is_in_time = time.monotonic() - self._requested_s < ANSWER_POLLS * state.settings.timing.poll_s
            if (is_served or is_starting) and is_in_time:
                return False
            self._sender.wait_until_covered(request)
            self.values.history.catch_up(sure=True)
        if error := self._state.request_errors[request.id]:
            raise InputError(f"The calls were not added: {error}.")
        self._request = None
        return True
