"""Changes to a workflow. The command line and the Python API both make them through here."""

import os
from typing import TYPE_CHECKING

from msgspec import structs

from walkaway.admin.storage import log_file_warnings
from walkaway.api import own_allocation
from walkaway.api.moved_folder import find_move, plan_relocation, refuse_if_moved
from walkaway.api.node_change import node_change, refuse_to_abandon_allocation
from walkaway.api.preflight import check_budget
from walkaway.api.recent import remember
from walkaway.api.sender import RequestSender, write_batch
from walkaway.api.working_folder import with_logical_folder, working_folder
from walkaway.common.errors import DamageError, InputError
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
from walkaway.eventstore.format.commit import missing_file
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.relocation import new_batch_name, relocated_contexts
from walkaway.eventstore.format.versions import features_of
from walkaway.eventstore.log.store import FULL_ERRORS
from walkaway.eventstore.log.stream import Stream
from walkaway.reports.damage import check_unfinished_jobs
from walkaway.reports.needs import needs_of
from walkaway.reports.origin import edited_file
from walkaway.reports.selection import Selection, select_jobs
from walkaway.reports.summary import output_flag
from walkaway.reports.workflow_view import WorkflowView
from walkaway.schedulers.registry import scheduler_for
from walkaway.submitter.planning.jobs.update import removed_jobs
from walkaway.workflow.catalog.catalog import NAMES_FILE
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.compile.fit import check_fit, check_pools
from walkaway.workflow.compile.settings import (
    changed_limits,
    compile_groups,
    compile_pools,
    inherited_changes,
)
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.model.settings import Limits
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import WorkflowSpec

if TYPE_CHECKING:
    from walkaway.api.update import Update

_UNFINISHED = (UNMATERIALIZED, BLOCKED, READY, *HELD)


class WorkflowClient(RequestSender):
    """Each method returns once its change is applied and any remaining work has nodes, running or queued."""

    stopped_unrecorded = False  # `cancel` ended the allocations, and could not cancel the jobs.

    def add(self, spec: WorkflowSpec, options: Options) -> int:
        view = self.follow()
        state, settings = view.state, view.state.settings
        _refuse_other_cluster(options.cluster_name() or spec.cluster, state)
        if not state.batches:
            self.resume()  # Its submit was cut short.
            return self.add(spec, options)
        refuse_if_moved(self.store, state)
        groups = {
            name: self.survey(state, name, group)
            for name, group in compile_groups(spec, settings.groups).items()
        }
        all_groups, cwd = settings.groups | groups, working_folder()
        view.definitions.catalog.removed = removed_jobs(state)
        draft = compile_batch(
            with_logical_folder(spec),
            options,
            batch=new_batch_name(self.store.clock.token(), state.relocations),
            groups=all_groups,
            earlier=view.definitions.catalog,
            cwd=None if cwd == settings.cwd else cwd,
            home=settings.cwd,
            relocate=lambda contexts, chunk: relocated_contexts(contexts, chunk, state.relocations),
        )
        self.warn([*draft.warnings, *check_fit(draft.needs, all_groups, local=state.local)])
        pools = compile_pools(spec, settings.limits.pools)
        check_pools(draft.needs, settings.limits.pools | pools)
        jobs = state.unfinished + sum(draft.counts)
        self.warn(log_file_warnings(self.store.layout.root, jobs, pack_output=settings.pack_output))
        write_batch(self.store, draft)
        if names := view.definitions.catalog.names_file():
            self.store.replace_cache_file(NAMES_FILE, names)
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
    ) -> "Update":
        """With no spec, the file that was last given is read again."""
        from walkaway.api.update_request import send_update  # Only now, as it is slow to import.

        return send_update(self, spec, dry_run=dry_run, refresh_env=refresh_env)

    def cancel(self, selection: Selection) -> int:
        """The whole workflow is stopped even if its folder is damaged, full or read-only."""
        try:
            return self._record_cancel(selection)
        except (DamageError, OSError) as error:
            from walkaway.api.salvage.stop import cancel_unrecorded

            cancel_unrecorded(self.store, selection, error, self._say)
            self.stopped_unrecorded = True
            return 0

    def _record_cancel(self, selection: Selection) -> int:
        layout = self.store.layout
        has_events = Stream(self.store, CONTROL).find_head()
        if not has_events and os.path.isdir(layout.jobs) and os.path.isdir(layout.slurm):
            # The events are gone, but allocations were ordered and may still run.
            raise missing_file(layout.stream(CONTROL))
        view = self.read()
        jobs = None if selection.is_empty else select_jobs(view, selection)
        count = count_ids(view.state.select(*_UNFINISHED, within=jobs))
        if count or (jobs is None and not view.state.finished):
            refuse_if_moved(self.store, view.state, only_stops=jobs is None)
            if (error := self.store.write_error()) and error.errno in FULL_ERRORS:
                raise error  # At once, and not after the retries, since nodes are being paid for.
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
        refuse_if_moved(self.store, state)
        nodes = None
        if refresh_env:
            refuse_to_abandon_allocation(state)
            nodes, files = node_change(self.store.clock.token()[:12], state.settings, environment=True)
            self.store.put_job_file(nodes.file, files[nodes.file])
            view.backend.refresh_environment(view.layout, os.environ)
        features = ["updates"] if nodes else []
        if resize is not None and resize.gpu_share is not None:
            features.append("node_sharing")
        self.send(ev.ResubmitRequested(*self.stamp(state), jobs, resize, nodes), features)
        return count_ids(jobs)

    def plan_resubmit(
        self, selection: Selection, options: Options, group: str | None
    ) -> tuple[WorkflowView, Ranges, Resize | None]:
        view = self.read()
        state = view.state
        jobs = state.select(FAILED, CANCELED, DROPPED) if selection.is_empty else select_jobs(view, selection)
        resize = options.resize(None if group is None else self._known_group(state, group))
        if resize is not None:
            resized = {resize.applied_to(needs): name for needs, name in needs_of(view, jobs).items()}
            self.warn(check_fit(resized, state.settings.groups, local=state.local))
        if state.batches and (path := edited_file(view)):
            command = f"walkaway update{output_flag(view.layout.root)}"
            self.warn(
                [
                    f"{path} has changed, and `resubmit` runs the jobs as they were. "
                    f"To apply your edits, run `{command}`."
                ]
            )
        if removed := state.select(*GONE, within=jobs):
            name = view.definitions.catalog.name_of(removed[0][0])
            self.warn([f"An update has removed job {name}. To run it, put it back in the file and update."])
        return view, subtract_ranges(jobs, removed), resize

    def set(self, options: Options, group: str | None = None) -> State:
        """With no group, it changes the default group, and the values that other groups inherit from it."""
        view = self.read()
        state, settings = view.state, view.state.settings
        _refuse_other_cluster(options.cluster_name(), state)
        wanted, limits = options.group_changes(), options.limit_changes()
        hooks = options.hook_changes()
        if not wanted and not limits and not hooks:
            raise InputError("There is nothing to set. Give an option, such as --max-nodes 10.")
        refuse_if_moved(self.store, state)
        for pool in limits.get("pools", ()):
            if pool not in settings.limits.pools and (hint := suggest(pool, settings.limits.pools)):
                self.warn([f"No job uses the pool {pool!r} yet.{hint}"])
        chosen = self._known_group(state, group or "default")
        groups, changes = dict(settings.groups), {}
        for name, old in settings.groups.items():
            if name == chosen:
                fields = wanted
            else:
                fields = {} if group else inherited_changes(wanted, old, settings.groups[chosen])
            if fields:
                groups[name] = self.survey(state, name, structs.replace(old, **fields))
                new_fields = structs.asdict(groups[name]).items()
                changes[name] = {key: value for key, value in new_fields if value != getattr(old, key)}
        waiting = needs_of(view, state.select(BLOCKED, READY, *HELD))
        self.warn(check_fit(waiting, groups, local=state.local))
        new = structs.replace(settings, groups=groups, limits=changed_limits(settings.limits, limits))
        check_pools(waiting, new.limits.pools)
        self.warn(check_budget(new, {needs.group for needs in waiting}))
        features = list(features_of(new.limits))
        if hooks:
            features.append("hook_changes")
        return self.send(ev.SetRequested(*self.stamp(state), changes, limits, hooks=hooks), features)

    def relocate(self, folder: str | None = None) -> State:
        """Have jobs start in `folder`. By default, in the place to which the project was moved or copied."""
        store, state = self.store, self.read().state
        relocated, move = plan_relocation(store, state, folder), find_move(store, state)
        if move.is_copy and not state.local and self._shares_allocations(state):
            raise InputError(
                f"This copy was made while {move.old_output} ran, and the two would share allocations. "
                "Wait until that workflow has ended or paused, and try again."
            )
        request = ev.SetRequested(*self.stamp(state))
        self._append(request, ("relocation",), relocated)
        remember(store.layout.root)
        return self.wait_until_applied(request.id)

    def pause(self) -> State:
        state = self.read().state
        if state.finished:
            return state
        refuse_if_moved(self.store, state, only_stops=True)
        return self.send(ev.PauseRequested(*self.stamp(state)))

    def resume(self, *, clear_hosts: bool = False) -> State:
        view = self.read()
        state = view.state
        view.definitions.catalog.sources()  # A submitter reads every manifest.
        check_unfinished_jobs(view)
        self.keep_environment(state.settings, replace=False)
        at_rest = state.finished and not state.requests and not (state.lease and not state.lease.released)
        if at_rest and not (clear_hosts and state.excluded):
            return state
        refuse_if_moved(self.store, state)
        if "own_allocation" in state.features and (allocation := own_allocation.find_own_allocation()):
            own_allocation.seal_requeued_runners(allocation, self.store, state)
            if state.settings.limits.orders_nodes and not self._shares_allocations(state):
                self._request_and_wait(ev.SetRequested(*self.stamp(state), {}, {"orders_nodes": False}))
        return self.send(ev.ResumeRequested(*self.stamp(state), clear_hosts))

    def _shares_allocations(self, state: State) -> bool:
        rows = scheduler_for(self.store.layout, state.workflow, state.settings).queue()
        ours = {each.scheduler_id for each in state.allocations.values()}
        return rows is None or any(row.scheduler_id in ours and row.phase != "ended" for row in rows)

    def _known_group(self, state: State, name: str) -> str:
        known = list(state.settings.groups)
        if name not in known:
            raise InputError(
                f"There is no group {name!r}.{suggest(name, known) or ' The groups: ' + ', '.join(known)}"
            )
        return name


def _refuse_other_cluster(cluster: str | None, state: State) -> None:
    if cluster not in (None, state.settings.cluster) and not state.local:
        raise InputError(
            f"This workflow was not submitted to cluster {cluster}, and it cannot change clusters. "
            "Leave the cluster out, or submit a new workflow."
        )
