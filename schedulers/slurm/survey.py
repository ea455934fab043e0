"""What this cluster makes of a group's request, before anything is submitted."""

import os
from collections.abc import Collection, Mapping

from msgspec import structs

from walkaway.common.errors import InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.environment_file import load_environment
from walkaway.schedulers.slurm import preflight, request_check
from walkaway.schedulers.slurm.options import with_overrides
from walkaway.schedulers.slurm.paths import with_absolute_paths
from walkaway.schedulers.slurm.resources import read_request
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Group


def survey_group(
    order: Order, needs: Collection[Needs], cwd: str, *, check: bool, submitted: bool
) -> tuple[Group, list[str]]:
    """See Backend.preflight. A node shape that names no CPUs gets enough for `needs`."""
    layout, name, group = Layout(order.output), order.group_name, order.group
    environ = preflight.on_cluster(order.cluster, _with_saved_defaults(layout) if submitted else os.environ)
    written, warnings = group, []
    try:
        group = with_absolute_paths(with_overrides(group), cwd, environ)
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
    found, wait_s = request_check.try_request(structs.replace(order, group=group), layout, environ)
    return structs.replace(group, expected_wait_s=wait_s), warnings + found


def _with_saved_defaults(layout: Layout) -> Mapping[str, str]:
    """Allocations are ordered with the SBATCH_* variables that `submit` had, not with this shell's."""
    try:
        saved = load_environment(layout)
    except (OSError, ValueError):
        return os.environ  # Ordering an allocation reports this, and `resume` saves a missing one anew.
    current = {name: value for name, value in os.environ.items() if not name.startswith("SBATCH_")}
    return current | {name: value for name, value in saved.items() if name.startswith("SBATCH_")}
