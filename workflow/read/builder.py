"""Builds a workflow in Python, with the keys of a workflow file and through the same checks."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from msgspec.structs import replace

from walkaway.common.errors import InputError
from walkaway.common.values import Count, Duration, Size
from walkaway.workflow.read.frames import frame_rows, is_frame
from walkaway.workflow.read.from_dict import group_from_table, job_from_table, workflow_from_table
from walkaway.workflow.spec.spec import Position, SweepSpec, WorkflowSpec, job_place

Word: TypeAlias = str | float | os.PathLike[str]
Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True, eq=False, slots=True)
class Job:
    """What `add` returns. In `after` it stands for the job, or for all the jobs of its sweep."""

    name: str | None
    command: str
    _position: Position = field(repr=False)
    _workflow: "WorkflowBuilder" = field(repr=False)


After: TypeAlias = Job | str | Iterable["After"]


class WorkflowBuilder:
    def __init__(
        self,
        name: str | None = None,
        *,
        setup: str | None = None,
        teardown: str | None = None,
        node_setup: str | None = None,
        node_teardown: str | None = None,
        notify: str | None = None,
        machine_attrs: str | None = None,
        env: Mapping[str, Word] | None = None,
        hook_timeout: Duration | None = None,
        pools: Mapping[str, Count] | None = None,
    ) -> None:
        table = {
            "name": name,
            "setup": setup,
            "teardown": teardown,
            "node_setup": node_setup,
            "node_teardown": node_teardown,
            "notify": notify,
            "machine_attrs": machine_attrs,
            "hook_timeout": hook_timeout,
            "env": env,
            "pools": pools,
        }
        self._spec = workflow_from_table(table, f"workflow {name!r}" if name else "workflow")
        self._last_after: dict[str, tuple[list[After], tuple[str | Position, ...]]] = {}

    def add(
        self,
        command: str | Sequence[Word],
        *,
        name: str | None = None,
        after: After = (),
        after_any: After = (),
        sweep: str | Mapping[str, Any] | None = None,
        group: str | None = None,
        cpus: Count | None = None,
        memory: Size | None = None,
        gpus: Count | float | None = None,
        tasks: Count | None = None,
        pin: bool | str | None = None,
        nodes: Count | None = None,
        estimate: Duration | None = None,
        timeout: Duration | None = None,
        priority: Count | None = None,
        retries: Count | None = None,
        retry_on: int | Sequence[int] | None = None,
        rerun: bool | None = None,
        checkpoint: bool | Mapping[str, Duration] | None = None,
        env: Mapping[str, Word] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        shell: bool | None = None,
        uses: str | Sequence[str] | Mapping[str, Count] | None = None,
        max_running: Count | None = None,
        inputs: Paths | None = None,
        outputs: Paths | None = None,
    ) -> Job:
        """Add a job, or one for each point of `sweep`. Text runs in bash; a list of words runs as it is."""
        position = Position(len(self._spec.jobs))
        where = job_place(self._spec.origin, name, position.index)
        table = {
            "command": command,
            "name": name,
            "sweep": _snapshot(sweep, f"{where}: sweep") if isinstance(sweep, Mapping) else sweep,
            "group": group,
            "cpus": cpus,
            "memory": memory,
            "gpus": gpus,
            "tasks": tasks,
            "pin": pin,
            "nodes": nodes,
            "estimate": estimate,
            "timeout": timeout,
            "priority": priority,
            "retries": retries,
            "retry_on": retry_on,
            "rerun": rerun,
            "checkpoint": checkpoint,
            "env": env,
            "cwd": cwd,
            "shell": shell,
            "uses": dict(uses) if isinstance(uses, Mapping) else uses,
            "max_running": max_running,
            "inputs": _paths(inputs),
            "outputs": _paths(outputs),
        }
        job = job_from_table({key: value for key, value in table.items() if value is not None}, where)
        job.after = self._targets(after, "after", where)
        job.after_any = self._targets(after_any, "after_any", where)
        self._spec.jobs.append(job)
        return Job(job.name, job.command, position, self)

    def group(self, name: str, **options: Any) -> str:
        """Define a group by the keys of [groups.NAME]. Returns its name, for `add`."""
        where = f"{self._spec.origin}: groups.{name}"
        if name in self._spec.groups:
            raise InputError(f"{where} is defined twice. Give all its options in one call.")
        self._spec.groups[name] = group_from_table(options, where)
        return name

    def sweep(self, name: str, /, **axes: Any) -> str:
        """Define a sweep that jobs can share, from lists, ranges and `rows`. Returns its name, for `add`."""
        if name in self._spec.sweeps:
            raise InputError(f"{self._spec.origin}: sweeps.{name} is defined twice. Rename one.")
        self._spec.sweeps[name] = _snapshot(axes, f"{self._spec.origin}: sweeps.{name}")
        return name

    def spec(self) -> WorkflowSpec:
        spec = self._spec
        copies = {"jobs": list(spec.jobs), "groups": dict(spec.groups), "sweeps": dict(spec.sweeps)}
        return replace(spec, name=spec.name or "workflow", **copies)

    def _targets(self, after: After, key: str, where: str) -> tuple[str | Position, ...]:
        items: list[After] = (
            [after] if not isinstance(after, Iterable) or isinstance(after, str) else [*after]
        )
        if not items:
            return ()
        # Many jobs after one long list share one copy of it.
        if (last := self._last_after.get(key)) and last[0] == items:
            return last[1]
        targets = tuple(self._flatten(items, f"{where}: {key}"))
        if len(items) > 8 and all(isinstance(item, Job | str) for item in items):
            self._last_after[key] = items, targets
        return targets

    def _flatten(self, items: Iterable[object], where: str) -> Iterator[str | Position]:
        for item in items:
            if isinstance(item, Job):
                if item._workflow is not self:
                    raise InputError(f"{where}: {item!r:.120} is of another workflow. Give its name instead.")
                yield item._position
            elif isinstance(item, str):
                yield item
            elif isinstance(item, Iterable):
                yield from self._flatten(item, where)
            elif item is not None:
                raise InputError(f"{where}: {item!r:.80} is neither a name nor a job that `add` returned.")


def _paths(paths: Paths | None) -> object:
    """A set, or what Path.glob yields, is sorted, since its order would differ from run to run."""
    if isinstance(paths, Iterable) and not isinstance(paths, Sequence):
        return sorted(paths, key=str)
    return paths


def _snapshot(axes: Mapping[str, Any], where: str) -> SweepSpec:
    """A copy that later changes to the caller's lists, and spent generators, cannot reach."""
    for name, values in axes.items():
        if is_frame(values):
            if name != "rows":
                raise InputError(f"{where}: {name}: give a DataFrame as `rows`, or give one of its columns.")
            axes = {**axes, name: frame_rows(values, f"{where}: rows")}
    kept = (str, bytes, range, dict, frozenset)
    return {
        name: (frozenset(values) if isinstance(values, set) else list(values))
        if isinstance(values, Iterable) and not isinstance(values, kept)
        else values
        for name, values in axes.items()
    }
