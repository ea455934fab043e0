"""Turns a spec's jobs into sources, checking all but their dependencies."""

import os
import re
import shlex
from collections import ChainMap, Counter
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from walkaway.common.errors import InputError
from walkaway.common.values import suggest, to_text
from walkaway.workflow.catalog.expand import Jobs, join_cwd
from walkaway.workflow.catalog.quoting import CommandForm, is_plain
from walkaway.workflow.compile.needs import NeedsReader, kinds_of
from walkaway.workflow.compile.sweeps import JOBS_MAX, NEEDS_KEYS, Sweep, names_used
from walkaway.workflow.model.batch import Axis, Swept, Template
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.model.template import fields_of, literals_of, names_in
from walkaway.workflow.names.columns import ENUMERATED_MAX
from walkaway.workflow.names.patterns import NamePattern
from walkaway.workflow.read.launchers import unset_variable
from walkaway.workflow.read.text import INVISIBLE
from walkaway.workflow.spec.spec import JobSpec, WorkflowSpec

COMMAND_BYTES_MAX = 120_000  # Linux passes at most 128 KiB in one argument, as to `bash -c`.
NAME_LENGTH_MAX = 1000
SWEEPS_MAX = 2000


class ListedPart(Struct):
    first: int
    count: int
    jobs: Jobs
    entries: range  # Its indexes in WorkflowSpec.jobs; empty for a commands file.


class SweptPart(Struct):
    first: int
    count: int
    source: Swept
    sweep: Sweep
    entry: int


Part = ListedPart | SweptPart


def job_place(spec: WorkflowSpec, entry: int) -> str:
    name = spec.jobs[entry].name
    return f"{spec.origin}: job {name!r:.120}" if name else f"{spec.origin}: entry {entry + 1} of jobs"


def checked_env(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[^=\s]+", to_text(name, "env")):
            raise InputError(f"env: {name!r:.80} cannot name a variable. Use letters, digits and _.")
        to_text(value, f"env.{name}")
    return env


class SourceReader:
    """`cwd` and `env` apply to every job, under its own."""

    def __init__(self, spec: WorkflowSpec, needs: NeedsReader, cwd: str | None, env: dict[str, str]) -> None:
        self.warnings: list[str] = []
        self.axes: list[list[Axis]] = []
        self._spec, self._needs, self._cwd, self._env = spec, needs, cwd, env
        self._shared: dict[str, tuple[int, Sweep]] = {}

    def parts(self, first: int) -> list[Part]:
        spec = self._spec
        if sum(job.sweep is not None for job in spec.jobs) > SWEEPS_MAX:
            raise InputError(f"{spec.origin} has more than {SWEEPS_MAX:,} sweeps. Join them by `rows`.")
        parts: list[Part] = [self._commands(first)] if spec.commands else []
        listed = [job for job in spec.jobs if job.sweep is None]
        kinds = iter(kinds_of([job.command for job in listed], [job.name or "" for job in listed]))
        # Each sweep has a key of its own, and neighbouring listed jobs share one.
        for key, run in groupby(range(len(spec.jobs)), lambda at: -1 if spec.jobs[at].sweep is None else at):
            start = parts[-1].first + parts[-1].count if parts else first
            if key < 0:
                entries = list(run)
                span = range(entries[0], entries[-1] + 1)
                parts.append(self._listed(start, span, [next(kinds) for _ in span]))
            else:
                parts.append(self._swept(start, key))
        total = sum(part.count for part in parts)
        if not total:
            raise InputError(f"{spec.origin} has no jobs, so nothing was submitted.")
        if total > JOBS_MAX:
            raise InputError(f"{spec.origin} has {total:,} jobs, and the most at once is {JOBS_MAX:,}.")
        self.warnings += _forgotten_sweeps(spec) + _doubtful_commands(spec)
        return parts

    def _commands(self, first: int) -> ListedPart:
        commands = self._spec.commands
        if max(map(len, commands)) > COMMAND_BYTES_MAX // 4:
            for number, command in enumerate(commands, 1):
                _check_length(len(command.encode()), f"{self._spec.origin}: command {number}")
        kinds = kinds_of(commands)
        needs = {kind: self._needs.read(JobSpec(""), kind) for kind in set(kinds)}
        contexts = (
            [Context(self._cwd, tuple(self._env.items()))] * len(commands) if self._cwd or self._env else []
        )
        jobs = Jobs(commands, list(map(needs.__getitem__, kinds)), contexts=contexts)
        return ListedPart(first, len(commands), jobs, range(0))

    def _listed(self, first: int, entries: range, kinds: list[str]) -> ListedPart:
        jobs = Jobs([], [])
        plain = Context(self._cwd, tuple(self._env.items()))
        for entry, kind in zip(entries, kinds, strict=True):
            job = self._spec.jobs[entry]
            try:
                _check_strings(job)
                jobs.needs.append(self._needs.read(job, kind))
            except InputError as error:
                raise InputError(f"{job_place(self._spec, entry)}: {error}") from None
            jobs.commands.append(job.command)
            jobs.names.append(job.name or "")
            if job.cwd or job.env or not job.shell or self._spec.unconfined:
                cwd = join_cwd(self._cwd, os.path.expanduser(job.cwd or ""))
                env = tuple((self._env | (job.env or {})).items())
                jobs.contexts.append(Context(cwd, env, job.shell, self._spec.unconfined))
            else:
                jobs.contexts.append(plain)
        return ListedPart(first, len(entries), jobs, entries)

    def _swept(self, first: int, entry: int) -> SweptPart:
        job, where = self._spec.jobs[entry], job_place(self._spec, entry)
        number, sweep = self._sweep(job, where)
        try:
            _check_strings(job)
            env = [(name, sweep.template(value, f"env.{name}")) for name, value in (job.env or {}).items()]
            source = Swept(
                count=sweep.grid.count,
                sweep=number,
                command=_command(job, sweep),
                needs=[],
                name=_name(job, sweep),
                base_cwd=self._cwd,
                cwd=sweep.template(os.path.expanduser(job.cwd or ""), "cwd"),
                env=list(({name: (value,) for name, value in self._env.items()} | dict(env)).items()),
                shell=job.shell,
            )
            self._fill_needs(source, job, sweep)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        return SweptPart(first, source.count, source, sweep, entry)

    def _sweep(self, job: JobSpec, where: str) -> tuple[int, Sweep]:
        spec, name = self._spec, job.sweep
        if not isinstance(name, str):
            sweep = Sweep(name or {}, names_used(job), f"{where}: sweep", spec.folder, self.warnings)
        elif name in self._shared:
            return self._shared[name]
        elif name not in spec.sweeps:
            hint = suggest(name, spec.sweeps) or ' Define it, or write sweep = { rows = "cases.csv" }.'
            raise InputError(f"{where}: there is no [sweeps.{name}].{hint}")
        else:
            used = [word for other in spec.jobs if other.sweep == name for word in names_used(other)]
            sweep = Sweep(
                spec.sweeps[name], used, f"{spec.origin}: sweeps.{name}", spec.folder, self.warnings
            )
            self._shared[name] = len(self.axes), sweep
        self.axes.append(sweep.grid.axes)
        return len(self.axes) - 1, sweep

    def _fill_needs(self, source: Swept, job: JobSpec, sweep: Sweep) -> None:
        written = {key: getattr(job, key) for key in NEEDS_KEYS}
        if job.checkpoint:
            written |= {"signal": job.checkpoint.signal, "before": job.checkpoint.before}
        templates = {key: sweep.template(text, key) for key, text in written.items() if isinstance(text, str)}
        varying = {key: template for key, template in templates.items() if fields_of(template)}
        kind, grid = (job.name or job.command)[:120], sweep.grid
        if not varying:
            source.needs = [self._needs.read(job, kind)]
            return
        source.needs_axes = sorted({f.axis for template in varying.values() for f in fields_of(template)})
        if grid.count_along(source.needs_axes) > ENUMERATED_MAX:
            raise InputError(f"{', '.join(varying)} may vary over at most {ENUMERATED_MAX:,} combinations.")
        points = grid.points_along(source.needs_axes)
        rows = list(zip(*(grid.render(template, points) for template in varying.values()), strict=True))
        numbers: dict[Needs, int] = {}
        by_row = {}
        for row in dict.fromkeys(rows):
            changes = dict(zip(varying, map(str.strip, row), strict=True))
            nested = {key: changes.pop(key) for key in ("signal", "before") if key in changes}
            filled = replace(job, checkpoint=job.checkpoint and replace(job.checkpoint, **nested), **changes)
            by_row[row] = numbers.setdefault(self._needs.read(filled, kind), len(numbers))
        source.needs, source.needs_index = list(numbers), [by_row[row] for row in rows]


def _forgotten_sweeps(spec: WorkflowSpec) -> list[str]:
    """Names the first job with no sweep that has in braces what a shared sweep could fill in."""
    if not spec.sweeps:
        return []
    used = {job.sweep for job in spec.jobs if isinstance(job.sweep, str)}
    owners = {key: name for name, sweep in spec.sweeps.items() for key in sweep}
    # The rows of an unused sweep are never read, so any name could be one of its columns.
    unread = next((name for name, sweep in spec.sweeps.items() if "rows" in sweep and name not in used), None)
    for job in spec.jobs:
        if isinstance(job.sweep, str) and "rows" in spec.sweeps[job.sweep]:
            owners.update(dict.fromkeys(filter(str.isidentifier, names_used(job)), job.sweep))
    warnings: dict[str, str] = {}
    for entry, job in enumerate(spec.jobs):
        if job.sweep is not None:
            continue
        for name in names_used(job):
            owner = owners.get(name) or (unread if name.isidentifier() else None)
            if owner and owner not in warnings:
                warnings[owner] = (
                    f"{job_place(spec, entry)} has no sweep, so it runs once and {{{name}}} stays as it is "
                    f'written. To use [sweeps.{owner}], give the job sweep = "{owner}".'
                )
    return list(warnings.values())


def _doubtful_commands(spec: WorkflowSpec) -> list[str]:
    """Names the first command that has each kind of doubt."""
    warnings: dict[str, str] = {}
    for entry, job in enumerate(spec.jobs):
        if job.shell and (doubt := unset_variable(job.command, ChainMap(job.env or {}, spec.env))):
            warnings.setdefault("variable", f"{job_place(spec, entry)}: {doubt}")
        if not job.command.isascii() and (found := INVISIBLE.search(job.command)):
            doubt = f"its command holds the invisible character {found[0]!r}, which is not an ordinary space."
            warnings.setdefault("invisible", f"{job_place(spec, entry)}: {doubt}")
    return list(warnings.values())


def tally_needs(part: Part) -> list[tuple[Needs, int, str]]:
    """Each distinct Needs, how many jobs have it, and the first one's name."""
    if isinstance(part, ListedPart):
        needs, names = part.jobs.needs, part.jobs.names
        firsts = dict(zip(reversed(needs), range(part.count - 1, -1, -1), strict=True))
        return [
            (need, count, (names and names[firsts[need]]) or str(part.first + firsts[need] + 1))
            for need, count in Counter(needs).items()
        ]
    source, grid = part.source, part.sweep.grid
    index = source.needs_index or [0]
    points = dict(zip(reversed(index), reversed(grid.points_along(source.needs_axes)), strict=True))
    return [
        (
            source.needs[number],
            count * part.count // len(index),
            grid.render(source.name, [points[number]])[0] or str(part.first + points[number] + 1),
        )
        for number, count in Counter(index).items()
    ]


def _check_strings(job: JobSpec) -> None:
    if not to_text(job.command, "command").strip():
        raise InputError("its command is empty. Give it one.")
    if len(job.command) > COMMAND_BYTES_MAX // 4:
        _check_length(len(job.command.encode()), "its command")
    if job.name is not None and not 0 < len(to_text(job.name, "name").strip()) <= NAME_LENGTH_MAX:
        raise InputError(f"a name has 1 to {NAME_LENGTH_MAX:,} characters. Change it, or leave it out.")
    if job.cwd:
        to_text(job.cwd, "cwd")
    if job.env:
        checked_env(job.env)
    if not job.shell and re.search(r"""["'\\]""", job.command):
        try:
            shlex.split(job.command)
        except ValueError as error:
            raise InputError(f"its command cannot be split into words: {error}. Check its quotes.") from None


def _check_length(size_bytes: int, what: str) -> None:
    if size_bytes > COMMAND_BYTES_MAX:
        raise InputError(
            f"{what} has {size_bytes:,} bytes, and the most is {COMMAND_BYTES_MAX:,}. Move it into a script."
        )


def _command(job: JobSpec, sweep: Sweep) -> Template:
    template, grid = sweep.template(job.command, "command"), sweep.grid
    try:
        form = CommandForm(literals_of(template), job.shell)
    except ValueError as error:
        raise InputError(f"its command cannot be read: {error}. Move it into a script.") from None
    longest = []
    for number, field in enumerate(fields_of(template)):
        axis = grid.axes[field.axis]
        cells = grid.cells(field, [0, axis.size - 1] if axis.span else None)
        longest.append(max(cells, key=len))
        if job.shell and form.places[number] == "arithmetic":
            for cell in cells:
                if not is_plain(cell):
                    raise InputError(
                        f"{{{axis.names[field.column]}}} stands in shell arithmetic, where bash would "
                        f"evaluate the value {cell!r:.80}. Use numbers there."
                    )
    _check_length(len(form.fill(tuple(longest)).encode()), "its command with the longest values")
    return template


def _name(job: JobSpec, sweep: Sweep) -> Template:
    if job.name is None:
        return ()
    pattern = NamePattern(0, sweep.grid, sweep.template(job.name, "name"))
    if (repeated := pattern.repeated_name()) is not None:
        named = {field.axis for field in pattern.fields}
        absent = [axis for at, axis in enumerate(sweep.grid.axes) if at not in named and axis.size > 1]
        mend = "Remove the repeated values, or put more of them in the name, with - between."
        if absent:
            mend = f"Put {{{absent[0].names[0]}}} in the name."
        if undeclared := [name for text in pattern.literals for name in names_in(text)]:
            declared = ", ".join(name for axis in sweep.grid.axes for name in axis.names)
            mend = f"Its sweep has no {undeclared[0]!r}, only {declared:.200}."
        raise InputError(f"two of its jobs are named {repeated!r}. {mend}")
    if pattern.exact("") is not None:
        raise InputError("an empty value leaves one of its jobs with no name. Add a word to the name.")
    return pattern.template
