"""What every back end owes the planner and the runner, on this machine and on the real Slurm.

An order starts a stand-in for the runner, which writes down what the node half told it and then waits.
"""

import json
import os
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from chaos.testbed.harness import wait_for
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import End, Order
from walkaway.schedulers.registry import backend_named
from walkaway.workflow.model.settings import Group, Settings

STAND_IN = """#!{python} -P
import json, os, signal, sys
import msgspec
from walkaway.schedulers.base import Order
from walkaway.schedulers.registry import backend_of

order = msgspec.json.decode(sys.argv[-1], type=Order)
node = backend_of(order).node(order, os.environ)
print(json.dumps([node.token, node.scheduler_id, node.resources.cpus, node.left_s]), flush=True)
signal.pause()
"""


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=4, accounting=False)


class Site:
    def __init__(self, name, folder):
        self.backend = backend_named(name)
        self.can = self.backend.capabilities
        self.layout = Layout(str(folder))
        self.backend.save_environment(self.layout, os.environ)
        self.workflow = os.urandom(4).hex()
        self.scheduler = self.backend.scheduler(self.layout, self.workflow)
        self.settings = Settings("test", str(folder), name, {"default": Group(walltime_s=300.0)})

    def order(self, number, **fields):
        group = self.settings.groups["default"]
        return Order(self.workflow, self.layout.root, number, str(number), "default", group, **fields)

    def live(self):
        return {row.scheduler_id: row for row in self.scheduler.queue() if row.phase != "ended"}

    def report_of(self, number, scheduler_id):
        wait_for(lambda: self.scheduler.output_tail(number, scheduler_id).strip().endswith("]"), "a start")
        return json.loads(self.scheduler.output_tail(number, scheduler_id))

    def end(self, *ids):
        assert self.scheduler.cancel(list(ids))
        wait_for(lambda: self.live().keys().isdisjoint(ids), "the end")


@pytest.fixture(
    params=[
        "local",
        pytest.param("slurm", marks=pytest.mark.testbed),
    ]
)
def site(request, tmp_path, monkeypatch):
    folder = tmp_path
    if request.param == "slurm":
        cluster = request.getfixturevalue("cluster")
        folder = cluster.root / request.node.originalname
        folder.mkdir()
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
    real_command = Order.runner_command
    stand_in = folder / "stand-in"
    stand_in.write_text(STAND_IN.format(python=sys.executable))
    stand_in.chmod(0o755)
    monkeypatch.setattr(Order, "runner_command", lambda order: [str(stand_in), *real_command(order)[1:]])
    site = Site(request.param, folder)
    yield site
    site.end(*site.live())


def test_an_allocation_is_listed_under_its_token_until_it_is_canceled(site):
    assert site.scheduler.capabilities == site.can and site.scheduler.queue() == []
    [scheduler_id] = site.scheduler.submit(site.order(1))
    token, own_id, cpus, left_s = site.report_of(1, scheduler_id)
    assert (token, own_id) == ("1", scheduler_id) and cpus >= 1
    assert 0 < left_s <= 300 if site.can.has_walltime else left_s is None
    assert Path(site.backend.output_path(site.layout, 1, scheduler_id)).exists()
    assert [(row.token, row.phase) for row in site.live().values()] == [("1", "running")]
    assert site.backend.scheduler(site.layout, "another").queue() == []
    site.end(scheduler_id)
    assert {row.end for row in site.scheduler.queue()} <= {End.CANCELED}
    assert site.scheduler.cancel([scheduler_id])


def test_a_standby_waits_and_can_be_moved_if_the_back_end_says_so(site):
    [first], [second] = (site.scheduler.submit(site.order(number)) for number in (1, 2))
    site.report_of(1, first), site.report_of(2, second)
    if not site.can.has_standby:
        assert not site.scheduler.set_dependency(second, [first])
        return
    [standby] = site.scheduler.submit(site.order(3, after=(first,)))
    assert site.scheduler.set_dependency(standby, [second])
    site.end(first)
    assert site.live()[standby].phase == "pending"
    site.end(second)
    assert site.report_of(3, standby)[0] == "3"


def test_an_array_gives_each_task_its_own_token_if_the_back_end_has_arrays(site):
    count = 3 if site.can.has_arrays else 1
    ids = site.scheduler.submit(site.order(5, count=count))
    tokens = [str(5 + index) for index in range(count)]
    assert [site.report_of(int(token), each)[0] for token, each in zip(tokens, ids, strict=True)] == tokens
    assert [site.live()[each].token for each in ids] == tokens


def test_preflight_describes_the_node_and_starts_nothing(site):
    order = site.order(1)
    group, _ = site.backend.preflight(order, site.settings, (), site.layout.root, check=True, submitted=False)
    assert group.largest_node.cpus >= 1 and replace(group, largest_node=None) == order.group
    assert bool(site.backend.render([order])) == site.can.has_queue
    assert site.scheduler.queue() == [] and site.backend.explain("NoSuchReason") is None
