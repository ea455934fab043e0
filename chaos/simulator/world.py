"""A cluster with one output folder, wired as the real processes are. It injects no fault by itself."""

import logging
from collections import Counter
from collections.abc import Callable

from greenlet import getcurrent

from chaos.checker import Run
from chaos.simulator.disk import FileSystem, InjectedError, MemoryCodec, SimDisk
from chaos.simulator.jobs import JobProcess, Past, plan_of
from chaos.simulator.kernel import Call, Kernel, Machine, Process, Thread
from chaos.simulator.oracle import Oracle
from chaos.simulator.schedulers import SimLocalScheduler, SimScheduler
from chaos.simulator.seams import MB, SimHost, SimNode, SimSubmitterChild
from chaos.simulator.slurm import Slurm, Stint
from walkaway.common.errors import WalkawayError
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.errors import TooOldError
from walkaway.eventstore.format.versions import FEATURES
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import Store
from walkaway.runner.core.ports import Node, SubmitterChild
from walkaway.schedulers.base import Scheduler
from walkaway.submitter.effects.packer import PackSizes
from walkaway.submitter.loop import SubmitterLocation
from walkaway.submitter.takeover import take_over_if_free
from walkaway.wiring.boot import RunnerStart, boot_runner
from walkaway.workflow.model.resources import Resources

ROOT = "/output"
SHAPE = Resources(4, 4000 * MB, 2)
START_UP_S = (0.1, 0.6)
HOOK_STEPS = 4  # How often a hook looks whether it has been killed.


class StoryHandler(logging.Handler):
    """What a simulated process logs becomes part of its world's story."""

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(thread := getcurrent(), Thread):
            thread.process.kernel.tell(thread.process, record.getMessage())


logging.getLogger("walkaway").addHandler(StoryHandler())
logging.getLogger("walkaway").setLevel(logging.INFO)


class World:
    """Use it in a `with` block. Without `checked`, it keeps no ledger, which a benchmark may prefer."""

    def __init__(
        self,
        seed: int = 0,
        *,
        local: bool = False,
        nodes: int = 12,
        shape: Resources = SHAPE,
        checked: bool = True,
    ) -> None:
        self.kernel = Kernel(seed)
        self.local = local
        self.shape = shape
        self.root = ROOT
        self.is_damaged = False
        self.pack_sizes = PackSizes()
        self.installed = FEATURES  # Those of the release that the user's commands start.
        self.upgrades_in_place = True  # Otherwise a process starts the release that it is itself.
        self.releases: dict[Process, tuple[str, ...]] = {}
        self.login = Machine("login")
        self.fs = FileSystem(self.kernel)
        self.slurm = Slurm(self, nodes)
        self.faults: Counter[str] = Counter()
        self.processes: dict[int, Process] = {}  # The living, by pid.
        self.everyone: list[Process] = []
        self.workers: list[Process] = []
        self.local_runners: list[tuple[str, Process]] = []
        self.nodes: dict[str, SimNode] = {}
        self.runs: list[Run] = []
        self.pasts: dict[str, Past] = {}
        self.oracle = Oracle(self, checked)
        self._pid = 0
        self._awaits_quiet = False

    def __enter__(self) -> "World":
        return self

    def __exit__(self, *_: object) -> None:
        self.kernel.close()

    # --- For whoever drives it

    @property
    def quiet(self) -> bool:
        """No process of the workflow lives, and none is on its way."""
        return not (self.processes or self.slurm.live or self.slurm.in_flight)

    def run_for(self, seconds: float) -> None:
        self.kernel.run(self.kernel.now + seconds)

    def run_until_quiet(self, seconds_max: float = 86_400.0) -> None:
        if not self.quiet:
            self._awaits_quiet = True
            self.run_for(seconds_max)
            self._awaits_quiet = False
        if not self.quiet and not self.kernel.violations:
            left = [*map(str, self.processes.values()), *self.slurm.live]
            self.kernel.violate("runaway", f"after {seconds_max:.0f} s more, these are still there: {left}")

    def once(self, matches: Callable[[Call], bool], action: Callable[[Call], object]) -> None:
        """Act at the first such call, in its thread: kill or stop its process, sleep, or raise an error."""
        fired = False

        def hook(call: Call) -> None:
            nonlocal fired
            if not fired and matches(call):
                fired = True
                action(call)

        self.kernel.hooks.append(hook)

    def stall(self, process: Process, seconds: float) -> None:
        """SIGSTOP, and a late SIGCONT."""
        process.stop("stop")
        self.kernel.later(seconds, lambda: process.resume("stop"))

    def start_worker(self, machine: Machine) -> Process:
        process = self.new_process(machine, "runner", None)
        self.workers.append(process)
        self.oracle.outsider_started()
        self.start_runner(process, RunnerStart(process.identity, self.shape))
        return process

    # --- Processes

    def next_pid(self) -> int:
        self._pid += 1
        return self._pid

    def new_process(self, machine: Machine, role: str, stint: Stint | None) -> Process:
        process = Process(self.kernel, machine, role, self.next_pid())
        self.processes[process.identity.pid] = process
        self.everyone.append(process)
        self.releases[process] = self.installed
        if stint is not None:
            stint.members[process] = None

        def leave() -> None:
            del self.processes[process.identity.pid]
            self.oracle.process_ended(process)
            if stint is not None:
                del stint.members[process]
                if role == "runner":
                    self.slurm.member_left(stint)
            self.look_for_quiet()

        process.on_exit.append(leave)
        return process

    def start(self, process: Process, main: Callable[[], object]) -> None:
        def run() -> None:
            try:
                main()
            except InjectedError as error:
                self.kernel.tell(process, f"gives up: {error}")
                process.exit(1)
            except Exception as error:
                if not isinstance(error, WalkawayError if self.is_damaged else TooOldError):
                    self.kernel.crash(process, error)
                    return
                self.kernel.tell(process, str(error))
                process.exit(1)
            else:
                process.exit(0)

        self.kernel.tell(process, "starts")
        self.kernel.start(process, run, self.kernel.rng.uniform(*START_UP_S))

    def start_runner(self, process: Process, start: RunnerStart, stint: Stint | None = None) -> None:
        def make_node(created: ev.Created, name: str) -> tuple[Node, SubmitterChild]:
            process.runner = name
            self.kernel.tell(process, f"is {name}")
            node = self.nodes[name] = SimNode(self, process, stint, created.settings)
            return node, SimSubmitterChild(self, process, stint, start.scheduler_id)

        if start.order is not None and not self.upgrades_in_place:
            self.releases[process] = start.order.features
        store = self.store(process)
        self.start(process, lambda: boot_runner(store, start, lambda _: self.scheduler(process), make_node))

    def start_submitter(
        self, submitter: SimSubmitterChild, expired_at: int | None, left_s: float | None
    ) -> tuple[Process, SimHost]:
        process = self.new_process(submitter.runner.machine, "submitter", submitter.stint)
        process.runner = submitter.runner.runner
        if not self.upgrades_in_place:
            self.releases[process] = self.releases[submitter.runner]
        host = SimHost(self, process, submitter)
        location = SubmitterLocation(process.runner, submitter.scheduler_id, left_s, on_compute_node=True)

        def main() -> None:
            process.handles_signals = True
            history, scheduler = self.history(process), self.scheduler(process)
            take_over_if_free(history, host, scheduler, location, expired_at, self.pack_sizes)

        self.start(process, main)
        return process, host

    def adopt_job(self, job: JobProcess, runner: Process, stint: Stint | None) -> None:
        self.runs.append(job.run)
        job.on_exit.append(lambda: self.oracle.job_ended(runner))
        if stint is not None:
            stint.members[job], stint.worked = None, True
            job.on_exit.append(lambda: stint.members.pop(job))

    def run_hook(self, process: Process, hook: str, command: str, stopped: Callable[[], bool]) -> int:
        plan, past = plan_of(command), self.pasts.setdefault(f"hook {hook}", Past())
        for _ in range(HOOK_STEPS):
            process.sleep(plan.seconds / HOOK_STEPS)
            if stopped():
                return -9
        past.completed += 1
        return int(past.completed <= plan.fails)

    def look_for_quiet(self) -> None:
        if self.quiet:
            self.oracle.fell_quiet()
            if self._awaits_quiet:
                self.kernel.pause()

    # --- A process's view

    def store(self, process: Process) -> Store:
        return Store(self.root, SimDisk(self.fs, process), process, self.releases[process])

    def history(self, process: Process) -> History:
        return History(self.store(process), keep=True, codec=MemoryCodec)

    def scheduler(self, process: Process) -> Scheduler:
        return SimLocalScheduler(self, process) if self.local else SimScheduler(self, process)
