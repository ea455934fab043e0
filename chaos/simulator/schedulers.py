"""One process's Scheduler: Slurm's commands, or the local process table."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import structs

from chaos.simulator.kernel import Process
from walkaway.schedulers.base import Order, QueueRow, Refusal
from walkaway.schedulers.local import local_id
from walkaway.schedulers.registry import backend_named
from walkaway.wiring.boot import RunnerStart

if TYPE_CHECKING:
    from chaos.simulator.world import World

CONNECT_TIMEOUT_S = 9.0


class SlurmFault(Exception):
    """Raised by a hook before a Slurm call. `late_s` makes a failed sbatch take effect that much later."""

    def __init__(self, late_s: float | None = None, garbled: bool = False) -> None:
        self.late_s = late_s
        self.garbled = garbled  # squeue answers, with a state that nobody knows.


class SimScheduler:
    capabilities = backend_named("slurm").capabilities

    def __init__(self, world: "World", process: Process) -> None:
        self._world = world
        self._slurm = world.slurm
        self._kernel = world.kernel
        self._process = process

    def submit(self, order: Order) -> list[str] | Refusal:
        self._process.wait_until_runnable()
        self._world.oracle.sbatch_called(self._process, order)
        fault = self._begin("sbatch", order.token)
        result = self._answer(order, fault)
        if isinstance(result, Refusal):
            self._kernel.tell(self._process, f"sbatch of token {order.token}: {result.message}")
            self._world.oracle.order_refused(order)
            self._process.sleep(CONNECT_TIMEOUT_S if fault else 0.0)
        self._process.call("sbatch", order.token, done=True)
        return result

    def queue(self, also: Collection[str] = ()) -> list[QueueRow] | None:
        fault = self._begin("squeue", "")
        if fault is not None and not fault.garbled:
            self._process.sleep(CONNECT_TIMEOUT_S)
            return None
        rows = [structs.replace(row, suspended=row.state == "SUSPENDED") for row in self._slurm.rows(also)]
        if fault is not None:
            rows = [structs.replace(row, phase="unknown", state="NEW_STATE", suspended=False) for row in rows]
        self._process.sleep(self._kernel.rng.uniform(0.01, 0.3))
        self._process.call("squeue", "", done=True)
        return rows

    def cancel(self, scheduler_ids: list[str]) -> bool:
        self._process.wait_until_runnable()
        self._world.oracle.scancel_called(scheduler_ids)
        if self._begin("scancel", " ".join(scheduler_ids)):
            return False
        self._kernel.tell(self._process, f"scancel {' '.join(scheduler_ids)}")
        for scheduler_id in scheduler_ids:
            self._slurm.cancel(self._slurm.jobs[scheduler_id])
        self._process.call("scancel", " ".join(scheduler_ids), done=True)
        return True

    def set_dependency(self, scheduler_id: str, after: list[str]) -> bool:
        if self._begin("scontrol", scheduler_id):
            return False
        job = self._slurm.live.get(scheduler_id)
        if job is None or job.stint is not None:
            return False
        self._kernel.tell(self._process, f"points {scheduler_id} at {after}")
        job.after, job.eligible_s = tuple(after), None
        self._slurm.schedule()
        self._process.call("scontrol", scheduler_id, done=True)
        return True

    def output_tail(self, number: int, scheduler_id: str) -> str:
        return ""

    def _begin(self, op: str, subject: str) -> SlurmFault | None:
        try:
            self._process.call(op, subject)
        except SlurmFault as fault:
            return fault
        self._process.sleep(self._kernel.rng.uniform(0.01, 0.3))
        return SlurmFault() if self._slurm.down_until_s > self._kernel.now else None

    def _answer(self, order: Order, fault: SlurmFault | None) -> list[str] | Refusal:
        slurm, count = self._slurm, self._world.faults
        if fault is not None and fault.late_s is None:
            return Refusal("passing", "Unable to contact slurm controller")
        if fault is not None and fault.late_s is not None:
            slurm.in_flight += 1
            self._kernel.later(fault.late_s, lambda: self._accept_late(order))
            return Refusal("unknown", "Socket timed out on send/recv operation")
        if slurm.refusing_until_s > self._kernel.now:
            return Refusal("permanent", "Invalid account or account/partition combination specified")
        if order.count > 1 and not slurm.allows_arrays:
            count["array refused"] += 1
            return Refusal("arrays", "Invalid job array specification")
        if slurm.submit_limit is not None and len(slurm.live) + order.count > slurm.submit_limit:
            count["submit limit met"] += 1
            return Refusal("limit", "AssocMaxSubmitJobLimit")
        return slurm.accept(order)

    def _accept_late(self, order: Order) -> None:
        self._slurm.in_flight -= 1
        self._slurm.accept(order)


class SimLocalScheduler:
    capabilities = backend_named("local").capabilities

    def __init__(self, world: "World", process: Process) -> None:
        self._world = world
        self._process = process

    def submit(self, order: Order) -> list[str] | Refusal:
        world, order = self._world, structs.replace(order, local=True)
        self._process.wait_until_runnable()
        world.oracle.sbatch_called(self._process, order)
        self._process.call("spawn", order.token)
        runner = world.new_process(self._process.machine, "runner", None)
        world.local_runners.append((order.token, runner))
        world.start_runner(
            runner, RunnerStart(runner.identity, world.shape, order, order.token, local_id(order.token))
        )
        self._process.call("spawn", order.token, done=True)
        return [local_id(order.token)]

    def queue(self, also: Collection[str] = ()) -> list[QueueRow] | None:
        self._process.sleep(0.01)
        return [QueueRow(local_id(token), token, "running", "RUNNING") for token, _ in self._runners()]

    def cancel(self, scheduler_ids: list[str]) -> bool:
        self._process.sleep(0.01)
        self._world.oracle.scancel_called(scheduler_ids)
        for token, runner in self._runners():
            if local_id(token) in scheduler_ids:
                self._world.kernel.tell(self._process, f"sends TERM to {runner}")
                runner.terminate()
        return True

    def set_dependency(self, scheduler_id: str, after: list[str]) -> bool:
        return False

    def output_tail(self, number: int, scheduler_id: str) -> str:
        return ""

    def _runners(self) -> list[tuple[str, Process]]:
        here = self._process.machine
        return [each for each in self._world.local_runners if each[1].alive and each[1].machine is here]
