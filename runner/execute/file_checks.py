"""Checks and stamps a job's declared files, before its command starts and after it has exited with 0.

Each check has a thread of its own, so that a stalled filesystem holds neither the loop nor another job.
"""

import contextlib
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from walkaway.eventstore.format.events import FileStamp
from walkaway.machine.fresh_files import FreshFiles, reopened
from walkaway.runner.core.ports import Exit, Launch

LAG_MAX_S = 65.0  # By default NFS caches for up to a minute.
OWN_NODE_LAG_S = 10.0  # A node sees its own writes at once, and waiting in vain holds a slot.
LOCAL_LAG_S = 1.0
NO_INPUT_EXIT_CODE = os.EX_NOINPUT
NO_FOLDER_EXIT_CODE = os.EX_CANTCREAT
FILES_NAMED_MAX = 20
CLOCK_SKEW_MAX_S = 60.0


class Checked(NamedTuple):
    launch: Launch  # Without its files, so that jobs which differ only in those share one environment.
    exit: Exit | None  # None: it may start.
    message: str = ""  # For its stderr.


class _JobFiles:
    def __init__(self, launch: Launch, home: str) -> None:
        context = launch.context
        self.launch = replace(launch, context=replace(context, inputs=(), outputs=()))
        self.exit: Exit | None = None  # Its command's.
        self.is_checking = False
        self.abandoned = threading.Event()
        self._folder = os.path.join(home, context.cwd or "")
        self._inputs, self._outputs = context.inputs, context.outputs
        self._input_stamps: tuple[FileStamp, ...] = ()
        self._old_outputs: dict[str, int] = {}

    def before(self, lag_s: float) -> Checked:
        job = self.launch.job
        self._input_stamps, missing = self._stamp(self._inputs, lambda: (), lag_s)
        if missing:
            message = _message("the job was not started, because its input {} is missing.", missing)
            return Checked(self.launch, Exit(job, NO_INPUT_EXIT_CODE, missing=missing), message)
        files, newest_ns = FreshFiles(), 0
        for path in self._outputs:
            whole = self._whole(path)
            try:
                _make_folder(os.path.dirname(whole), files)
            except OSError as error:
                message = f"walkaway: cannot make the folder of the output {path!r}: {error.strerror}.\n"
                return Checked(self.launch, Exit(job, NO_FOLDER_EXIT_CODE), message)
            if found := files.stat(whole):
                self._old_outputs[path] = _version(whole, found)
                newest_ns = max(newest_ns, found.st_ctime_ns)
        if abs(time.time() - newest_ns / 1e9) < CLOCK_SKEW_MAX_S:
            # A write in the same tick of the filesystem's clock would not show. Lustre's tick is a second.
            self.abandoned.wait(0.02 if newest_ns % 10**9 else 1.02)
        return Checked(self.launch, None)

    def after(self, lag_s: float) -> Checked:
        assert self.exit is not None
        stamps, missing = self._stamp(self._outputs, self._untouched, lag_s)
        made = {stamp.path for stamp in stamps}
        message = _message(
            "the job exited with 0, but its output {} is missing.", [p for p in missing if p not in made]
        )
        message += _message(
            "the job exited with 0, but did not write its output {}. The older file may be unfinished, so it "
            "does not count. If it is good, let the command `touch` it.",
            [path for path in missing if path in made],
        )
        ended = replace(self.exit, inputs=self._input_stamps, outputs=stamps, missing=missing)
        return Checked(self.launch, ended, message)

    def unchecked(self, exit_code: int) -> Exit:
        """The exit of a job whose check came to no end."""
        return replace(self.exit or Exit(self.launch.job, 0), exit_code=exit_code)

    def _stamp(
        self, paths: tuple[str, ...], untouched: Callable[[], tuple[str, ...]], lag_s: float
    ) -> tuple[tuple[FileStamp, ...], tuple[str, ...]]:
        """The stamps of those that exist, and those that are still absent or untouched after the lag."""
        deadline, pause_s = time.monotonic() + lag_s, 0.05
        while True:
            files, stamps, absent = FreshFiles(), [], []
            is_last = time.monotonic() >= deadline
            for path in paths:
                whole = self._whole(path)
                if found := files.find(whole):
                    found = reopened(whole, found)
                    stamps.append(FileStamp(path, found.st_size, found.st_mtime_ns))
                else:
                    absent.append(path)
            missing = (*absent, *untouched())
            if not missing or is_last or self.abandoned.wait(min(pause_s, deadline - time.monotonic())):
                return tuple(stamps), missing[:FILES_NAMED_MAX]
            pause_s = min(2 * pause_s, 5.0)

    def _untouched(self) -> tuple[str, ...]:
        files, untouched = FreshFiles(), []
        for path, old in self._old_outputs.items():
            whole = self._whole(path)
            if (found := files.stat(whole)) and _version(whole, found) == old:
                untouched.append(path)
        # A job that goes on from a checkpoint may have finished some of its outputs in an earlier attempt.
        if self.launch.continues and len(untouched) < len(self._outputs):
            return ()
        return tuple(untouched)

    def _whole(self, path: str) -> str:
        return os.path.join(self._folder, path)


class FileChecks:
    """All its methods are for the runner's loop, and none of them touches a file."""

    def __init__(self, home: str, wake: Callable[[], None], *, local: bool) -> None:
        self._home = home
        self._wake = wake
        self._local = local
        self._jobs: dict[int, _JobFiles] = {}
        self._done: deque[tuple[_JobFiles, Checked]] = deque()
        self._given_up: list[Checked] = []

    def checking(self) -> list[int]:
        return [job for job, files in self._jobs.items() if files.is_checking]

    def before(self, launch: Launch) -> None:
        files = self._jobs[launch.job] = _JobFiles(launch, self._home)
        self._start(files, files.before, LAG_MAX_S)

    def after(self, ended: Exit) -> bool:
        """Whether this exit is held back, to come out of `collect` once the outputs are checked."""
        files = self._jobs.get(ended.job)
        if files is None:
            return False
        if ended.exit_code != 0:
            del self._jobs[ended.job]
            return False
        files.exit = ended
        self._start(files, files.after, LAG_MAX_S if files.launch.needs.nodes > 1 else OWN_NODE_LAG_S)
        return True

    def signal(self, job: int, number: int) -> None:
        """Any signal ends the check of inputs. Only KILL ends that of outputs, since the work is done."""
        files = self._jobs.get(job)
        if files and files.is_checking and (files.exit is None or number == signal.SIGKILL):
            del self._jobs[job]
            files.abandoned.set()
            self._given_up.append(Checked(files.launch, files.unchecked(-number)))
            self._wake()

    def collect(self) -> list[Checked]:
        results, self._given_up = self._given_up, []
        while self._done:
            files, checked = self._done.popleft()
            if files.abandoned.is_set():
                continue
            files.is_checking = False
            if checked.exit:
                del self._jobs[checked.launch.job]
            results.append(checked)
        return results

    def _start(self, files: _JobFiles, check: Callable[[float], Checked], lag_s: float) -> None:
        def fail(error: Exception) -> Checked:
            message = f"walkaway: cannot check the job's files: {error}\n"
            return Checked(files.launch, files.unchecked(os.EX_OSERR), message)

        def work() -> None:
            try:
                checked = check(LOCAL_LAG_S if self._local else lag_s)
            except Exception as error:  # With no answer, the job would hold its slot for ever.
                checked = fail(error)
            self._done.append((files, checked))
            self._wake()

        files.is_checking = True
        try:
            threading.Thread(target=work, name="file-check", daemon=True).start()
        except RuntimeError as error:  # The node's limit on processes has been reached.
            self._done.append((files, fail(error)))
            self._wake()


def _make_folder(folder: str, files: FreshFiles) -> None:
    if not os.path.isdir(folder):
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError:  # Another node may just have made a part of it, which this one remembers as missing.
            files.find(folder)
            os.makedirs(folder, exist_ok=True)


def _version(path: str, found: os.stat_result) -> int:
    """A number that changes when the file is written, touched or replaced, or any file in the folder is."""
    versions = [reopened(path, found)]
    paths = [path]  # If it is a link, it may be made anew to the same target.
    for folder, _, names in os.walk(path):
        paths += [folder, *(f"{folder}/{name}" for name in names)]
    for each in paths:
        with contextlib.suppress(OSError):
            versions.append(os.lstat(each))
    return hash(frozenset((v.st_ino, v.st_size, v.st_mtime_ns, v.st_ctime_ns) for v in versions))


def _message(form: str, paths: Sequence[str]) -> str:
    return "".join(f"walkaway: error: {form.format(repr(path))}\n" for path in paths)
