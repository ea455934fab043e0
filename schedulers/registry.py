"""The scheduler that a workflow's settings call for."""

from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Scheduler


def scheduler_for(layout: Layout, workflow: str, backend: str) -> Scheduler:
    if backend == "local":
        from walkaway.schedulers.local import LocalScheduler

        return LocalScheduler(layout, workflow)
    from walkaway.schedulers.slurm.scheduler import SlurmScheduler

    return SlurmScheduler(layout, workflow)
