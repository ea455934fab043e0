"""Notices that a project was moved or copied since its workflow was submitted, and works out where to."""

import contextlib
import os
from pathlib import PurePath

from msgspec import Struct

from walkaway.common.errors import DamageError, InputError, WalkawayError
from walkaway.eventstore.fold.state import State
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.layout import CONTROL
from walkaway.eventstore.format.relocation import is_within, relocated_path
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import Store, open_store
from walkaway.eventstore.log.stream import Stream
from walkaway.reports.summary import output_flag


class Move(Struct, frozen=True):
    old_output: str | None  # Where the output folder was, if it has moved and that can be told.
    is_copy: bool  # The same workflow is still there.


def find_move(store: Store, state: State) -> Move:
    root, settings = store.layout.root, state.settings
    # 1.0 did not record the output folder, so look for an original in the folder where the jobs start.
    guesses = [settings.output] if settings.output else _same_names_under(settings.cwd, root)
    for old in guesses:
        if _is_same_folder(old, root):
            return Move(None, is_copy=False)
        if _holds_same_workflow(old, store):
            return Move(old, is_copy=True)
    return Move(settings.output, is_copy=False)


def refuse_if_moved(store: Store, state: State, *, only_stops: bool = False) -> None:
    """With `only_stops`, the change starts no job. Even so, a copy would stop its original's allocations."""
    root, cwd, move = store.layout.root, state.settings.cwd, find_move(store, state)
    if only_stops and not move.is_copy:
        return
    if move.old_output is not None and (move.is_copy or not _is_only_renamed(move.old_output, root, cwd)):
        fact = f"{root} is a copy of" if move.is_copy else f"{root} was moved from"
        problem = f"{fact} {move.old_output}, and its jobs would still run in {cwd}"
    elif not os.path.isdir(cwd) and os.path.isdir(os.path.dirname(cwd)):
        problem = f"The jobs of {root} run in {cwd}, which is gone"
    else:
        return
    command = f"walkaway set{output_flag(root)} --relocate"
    raise InputError(
        f"{problem}. Nothing was changed.\nTo run them in {_new_cwd(move, root, cwd)}, use `{command}`. "
        f"To choose the folder yourself, the old one included, use `{command}=FOLDER`."
    )


def plan_relocation(store: Store, state: State, folder: str | None) -> ev.Relocated:
    """`folder` is where the jobs are to start. By default it follows the output folder."""
    root, cwd, move = store.layout.root, state.settings.cwd, find_move(store, state)
    followed = _followed_move(move.old_output, root, cwd)
    if folder is None and followed is not None:
        old, new = followed
    else:
        old, new = cwd, os.path.abspath(folder or os.getcwd())
    if not os.path.isdir(new):
        raise InputError(f"--relocate: {new} is not a folder.")
    workflow = store.clock.token()[:8] if move.is_copy else state.workflow
    return ev.Relocated(old, new, root, workflow)


def _new_cwd(move: Move, root: str, cwd: str) -> str:
    followed = _followed_move(move.old_output, root, cwd)
    return os.getcwd() if followed is None else relocated_path(cwd, [ev.Relocated(*followed, root, "")])


def _followed_move(old_output: str | None, root: str, cwd: str) -> tuple[str, str] | None:
    """The folder that was moved and its new path, if it holds the jobs' folder as well as the output."""
    if old_output is None:
        return None
    old, new = PurePath(old_output), PurePath(root)
    while not is_within(cwd, str(old)):
        if old.name != new.name:
            return None
        old, new = old.parent, new.parent
    exists = os.path.isdir(os.path.join(new, os.path.relpath(cwd, old)))
    return (str(old), str(new)) if exists else None


def _is_only_renamed(old_output: str, root: str, cwd: str) -> bool:
    """The output folder has another name in the same place, so the project has not moved."""
    return os.path.isdir(cwd) and _is_same_folder(os.path.dirname(old_output), os.path.dirname(root))


def _same_names_under(cwd: str, root: str) -> list[str]:
    parts = PurePath(root).parts[1:]
    return [os.path.join(cwd, *parts[start:]) for start in reversed(range(len(parts)))]


def _is_same_folder(one: str, other: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samefile(one, other)
    return False


def _holds_same_workflow(folder: str, store: Store) -> bool:
    with contextlib.suppress(WalkawayError, OSError):
        return _created_time(open_store(folder)) == _created_time(store)
    return False


def _created_time(store: Store) -> float:
    """It tells one workflow from another even where a copy has been given an id of its own."""
    try:
        return Stream(store, CONTROL).read(1).header.time
    except DamageError:
        return History(store).state.created_time
