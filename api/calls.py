"""Adds Python calls to a workflow that is being built."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from walkaway.common.errors import InputError
from walkaway.common.gc_pause import collector_paused
from walkaway.common.values import suggest
from walkaway.workflow.read.builder import Job, WorkflowBuilder
from walkaway.workflow.spec.options import Options
from walkaway.workflow.spec.spec import CallSpec, GroupSpec, JobSpec, Position

if TYPE_CHECKING:
    from walkaway.calls.pickling import CallPickler


def _keywords(function: Callable[..., object]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(each.name for each in parameters if each.kind == each.KEYWORD_ONLY)


JOB_OPTIONS = _keywords(WorkflowBuilder.add) - {"sweep", "shell"}
_WORKFLOW_OPTIONS = _keywords(WorkflowBuilder.__init__) - JOB_OPTIONS
_SUBMIT_OPTIONS = frozenset(Options.__struct_fields__)
_GROUP_OPTIONS = frozenset(GroupSpec.__struct_fields__) - _SUBMIT_OPTIONS


class CallBuilder(WorkflowBuilder):
    _call_pickler: "CallPickler | None" = None

    def call(
        self,
        function: Callable[..., object],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        fresh_process: bool = False,
        **options: Any,
    ) -> Job:
        """Add a job that calls `function`. A Job among the arguments is waited for, and arrives as its value.

        `options` are those of `add`. The function and the arguments are pickled now.
        """
        if isinstance(args, str | bytes | Mapping) or not isinstance(args, Iterable):
            raise InputError(f"args is the tuple of all arguments. For just one, write args=({args!r:.60},).")
        _refuse_unknown(options, JOB_OPTIONS)
        pickler = self._pickler()
        call = pickler.call(
            self._template(options),
            pickler.function(function),
            tuple(args),
            dict(kwargs or {}),
            fresh_process,
        )
        return self._append(call)

    def _add_mapped(
        self, function: Callable[..., object], rows: Iterable[tuple[Any, ...]], options: dict[str, Any]
    ) -> None:
        fresh_process, name = options.pop("fresh_process", False), options.pop("name", None)
        pickler, template = self._pickler(), self._template(options)
        pickled = pickler.function(function)
        with collector_paused():
            for number, args in enumerate(rows, 1):
                call = pickler.call(template, pickled, args, {}, fresh_process)
                call.name = None if name is None else f"{name}-{number}"
                self._spec.jobs.append(call)

    def _template(self, options: Mapping[str, Any]) -> JobSpec:
        """A job with these options, checked as any other is."""
        self.add("call", **options)
        return self._spec.jobs.pop()

    def _pickler(self) -> "CallPickler":
        if self._call_pickler is None:
            from walkaway.calls.pickling import CallPickler  # Only now, as commands need no cloudpickle.

            self._call_pickler = CallPickler(self._name_of_argument)
            self._waited_for: dict[Position, None] = {}
            self._given_names: Counter[str] = Counter()
        self._waited_for.clear()
        return self._call_pickler

    def _append(self, call: CallSpec) -> Job:
        if self._waited_for:
            call.after = (*call.after, *self._waited_for)
        self._spec.jobs.append(call)
        return Job(call.name, call.command, Position(len(self._spec.jobs) - 1), self)

    def _name_of_argument(self, job: Job) -> str:
        """A job with no name gets one from its command, since an edit can change its number."""
        from walkaway.calls.digests import digest_bytes

        if job._workflow is not self:
            raise InputError(f"The argument {job!r:.120} is of another workflow. Pass its value instead.")
        index = job._position.index
        spec = self._spec.jobs[index]
        if spec.sweep is not None:
            raise InputError(f"The argument {job!r:.120} is a sweep, which has no value. Give it in `after`.")
        self._waited_for[job._position] = None
        if spec.name is not None:
            return spec.name
        stem = spec.function.name if isinstance(spec, CallSpec) else "command"
        name = f"{stem}-{digest_bytes(spec.command.encode(errors='surrogatepass'))}"
        self._given_names[name] += 1
        if self._given_names[name] > 1:
            name += f"-{self._given_names[name]}"
        self._spec.jobs[index] = replace(spec, name=name)
        return name


def split_options(
    options: Mapping[str, Any], name: str, *, without: Iterable[str] = ()
) -> tuple[CallBuilder, dict[str, Any], Options]:
    """`map` and `Executor` take all options in one place. This sorts them into three.

    Returns a workflow that has its own options, the options of each job, and those of `submit`.
    """
    of_jobs = JOB_OPTIONS.union(["fresh_process"]).difference(without)
    _refuse_unknown(options, of_jobs | _WORKFLOW_OPTIONS | _GROUP_OPTIONS | _SUBMIT_OPTIONS)
    rest = {key: value for key, value in options.items() if value is not None}

    def take(keys: frozenset[str]) -> dict[str, Any]:
        return {key: rest.pop(key) for key in list(rest) if key in keys}

    job_options, builder = take(of_jobs), CallBuilder(name, **take(_WORKFLOW_OPTIONS - _SUBMIT_OPTIONS))
    if group_options := take(_GROUP_OPTIONS):
        builder.group("default", **group_options)
    # Output is packed by default, since otherwise each call that prints would make a file.
    return builder, job_options, Options.of(**{"pack_output": True} | rest)


def _refuse_unknown(options: Iterable[str], known: frozenset[str]) -> None:
    for name in options:
        if name not in known:
            hint = suggest(name, sorted(known)) or " The function's own arguments do not go here."
            raise InputError(f"There is no option {name!r}.{hint}")
