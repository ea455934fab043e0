"""A command and its arguments, as GNU parallel takes them, as a workflow of one sweep.

Each source is an axis of the sweep. What a replacement string such as {/.} makes of its values is one more
column of that axis, so a product of sources is never spelled out.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Callable

from walkaway.common.errors import InputError
from walkaway.common.gc_pause import collector_paused
from walkaway.common.units import counted
from walkaway.common.values import suggest
from walkaway.workflow.catalog.quoting import CommandForm
from walkaway.workflow.model.batch import Axis
from walkaway.workflow.model.template import Grid, names_in
from walkaway.workflow.read.argument_sources import read_sources
from walkaway.workflow.read.csv_rows import plain_name, read_rows
from walkaway.workflow.spec.spec import OneLinerSpec, WorkflowSpec

LABEL_LENGTH_MAX = 200


def _without_extension(path: str) -> str:
    return re.sub(r"\.[^/.]*\Z", "", path)


def _folder_of(path: str) -> str:
    """As the program dirname."""
    return os.path.dirname(path.rstrip("/")).rstrip("/") or ("/" if path.startswith("/") else ".")


_PATH_PARTS: dict[str, Callable[[str], str]] = {
    "/.": lambda path: _without_extension(os.path.basename(path)),
    "//": _folder_of,
    "/": os.path.basename,
    ".": _without_extension,
}
_BRACES = re.compile(r"(?<!\$)\{([^{}\n]*)\}")  # ${...} is the shell's.
_NAME_AND_PART = re.compile(r"(.*?)(/\.|//|/|\.|)")
_SEQUENCE_NUMBER = re.compile(r"(?<!\$)\{#\}")
_UNSUPPORTED = {
    r"\$\{?PARALLEL_(?:SEQ|JOBSLOT)\b": "$PARALLEL_SEQ and $PARALLEL_JOBSLOT are not set. "
    "Write {#} for the job's number.",
    r"(?<!\$)\{%\}": "{%}, the slot's number, is not supported. Use --gpus 1 to give each job a GPU of its "
    "own, or $WALKAWAY_SCRATCH for a folder of its own.",
    r"(?s)\{(?:-?[0-9]+)?=.*=\}": "{= =}, a Perl expression, is not supported. Use the shell instead.",
}


@collector_paused()
def one_liner_spec(
    command: str, groups: list[list[str]], *, rows: str | None = None, null: bool = False
) -> WorkflowSpec:
    """`groups` are the separators, each with the words after it. `rows` is the path of a CSV file."""
    for pattern, message in _UNSUPPORTED.items():
        if re.search(pattern, command):
            raise InputError(message)
    warnings: list[str] = []
    sweep = _Sweep(warnings)
    if rows is not None:
        wanted = [spelling for name in names_in(command) for spelling in (name, _name_and_part(name)[0])]
        wanted = [name for name in wanted if not re.fullmatch(r"-?[0-9]*|#", _name_and_part(name)[0])]
        sweep.add_rows(read_rows(rows, wanted, warnings), wanted)
    for columns in read_sources(groups, warnings, null=null):
        sweep.add_arguments(columns)
    template = sweep.template(command)
    axes = {f"source {number}": axis for number, axis in enumerate(sweep.axes, 1)}
    job = OneLinerSpec(template, sweep.name(), sweep={**axes}, typed_command=command)
    program = re.search(r"([\w.+-]+)(?:\s|\Z)", command)
    return WorkflowSpec(origin="run", name=program[1] if program else "run", jobs=[job], warnings=warnings)


def _name_and_part(text: str) -> tuple[str, str]:
    found = _NAME_AND_PART.fullmatch(text)
    assert found is not None
    return found[1], found[2]


class _Sweep:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self.axes: list[Axis] = []
        self._arguments: list[str] = []  # The columns that {1}, {2} and so on stand for.
        self._columns_by_plain_name: dict[str, str] = {}  # Those of --rows.
        self._naming_columns: list[list[str]] = []  # For each axis, those that go into a job's name.
        self._places_arguments = False

    def add_rows(self, axis: Axis, wanted: list[str]) -> None:
        self.axes.append(axis)
        self._columns_by_plain_name = {plain_name(name): name for name in axis.names}
        self._naming_columns.append([name for name in axis.names if name in wanted])

    def add_arguments(self, columns: list[list[str]]) -> None:
        names = [f"arg{len(self._arguments) + number}" for number in range(1, len(columns) + 1)]
        self._arguments += names
        self.axes.append(Axis(list(names), columns))
        self._naming_columns.append(names)

    def template(self, command: str) -> str:
        """The command as a workflow file would have it."""
        template = _BRACES.sub(self._replace, command)
        if _SEQUENCE_NUMBER.search(template):
            return self._with_sequence_numbers(template)
        if self._arguments and not self._places_arguments:
            return f"{template} {self._fields(self._arguments, '')}"
        return template

    def _replace(self, braces: re.Match[str]) -> str:
        name, part = _name_and_part(braces[1])
        if re.fullmatch(r"(?:-?[0-9]{1,9})?", name):
            self._places_arguments = True
            return self._fields(self._arguments_at(int(name or 0), braces[0]), part)
        column = self._columns_by_plain_name.get(plain_name(name)) if name == name.strip() else None
        if self._has_column(braces[1]):
            return braces[0]
        if column is None:
            if name.isidentifier() and self._columns_by_plain_name:
                problem = f"The command has {braces[0]}, but the rows have no column {name!r}."
                problem += suggest(name, self.axes[0].names)
                if part:
                    raise InputError(problem)
                self._warnings.append(f"{problem} It stays as it is written.")  # It may be awk's {print}.
            return braces[0]
        return self._fields([name if self._has_column(name) else column], part)

    def _arguments_at(self, position: int, written: str) -> list[str]:
        """Position 0 stands for all of them, and -1 for the last."""
        if not self._arguments:
            raise InputError(
                f"{written} stands for an argument after :::. With --rows, write a column's name."
            )
        if abs(position) > len(self._arguments):
            raise InputError(
                f"The command has {written}, but only {counted(len(self._arguments), 'source')}. "
                f"If it is a count in a regular expression, write {{{position},{position}}}."
            )
        if not position:
            return self._arguments
        return [self._arguments[position - 1 if position > 0 else position]]

    def _fields(self, names: list[str], part: str) -> str:
        for name in names:
            if not self._has_column(name + part):
                axis = next(axis for axis in self.axes if name in axis.names)
                _add_column(axis, name + part, list(map(_PATH_PARTS[part], _column(axis, name))))
        return " ".join(f"{{{name}{part}}}" for name in names)

    def _has_column(self, name: str) -> bool:
        return any(name in axis.names for axis in self.axes)

    def _with_sequence_numbers(self, template: str) -> str:
        """A job's number depends on every axis, so each has a share of it, which the shell adds up."""
        shares = [f"#{number}" for number in range(1, len(self.axes) + 1)]
        for axis, name, stride in zip(self.axes, shares, Grid(self.axes).strides, strict=True):
            first = 1 if name == shares[-1] else 0
            _add_column(axis, name, [str(first + row * stride) for row in range(axis.size)])
        texts = _SEQUENCE_NUMBER.split(template)
        if len(shares) == 1:
            return "{#1}".join(texts)
        total = "$((" + "+".join(f"{{{name}}}" for name in shares) + "))"
        try:
            places = CommandForm(texts, shell=True).places
        except ValueError as error:
            raise InputError(f"The command cannot be read: {error}. Move it into a script.") from None
        if "heredoc" in places:
            raise InputError(
                "With several sources, {#} cannot be used in a here-document. Put it in a variable."
            )
        quoted = {"single": f"'{total}'", "ansi": f"'{total}$'"}
        return texts[0] + "".join(
            quoted.get(place, total) + text for place, text in zip(places, texts[1:], strict=True)
        )

    def name(self) -> str:
        """A job is named by its arguments. Where they would not do as they are, their axis gets labels."""
        tables = [
            [_column(axis, name) for name in names]
            for axis, names in zip(self.axes, self._naming_columns, strict=True)
        ]
        separator = _separator([column for table in tables for column in table])
        fields = []
        for number, (axis, table) in enumerate(zip(self.axes, tables, strict=True)):
            shown = [[_shown(value, separator[:1]) for value in column] for column in table]
            labels = list(map(separator.join, zip(*shown, strict=True)))
            if shown == table and len(set(labels)) == len(labels):
                fields += self._naming_columns[number]
            else:
                fields.append(f"#label{number + 1}")
                _add_column(axis, fields[-1], _numbered_repeats(labels))
        return separator.join(f"{{{name}}}" for name in fields)


def _column(axis: Axis, name: str) -> list[str]:
    return axis.columns[axis.names.index(name)]


def _add_column(axis: Axis, name: str, values: list[str]) -> None:
    axis.names.append(name)
    axis.columns.append(values)


def _separator(columns: list[list[str]]) -> str:
    """What stands between the values in a job's name."""
    if len(columns) == 1:
        return ""
    return ", " if any(" " in value for column in columns for value in column) else " "


def _shown(value: str, delimiter: str) -> str:
    """A value is quoted if a reader could not otherwise tell where it ends."""
    if len(value) > LABEL_LENGTH_MAX:
        value = f"{value[: LABEL_LENGTH_MAX // 2]}...{value[-LABEL_LENGTH_MAX // 2 :]}"
    if not value.strip() or (delimiter and (delimiter in value or value.startswith('"'))):
        return json.dumps(value, ensure_ascii=False)
    return value


def _numbered_repeats(labels: list[str]) -> list[str]:
    """The same argument twice is two jobs: a, and a#2."""
    taken, times, unique = set(labels), Counter[str](), []
    for label in labels:
        times[label] += 1
        name = label
        if times[label] > 1:
            while (name := f"{label}#{times[label]}") in taken:
                times[label] += 1
            taken.add(name)
        unique.append(name)
    return unique
