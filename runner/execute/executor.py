"""Takes each attempt from its launch to its exit: environment, scratch, GPUs, processes and output."""

import contextlib
import errno
import os
import signal
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from msgspec.structs import replace

from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.job_output import job_dir
from walkaway.machine.processes import MARK_VARIABLE
from walkaway.machine.topology import numa_nodes
from walkaway.runner.core.ports import Exit, Launch
from walkaway.runner.execute import environment
from walkaway.runner.execute.call_attempts import CallAttempts
from walkaway.runner.execute.commands import Invocation, bash_path, by_bash, start_failure_code
from walkaway.runner.execute.environment import GroupSetup, Profile
from walkaway.runner.execute.execution import Execution
from walkaway.runner.execute.file_checks import FileChecks
from walkaway.runner.execute.log_writer import LogWriter
from walkaway.runner.execute.oom import OomKills
from walkaway.runner.execute.pinning import PinnedCpus, bound_to
from walkaway.runner.execute.pipes import Pipes
from walkaway.runner.execute.process_trees import ProcessTree, ProcessTrees
from walkaway.runner.execute.scratch import Scratch
from walkaway.runner.execute.workers import WORKER_COMMAND, Worker
from walkaway.schedulers.base import JobSteps
from walkaway.workflow.model.jobs import Context

PROFILES_MAX = 64
UNWRITTEN_CALLS_MAX = 1000

_MARK = MARK_VARIABLE.encode()
_UNBOUND = contextlib.nullcontext()


class Executor:
    def __init__(
        self,
        layout: Layout,
        cwd: str,
        runner: str,
        writer: LogWriter,
        pipes: Pipes,
        files: FileChecks,
        wake: Callable[[], None],
    ) -> None:
        self.files = files
        self.running: dict[int, Execution] = {}
        self.trees = ProcessTrees()
        self.calls = CallAttempts(layout.runner_values(runner), self.trees, pipes, wake, writer.hold_s)
        self.scratch: Scratch | None = None
        self.steps: JobSteps | None = None
        self.groups: dict[str, GroupSetup] = {}
        self._layout = layout
        self._cwd = cwd
        self._runner = runner
        self._writer = writer
        self._pipes = pipes
        self._oom = OomKills()
        self._profiles: dict[tuple[str, Context, int, int, int, bool], tuple[GroupSetup, Profile]] = {}
        self._by_tree: dict[ProcessTree, Execution] = {}
        self._latest: Execution | None = None
        self._unwritten: list[tuple[Execution, Exit]] = []
        self._with_files: dict[int, Execution] = {}
        self._runner_cwd = os.open(".", os.O_PATH)

    @cached_property
    def _pinned(self) -> PinnedCpus:
        return PinnedCpus(numa_nodes())

    def start(self, launch: Launch) -> None:
        now = time.monotonic()
        execution = Execution(launch, now, self._oom.count(now))
        if launch.context.inputs or launch.context.outputs:
            self._with_files[launch.job] = execution
            self.files.before(launch)
        else:
            self._start(execution, now)

    def _start(self, execution: Execution, now: float) -> None:
        launch = execution.launch
        try:
            if launch.needs.pin:
                execution.cpus = self._pinned.take(launch.needs.cpus)
            self._spawn(execution, now)
        except (OSError, ValueError) as error:
            reason = str(error)
            if isinstance(error, OSError) and error.strerror:
                reason = (
                    f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else error.strerror
                )
            self._say(execution, f"cannot start the job: {reason}")
            self._release(execution)
            code = start_failure_code(error)
            self._report_once_written(
                execution, Exit(launch.job, code, stderr_bytes=execution.err.received_bytes)
            )
            return
        execution.alone = not self.running
        if self._latest:
            self._latest.alone = False
        self._latest = self.running[launch.job] = self._by_tree[execution.tree] = execution

    def signal(self, job: int, name: str) -> None:
        number = int(name) if name.isdigit() else signal.Signals["SIG" + name.upper().removeprefix("SIG")]
        self.files.signal(job, number)
        if execution := self.running.get(job):
            self.trees.signal(execution.tree, number, time.monotonic())

    def collect(self, now: float) -> list[Exit]:
        exits: list[Exit] = []
        for execution in self._ended(now):
            tree = execution.tree
            del self.running[execution.launch.job]
            self._release(execution)
            if tree.leftovers and tree.exit_code == 0:  # A failed job's own last line says more.
                self._writer.add(execution.err, _leftovers_message(tree.leftovers))
            if execution.worker is None:
                self._report(execution, self._exit_of(execution), exits)
            else:
                self._end_call(execution, execution.worker, exits)
        for execution, ended, error in self.calls.stored():
            if error:
                self._say(execution, f"the call's value cannot be stored: {error}")
                ended.stderr_bytes = execution.err.received_bytes
            self._report(execution, ended, exits)
        if self._unwritten:
            held, self._unwritten = self._unwritten, []
            for execution, ended in held:
                out, err = execution.out, execution.err
                if out.settled_bytes >= ended.stdout_bytes and err.settled_bytes >= ended.stderr_bytes:
                    ended.output_error = out.error or err.error
                    exits.append(ended)
                else:
                    self._unwritten.append((execution, ended))
        return self._check_files(exits, now) if self._with_files else exits

    def _check_files(self, exits: list[Exit], now: float) -> list[Exit]:
        """Holds back the exits whose outputs must be checked, and acts on the checks that have ended."""
        exits = [ended for ended in exits if not self.files.after(ended)]
        for launch, ended, message in self.files.collect():
            if ended is None:
                execution = self._with_files[launch.job] = Execution(launch, now, self._oom.count(now))
                self._start(execution, now)
            elif message:
                execution = self._with_files[launch.job]
                self._writer.add(execution.err, message.encode(errors="backslashreplace"))
                self._report_once_written(
                    execution, replace(ended, stderr_bytes=execution.err.received_bytes)
                )
            else:
                exits.append(ended)
        for ended in exits:
            self._with_files.pop(ended.job, None)
        return exits

    def close(self) -> None:
        self.trees.close()
        os.close(self._runner_cwd)

    def _ended(self, now: float) -> Iterator[Execution]:
        for tree in self.trees.collect(now):
            if not self.calls.workers.forget(tree):
                yield self._by_tree.pop(tree)
        yield from self.calls.answered(self._by_tree)

    def _end_call(self, execution: Execution, worker: Worker, exits: list[Exit]) -> None:
        reply, tree = worker.reply, execution.tree
        if reply is None and tree.exit_code == 0:
            tree.exit_code = 1
            self._say(execution, "the call's process exited before the function returned")
        ended = self._exit_of(execution)
        if reply is None or reply.exit_code != ended.exit_code:
            self._report(execution, ended, exits)
            return
        is_soon = self.calls.store(execution, ended, reply.value)
        # Once its room is free, later events wait for its real exit, so that must not be far off.
        if is_soon and ended.job not in self._with_files and len(self._unwritten) < UNWRITTEN_CALLS_MAX:
            exits.append(Exit(ended.job, ended.exit_code, storing=True))

    def _say(self, execution: Execution, message: str) -> None:
        self._writer.add(execution.err, f"walkaway: {message}\n".encode(errors="backslashreplace"))

    def _report(self, execution: Execution, ended: Exit, exits: list[Exit]) -> None:
        if ended.stdout_bytes or ended.stderr_bytes:
            self._report_once_written(execution, ended)
        else:
            exits.append(ended)

    def _spawn(self, execution: Execution, now: float) -> None:
        launch = execution.launch
        profile = self._profile(launch)
        mark = f"{self._runner}/{launch.job}.{launch.attempt}"
        env = self._environment(execution, profile, mark)
        if launch.context.calls is None:
            self._start_process(execution, launch.command, profile, env, now)
        else:
            start_worker = partial(self._start_process, execution, WORKER_COMMAND, profile, env, now)
            self.calls.start(execution, profile, env, start_worker)

    def _start_process(
        self,
        execution: Execution,
        command: str,
        profile: Profile,
        env: dict[bytes, bytes],
        now: float,
        stdin: int | None = None,
    ) -> None:
        self.calls.workers.make_room(execution.launch, now)
        execution.pipes.append(self._pipes.lend(execution.out))
        execution.pipes.append(self._pipes.lend(execution.err))
        try:
            os.chdir(profile.cwd)  # posix_spawn cannot do it for the child alone.
        except OSError as error:
            raise OSError(error.errno, f"its working folder {profile.cwd}: {error.strerror}") from None
        try:
            if invocation := profile.interpreter.direct(command, now):
                try:
                    self._spawn_tree(execution, invocation, env, stdin)
                    return
                except OSError:  # Bash runs a script that has no #! line, and explains any other failure.
                    profile.interpreter.forget_programs()
            script = profile.interpreter.script(command)
            try:
                self._spawn_tree(execution, by_bash(script), env, stdin)
            except OSError as error:
                if error.errno != errno.E2BIG:
                    raise
                path = _write_file(f"{execution.scratch}/.command", script)
                self._spawn_tree(execution, (bash_path(), ["bash", path]), env, stdin)
        finally:
            os.fchdir(self._runner_cwd)

    def _spawn_tree(
        self, execution: Execution, invocation: Invocation, env: dict[bytes, bytes], stdin: int | None
    ) -> None:
        mark, out, err = env[_MARK].decode(), execution.pipes[0].writer, execution.pipes[1].writer
        with bound_to(execution.cpus) if execution.cpus else _UNBOUND:
            execution.tree = self.trees.spawn(invocation, env, mark, out, err, stdin)

    def _profile(self, launch: Launch) -> Profile:
        needs = launch.needs
        setup = self.groups.get(needs.group)
        if setup is None:
            raise ValueError(f"the group {needs.group!r} has not been prepared on this node")
        context = launch.context
        if context.calls is not None:  # Calls of different batches share a profile, and so a worker.
            context = replace(context, calls=None)
        key = (needs.group, context, needs.cpus, needs.tasks, needs.nodes, needs.pin)
        known = self._profiles.get(key)
        if known is None or known[0] is not setup:
            if len(self._profiles) >= PROFILES_MAX:
                self._profiles.clear()
            profile = environment.build_profile(setup, launch.context, needs, self._cwd)
            if self.steps and not context.unconfined and needs.nodes == 1:
                self.steps.on_one_node(profile.env, needs.tasks, gpus=0, cpus=())
            known = self._profiles[key] = (setup, profile)
        return known[1]

    def _environment(self, execution: Execution, profile: Profile, mark: str) -> dict[bytes, bytes]:
        launch = execution.launch
        assert self.scratch is not None  # No group is prepared without it.
        make = self.scratch.make if launch.context.calls is None else self.scratch.lend
        execution.scratch = make(f"{launch.job}.{launch.attempt}")
        env = profile.env.copy()
        env[b"WALKAWAY_JOB_NAME"] = env[b"JADE_JOB_NAME"] = os.fsencode(launch.name)
        env[b"WALKAWAY_ATTEMPT"] = b"%d" % launch.attempt
        env[b"WALKAWAY_SCRATCH"] = os.fsencode(execution.scratch)
        env[b"WALKAWAY_JOB_DIR"] = os.fsencode(job_dir(self._layout, launch.name))
        env[_MARK] = mark.encode()
        if count := launch.needs.gpus:
            if count > len(launch.gpus):
                raise ValueError(f"it needs {count} GPUs, which is more than this node has")
            env.update(
                environment.encode_env(self.groups[launch.needs.group].gpus.showing(launch.gpus).items())
            )
        if launch.hosts:
            host_file = _write_file(f"{execution.scratch}/.hosts", "\n".join(launch.hosts))
            env.update(environment.host_variables(self._layout, launch.hosts, host_file))
            if self.steps:
                self.steps.on_several_nodes(env, launch.hosts, host_file)
        elif self.steps and (launch.gpus or execution.cpus):
            self.steps.on_one_node(env, launch.needs.tasks, len(launch.gpus), execution.cpus)
        return env

    def _release(self, execution: Execution) -> None:
        reusable = not self.trees.has_job_orphans()
        for pipe in execution.pipes:
            self._pipes.take_back(pipe, reusable=reusable)
        if execution.cpus:
            self._pinned.release(execution.cpus)
        if execution.scratch and self.scratch:
            remove = self.scratch.remove if execution.worker is None else self.scratch.take_back
            remove(execution.scratch, reusable=reusable)

    def _report_once_written(self, execution: Execution, ended: Exit) -> None:
        self._unwritten.append((execution, ended))
        self._writer.flush()

    def _exit_of(self, execution: Execution) -> Exit:
        tree, checkpoint = execution.tree, execution.launch.needs.checkpoint
        code = tree.exit_code
        assert code is not None
        if code < 0 and tree.signalled and checkpoint and checkpoint.exit_code in tree.orphan_exit_codes:
            # The signal killed the shell, and the program under it saved its work.
            code = checkpoint.exit_code
        out_of_memory = (
            code != 0
            and tree.killed_at is None
            and self._oom.explains(code, execution.oom_kills, execution.err.tail, alone=execution.alone)
        )
        return Exit(
            execution.launch.job,
            code,
            round(tree.cpu_seconds, 6),
            max(tree.max_rss_kib * 1024, execution.sampled_rss_bytes) or None,
            execution.out.received_bytes,
            execution.err.received_bytes,
            out_of_memory,
            tree.leftovers,
        )


def _leftovers_message(count: int) -> bytes:
    return (
        b"walkaway: warning: the command ended with processes still running in the background, and %d had to "
        b"be killed. If their work is needed, end the command with `wait`.\n" % count
    )


def _write_file(path: str, text: str) -> str:
    with open(path, "xb") as file:
        file.write(os.fsencode(text) + b"\n")
    return path
