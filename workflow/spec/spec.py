"""A workflow as its author wrote it. Only SourceFile is stored, and `compile` checks every value.

A duration is text or a number of minutes; a size is text or a number of MiB.
"""

import os
import zlib
from typing import Any

from msgspec import Struct

from walkaway.workflow.model.settings import Exports, Hooks, Limits, Monitoring, Timing

HOOK_TIMEOUT_S = 3600.0

# For each name, its values (a list, a range, or text such as "1..500"); under "rows", a CSV file's path;
# under "files", a pattern such as "data/{s}.txt".
SweepSpec = dict[str, Any]


class Position(Struct, frozen=True):
    """In `after`: every job of the entry of WorkflowSpec.jobs at this index, named or not."""

    index: int


class CheckpointSpec(Struct, frozen=True):
    signal: str | int = "TERM"
    before: str | int | float = "5m"
    exit_code: int = 85
    max: int = 20


class JobSpec(Struct, gc=False):
    """One job, or one for each point of its sweep. Counts may be text so that a sweep can fill them in."""

    command: str
    name: str | None = None
    after: tuple[str | Position, ...] = ()  # Names or globs. An exact name wins over a glob.
    after_any: tuple[str | Position, ...] = ()
    sweep: str | SweepSpec | None = None
    group: str | None = None
    cpus: int | str | None = None
    memory: str | int | float | None = None
    gpus: int | float | str | None = None
    nodes: int | str | None = None
    estimate: str | int | float | None = None
    timeout: str | int | float | None = None
    priority: int | str | None = None
    retries: int | str | None = None
    retry_on: tuple[int, ...] = ()
    rerun: bool = True
    checkpoint: CheckpointSpec | None = None
    env: dict[str, str] | None = None
    cwd: str | None = None
    shell: bool = True  # False: the command is split into words and executed.
    uses: dict[str, int | str] | None = None
    max_running: int | str | None = None
    inputs: tuple[str, ...] = ()  # Paths or globs, from the job's folder.
    outputs: tuple[str, ...] = ()
    tasks: int | str | None = None  # `cpus` is for each of them.
    pin: bool | str | None = None


class OneLinerSpec(JobSpec, gc=False, kw_only=True):
    """The sweep of `walkaway run`. Its name holds only arguments, so reports call it by its command."""

    typed_command: str


class PickledFunction(Struct, eq=False):
    name: str
    digest: str
    data: bytes
    parameters: tuple[str, ...]  # The names of those that may be given by position.
    import_path: tuple[str, ...]
    stored_in: str | None = None  # The file under jobs/ that has it, if an earlier batch stored it.


class CallSpec(JobSpec, gc=False, kw_only=True):
    """A Python call. Its command names the function, and the digests of its code and of its arguments."""

    function: PickledFunction
    arguments: bytes
    arguments_digest: str
    params: dict[str, str]


class Entries(Struct):
    """A workflow's list of jobs, with what a message needs to point at one."""

    origin: str
    jobs: list[JobSpec]

    def place(self, entry: int) -> str:
        return job_place(self.origin, self.jobs[entry].name, entry)


def job_place(origin: str, name: object, entry: int) -> str:
    return f"{origin}: job {name!r:.120}" if name else f"{origin}: entry {entry + 1} of jobs"


class GroupSpec(Struct, frozen=True):
    """None, and an empty `sbatch`, inherit from the group "default"."""

    account: str | None = None
    partition: str | None = None
    walltime: str | int | float | None = None
    qos: str | None = None
    cpus_per_node: int | str | None = None
    node_memory: str | int | float | None = None
    gres: str | None = None
    nodes_per_allocation: int | str | None = None
    sbatch: tuple[str, ...] = ()
    max_nodes: int | str | None = None
    jobs_per_node: int | str | None = None
    slots: int | str | None = None
    preamble: str | None = None
    wrap: str | None = None


class SourceFile(Struct, frozen=True):
    """The file that a workflow was read from. It is stored with the batch, for `update`."""

    path: str  # Absolute.
    checksum: int

    @classmethod
    def of(cls, path: str, text: str) -> "SourceFile":
        return cls(os.path.abspath(path), zlib.crc32(text.encode(errors="replace")))


class WorkflowSpec(Struct, kw_only=True):
    origin: str = "workflow"  # What messages call it: the file's path as typed.
    file: SourceFile | None = None
    folder: str | None = None  # Where a sweep's rows are looked for first.
    name: str | None = None  # Default: from `origin`.
    commands: list[str] = []  # A commands file's lines: unnamed jobs with no keys, which come before `jobs`.
    jobs: list[JobSpec] = []
    groups: dict[str, GroupSpec] = {}
    inherit_groups: bool = True  # False: each group stands alone, as JADE's do.
    sweeps: dict[str, SweepSpec] = {}
    hooks: Hooks = Hooks()
    hook_timeout_s: float | None = HOOK_TIMEOUT_S
    limits: Limits = Limits()
    timing: Timing = Timing()
    monitoring: Monitoring = Monitoring()
    exports: Exports = Exports()
    scratch: str | None = None
    pack_output: bool = False
    cluster: str | None = None
    env: dict[str, str] = {}
    written_keys: frozenset[str] = frozenset()  # Its top-level keys, which beat the user's config.
    # Programs to put under scripts/ in the output folder, by their paths there.
    scripts: dict[str, bytes] = {}
    unconfined: bool = False  # See Context. Only JADE's configs set it.
    warnings: list[str] = []  # From reading it; passed on in CompiledBatch.warnings.
