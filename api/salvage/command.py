"""`walkaway salvage`: stop the old workflow, write the new folder under a temporary name, and rename it."""

import contextlib
import os
import shutil
from collections.abc import Callable

from walkaway.api.recent import remember
from walkaway.api.salvage.rebuild import Rebuilt, rebuild
from walkaway.api.salvage.stop import stop_everything
from walkaway.api.salvage.values import value_checker
from walkaway.api.sender import refuse_if_not_ours
from walkaway.common.errors import DamageError, InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.format.relocation import is_within
from walkaway.eventstore.log.job_output import make_log_folder
from walkaway.eventstore.log.store import FULL_ERRORS, Store, open_store
from walkaway.eventstore.packs.packs import default_codec
from walkaway.machine.processes import this_process
from walkaway.reports.damage import check_files, quota_error
from walkaway.reports.liveness import workflow_status
from walkaway.reports.summary import output_flag
from walkaway.reports.workflow_view import read

_REWRITTEN = ("events", "jobs", "queue-cache.json", "report.html")
_OURS = ("logs", "values", "scripts", "slurm", "job-outputs", "environment")


def salvage(output: str, new: str, say: Callable[[str], None]) -> Rebuilt:
    old, root = open_store(output), os.path.abspath(new)
    refuse_if_not_ours(old)
    _check_target(old.layout, root)
    _refuse_if_healthy(old)
    parent, name = os.path.split(root)
    draft = f"{parent}/.{name}.salvaging"
    shutil.rmtree(draft, ignore_errors=True)  # A salvage that was killed may have left it.
    try:
        store = open_store(draft)
        for folder in (draft, store.layout.events, store.layout.jobs, store.layout.runners):
            make_log_folder(folder)
        _stop(old, new, say)  # Only now, so that a folder that cannot be made costs no allocation.
        lost_values: dict[str, None] = {}
        with value_checker(old, lost_values) as has_value:
            rebuilt = rebuild(old, store, default_codec, this_process(), has_value, root)
        rebuilt.damage += [
            *lost_values,
            *_copy_other_files(old.layout.root, draft, rebuilt.state.settings.cwd),
        ]
        for script in rebuilt.files.damaged_scripts:  # Half a script could run, and pass for a success.
            store.discard(f"{store.layout.scripts}/{script}")
        os.rename(draft, root)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    remember(root)
    return rebuilt


def _check_target(old: Layout, root: str) -> None:
    if os.path.isfile(old.root):
        raise InputError(f"{old.root} is a file. If it is an archive, unpack it and salvage its folder.")
    if is_within(os.path.realpath(root), os.path.realpath(old.root)):
        raise InputError(f"{root} is inside the old folder, which salvage never changes. Choose another.")
    if os.path.lexists(root) and (os.path.islink(root) or not os.path.isdir(root) or os.listdir(root)):
        raise InputError(f"{root} exists already. Name a new folder.")


def _refuse_if_healthy(store: Store) -> None:
    """A mistyped folder must not cost a healthy workflow its allocations."""
    root = store.layout.root
    with contextlib.suppress(DamageError, OSError):
        view = read(root)
        check_files(view)
        if workflow_status(view.history) == "running" and quota_error(view) is None:
            raise InputError(
                f"{root} is running, and no damage was found in it. Nothing was changed. "
                f"To salvage it anyway, stop it first with `walkaway pause{output_flag(root)}`."
            )


def _stop(store: Store, new: str, say: Callable[[str], None]) -> None:
    stop = stop_everything(store, say)
    if stop.moved_from is not None:
        say(
            f"Warning: {store.layout.root} was first at {stop.moved_from}, and its jobs still start where "
            f"they did then. To change that, run `walkaway set --relocate=FOLDER{output_flag(new)}`."
        )
    if stop.original is not None:
        say(
            f"Warning: {store.layout.root} is a copy of {stop.original}, whose allocations were left alone. "
            "Cancel that workflow before you resume the new one, or its jobs will run twice."
        )
    if stop.allocations or stop.workers:
        say(stop.describe())
    if stop.unreachable:
        raise InputError(
            f"A runner on {', '.join(stop.unreachable)} may still be running jobs, which would run twice. "
            "Stop it with `walkaway cancel` on that host, and salvage again. If it is dead, try again once "
            "it has been silent for 20 lease times."
        )


def _copy_other_files(old: str, new: str, cwd: str) -> list[str]:
    """Logs, values and whatever the jobs put there. Returns what could not be read.

    The copies get today's date, so that the purge that took the others does not take them next.
    """
    unreadable = []

    def copy(source: str, target: str) -> None:
        try:
            if os.path.islink(source):
                os.symlink(os.readlink(source), target)
            elif os.path.isdir(source):
                os.mkdir(target, os.stat(source).st_mode & 0o777 | 0o700)
                for name in os.listdir(source):
                    copy(f"{source}/{name}", f"{target}/{name}")
            elif os.path.isfile(source):
                os.close(os.open(target, os.O_CREAT | os.O_WRONLY, os.stat(source).st_mode & 0o777 | 0o200))
                shutil.copyfile(source, target)
        except OSError as error:
            if error.errno in FULL_ERRORS:
                raise
            unreadable.append(f"{source} could not be copied: {error.strerror}.")

    holds_project = is_within(cwd, old)
    for name in sorted(os.listdir(old)):
        if name in _OURS or not (holds_project or name in _REWRITTEN):
            copy(f"{old}/{name}", f"{new}/{name}")
    return unreadable
