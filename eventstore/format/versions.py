"""What this release can read and write. docs/protocol.md says how to add a format or a feature."""

from collections.abc import Collection, Iterable

from walkaway.eventstore.format.errors import TooOldError

FORMAT_WRITTEN = 1
FORMATS_READ = (1,)

# A feature is something in a folder that a release without it would misread. Each process announces those
# that it has. A workflow enables one on first use, and from then on only processes that have it take part.
FEATURES = (
    "optional_events",  # An event of an unknown type is skipped if it says "optional": true.
    "shared_gates",  # A large set of jobs to wait for is stored once, and not in each chunk.
    "relocation",  # The Relocated event.
)


def missing_features(required: Iterable[str], known: Collection[str]) -> list[str]:
    return [name for name in required if name not in known]


def require_features(required: Iterable[str], known: Collection[str]) -> None:
    if missing := missing_features(required, known):
        raise TooOldError(
            f"This walkaway is too old for the workflow, which uses {', '.join(missing)}. Upgrade walkaway."
        )
