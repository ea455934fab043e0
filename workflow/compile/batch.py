"""The compiler's one pass, from a workflow as written to a batch of jobs. Nothing is written to disk."""

import os
from collections.abc import Iterator

import msgspec

from walkaway.common.gc_pause import collector_paused
from walkaway.workflow.catalog.catalog import Catalog, Relocate
from walkaway.workflow.catalog.expand import swept_commands
from walkaway.workflow.compile.calls import CallsFiles
from walkaway.workflow.compile.cycles import check_cycles
from walkaway.workflow.compile.declared_files import link_files
from walkaway.workflow.compile.dependencies import DependencyResolver
from walkaway.workflow.compile.job_names import add_names, check_all_names, check_chosen_names
from walkaway.workflow.compile.needs import NeedsReader
from walkaway.workflow.compile.parts import ListedPart, Part, SweptPart, tally_needs
from walkaway.workflow.compile.sharing import share_gates
from walkaway.workflow.compile.sources import build_parts, checked_env
from walkaway.workflow.compile.subset import choose_jobs, extract_subset
from walkaway.workflow.compile.sweeps import Sweep, read_sweeps
from walkaway.workflow.compile.warnings import doubtful_commands, forgotten_sweeps
from walkaway.workflow.model.batch import (
    MANIFEST_FORMAT,
    SHARED_GATES_FORMAT,
    Listed,
    Manifest,
    chunk_name,
    count_chunks,
    manifest_name,
)
from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, Context, Needs
from walkaway.workflow.model.settings import Group, Hooks, Limits
from walkaway.workflow.names.index import NameIndex
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import Entries, WorkflowSpec


@collector_paused()
def compile_batch(
    spec: WorkflowSpec,
    options: Options,
    *,
    batch: str,
    groups: dict[str, Group],
    earlier: Catalog | None,
    cwd: str | None = None,
    home: str | None = None,
    relocate: Relocate | None = None,
) -> "CompiledBatch":
    """`groups` has the old and the new ones. `cwd` is where the jobs start, if not where `submit` ran.

    `home` is where `submit` ran, by default here. `relocate` brings the paths of earlier jobs up to date.
    """
    home = home or os.getcwd()
    origin, entries, warnings = spec.origin, Entries(spec.origin, spec.jobs), list(spec.warnings)
    first = earlier.total if earlier else 0
    # The first batch's variables are in the workflow's settings. A later batch's go with each of its jobs.
    env = checked_env(spec.env, f"{origin}: env") if first else {}
    base = Context(cwd, tuple(env.items()), unconfined=spec.unconfined)

    # 1. Check each sweep and each entry by itself, and number the jobs.
    sweeps = read_sweeps(entries, spec.sweeps, spec.folder, os.path.join(home, cwd or ""), warnings)
    parts = build_parts(spec.commands, entries, sweeps, NeedsReader(options, groups), base, first)
    calls = CallsFiles(batch, entries, parts)
    warnings += forgotten_sweeps(entries, spec.sweeps) + doubtful_commands(entries, spec.env)
    if first and (spec.hooks != Hooks() or spec.limits != Limits(pools=spec.limits.pools)):
        warnings.append(f"{origin}: its hooks and limits are ignored; the workflow keeps its own.")

    # 2. Index the names, and apply --only and --limit.
    own_names = add_names(NameIndex(), parts)
    old_names = earlier.name_index() if earlier and first else None
    chosen = choose_jobs(parts, own_names, options)

    # 3. Check the names and resolve the dependencies, of only those jobs that will be added.
    if chosen is None:
        check_all_names(origin, own_names, old_names)
        resolver = _resolver(entries, parts, own_names, earlier, old_names)
        link_files(entries, resolver, home, earlier, relocate)
        resolver.resolve()
    else:
        resolver = _resolver(entries, parts, own_names, earlier, None)
        link_files(entries, resolver, home, earlier, relocate)
        subset, names = extract_subset(resolver, chosen, old_names, warnings)
        check_chosen_names(origin, names, own_names, old_names)
        resolver = DependencyResolver(entries, [subset], own_names, [])

    # 4. Refuse cycles, and lay out the files.
    check_cycles(resolver, origin)
    return CompiledBatch(batch, resolver.parts, warnings, calls)


def _resolver(
    entries: Entries, parts: list[Part], own: NameIndex, earlier: Catalog | None, spare: NameIndex | None
) -> DependencyResolver:
    """It knows the old names and the new. `spare` is an index of the old ones that it may add to."""
    if not (earlier and earlier.total):
        return DependencyResolver(entries, parts, own, [])
    names = add_names(spare or earlier.name_index(), parts)
    return DependencyResolver(entries, parts, names, earlier.source_firsts(), earlier.removed)


class CompiledBatch:
    """A checked batch, ready to be written."""

    def __init__(self, batch: str, parts: list[Part], warnings: list[str], calls: CallsFiles) -> None:
        self.batch = batch
        self.calls = calls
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
        self.features += tuple(sorted({name for needs in self.needs for name in needs.features}))
        if calls.files:
            self.features += ("calls",)
        contexts = (each for part in parts if isinstance(part, ListedPart) for each in part.jobs.contexts)
        if any(context.inputs or context.outputs for context in contexts):
            self.features += ("files",)
        sweeps: dict[Sweep, int] = {}
        for part in parts:
            if isinstance(part, SweptPart):  # Numbered only now, as a sweep with files has become a list.
                part.source.sweep = sweeps.setdefault(part.sweep, len(sweeps))
        self._sweeps = [sweep.grid.axes for sweep in sweeps]

    def first_commands(self, count: int) -> list[str]:
        commands: list[str] = []
        for part in self._parts:
            wanted = min(count - len(commands), part.count)
            if isinstance(part, ListedPart):
                commands += part.jobs.commands[:wanted]
            else:
                commands += swept_commands(part.source, part.sweep.grid, range(wanted))
        return commands

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Paths relative to output/jobs/, with their content. The manifest comes last."""
        yield from self.calls.encoded()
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
