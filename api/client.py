"""Changes to a workflow. The command line and the Python API both make them through here."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

from msgspec import structs

from walkaway.api import own_allocation
from walkaway.api.encoding import with_logical_folder, working_folder
from walkaway.api.moved_folder import find_move, plan_relocation, refuse_if_moved
from walkaway.api.preflight import check_budget, survey_group
from walkaway.api.recent import remember
from walkaway.api.update import Update, node_change, plan_update
from walkaway.api.update_checks import refuse_array_script, refuse_to_abandon_allocation
from walkaway.common.errors import InputError, WalkawayError
from walkaway.common.ranges import Ranges, count_ids, subtract_ranges
from walkaway.common.values import suggest
from walkaway.eventstore.fold.state import (
    BLOCKED,
    CANCELED,
    DROPPED,
    FAILED,
    GONE,
    HELD,
    READY,
    UNMATERIALIZED,
    State,
)
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.relocation import new_batch_name, relocated_contexts
from walkaway.eventstore.format.versions import features_of
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.store import Store
from walkaway.reports.origin import edited_file, read_origin
from walkaway.reports.selection import Selection, select_jobs
from walkaway.reports.summary import output_flag
from walkaway.reports.workflow_view import WorkflowView
from walkaway.schedulers.registry import backend_named, scheduler_for
from walkaway.submitter.from_command import append_request, runner_positions, wait_until_applied
from walkaway.submitter.planning.jobs.update import removed_jobs
from walkaway.submitter.planning.requests import UPDATE_OVERTAKEN
from walkaway.wiring.logs import log_to_user
from walkaway.wiring.system_host import SystemHost
from walkaway.workflow.compile.batch import CompiledBatch, compile_batch
from walkaway.workflow.compile.fit import check_fit, check_pools
from walkaway.workflow.compile.settings import (
    changed_limits,
    compile_groups,
    compile_pools,
    inherited_changes,
)
from walkaway.workflow.model.jobs import Needs, Resize
from walkaway.workflow.model.settings import Group, Limits, Settings
from walkaway.workflow.read.files import read_workflow
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec

_UNFINISHED = (UNMATERIALIZED, BLOCKED, READY, *HELD)
UPDATE_TRIES = 5  # An update is worked out anew if an `add` comes between its look and its request.


def write_batch(store: Store, draft: CompiledBatch) -> None:
    for name, data in draft.files():
        store.put_job_file(name, data)


def refuse_if_not_ours(store: Store) -> None:
    """Acting on a store runs its commands, which must be nobody's but the user's own."""
    if os.path.exists(store.layout.events) and os.stat(store.layout.events).st_uid != os.geteuid():
        raise InputError(
            f"{store.layout.root} belongs to another user. You can read it, but not change or run it."
        )


class WorkflowClient:
    """Each method returns once its change is applied and any remaining work is covered."""

    def __init__(self, store: Store, say: Callable[[str], None]) -> None:
        refuse_if_not_ours(store)
        assert isinstance(store.clock, SystemClock)
        self.host = SystemHost(store.layout, store.clock, signals=False)
        self._store = store
        self._say = say
        self._request: str | None = None  # The last that it has begun to write.

    def add(self, spec: WorkflowSpec, options: Options) -> int:
        view = self.read()
        state, settings = view.state, view.state.settings
        if not state.batches:
            self.resume()  # Its submit was cut short.
            return self.add(spec, options)
        refuse_if_moved(self._store, state)
        groups = {
            name: self.survey(state, name, group)
            for name, group in compile_groups(spec, settings.groups).items()
        }
        all_groups, cwd = settings.groups | groups, working_folder()
        view.definitions.catalog.removed = removed_jobs(state)
        draft = compile_batch(
            with_logical_folder(spec),
            options,
            batch=new_batch_name(self._store.clock.token(), state.relocations),
            groups=all_groups,
            earlier=view.definitions.catalog,
            cwd=None if cwd == settings.cwd else cwd,
            home=settings.cwd,
            relocate=lambda contexts, chunk: relocated_contexts(contexts, chunk, state.relocations),
        )
        self._warn([*draft.warnings, *check_fit(draft.needs, all_groups, local=state.local)])
        pools = compile_pools(spec, settings.limits.pools)
        check_pools(draft.needs, settings.limits.pools | pools)
        write_batch(self._store, draft)
        from_job = os.environ.get("WALKAWAY_WORKFLOW") == state.workflow
        self.send(
            ev.AddRequested(
                *self.stamp(state), draft.batch, draft.counts, len(state.batches), groups, from_job, pools
            ),
            (*draft.features, *features_of(Limits(pools=pools))),
        )
        return sum(draft.counts)

    def update(
        self, spec: WorkflowSpec | None, *, dry_run: bool = False, refresh_env: bool = False
    ) -> Update:
        """With no spec, the file that was last given is read again."""
        for tries_left in reversed(range(UPDATE_TRIES)):
            view = self.read()
            if (view.state.requests or not view.state.batches) and not dry_run:
                # A command was cut short, perhaps this very one. Its change comes first.
                refuse_if_moved(self._store, view.state)
                self.wait_until_applied(next(reversed(view.state.requests)), refusal_ok=True)
                view = self.read()
            if not view.state.batches:
                raise InputError("The workflow's submit was cut short. Run `walkaway resume` first.")
            refuse_if_moved(self._store, view.state)
            settings, at_rest = view.state.settings, view.state.finished is not None
            update = plan_update(view, spec or _last_file(view), refresh_env=refresh_env)
            if dry_run or (at_rest and not update.has_effect and not update.origin_changed):
                break
            if not update.has_effect and not update.origin_changed:
                # An empty change, which revives a stalled workflow.
                self.send(ev.SetRequested(update.request.id, update.request.seen))
                break
            for name, data in update.files.items():
                self._store.put_job_file(name, data)
            if refresh_env:
                backend_named(settings.backend).refresh_environment(self._store.layout, os.environ)
            try:
                self.send(update.request, update.features)
                break
            except InputError as error:
                if not tries_left or UPDATE_OVERTAKEN not in str(error):
                    raise
        self._warn(update.warnings)
        return update

    def cancel(self, selection: Selection) -> int:
        view = self.read()
        jobs = None if selection.is_empty else select_jobs(view, selection)
        count = count_ids(view.state.select(*_UNFINISHED, within=jobs))
        if count or (jobs is None and not view.state.finished):
            refuse_if_moved(self._store, view.state, only_stops=jobs is None)
            self.send(ev.CancelRequested(*self.stamp(view.state), jobs))
        return count

    def resubmit(
        self, selection: Selection, options: Options, group: str | None = None, *, refresh_env: bool = False
    ) -> int:
        """With no selection, every job that has failed or was canceled."""
        view, jobs, resize = self.plan_resubmit(selection, options, group)
        state = view.state
        if not (jobs or refresh_env):
            return 0
        refuse_if_moved(self._store, state)
        nodes = None
        if refresh_env:
            refuse_to_abandon_allocation(state)
            nodes, files = node_change(self._store.clock.token()[:12], state.settings, environment=True)
            self._store.put_job_file(nodes.file, files[nodes.file])
            view.backend.refresh_environment(view.layout, os.environ)
        self.send(
            ev.ResubmitRequested(*self.stamp(state), jobs, resize, nodes), ("updates",) if nodes else ()
        )
        return count_ids(jobs)

    def plan_resubmit(
        self, selection: Selection, options: Options, group: str | None
    ) -> tuple[WorkflowView, Ranges, Resize | None]:
        view = self.read()
        state = view.state
        jobs = state.select(FAILED, CANCELED, DROPPED) if selection.is_empty else select_jobs(view, selection)
        resize = options.resize(None if group is None else self._known_group(state, group))
        if resize is not None:
            resized = {resize.applied_to(needs): name for needs, name in _needs_of(view, jobs).items()}
            self._warn(check_fit(resized, state.settings.groups, local=state.local))
        if state.batches and (path := edited_file(view)):
            command = f"walkaway update{output_flag(view.layout.root)}"
            self._warn(
                [
                    f"{path} has changed, and `resubmit` runs the jobs as they were. "
                    f"`{command}` takes the edits."
                ]
            )
        if removed := state.select(*GONE, within=jobs):
            name = view.definitions.catalog.name_of(removed[0][0])
            self._warn([f"An update has removed job {name}. To run it, put it back in the file and update."])
        return view, subtract_ranges(jobs, removed), resize

    def set(self, options: Options, group: str | None = None) -> State:
        """With no group: the default one, and those that have what they would inherit from it."""
        view = self.read()
        state, settings = view.state, view.state.settings
        wanted, limits = options.group_changes(), options.limit_changes()
        hooks = options.hook_changes()
        if not wanted and not limits and not hooks:
            raise InputError("There is nothing to set. Give an option, such as --max-nodes 10.")
        refuse_if_moved(self._store, state)
        for pool in limits.get("pools", ()):
            if pool not in settings.limits.pools and (hint := suggest(pool, settings.limits.pools)):
                self._warn([f"No job uses the pool {pool!r} yet.{hint}"])
        chosen = self._known_group(state, group or "default")
        groups, changes = dict(settings.groups), {}
        for name, old in settings.groups.items():
            fields = (
                wanted
                if name == chosen
                else {}
                if group
                else inherited_changes(wanted, old, settings.groups[chosen])
            )
            if fields:
                groups[name] = self.survey(state, name, structs.replace(old, **fields))
                new_fields = structs.asdict(groups[name]).items()
                changes[name] = {key: value for key, value in new_fields if value != getattr(old, key)}
        waiting = _needs_of(view, state.select(BLOCKED, READY, *HELD))
        self._warn(check_fit(waiting, groups, local=state.local))
        new = structs.replace(settings, groups=groups, limits=changed_limits(settings.limits, limits))
        check_pools(waiting, new.limits.pools)
        self._warn(check_budget(new, {needs.group for needs in waiting}))
        features = list(features_of(new.limits))
        if hooks:
            features.append("hook_changes")
        return self.send(ev.SetRequested(*self.stamp(state), changes, limits, hooks=hooks), features)

    def relocate(self, folder: str | None = None) -> State:
        """Have jobs start in `folder`. By default, in the place to which the project was moved or copied."""
        store, state = self._store, self.read().state
        relocated, move = plan_relocation(store, state, folder), find_move(store, state)
        if move.is_copy and not state.local and self._shares_allocations(state):
            raise InputError(
                f"This copy was made while {move.old_output} ran, and the two would share allocations. "
                "Wait until that workflow has ended or paused, and try again."
            )
        request = ev.SetRequested(*self.stamp(state))
        self._request = request.id
        append_request(store, self.host, request, ("relocation",), relocated)
        remember(store.layout.root)
        return self.wait_until_applied(request.id)

    def pause(self) -> State:
        state = self.read().state
        if state.finished:
            return state
        refuse_if_moved(self._store, state, only_stops=True)
        return self.send(ev.PauseRequested(*self.stamp(state)))

    def resume(self, *, clear_hosts: bool = False) -> State:
        state = self.read().state
        self.keep_environment(state.settings, replace=False)
        at_rest = state.finished and not state.requests and not (state.lease and not state.lease.released)
        if at_rest and not (clear_hosts and state.excluded):
            return state
        refuse_if_moved(self._store, state)
        if "own_allocation" in state.features and (allocation := own_allocation.find_own_allocation()):
            own_allocation.seal_requeued_runners(allocation, self._store, state)
            if state.settings.limits.orders_nodes and not self._shares_allocations(state):
                self._request_and_wait(ev.SetRequested(*self.stamp(state), {}, {"orders_nodes": False}))
        return self.send(ev.ResumeRequested(*self.stamp(state), clear_hosts))

    @contextlib.contextmanager
    def noting_interrupts(self) -> Iterator["WorkflowClient"]:
        """Adds a note to a KeyboardInterrupt, which says whether the change was recorded."""
        try:
            yield self
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(self._fate_of_request())
            raise

    def _fate_of_request(self) -> str:
        if self._request is None:
            return "Nothing was changed."
        flag = output_flag(self._store.layout.root)
        try:
            history = History(self._store)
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

    def _shares_allocations(self, state: State) -> bool:
        rows = scheduler_for(self._store.layout, state.workflow, state.settings.backend).queue()
        ours = {each.scheduler_id for each in state.allocations.values()}
        return rows is None or any(row.scheduler_id in ours and row.phase != "ended" for row in rows)

    def keep_environment(self, settings: Settings, *, replace: bool) -> None:
        if replace or not os.path.exists(self._store.layout.environment):
            backend_named(settings.backend).save_environment(self._store.layout, os.environ)

    def wait_until_applied(self, request: str, *, refusal_ok: bool = False) -> State:
        store = self._store
        first = History(store, keep=True)
        loads = iter([first])
        scheduler = scheduler_for(store.layout, first.state.workflow, first.state.settings.backend)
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
        if (error := state.request_errors[request]) and not refusal_ok:
            raise InputError(f"Nothing was changed: {error}.")
        return state

    def read(self) -> WorkflowView:
        history = History(self._store, keep=True)
        history.include_tails()
        return WorkflowView(history)

    def stamp(self, state: State) -> tuple[str, dict[str, int]]:
        return self._store.clock.token(), runner_positions(state)

    def send(self, request: ev.AnyRequest, features: Sequence[str] = ()) -> State:
        self._request = request.id
        append_request(self._store, self.host, request, features)
        return self.wait_until_covered(request)

    def wait_until_covered(self, request: ev.AnyRequest) -> State:
        """For a request that has been appended."""
        state = self.wait_until_applied(request.id)
        has_work = state.unfinished and not state.paused and not isinstance(request, ev.CancelRequested)
        from_inside = state.workflow in (os.environ.get("WALKAWAY_WORKFLOW"), os.environ.get("WALKAWAY_HOOK"))
        if state.settings.limits.orders_nodes or not has_work or from_inside:
            return state
        try:
            return self._find_nodes(state)
        except InputError as error:
            raise InputError(
                f"{error}\nThe change is recorded, but no node was added. Mend this with `walkaway set`, "
                "or run `walkaway resume` inside an allocation that suits the jobs."
            ) from None

    def _find_nodes(self, state: State) -> State:
        """For a workflow that began in a user's allocation: use the one that we are in, or order some."""
        allocation = own_allocation.find_own_allocation()
        if allocation is None and own_allocation.staying_runners(state):
            return state
        groups, view = state.settings.groups, self.read()
        waiting = _needs_of(view, view.state.select(UNMATERIALIZED, BLOCKED, READY, *HELD))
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
            self._warn(check_fit(waiting, groups, local=False))
            state = self._set_groups(state, groups, {})
        return own_allocation.start_runners(idle, self._store.layout, state, self._say)

    def _set_groups(self, state: State, groups: dict[str, Group], limits: dict[str, object]) -> State:
        changes = {name: structs.asdict(group) for name, group in groups.items()}
        return self._request_and_wait(ev.SetRequested(*self.stamp(state), changes, limits))

    def _request_and_wait(self, request: ev.AnyRequest) -> State:
        self._request = request.id
        append_request(self._store, self.host, request)
        return self.wait_until_applied(request.id)

    def survey(self, state: State, name: str, group: Group) -> Group:
        group, warnings = survey_group(
            self._store.layout, state.workflow, state.settings, name, group, submitted=True
        )
        self._warn(warnings)
        return group

    def _known_group(self, state: State, name: str) -> str:
        known = list(state.settings.groups)
        if name not in known:
            raise InputError(
                f"There is no group {name!r}.{suggest(name, known) or ' The groups: ' + ', '.join(known)}"
            )
        return name

    def _warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            self._say(f"Warning: {warning}")


def _last_file(view: WorkflowView) -> WorkflowSpec:
    origin = read_origin(view)
    refuse_array_script(origin)
    file = origin.file
    if file is None:
        raise InputError(
            "The workflow has no record of a file that it came from. Name one: `walkaway update FILE`."
        )
    return read_workflow(file.path, local=view.state.local)


def _needs_of(view: WorkflowView, jobs: Ranges) -> dict[Needs, str]:
    """The distinct needs of some jobs, each with one job's name. Unmaterialized jobs are only sampled."""
    definitions, state = view.definitions, view.state
    found: dict[Needs, int] = {}
    sampled = 0
    for ref, start, stop in definitions.pieces(jobs):
        sampled += ref.name not in state.chunks
        if ref.name in state.chunks or sampled <= 4:
            alike = len(definitions.metadata(ref).needs) == 1 and not state.resized
            for job in (start,) if alike else range(start, stop):
                found.setdefault(definitions.needs(job), job)
    return {needs: definitions.catalog.name_of(job) for needs, job in found.items()}
