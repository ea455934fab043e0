"""Checks a sweep as written and turns it into axes."""

import os
import re
from collections.abc import Iterable
from datetime import date, time
from decimal import Decimal

from walkaway.common.errors import InputError
from walkaway.common.values import suggest, to_text
from walkaway.workflow.compile.file_sweep import FilePattern
from walkaway.workflow.model.batch import Axis, Template
from walkaway.workflow.model.template import Grid, fields_of, names_in, parse_template
from walkaway.workflow.names.columns import ENUMERATED_MAX
from walkaway.workflow.read.csv_rows import plain_name, read_rows
from walkaway.workflow.spec.options import JOB_FIELDS
from walkaway.workflow.spec.spec import Entries, JobSpec, SweepSpec

JOBS_MAX = 100_000_000
SWEEPS_MAX = 2000
AXES_MAX = 64
NEEDS_KEYS = ("group", *JOB_FIELDS, "nodes", "priority")

_NUMBER = r"\s*(-?[0-9]{1,18}(?:\.[0-9]{1,9})?)\s*"


def names_used(job: JobSpec) -> list[str]:
    """All that the job's strings have in braces."""
    values: list[object] = [
        job.name,
        job.command,
        job.cwd,
        *job.after,
        *job.after_any,
        *job.inputs,
        *job.outputs,
        *(job.env or {}).values(),
    ]
    values += [getattr(job, key) for key in NEEDS_KEYS]
    values += [job.checkpoint.signal, job.checkpoint.before] if job.checkpoint else []
    return [name for value in values if isinstance(value, str) for name in names_in(value)]


class Sweep:
    """`used` is what its jobs have in braces, and `folder` is where its rows are looked for first.

    `start` is the folder in which the jobs start, where its files are looked for.
    """

    def __init__(
        self,
        spec: SweepSpec,
        used: list[str],
        where: str,
        folder: str | None,
        start: str,
        warnings: list[str],
    ) -> None:
        if not 0 < len(spec) <= AXES_MAX:
            raise InputError(f'{where}: a sweep has 1 to {AXES_MAX} names, as in {{ seed = "1..10" }}.')
        axes: list[Axis] = []
        self.files: FilePattern | None = None
        self._places: dict[str, tuple[int, int]] = {}
        self._places_by_plain_name: dict[str, tuple[int, int]] = {}
        for key, values in spec.items():
            from_file = key == "rows" and isinstance(values, str | os.PathLike) and not _range_parts(values)
            if isinstance(values, Axis):  # From `walkaway run`, which has checked it.
                axis = values
            elif from_file:
                path = _find_rows(os.fspath(values), folder, where)
                axis = read_rows(path, [name for name in used if name == key or name not in spec], warnings)
            elif (
                key == "rows" and isinstance(values, list | tuple) and values and isinstance(values[0], dict)
            ):
                axis = _table_axis(values, f"{where}: rows")
            elif key == "files" and isinstance(values, str | os.PathLike) and names_in(os.fspath(values)):
                self.files = FilePattern(os.fspath(values), f"{where}: files")
                axis = self.files.axis(start, with_path="files" in used)
            else:
                axis = _axis(_checked_name(key, where), values, f"{where}: {key}")
            for column, name in enumerate(axis.names):
                if name in self._places:
                    other = "a name in `files`" if self.files else "a column of the rows"
                    raise InputError(f"{where}: {name!r} is both {other} and a key. Rename one.")
                self._places[name] = len(axes), column
                if from_file:
                    self._places_by_plain_name[plain_name(name)] = len(axes), column
            axes.append(axis)
        self.grid = Grid(axes)
        if self.grid.count > JOBS_MAX:
            raise InputError(f"{where}: {self.grid.count:,} jobs, and the most at once is {JOBS_MAX:,}.")
        if any(isinstance(values, Axis) for values in spec.values()):
            return  # `walkaway run` warns in its own words, since its user wrote no sweep.
        for name in dict.fromkeys(used):
            if not self._find(name) and name.strip().isidentifier():
                hint = suggest(name, self._places)
                warnings.append(f"{where} has no {name!r}, so {{{name}}} stays as it is written.{hint}")

    def _find(self, name: str) -> tuple[int, int] | None:
        return self._places.get(name) or (
            self._places_by_plain_name.get(plain_name(name)) if name == name.strip() else None
        )

    def template(self, text: str, where: str) -> Template:
        template = parse_template(text, self._find)
        for field in fields_of(template):
            axis = self.grid.axes[field.axis]
            try:
                if field.format:
                    self.grid.cells(field, [0, axis.size - 1] if axis.span else None)
            except (ValueError, OverflowError) as error:
                place = f"{{{axis.names[field.column]}:{field.format}}}"
                raise InputError(
                    f"{where}: {place} does not suit every value ({error}). Change the value or the format."
                ) from None
        return template


def read_sweeps(
    entries: Entries, shared: dict[str, SweepSpec], folder: str | None, start: str, warnings: list[str]
) -> dict[int, Sweep]:
    """The sweep of each entry that has one. Entries that name the same shared sweep get the same object."""
    swept = {entry: job for entry, job in enumerate(entries.jobs) if job.sweep is not None}
    if len(swept) > SWEEPS_MAX:
        raise InputError(
            f"{entries.origin} has more than {SWEEPS_MAX:,} sweeps. "
            "Merge some of them into one sweep, with their values in `rows`."
        )
    sweeps: dict[int, Sweep] = {}
    by_name: dict[str, Sweep] = {}
    for entry, job in swept.items():
        name, where = job.sweep, entries.place(entry)
        if not isinstance(name, str):
            sweeps[entry] = Sweep(name or {}, names_used(job), f"{where}: sweep", folder, start, warnings)
            continue
        if name not in shared:
            hint = suggest(name, shared) or ' Define it, or write sweep = { rows = "cases.csv" }.'
            raise InputError(f"{where}: there is no [sweeps.{name}].{hint}")
        if name not in by_name:
            used = [word for other in swept.values() if other.sweep == name for word in names_used(other)]
            by_name[name] = Sweep(
                shared[name], used, f"{entries.origin}: sweeps.{name}", folder, start, warnings
            )
        sweeps[entry] = by_name[name]
    return sweeps


def _find_rows(path: str, folder: str | None, where: str) -> str:
    path = os.path.expanduser(to_text(path, f"{where}: rows"))
    tried = list(dict.fromkeys([os.path.join(folder or "", path), path]))
    for candidate in tried:
        if os.path.exists(candidate):
            return os.path.join(".", candidate) if candidate == "-" else candidate
    raise InputError(f"{where}: rows: there is no file {' or '.join(map(repr, tried))}. Check the path.")


def _checked_name(name: object, where: str) -> str:
    text = to_text(name, where)
    if names_in(f"{{{text}}}") != [text]:
        raise InputError(
            f"{where}: {text!r:.80} cannot be a name in a sweep. Use a short name with no {{, }} or :."
        )
    return text


def _table_axis(rows: Iterable[object], where: str) -> Axis:
    columns: dict[str, list[str]] = {}
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or not row or (columns and row.keys() != columns.keys()):
            raise InputError(
                f"{where}: row {number} must have the same names as the first, and at least one."
            )
        for name, value in row.items():
            columns.setdefault(name, []).append(_cell(value, f"{where}: row {number}"))
    return Axis([_checked_name(name, where) for name in columns], list(columns.values()))


def _axis(name: str, values: object, where: str) -> Axis:
    if isinstance(values, str):
        axis = _range_axis(name, values, where)
    elif isinstance(values, range):
        if max(abs(values.start), abs(values.stop), abs(values.step)) >= 10**18:
            raise InputError(f"{where}: a range's numbers have at most 18 digits.")
        axis = Axis([name], span=(values.start, values.stop, values.step))
    elif isinstance(values, Iterable) and not isinstance(values, dict | bytes):
        cells = [_cell(value, where) for value in values]
        axis = Axis([name], [sorted(cells) if isinstance(values, set | frozenset) else cells])
    else:
        axis = Axis([name], [[_cell(values, where)]])
    if not axis.size:
        raise InputError(f"{where}: no values, so the sweep has no jobs. Give at least one.")
    return axis


def _range_parts(text: object) -> tuple[str | None, ...]:
    found = (
        re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}(?:\.\.{_NUMBER})?", text) if isinstance(text, str) else None
    )
    return found.groups() if found else ()


def _range_axis(name: str, text: str, where: str) -> Axis:
    parts = [part or "1" for part in _range_parts(text)]
    if not parts and name == "files":
        raise InputError(f'{where}: {text!r:.80} has no name in braces. Write it like "data/{{name}}.txt".')
    if not parts:
        raise InputError(
            f'{where}: {text!r:.80} is not a range like "1..500" or "0..100..5". '
            'Put other values in a list, like ["a", "b"].'
        )
    decimals = max(len(part.partition(".")[2]) for part in parts)
    first, last, step = (int(Decimal(part).scaleb(decimals)) for part in parts)
    if not step:
        raise InputError(f"{where}: the step of {text!r} is zero. Give a larger one.")
    direction = 1 if first <= last else -1
    span = (first, last + direction, abs(step) * direction)
    if not decimals:
        padded = any(re.match("-?0[0-9]", part) for part in parts[:2])
        return Axis([name], span=span, width=max(map(len, parts[:2])) if padded else 0)
    if abs((last - first) // step) >= ENUMERATED_MAX:
        raise InputError(f"{where}: a range with decimals has at most {ENUMERATED_MAX:,} values.")
    return Axis([name], [[f"{Decimal(number).scaleb(-decimals):f}" for number in range(*span)]])


def _cell(value: object, where: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date | time):
        return value.isoformat()
    if value is None or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise InputError(
            f"{where}: {value!r:.80} is not text or a number. For values that go together, use `rows`."
        )
    return to_text(os.fspath(value) if isinstance(value, os.PathLike) else str(value), where)
