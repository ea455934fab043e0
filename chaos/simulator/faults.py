"""The storm. Each seed turns on only a few kinds of fault, so that they do not mask each other."""

import errno
import math
from collections.abc import Callable
from random import Random

from chaos.simulator.busy_queue import Crowd
from chaos.simulator.disk import injected
from chaos.simulator.kernel import Call, Machine, Process
from chaos.simulator.schedulers import SlurmFault
from chaos.simulator.slurm import Stint
from chaos.simulator.user import User
from chaos.simulator.workloads import Workload
from chaos.simulator.world import World
from walkaway.common.ranges import Ranges, ids_in, to_ranges
from walkaway.eventstore.fold.state import CANCELED, DROPPED, FAILED, UNMATERIALIZED, State
from walkaway.eventstore.format.versions import FEATURES
from walkaway.submitter.effects.packer import PackSizes
from walkaway.workflow.model.jobs import Resize

WHOLE_STALL_S = 900.0
_DISK_OPS = frozenset(("read", "list", "make_folder", "write_new", "link", "rename", "remove"))
# Most calls are polls, and a fault at one is much like a fault at the next.
_WEIGHTS = {"read": 0.15, "list": 0.05, "sbatch": 25.0, "spawn": 25.0, "scancel": 15.0, "scontrol": 15.0}
_TURNING_POINTS = (
    b'"Closing"', b'"Finished"', b'"Packed"', b'"LeaseAcquired"', b'"LeaseReleased"', b'"Sealed"',
    b'"Condemned"', b'"Paused"', b'"Released"', b'"Acknowledged"',
)  # fmt: skip


class Storm:
    def __init__(self, world: World, user: User, workload: Workload, rng: Random) -> None:
        self._world = world
        self._kernel = world.kernel
        self._slurm = world.slurm
        self._user = user
        self._workload = workload
        self._rng = rng
        self.until_s = rng.choice((60.0, 200.0, 400.0, 800.0))
        self._blows_left = rng.choice((1, 2, 4, 8))  # Kills and stalls at calls.
        self._races_left = rng.choice((0, 1, 3))
        self._kill = self._rate(0.45, 0.002, 0.02)
        self._stall = self._rate(0.45, 0.002, 0.02)
        self._error = self._rate(0.3, 0.003, 0.05)
        self._lie = self._rate(0.3, 0.02, 0.3)
        self._slurm_fault = self._rate(0.35, 0.05, 0.4)
        self._events = self._choose_events()

    def begin(self) -> None:
        world, rng = self._world, self._rng
        self._set_climate()
        world.oracle.calm_since_s = math.inf
        self._kernel.hooks.append(self._at_call)
        for _ in range(rng.choice((1, 2, 4, 7)) if self._events else 0):
            self._kernel.later(rng.uniform(0, self.until_s), self._strike)
        self._kernel.later(self.until_s, self.end)

    def _rate(self, share_of_seeds: float, low: float, high: float) -> float:
        return low * (high / low) ** self._rng.random() if self._rng.random() < share_of_seeds else 0.0

    def _count(self, kind: str, detail: object = "") -> None:
        self._world.faults[kind] += 1
        self._kernel.tell("FAULT", f"{kind} {detail}")

    def _set_climate(self) -> None:
        """What lasts beyond the storm, because a site is simply like that."""
        world, slurm, rng = self._world, self._slurm, self._rng
        world.fs.call_s, world.fs.jitter = rng.choice((0.001, 0.001, 0.02)), 3.0
        world.fs.cache_s = rng.choice((0.0, 0.0, 5.0, 30.0, 90.0))
        if world.fs.cache_s == 5.0 and self._kernel.rng.random() < 0.5:
            self._count("only time clears a cached miss")
            world.fs.cache_s, world.fs.listings_clear_misses = 2.0, False
        if rng.random() < 0.5:
            world.pack_sizes = PackSizes(rng.choice((4, 12, 40)), 10_000, 0, 0, rng.choice((3, 200)), 10_000)
        if rng.random() < 0.4:
            self._count("clocks 10 minutes apart")
            for machine in (world.login, *slurm.machines):
                machine.skew_s = rng.choice((-300.0, 0.0, 300.0))
        if self._upgrade in self._events:
            world.installed = ("pools",) if self._workload.pools else ()
            if self._workload.spec.limits.keeps_open:
                world.installed += ("calls",)
            world.upgrades_in_place = rng.random() < 0.4
        if world.local:
            return
        slurm.wait_s = rng.choice(((0.2, 2.0), (1.0, 15.0), (10.0, 150.0)))
        slurm.tells_end = rng.random() < 0.5
        if rng.random() < 0.35:
            self._count("other users fill the queue")
            slurm.wait_s = (0.2, 2.0)
            crowd = Crowd(rng.choice((4, 20)), rng.choice((40.0, 200.0)), rng.choice((1, 4)))
            busy = slurm.share_with(crowd, by_age=rng.random() < 0.5, seed=rng.randrange(1000))
            if rng.random() < 0.4:
                self._count("maintenance is reserved")
                start_s = rng.uniform(100, 1000)
                busy.reserve(start_s, start_s + 600)
        slurm.signals_everyone = rng.random() < 0.5
        slurm.allows_arrays = rng.random() < 0.8
        slurm.submit_limit = rng.choice((2, 3, 4)) if rng.random() < 0.15 else None
        if rng.random() < 0.25:
            self._count("records purged early")
            slurm.keeps_records_s = rng.choice((2.0, 30.0))
        if self._workload.has_bad_node:
            self._count("bad node")
            rng.choice(slurm.machines[:2]).bad = True

    def end(self) -> None:
        if self._at_call not in self._kernel.hooks:
            return
        self._kernel.hooks.remove(self._at_call)
        self._kernel.tell("FAULT", "the storm is over; what it began runs its course")
        self._world.oracle.calm_since_s = self._kernel.now + 2000.0  # The longest of them is over by then.

    def _duration_s(self) -> float:
        """Within a poll, past the lease, or past the silence that gets a runner sealed."""
        return self._rng.uniform(*self._rng.choices(((1, 20), (60, 250), (1300, 1900)), (3, 5, 1))[0])

    # --- At a call

    def _at_call(self, call: Call) -> None:
        chance, op = self._rng.random, call.op
        weight = _WEIGHTS.get(op, 1.0)
        if op == "link" and any(word in call.data for word in _TURNING_POINTS):
            weight = 6.0
            if self._races_left and self._events and chance() < 0.1:
                self._races_left -= 1
                self._kernel.later(self._rng.choice((0.0, 0.0, 0.5, 5.0)) * chance(), self._strike)
                call.process.sleep(self._rng.choice((0.0, 1.0)))
        if self._blows_left and (draw := chance() / weight) < self._kill + self._stall:
            self._blows_left -= 1
            self._blow(call, kill=draw < self._kill)
        if op in _DISK_OPS:
            if call.done and op in ("link", "rename") and self._lie and chance() < self._lie:
                self._count(f"{op} succeeds and reports failure", call.subject)
                code = self._rng.choice((errno.EEXIST, errno.EIO)) if op == "link" else errno.EIO
                raise injected(code, call.subject)
            if self._error and chance() < self._error:
                code = self._rng.choice((errno.EIO, errno.ESTALE))
                self._count(errno.errorcode[code], _place(call))
                raise injected(code, call.subject)
        elif not call.done and op != "spawn" and chance() < self._slurm_fault:
            raise self._fault_of_slurm(call)

    def _blow(self, call: Call, *, kill: bool) -> None:
        if kill:
            self._count("kill at a call", _place(call))
            call.process.kill()
            return
        seconds = self._duration_s()
        if self._rng.random() < 0.6:
            self._count("stop at a call", f"{_place(call)} for {seconds:.0f} s")
            self._world.stall(call.process, seconds)
        elif call.op in _DISK_OPS:
            self._count("one call hangs", f"{_place(call)} for {seconds:.0f} s")
            call.process.sleep(seconds)

    def _fault_of_slurm(self, call: Call) -> SlurmFault:
        rng = self._rng
        if call.op == "sbatch" and rng.random() < 0.7:
            late_s = rng.choice((0.0, rng.uniform(10, 400)))
            self._count("sbatch shows up late" if late_s else "sbatch times out yet succeeds", _place(call))
            return SlurmFault(late_s)
        if call.op == "squeue" and rng.random() < 0.4:
            self._count("squeue prints an unknown state", _place(call))
            return SlurmFault(garbled=True)
        self._count(f"{call.op} fails", _place(call))
        return SlurmFault()

    # --- At a time

    def _choose_events(self) -> list[Callable[[], None]]:
        anywhere = [self._kill_one, self._stop_one, self._freeze_mount, self._fill_quota, self._start_worker]
        anywhere += [self._stall_filesystem, self._kill_everything]
        users = [self._add, self._cancel, self._resubmit, self._set, self._pause, self._resume]
        users += [self._upgrade, self._relocate, self._update, self._update]
        cluster = [self._preempt, self._requeue, self._suspend, self._power_off, self._cut_off]
        cluster += [self._scancel_me, self._stop_controller, self._refuse_account, self._show_false_reason]
        cluster += [self._preempt_with_grace]
        kinds = anywhere + ([self._terminate_runner] if self._world.local else cluster)
        return self._rng.sample(kinds, self._rng.randint(0, 3)) + self._rng.sample(
            users, self._rng.randint(0, 3)
        )

    def _strike(self) -> None:
        if self._world.oracle.books.groups and self._kernel.now <= self.until_s:
            self._rng.choice(self._events)()

    def _victim(self) -> Process | None:
        processes = list(self._world.processes.values())
        return self._rng.choice(processes) if processes else None

    def _allocation(self, kind: str) -> Stint | None:
        """The lease holder's, more often than not."""
        stints, holder = self._slurm.running(), self._world.oracle.ledger.holder or {}
        holding = [each for each in stints if each.job.id == holder.get("slurm_id")]
        if not stints:
            return None
        stint = self._rng.choice(stints + holding)
        self._count(kind, stint.job.id)
        return stint

    def _kill_one(self) -> None:
        if process := self._victim():
            self._count("kill at a time", process)
            process.kill()

    def _kill_everything(self) -> None:
        if victims := [
            each for each in self._world.processes.values() if each.role in ("runner", "submitter")
        ]:
            self._count("every runner and submitter killed")
            for process in victims:
                process.kill()

    def _stop_one(self) -> None:
        if process := self._victim():
            seconds = self._duration_s()
            self._count("stop at a time", f"{process} for {seconds:.0f} s")
            self._world.stall(process, seconds)

    def _terminate_runner(self) -> None:
        for _, runner in self._world.local_runners:
            if runner.alive:
                self._count("TERM to a local runner", runner)
                self._world.oracle.true_causes.add("signal")
                runner.terminate()

    def _freeze_mount(self) -> None:
        if process := self._victim():
            seconds = self._duration_s()
            self._count("one mount freezes", f"{process.machine.name} for {seconds:.0f} s")
            process.machine.frozen_until_s = self._kernel.now + seconds

    def _stall_filesystem(self) -> None:
        self._count("the filesystem stalls for 15 minutes")
        self._world.fs.stalled_until_s = self._kernel.now + WHOLE_STALL_S

    def _fill_quota(self) -> None:
        seconds = self._duration_s()
        self._count("full quota", f"for {seconds:.0f} s")
        self._world.fs.full_until_s = self._kernel.now + seconds

    def _start_worker(self) -> None:
        world, rng = self._world, self._rng
        worker = world.start_worker(rng.choice((world.login, Machine(f"w{len(world.workers)}"))))
        self._count("a worker joins", worker)
        self._kernel.later(rng.uniform(20, 900), worker.terminate)

    def _preempt(self) -> None:
        if stint := self._allocation("preemption"):
            self._slurm.end(stint, "PREEMPTED")

    def _preempt_with_grace(self) -> None:
        if stint := self._allocation("preemption with a grace"):
            self._slurm.preempt(stint, self._rng.uniform(5, 600), self._rng.choice(("PREEMPTED", "REQUEUED")))

    def _requeue(self) -> None:
        if stint := self._allocation("requeue"):
            self._slurm.end(stint, "REQUEUED")

    def _suspend(self) -> None:
        if stint := self._allocation("suspension"):
            self._slurm.suspend(stint, self._duration_s())

    def _power_off(self) -> None:
        if stint := self._allocation("a node loses power"):
            self._slurm.power_off(stint, self._rng.choice((34.0, 300.0)), self._node_failure())

    def _cut_off(self) -> None:
        if stint := self._allocation("a NODE_FAIL node keeps running"):
            self._slurm.cut_off(stint, self._duration_s(), self._node_failure())

    def _node_failure(self) -> str:
        return "REQUEUED" if self._rng.random() < 0.2 else "NODE_FAIL"

    def _scancel_me(self) -> None:
        if self._slurm.live:
            self._count("scancel --me")
            self._world.oracle.user_canceled_everything()
            for job in list(self._slurm.live.values()):
                self._slurm.cancel(job)

    def _stop_controller(self) -> None:
        seconds = self._rng.uniform(20, 400)
        self._count("the controller is down", f"for {seconds:.0f} s")
        self._slurm.down_until_s = self._kernel.now + seconds

    def _refuse_account(self) -> None:
        seconds = self._rng.uniform(20, 400)
        self._count("sbatch refuses the account", f"for {seconds:.0f} s")
        self._world.oracle.true_causes.add("refused")
        self._slurm.refusing_until_s = self._kernel.now + seconds

    def _show_false_reason(self) -> None:
        """Only once, since a reason that is there at each look for minutes is rightly believed."""
        if not self._slurm.false_reason_until_s:
            seconds = self._rng.uniform(30, 80)
            self._count("squeue shows a false InvalidAccount", f"for {seconds:.0f} s")
            self._slurm.false_reason_until_s = self._kernel.now + seconds

    # --- The user

    def _some_jobs(self, state: State) -> Ranges:
        jobs = range(len(state.job_states))
        return to_ranges(self._rng.sample(jobs, min(self._rng.randint(1, 4), len(jobs))))

    def _to_resubmit(self, state: State) -> Ranges:
        if self._rng.random() < 0.4:
            return state.select(FAILED, CANCELED, DROPPED)
        return to_ranges(
            job for job in ids_in(self._some_jobs(state)) if state.job_states[job] != UNMATERIALIZED
        )

    def _add(self) -> None:
        working = [each for each in self._slurm.running() if each.worked and each.halted_at_s is None]
        inside = self._rng.choice(working) if working and self._rng.random() < 0.3 else None
        self._count("add", self._user.add(self._workload.addition(), inside=inside))

    def _upgrade(self) -> None:
        """The user installs a newer release, and adds jobs that need one of its features."""
        self._world.installed = FEATURES
        self._count("an upgrade", self._user.add(self._workload.addition(), features=FEATURES[-1:]))

    def _relocate(self) -> None:
        self._world.installed = FEATURES
        self._count("set --relocate", self._user.relocate())

    def _update(self) -> None:
        self._world.installed = FEATURES
        self._count(
            "update", self._user.update(self._workload.edited(), refresh_env=self._rng.random() < 0.1)
        )

    def _cancel(self) -> None:
        self._count("cancel", self._user.cancel(self._some_jobs if self._rng.random() < 0.75 else None))

    def _resubmit(self) -> None:
        cpus = 1 if self._workload.has_ranks else 2  # The real command refuses a size that fits no node.
        resize = self._rng.choice((None, None, Resize(cpus=cpus), Resize(retries=1)))
        self._count("resubmit", self._user.resubmit(self._to_resubmit, resize))

    def _set(self) -> None:
        rng = self._rng
        if self._workload.pools and rng.random() < 0.5:
            self._count("set --pool", self._user.set(pools={"db": rng.randint(2, 5)}))
            return
        change = rng.choice(
            ({"max_nodes": rng.choice((2, 4))}, {"slots": rng.choice((2, 5))}, {"qos": "high"})
        )
        self._count("set", self._user.set({rng.choice(self._workload.groups): dict(change)}))

    def _pause(self) -> None:
        self._count("pause", self._user.pause())

    def _resume(self) -> None:
        self._count("resume", self._user.resume(clear_hosts=self._rng.random() < 0.3))


def _place(call: Call) -> str:
    return f"{call.process} {'after' if call.done else 'before'} {call.op} {call.subject}"
