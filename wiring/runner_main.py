"""The process that an allocation runs. Its one argument is the Order, as JSON."""

import os
import signal
import sys
from collections.abc import Callable

import msgspec

from walkaway.common.errors import WalkawayError
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.log.clock import SystemClock
from walkaway.eventstore.log.store import open_store
from walkaway.machine.capacity import detect_grant
from walkaway.machine.processes import this_process
from walkaway.runner.core.ports import Node, SubmitterChild
from walkaway.runner.execute.node import SystemNode
from walkaway.schedulers.base import Order, local_id
from walkaway.schedulers.registry import scheduler_for
from walkaway.wiring.boot import RunnerStart, boot_runner
from walkaway.wiring.log_file import log_to_file
from walkaway.wiring.logs import log
from walkaway.wiring.submitter_child import SystemSubmitterChild


def run_here(
    output: str, start: RunnerStart, on_named: Callable[[str], None] | None = None
) -> ev.Sealed | None:
    clock = SystemClock()
    store = open_store(output, clock)
    layout = store.layout

    def make_node(created: ev.Created, runner: str) -> tuple[Node, SubmitterChild]:
        if on_named is not None:
            on_named(runner)
        scheduler_id = None if start.order is None or start.order.local else start.scheduler_id
        node = SystemNode(
            layout, created.settings, runner, clock, workflow=created.workflow, scheduler_id=scheduler_id
        )
        log_to_file(f"runner {runner}", layout.runner_log(runner))
        log.info("joining on %s with %d CPUs", start.process.host, start.node.cpus)
        return node, SystemSubmitterChild(layout, clock, runner, start.scheduler_id)

    workflow = start.order.workflow if start.order else ""
    return boot_runner(store, start, lambda: scheduler_for(layout, workflow, "slurm"), make_node)


def main() -> int:
    order = msgspec.json.decode(sys.argv[1], type=Order)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell starts background commands with it ignored.
    try:
        on_named = None
        if order.group.nodes_per_allocation > 1 and not order.local:
            from walkaway.runner.execute.supervisor import fork_supervisor

            on_named = fork_supervisor(order.output)
        process, node = this_process(), detect_grant(os.environ)
        if order.local:
            start = RunnerStart(process, node, order, order.token, local_id(order.token))
        else:
            from walkaway.schedulers.slurm.node import identify

            # A whole node comes with no word of its memory, and Slurm grants less than the hardware has.
            if (largest := order.group.largest_node) and 0 < largest.memory_bytes < node.memory_bytes:
                node = msgspec.structs.replace(node, memory_bytes=largest.memory_bytes)
            start = RunnerStart(process, node, order, *identify(order, os.environ))
        run_here(order.output, start, on_named)
    except (WalkawayError, OSError) as error:
        print(f"walkaway: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
