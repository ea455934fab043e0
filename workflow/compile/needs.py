"""Checks what jobs ask for, and sorts them into kinds."""

import re
import signal
from collections import Counter
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any

from walkaway.common.errors import InputError
from walkaway.common.values import COUNT_MAX, suggest, to_count, to_seconds
from walkaway.workflow.model.jobs import Checkpoint, Needs
from walkaway.workflow.spec.options import JOB_FIELDS, Options, with_gpu_share
from walkaway.workflow.spec.spec import CallSpec, CheckpointSpec, JobSpec

KINDS_MAX = 32

_requested_values = attrgetter(*JOB_FIELDS, "group", "nodes", "priority", "retry_on", "rerun", "checkpoint")
# The first word that is no assignment, and the script if one follows it.
_PROGRAM = re.compile(r"(?:\w++=(?:\$\([^()]*\)|\S)*+\s++)*+(\S*+(?: ++\S+\.(?:py|jl|[rR]|sh|pl|m|js)\b)?)")
_DIGITS = re.compile("[0-9]+")
_STEM = re.compile(r"[^\W\d_]*")


class NeedsReader:
    """Gives equal requests one Needs object."""

    def __init__(self, options: Options, groups: Collection[str]) -> None:
        self._defaults = options.job_defaults()
        self._groups = groups
        self._known: dict[tuple[object, ...], Needs] = {}

    def read(self, job: JobSpec, kind: str) -> Needs:
        """An error's message starts with the key; the caller knows the job."""
        key: tuple[object, ...] = (kind, _requested_values(job))
        if job.uses or job.max_running is not None:
            key += (tuple((job.uses or {}).items()), _max_running(job))
        if key not in self._known:
            self._known[key] = _needs(kind, self._defaults | self._fields(job))
        return self._known[key]

    def _fields(self, job: JobSpec) -> dict[str, Any]:
        # Empty text is unset, so that a spreadsheet can leave a cell to the default.
        fields = {
            stored: reader(value, key)
            for key, (stored, reader) in JOB_FIELDS.items()
            if (value := getattr(job, key)) not in (None, "")
        }
        if job.group:
            if job.group not in self._groups:
                hint = suggest(job.group, self._groups) or f" The groups are {', '.join(self._groups)}."
                raise InputError(f"there is no group {job.group!r}.{hint}")
            fields["group"] = job.group
        if job.nodes not in (None, ""):
            fields["nodes"] = to_count(job.nodes, "nodes")
        if job.priority not in (None, ""):
            fields["priority"] = to_count(job.priority, "priority", least=-COUNT_MAX)
        if job.checkpoint:
            fields["checkpoint"] = _checkpoint(job.checkpoint)
        if job.uses:
            fields["uses"] = tuple(
                sorted((name, to_count(n, f"uses.{name}")) for name, n in job.uses.items())
            )
        fields["max_running"] = _max_running(job)
        codes = {to_count(code, "retry_on", least=-signal.NSIG, most=255) for code in job.retry_on}
        if 0 in codes:
            raise InputError("retry_on: 0 means success, which is never retried. Remove it.")
        if not job.rerun:
            if fields.get("retries") or job.checkpoint:
                raise InputError("`rerun = false` starts it at most once. Remove `retries` and `checkpoint`.")
            fields["retries"] = 0
        return fields | {"retry_on": tuple(sorted(codes)), "rerun": job.rerun}


def _needs(kind: str, fields: dict[str, Any]) -> Needs:
    """`fields` has the CPUs of one task, and Needs has those of all."""
    tasks = fields.get("tasks", 1)
    if fields.get("nodes", 1) > 1:
        if tasks > 1:
            raise InputError(
                "`tasks` is for a job on one node. With `nodes`, leave it out and give the count in the "
                "command, as in `srun --ntasks-per-node=4`."
            )
        fields["pin"] = False  # It has its nodes to itself.
    fields["cpus"] = to_count(tasks * fields.get("cpus", 1), "`tasks` times `cpus`")
    return Needs(kind=kind, **with_gpu_share(fields))


def _max_running(job: JobSpec) -> tuple[str, int] | None:
    if job.max_running is None:
        return None
    count = to_count(job.max_running, "max_running")
    if isinstance(job, CallSpec):
        return f"{job.function.name}()", count
    # Jobs that are written out one by one share the limit if they have the same command.
    return (job.name or job.command if job.sweep is not None else job.command), count


def _checkpoint(spec: CheckpointSpec) -> Checkpoint:
    names = {name[3:]: name[3:] for name in signal.Signals.__members__}
    names |= {str(member.value): member.name[3:] for member in signal.Signals}
    name = names.get(str(spec.signal).strip().upper().removeprefix("SIG"))
    if name in (None, "KILL", "STOP"):
        raise InputError(f"checkpoint.signal: a job cannot catch {spec.signal!r}. Use one like TERM or USR1.")
    assert name is not None
    return Checkpoint(
        signal=name,
        before_s=to_seconds(spec.before, "checkpoint.before"),
        exit_code=to_count(spec.exit_code, "checkpoint.exit_code", most=255),
        max=to_count(spec.max, "checkpoint.max"),
    )


def kinds_of(commands: Sequence[str], names: Sequence[str] = ()) -> list[str]:
    """A kind for each job: its program with digits dropped, after the first word of its name."""
    known: dict[str, str] = {}
    programs = []
    for found in map(_PROGRAM.match, commands):
        program = found[1] if found else ""
        if (kind := known.get(program)) is None:
            if len(known) > 10_000:
                known.clear()
            kind = _DIGITS.sub("", program.rpartition("/")[2])[:80]
            kind = known[program] = known.setdefault(kind, kind)
        programs.append(kind)
    if any(names):
        stems = [found[0][:40] if found else "" for found in map(_STEM.match, names)]
        kinds = [
            f"{stem}: {program}" if stem else program for stem, program in zip(stems, programs, strict=True)
        ]
        if len(set(kinds)) <= KINDS_MAX:
            return kinds
    counts = Counter(programs)
    if len(counts) <= KINDS_MAX:
        return programs
    common = {program for program, count in counts.most_common(KINDS_MAX - 1) if count > 1}
    return [program if program in common else "" for program in programs]
