"""A real submitter and store, stepped a round at a time, with scripted runners, queue and clock."""

import itertools
import os

from walkaway.api.sender import write_batch
from walkaway.api.update import plan_update
from walkaway.common.ranges import merge_ranges, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, CANCELED, READY, STATE_NAMES
from walkaway.eventstore.fold.validate import state_problems
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import control_decoder
from walkaway.eventstore.format.versions import FEATURES
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.clock import Task
from walkaway.eventstore.log.disk import SystemDisk
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream
from walkaway.reports.workflow_view import WorkflowView
from walkaway.schedulers.base import QueueRow, Refusal
from walkaway.schedulers.registry import backend_named
from walkaway.submitter.effects.packer import PackSizes
from walkaway.submitter.from_command import append_request, create
from walkaway.submitter.loop import Submitter, SubmitterLocation
from walkaway.submitter.planning.index.dependencies import DependencyTracker
from walkaway.workflow.compile.batch import compile_batch
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.read.builder import WorkflowBuilder
from walkaway.workflow.spec.options import Options
from walkaway.workflow.update.origin import origin_of

GIB = 1 << 30


class StillClock:
    """Time passes only in sleeps, and background calls run at once."""

    def __init__(self):
        self.time = 1_000_000.0
        self._tokens = itertools.count(1)

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += max(seconds, 0)

    monotonic = now
    wait_for_wakeup = sleep

    def background(self, call):
        task = Task(call)
        task.run()
        return task

    def parallel(self, call, items):
        return [call(item) for item in items]

    def random(self):
        return 0.5

    def token(self):
        return f"{next(self._tokens):08x}{os.urandom(4).hex()}"


class UnsyncedDisk(SystemDisk):
    def write_new(self, path, data):
        with open(path, "xb") as file:
            file.write(data)


def make_store(folder, features=FEATURES):
    os.makedirs(f"{folder}/events", exist_ok=True)
    os.makedirs(f"{folder}/jobs", exist_ok=True)
    return Store(str(folder), UnsyncedDisk(), StillClock(), features)


class ScriptedHost:
    def __init__(self, clock=None, pid=1):
        self.clock = clock
        self.process = ev.Process("head", pid, "")
        self.terminated = self.retiring = False
        self.hooks = []
        self.hook_codes = {}

    def is_gone(self, process):
        return False

    def run_hook(self, hook, run, settings, env):
        self.hooks.append((hook, env.get("WALKAWAY_STATE")))
        return self.hook_codes.get(hook, 0), "it broke"

    def stop_hooks(self):
        pass

    wake_runner = stop_hooks

    def wait_for_commit(self, position, seconds):
        self.clock.wait_for_wakeup(seconds)


class ScriptedQueue:
    capabilities = backend_named("slurm").capabilities

    def __init__(self):
        self.rows = {}
        self.orders = []
        self.refusal = None
        self.limit = 10_000
        self.down = False
        self.forgotten = set()
        self.refused_groups = set()
        self.only_host = None
        self.asked = 0

    def submit(self, order):
        self.orders.append(order)
        if sum(row.phase != "ended" for row in self.rows.values()) + order.count > self.limit:
            return Refusal("limit", "AssocMaxSubmitJobLimit")
        if order.group_name in self.refused_groups:
            return Refusal("limit", "QOSMaxSubmitJobPerUserLimit")
        if self.only_host in order.exclude:
            return Refusal("permanent", "Requested node configuration is not available")
        if self.refusal:
            return self.refusal
        ids = [str(100 + len(self.rows) + index) for index in range(order.count)]
        for index, scheduler_id in enumerate(ids):
            self.rows[scheduler_id] = QueueRow(scheduler_id, str(order.number + index), "pending", "PENDING")
        return ids

    def queue(self, also=()):
        self.asked += 1
        return (
            None
            if self.down
            else [row for row in self.rows.values() if row.scheduler_id not in self.forgotten]
        )

    def set(self, scheduler_id, phase, state, **fields):
        self.rows[scheduler_id] = QueueRow(
            scheduler_id, self.rows[scheduler_id].token, phase, state, **fields
        )

    def cancel(self, scheduler_ids):
        for scheduler_id in scheduler_ids:
            self.set(scheduler_id, "ended", "CANCELLED")
        return True

    def set_dependency(self, scheduler_id, after):
        return True

    def output_tail(self, number, scheduler_id):
        return "no such interpreter"


class ScriptedRunner:
    def __init__(self, desk, name, joined, left_s):
        self.desk, self.id, self.scheduler_id = desk, name, joined.scheduler_id
        self.stream = Stream(desk.store, name)
        self.drains_at = desk.clock.time + left_s
        self.alive = True
        self.write(joined)

    def write(self, *events):
        now = self.written_at = self.desk.clock.time
        position, left_s = self.desk.state.position, self.drains_at - now
        draft = self.stream.draft(events, self.id, now, position=position, left_s=left_s)
        self.alive &= self.stream.append(draft) is draft

    @property
    def record(self):
        return self.desk.state.runners.get(self.id)

    @property
    def jobs(self):
        return [self.desk.name(job) for job in self.record.held]

    def start(self, *names):
        jobs = map(self.desk.job, names)
        self.write(*(ev.Started(job, self.desk.state.starts(job) + 1, self.desk.clock.time) for job in jobs))

    def run(self, *names, outcome="succeeded", seconds=1.0, **fields):
        """Start these jobs, unless they have started, and end them."""
        events, now = [], self.desk.clock.time
        for job in map(self.desk.job, names):
            attempt = self.desk.state.starts(job)
            if job not in self.record.running:
                attempt += 1
                events.append(ev.Started(job, attempt, now))
            code = {"exit_code": int(outcome != "succeeded")}
            events.append(ev.Ended(job, attempt, now, outcome, seconds, **code | fields))
        self.write(*events)

    def give_back(self, *names):
        self.write(ev.Returned(to_ranges(map(self.desk.job, names))))

    def leave(self, reason="idle", detail=""):
        self.write(ev.Sealed(True, reason, detail))
        self.die("COMPLETED")

    def die(self, state="NODE_FAIL"):
        self.alive = False
        self.desk.queue.set(self.scheduler_id, "ended", state, elapsed_s=60.0)


class Desk:
    def __init__(self, folder, flow, sizes=None, features=FEATURES, **options):
        self.store = make_store(folder, features)
        self.clock, self.queue = self.store.clock, ScriptedQueue()
        self.sizes = sizes or PackSizes()
        self.runners = []
        self.events = []
        options = Options.of(**{"walltime": "1h", "queue_poll": 1} | options)
        settings = compile_settings(flow.spec(), options, cwd="/", backend="slurm")
        draft = compile_batch(flow.spec(), options, batch="first", groups=settings.groups, earlier=None)
        write_batch(self.store, draft)
        self.store.put_job_file(*origin_of(flow.spec(), options, settings, draft).as_job_file(draft.batch))
        request = ev.AddRequested("submit", {}, draft.batch, draft.counts, 0)
        assert create(self.store, ScriptedHost(), ev.Created("desk", settings), request, draft.features)
        self.take_over()
        self.step(5)

    def history(self):
        return History(self.store, keep=True)

    def take_over(self, post=None, history=None):
        self.host = ScriptedHost(self.store.clock)
        history = history or self.history()
        self.submitter = Submitter(history, self.host, self.queue, post or SubmitterLocation(), self.sizes)
        self.submitter.acquire("expired")
        self.state = history.state
        self.definitions = Definitions(self.state, self.store.read_job_file)

    def step(self, rounds=1):
        """Returns the events that these rounds committed."""
        first = len(self.events)
        for _ in range(rounds):
            for runner in self.runners:
                if runner.alive and self.clock.time - runner.written_at > 20:
                    runner.write()
            position = self.state.position
            self.submitter.step()
            self.validate()
            for number in range(position + 1, self.state.position + 1):
                self.events += control_decoder.decode_lines(self.submitter.history.control.read(number).body)
        return self.events[first:]

    def validate(self):
        """Whatever is kept up step by step must equal what it follows from. It runs after every round."""
        state, index = self.state, self.submitter._jobs
        assert list(state_problems(state)) == []
        ready, blocked = state.select(READY), state.select(BLOCKED)
        anew = DependencyTracker(state, self.definitions).classify(merge_ranges((*ready, *blocked)))
        assert anew == {READY: ready, BLOCKED: blocked, CANCELED: ()}
        in_line = sum(queue.waiting for queues in index.ready.by_group().values() for queue in queues)
        assert in_line == state.counts[READY]

    def pending(self, *, standby=False):
        live = self.state.allocations.values()
        return [a for a in live if a.state == "pending" and bool(a.after) == standby and not a.condemned]

    def grant(
        self,
        allocation=None,
        *,
        cpus=4,
        memory_bytes=8 * GIB,
        gpus=0,
        left_s=3500,
        host=None,
        rounds=1,
        features=None,
    ):
        """Start a pending allocation, and return its runner."""
        allocation = allocation or self.pending()[0]
        self.queue.set(allocation.scheduler_id, "running", "RUNNING")
        process = ev.Process(host or f"n{len(self.runners) + 1}", 7, "")
        shape, intent = Resources(cpus, memory_bytes, gpus), allocation.intent
        joined = ev.Joined(
            process,
            shape,
            intent.group,
            intent.token,
            allocation.scheduler_id,
            features=intent.features if features is None else features,
        )
        self.runners.append(ScriptedRunner(self, f"0-{len(self.runners) + 1:04d}", joined, left_s))
        self.step(rounds)
        return self.runners[-1]

    def add(self, flow):
        catalog, groups = self.definitions.catalog, self.state.settings.groups
        draft = compile_batch(
            flow.spec(), Options(), batch=self.clock.token(), groups=groups, earlier=catalog
        )
        write_batch(self.store, draft)
        return self.request(ev.AddRequested, draft.batch, draft.counts, len(self.state.batches))

    def plan_update(self, flow):
        """The request, whose files are written."""
        update = plan_update(WorkflowView(self.history()), flow.spec())
        for name, data in update.files.items():
            self.store.put_job_file(name, data)
        return update.request

    def update(self, flow, rounds=3):
        append_request(self.store, self.host, self.plan_update(flow), ("updates", "shared_gates"))
        return self.step(rounds)

    def join_worker(self):
        joined = ev.Joined(
            ev.Process("workstation", 7, ""), Resources(4, 8 * GIB), features=self.store.features
        )
        self.runners.append(ScriptedRunner(self, f"0-{len(self.runners) + 1:04d}", joined, 1e6))
        self.step()
        return self.runners[-1]

    def visit(self):
        """Take over as a user's command does, and stay for as long as that would."""
        self.take_over()
        self.host.retiring = True
        while not self.state.lease.released:
            self.step()

    def request(self, kind, *fields, rounds=3):
        append_request(self.store, self.host, kind(self.clock.token(), {}, *fields))
        return self.step(rounds)

    def job(self, name):
        return name if isinstance(name, int) else self.definitions.catalog.find(name)[0][0]

    def jobs(self, *names):
        return to_ranges(map(self.job, names))

    def name(self, job):
        return self.definitions.catalog.name_of(job)

    def state_of(self, name):
        return STATE_NAMES[self.state.job_states[self.job(name)]]

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


def flow_of(hooks=None, **jobs):
    """A workflow from job names and their keys."""
    flow = WorkflowBuilder(name="test", **hooks or {})
    for name, keys in jobs.items():
        flow.add("true", name=name, **keys)
    return flow


def many(count, **keys):
    flow = WorkflowBuilder(name="test")
    flow.add("true", name="j{n}", sweep={"n": f"1..{count}"}, **keys)
    return flow


class UncheckedDesk(Desk):
    """For benchmarks, which would otherwise time a look at every job in every round."""

    def validate(self):
        pass
