import subprocess
import sys
import time

import pytest

from walkaway.common.errors import WalkawayError
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm.node import identify
from walkaway.workflow.model.settings import Group

IN_ARRAY = {"SLURM_JOB_ID": "37", "SLURM_ARRAY_JOB_ID": "34", "SLURM_ARRAY_TASK_ID": "2", "SLURM_NODEID": "1"}


def order(count=1, **group):
    return Order("ab", "/o", 10, "10", "default", Group(**group), count=count)


def identity(order, environ):
    node = identify(order, environ)
    return node.token, node.scheduler_id, node.restarts, node.node_index, node.left_s


def test_an_array_task_on_its_second_node_after_a_requeue():
    environ = IN_ARRAY | {"SLURM_RESTART_COUNT": "1"}
    assert identity(order(3, nodes_per_allocation=2), environ) == ("12", "34_2", 1, 1, None)


def test_a_plain_job_ignores_what_a_parent_left():
    assert identity(order(walltime_s=600), IN_ARRAY) == ("10", "37", 0, 0, 600)


@pytest.mark.parametrize(
    ("end", "left_s"), [("1000100", 100), ("999990", 0), ("5", 600), ("0", 600), ("", 600), ("soon", 600)]
)
def test_the_end_time_counts_where_it_is_believable(end, left_s, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_000_000.0)
    environ = {"SLURM_JOB_ID": "1", "SLURM_JOB_END_TIME": end}
    assert identify(order(walltime_s=600), environ).left_s == left_s


def test_the_users_own_time_option_is_the_walltime():
    assert identify(order(walltime_s=600, sbatch=("-t 1-2",)), {"SLURM_JOB_ID": "1"}).left_s == 26 * 3600


def test_outside_slurm_it_names_the_variable():
    with pytest.raises(WalkawayError, match="SLURM_JOB_ID"):
        identify(order(), {})


def test_its_imports_are_light():
    code = "import sys, walkaway.schedulers.slurm.node; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"subprocess", "tenacity", "duckdb", "psutil"} & set(modules)
