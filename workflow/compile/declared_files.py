"""Turns `inputs` and `outputs` into plain paths in each job's context, and into ordinary gates."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from walkaway.common.errors import InputError
from walkaway.common.ranges import intersect_ranges, to_ranges
from walkaway.common.values import to_text
from walkaway.workflow.catalog.catalog import Catalog, Relocate
from walkaway.workflow.catalog.expand import Jobs, make_gate
from walkaway.workflow.compile.dependencies import DependencyResolver
from walkaway.workflow.compile.file_tree import FileTree, check_utf8, clean_path
from walkaway.workflow.compile.parts import SweptPart
from walkaway.workflow.compile.sweeps import Sweep
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, Context, Gate
from walkaway.workflow.model.template import fields_of, literals_of, printf_form
from walkaway.workflow.spec.spec import Entries

FILES_MAX = 1_000_000  # A file counts once for each job that declares it, since each job records it.
PATH_LENGTH_MAX = 1000

_Cell = TypeVar("_Cell")


class _Input(Struct, frozen=True, gc=False):
    path: str
    glob: str | None  # The same text with the sweep's values escaped, if the rest has a wildcard.


class _File(Struct, gc=False):
    key: str
    path: str
    makers: Sequence[int] = ()


class _Declaration(Struct, gc=False):
    job: int
    entry: int
    jobs: Jobs
    row: int
    inputs: Sequence[_Input]
    outputs: Sequence[str]


def link_files(
    entries: Entries,
    resolver: DependencyResolver,
    home: str,
    earlier: Catalog | None,
    relocate: Relocate | None,
) -> None:
    """`home` is the workflow's folder. What is wrong with one job is raised only if that job is added."""
    if not any(job.inputs or job.outputs for job in entries.jobs):
        return
    linker = _Linker(entries, resolver, home, earlier)
    declarations = list(linker.declarations())
    if earlier:
        linker.add_earlier_outputs(earlier, relocate)
    output_keys = [linker.add_outputs(each) for each in declarations]
    for each, keys in zip(declarations, output_keys, strict=True):
        linker.link(each, keys)


class _Linker:
    def __init__(
        self, entries: Entries, resolver: DependencyResolver, home: str, earlier: Catalog | None
    ) -> None:
        self._entries, self._resolver, self._home, self._earlier = entries, resolver, home, earlier
        self._tree = FileTree()
        self._found: defaultdict[str, dict[_Input, tuple[_File, ...]]] = defaultdict(dict)  # By folder.
        self._gates: dict[frozenset[int], Gate] = {}
        self._total = 0

    def declarations(self) -> Iterator[_Declaration]:
        """Each job that declares a file. A sweep of such jobs is listed, since each has gates of its own."""
        specs, written = self._entries.jobs, 0
        for number, part in enumerate(self._resolver.parts):
            entries = [part.entry] if isinstance(part, SweptPart) else part.entries
            declaring = [entry for entry in entries if specs[entry].inputs or specs[entry].outputs]
            if not declaring:
                continue
            for entry in declaring:
                self._check_text(entry)
                count = part.count if isinstance(part, SweptPart) else 1
                written += count * (len(specs[entry].inputs) + len(specs[entry].outputs))
                self._check_total(written, entry)
            jobs = self._resolver.list_part(number).jobs
            if isinstance(part, SweptPart):
                for row, (inputs, outputs) in enumerate(self._swept_files(part)):
                    yield _Declaration(part.first + row, part.entry, jobs, row, inputs, outputs)
                continue
            for entry in declaring:
                row, spec = entry - part.entries.start, specs[entry]
                inputs = [_Input(path, path if glob.has_magic(path) else None) for path in spec.inputs]
                yield _Declaration(
                    part.first + row, entry, jobs, row, inputs, [*map(clean_path, spec.outputs)]
                )

    def add_earlier_outputs(self, earlier: Catalog, relocate: Relocate | None) -> None:
        for source in earlier.sources():
            if source.swept:
                continue  # Jobs that declare files are always listed.
            for first in range(source.first, source.first + source.count, CHUNK_JOBS_MAX):
                ref = earlier.locate(first)
                chunk = earlier.chunk(ref)
                if relocate:
                    chunk = replace(chunk, contexts=relocate(chunk.contexts, ref.name))
                for offset in range(ref.count):
                    context, job = chunk.context(offset), ref.first + offset
                    if context.outputs and intersect_ranges(earlier.removed, ((job, job + 1),)):
                        continue
                    for path in context.outputs:
                        self._tree.makers[self._tree.key(self._folder(context), path)] = job

    def add_outputs(self, each: _Declaration) -> dict[str, str]:
        """Returns the job's outputs by their keys."""
        folder, makers = self._folder(each.jobs.contexts[each.row]), self._tree.makers
        outputs = {self._tree.key(folder, path): path for path in each.outputs}
        for key, path in outputs.items():
            if key in makers:
                self._refuse(
                    each,
                    f"outputs: {path!r:.200} is also an output of job {self._name(makers[key])!r}. "
                    "Give each job files of its own.",
                )
            makers[key] = each.job
        return outputs

    def link(self, each: _Declaration, outputs: dict[str, str]) -> None:
        context = each.jobs.contexts[each.row]
        folder = self._folder(context)
        known = self._found[folder]
        inputs: dict[str, str] = {}
        makers: set[int] = set()
        for wanted in each.inputs:
            found = known.get(wanted)
            if found is None:
                try:
                    found = known[wanted] = self._find(folder, wanted)
                except InputError as error:
                    raise InputError(f"{self._place(each)}: inputs: {error}") from None
            is_found = False
            for file in found:
                if file.key not in outputs:
                    is_found = True
                    inputs.setdefault(file.key, file.path)
                    makers.update(file.makers)
            if not is_found:
                self._refuse(each, f"inputs: {_not_found(wanted, folder, is_own=bool(found))}")
        self._total += len(inputs) + len(outputs)
        self._check_total(self._total, each.entry)
        each.jobs.contexts[each.row] = replace(
            context, inputs=tuple(inputs.values()), outputs=tuple(outputs.values())
        )
        makers.discard(each.job)
        if makers:
            waited = frozenset(makers)
            if waited not in self._gates:
                self._gates[waited] = make_gate(to_ranges(waited), self._resolver.first, False)
            each.jobs.gates[each.row] = [*each.jobs.gates[each.row], self._gates[waited]]

    def _find(self, folder: str, wanted: _Input) -> tuple[_File, ...]:
        """Each file that an input stands for."""
        tree, path = self._tree, clean_path(wanted.path)
        key = tree.key(folder, path)
        # A name with brackets is taken as it is if there is such a file. * and ? match themselves anyway.
        may_be_name = not (wanted.glob and re.search(r"[*?]", re.sub(r"\[[*?]\]", "", wanted.glob)))
        if may_be_name and key in tree.makers:
            return (_File(key, path, (tree.makers[key],)),)
        if output := tree.enclosing_output(key.rpartition("/")[0]):
            if wanted.glob:  # Nobody knows yet what that folder will hold, so it stands for all of that.
                key, path = output, path.rsplit("/", key.count("/") - output.count("/"))[0]
            return (_File(key, path, (tree.makers[output],)),)
        within = tree.makers_under(key)
        if may_be_name and (within or tree.exists(key)):
            return (_File(key, path, within),)
        if not wanted.glob:
            return ()
        paths = tree.matches(folder, clean_path(wanted.glob), with_folders=False)
        check_utf8(paths)
        keys = [tree.key(folder, path) for path in paths]
        return tuple(
            _File(key, path, (tree.makers[key],) if key in tree.makers else ())
            for key, path in zip(keys, paths, strict=True)
        )

    def _swept_files(self, part: SweptPart) -> Iterator[tuple[Sequence[_Input], Sequence[str]]]:
        spec, sweep, points = self._entries.jobs[part.entry], part.sweep, range(part.count)
        where = self._entries.place(part.entry)
        inputs = [_swept_input(sweep, text, f"{where}: inputs") for text in spec.inputs]
        outputs = [
            sweep.grid.render(sweep.template(text, f"{where}: outputs"), points) for text in spec.outputs
        ]
        # An empty cell of a spreadsheet declares nothing.
        outputs = [[path and clean_path(path) for path in column] for column in outputs]
        if sweep.files and not spec.cwd and (own := next(filter(sweep.files.match, chain(*outputs)), None)):
            raise InputError(
                f"{where}: outputs: {own!r:.200} matches its own sweep, {sweep.files.text!r:.200}, "
                "so each update would add more jobs. Put the outputs in another folder."
            )
        return zip(_rows(inputs, part.count), _rows(outputs, part.count), strict=True)

    def _check_text(self, entry: int) -> None:
        spec = self._entries.jobs[entry]
        try:
            for key, paths in (("inputs", spec.inputs), ("outputs", spec.outputs)):
                for path in paths:
                    if not 0 < len(to_text(path, key)) <= PATH_LENGTH_MAX:
                        raise InputError(f"{key}: a path has 1 to {PATH_LENGTH_MAX:,} characters.")
                    if key == "outputs" and "*" in path:
                        raise InputError(
                            f"outputs: {path!r:.200} is a glob. Name each file, or their folder."
                        )
        except InputError as error:
            raise InputError(f"{self._entries.place(entry)}: {error}") from None

    def _check_total(self, total: int, entry: int) -> None:
        if total > FILES_MAX:
            raise InputError(
                f"{self._entries.place(entry)}: the jobs declare more than {FILES_MAX:,} files, counting "
                "each file once for every job that has it. Declare fewer, and order the jobs with `after`."
            )

    def _folder(self, context: Context) -> str:
        return os.path.join(self._home, context.cwd) if context.cwd else self._home

    def _name(self, job: int) -> str:
        if self._earlier and job < self._resolver.first:
            return self._earlier.name_of(job)
        return self._resolver.name_of(job)

    def _place(self, each: _Declaration) -> str:
        if name := self._resolver.given_name(each.job):
            return f"{self._entries.origin}: job {name!r:.120}"
        return self._entries.place(each.entry)

    def _refuse(self, each: _Declaration, problem: str) -> None:
        self._resolver.problems.setdefault(each.job, f"{self._place(each)}: {problem}")


def _swept_input(sweep: Sweep, text: str, where: str) -> list[_Input | None]:
    """One entry of `inputs`, at each point of the sweep."""
    template, grid = sweep.template(text, where), sweep.grid
    literals, points = literals_of(template), range(grid.count)
    if not any(map(glob.has_magic, literals)):
        return [_Input(path, None) if path else None for path in grid.render(template, points)]
    form, rows = printf_form(literals), grid.value_rows(fields_of(template), points)
    return [_Input(form % values, form % tuple(map(glob.escape, values))) for values in rows]


def _rows(columns: Sequence[Sequence[_Cell | None]], count: int) -> Iterable[Sequence[_Cell]]:
    if not columns:
        return repeat((), count)
    return (tuple(filter(None, row)) for row in zip(*columns, strict=True))


def _not_found(wanted: _Input, folder: str, *, is_own: bool) -> str:
    path = f"{wanted.path!r:.200}"
    if is_own:
        return f"{path} is the job's own output, so it would never be up to date. Write to another file."
    if wanted.glob:
        return f"{path} matches no file and no job's output, seen from {folder}. Check the glob."
    return (
        f"there is no file {path}, seen from {folder}, and no job makes it. Check the path, or put it in "
        "the `outputs` of the job that writes it."
    )
