"""Runs a workflow on the nodes of the allocation that the user is in, and orders none."""

import os
import time
from collections.abc import Callable, Collection

from msgspec import structs

from walkaway.common.errors import WalkawayError
from walkaway.common.job_variables import is_job_or_hook
from walkaway.eventstore.fold.state import RunnerState, State
from walkaway.eventstore.format.layout import Layout
from walkaway.eventstore.log.job_output import file_tail, open_log
from walkaway.eventstore.log.store import Store
from walkaway.reports.following import follow
from walkaway.reports.summary import output_flag
from walkaway.runner.execute.supervisor import seal_dead_runner
from walkaway.schedulers.base import End
from walkaway.schedulers.slurm import own_allocation as slurm
from walkaway.schedulers.slurm.own_allocation import OwnAllocation as OwnAllocation
from walkaway.schedulers.slurm.own_allocation import WorkerArgs
from walkaway.schedulers.slurm.script import name_prefix, output_path
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.settings import Group

LATE_NODES_S = 120.0  # How long the others may take once the first node has joined.
STOP_POLL_S = 0.5


def find_own_allocation() -> OwnAllocation | None:
    return slurm.find_own_allocation(os.environ)


def groups_within(
    allocation: OwnAllocation, groups: dict[str, Group], needs: Collection[Needs]
) -> dict[str, Group]:
    """They describe this allocation, so that a later `resume` can order as many nodes like its own."""
    nodes, changed = len(allocation.nodes), {}
    for name, group in groups.items():
        widest = max((each.nodes for each in needs if each.group == name), default=1)
        changed[name] = structs.replace(
            allocation.describing(group),
            nodes_per_allocation=min(max(widest, group.nodes_per_allocation), nodes),
            max_nodes=group.max_nodes or nodes,
        )
    return changed


def staying_runners(state: State) -> list[RunnerState]:
    return [each for each in state.open_runners() if not (each.dismissed or each.leaving)]


def without_runners(allocation: OwnAllocation, state: State) -> OwnAllocation:
    """The allocation with only those of its nodes that have no runner."""
    here = (each for each in staying_runners(state) if each.joined.scheduler_id == allocation.scheduler_id)
    busy = {each.host.partition(".")[0] for each in here}
    if not busy <= allocation.nodes.keys():  # Slurm has other names for them, so any node may be one.
        return structs.replace(allocation, nodes={})
    return structs.replace(
        allocation, nodes={host: node for host, node in allocation.nodes.items() if host not in busy}
    )


def seal_requeued_runners(allocation: OwnAllocation, store: Store, state: State) -> None:
    """The queue cannot tell of their end, because a job that Slurm has started again keeps its id."""
    for runner in state.open_runners():
        joined = runner.joined
        if joined.scheduler_id == allocation.scheduler_id and joined.restarts < allocation.restarts:
            seal_dead_runner(store, runner.id, End.REQUEUED)


def runs_here(state: State) -> bool:
    """Whether the workflow works in the allocation that this process is in, and so would end with it."""
    if state.settings.limits.orders_nodes:
        return False
    array_task = f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    here = (os.environ.get("SLURM_JOB_ID", ""), array_task)
    return not is_job_or_hook(os.environ) and any(
        each.joined.scheduler_id in here for each in state.open_runners()
    )


def start_runners(
    allocation: OwnAllocation, layout: Layout, state: State, say: Callable[[str], None]
) -> State:
    """Returns once a runner has joined on each node, or the workflow needs none any more."""
    request = allocation.request
    args = WorkerArgs(
        layout.root,
        allocation.scheduler_id,
        allocation.restarts,
        allocation.ends_at,
        request.walltime_s,
        request.node_memory_bytes or 0,
    )
    path = output_path(layout, 0, allocation.raw_id)
    with open(open_log(path), "ab") as log:
        name = _step_name(state)
        steps = slurm.start_on_each_node(allocation, args.command(), name, os.environ, layout.root, log)
    earlier, joined = set(state.runners), set[str]()
    first_s = ended_s = None
    for view in follow(layout.root, with_tails=False):
        state, now_s = view.state, time.monotonic()
        ours = (
            each for each in state.runners.values() if each.joined.scheduler_id == allocation.scheduler_id
        )
        joined.update(each.id for each in ours if each.id not in earlier)
        if len(joined) >= len(allocation.nodes) or state.paused or state.closing or state.finished:
            return state
        if ended_s is not None or now_s - (first_s or now_s) > LATE_NODES_S:
            break
        if joined and first_s is None:
            first_s = now_s
        if all(step.poll() is not None for step in steps):
            ended_s = now_s  # One more look shows all that they did.
    problem = f"Runners joined on {len(joined)} of the {len(allocation.nodes)} nodes. {path} ends with:\n"
    problem += file_tail(path).strip()
    if not joined:
        resume = f"walkaway resume{output_flag(layout.root)}"
        raise WalkawayError(f"{problem}\nThe workflow is recorded. Fix that, then run `{resume}`.")
    say(f"Warning: {problem}")
    return state


def stop_runners(state: State) -> None:
    """They stop their jobs, which run again after `resume`. Returns once they have gone."""
    stop_runners_in(os.environ.get("SLURM_JOB_ID", ""), state)


def stop_runners_in(raw_id: str, state: State) -> None:
    name = _step_name(state)
    if steps := slurm.running_steps(raw_id, name, os.environ):
        slurm.terminate_steps(steps, os.environ)
        while slurm.running_steps(raw_id, name, os.environ):
            time.sleep(STOP_POLL_S)


def _step_name(state: State) -> str:
    return name_prefix(state.workflow) + "runners"
