"""A reason that means "never starts" is believed only once it has lasted, since Slurm gives some briefly."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from walkaway.schedulers.base import QueueRow

LASTING_S = 90.0  # Three passes of Slurm's backfill, by default. Any of them may start the job after all.


class Sighting(Struct, frozen=True):
    """An allocation has shown this reason at every look since this time."""

    reason: str
    since_s: float


Sightings = dict[str, Sighting]  # By the allocation's id.


def updated_sightings(earlier: Sightings, rows: Iterable[QueueRow], now_s: float) -> Sightings:
    """`now_s` is when the rows arrived."""
    sightings = {}
    for row in rows:
        if row.never_starts:
            seen = earlier.get(row.scheduler_id)
            is_same = seen is not None and seen.reason == row.reason and seen.since_s <= now_s
            sightings[row.scheduler_id] = seen if seen and is_same else Sighting(row.reason, now_s)
    return sightings


def believed(row: QueueRow, sightings: Sightings, asked_s: float) -> QueueRow:
    """The row, with `never_starts` only if its reason had lasted by the time that it was asked for."""
    seen = sightings.get(row.scheduler_id)
    if row.never_starts and (seen is None or asked_s - seen.since_s < LASTING_S):
        return replace(row, never_starts=False)
    return row
