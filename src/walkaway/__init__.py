"""Run thousands to millions of commands on a Slurm cluster, with no server and no babysitter."""

# Every runner imports this package, so the names below load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from walkaway.api.public import Run, Workflow, open
    from walkaway.common.errors import InputError, WalkawayError
    from walkaway.runner.execute.job_events import emit
    from walkaway.workflow.read.builder import Job

__all__ = ["InputError", "Job", "Run", "WalkawayError", "Workflow", "emit", "open"]

_HOMES = {
    "InputError": "common.errors",
    "Job": "workflow.read.builder",
    "Run": "api.public",
    "WalkawayError": "common.errors",
    "Workflow": "api.public",
    "emit": "runner.execute.job_events",
    "open": "api.public",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'walkaway' has no attribute {name!r}")
        import importlib

        return getattr(importlib.import_module(f"walkaway.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
