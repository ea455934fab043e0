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
from walkaway.machine.processes import this_process
from walkaway.runner.core.ports import Node, SubmitterChild
from walkaway.runner.execute.node import SystemNode
from walkaway.schedulers.base import MakeJobSteps, Order, PreemptionWatch
from walkaway.schedulers.registry import backend_of
from walkaway.wiring.boot import RunnerStart, boot_runner
from walkaway.wiring.log_file import log_to_file
from walkaway.wiring.logs import log
from walkaway.wiring.submitter_child import SystemSubmitterChild


def run_here(
    output: str,
    start: RunnerStart,
    on_named: Callable[[str], None] | None = None,
    make_job_steps: MakeJobSteps | None = None,
    preemption: PreemptionWatch | None = None,
) -> ev.Sealed | None:
    clock = SystemClock()
    store = open_store(output, clock)
    layout = store.layout

    def make_node(created: ev.Created, runner: str) -> tuple[Node, SubmitterChild]:
        if on_named is not None:
            on_named(runner)
        node = SystemNode(
            layout,
            created.settings,
            runner,
            clock,
            workflow=created.workflow,
            make_job_steps=make_job_steps,
            preemption=preemption,
        )
        log_to_file(f"runner {runner}", layout.runner_log(runner))
        log.info("joining on %s with %d CPUs", start.process.host, start.node.cpus)
        if preemption is not None:
            preemption.start()
        return node, SystemSubmitterChild(layout, clock, runner, start.scheduler_id)

    return boot_runner(
        store,
        start,
        lambda order: backend_of(order).scheduler(layout, order.workflow, order.cluster),
        make_node,
    )


def main() -> int:
    order = msgspec.json.decode(sys.argv[1], type=Order)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell starts background commands with it ignored.
    try:
        on_named = None
        if order.group.nodes_per_allocation > 1 and not order.local:
            from walkaway.runner.execute.supervisor import fork_supervisor

            on_named = fork_supervisor(order.output)
        node = backend_of(order).node(order, os.environ)
        start = RunnerStart(
            this_process(),
            node.resources,
            order,
            node.token,
            node.scheduler_id,
            node.restarts,
            node.node_index,
            node.left_s,
        )
        run_here(order.output, start, on_named, node.make_job_steps, node.preemption)
    except (WalkawayError, OSError) as error:
        print(f"walkaway: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
