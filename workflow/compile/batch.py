"""From a spec and options to what is stored. All checking happens here, and nothing is written."""

import os
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from walkaway.common.errors import InputError
from walkaway.common.gc_pause import collector_paused
from walkaway.common.values import to_line, to_text
from walkaway.workflow.catalog.catalog import Catalog
from walkaway.workflow.compile.cycles import check_cycles
from walkaway.workflow.compile.dependencies import DependencyResolver
from walkaway.workflow.compile.needs import NeedsReader
from walkaway.workflow.compile.sharing import share_gates
from walkaway.workflow.compile.sources import (
    ListedPart,
    Part,
    SourceReader,
    SweptPart,
    checked_env,
    tally_needs,
)
from walkaway.workflow.compile.subset import choose, extract
from walkaway.workflow.model.batch import (
    MANIFEST_FORMAT,
    SHARED_GATES_FORMAT,
    Axis,
    Listed,
    Manifest,
    chunk_name,
    count_chunks,
    manifest_name,
)
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, Needs
from walkaway.workflow.model.settings import Group, Hooks, Limits, Settings
from walkaway.workflow.names.index import NameIndex
from walkaway.workflow.names.patterns import NamePattern
from walkaway.workflow.spec.options import ALLOCATION_OPTIONS, Options, group_fields, is_set
from walkaway.workflow.spec.spec import GroupSpec, WorkflowSpec

_NOT_INHERITED = ("partition", "cpus_per_node", "node_memory_bytes", "gres", "largest_node")


class CompiledBatch:
    """A checked batch, ready to be written."""

    def __init__(self, batch: str, parts: list[Part], sweeps: list[list[Axis]], warnings: list[str]) -> None:
        self.batch = batch
        self.counts = tuple(part.count for part in parts)
        self.warnings = warnings
        self.features: tuple[str, ...] = ()  # What a process must know to read this batch rightly.
        self.needs: dict[Needs, str] = {}  # With the name of one job that has them.
        self.total_by_needs: dict[Needs, int] = {}
        for part in parts:
            for needs, count, example in tally_needs(part):
                self.needs.setdefault(needs, example)
                self.total_by_needs[needs] = self.total_by_needs.get(needs, 0) + count
        self._parts = parts
        self._gates = share_gates(parts)
        waits = (wait for part in parts if isinstance(part, SweptPart) for wait in part.source.waits)
        self._format = MANIFEST_FORMAT
        if self._gates or any(wait.shared for wait in waits):
            self._format, self.features = SHARED_GATES_FORMAT, ("shared_gates",)
        self._sweeps = sweeps if any(isinstance(part, SweptPart) for part in parts) else []

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Paths relative to output/jobs/, with their content. The manifest comes last."""
        first_chunk = 0
        for part in self._parts:
            if isinstance(part, ListedPart):
                for number, start in enumerate(range(0, part.count, CHUNK_JOBS_MAX), first_chunk):
                    yield chunk_name(self.batch, number), msgspec.json.encode(part.jobs.chunk(start))
            first_chunk += count_chunks(part.count)
        sources = [
            p.source if isinstance(p, SweptPart) else Listed(p.count, any(p.jobs.names)) for p in self._parts
        ]
        manifest = Manifest(self._format, self._parts[0].first, sources, self._sweeps, self._gates)
        yield manifest_name(self.batch), msgspec.json.encode(manifest)


def wants_slurm(spec: WorkflowSpec, options: Options) -> bool:
    in_groups = (getattr(group, name) for group in spec.groups.values() for name in ALLOCATION_OPTIONS)
    return options.has_allocation_option or any(map(is_set, in_groups))


def compile_settings(
    spec: WorkflowSpec, options: Options, *, cwd: str, backend: Literal["local", "slurm"]
) -> Settings:
    fields, flags = _written(spec, "default"), options.group_changes()
    if "sbatch" in flags:
        flags["sbatch"] = _join_sbatch(fields.get("sbatch", ()), flags["sbatch"])
    default = Group(**fields | flags)
    others = {name: _inherit(spec, name, default) for name in spec.groups if name != "default"}
    for name, hook in asdict(spec.hooks).items():
        to_text(hook or "", f"{spec.origin}: {name}")
    stem = os.path.splitext(os.path.basename(spec.origin))[0].encode(errors="replace").decode()
    return Settings(
        name=to_line(spec.name, f"{spec.origin}: name") if spec.name else stem.strip() or "workflow",
        cwd=to_text(cwd, "The current folder"),
        backend=backend,
        groups={"default": default} | others,
        limits=replace(spec.limits, **options.limit_changes()),
        timing=options.timing(spec.timing),
        hooks=spec.hooks,
        hook_timeout_s=spec.hook_timeout_s,
        exports=spec.exports,
        monitoring=options.monitoring(spec.monitoring),
        scratch=options.scratch_folder() or spec.scratch,
        pack_output=spec.pack_output if options.pack_output is None else bool(options.pack_output),
        env=tuple(_env(spec).items()),
    )


def compile_groups(spec: WorkflowSpec, existing: dict[str, Group]) -> dict[str, Group]:
    """The groups that an added file brings. It may repeat an existing one, but not change it."""
    for name in filter(existing.__contains__, spec.groups):
        for field, value in _written(spec, name).items():
            held = getattr(existing[name], field)
            if value != held and not (field == "sbatch" and set(value) <= set(held)):
                key = field.removesuffix("_s").removesuffix("_bytes")
                raise InputError(
                    f"{spec.origin}: groups.{name}.{key} differs from the workflow's, and `add` changes no "
                    f"group. Remove it, give the group a new name, or use `walkaway set --group {name}`."
                )
    return {name: _inherit(spec, name, existing["default"]) for name in spec.groups if name not in existing}


def inherited_changes(changes: dict[str, Any], group: Group, default: Group) -> dict[str, Any]:
    """Those of the default group's changes that reach a group, because it has the default's old value."""
    shared = (key for key in changes if key not in _NOT_INHERITED)
    return {key: changes[key] for key in shared if getattr(group, key) == getattr(default, key)}


def _written(spec: WorkflowSpec, name: str) -> dict[str, Any]:
    group, where = spec.groups.get(name, GroupSpec()), f"{spec.origin}: groups.{name}"
    to_line(name, f"{spec.origin}: a group's name")
    scripts = {
        key: to_text(text, f"{where}.{key}")
        for key in ("preamble", "wrap")
        if (text := getattr(group, key)) is not None
    }
    # Empty text turns an inherited script off.
    return group_fields(group, lambda key: f"{where}.{key}") | {
        key: text or None for key, text in scripts.items()
    }


def _inherit(spec: WorkflowSpec, name: str, default: Group) -> Group:
    base = replace(default, **dict.fromkeys(_NOT_INHERITED)) if spec.inherit_groups else Group()
    return replace(base, **_written(spec, name))


def _join_sbatch(written: tuple[str, ...], flags: tuple[str, ...]) -> tuple[str, ...]:
    def name(option: str) -> str:
        return option.replace("=", " ").split()[0]

    replaced = set(map(name, flags))
    return (*(option for option in written if name(option) not in replaced), *flags)


def _env(spec: WorkflowSpec) -> dict[str, str]:
    try:
        return checked_env(spec.env)
    except InputError as error:
        raise InputError(f"{spec.origin}: {error}") from None


@collector_paused()
def compile_batch(
    spec: WorkflowSpec,
    options: Options,
    *,
    batch: str,
    groups: dict[str, Group],
    earlier: Catalog | None,
    cwd: str | None = None,
) -> CompiledBatch:
    """`groups` has the old and the new ones. `cwd` is where the jobs start, if not where `submit` ran."""
    first = earlier.total if earlier else 0
    reader = SourceReader(spec, NeedsReader(options, groups), cwd, _env(spec) if first else {})
    parts = reader.parts(first)
    warnings = spec.warnings + reader.warnings
    if first and (spec.hooks != Hooks() or spec.limits != Limits()):
        warnings.append(f"{spec.origin}: its hooks and limits are ignored; the workflow keeps its own.")
    own = _add_names(NameIndex(), parts)
    everyone = earlier.name_index() if earlier and first else None
    jobs = DependencyResolver(spec, parts, everyone or own, earlier.source_firsts() if earlier else [])
    chosen = choose(jobs, own, options)
    if chosen is None:
        _check_names(spec.origin, own, everyone)
    if everyone:
        _add_names(everyone, parts)
    if chosen is None:
        jobs.resolve()
    else:
        # Only these jobs are added, so nothing that is wrong with the others may refuse them.
        before = earlier.name_index() if earlier and first else None
        subset, kept = extract(jobs, chosen, before, warnings)
        for job, name in zip(kept, subset.jobs.names, strict=True):
            name = name or str(job + 1)
            if own.is_repeated(name):
                raise _repeated_name(spec.origin, name)
            if before and before.exact(name) is not None:
                raise _taken_name(spec.origin, name)
        jobs = DependencyResolver(spec, [subset], own, [])
    check_cycles(jobs, spec.origin)
    return CompiledBatch(batch, jobs.parts, reader.axes, warnings)


def _add_names(index: NameIndex, parts: list[Part]) -> NameIndex:
    for part in parts:
        if isinstance(part, SweptPart) and part.source.name:
            index.add_pattern(NamePattern(part.first, part.sweep.grid, part.source.name))
        elif isinstance(part, ListedPart) and part.jobs.names:
            index.add_listed(part.first, part.jobs.names)
        else:
            index.add_numbered(part.first, part.first + part.count)
    return index


def _check_names(origin: str, own: NameIndex, earlier: NameIndex | None) -> None:
    try:
        repeated, shared = own.repeated_name(), own.shared_name(earlier) if earlier else None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    if repeated:
        raise _repeated_name(origin, repeated)
    if shared:
        raise _taken_name(origin, shared)


def _repeated_name(origin: str, name: str) -> InputError:
    return InputError(f"{origin}: two jobs are named {name!r}.{_number_note(name)} Rename one.")


def _taken_name(origin: str, name: str) -> InputError:
    return InputError(
        f"{origin}: the workflow already has a job named {name!r}.{_number_note(name)} Rename the new one, "
        "or run the old one again with `walkaway resubmit`."
    )


def _number_note(name: str) -> str:
    return " A job with no name is named by its number." if name.isdigit() else ""
