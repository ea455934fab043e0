"""A standby that has started queues the next one before anything else, without the lease."""

from msgspec import structs

from walkaway.eventstore.format.commit import Note
from walkaway.schedulers.base import Order, Refusal, Scheduler

GENERATIONS_MAX = 3


def queue_successor(scheduler: Scheduler, order: Order, scheduler_id: str, note: Note | None) -> str | None:
    """`note` is the newest, or None if it could not be read. Returns the successor's id, if known."""
    if not order.generation or (note is not None and note.closed):
        return None
    progress = max(order.progress, note.progress if note else 0)
    generation = 1 if progress > order.progress else order.generation + 1
    if generation > GENERATIONS_MAX:
        return None
    successor = structs.replace(
        order,
        token=f"s{scheduler_id}",
        count=1,
        after=(scheduler_id,),
        exclude=note.avoided if note else order.exclude,
        generation=generation,
        progress=progress,
    )
    result = scheduler.submit(successor)
    return None if isinstance(result, Refusal) else result[0]
