"""Finds a back end by name. Each is imported only when it is used."""

from typing import Literal

from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Backend, Order, Scheduler
from walkaway.workflow.model.settings import Settings


def backend_named(name: Literal["local", "slurm"]) -> Backend:
    if name == "local":
        from walkaway.schedulers.local import LocalBackend

        return LocalBackend()
    from walkaway.schedulers.slurm.backend import SlurmBackend

    return SlurmBackend()


def backend_of(order: Order) -> Backend:
    return backend_named("local" if order.local else "slurm")


def scheduler_for(layout: Layout, workflow: str, settings: Settings) -> Scheduler:
    return backend_named(settings.backend).scheduler(layout, workflow, settings.cluster)
