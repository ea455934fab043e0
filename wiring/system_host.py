"""The real machine under a submitter: signals, the link to the runner beside it, and hooks."""

import contextlib
import os
import shlex
import signal
import socket
import sys
import threading
from typing import BinaryIO

from walkaway.common.job_variables import user_environment
from walkaway.eventstore.format.events import Process
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.job_output import file_tail, open_log
from walkaway.machine import processes
from walkaway.runner.execute.commands import bash_path
from walkaway.runner.execute.environment import logical_folder
from walkaway.runner.execute.hook_process import kill_hook, timeout_message, wait_for_hook
from walkaway.wiring.submitter_child import RETIRE, TERMINATE, WakeSocket
from walkaway.workflow.model.settings import Settings

EXPORTS = ("progress", "results", "report")

# Leads a hook's process group, and kills it if our end of the pipe closes with no word: we have died.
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

    def wake_runner(self) -> None:
        if self._link:
            self._link.wake()

    def run_hook(self, hook: str, run: int, settings: Settings, env: dict[str, str]) -> tuple[int, str]:
        stops = self._hook_stops
        root = self._layout.root
        env = {
            **user_environment(os.environ),
            "JADE_RUNTIME_OUTPUT": root,
            **dict(settings.env),
            "WALKAWAY_OUTPUT": root,
            **env,
        }
        number = 0 if hook == "progress" else run
        out_path, err_path = (self._layout.hook_log(hook, number, channel) for channel in ("out", "err"))
        try:
            with open(open_log(out_path), "ab") as out, open(open_log(err_path), "ab") as err:
                earlier_bytes = err.tell()
                command = _hook_command(hook, settings, logical_folder(settings.cwd, env.get("PWD", "")))
                timeout_s = None if hook in EXPORTS else settings.hook_timeout_s
                code = self._run_guarded(command, settings.cwd, env, (out, err), stops, timeout_s)
        except (OSError, ValueError) as error:
            return 127 if isinstance(error, FileNotFoundError) else 126, f"{hook} could not start: {error}"
        return code, file_tail(err_path, start=earlier_bytes)

    def stop_hooks(self) -> None:
        with self._hooks_lock:
            self._hook_stops += 1
            for group in self._hook_groups:
                kill_hook(group)

    def _run_guarded(
        self,
        command: list[str],
        cwd: str,
        env: dict[str, str],
        logs: tuple[BinaryIO, BinaryIO],
        stops: int,
        timeout_s: float | None,
    ) -> int:
        import subprocess

        null = subprocess.DEVNULL
        guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=null, stderr=null, process_group=0)
        try:
            process = subprocess.Popen(
                command, cwd=cwd, env=env, stdin=null, stdout=logs[0], stderr=logs[1], process_group=guard.pid
            )
            with self._hooks_lock:
                self._hook_groups.add(guard.pid)
                if self._hook_stops != stops:  # It was stopped while it was starting.
                    processes.send(-guard.pid, signal.SIGKILL)
            if timeout_s is None or wait_for_hook(process, guard.pid, timeout_s):
                code = process.wait()
            else:
                code = process.returncode or 1
                logs[1].write(f"\n{timeout_message(timeout_s)}\n".encode())
        except BaseException:
            processes.send(-guard.pid, signal.SIGKILL)
            raise
        finally:
            with self._hooks_lock:
                self._hook_groups.discard(guard.pid)
            with contextlib.suppress(OSError):
                guard.communicate(b"done\n")  # What a finished hook left in the background may stay.
        return code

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


def _hook_command(hook: str, settings: Settings, folder: str) -> list[str]:
    if hook in EXPORTS:
        return [sys.executable, "-P", "-m", "walkaway", *getattr(settings.exports, hook)]
    script = getattr(settings.hooks, hook) or ""
    preamble = settings.groups["default"].preamble
    if preamble and hook == "notify":
        # A broken preamble is the commonest cause of a pause, so the news goes out however it ends.
        body = f"set +eu; cd -- {shlex.quote(folder)} && (eval {shlex.quote(script)}); exit $?"
        script = f"trap {shlex.quote(body)} EXIT\n{preamble}\n"
    elif preamble and hook != "setup":
        script = f"{preamble}\n\ncd -- {shlex.quote(folder)} || exit\n{script}"
    return [os.fsdecode(bash_path()), "-c", "--", script]
