"""Python calls on the real Slurm, where each node has its own client of the network filesystem."""

import sys

import pytest

import walkaway

pytestmark = pytest.mark.testbed

OPTIONS = "account='test', walltime=10, lease='15s', queue_poll='3s', poll='0.5s'"
SUBMIT = """
import os, socket, sys, time, walkaway

def part(number, gate):
    while number >= 40 and not os.path.exists(gate):
        time.sleep(0.2)
    return {"square": number**2, "padding": bytes(number * 2000), "pid": os.getpid(), "time": time.time()}

flow = walkaway.Workflow()
parts = [flow.call(part, args=(number, sys.argv[1]), name=f"part-{number}") for number in range(48)]
flow.call(lambda parts: sum(each["square"] for each in parts), args=(parts,), name="total")
flow.submit(max_nodes=2, jobs_per_node=4, idle="3s", %s)
"""
EXECUTOR = """
import os, time, walkaway

with walkaway.Executor(max_nodes=1, idle="5m", %s) as pool:
    where = lambda _: os.environ["SLURM_JOB_ID"]
    first = set(pool.map(where, range(20)))
    time.sleep(12)  # Longer than a runner stays when no job is left for it.
    print(len(first | set(pool.map(where, range(20)))))
"""
IN_OWN_ALLOCATION = """
import walkaway

with walkaway.Executor(idle="1s", poll="0.5s") as pool:
    assert pool.submit(abs, -1).result() == 1
    assert walkaway.open().wait() == "succeeded"
    assert pool.submit(abs, -2).result() == 2
"""


def run_script(flow, text, *arguments):
    return flow.cluster.run(sys.executable, "-c", text % OPTIONS, *arguments, cwd=flow.folder).stdout


def test_values_survive_the_death_of_every_node(make_flow):
    flow = make_flow(fs="nfs", nodes=2)
    run_script(flow, SUBMIT, flow.side / "gate")
    run = walkaway.open(flow.output)

    def is_halfway():
        jobs = run.status()["jobs"]
        return jobs["succeeded"] == 40 and len(flow.queue("RUNNING")) == 2 and jobs["running"] > 4

    flow.until(is_halfway, "forty values, and calls on both nodes")
    for node in flow.cluster.nodes:
        flow.cluster.kill_node(node)
    survivors = list(run.to_pandas()["value"][:40])
    assert [each["square"] for each in survivors] == [number**2 for number in range(40)]

    flow.open()
    for node in flow.cluster.nodes:
        flow.cluster.start_node(node)
    flow.finish()
    *parts, total = run.values()
    assert parts[:40] == survivors and total == sum(number**2 for number in range(48))
    assert flow.query("select count(*) from attempts where outcome = 'lost'")[0][0] > 4


def test_an_executor_keeps_its_allocation_until_it_is_shut_down(make_flow):
    flow = make_flow(fs="nfs", nodes=2)
    assert run_script(flow, EXECUTOR) == "1\n"
    flow.finish()
    assert len(flow.started_allocations()) == 1


def test_an_executor_works_in_the_users_allocation_also_after_idling(make_flow):
    flow = make_flow(nodes=2)
    (flow.folder / "program.py").write_text(IN_OWN_ALLOCATION)
    flow.cluster.run(
        "sbatch", "--wait", "-N2", "-t5", "--wrap", f"{sys.executable} program.py", cwd=flow.folder
    )
    flow.finish()
    assert list(walkaway.open(flow.output).values()) == [1, 2]
    assert len(flow.started_allocations()) == 1
