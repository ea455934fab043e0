"""Wires a runner and a submitter to their machine. The real processes and the simulator both start here."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from walkaway.common.errors import DamageError
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import Note, control_decoder
from walkaway.eventstore.format.layout import COMMITS_PER_RUNNER_PAGE, CONTROL
from walkaway.eventstore.format.relocation import relocated_settings
from walkaway.eventstore.format.versions import require_features
from walkaway.eventstore.log.head import read_head
from walkaway.eventstore.log.store import Store
from walkaway.eventstore.log.stream import Stream
from walkaway.runner.core.loop import RunnerConfig, RunnerLoop
from walkaway.runner.core.ports import Node, SubmitterChild
from walkaway.schedulers.base import Order, Scheduler
from walkaway.submitter.effects.successor import queue_successor
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import NodeSettings


class RunnerStart(Struct, frozen=True):
    """A runner's process, and the allocation that it is in. A worker has no order."""

    process: ev.Process
    node: Resources
    order: Order | None = None
    token: str | None = None
    scheduler_id: str | None = None
    restarts: int = 0
    node_index: int = 0
    left_s: float | None = None
    group: str | None = None  # A worker's choice, as are the slots.
    slots: int | None = None
    walltime_s: float | None = None  # Of the user's own allocation, for a worker in it.


NodeFactory = Callable[[ev.Created, str], tuple[Node, SubmitterChild]]


def read_created(store: Store, note: Note) -> ev.Created:
    """Commit 1 keeps its file, so that a runner can read its settings without the fold."""
    control = Stream(store, CONTROL)
    try:
        first = control.read(1)
    except DamageError:
        from walkaway.eventstore.history.reader import History

        state = History(store).state  # The first pack has a copy, if there is one yet.
        return ev.Created(state.workflow, state.settings)
    created = next(iter(control_decoder.decode_lines(first.body.partition(b"\n")[0])), None)
    if not isinstance(created, ev.Created):
        raise DamageError(f"{control.path(1)} is damaged: it does not create a workflow.")
    if note.node_settings:
        changed = msgspec.json.decode(store.read_job_file(note.node_settings), type=NodeSettings)
        created = ev.Created(created.workflow, changed.applied_to(created.settings))
    if note.relocations:
        return ev.Created(
            note.relocations[-1].workflow, relocated_settings(created.settings, note.relocations)
        )
    return created


def boot_runner(
    store: Store, start: RunnerStart, scheduler: Callable[[Order], Scheduler], make_node: NodeFactory
) -> ev.Sealed | None:
    """Join the workflow and run until the runner leaves. Returns why it left, or None if it never joined."""
    clock, order = store.clock, start.order
    began_s = clock.monotonic()
    try:
        head = read_head(store)
        note = head.header.note or Note()
        require_features(note.requires, store.features)
        created = read_created(store, note)
        if order is not None and created.workflow != order.workflow:
            return None  # The folder was deleted and used again.
    except OSError:
        if order is not None and order.generation and start.scheduler_id and not start.node_index:
            queue_successor(scheduler(order), order, start.scheduler_id, None)
        raise
    if note.closed:
        return None
    successor = None
    if order is not None and order.generation and start.scheduler_id and not start.node_index:
        successor = queue_successor(scheduler(order), order, start.scheduler_id, note)
    # A local runner serves every group, and has no walltime.
    group = start.group if order is None or order.local else order.group_name
    joined = ev.Joined(
        start.process,
        start.node,
        group,
        start.token,
        start.scheduler_id,
        start.restarts,
        successor,
        start.slots,
        store.features,
        len(note.relocations),
        note.node_settings,
    )
    name = f"{head.number // COMMITS_PER_RUNNER_PAGE}-{clock.token()[:10]}"
    node, submitter = make_node(created, name)
    config = RunnerConfig(
        name,
        joined,
        created.settings.timing,
        left_s=None if start.left_s is None else start.left_s - (clock.monotonic() - began_s),
        walltime_s=order.group.walltime_s if order is not None and not order.local else start.walltime_s,
        may_be_outlasted=start.walltime_s is None,
        may_be_shortened=order is not None and order.time_min_s is not None,
        is_standby=order is not None and bool(order.after) and not start.node_index,
    )
    return RunnerLoop(store, head, config, node, submitter).run()
