"""Runs the user's shell commands around a node's jobs: preambles, node_setup and the like."""

import contextlib
import math
import os
import shlex
import time
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from walkaway.common.small_files import read_small
from walkaway.eventstore.format.events import NodeHookRan
from walkaway.eventstore.log.job_output import file_tail
from walkaway.machine.processes import HOOKS_PART, MARK_VARIABLE
from walkaway.runner.execute.commands import by_bash
from walkaway.runner.execute.environment import GroupSetup
from walkaway.runner.execute.hook_process import TIMEOUT_ADVICE, run_hook_process

Hook = Literal["preamble", "node_setup", "node_teardown", "machine_attrs"]

ATTRS_TIMEOUT_S = 60.0
ATTRS_BYTES_MAX = 65536
SHORT_TEARDOWN_S = 30.0  # For node_teardown, after a signal to stop or a setup that was cut short.
# A runner is often dismissed while it prepares. That is a fault of the hook only if the hook was slow.
SLOW_HOOK_S = 60.0

# Limits are printed as the commands that set them. Functions such as `conda` are exported for the jobs,
# unless they are too long for an environment or use extended globs, which a new bash could not read back.
_CAPTURE = r"""
__walkaway_limits() {
    local flag kind;
    for flag in c d f l m n s t u v; do for kind in H S; do
        builtin printf "ulimit -$kind -$flag "; builtin ulimit -$kind -$flag;
    done; done;
    builtin umask -p;
};
__walkaway_save() {
    local status=$? name text extended_glob='[?*+@!][(]';
    set +eux;
    __walkaway_limits >| "$__walkaway_saved.after";
    while IFS= read -r name; do
        text=$(declare -f -- "$name");
        [[ ${#text} -gt 32768 || $text =~ $extended_glob ]] || export -f -- "$name";
    done < <(compgen -A function);
    export -fn __walkaway_limits __walkaway_save;
    /usr/bin/env -0 >| "$__walkaway_saved.env";
    exit $status;
};
__walkaway_limits >| "$__walkaway_saved.before";
trap __walkaway_save EXIT;
"""
_BEFORE_PREAMBLE = _CAPTURE.replace("\n", " ")  # So that bash's messages give the preamble's line numbers.
_AFTER_PREAMBLE = "\n\n__walkaway_save"  # Also called here, in case the preamble sets a trap of its own.
_SHELL_OWN_VARIABLES = (b"_", b"SHLVL", b"OLDPWD")


class HookFailed(Exception):
    pass


class NodeHooks:
    def __init__(
        self, logs: str, cwd: str, runner: str, record: Callable[[NodeHookRan], None], timeout_s: float | None
    ) -> None:
        self._logs = logs
        self._cwd = cwd
        self._mark = {MARK_VARIABLE.encode(): f"{runner}/{HOOKS_PART}".encode()}
        self._record = record
        self.ran_any = False
        self._timeout_s = timeout_s
        self.aborted = False
        self._teardown_limited_at = math.inf

    def abort(self) -> None:
        """End the hook that is running, and start no other but node_teardown. Safe from any thread."""
        self.aborted = True
        self.limit_teardown()

    def limit_teardown(self) -> None:
        """Leave node_teardown little time. Safe in a signal handler."""
        self._teardown_limited_at = min(self._teardown_limited_at, time.monotonic())

    def run(self, hook: Hook, command: str, setup: GroupSetup) -> None:
        started = time.monotonic()
        self._record_and_check(hook, started, *self._execute(hook, setup.prelude + command, setup.env))

    def capture(self, preamble: str, env: dict[bytes, bytes], scratch: str) -> GroupSetup:
        """Run a preamble in a shell of its own, and keep the environment, limits and umask that it leaves."""
        started = time.monotonic()
        saved = f"{scratch}/preamble.{os.urandom(4).hex()}"
        script = f"__walkaway_saved={shlex.quote(saved)};{_BEFORE_PREAMBLE}{preamble}{_AFTER_PREAMBLE}"
        code, stderr = self._execute("preamble", script, env)
        listing, before, after = (_read_and_remove(f"{saved}.{part}") for part in ("env", "before", "after"))
        if code == 0 and not listing:
            code, stderr = 1, f"{stderr}The preamble replaced its shell, so it left no environment."
        self._record_and_check("preamble", started, code, stderr)
        pairs = (entry.partition(b"=") for entry in listing.split(b"\0"))
        captured = {name: value for name, _, value in pairs if name and name not in _SHELL_OWN_VARIABLES}
        if b"PWD" in env:  # Jobs start in their own folder, wherever the preamble went.
            captured[b"PWD"] = env[b"PWD"]
        return GroupSetup(
            captured, _limits_prelude(before.decode().splitlines(), after.decode().splitlines())
        )

    def attributes(self, command: str, setup: GroupSetup) -> dict[str, Any]:
        """What machine_attrs prints. Its failure is recorded, and stops nothing."""
        started = time.monotonic()
        code, stderr = self._execute("machine_attrs", setup.prelude + command, setup.env)
        found: dict[str, Any] = {}
        if code == 0:
            try:
                printed = file_tail(f"{self._logs}/machine_attrs.out", ATTRS_BYTES_MAX)
                found = msgspec.json.decode(printed, type=dict[str, Any])
            except (msgspec.DecodeError, RecursionError) as error:
                code, stderr = 1, f"{stderr}machine_attrs must print one JSON object, under 64 KiB: {error}"
        with contextlib.suppress(HookFailed):
            self._record_and_check("machine_attrs", started, code, stderr)
        return found

    def _is_unwanted(self, hook: Hook, started: float) -> bool:
        if hook == "node_teardown":
            return time.monotonic() > max(started, self._teardown_limited_at) + SHORT_TEARDOWN_S
        return self.aborted

    def _execute(self, hook: Hook, script: str, env: dict[bytes, bytes]) -> tuple[int, str]:
        started = time.monotonic()
        if self._is_unwanted(hook, started):
            return 1, "It was not started, because its runner was leaving."
        self.ran_any = True
        is_attrs = hook == "machine_attrs"
        return run_hook_process(
            by_bash(script),
            self._cwd,
            env | self._mark,
            [f"{self._logs}/{hook}.{channel}" for channel in ("out", "err")],
            timeout_s=ATTRS_TIMEOUT_S if is_attrs else self._timeout_s,
            unwanted=lambda: self._is_unwanted(hook, started),
            timeout_advice="That is the fixed limit for machine_attrs." if is_attrs else TIMEOUT_ADVICE,
        )

    def _record_and_check(self, hook: Hook, started: float, code: int, stderr: str) -> None:
        seconds = time.monotonic() - started
        cut_short = code != 0 and self.aborted and hook != "node_teardown"
        if not cut_short or seconds >= SLOW_HOOK_S:
            self._record(NodeHookRan(hook, code, round(seconds, 3), stderr))
        if code:
            raise HookFailed(f"{hook} exited with code {code}" + (f": {stderr.strip()}" if stderr else ""))


def _limits_prelude(before: list[str], after: list[str]) -> str:
    changed = [line for line in after if line not in before]
    # A hard limit cannot go below the soft one, so the soft one is set first.
    changed.sort(key=lambda line: " -H " in line)
    return "".join(f"{line}; " for line in changed)


def _read_and_remove(path: str) -> bytes:
    """An environment may hold secrets, so its file must not stay."""
    data = read_small(path)
    with contextlib.suppress(OSError):
        os.unlink(path)
    return data
