"""A batch's manifest as it is stored. Every field here is part of the on-disk format.

A batch is what one `submit`, `add` or `update` brings: a sequence of sources, each with consecutive job ids.
"""

from msgspec import Struct

from walkaway.workflow.model.jobs import CHUNK_JOBS_MAX, Gate, Needs

MANIFEST_FORMAT = 1
SHARED_GATES_FORMAT = 2  # Only for a batch whose gates refer to its manifest. It is the newest that is read.


class Axis(Struct, omit_defaults=True):
    """One dimension of a sweep: a table of text, or a range of numbers."""

    names: list[str]
    columns: list[list[str]] = []  # One for each name.
    span: tuple[int, int, int] | None = None  # Start, stop and step, as in Python; instead of columns.
    width: int = 0  # The span's numbers are padded with zeros to this width.

    @property
    def size(self) -> int:
        return len(range(*self.span)) if self.span else len(self.columns[0])


class Field(Struct, frozen=True, omit_defaults=True):
    """A place in a template for one of the sweep's values."""

    axis: int
    column: int = 0
    format: str = ""


Template = tuple[str | Field, ...]


class Wait(Struct, omit_defaults=True):
    """An entry of `after` that differs from job to job. Its text is a glob; its values are literal."""

    pattern: Template
    sources: list[int]  # The first ids of the sources that it can match, given Manifest.assumed_first.
    any_outcome: bool = False
    shared: bool = False  # Its large gates are written as a Match.


class Listed(Struct, tag="listed", omit_defaults=True):
    """Jobs whose chunks were written with the manifest."""

    count: int
    named: bool = False  # Whether any has a name other than its number.


class Swept(Struct, tag="swept", omit_defaults=True):
    """A job for every combination of the axes' rows. The last axis changes fastest."""

    count: int
    sweep: int  # Index into Manifest.sweeps.
    command: Template
    needs: list[Needs]
    name: Template = ()  # Default: the job's number.
    needs_axes: list[int] = []
    needs_index: list[int] = []  # One for each combination of needs_axes. Default: 0.
    base_cwd: str | None = None  # What a relative `cwd` starts from.
    cwd: Template = ()
    env: list[tuple[str, Template]] = []
    shell: bool = True
    gates: list[Gate] = []  # That all its jobs wait for.
    waits: list[Wait] = []


class Manifest(Struct, omit_defaults=True):
    format: int
    assumed_first: int  # How many jobs there were when it was checked. A racing batch can come between.
    sources: list[Listed | Swept]
    sweeps: list[list[Axis]]
    gates: list[Gate] = []  # Large gates that many jobs wait for.


class StoredNames(Struct):
    """The names of the jobs of many batches, as a cache holds them."""

    listed: dict[str, int]
    repeated: list[str]
    numbered: list[tuple[int, int]]
    swept: list[tuple[int, list[Axis], Template]]


def manifest_name(batch: str) -> str:
    return f"{batch}/batch.json"


def origin_name(batch: str) -> str:
    return f"{batch}/origin.json"


def chunk_name(batch: str, number: int) -> str:
    """Chunks are numbered through the whole batch. Folders of 500 keep listings short."""
    folder = number // 500
    return f"{batch}/{folder}/{number}.json" if folder else f"{batch}/{number}.json"


def redefined_chunk_name(batch: str, first: int) -> str:
    """An update's file for the chunk of old jobs that starts at this id."""
    return f"{batch}/redefined-{first // (500 * CHUNK_JOBS_MAX)}/{first}.json"


def count_chunks(jobs: int) -> int:
    return -(-jobs // CHUNK_JOBS_MAX)
