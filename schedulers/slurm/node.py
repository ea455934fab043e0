"""Which allocation a runner is in, told from its environment without asking Slurm."""

import time
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from walkaway.common.errors import WalkawayError
from walkaway.machine.capacity import detect_grant
from walkaway.schedulers.base import NodeEnvironment, Order
from walkaway.schedulers.slurm.options import with_overrides
from walkaway.schedulers.slurm.resources import options_in_force
from walkaway.schedulers.slurm.steps import Steps
from walkaway.workflow.model.resources import visible_gpus

# Slurm ends a job within a minute or so of its limit. An end further back than this is another job's.
STALE_END_S = 300


def identify(order: Order, environ: Mapping[str, str]) -> NodeEnvironment:
    """The order says which variables Slurm has set. Any other may be left over from a parent job."""
    if order.count > 1:
        task = _required(environ, "SLURM_ARRAY_TASK_ID")
        token = str(int(order.token) + task)
        scheduler_id = f"{_required(environ, 'SLURM_ARRAY_JOB_ID')}_{task}"
    else:
        token, scheduler_id = order.token, str(_required(environ, "SLURM_JOB_ID"))
    node_index = _required(environ, "SLURM_NODEID") if order.group.nodes_per_allocation > 1 else 0
    restarts = _number(environ, "SLURM_RESTART_COUNT") or 0
    granted, largest = detect_grant(environ), order.group.largest_node
    # A whole node comes with no word of its memory, and Slurm grants less than the hardware has.
    if largest is not None and 0 < largest.memory_bytes < granted.memory_bytes:
        granted = replace(granted, memory_bytes=largest.memory_bytes)
    asked_gpus = visible_gpus(options_in_force(order.group, environ).get("gres")) or 0
    steps = partial(Steps, inherits_gpus=asked_gpus >= granted.gpus)
    from walkaway.schedulers.slurm.preemption import SlurmPreemptionWatch  # Only now: it loads subprocess.

    preemption = SlurmPreemptionWatch(scheduler_id, environ, is_step=order.group.nodes_per_allocation > 1)
    return NodeEnvironment(
        token, scheduler_id, granted, restarts, node_index, _left_s(order, environ), steps, preemption
    )


def _left_s(order: Order, environ: Mapping[str, str]) -> float | None:
    end = _number(environ, "SLURM_JOB_END_TIME")  # From Slurm 23.02.
    if end is not None and (left_s := end - time.time()) > -STALE_END_S:
        return max(left_s, 0.0)
    # With a range, only the least is certain. The submitter reads the real end from the queue.
    return order.time_min_s or order.time_s or with_overrides(order.group).walltime_s


def _number(environ: Mapping[str, str], name: str) -> int | None:
    text = environ.get(name, "")
    return int(text) if text.isdecimal() else None


def _required(environ: Mapping[str, str], name: str) -> int:
    number = _number(environ, name)
    if number is None:
        raise WalkawayError(f"{name} is not set: only Slurm can start this runner. Use `walkaway worker`.")
    return number
