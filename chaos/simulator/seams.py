"""The machine under a runner and under a submitter: Node, SubmitterChild and Host."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from chaos.checker import Run
from chaos.simulator.jobs import JobProcess, Past, plan_of
from chaos.simulator.kernel import Process
from walkaway.eventstore.format import events as ev
from walkaway.runner.core.ports import Exit, Launch
from walkaway.workflow.model.settings import Group, Settings

if TYPE_CHECKING:
    from chaos.simulator.slurm import Stint
    from chaos.simulator.world import World

MB = 1 << 20


class SimNode:
    def __init__(self, world: "World", process: Process, stint: "Stint | None", settings: Settings) -> None:
        self.process = process
        self.jobs: dict[int, JobProcess] = {}
        self._launches: dict[int, Launch] = {}
        self._world = world
        self._stint = stint
        self._hooks = settings.hooks
        self._exits: list[Exit] = []
        self._events: list[ev.RunnerEvent] = []
        self._set_up = self._aborted = False
        process.handles_signals, process.continued_at = True, None

    @property
    def terminated(self) -> bool:
        return self.process.terminated

    @terminated.setter
    def terminated(self, value: bool) -> None:
        self.process.terminated = value

    @property
    def continued_at(self) -> float | None:
        return self.process.continued_at

    @continued_at.setter
    def continued_at(self, value: float | None) -> None:
        self.process.continued_at = value

    @property
    def grace_ends_at(self) -> float | None:
        ends_s = self._stint.grace_ends_s if self._stint and self.terminated else None
        return None if ends_s is None else self.process.monotonic() + ends_s - self._world.kernel.now

    def prepare(self, groups: dict[str, Group]) -> str | None:
        if self._set_up:
            return None
        self._set_up = True
        failed = self._run_hook("node_setup", self._hooks.node_setup, lambda: self._aborted)
        self._events.append(ev.Described({"host": self.process.machine.name}))
        return "node_setup exited with 1" if failed else None

    def abort_prepare(self) -> None:
        self._aborted = True

    def start(self, launch: Launch) -> None:
        world, process, plan = self._world, self.process, plan_of(launch.command)
        process.wait_until_runnable()
        kernel, past = world.kernel, world.pasts.setdefault(launch.name, Past())
        run = Run(launch.name, launch.attempt, process.machine.name, world.next_pid(), kernel.now)
        run.command = launch.command
        run.runner, run.cut_off = process.runner, self._stint is not None and self._stint.cut_off
        kernel.tell(f"job {launch.name}", f"starts attempt {launch.attempt} under {process.runner}")
        job = self.jobs[launch.job] = JobProcess(kernel, launch.job, run, plan, past)
        self._launches[launch.job] = launch
        world.oracle.job_started(process, [self._launches[each] for each in self.jobs])
        if process.machine.bad:
            job.end_in(0.1, Exit(launch.job, 1))
        elif plan.uses_mb * MB > launch.needs.memory_bytes:
            job.end_in(plan.seconds / 2, Exit(launch.job, -9, out_of_memory=True))
        elif past.runs <= plan.kills:
            kernel.later(plan.seconds / 10, lambda: job.alive and process.kill())

        def tell(ended: Exit) -> None:
            self._exits.append(ended)
            process.wake()

        def report() -> None:
            ended = job.exit
            assert ended is not None
            del self.jobs[launch.job], self._launches[launch.job]
            if plan.stores_s and ended.exit_code >= 0:
                tell(Exit(launch.job, ended.exit_code, storing=True))
                kernel.later(plan.stores_s * kernel.rng.random(), lambda: tell(ended))
            else:
                tell(ended)

        job.on_exit.append(report)
        world.adopt_job(job, process, self._stint)

    def signal(self, job: int, name: str) -> None:
        self.process.wait_until_runnable()
        if job in self.jobs:
            self.jobs[job].signal(name)

    def wait(self, seconds: float) -> list[Exit]:
        self.process.wait_for_wakeup(0.0 if self._exits else seconds)
        exits, self._exits = self._exits, []
        return exits

    def observations(self) -> list[ev.RunnerEvent]:
        events, self._events = self._events, []
        return events

    def close(self, run_teardown: bool) -> None:
        self.kill_jobs()
        if run_teardown and self._set_up:
            self._run_hook("node_teardown", self._hooks.node_teardown)

    def kill_jobs(self) -> None:
        for job in list(self.jobs.values()):
            job.kill()

    def _run_hook(self, hook: str, command: str | None, stopped: Callable[[], bool] = bool) -> bool:
        if command is None:
            return False
        code = self._world.run_hook(self.process, hook, command, stopped)
        self._events.append(ev.NodeHookRan(hook, code, plan_of(command).seconds))  # type: ignore[arg-type]
        return code != 0


class SimHost:
    """With no `companion`, that of a user's command."""

    def __init__(
        self, world: "World", process: Process, companion: "SimSubmitterChild | None" = None
    ) -> None:
        self.process = process.identity
        self.retiring = companion is None
        self._world = world
        self._own = process
        self._submitter = companion
        self._hook_stops = 0

    @property
    def terminated(self) -> bool:
        return self._own.terminated

    @terminated.setter
    def terminated(self, value: bool) -> None:
        self._own.terminated = value

    def is_gone(self, process: ev.Process) -> bool:
        return process.host == self.process.host and process.pid not in self._world.processes

    def end_leftovers(self, runner: str) -> bool:
        self._own.wait_until_runnable()
        node = self._world.nodes.get(runner)
        if node is not None and node.process.machine is self._own.machine:
            node.kill_jobs()
        return True

    def run_hook(self, hook: str, run: int, settings: Settings, env: dict[str, str]) -> tuple[int, str]:
        stops = self._hook_stops
        command = getattr(settings.hooks, hook, None) or "export"
        return self._world.run_hook(self._own, hook, command, lambda: stops != self._hook_stops), ""

    def stop_hooks(self) -> None:
        self._hook_stops += 1

    def wait_for_commit(self, position: int, seconds: float) -> None:
        self._own.wait_for_wakeup(seconds)

    def wake_runner(self) -> None:
        self._own.wait_until_runnable()
        if self._submitter is not None:
            self._submitter.was_woken = True
            self._submitter.runner.wake()


class SimSubmitterChild:
    def __init__(
        self, world: "World", runner: Process, stint: "Stint | None", scheduler_id: str | None
    ) -> None:
        self.runner = runner
        self.stint = stint
        self.scheduler_id = scheduler_id
        self.was_woken = False
        self._world = world
        self._child: tuple[Process, SimHost] | None = None
        runner.on_exit.append(lambda: self._retire(terminated=False))

    def start(self, expired_at: int | None, left_s: float | None) -> None:
        self.runner.wait_until_runnable()
        if not self.running():
            self._child = self._world.start_submitter(self, expired_at, left_s)
            self._child[0].on_exit.append(self.runner.wake)

    def running(self) -> bool:
        return self._child is not None and self._child[0].alive

    def crashed(self) -> bool:
        return self._child is not None and bool(self._child[0].exit_code)

    def wake(self) -> None:
        self.runner.wait_until_runnable()
        if self._child is not None:
            self._child[0].wake()

    def take_wakeup(self) -> bool:
        woken, self.was_woken = self.was_woken, False
        return woken

    def retire(self, terminated: bool) -> None:
        self.runner.wait_until_runnable()
        self._retire(terminated)

    def kill(self) -> None:
        self.runner.wait_until_runnable()
        if self._child is not None:
            self._child[0].kill()

    def _retire(self, terminated: bool) -> None:
        if self._child is not None:
            process, host = self._child
            if not host.retiring or (terminated and not host.terminated):
                host.retiring = True
                host.terminated |= terminated
                process.wake()
