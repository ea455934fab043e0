"""The Epilog's work: find the ended job's scratch folders under a root, and remove them in bounded time."""

import contextlib
import itertools
import os
import re
import select
import signal
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from walkaway.admin.ended_job import Squeue, owned_names
from walkaway.admin.removal import Refused, open_folder, remove_tree

MESSAGES_MAX = 20  # For one folder. A user's tree must not flood slurmd's log.

_JOB_ID = re.compile(r"[1-9][0-9]{0,9}")
_USER_NAME = re.compile(r"\w[\w.@-]{0,254}", re.ASCII)
_SCRATCH_NAME = re.compile(r"[0-9]+(_[0-9]+)?")

Log = Callable[[str], None]


class Cleanup(NamedTuple):
    roots: tuple[str, ...]
    dry_run: bool = False
    node_local: bool = False
    squeue: str | None = None


def clean(cleanup: Cleanup, environ: Mapping[str, str], log: Log) -> None:
    for template in cleanup.roots:
        try:
            _clean_root(template, cleanup, environ, log)
        except (Refused, OSError) as error:
            log(f"removed nothing in {template}: {error}")


def _variable(environ: Mapping[str, str], name: str, form: re.Pattern[str]) -> str:
    value = environ.get(name, "")
    if not form.fullmatch(value):
        raise Refused(f"{name} is {value!r}, which is not what Slurm gives an Epilog")
    return value


def _clean_root(template: str, cleanup: Cleanup, environ: Mapping[str, str], log: Log) -> None:
    if not environ.get("SLURM_SCRIPT_CONTEXT", "epilog").startswith("epilog"):
        raise Refused(f"this is {environ['SLURM_SCRIPT_CONTEXT']!r}, not an Epilog")
    job = _variable(environ, "SLURM_JOB_ID", _JOB_ID)
    user = _variable(environ, "SLURM_JOB_USER", _USER_NAME)
    uid = (
        int(_variable(environ, "SLURM_JOB_UID", re.compile("[0-9]+"))) if "SLURM_JOB_UID" in environ else None
    )
    node = _variable(environ, "SLURMD_NODENAME", _USER_NAME) if cleanup.node_local else None
    try:
        root = _open_root(template, user)
    except FileNotFoundError:
        return  # This user has never used scratch here.
    try:
        present = {name for name in os.listdir(root) if _SCRATCH_NAME.fullmatch(name)}
        # Most jobs leave nothing, and then the controller is not asked.
        names = owned_names(job, present, Squeue(cleanup.squeue, environ), node) if present else []
        for name in names:
            path = os.path.join(template.replace("{user}", user), name)
            _remove(root, name, path, uid, cleanup.dry_run, log)
    finally:
        os.close(root)


def _open_root(template: str, user: str) -> int:
    parts = [part for part in template.split("/") if part]
    if not template.startswith("/") or not parts or {".", ".."} & set(parts):
        raise Refused("--root must be an absolute path below /, without . or ..")
    if re.search("[{}]", template.replace("{user}", "")):
        raise Refused("the only placeholder in --root is {user}")
    folder = os.open("/", os.O_RDONLY | os.O_DIRECTORY)
    user_controlled = False
    for part in parts:
        try:
            inner = open_folder(folder, part.replace("{user}", user), may_be_mount=not user_controlled)
        finally:
            os.close(folder)
        folder = inner
        user_controlled |= "{user}" in part
    return folder


def _remove(root: int, name: str, path: str, uid: int | None, dry_run: bool, log: Log) -> None:
    messages = itertools.count()

    def report_kept(reason: str) -> None:
        if next(messages) < MESSAGES_MAX:
            log(f"kept part of {path}: {reason}")

    try:
        if dry_run:
            os.close(open_folder(root, name, uid=uid))
        else:
            remove_tree(root, name, uid, report_kept)
        log(f"{'would remove' if dry_run else 'removed'} {path}")
    except FileNotFoundError:
        pass  # A sibling's Epilog was quicker.
    except (Refused, OSError) as error:
        log(f"kept {path}: {error}")


def within_time(work: Callable[[Log], None], timeout_s: float) -> str:
    """Do the work in a child process and return what it logged.

    A process that waits on a dead filesystem may not even die. So the child holds none of Slurm's
    pipes, and nobody waits for it past the deadline.
    """
    read_end, write_end = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            _work_as_child(work, write_end)
        finally:
            os._exit(0)
    os.close(write_end)
    deadline = time.monotonic() + timeout_s
    output = b""
    with open(read_end, "rb", buffering=0) as pipe:
        while (left_s := deadline - time.monotonic()) > 0 and select.select([pipe], [], [], left_s)[0]:
            if not (chunk := pipe.read(65536)):
                os.waitpid(child, 0)
                return output.decode(errors="replace")
            output += chunk
    with contextlib.suppress(ProcessLookupError):
        os.kill(child, signal.SIGKILL)
    return output.decode(errors="replace") + f"gave up after {timeout_s:g} s; some folders may remain\n"


def _work_as_child(work: Callable[[Log], None], write_end: int) -> None:
    def log(line: str) -> None:
        os.write(1, f"{line}\n".encode(errors="backslashreplace"))

    os.dup2(write_end, 1)
    os.dup2(1, 2)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    try:
        work(log)
    except Exception as error:
        log(f"stopped by an unexpected error: {error!r}")
