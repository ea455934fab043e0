"""Paths in a group's own sbatch options. They must mean the same later, from any node and any folder."""

import getpass
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from walkaway.schedulers.slurm.options import Option, is_path, refusal, user_options
from walkaway.workflow.model.settings import Group

# Slurm fills in %j and the like in these, and opens them from the allocation's working folder.
_STREAMS = ("output", "error", "input")
_VARIABLES = {"SBATCH_INPUT": "input", "SBATCH_CONTAINER": "container"}
_PLACEHOLDER = re.compile(r"%\d*(.)")


def with_absolute_paths(group: Group, folder: str, environ: Mapping[str, str]) -> Group:
    """Each relative path is followed by what it means to an sbatch that is run in `folder`.

    What the user wrote stays, since `add` compares it with a file that repeats the group.
    """
    paths = {name: environ[variable] for variable, name in _VARIABLES.items() if environ.get(variable)}
    paths |= {option.name: option.value or "" for option in user_options(group) if is_path(option)}
    working_folder = os.path.join(folder, paths.get("chdir", ""))
    added = []
    for name, path in paths.items():
        if name in _STREAMS:
            value = _absolute_stream(Option(name, path), working_folder)
        elif name == "exclude":
            value = _hosts_in(Option(name, path), folder)  # Our own bad hosts have to join this list.
        elif name == "export-file" and path.isdecimal():
            raise refusal(Option(name, path), "later allocations cannot read that descriptor. Name a file")
        else:
            value = os.path.join(folder, path)
        if value != path:
            added.append(f"--{name}={shlex.quote(value)}")
    return structs.replace(group, sbatch=(*group.sbatch, *added))


def check_paths(group: Group) -> None:
    """Slurm accepts most missing paths, and then fails every allocation without a word."""
    for option in filter(is_path, user_options(group)):
        path = option.value or ""
        if option.name in _STREAMS:
            _check_stream(option)
        elif option.name == "chdir" and not os.path.isdir(path):
            raise refusal(option, f"the folder {path} does not exist. Create it first")
        elif not os.path.exists(path):
            raise refusal(option, f"{path} does not exist. Correct the path")


def _absolute_stream(option: Option, folder: str) -> str:
    path = option.value or ""
    if os.path.isabs(path):
        return path
    if "\\" in folder + path:
        raise refusal(option, "Slurm gives a backslash a meaning of its own. Write an absolute path")
    return os.path.join(folder.replace("%", "%%"), path)


def _hosts_in(option: Option, folder: str) -> str:
    try:
        text = Path(folder, option.value or "").read_text(errors="replace")
    except OSError as error:
        raise refusal(option, f"the file cannot be read ({error.strerror}). Correct the path") from None
    return ",".join(re.sub("#.*", "", text).split())


def _check_stream(option: Option) -> None:
    folder, name = os.path.split(option.value or "")
    unknown = set(_PLACEHOLDER.findall(folder)) - {"%", "u"}
    if unknown & set("AJjx"):
        raise refusal(
            option, "that folder cannot exist before its allocation. Use %j in the file's name only"
        )
    if unknown or "\\" in folder:
        return  # There may be a folder for each node.
    folder = _PLACEHOLDER.sub(lambda found: getpass.getuser() if found[1] == "u" else "%", folder) or "."
    path = os.path.join(folder, name)
    if not os.path.isdir(folder):
        raise refusal(option, f"the folder {folder} does not exist. Create it first")
    if os.path.isdir(path):
        raise refusal(option, f"{path} is a folder. Name a file in it")
    if option.name == "input":
        if "%" not in name and not os.access(path, os.R_OK):
            raise refusal(option, f"{path} cannot be read. Correct the path")
    elif not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise refusal(option, f"you may not write to {path}. Choose another place")
