"""Turns commands and entries into the parts of a batch, checking all but their dependencies."""

import os
import re
import shlex
from itertools import groupby, islice

from msgspec.structs import replace

from walkaway.common.errors import InputError
from walkaway.common.values import to_text
from walkaway.workflow.catalog.expand import Jobs, join_cwd
from walkaway.workflow.catalog.quoting import CommandForm, is_plain
from walkaway.workflow.compile.needs import NeedsReader, kinds_of
from walkaway.workflow.compile.parts import ListedPart, Part, SweptPart
from walkaway.workflow.compile.sweeps import JOBS_MAX, NEEDS_KEYS, Sweep
from walkaway.workflow.model.batch import Swept, Template
from walkaway.workflow.model.jobs import Context, Needs
from walkaway.workflow.model.template import fields_of, literals_of, names_in
from walkaway.workflow.names.columns import ENUMERATED_MAX
from walkaway.workflow.names.patterns import NamePattern
from walkaway.workflow.spec.spec import Entries, JobSpec, OneLinerSpec

COMMAND_BYTES_MAX = 120_000  # Linux passes at most 128 KiB in one argument, as to `bash -c`.
NAME_LENGTH_MAX = 1000


def build_parts(
    commands: list[str],
    entries: Entries,
    sweeps: dict[int, Sweep],
    needs: NeedsReader,
    base: Context,
    first: int,
) -> list[Part]:
    """A part for the commands, for each swept entry, and for each run of other entries.

    `base` applies to every job, under the job's own folder and variables. `first` is the first job's id.
    """
    parts: list[Part] = []
    if commands:
        jobs = _command_jobs(commands, entries.origin, needs, base)
        parts.append(ListedPart(first, len(commands), jobs, range(0)))
    listed = [job for job in entries.jobs if job.sweep is None]
    kinds = iter(kinds_of([job.command for job in listed], [job.name or "" for job in listed]))
    start = first + len(commands)
    for is_swept, run in groupby(range(len(entries.jobs)), sweeps.__contains__):
        indexes = list(run)
        if not is_swept:
            span = range(indexes[0], indexes[-1] + 1)
            jobs = _listed_jobs(entries, span, list(islice(kinds, len(span))), needs, base)
            parts.append(ListedPart(start, len(span), jobs, span))
            start += len(span)
            continue
        for entry in indexes:
            sweep = sweeps[entry]
            try:
                source = _swept_source(entries.jobs[entry], sweep, needs, base)
            except InputError as error:
                raise InputError(f"{entries.place(entry)}: {error}") from None
            parts.append(SweptPart(start, source.count, source, sweep, entry))
            start += source.count
    total = start - first
    if not total:
        raise InputError(f"{entries.origin} has no jobs, so nothing was submitted.")
    if total > JOBS_MAX:
        raise InputError(f"{entries.origin} has {total:,} jobs, and the most at once is {JOBS_MAX:,}.")
    return parts


def checked_env(env: dict[str, str], where: str) -> dict[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[^=\s]+", to_text(name, where)):
            raise InputError(f"{where}: {name!r:.80} cannot name a variable. Use letters, digits and _.")
        to_text(value, f"{where}.{name}")
    return env


def _command_jobs(commands: list[str], origin: str, needs: NeedsReader, base: Context) -> Jobs:
    if max(map(len, commands)) > COMMAND_BYTES_MAX // 4:
        for number, command in enumerate(commands, 1):
            _check_length(len(command.encode()), f"{origin}: command {number}")
    kinds = kinds_of(commands)
    by_kind = {kind: needs.read(JobSpec(""), kind) for kind in set(kinds)}
    contexts = [base] * len(commands) if base != Context() else []
    return Jobs(commands, list(map(by_kind.__getitem__, kinds)), contexts=contexts)


def _listed_jobs(entries: Entries, span: range, kinds: list[str], needs: NeedsReader, base: Context) -> Jobs:
    jobs, base_env = Jobs([], []), dict(base.env)
    for entry, kind in zip(span, kinds, strict=True):
        job = entries.jobs[entry]
        try:
            _check_strings(job)
            jobs.needs.append(needs.read(job, kind))
        except InputError as error:
            raise InputError(f"{entries.place(entry)}: {error}") from None
        jobs.commands.append(job.command)
        jobs.names.append(job.name or "")
        if job.cwd or job.env or not job.shell:
            cwd = join_cwd(base.cwd, os.path.expanduser(job.cwd or ""))
            env = tuple((base_env | (job.env or {})).items())
            jobs.contexts.append(Context(cwd, env, job.shell, base.unconfined))
        else:
            jobs.contexts.append(base)
    return jobs


def _swept_source(job: JobSpec, sweep: Sweep, needs: NeedsReader, base: Context) -> Swept:
    _check_strings(job)
    env: dict[str, Template] = {name: (value,) for name, value in base.env}
    env |= {name: sweep.template(value, f"env.{name}") for name, value in (job.env or {}).items()}
    source = Swept(
        count=sweep.grid.count,
        sweep=0,  # CompiledBatch numbers the sweeps.
        command=_command_template(job, sweep),
        needs=[],
        name=_name_template(job, sweep),
        base_cwd=base.cwd,
        cwd=sweep.template(os.path.expanduser(job.cwd or ""), "cwd"),
        env=list(env.items()),
        shell=job.shell,
    )
    _fill_needs(source, job, sweep, needs)
    return source


def _fill_needs(source: Swept, job: JobSpec, sweep: Sweep, needs: NeedsReader) -> None:
    written = {key: getattr(job, key) for key in NEEDS_KEYS}
    if job.checkpoint:
        written |= {"signal": job.checkpoint.signal, "before": job.checkpoint.before}
    templates = {key: sweep.template(text, key) for key, text in written.items() if isinstance(text, str)}
    varying = {key: template for key, template in templates.items() if fields_of(template)}
    label = job.typed_command if isinstance(job, OneLinerSpec) else job.name or job.command
    kind, grid = label[:120], sweep.grid
    if not varying:
        source.needs = [needs.read(job, kind)]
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
        by_row[row] = numbers.setdefault(needs.read(filled, kind), len(numbers))
    source.needs, source.needs_index = list(numbers), [by_row[row] for row in rows]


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
        checked_env(job.env, "env")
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


def _command_template(job: JobSpec, sweep: Sweep) -> Template:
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
                        f"{{{axis.names[field.column]}}} is used in shell arithmetic, where bash would "
                        f"evaluate the value {cell!r:.80}. Use numbers there."
                    )
    _check_length(len(form.fill(tuple(longest)).encode()), "its command with the longest values")
    return template


def _name_template(job: JobSpec, sweep: Sweep) -> Template:
    if job.name is None:
        return ()
    pattern = NamePattern(0, sweep.grid, sweep.template(job.name, "name"))
    if (repeated := pattern.repeated_name()) is not None:
        named = {field.axis for field in pattern.fields}
        absent = [axis for at, axis in enumerate(sweep.grid.axes) if at not in named and axis.size > 1]
        advice = "Remove the repeated values, or put more of them in the name, with - between."
        if absent:
            advice = f"Put {{{absent[0].names[0]}}} in the name."
        if undeclared := [name for text in pattern.literals for name in names_in(text)]:
            declared = ", ".join(name for axis in sweep.grid.axes for name in axis.names)
            advice = f"Its sweep has no {undeclared[0]!r}, only {declared:.200}."
        raise InputError(f"two of its jobs are named {repeated!r}. {advice}")
    if pattern.exact("") is not None:
        raise InputError("an empty value leaves one of its jobs with no name. Add a word to the name.")
    return pattern.template
