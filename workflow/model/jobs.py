"""Job definitions as they are stored. Every field here is part of the on-disk format."""

from functools import cache
from typing import Any, TypeVar

from msgspec import Struct, defstruct, json, structs

from walkaway.common.ranges import Ranges, merge_ranges
from walkaway.workflow.model.resources import parts_of

CHUNK_JOBS_MAX = 4096
INLINE_RANGES_MAX = 16  # A gate with no more ranges than this is always written out in its chunk.


class Checkpoint(Struct, frozen=True):
    """How a job outlasts the walltime: it is signalled, saves its work and exits with `exit_code`."""

    signal: str = "TERM"
    before_s: float = 300.0
    exit_code: int = 85
    max: int = 20


class Needs(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """All that scheduling knows of a job. Jobs with equal needs are interchangeable."""

    kind: str = ""  # Jobs of one kind share a learned duration.
    group: str = "default"
    cpus: int = 1
    memory_bytes: int = 0
    gpus: int = 0
    nodes: int = 1
    estimate_s: float | None = None
    timeout_s: float | None = None
    priority: int = 0
    retries: int = 0
    retry_on: tuple[int, ...] = ()
    rerun: bool = True
    checkpoint: Checkpoint | None = None
    uses: tuple[tuple[str, int], ...] = ()  # How much it takes of each pool, sorted by name.
    max_running: tuple[str, int] | None = None  # Of the jobs that have this key, at most so many run at once.
    tasks: int = 1  # MPI ranks on its one node. `cpus` is the sum for all of them.
    gpu_share: float = 1.0  # Below 1, `gpus` is 1, and it takes only this part of that GPU.
    pin: bool = False  # It is bound to CPUs of its own.

    @property
    def gpu_parts(self) -> int:
        return self.gpus and self.gpus * parts_of(self.gpu_share)

    @property
    def cpus_per_task(self) -> int:
        return self.cpus // self.tasks

    @property
    def features(self) -> tuple[str, ...]:
        """What a process must know to run such a job rightly."""
        needed = {
            "pools": bool(self.uses or self.max_running),
            "node_sharing": self.tasks > 1 or self.gpu_share < 1 or self.pin,
        }
        return tuple(name for name, is_needed in needed.items() if is_needed)


class Resize(Struct, frozen=True, omit_defaults=True):
    """New values for some of a job's needs; None keeps the old one."""

    group: str | None = None
    cpus: int | None = None  # For each task.
    memory_bytes: int | None = None
    gpus: int | None = None
    estimate_s: float | None = None
    timeout_s: float | None = None
    retries: int | None = None
    gpu_share: float | None = None  # It comes with `gpus`. Without it, new `gpus` are whole ones.

    def applied_to(self, old: "Sized") -> "Sized":
        changes = {key: value for key, value in structs.asdict(self).items() if value is not None}
        if self.gpus is not None and self.gpu_share is None:
            changes["gpu_share"] = 1.0 if isinstance(old, Needs) else None
        if self.cpus is not None and isinstance(old, Needs):
            changes["cpus"] = self.cpus * old.tasks
        return structs.replace(old, **changes)


Sized = TypeVar("Sized", Needs, Resize)


class Context(Struct, frozen=True, omit_defaults=True):
    """How a command starts."""

    cwd: str | None = None  # Absolute, or relative to Settings.cwd.
    env: tuple[tuple[str, str], ...] = ()
    shell: bool = True  # False: split into words by POSIX rules and executed, as JADE does.
    unconfined: bool = False  # It sees all the node's GPUs and gets no default thread counts, as in JADE.
    inputs: tuple[str, ...] = ()  # Files, absolute or relative to `cwd`.
    outputs: tuple[str, ...] = ()
    calls: str | None = None  # Of a Python call, the file under jobs/ that has its function and arguments.


class Match(Struct, frozen=True):
    """The jobs that an entry of a sweep's `after` matches when it has these values."""

    source: int  # Index into Manifest.sources.
    wait: int  # Index into Swept.waits.
    values: tuple[str, ...]


class Gate(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """A set of jobs to wait for. Many jobs can share one gate, so N jobs before M cost N + M."""

    own: Ranges = ()  # Counted from the first job of the batch, whose id is unknown when it is written.
    earlier: Ranges = ()  # Ids of jobs in earlier batches.
    any_outcome: bool = False  # They need only end, not succeed.
    # In a batch of format 2, one of these can stand in place of the ranges.
    shared: int | None = None  # Index into Manifest.gates.
    match: Match | None = None

    @property
    def range_count(self) -> int:
        return len(self.own) + len(self.earlier)

    def members(self, batch_first: int) -> Ranges:
        if self.shared is not None or self.match is not None:
            raise ValueError("This gate refers to its manifest, so only Catalog.members can resolve it.")
        if not self.own and len(self.earlier) == 1:
            return self.earlier
        if not self.earlier and len(self.own) == 1:
            return ((self.own[0][0] + batch_first, self.own[0][1] + batch_first),)
        shifted = [(start + batch_first, stop + batch_first) for start, stop in self.own]
        return merge_ranges([*self.earlier, *shifted])


class Chunk(Struct, omit_defaults=True):
    """Up to CHUNK_JOBS_MAX consecutive jobs, by column. An empty column means its default for all."""

    commands: list[str]
    needs: list[Needs]
    names: list[str] = []  # Default, and for "": the job's id plus one.
    needs_index: list[int] = []  # Default: 0.
    contexts: list[Context] = []  # Default: Context().
    context_index: list[int] = []  # Default: 0.
    params: list[dict[str, str]] = []
    gates: list[Gate] = []
    gate_indexes: list[list[int]] = []  # Default: waits for nothing.

    def name(self, offset: int, job: int) -> str:
        return (self.names and self.names[offset]) or str(job + 1)

    def needs_of(self, offset: int) -> Needs:
        return self.needs[self.needs_index[offset] if self.needs_index else 0]

    def context(self, offset: int) -> Context:
        if not self.contexts:
            return _PLAIN_CONTEXT
        return self.contexts[self.context_index[offset] if self.context_index else 0]

    def gates_of(self, offset: int) -> list[Gate]:
        return [self.gates[index] for index in self.gate_indexes[offset]] if self.gate_indexes else []


_PLAIN_CONTEXT = Context()


def decode_chunk(data: bytes, *columns: str) -> Chunk:
    """Only these columns, and the others stay empty. The decoder skips them, which saves time and memory."""
    values = structs.asdict(_decoder_of(columns).decode(data))
    return Chunk(**{"commands": [], "needs": [], **values})


@cache
def _decoder_of(columns: tuple[str, ...]) -> "json.Decoder[Struct]":
    required, types = ("commands", "needs"), Chunk.__annotations__
    fields: list[Any] = [
        (name, types[name]) if name in required else (name, types[name], []) for name in columns
    ]
    return json.Decoder(defstruct("ChunkColumns", fields, kw_only=True))
