"""What this cluster, or this machine, makes of a group's request."""

from collections.abc import Collection

from walkaway.api.working_folder import working_folder
from walkaway.common.errors import InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.registry import backend_named
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Group, Settings


def sample_order(layout: Layout, workflow: str, settings: Settings, name: str, group: Group) -> Order:
    return Order(workflow, layout.root, 1, "1", name, group, name=settings.name, cluster=settings.cluster)


def survey_group(
    layout: Layout,
    workflow: str,
    settings: Settings,
    name: str,
    group: Group,
    *,
    check: bool = True,
    needs: Collection[Needs] = (),
    submitted: bool = False,
) -> tuple[Group, list[str]]:
    """The group with its largest node and walltime filled in, and warnings. Raises if it would be refused."""
    order, backend = sample_order(layout, workflow, settings, name, group), backend_named(settings.backend)
    return backend.preflight(order, settings, needs, working_folder(), check=check, submitted=submitted)


def check_budget(settings: Settings, used: Collection[str]) -> list[str]:
    limit = settings.limits.max_node_hours
    if limit is None or not backend_named(settings.backend).capabilities.has_walltime:
        return []
    warnings = []
    for name in sorted(used):
        group = settings.groups[name]
        if group.walltime_s is None:
            raise InputError(
                f"--max-node-hours needs a walltime to count with, and group {name!r} has none. Pass -t."
            )
        hours = group.nodes_per_allocation * group.walltime_s / 3600
        if hours > limit + 1e-9:
            raise InputError(
                f"One allocation of group {name!r} reserves {hours:.4g} node-hours, and --max-node-hours is "
                f"{limit:.4g}. Raise it, or shorten the walltime."
            )
        if 2 * hours > limit + 1e-9:
            warnings.append(
                f"--max-node-hours {limit:.4g} leaves no room for a standby, "
                "so the workflow will stall if it loses a node."
            )
    return warnings[:1]
