"""Slurm's controller, as chaos/testbed/slurm-facts.md found it. Each allocation takes whole nodes."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from chaos.simulator.busy_queue import BusyQueue, Crowd, Request
from chaos.simulator.jobs import JobProcess
from chaos.simulator.kernel import Machine, Member, Process
from walkaway.schedulers.base import Order, QueueRow
from walkaway.wiring.boot import RunnerStart
from walkaway.workflow.model.settings import Group

if TYPE_CHECKING:
    from chaos.simulator.world import World

LIMIT_TICK_S = 30.0
KILL_WAIT_S = 30.0
REQUEUE_DELAY_S = 120.0


@dataclass(eq=False)
class SlurmJob:
    id: str
    token: str
    order: Order
    after: tuple[str, ...]
    state: str = "PENDING"
    eligible_s: float | None = None  # When it reaches the front of the queue.
    restarts: int = 0
    stint: "Stint | None" = None
    ended_s: float = math.inf
    request: Request | None = None  # Its entry in a busy queue.
    granted_s: float | None = None

    @property
    def limit_s(self) -> float | None:
        return self.granted_s or self.order.time_s or self.order.group.walltime_s

    @property
    def is_waiting_standby(self) -> bool:
        return self.state == "PENDING" and self.order.generation > 0


@dataclass(eq=False)
class Stint:
    """One run of an allocation. A requeue makes another."""

    job: SlurmJob
    machines: list[Machine]
    started_s: float
    members: dict[Member, None] = field(default_factory=dict)
    runners: list[Process] = field(default_factory=list)
    suspended_s: float = 0.0
    halted_at_s: float | None = None  # Suspended or ended.
    ending: str | None = None
    grace_ends_s: float | None = None  # It is preempted.
    cut_off: bool = False
    dark: bool = False  # A node is off, and Slurm has yet to notice.
    over: bool = False
    worked: bool = False

    def elapsed_s(self, now_s: float) -> float:
        return (now_s if self.halted_at_s is None else self.halted_at_s) - self.started_s - self.suspended_s


class Slurm:
    def __init__(self, world: "World", nodes: int) -> None:
        self.free = [Machine(f"n{index + 1}") for index in range(nodes)]
        self.machines = list(self.free)
        self.jobs: dict[str, SlurmJob] = {}
        self.live: dict[str, SlurmJob] = {}
        self.stints: list[Stint] = []
        self.in_flight = 0  # Calls of sbatch that it has yet to take up.
        self.wait_s = (1.0, 10.0)  # In the queue.
        self.keeps_records_s = 300.0
        self.submit_limit: int | None = None
        self.allows_arrays = True
        self.signals_everyone = False  # As proctrack/linuxproc does. Otherwise only runners get TERM.
        self.down_until_s = 0.0
        self.refusing_until_s = 0.0  # As with an account that has run out.
        self.false_reason_until_s = 0.0  # As when 23.11 shows InvalidAccount for jobs that it then starts.
        self.tells_end = True  # Before 23.02, a job's environment does not say when it ends.
        self.busy: BusyQueue | None = None  # Without one, each job waits for a random `wait_s`.
        self._world = world
        self._kernel = world.kernel
        self._last_id = 100

    def share_with(self, crowd: Crowd, *, by_age: bool, seed: int = 0) -> BusyQueue:
        self.busy = BusyQueue(self._kernel, self.free, crowd, by_age=by_age, seed=seed)
        self.busy.schedule()
        return self.busy

    def accept(self, order: Order) -> list[str]:
        self._last_id += 1
        tasks = [(str(self._last_id), order.token)]
        if order.count > 1:
            tasks = [(f"{self._last_id}_{task}", str(int(order.token) + task)) for task in range(order.count)]
        for scheduler_id, token in tasks:
            self.jobs[scheduler_id] = self.live[scheduler_id] = SlurmJob(
                scheduler_id, token, order, order.after
            )
            self._kernel.tell("slurm", f"queues {scheduler_id}, token {token}, after {list(order.after)}")
        self._world.oracle.order_accepted(order)
        self.schedule()
        return [scheduler_id for scheduler_id, _ in tasks]

    def accept_users_own(self, group: Group) -> SlurmJob:
        """An allocation that no workflow has ordered, and so has no token. A worker starts on each node."""
        self._last_id += 1
        job = SlurmJob(str(self._last_id), "", Order("", "", 0, "", "default", group), ())
        self.jobs[job.id] = self.live[job.id] = job
        self.schedule()
        return job

    def rows(self, also: Collection[str] = ()) -> list[QueueRow]:
        now_s, rows = self._kernel.now, []
        for job in self.jobs.values():
            if not job.token and job.id not in also:
                continue
            stint = job.stint
            elapsed_s = 0.0 if stint is None else float(int(stint.elapsed_s(now_s)))
            left_s = max((job.limit_s or math.inf) - elapsed_s, 0.0)
            if job.id not in self.live:
                if now_s < job.ended_s + self.keeps_records_s:
                    rows.append(QueueRow(job.id, job.token, "ended", job.state, elapsed_s=elapsed_s))
            elif stint is None:
                rows.append(self._pending_row(job, left_s))
            elif stint.ending:
                rows.append(QueueRow(job.id, job.token, "ending", "COMPLETING", elapsed_s=elapsed_s))
            else:
                rows.append(QueueRow(job.id, job.token, "running", job.state, "", False, elapsed_s, left_s))
        return rows

    def _pending_row(self, job: SlurmJob, left_s: float) -> QueueRow:
        reason, starts_in_s = "Priority", None
        is_false = self._kernel.now < self.false_reason_until_s and not self._is_blocked(job)
        if is_false:
            reason = "InvalidAccount"
        elif self._is_blocked(job):
            reason = "Dependency"
        elif self._is_throttled(job):
            reason = "JobArrayTaskLimit"
        elif self.busy is not None:
            starts_in_s = self.busy.forecast_s(job.request)
        return QueueRow(
            job.id, job.token, "pending", job.state, reason, is_false, 0.0, left_s, starts_in_s=starts_in_s
        )

    def running(self) -> list[Stint]:
        return [job.stint for job in self.live.values() if job.stint and not job.stint.ending]

    def schedule(self) -> None:
        kernel = self._kernel
        if self.busy is not None:
            for job in self.live.values():
                if job.stint is None and job.request is None:
                    self._enter(job, self.busy)
            kernel.later(kernel.rng.uniform(*self.wait_s), self._start_eligible)
            return
        for job in self.live.values():
            if job.stint is None and job.eligible_s is None and not self._is_blocked(job):
                wait_s = kernel.rng.uniform(*self.wait_s) + REQUEUE_DELAY_S * bool(job.restarts)
                job.eligible_s = kernel.now + wait_s
                kernel.later(wait_s, self._start_eligible)

    def _enter(self, job: SlurmJob, busy: BusyQueue) -> None:
        def start(machines: list[Machine], granted_s: float) -> None:
            job.request, job.granted_s = None, granted_s if granted_s < math.inf else None
            self._start(job, machines)

        job.request = Request(
            next(busy.submissions),
            job.order.group.nodes_per_allocation,
            job.limit_s or math.inf,
            start,
            is_blocked=lambda: self._is_blocked(job),
            is_throttled=lambda: self.down_until_s > self._kernel.now or self._is_throttled(job),
            least_s=job.order.time_min_s,
            exclude=job.order.exclude,
        )
        busy.pending.append(job.request)

    def cancel(self, job: SlurmJob) -> None:
        if job.id in self.live and job.stint is None:
            self._close(job, "CANCELLED")
        elif job.stint is not None:
            if job.stint.ending == "REQUEUED":
                job.stint.ending = "CANCELLED"
            self.end(job.stint, "CANCELLED")

    def end(self, stint: Stint, state: str) -> None:
        """CONT and TERM, then KILL. The state REQUEUED sends it back into the queue."""
        if stint.ending or stint.over:
            return
        kernel = self._kernel
        kernel.tell("slurm", f"ends {stint.job.id} as {state}")
        stint.ending = state
        stint.halted_at_s = kernel.now if stint.halted_at_s is None else stint.halted_at_s
        for member in list(stint.members):
            member.resume("suspend")
            member.resume("stop")
        for member in list(stint.members):
            if self.signals_everyone or member in stint.runners:
                kernel.later(kernel.rng.uniform(0, 0.03), member.terminate)
        kernel.later(KILL_WAIT_S, lambda: self._kill_all(stint))
        self.member_left(stint)

    def preempt(self, stint: Stint, grace_s: float, state: str) -> None:
        """CONT and TERM to the steps, which the runners and some jobs have. `end` follows after the grace."""
        if stint.halted_at_s is not None or stint.grace_ends_s is not None:
            return
        kernel = self._kernel
        kernel.tell("slurm", f"preempts {stint.job.id} with {grace_s:.0f} s of grace")
        stint.grace_ends_s = kernel.now + grace_s
        for member in list(stint.members):
            member.resume("stop")
        for member in list(stint.members):
            if member in stint.runners or (isinstance(member, JobProcess) and kernel.rng.random() < 0.5):
                kernel.later(kernel.rng.uniform(0, 0.03), member.terminate)
        kernel.later(grace_s, lambda: self.end(stint, state))

    def suspend(self, stint: Stint, seconds: float) -> None:
        if stint.halted_at_s is not None:
            return
        stint.halted_at_s, stint.job.state = self._kernel.now, "SUSPENDED"
        for member in stint.members:
            member.stop("suspend")

        def resume() -> None:
            if not stint.ending and not stint.over:
                stint.suspended_s, stint.halted_at_s = stint.suspended_s + seconds, None
                stint.job.state = "RUNNING"
            for member in list(stint.members):
                member.resume("suspend")

        self._kernel.later(seconds, resume)

    def power_off(self, stint: Stint, noticed_s: float, state: str) -> None:
        """One node dies, and no signal reaches its processes."""
        stint.dark, machine = True, self._kernel.rng.choice(stint.machines)
        for member in list(stint.members):
            host = member.run.host if isinstance(member, JobProcess) else getattr(member, "identity").host  # noqa: B009
            if host == machine.name:
                member.kill()

        def notice() -> None:
            stint.dark = False
            self.end(stint, state)
            self.member_left(stint)

        self._kernel.later(noticed_s, notice)

    def cut_off(self, stint: Stint, seconds: float, state: str) -> None:
        """Slurm gives the allocation up, and its processes run on."""
        stint.cut_off = True
        for member in stint.members:
            if isinstance(member, JobProcess):
                member.run.cut_off = True
        stint.ending = state
        self._finish(stint)
        self._kernel.later(seconds, lambda: self._kill_all(stint))

    def member_left(self, stint: Stint) -> None:
        if stint.dark or any(runner.alive for runner in stint.runners):
            return
        # The batch process has exited, and Slurm kills what is left.
        stint.ending = stint.ending or ("FAILED" if any(r.exit_code for r in stint.runners) else "COMPLETED")
        self._kernel.later(self._kernel.rng.uniform(0.01, 1.0), lambda: self._kill_all(stint))

    def _kill_all(self, stint: Stint) -> None:
        for member in list(stint.members):
            member.kill()
        self._finish(stint)
        if stint.machines:
            self.free += stint.machines
            stint.machines = []
            self._start_eligible()

    def _finish(self, stint: Stint) -> None:
        if stint.over:
            return
        job, stint.over = stint.job, True
        self._world.oracle.allocation_ended()
        stint.halted_at_s = self._kernel.now if stint.halted_at_s is None else stint.halted_at_s
        if stint.ending == "REQUEUED":
            job.state, job.stint, job.eligible_s, job.after = "PENDING", None, None, ()
            job.restarts, job.granted_s = job.restarts + 1, None
            self._kernel.tell("slurm", f"requeues {job.id}")
            self.schedule()
        else:
            self._close(job, stint.ending or "FAILED")

    def _close(self, job: SlurmJob, state: str) -> None:
        job.state, job.ended_s = state, self._kernel.now
        del self.live[job.id]
        if self.busy is not None and job.request is not None:
            self.busy.pending.remove(job.request)
        self._kernel.tell("slurm", f"{job.id} is {state}")
        self.schedule()
        self._world.look_for_quiet()

    def _is_blocked(self, job: SlurmJob) -> bool:
        return any(each in self.live for each in job.after)

    def _is_throttled(self, job: SlurmJob) -> bool:
        if not job.order.throttle:
            return False
        array = job.id.partition("_")[0] + "_"
        return (
            sum(each.stint is not None and each.id.startswith(array) for each in self.live.values())
            >= job.order.throttle
        )

    def _start_eligible(self) -> None:
        kernel = self._kernel
        if self.down_until_s > kernel.now:
            kernel.later(self.down_until_s - kernel.now + 0.001, self._start_eligible)
            return
        if self.busy is not None:
            self.busy.schedule()
            return
        for job in list(self.live.values()):
            is_due = job.stint is None and job.eligible_s is not None and job.eligible_s <= kernel.now
            if is_due and not self._is_throttled(job):
                usable = [machine for machine in self.free if machine.name not in job.order.exclude]
                if len(usable) >= job.order.group.nodes_per_allocation:
                    # Slurm favours the same few nodes, so a new runner often finds an old one's cache.
                    usable.sort(key=lambda machine: (len(machine.name), machine.name))
                    self._start(job, usable[: job.order.group.nodes_per_allocation])

    def _start(self, job: SlurmJob, machines: list[Machine]) -> None:
        world, walltime_s = self._world, job.limit_s
        told_s = walltime_s if self.tells_end else job.order.time_min_s or walltime_s
        job.state = "RUNNING"
        stint = job.stint = Stint(job, machines, self._kernel.now)
        self.stints.append(stint)
        self._kernel.tell("slurm", f"starts {job.id} on {' '.join(each.name for each in machines)}")
        for index, machine in enumerate(machines):
            self.free.remove(machine)
            process = world.new_process(machine, "runner", stint)
            stint.runners.append(process)
            place = (job.order, job.token, job.id, job.restarts, index, told_s)
            start = RunnerStart(process.identity, world.shape, *place)
            if not job.token:
                start = replace(start, order=None, token=None, walltime_s=walltime_s)
            world.start_runner(process, start, stint)
        world.oracle.allocation_started(stint)
        if walltime_s is not None:
            self._enforce_limit(stint, walltime_s + self._kernel.rng.uniform(0, LIMIT_TICK_S))

    def _enforce_limit(self, stint: Stint, limit_s: float) -> None:
        if stint.ending:
            return
        left_s = limit_s - stint.elapsed_s(self._kernel.now)
        if left_s < 0.001:
            self.end(stint, "TIMEOUT")
        else:
            suspended = stint.halted_at_s is not None
            self._kernel.later(max(left_s, 5.0 * suspended), lambda: self._enforce_limit(stint, limit_s))
