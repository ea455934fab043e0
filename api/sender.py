"""Sending a request to a workflow, and waiting until it is applied and any remaining work has nodes."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from msgspec import structs

from walkaway.api import own_allocation
from walkaway.api.preflight import survey_group
from walkaway.common.errors import InputError, WalkawayError
from walkaway.eventstore.fold.state import (
    BLOCKED,
    HELD,
    READY,
    UNMATERIALIZED,
    State,
)
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.errors import PackedAwayError
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.archive import ArchiveDisk
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.store import Store
from walkaway.reports.needs import needs_of
from walkaway.reports.summary import output_flag
from walkaway.reports.workflow_view import WorkflowView
from walkaway.schedulers.registry import backend_named, scheduler_for
from walkaway.submitter.from_command import append_request, runner_positions, wait_until_applied
from walkaway.wiring.logs import log_to_user
from walkaway.wiring.system_host import SystemHost
from walkaway.workflow.compile.batch import CompiledBatch
from walkaway.workflow.compile.fit import check_fit
from walkaway.workflow.model.settings import Group, Settings
from walkaway.workflow.update.origin import checksum_of


def write_batch(store: Store, draft: CompiledBatch) -> int:
    """Returns the checksum of its files."""
    with contextlib.suppress(OSError):  # A write would make it too, but only after listing all the batches.
        store.disk.make_folder(f"{store.layout.jobs}/{draft.batch}")

    def written() -> Iterator[bytes]:
        for name, data in draft.files():
            store.put_job_file(name, data)
            yield data

    return checksum_of(written())


def refuse_if_not_ours(store: Store) -> None:
    """Acting on a store runs its commands, which must be nobody's but the user's own."""
    if isinstance(store.disk, ArchiveDisk):
        store.disk.refuse_change()
    if os.path.exists(store.layout.events) and os.stat(store.layout.events).st_uid != os.geteuid():
        raise InputError(
            f"{store.layout.root} belongs to another user. You can read it, but not change or run it."
        )


def is_own_job_or_hook(state: State) -> bool:
    """Whether this very workflow has started this process."""
    return state.workflow in (os.environ.get("WALKAWAY_WORKFLOW"), os.environ.get("WALKAWAY_HOOK"))


def _can_catch_up(history: History) -> bool:
    """Since it was read, its last commit may have been packed, or its folder replaced."""
    try:
        history.control.check_head_unchanged()
    except (WalkawayError, PackedAwayError, OSError):
        return False
    return True


class RequestSender:
    def __init__(self, store: Store, say: Callable[[str], None]) -> None:
        refuse_if_not_ours(store)
        assert isinstance(store.clock, SystemClock)
        self.host = SystemHost(store.layout, store.clock, signals=False)
        self.store = store
        self._say = say
        self._request: str | None = None  # The last that it has begun to write.
        self.followed: WorkflowView | None = None  # From `follow`, for as long as it can be caught up.

    @contextlib.contextmanager
    def noting_interrupts(self) -> Iterator[Self]:
        try:
            yield self
        except KeyboardInterrupt:
            self.note_interrupt()
            raise

    def note_interrupt(self) -> None:
        """If a KeyboardInterrupt is under way, add a note that says whether the change was recorded."""
        if isinstance(interrupt := sys.exception(), KeyboardInterrupt):
            interrupt.add_note(self._fate_of_request())

    def _fate_of_request(self) -> str:
        if self._request is None:
            return "Nothing was changed."
        flag = output_flag(self.store.layout.root)
        try:
            history = History(self.store)
            history.catch_up(sure=True)
        except (KeyboardInterrupt, OSError, WalkawayError):
            return f"The change may have been recorded. Look at `walkaway status{flag}` before you repeat it."
        state = history.state
        if (
            self._request not in state.requests
            and state.request_errors.get(self._request, "unwritten") is not None
        ):
            return "Nothing was changed."
        return (
            "The change was already recorded, so do not repeat the command. "
            f"If `walkaway status{flag}` says that the workflow is stalled, run `walkaway resume{flag}`."
        )

    def keep_environment(self, settings: Settings, *, replace: bool) -> None:
        if replace or not os.path.exists(self.store.layout.environment):
            backend_named(settings.backend).save_environment(self.store.layout, os.environ)

    def wait_until_applied(self, request: str, *, refusal_ok: bool = False) -> State:
        store, view, self.followed = self.store, self.followed, None
        first = view.history if view else History(store, keep=True)
        loads = iter([first])
        scheduler = scheduler_for(store.layout, first.state.workflow, first.state.settings)
        with log_to_user(self._say), contextlib.closing(self.host.commit_watch):
            state = wait_until_applied(
                lambda: next(loads, None) or History(store, keep=True),
                self.host,
                scheduler,
                request,
                self.host.commit_watch.wait,
                on_compute_node="WALKAWAY_JOB_NAME" in os.environ,
                from_hook=os.environ.get("WALKAWAY_HOOK") == first.state.workflow,
            )
        if view and state is view.state and state.index_changes is None:  # No submitter has used it.
            self.followed = view
        if (error := state.request_errors[request]) and not refusal_ok:
            raise InputError(f"Nothing was changed: {error}.")
        return state

    def read(self) -> WorkflowView:
        history = History(self.store, keep=True)
        history.include_tails()
        return WorkflowView(history)

    def follow(self) -> WorkflowView:
        """As `read`, but without the runners' newest commits, so that the view can be caught up later."""
        view = self.followed
        if view and _can_catch_up(view.history):
            view.history.catch_up(sure=True)
            if view.history.state is view.state:
                return view
        self.followed = WorkflowView(History(self.store, keep=True))
        return self.followed

    def stamp(self, state: State) -> tuple[str, dict[str, int]]:
        return self.store.clock.token(), runner_positions(state)

    def send(self, request: ev.AnyRequest, features: Sequence[str] = ()) -> State:
        self._append(request, features)
        return self.wait_until_covered(request)

    def _append(
        self, request: ev.AnyRequest, features: Sequence[str] = (), relocated: ev.Relocated | None = None
    ) -> None:
        self._request = request.id
        append_request(self.store, self.host, request, features, relocated)

    def wait_until_covered(self, request: ev.AnyRequest) -> State:
        """For a request that has been appended."""
        state = self.wait_until_applied(request.id)
        has_work = state.unfinished and not state.paused and not isinstance(request, ev.CancelRequested)
        if state.settings.limits.orders_nodes or not has_work or is_own_job_or_hook(state):
            return state
        try:
            return self._find_nodes(state)
        except InputError as error:
            raise InputError(
                f"{error}\nThe change is recorded, but no node was added. Fix this with `walkaway set`, "
                "or run `walkaway resume` inside an allocation that suits the jobs."
            ) from None

    def _find_nodes(self, state: State) -> State:
        """For a workflow that began in a user's allocation: use the one that we are in, or order some."""
        allocation = own_allocation.find_own_allocation()
        if allocation is None and own_allocation.staying_runners(state):
            return state
        groups, view = state.settings.groups, self.read()
        waiting = needs_of(view, view.state.select(UNMATERIALIZED, BLOCKED, READY, *HELD))
        if allocation is None:
            used = {needs.group for needs in waiting}
            surveyed = {name: self.survey(state, name, groups[name]) for name in used}
            self._say("The allocation that it worked in is gone, so the workflow now orders its own.")
            return self._set_groups(state, surveyed, {"orders_nodes": True})
        idle = own_allocation.without_runners(allocation, state)
        if not idle.nodes:
            return state
        if not own_allocation.staying_runners(state):
            groups = own_allocation.groups_within(allocation, groups, waiting)
            self.warn(check_fit(waiting, groups, local=False))
            state = self._set_groups(state, groups, {})
        return own_allocation.start_runners(idle, self.store.layout, state, self._say)

    def _set_groups(self, state: State, groups: dict[str, Group], limits: dict[str, object]) -> State:
        changes = {name: structs.asdict(group) for name, group in groups.items()}
        return self._request_and_wait(ev.SetRequested(*self.stamp(state), changes, limits))

    def _request_and_wait(self, request: ev.AnyRequest) -> State:
        self._append(request)
        return self.wait_until_applied(request.id)

    def survey(self, state: State, name: str, group: Group) -> Group:
        group, warnings = survey_group(
            self.store.layout, state.workflow, state.settings, name, group, submitted=True
        )
        self.warn(warnings)
        return group

    def warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            self._say(f"Warning: {warning}")
