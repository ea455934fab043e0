"""Wires a runner and a submitter to their machine. The real processes and the simulator both start here."""

from collections.abc import Callable

from msgspec import Struct

from walkaway.eventstore import events as ev
from walkaway.eventstore.commit import Note, control_decoder
from walkaway.eventstore.errors import DamageError
from walkaway.eventstore.head import read_head
from walkaway.eventstore.layout import COMMITS_PER_RUNNER_PAGE, CONTROL
from walkaway.eventstore.relocation import relocated_settings
from walkaway.eventstore.store import Store
from walkaway.eventstore.stream import Stream
from walkaway.eventstore.versions import require_features
from walkaway.runner.loop import Berth, Runner
from walkaway.runner.node import Companion, Node
from walkaway.submitter.scheduler import Order, Scheduler
from walkaway.submitter.successor import queue_successor
from walkaway.workflow.settings import NodeShape


class Arrival(Struct, frozen=True):
    """A runner's process, and the allocation that it is in. A worker has no order."""

    process: ev.Process
    node: NodeShape
    order: Order | None = None
    token: str | None = None
    slurm_id: str | None = None
    restarts: int = 0
    node_index: int = 0
    left_s: float | None = None
    group: str | None = None  # A worker's choice, as are the slots.
    slots: int | None = None


Equip = Callable[[ev.Created, str], tuple[Node, Companion, Callable[[str], None]]]


def read_created(store: Store, note: Note) -> ev.Created:
    """Commit 1 is never packed, so that a runner can read its settings without the fold."""
    control = Stream(store, CONTROL)
    created = next(iter(control_decoder.decode_lines(control.read(1).body.partition(b"\n")[0])), None)
    if not isinstance(created, ev.Created):
        raise DamageError(f"{control.path(1)} is damaged: it does not create a workflow.")
    if note.relocations:
        return ev.Created(
            note.relocations[-1].workflow, relocated_settings(created.settings, note.relocations)
        )
    return created


def boot_runner(
    store: Store, arrival: Arrival, scheduler: Callable[[], Scheduler], equip: Equip
) -> ev.Sealed | None:
    """`equip` makes the machine's side for a runner's id. Returns why it left, or None if it never joined."""
    clock, order = store.clock, arrival.order
    began_s = clock.monotonic()
    try:
        head = read_head(store)
        note = head.header.note or Note()
        require_features(note.requires, store.features)
        created = read_created(store, note)
        if order is not None and created.workflow != order.workflow:
            return None  # The folder was deleted and used again.
    except OSError:
        if order is not None and order.generation and arrival.slurm_id and not arrival.node_index:
            queue_successor(scheduler(), order, arrival.slurm_id, None)
        raise
    if note.closed:
        return None
    successor = None
    if order is not None and order.generation and arrival.slurm_id and not arrival.node_index:
        successor = queue_successor(scheduler(), order, arrival.slurm_id, note)
    local = created.settings.backend == "local"
    group = arrival.group if order is None or local else order.group_name
    joined = ev.Joined(
        arrival.process,
        arrival.node,
        group,
        arrival.token,
        arrival.slurm_id,
        arrival.restarts,
        successor,
        arrival.slots,
        store.features,
        len(note.relocations),
    )
    name = f"{head.number // COMMITS_PER_RUNNER_PAGE}-{clock.token()[:10]}"
    node, companion, say = equip(created, name)
    berth = Berth(
        name,
        joined,
        created.settings.timing,
        left_s=None if arrival.left_s is None else arrival.left_s - (clock.monotonic() - began_s),
        walltime_s=order.group.walltime_s if order is not None and not local else None,
        is_standby=order is not None and bool(order.after) and not arrival.node_index,
    )
    return Runner(store, head, berth, node, companion, say).run()
