"""What the surviving commits say of the settings, the runners and each job. It tolerates any gap.

A runner's commit is taken just after the last control commit that the runner had read. For any one job, that
is the order in which things happened, and it needs no cut.
"""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

from msgspec import Struct, structs

from walkaway.api.salvage.job_evidence import JobEvidence
from walkaway.api.salvage.remains import Remains
from walkaway.common.ranges import Ranges, merge_ranges
from walkaway.eventstore.fold.control import apply
from walkaway.eventstore.fold.state import Allocation, State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Commit
from walkaway.eventstore.format.layout import CONTROL
from walkaway.submitter.planning.settings import configured_by
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.model.settings import Group, Settings


class RunnerRecord(Struct):
    joined: ev.Joined | None = None
    sealed: ev.Sealed | None = None
    first_time: float = 0.0  # Of its commits, by its own clock.
    last_time: float = 0.0
    others: list[ev.RunnerEvent] = []  # Measurements, hooks' ends and the jobs' own events.


class Batch(Struct):
    added: ev.Added
    redefined: ev.Redefined | None = None
    is_recorded: bool = True  # False: only its request says where its ids begin.
    is_gap: bool = False  # It stands for the lost batches between two others.

    @property
    def stop(self) -> int:
        return self.added.first + sum(self.added.counts)


class Evidence:
    """Of `state`, only what describes the workflow as a whole is kept up. `jobs` has the rest."""

    def __init__(self, remains: Remains) -> None:
        root = remains.store.layout.root
        guess = Settings(os.path.basename(root), os.path.dirname(root), "local", {"default": Group()})
        self.remains = remains
        self.state = State("", guess, 0.0)
        self.has_settings = False
        self.lost_decisions = remains.lost.get(CONTROL, [])
        self.jobs = JobEvidence(self.lost_decisions)
        self.batches: list[Batch] = []
        self.runners: dict[str, RunnerRecord] = defaultdict(RunnerRecord)
        self.allocations: dict[int, Allocation] = {}
        self.is_set_up = False
        self._requests: dict[str, tuple[int, ev.AnyRequest]] = {}  # Those whose answers have not survived.
        decisions = (event for events in remains.decisions.values() for event in events)
        self._answered = {event.request for event in decisions if isinstance(event, ev.Acknowledged)}
        for _, commit in sorted(self._in_order(), key=itemgetter(0)):
            if isinstance(commit, State):
                self._take_snapshot(commit)
            elif commit.stream == CONTROL:
                self._read_control(commit)
            else:
                self._read_runner(commit)
        self._apply_requests(before=None)
        ids = [each.joined.scheduler_id or "" for each in self.runners.values() if each.joined]
        ids += [each.scheduler_id or "" for each in self.allocations.values()]
        if not self.has_settings and any(each[:1].isdecimal() for each in ids):
            self.state.settings = structs.replace(self.state.settings, backend="slurm")

    @property
    def total(self) -> int:
        return self.batches[-1].stop if self.batches else 0

    @property
    def certain_ids(self) -> Ranges:
        return merge_ranges((each.added.first, each.stop) for each in self.batches if each.is_recorded)

    @property
    def may_miss_a_change(self) -> bool:
        """A request and its answer are in two commits, so one lost commit cannot hide a change."""
        return len(self.lost_decisions) > 1

    def _in_order(self) -> Iterator[tuple[tuple[int, int], Commit | State]]:
        remains, start = self.remains, 0
        if remains.snapshot is not None:
            start = remains.snapshot.position
            yield (start, 1), remains.snapshot
        for name, commits in sorted(remains.commits.items()):
            position = 0
            for number, commit in sorted(commits.items()):
                position = max(position, commit.header.position)  # A submitter's seal has none.
                if name == CONTROL:
                    yield (number, 0), commit
                else:
                    yield (
                        (position if remains.is_in_snapshot(name, number) else max(position, start), 2),
                        commit,
                    )

    def _take_snapshot(self, snapshot: State) -> None:
        state = self.state
        state.created_time, state.features = snapshot.created_time, snapshot.features
        state.relocations, state.resized = snapshot.relocations, list(snapshot.resized)
        state.node_settings, state.hook_runs = snapshot.node_settings, snapshot.hook_runs
        updates = {each.batch: each for each in snapshot.redefinitions}
        self.batches = [Batch(added, updates.get(added.batch)) for added in snapshot.batches]
        self._take_settings(snapshot.workflow, snapshot.settings)
        self.allocations |= snapshot.ended_allocations | snapshot.allocations
        self.is_set_up = "setup" in snapshot.hooks_done and not snapshot.hooks_done["setup"].exit_code
        for name, runner in snapshot.runners.items():
            record = self.runners[name]
            record.joined, record.sealed = runner.joined, runner.sealed
            record.last_time = record.last_time or runner.heard_time
        for name, record in self.runners.items():
            if record.sealed is None and snapshot.is_over(name):
                record.sealed = ev.Sealed(False, "dead", "the record of its end was lost")
        self._answered.update(snapshot.request_errors)
        self._requests = {}
        for request in snapshot.requests.values():
            self._note_request(snapshot.position, request)
        self.jobs.take_snapshot(snapshot)

    def _take_settings(self, workflow: str, settings: Settings) -> None:
        self.state.workflow, self.state.settings, self.has_settings = workflow, settings, True
        if (first := settings.first_batch) is None:
            return
        batch = Batch(ev.Added(first.name, 0, first.counts))
        if not self.batches:
            self.batches = [batch]
        elif self.batches[0].added.batch != first.name:  # Later batches were met first.
            rest = self.batches[1:]
            self.batches = []
            for each in (batch, *rest):
                self._add(each)

    def _read_control(self, commit: Commit) -> None:
        state, events = self.state, self.remains.decisions[commit.number]
        state.created_time = state.created_time or commit.header.time
        if (note := commit.header.note) is not None:
            state.features, state.node_settings = note.requires, note.node_settings
            for relocated in note.relocations[len(state.relocations) :]:
                apply(state, relocated)
        # Requests are answered in order, so all earlier ones have been dealt with by now.
        if any(isinstance(event, ev.Acknowledged | ev.Closing) for event in events):
            self._apply_requests(before=commit.number)
        for event in events:
            self._read_decision(commit.number, event)
            self._read_allocation(event)
            self.jobs.read_decision(commit.number, event)
        if commit.header.in_force is not None:
            self._read_decision(commit.number, commit.header.in_force)

    def _read_decision(self, position: int, event: ev.ControlEvent) -> None:
        state = self.state
        match event:
            case ev.Created(workflow, settings):
                self._take_settings(workflow, settings)
            case ev.Configured() | ev.NodesReconfigured() | ev.Resized():
                setup = state.settings.hooks.setup
                apply(state, event)
                self.is_set_up &= state.settings.hooks.setup == setup
            case ev.Admitted() if not self.has_settings:
                state.settings = structs.replace(state.settings, groups=state.settings.groups | event.groups)
            case ev.HookEnded(hook="setup"):
                self.is_set_up = not event.exit_code
            case ev.HookStarted():
                state.hook_runs = event.run
            case ev.Assigned():
                self.is_set_up = True
            case ev.Added():
                self._add(Batch(event))
            case ev.Redefined():
                self.batches[-1].redefined = structs.replace(event, files={})
            case ev.Request():
                self._note_request(position, event)

    def _read_allocation(self, event: ev.ControlEvent) -> None:
        if isinstance(event, ev.AllocationIntended):
            self.allocations[event.number] = Allocation(event, event.after)
        elif isinstance(event, ev.AllocationQueued | ev.AllocationEnded):
            allocation = self.allocations.setdefault(event.number, unknown_allocation(event.number))
            if isinstance(event, ev.AllocationQueued):
                allocation.scheduler_id = event.scheduler_id
            else:
                allocation.ended = event

    def _read_runner(self, commit: Commit) -> None:
        record = self.runners[commit.stream]
        record.first_time, record.last_time = record.first_time or commit.header.time, commit.header.time
        for event in self.remains.events_of(commit):
            if isinstance(event, ev.Started | ev.Ended | ev.Returned):
                self.jobs.read_report(commit.stream, event)
            elif isinstance(event, ev.Joined):
                record.joined = event
            elif isinstance(event, ev.Sealed):
                record.sealed = event
            elif not isinstance(event, ev.Leaving):
                record.others.append(event)

    def _add(self, batch: Batch) -> None:
        if any(each.added.batch == batch.added.batch for each in self.batches):
            return
        while self.batches and self.total > batch.added.first:
            self.batches.pop()  # Its request was refused, in a commit that is lost.
        if gap := batch.added.first - self.total:
            self.batches.append(Batch(ev.Added(f"lost-{self.total}", self.total, (gap,)), is_gap=True))
        self.batches.append(batch)

    # --- Requests whose answers are lost, or were never given

    def _note_request(self, position: int, request: ev.AnyRequest) -> None:
        if request.id not in self._answered:
            self._answered.add(request.id)  # It may land twice.
            self._requests[request.id] = position, request

    def _apply_requests(self, before: int | None) -> None:
        """Each takes effect at the last lost commit that can have answered it, and otherwise at the end."""
        lost = self.lost_decisions[: None if before is None else bisect_right(self.lost_decisions, before)]
        for position, request in list(self._requests.values()):
            if lost and lost[-1] > position:
                self._apply(request, lost[-1])
            elif before is None:
                self._apply(request, max(self.remains.decisions, default=position) + 1)

    def _apply(self, request: ev.AnyRequest, position: int) -> None:
        del self._requests[request.id]
        settings = self.state.settings
        changes: list[ev.ControlEvent] = []
        match request:
            case ev.AddRequested() if request.batches_seen <= len(self.batches):
                added = ev.Added(request.batch, self.total, request.counts)
                self._add(Batch(added, is_recorded=not self.batches))
                limits = structs.replace(settings.limits, pools=request.pools | settings.limits.pools)
                changes = [ev.Configured(request.groups | settings.groups, limits)]
            case ev.UpdateRequested() if request.batches_seen == len(self.batches):
                redefined = ev.Redefined(request.batch, request.sweeps, request.chunks)
                self._add(Batch(ev.Added(request.batch, self.total, request.counts), redefined))
                self.jobs.remove(request.removed)
                self.jobs.run_again(request.rerun, position, restore=True)
                changes = [ev.Resized(request.resized, Resize(), reset=True)]
            case ev.ResubmitRequested():
                self.jobs.run_again(request.jobs, position, restore=False)
                changes = [] if request.resize is None else [ev.Resized(request.jobs, request.resize)]
            case ev.CancelRequested():
                self.jobs.cancel(((0, self.total),) if request.jobs is None else request.jobs, position)
            case ev.SetRequested():
                pass
            case _:
                return
        if isinstance(request, ev.SetRequested | ev.UpdateRequested):
            configured = configured_by(settings, request)
            changes += [] if isinstance(configured, str) else [configured]
        if isinstance(request, ev.ResubmitRequested | ev.UpdateRequested) and request.nodes is not None:
            changes.append(ev.NodesReconfigured(request.nodes))
        for change in changes:
            self._read_decision(position, change)


def unknown_allocation(number: int) -> Allocation:
    return Allocation(ev.AllocationIntended(number, str(number), "default", 1, None), ())
