"""Warnings about jobs that can run, but probably not as their author meant."""

import re
from collections import ChainMap

from walkaway.common.text import INVISIBLE
from walkaway.workflow.compile.sweeps import names_used
from walkaway.workflow.model.template import names_in
from walkaway.workflow.read.launchers import unset_variable
from walkaway.workflow.spec.spec import Entries, SweepSpec

_MPIRUN_WITHOUT_A_COUNT = re.compile(r"\bmpi(?:run|exec)\b(?!.* --?(?:n|np|c|N)\b)")


def forgotten_sweeps(entries: Entries, sweeps: dict[str, SweepSpec]) -> list[str]:
    """Names the first job with no sweep that has in braces what a shared sweep could fill in."""
    if not sweeps:
        return []
    used = {job.sweep for job in entries.jobs if isinstance(job.sweep, str)}
    owners = {key: name for name, sweep in sweeps.items() for key in sweep}
    for name, sweep in sweeps.items():
        if isinstance(sweep.get("files"), str):
            owners.update(dict.fromkeys(names_in(sweep["files"]), name))
    # The rows of an unused sweep are never read, so any name could be one of its columns.
    unread = next((name for name, sweep in sweeps.items() if "rows" in sweep and name not in used), None)
    for job in entries.jobs:
        if isinstance(job.sweep, str) and "rows" in sweeps[job.sweep]:
            owners.update(dict.fromkeys(filter(str.isidentifier, names_used(job)), job.sweep))
    warnings: dict[str, str] = {}
    for entry, job in enumerate(entries.jobs):
        if job.sweep is not None:
            continue
        for name in names_used(job):
            owner = owners.get(name) or (unread if name.isidentifier() else None)
            if owner and owner not in warnings:
                warnings[owner] = (
                    f"{entries.place(entry)} has no sweep, so it runs once and {{{name}}} stays as it is "
                    f'written. To use [sweeps.{owner}], give the job sweep = "{owner}".'
                )
    return list(warnings.values())


def doubtful_commands(entries: Entries, env: dict[str, str]) -> list[str]:
    """Names the first command that has each kind of doubt."""
    warnings: dict[str, str] = {}
    for entry, job in enumerate(entries.jobs):
        if job.shell and (doubt := unset_variable(job.command, ChainMap(job.env or {}, env))):
            warnings.setdefault("variable", f"{entries.place(entry)}: {doubt}")
        # A job with one task cannot be told from one that names none, whose mpirun takes the whole node.
        may_be_one = job.tasks is not None and not re.fullmatch("[2-9]|[1-9][0-9]+", str(job.tasks))
        if may_be_one and _MPIRUN_WITHOUT_A_COUNT.search(job.command):
            doubt = "where `tasks` is 1, a plain mpirun fills the node. Write mpirun -n $WALKAWAY_TASKS."
            warnings.setdefault("mpirun", f"{entries.place(entry)}: {doubt}")
        if not job.command.isascii() and (found := INVISIBLE.search(job.command)):
            doubt = f"its command holds the invisible character {found[0]!r}, which is not an ordinary space."
            warnings.setdefault("invisible", f"{entries.place(entry)}: {doubt}")
    return list(warnings.values())
