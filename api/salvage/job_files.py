"""The files that define the jobs: those that are whole, and others in place of those that are not."""

from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

import msgspec
from msgspec import structs

from walkaway.api.salvage.evidence import Batch, Evidence
from walkaway.api.salvage.remains import describe_damage
from walkaway.api.salvage.users_file import CompiledFile
from walkaway.common.errors import DamageError
from walkaway.common.ranges import Ranges, merge_ranges, subtract_ranges, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import GONE, State
from walkaway.eventstore.format.job_files import without_checksum
from walkaway.reports.damage import damaged_scripts
from walkaway.reports.origin import origin_of_1_0
from walkaway.workflow.catalog.catalog import ChunkRef
from walkaway.workflow.model.batch import SHARED_GATES_FORMAT, Listed, Manifest, manifest_name, origin_name
from walkaway.workflow.model.jobs import Chunk, Needs
from walkaway.workflow.spec.spec import SourceFile
from walkaway.workflow.update.origin import Origin

LOST_COMMAND = "echo 'The definition of this job was lost.' >&2; exit 1"


class JobFiles:
    def __init__(self, evidence: Evidence) -> None:
        self.damage: dict[str, str] = {}  # By the file's name under jobs/.
        self.recompiled: str | None = None  # The user's file, if it has given lost files back.
        self.lost: Ranges = ()  # Jobs whose definitions could not be brought back.
        self.unreadable_calls: Ranges = ()  # Python calls whose functions and arguments are lost.
        self.damaged_scripts: list[str] = []  # By their names under scripts/.
        self._evidence = evidence
        self._store = evidence.remains.store
        self._replacements: dict[str, bytes] = {}
        self._first_file: CompiledFile | None = None
        self._checked: set[str] = set()
        # Just enough of a state for the planner's own classes to find definitions and dependents.
        self.state = State("", evidence.state.settings, 0.0, resized=evidence.state.resized)
        self.state.batches = [batch.added for batch in evidence.batches]
        sizes: dict[int, int] = {}
        for batch in evidence.batches:
            self._mend_manifest(batch, sizes)
            if not batch.is_gap:
                counts = batch.added.counts
                sizes |= dict(zip(accumulate(counts, initial=batch.added.first), counts, strict=False))
        self.state.redefinitions = [batch.redefined for batch in evidence.batches if batch.redefined]
        self.definitions = Definitions(self.state, self.read)
        self._mend_chunks()
        self._mend_origin()
        self._drop_damaged_scripts()

    def read(self, name: str) -> bytes:
        if name in self._replacements:
            return self._replacements[name]
        path = f"{self._store.layout.jobs}/{name}"
        try:
            if name in self.damage:
                raise DamageError(self.damage[name])
            if not self._store.has_job_file(name):
                raise DamageError(f"{path} is missing.")
            data = self._store.read_job_file(name)
            if name not in self._checked:
                msgspec.json.decode(data, type=msgspec.Raw)  # A file of 1.0 has no checksum.
                self._checked.add(name)
            return data
        except msgspec.DecodeError:
            self.damage[name] = f"{path} is damaged: it is cut short or altered."
        except (DamageError, OSError) as error:
            self.damage[name] = describe_damage(path, error)
        if (compiled := self._compile_again(name)) is None:
            raise DamageError(self.damage[name])
        self._replacements[name] = compiled
        return compiled

    def is_readable(self, name: str) -> bool:
        try:
            self.read(name)
        except DamageError:
            return False
        return True

    def files(self) -> Iterator[tuple[str, bytes]]:
        """All that the new folder is to have, without their checksums."""
        stored = (name for batch in self.state.batches for name in self._names_under(batch.batch))
        for name in dict.fromkeys((*stored, *self._replacements)):
            if self.is_readable(name):
                yield name, without_checksum(self.read(name))

    def needs_in(self, ref: ChunkRef) -> list[Needs]:
        """Those that occur in a chunk, or in its sweep, which is not expanded for this."""
        catalog = self.definitions.catalog
        return catalog.sweep_of(ref)[0].source.needs if ref.swept else catalog.chunk(ref).needs

    def unknown_batches(self) -> list[str]:
        """Those on disk that no surviving event names."""
        known = {batch.batch for batch in self.state.batches}
        names = self._store.disk.list(self._store.layout.jobs)
        return sorted(n for n in names if n not in known and self._store.has_job_file(manifest_name(n)))

    def waiting_by_name(self) -> Ranges:
        """The jobs of sweeps that find their blockers by name, which they cannot once names are lost."""
        catalog = self.definitions.catalog
        sweeps = (source for source in catalog.sources() if source.swept)
        return merge_ranges(
            (each.first, each.first + each.count)
            for each in sweeps
            if catalog.swept_source(each)[0].source.waits
        )

    def _names_under(self, folder: str) -> Iterator[str]:
        for name in sorted(self._store.disk.list(f"{self._store.layout.jobs}/{folder}")):
            if name.endswith(".json"):
                yield f"{folder}/{name}"
            elif not name.startswith("."):
                yield from self._names_under(f"{folder}/{name}")

    def _compile_again(self, name: str) -> bytes | None:
        """Makes a lost file of the first batch again, if the user's file is as it was at `submit`."""
        state = self._evidence.state
        first = state.settings.first_batch
        if first is None or first.path is None or not name.startswith(f"{first.name}/"):
            return None
        if self._first_file is None:
            self._first_file = CompiledFile(state, first.path, first.job_defaults, first.name, first.checksum)
        if name in self._first_file.files:
            self.recompiled = self._first_file.path
        return self._first_file.files.get(name)

    @cached_property
    def _last_update(self) -> tuple[CompiledFile, Ranges] | None:
        """After an update, all the file's jobs are as the file says, whichever batch they came in."""
        for update in self.state.redefinitions[-1:]:
            if self.is_readable(name := origin_name(update.batch)):
                origin = msgspec.json.decode(self.read(name), type=Origin)
                if origin.file is not None and origin.compiled is not None:
                    state, path = self._evidence.state, origin.file.path
                    file = CompiledFile(state, path, origin.job_defaults, update.batch, origin.compiled)
                    return (file, origin.order or origin.jobs) if file.files else None
        return None

    def _replace_chunk(self, ref: ChunkRef) -> Ranges:
        """Returns those of its jobs that are still without a definition."""
        chunk, undefined = Chunk([LOST_COMMAND] * ref.count, [Needs()]), ((ref.first, ref.first + ref.count),)
        given: Ranges = ()
        if self._last_update is not None:
            file, order = self._last_update
            jobs, given = file.jobs_of(ref, order, LOST_COMMAND)
            chunk, self.recompiled = jobs.chunk(), file.path if given else self.recompiled
        self._replacements[ref.name] = msgspec.json.encode(chunk)
        return subtract_ranges(undefined, merge_ranges((*given, *self._evidence.jobs.select(*GONE))))

    def _mend_manifest(self, batch: Batch, sizes: dict[int, int]) -> None:
        """In a manifest of plain lists, whatever chunks are still on disk keep their meaning.

        `sizes` has each earlier source by its first id. A sweep that is not there cannot be replaced.
        """
        name, sweeps = manifest_name(batch.added.batch), batch.redefined.sweeps if batch.redefined else ()
        known = tuple(first for first in sweeps if first in sizes)
        if self.is_readable(name) and known == sweeps:
            return
        batch.redefined = batch.redefined and structs.replace(batch.redefined, sweeps=known)
        replaced = [sizes[first] for first in known]
        sources = [Listed(count, named=True) for count in (*batch.added.counts, *replaced)]
        manifest = Manifest(SHARED_GATES_FORMAT, batch.added.first, list(sources), [])
        self._replacements[name] = msgspec.json.encode(manifest)

    def _mend_chunks(self) -> None:
        lost: list[tuple[int, int]] = []
        calls = []
        for ref, start, stop in self.definitions.pieces(((0, self._evidence.total),)):
            if ref.swept:  # Its manifest makes it again.
                if self._evidence.jobs.starts[start:stop].count(0) < stop - start:
                    self.is_readable(ref.name)
                continue
            if (chunk := self._whole_chunk(ref)) is None:
                lost += self._replace_chunk(ref)
            elif unreadable := {
                n for n in {each.calls for each in chunk.contexts} if n and not self.is_readable(n)
            }:
                calls += [job for job in range(start, stop) if chunk.context(job - start).calls in unreadable]
        self.lost, self.unreadable_calls = merge_ranges(lost), to_ranges(calls)
        self.definitions = Definitions(self.state, self.read)  # It may remember a chunk that was replaced.

    def _whole_chunk(self, ref: ChunkRef) -> Chunk | None:
        catalog = self.definitions.catalog
        try:
            chunk = catalog.chunk(ref)
            for gate in chunk.gates:
                catalog.members(gate, ref)
        except DamageError as error:
            self.damage.setdefault(ref.name, describe_damage(ref.name, error))
            return None
        return chunk

    def _mend_origin(self) -> None:
        """`update` needs to know which jobs came from the file. It is also to remove those that are lost."""
        evidence = self._evidence
        from_file = [evidence.batches[0], *(batch for batch in evidence.batches[1:] if batch.redefined)]
        name, first = origin_name(from_file[-1].added.batch), evidence.state.settings.first_batch
        was_written = first is not None or len(from_file) > 1 or self._store.has_job_file(name)
        if evidence.has_settings and not (was_written or self.lost):
            return
        gone = evidence.jobs.select(*GONE)
        if was_written and self.is_readable(name):
            origin = msgspec.json.decode(self.read(name), type=Origin)
        else:
            origin = Origin(
                subtract_ranges(merge_ranges((batch.added.first, batch.stop) for batch in from_file), gone),
                None,
                SourceFile(first.path, 0) if first and first.path else None,
                first.job_defaults if first else origin_of_1_0(self.state, self.definitions).job_defaults,
                is_array_script=bool(self._store.disk.list(self._store.layout.scripts)),
            )
        more = subtract_ranges(self.lost, merge_ranges((*origin.jobs, *gone)))
        jobs, order = merge_ranges((*origin.jobs, *more)), origin.order and (*origin.order, *more)
        origin = structs.replace(origin, jobs=jobs, order=order)
        if not evidence.has_settings:
            origin = structs.replace(origin, written=None, lacks_settings=True)
        self._replacements[name] = msgspec.json.encode(origin)

    def _drop_damaged_scripts(self) -> None:
        state, folder = self._evidence.state, self._store.layout.scripts
        self.damaged_scripts = damaged_scripts(self._store, state.settings)
        self.damage |= {name: f"{folder}/{name} is missing or damaged." for name in self.damaged_scripts}
        if (first := state.settings.first_batch) is not None:
            whole = {name: crc for name, crc in first.scripts.items() if name not in self.damaged_scripts}
            state.settings = structs.replace(
                state.settings, first_batch=structs.replace(first, scripts=whole)
            )
