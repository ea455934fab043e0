"""Run thousands to millions of commands on a Slurm cluster, with no server and no babysitter."""

# Every runner imports this package, so the names below load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from walkaway.api.executor import Executor
    from walkaway.api.public import Run, Workflow, open
    from walkaway.api.public import map as map
    from walkaway.common.errors import CallError, InputError, WalkawayError
    from walkaway.runner.execute.job_events import emit
    from walkaway.workflow.read.builder import Job

# Without `map`, which would hide the built-in from a program of 1.0 that imports all of these.
__all__ = ["CallError", "Executor", "InputError", "Job", "Run", "WalkawayError", "Workflow", "emit", "open"]

_HOMES = {
    "CallError": "common.errors",
    "Executor": "api.executor",
    "InputError": "common.errors",
    "Job": "workflow.read.builder",
    "Run": "api.public",
    "WalkawayError": "common.errors",
    "Workflow": "api.public",
    "emit": "runner.execute.job_events",
    "map": "api.public",
    "open": "api.public",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'walkaway' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module(f"walkaway.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(_HOMES)
