"""Which allocation a runner is in, told from its environment without asking Slurm."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from walkaway.common.errors import WalkawayError
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm.options import with_overrides

# Slurm ends a job within a minute or so of its limit. An end further back than this is another job's.
STALE_END_S = 300


class Identity(NamedTuple):
    token: str
    scheduler_id: str  # "34", or "34_2" for an array task.
    restarts: int
    node_index: int
    left_s: float | None


def identify(order: Order, environ: Mapping[str, str]) -> Identity:
    """The order says which variables Slurm has set. Any other may be left over from a parent job."""
    if order.count > 1:
        task = _required(environ, "SLURM_ARRAY_TASK_ID")
        token = str(int(order.token) + task)
        scheduler_id = f"{_required(environ, 'SLURM_ARRAY_JOB_ID')}_{task}"
    else:
        token, scheduler_id = order.token, str(_required(environ, "SLURM_JOB_ID"))
    node_index = _required(environ, "SLURM_NODEID") if order.group.nodes_per_allocation > 1 else 0
    restarts = _number(environ, "SLURM_RESTART_COUNT") or 0
    return Identity(token, scheduler_id, restarts, node_index, _left_s(order, environ))


def _left_s(order: Order, environ: Mapping[str, str]) -> float | None:
    end = _number(environ, "SLURM_JOB_END_TIME")  # From Slurm 23.02.
    if end is not None and (left_s := end - time.time()) > -STALE_END_S:
        return max(left_s, 0.0)
    return with_overrides(order.group).walltime_s


def _number(environ: Mapping[str, str], name: str) -> int | None:
    text = environ.get(name, "")
    return int(text) if text.isdecimal() else None


def _required(environ: Mapping[str, str], name: str) -> int:
    number = _number(environ, name)
    if number is None:
        raise WalkawayError(f"{name} is not set: only Slurm can start this runner. Use `walkaway worker`.")
    return number
