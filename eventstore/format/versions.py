"""What this release can read and write. docs/protocol.md says how to add a format or a feature."""

from collections.abc import Collection, Iterable

from walkaway.eventstore.format.errors import TooOldError
from walkaway.workflow.model.settings import Limits

FORMAT_WRITTEN = 1
FORMATS_READ = (1,)

# A feature is something in a folder that a release without it would misread. Each process announces those
# that it has. A workflow enables one on first use, and from then on only processes that have it take part.
FEATURES = (
    "optional_events",  # An event of an unknown type is skipped if it says "optional": true.
    "shared_gates",  # A large set of jobs to wait for is stored once, and not in each chunk.
    "relocation",  # The Relocated event.
    "pools",  # Needs.uses, Needs.max_running, Limits.pools and Limits.max_running.
    "files",  # Jobs declare inputs and outputs, which the runner checks and records.
    "calls",  # Jobs are Python calls, whose values the runner stores. Also Limits.keeps_open.
    "hook_changes",  # The hooks in SetRequested and Configured.
    "own_allocation",  # Limits.orders_nodes is False.
    "updates",  # UpdateRequested, ResubmitRequested.nodes, and the events that apply them.
    "allocation_names",  # An allocation's name starts with the workflow's.
    "node_sharing",  # Needs.tasks, Needs.gpu_share, Needs.pin and Resize.gpu_share.
    "named_cluster",  # Settings.cluster.
)


def missing_features(required: Iterable[str], known: Collection[str]) -> list[str]:
    return [name for name in required if name not in known]


def require_features(required: Iterable[str], known: Collection[str]) -> None:
    if missing := missing_features(required, known):
        raise TooOldError(
            f"This walkaway is too old for the workflow, which uses {', '.join(missing)}. Upgrade walkaway."
        )


def features_of(limits: Limits) -> tuple[str, ...]:
    """Those that a workflow with these limits needs."""
    needed = {
        "pools": bool(limits.pools) or limits.max_running is not None,
        "calls": limits.keeps_open,
        "own_allocation": not limits.orders_nodes,
    }
    return tuple(name for name, is_needed in needed.items() if is_needed)
