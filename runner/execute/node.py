"""The real machine under a runner's loop."""

import contextlib
import os
import signal
import threading
import time
from collections import deque

from msgspec.structs import replace

from walkaway.eventstore.format.events import Described, RunnerEvent
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import SystemClock
from walkaway.machine import processes
from walkaway.machine.describe import describe_machine
from walkaway.runner.core.ports import Exit, Launch
from walkaway.runner.execute.environment import GroupSetup, decode_env, workflow_env
from walkaway.runner.execute.executor import Executor
from walkaway.runner.execute.file_checks import FileChecks
from walkaway.runner.execute.job_events import NOTES_VARIABLE, NoteReader
from walkaway.runner.execute.log_writer import LogWriter
from walkaway.runner.execute.node_hooks import HookFailed, NodeHooks
from walkaway.runner.execute.pipes import Pipes
from walkaway.runner.execute.recorder import Recorder
from walkaway.runner.execute.scratch import Scratch, scratch_base
from walkaway.schedulers.base import MakeJobSteps, PreemptionWatch
from walkaway.workflow.model.settings import Group, Settings

LEFTOVER_POLL_S = 0.05
NOTES_POLL_S = 0.2
WAIT_MAX_S = 86400.0
CLOSE_WAIT_S = 10.0  # For processes that SIGKILL does not end, and for output that cannot be written.


class SystemNode:
    """Make it in the main thread, which must be the loop's: it installs the process's signal handlers."""

    def __init__(
        self,
        layout: Layout,
        settings: Settings,
        runner: str,
        clock: SystemClock,
        *,
        workflow: str,
        make_job_steps: MakeJobSteps | None,
        preemption: PreemptionWatch | None = None,
    ) -> None:
        self.terminated = False
        self.continued_at: float | None = None
        self._settings = settings
        self._runner = runner
        self._clock = clock
        self._make_job_steps = make_job_steps
        self._preemption = preemption
        layout = Layout(os.path.abspath(layout.root))  # The working folder changes for each spawn.
        self._env = workflow_env(layout, settings)
        self._env[b"WALKAWAY_WORKFLOW"] = workflow.encode()
        self._events: deque[RunnerEvent] = deque()
        self._hooks = NodeHooks(
            layout.runner_logs(runner), settings.cwd, runner, self._events.append, settings.hook_timeout_s
        )
        self._install_signal_handlers()
        self._writer = LogWriter(
            layout, runner, settings.pack_output, clock.wake, settings.timing.output_hold_s
        )
        self._pipes = Pipes(self._writer, clock.wake_reader)
        files = FileChecks(settings.cwd, clock.wake, local=settings.backend == "local")
        self._executor = Executor(layout, settings.cwd, runner, self._writer, self._pipes, files, clock.wake)
        self._recorder = Recorder(settings.monitoring, self._executor, self._events.append)
        self._preambles: dict[str, GroupSetup] = {}
        self._hook_setup: GroupSetup | None = None  # Set when node_setup's turn comes.
        self._setup_failure: str | None = None
        self._notes: NoteReader | None = None
        self._notes_due_at = 0.0
        self._jobs_lock = threading.Lock()  # close() takes the jobs over from the loop.
        self._closing = False
        self._last_exits: deque[Exit] = deque()

    @property
    def grace_ends_at(self) -> float | None:
        return self._preemption.grace_ends_at if self._preemption else None

    def prepare(self, groups: dict[str, Group]) -> str | None:
        try:
            scratch = self._executor.scratch or self._open_scratch()
        except (OSError, ValueError) as error:
            return f"no scratch folder: {error}. Name another with --scratch."
        for name, group in groups.items():
            try:
                setup = replace(self._after_preamble(group.preamble, scratch), wrap=group.wrap or "")
            except HookFailed as failure:
                return f"group {name}: {failure}"
            if self._executor.steps:
                setup = replace(setup, env=self._executor.steps.with_wrapper(setup.env))
            if self._executor.groups.get(name) != setup:
                self._executor.groups[name] = setup
        if self._hook_setup is None and groups and not (self._closing or self._hooks.aborted):
            self._set_up_node("default" if "default" in groups else next(iter(groups)))
        return self._setup_failure

    def abort_prepare(self) -> None:
        self._hooks.abort()

    def start(self, launch: Launch) -> None:
        self._executor.start(launch)

    def signal(self, job: int, name: str) -> None:
        with self._jobs_lock:
            if not self._closing:
                self._executor.signal(job, name)

    def wait(self, seconds: float) -> list[Exit]:
        now = time.monotonic()
        deadline = now + min(seconds, WAIT_MAX_S)
        ready: list[tuple[int, int]] | None = None
        while True:
            with self._jobs_lock:
                if self._closing:
                    break
                woken = self._pipes.read_ready(ready) if ready else False
                exits = self._executor.collect(now)
                if exits and ready is None:
                    # A stream of exits must not starve jobs that print.
                    self._pipes.read_ready(self._pipes.wait(0))
            if exits or woken or (ready is not None and now >= deadline):
                for ended in exits:
                    self._recorder.job_ended(ended.job)
                return exits
            left_s = max(deadline - now, 0)
            ready = self._pipes.wait(min(left_s, LEFTOVER_POLL_S) if self._executor.trees.ending else left_s)
            now = time.monotonic()
        if not self._last_exits:
            self._clock.wait_for_wakeup(deadline - now)
        return [self._last_exits.popleft() for _ in range(len(self._last_exits))]

    def observations(self) -> list[RunnerEvent]:
        if self._notes and (now := time.monotonic()) >= self._notes_due_at:
            with self._jobs_lock:
                if not self._closing:
                    self._events.extend(self._notes.read())
            self._notes_due_at = now if self._notes.has_more else now + NOTES_POLL_S
        return [self._events.popleft() for _ in range(len(self._events))]

    def close(self, run_teardown: bool) -> None:
        with self._jobs_lock:
            if self._closing:
                return
            self._closing = True
        self._end_jobs()
        self._recorder.close()
        while self._notes:
            self._events.extend(self._notes.read())
            if not self._notes.has_more:
                break
        teardown = self._settings.hooks.node_teardown
        if run_teardown and teardown and self._hook_setup:
            with contextlib.suppress(HookFailed):  # Its event records the failure.
                self._hooks.run("node_teardown", teardown, self._hook_setup)
        if self._hooks.ran_any or self._make_job_steps:  # The tasks of a job's steps do not descend from us.
            processes.end_leftovers(self._runner)
        self._executor.close()
        self._pipes.close()
        if self._executor.scratch:
            self._executor.scratch.close()
        if self._preemption:
            self._preemption.close()

    def _end_jobs(self) -> None:
        for job in [*self._executor.running, *self._executor.files.checking()]:
            self._executor.signal(job, "KILL")
        deadline = time.monotonic() + CLOSE_WAIT_S
        while (self._executor.running or self._executor.files.checking()) and time.monotonic() < deadline:
            time.sleep(0.005)
            self._last_exits.extend(self._executor.collect(time.monotonic()))
        self._executor.calls.close(CLOSE_WAIT_S)
        self._last_exits.extend(self._executor.collect(time.monotonic()))
        self._writer.close(CLOSE_WAIT_S)
        self._last_exits.extend(self._executor.collect(time.monotonic()))

    def _open_scratch(self) -> Scratch:
        environ = decode_env(self._env)
        scratch = Scratch(scratch_base(self._settings.scratch, environ, self._settings.cwd), self._runner)
        self._executor.scratch = scratch
        self._notes = NoteReader(f"{scratch.root}/notes")
        self._env[NOTES_VARIABLE.encode()] = os.fsencode(self._notes.path)
        if self._make_job_steps:
            self._executor.steps = self._make_job_steps(self._env, processes.host_name(), scratch.root)
        return scratch

    def _after_preamble(self, preamble: str | None, scratch: Scratch) -> GroupSetup:
        if not preamble or self._closing:
            return GroupSetup(self._env)
        if preamble not in self._preambles:
            self._preambles[preamble] = self._hooks.capture(preamble, self._env, scratch.root)
        return self._preambles[preamble]

    def _set_up_node(self, group: str) -> None:
        hooks = self._settings.hooks
        of_group = self._executor.groups[group]
        setup = replace(of_group, env={**of_group.env, b"JADE_SUBMISSION_GROUP": os.fsencode(group)})
        self._hook_setup = setup
        machine = describe_machine()
        try:
            if hooks.node_setup:
                self._hooks.run("node_setup", hooks.node_setup, setup)
        except HookFailed as failure:
            self._setup_failure = str(failure)
        if hooks.machine_attrs and not self._closing:
            machine |= self._hooks.attributes(hooks.machine_attrs, setup)
        self._events.append(Described(machine))

    def _install_signal_handlers(self) -> None:
        def terminate(*_: object) -> None:
            self.terminated = True
            self._hooks.limit_teardown()
            if self._preemption:
                self._preemption.signalled()

        def note_continue(*_: object) -> None:
            self.continued_at = self._clock.monotonic()

        signal.signal(signal.SIGTERM, terminate)
        signal.signal(signal.SIGINT, terminate)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, logging out must not end us.
            signal.signal(signal.SIGHUP, terminate)
        signal.signal(signal.SIGCONT, note_continue)
        for number in (signal.SIGCHLD, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda *_: None)  # Only a handled signal writes to the wake-up pipe.
        signal.set_wakeup_fd(self._clock.wake_writer, warn_on_full_buffer=False)
