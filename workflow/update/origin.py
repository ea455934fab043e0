"""What `submit` and each `update` record of their file. Origin is part of the on-disk format."""

import os
import zlib
from collections.abc import Iterable
from functools import reduce
from typing import Any

import msgspec
from msgspec import Struct, structs

from walkaway.common.ranges import Ranges
from walkaway.workflow.catalog.catalog import Catalog
from walkaway.workflow.compile.batch import CompiledBatch
from walkaway.workflow.compile.settings import compile_settings
from walkaway.workflow.model.batch import origin_name
from walkaway.workflow.model.jobs import Context
from walkaway.workflow.model.settings import FirstBatch, Settings
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import SourceFile, WorkflowSpec
from walkaway.workflow.update.reader import JobReader


class Origin(Struct, frozen=True, omit_defaults=True):
    jobs: Ranges  # Those that the file gives. The others came by `add`, or have been removed.
    written: Settings | None  # From the file alone, to tell a later edit of it from a flag or a `set`.
    file: SourceFile | None = None  # None: standard input, or Python.
    job_defaults: dict[str, Any] = {}  # The job options of `submit`, by their names in Needs.
    inputs: dict[str, tuple[int, int]] = {}  # The size and time of each input that no job makes.
    order: Ranges = ()  # `jobs` in the order of the file, if that is not the order of their ids.
    doubtful_outputs: tuple[str, ...] = ()  # Of removed jobs that had started and had not succeeded.
    is_array_script: bool = False
    # `salvage` could not find the settings, so the jobs are taken to have had those of the file.
    lacks_settings: bool = False
    compiled: int | None = None  # The checksum of an update's file when compiled by itself, as in FirstBatch.

    def as_job_file(self, batch: str) -> tuple[str, bytes]:
        return origin_name(batch), msgspec.json.encode(self)


def origin_of(spec: WorkflowSpec, options: Options, settings: Settings, draft: CompiledBatch) -> Origin:
    """That of a workflow's first batch."""
    cwd, inputs = settings.cwd, {}
    if "files" in draft.features:
        inputs = stamp_inputs(read_draft(draft, dict(draft.files()), cwd), cwd)
    written = compile_settings(spec, Options(), cwd=cwd, backend=settings.backend)
    return Origin(
        ((0, sum(draft.counts)),),
        written,
        spec.file,
        options.job_defaults(),
        inputs,
        is_array_script=bool(spec.scripts),
    )


def checksum_of(files: Iterable[bytes]) -> int:
    return reduce(lambda checksum, data: zlib.crc32(data, checksum), files, 0)


def with_first_batch(
    settings: Settings, draft: CompiledBatch, origin: Origin, checksum: int, scripts: dict[str, bytes]
) -> Settings:
    path = None if origin.file is None else origin.file.path
    checksums = {name: zlib.crc32(data) for name, data in scripts.items()}
    first = FirstBatch(draft.batch, draft.counts, checksum, path, origin.job_defaults, checksums)
    return structs.replace(settings, first_batch=first)


def read_draft(draft: CompiledBatch, files: dict[str, bytes], cwd: str) -> JobReader:
    """The jobs of a batch that was compiled by itself, from its files in memory."""
    catalog = Catalog(files.__getitem__)
    catalog.add(draft.batch, 0, draft.counts)
    return JobReader(catalog, cwd)


def paths_of(context: Context, declared: tuple[str, ...]) -> list[str]:
    """Absolute, or relative to the workflow's folder."""
    return [os.path.join(context.cwd, path) for path in declared] if context.cwd else list(declared)


def stamp_inputs(jobs: JobReader, cwd: str) -> dict[str, tuple[int, int]]:
    """A running job has no record of its inputs yet, so the next update compares them with these."""
    inputs: set[str] = set()
    outputs: set[str] = set()
    for _, piece in jobs.pieces(jobs.listed_jobs):
        for context in piece.contexts:
            inputs.update(paths_of(context, context.inputs))
            outputs.update(paths_of(context, context.outputs))
    stamps = {}
    for path in sorted(inputs - outputs):
        try:
            found = os.stat(os.path.join(cwd, path))
        except OSError:
            continue
        stamps[path] = found.st_size, found.st_mtime_ns
    return stamps
