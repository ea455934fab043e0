"""The real machine under a submitter: signals, the link to the runner beside it, and hooks."""

import contextlib
import os
import shlex
import signal
import socket
import sys
import threading
from collections.abc import Iterator

from walkaway.eventstore.format.events import Process
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.wake import CommitWatch
from walkaway.machine import processes
from walkaway.runner.execute.commands import Invocation, by_bash, start_failure_code
from walkaway.runner.execute.environment import encode_env, logical_folder, workflow_env
from walkaway.runner.execute.hook_process import TIMEOUT_ADVICE, kill_hook, run_hook_process
from walkaway.wiring.submitter_child import RETIRE, TERMINATE, WakeSocket
from walkaway.workflow.model.settings import Settings

EXPORTS = ("progress", "results", "report", "cache")
# An export is our own code, so `hook_timeout` does not apply. One that hangs must still not hold a node.
EXPORT_TIMEOUT_S = 3600.0

# Leads a hook's process group, and kills it if our end of the pipe closes with no line: we have died.
_GUARD = ["/bin/sh", "-c", "trap '' TERM INT HUP; read -r word || kill -9 0"]


class SystemHost:
    def __init__(
        self, layout: Layout, clock: SystemClock, *, link_fd: int | None = None, signals: bool = True
    ) -> None:
        self.process = processes.this_process()
        self.terminated = False
        self.retiring = link_fd is None
        self._layout = Layout(os.path.abspath(layout.root))
        self._clock = clock
        self.commit_watch = CommitWatch(self._layout, clock)
        self._hook_groups: set[int] = set()
        self._hook_stops = 0
        self._hooks_lock = threading.RLock()
        self._link: WakeSocket | None = None
        if signals:
            self._install_signal_handlers(beside_runner=link_fd is not None)
        if link_fd is not None:
            os.set_inheritable(link_fd, False)
            self._link = WakeSocket(socket.socket(fileno=link_fd), self._on_messages)

    def is_gone(self, process: Process) -> bool:
        return processes.is_gone(process)

    def end_leftovers(self, runner: str) -> bool:
        return processes.end_leftovers(runner)

    def wait_for_commit(self, position: int, seconds: float) -> None:
        if self.retiring:  # It will be gone before a watch has paid for its start.
            self._clock.wait_for_wakeup(seconds)
        else:
            self.commit_watch.wait(position, seconds)

    def wake_runner(self) -> None:
        if self._link:
            self._link.wake()

    def run_hook(self, hook: str, run: int, settings: Settings, env: dict[str, str]) -> tuple[int, str]:
        stops = self._hook_stops
        hook_env = workflow_env(self._layout, settings) | encode_env(env.items())
        folder = logical_folder(settings.cwd, os.fsdecode(hook_env.get(b"PWD", b"")))
        number = 0 if hook == "progress" else run
        try:
            with self._guarded_group() as group:
                return run_hook_process(
                    _invocation(hook, settings, folder),
                    settings.cwd,
                    hook_env,
                    [self._layout.hook_log(hook, number, channel) for channel in ("out", "err")],
                    timeout_s=EXPORT_TIMEOUT_S if hook in EXPORTS else settings.hook_timeout_s,
                    timeout_advice="The jobs' results are safe." if hook in EXPORTS else TIMEOUT_ADVICE,
                    unwanted=lambda: self._hook_stops != stops,
                    group=group,
                )
        except OSError as error:
            return start_failure_code(error), f"It could not start: {error}"

    def stop_hooks(self) -> None:
        with self._hooks_lock:
            self._hook_stops += 1
            for group in self._hook_groups:
                kill_hook(group)

    @contextlib.contextmanager
    def _guarded_group(self) -> Iterator[int]:
        """A new process group, which is killed by `stop_hooks` and by our own death."""
        from subprocess import DEVNULL, PIPE, Popen

        guard = Popen(_GUARD, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
        with self._hooks_lock:
            self._hook_groups.add(guard.pid)
        try:
            yield guard.pid
        except BaseException:
            kill_hook(guard.pid)
            raise
        finally:
            with self._hooks_lock:
                self._hook_groups.discard(guard.pid)
            with contextlib.suppress(OSError):
                guard.communicate(b"done\n")  # What a finished hook left in the background may stay.

    def _on_messages(self, messages: bytes) -> None:
        if TERMINATE in messages:
            self.terminated = True
        if not messages or RETIRE in messages or TERMINATE in messages:
            self.retiring = True
        self._clock.wake()

    def _install_signal_handlers(self, beside_runner: bool) -> None:
        def terminate(*_: object) -> None:
            self.terminated = True

        signal.signal(signal.SIGTERM, terminate)
        if beside_runner:  # In a user's command, Ctrl-C keeps its meaning.
            signal.signal(signal.SIGINT, terminate)
            for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
                signal.signal(number, lambda *_: None)  # The runner decides what these mean.
        signal.set_wakeup_fd(self._clock.wake_writer, warn_on_full_buffer=False)


def _invocation(hook: str, settings: Settings, folder: str) -> Invocation:
    """The preamble runs in the hook's own shell, so the hook sees even its unexported variables.

    A runner does it differently: `NodeHooks.capture` runs the preamble once and keeps what it exports.
    """
    if hook in EXPORTS:
        arguments = ("events", "cache") if hook == "cache" else getattr(settings.exports, hook)
        return os.fsencode(sys.executable), [sys.executable, "-P", "-m", "walkaway", *arguments]
    script = getattr(settings.hooks, hook) or ""
    preamble = settings.groups["default"].preamble
    if preamble and hook == "notify":
        # A broken preamble is the commonest cause of a pause, so notify must run however it ends.
        body = f"set +eu; cd -- {shlex.quote(folder)} && (eval {shlex.quote(script)}); exit $?"
        script = f"trap {shlex.quote(body)} EXIT\n{preamble}\n"
    elif preamble and hook != "setup":
        script = f"{preamble}\n\ncd -- {shlex.quote(folder)} || exit\n{script}"
    return by_bash(script)
