"""What this cluster, or this machine, makes of a group's request."""

import os
from collections.abc import Collection, Mapping

from msgspec import structs

from walkaway.api.encoding import working_folder
from walkaway.common.errors import InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Group, Settings


def sample_order(layout: Layout, workflow: str, name: str, group: Group) -> Order:
    return Order(workflow, layout.root, 1, "1", name, group)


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
    """The group with its largest node and walltime filled in, and warnings. Raises if Slurm refuses it.

    A node shape that names no CPUs gets enough for `needs`. `submitted` says that the workflow exists.
    """
    if settings.backend == "local":
        from walkaway.machine.capacity import detect_grant

        # One runner serves every group, with the default group's slots.
        slots = group.slots if name == "default" else settings.groups["default"].slots
        return structs.replace(group, largest_node=detect_grant(os.environ), slots=slots), []
    from walkaway.schedulers.slurm import preflight
    from walkaway.schedulers.slurm.options import with_overrides
    from walkaway.schedulers.slurm.paths import with_absolute_paths
    from walkaway.schedulers.slurm.resources import read_request

    environ = _with_saved_defaults(layout) if submitted else os.environ
    written, warnings = group, []
    try:
        group = with_absolute_paths(with_overrides(group), working_folder(), environ)
    except InputError as error:
        raise InputError(f"group {name!r}: {error}") from None
    if written.walltime_s not in (None, group.walltime_s):
        warnings.append(f"group {name!r}: --time among its sbatch options replaces its walltime")

    request, node = read_request(group, environ), preflight.largest_node(group, environ)
    cpus = max((each.cpus for each in needs if each.group == name), default=1)
    if not request.names_cpus and not group.slots and cpus > (node.cpus if node else 1):
        group = structs.replace(group, cpus_per_node=cpus)
        node = preflight.largest_node(group, environ)
        warnings.append(
            f"group {name!r}: the node shape names no CPUs, so each node is asked for the {cpus} that the "
            "largest job needs. Add --cpus-per-node N to run more jobs at once"
        )
    if node is None and group.sbatch and request.names_cpus and not request.whole:
        node = request.least()  # The site did not describe its nodes, but the options still count.
    group = structs.replace(
        group, largest_node=node, walltime_s=preflight.partition_walltime_s(group, environ)
    )
    if not check:
        return group, []
    return group, warnings + preflight.check_request(
        sample_order(layout, workflow, name, group), layout, environ
    )


def _with_saved_defaults(layout: Layout) -> Mapping[str, str]:
    """Allocations are ordered with the SBATCH_* variables that `submit` had, not with this shell's."""
    from walkaway.schedulers.slurm.saved_environment import load_environment

    try:
        saved = load_environment(layout)
    except (OSError, ValueError):
        return os.environ  # Ordering an allocation reports this, and `resume` saves a missing one anew.
    current = {name: value for name, value in os.environ.items() if not name.startswith("SBATCH_")}
    return current | {name: value for name, value in saved.items() if name.startswith("SBATCH_")}


def check_budget(settings: Settings, used: Collection[str]) -> list[str]:
    limit = settings.limits.max_node_hours
    if limit is None or settings.backend == "local":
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
                f"--max-node-hours {limit:.4g} leaves no room for a standby, so a lost node will stall it."
            )
    return warnings[:1]
