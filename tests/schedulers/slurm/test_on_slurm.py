"""The Slurm back end on the real testbed, with a small script in place of the runner."""

import json
import os
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

from walkaway.common.errors import InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm import preflight, request_check
from walkaway.schedulers.slurm.saved_environment import save_environment
from walkaway.schedulers.slurm.scheduler import SlurmScheduler
from walkaway.schedulers.slurm.script import output_path
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group

pytestmark = pytest.mark.testbed

MEBIBYTE = 1024**2
CONF = [
    "MaxArraySize=10",
    "PartitionName=secret Nodes=ALL Hidden=YES MaxTime=30",
    "PartitionName=closed Nodes=ALL State=DRAIN",
]
# It reports who it is. Then it queues a successor, fails on the first node, or waits to be released.
RUNNER = """
import json, os, sys, time, msgspec
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm.node import identify
from walkaway.schedulers.slurm.scheduler import SlurmScheduler

order = msgspec.json.decode(sys.argv[-1], type=Order)
me = identify(order, os.environ)
print("runner", me.token, flush=True)
with open(f"{me.token}.{me.node_index}.tmp", "w") as file:
    facts = msgspec.to_builtins(msgspec.structs.replace(me, make_job_steps=None, preemption=None))
    json.dump({**facts, "environ": dict(os.environ)}, file)
os.rename(file.name, file.name.removesuffix("tmp") + "json")
if order.generation:
    os.environ["GROWING"] += "+"
    if order.generation < 5:
        generation = order.generation + 1
        successor = msgspec.structs.replace(order, token=str(generation), generation=generation)
        SlurmScheduler(Layout(order.output), order.workflow).submit(successor)
elif order.group.nodes_per_allocation > 1 and me.node_index == 0:
    sys.exit(3)
else:
    while "release" not in os.listdir():
        time.sleep(0.2)
    print("released", me.node_index)
"""


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(conf=CONF)


class Workflow:
    def __init__(self, cluster, name="output", **environ):
        self.cluster = cluster
        self.root = cluster.folder() / name
        self.root.mkdir()
        self.layout = Layout(str(self.root))
        self.id = os.urandom(4).hex()
        self.scheduler = SlurmScheduler(self.layout, self.id)
        save_environment(self.layout, cluster.env | environ)

    def order(self, number=1, group=None, **fields):
        return Order(self.id, self.layout.root, number, str(number), "default", group or Group(), **fields)

    def submit(self, *arguments, **fields):
        return self.scheduler.submit(self.order(*arguments, **fields))

    def report(self, token, node=0):
        path = self.root / f"{token}.{node}.json"
        self.cluster.wait_for(path.exists, f"runner {token} to report")
        return json.loads(path.read_text())

    def row(self, slurm_id, condition):
        def find():
            rows = self.scheduler.queue() or ()
            return next((row for row in rows if row.scheduler_id == slurm_id and condition(row)), None)

        return self.cluster.wait_for(find, f"a change of job {slurm_id}")


@pytest.fixture
def flow(cluster, monkeypatch):
    python = cluster.root / "python"
    python.write_text(f"#!{sys.executable}\nimport sys\nsys.executable = sys.argv[0]\n{RUNNER}")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(preflight, "REMEMBER_S", 0)
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    yield Workflow(cluster)
    cluster.clear_queue()


def held(**fields):
    return Group(sbatch=("--hold",), **fields)


def test_an_array_has_the_same_ids_and_tokens_everywhere(flow):
    slurm_ids = flow.submit(999, count=6)
    tokens = dict(zip(slurm_ids, map(str, range(999, 1005)), strict=True))
    assert {row.scheduler_id: row.token for row in flow.scheduler.queue()} == tokens
    for slurm_id in slurm_ids[:4]:
        report = flow.report(tokens[slurm_id])
        assert report["scheduler_id"] == slurm_id
        assert report["environ"]["SLURM_CPUS_ON_NODE"] == "4"
        assert flow.scheduler.output_tail(int(tokens[slurm_id]), slurm_id) == f"runner {tokens[slurm_id]}"
    assert "mem=4000M" in flow.cluster.run("scontrol", "show", "job", slurm_ids[0]).stdout

    # Slurm leaves an ended row with the name of task 0, which is still running.
    assert flow.scheduler.cancel([*slurm_ids[4:], "999999"])
    assert [row.phase for row in flow.scheduler.queue() if row.token == "999"] == ["running"]
    assert [row for row in flow.scheduler.queue() if row.phase == "pending"] == []


def test_a_standby_follows_its_new_parent(flow):
    (first,), (second,) = flow.submit(1, held()), flow.submit(2, Group(walltime_s=300))
    (standby,) = flow.submit(3, after=(first,))
    assert flow.report(2)["left_s"] == pytest.approx(300, abs=90)
    assert flow.scheduler.set_dependency(standby, [second])
    assert not flow.scheduler.set_dependency(second, [first])
    assert [job.dependency for job in flow.cluster.queue() if job.id == standby] == [
        f"afterany:{second}(unfulfilled)"
    ]
    assert flow.cluster.kill_allocations() == [second]
    assert flow.report(3)["scheduler_id"] == standby
    assert flow.row(second, lambda row: row.phase == "ended").state == "FAILED"
    assert not flow.row(first, lambda row: row.reason == "JobHeldUser").never_starts


def test_one_runners_failure_ends_no_other(flow):
    (slurm_id,) = flow.submit(1, Group(nodes_per_allocation=2, cpus_per_node=3))
    environs = [flow.report(1, node)["environ"] for node in (0, 1)]
    assert len({environ["SLURMD_NODENAME"] for environ in environs}) == 2
    assert [environ["SLURM_CPUS_ON_NODE"] for environ in environs] == ["3", "3"]
    flow.cluster.wait_for(lambda: "exit code 3" in flow.scheduler.output_tail(1, slurm_id), "the failure")
    (flow.root / "release").touch()
    flow.row(slurm_id, lambda row: row.phase == "ended")
    assert "released 1" in flow.scheduler.output_tail(1, slurm_id)


@pytest.mark.parametrize("name", ["50%j off %% $HOME 'é' %20x", "back\\slash %j"])
def test_the_folders_name_stays_text(flow, name):
    odd = Workflow(flow.cluster, name)
    (slurm_id,) = odd.submit()
    odd.report(1)
    assert Path(output_path(odd.layout, 1, slurm_id)).read_text() == "runner 1\n"


def test_the_fifth_generation_has_the_firsts_environment(flow):
    secret = f"secret-{os.urandom(8).hex()}"
    stale = {"SLURM_NTASKS": "9", "SLURM_ARRAY_TASK_ID": "7", "SLURM_RESTART_COUNT": "2"}
    chain = Workflow(flow.cluster, TOKEN=secret, GROWING="+", **stale)
    (slurm_id,) = chain.submit(generation=1)
    script = flow.cluster.run("scontrol", "write", "batch_script", slurm_id, "-", check=False).stdout
    first, fifth = (chain.report(token)["environ"] for token in (1, 5))
    assert first.keys() == fifth.keys()
    assert {name for name in first if first[name] != fifth[name] and not name.startswith("SLURM")} <= {
        "HOSTNAME"
    }
    assert (fifth["TOKEN"], fifth["GROWING"], fifth["SLURM_SUBMIT_DIR"]) == (
        secret,
        "+",
        first["SLURM_SUBMIT_DIR"],
    )
    assert not {"SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT"} & fifth.keys()
    logs = [path.read_text() for path in Path(chain.layout.slurm).rglob("*.out")]
    assert len(logs) == 5
    assert secret not in "".join([script, *logs, *(job.name for job in flow.cluster.queue(ended=True))])


def test_banners_and_the_users_preferences_change_nothing(flow, stand_in):
    for name in ("sbatch", "squeue", "scancel", "scontrol"):
        real = shutil.which(name)
        stand_in(name, f'echo "Down on 24 May"; echo 2026; echo busy >&2; {real} "$@" && echo "Left: 1200 h"')
    preferences = {
        "SQUEUE_STATES": "R",
        "SQUEUE_PARTITION": "debug",
        "SQUEUE_NAMES": "x",
        "SQUEUE_FORMAT2": "name",
        "SLURM_TIME_FORMAT": "relative",
        "SLURM_CLUSTERS": "nowhere",
        "SCANCEL_PARTITION": "debug",
        "SBATCH_JOB_NAME": "x",
        "SBATCH_PARTITION": "debug",
        "SBATCH_ARRAY_INX": "1-2",
        "SBATCH_WAIT": "1",
        "SBATCH_MEM_PER_CPU": "10",
        "SBATCH_REQUEUE": "1",
    }
    odd = Workflow(flow.cluster, PATH=os.environ["PATH"], **preferences)
    (slurm_id,) = odd.submit(1, held(partition="secret", walltime_s=120))
    assert [(row.scheduler_id, row.phase, row.left_s) for row in odd.scheduler.queue()] == [
        (slurm_id, "pending", 120)
    ]
    assert {"Partition=secret", "Requeue=0"} <= set(
        flow.cluster.run("scontrol", "show", "job", slurm_id).stdout.split()
    )
    assert odd.scheduler.set_dependency(slurm_id, [])
    assert odd.scheduler.cancel([slurm_id])
    assert flow.cluster.queue() == []


def test_an_ordinary_user_sees_a_hidden_partition(flow, stand_in):
    flow.cluster.add_user("daemon")
    for name in ("sbatch", "squeue"):
        real = shutil.which(name)
        # squeue is asked for the jobs of the user who runs walkaway, which here is root.
        as_daemon = f"exec setpriv --reuid=daemon --regid=daemon --clear-groups {real}"
        stand_in(name, f'{as_daemon} "$@"' + (" --user=daemon" if name == "squeue" else ""))
    theirs = Workflow(flow.cluster, PATH=os.environ["PATH"], PWD="/")
    slurm_ids = theirs.submit(1, held(partition="secret", account="test"))
    assert flow.cluster.run("squeue", "-h", "--me", user="daemon").stdout == ""
    assert [row.scheduler_id for row in theirs.scheduler.queue()] == slurm_ids


def test_real_refusals_have_their_kinds(flow):
    refusal = flow.submit(1, Group(account="nosuch"))
    assert refusal.kind == "permanent"
    assert "Invalid account" in refusal.message
    assert flow.submit(1, Group(node_memory_bytes=2**40)).kind == "permanent"
    assert flow.submit(1, held(), count=11).kind == "arrays"
    flow.cluster.max_submit(2)
    try:
        assert flow.submit(1, held(), count=3).kind == "limit"
        assert len(flow.submit(1, held(), count=2)) == 2
        assert flow.submit(3, held()).kind == "limit"
        assert "AssocMaxSubmitJobLimit" in request_check.check_request(flow.order(), flow.layout)[0]
    finally:
        flow.cluster.max_submit(None)
    assert flow.submit(1, Group(partition="closed")).kind == "passing"


def test_allocations_that_pend_for_ever_are_recognised(flow):
    (too_long,) = flow.submit(1, Group(partition="debug", walltime_s=3600))
    (orphan,) = flow.submit(2, after=(too_long,))
    flow.cluster.run("scontrol", "update", f"JobId={orphan}", f"Dependency=afterok:{too_long}")
    assert flow.row(too_long, lambda row: row.reason == "PartitionTimeLimit").never_starts
    assert not flow.row(orphan, lambda row: row.reason == "Dependency").never_starts
    flow.scheduler.cancel([too_long])
    assert flow.row(orphan, lambda row: row.never_starts).reason == "DependencyNeverSatisfied"


def test_a_stalled_controller_proves_nothing_and_the_job_is_found_later(flow):
    impatient = SlurmScheduler(flow.layout, flow.id, timeout_s=1)
    flow.cluster.pause_controller()
    try:
        refusal = flow.submit(8, held())
        assert impatient.queue() is None
        assert not impatient.cancel(["999999"])
    finally:
        flow.cluster.resume_controller()
    assert refusal.kind == "unknown"
    assert "Socket timed out" in refusal.message
    assert [row.token for row in flow.cluster.wait_for(flow.scheduler.queue, "the late job")] == ["8"]


def test_the_site_tells_its_nodes_and_walltimes(flow):
    assert preflight.largest_node(Group()) == Resources(4, 4000 * MEBIBYTE, 2)
    shaped = Group(partition="secret", cpus_per_node=2, node_memory_bytes=MEBIBYTE * 100, gres="gpu:1")
    assert preflight.largest_node(shaped) == Resources(2, 100 * MEBIBYTE, 1)
    assert preflight.largest_node(Group(cpus_per_node=2)) == Resources(2, 4000 * MEBIBYTE, 0)
    assert preflight.largest_node(Group(partition="nosuch")) is None
    groups = [Group(), Group(partition="debug"), Group(sbatch=("-p secret",)), Group(partition="closed")]
    assert [preflight.partition_walltime_s(group) for group in groups] == [3600, 600, 1800, None]


@pytest.mark.parametrize(
    ("group", "words"),
    [
        (Group(account="nosuch"), "Invalid account or account/partition combination"),
        (Group(partition="nosuch"), "Invalid partition name"),
        (Group(cpus_per_node=99), "node configuration is not available"),
        (Group(sbatch=("--bogus",)), "unrecognized option '--bogus'"),
        (Group(sbatch=("-J mine",)), "by their names"),
        (Group(partition="debug", walltime_s=601), "PartitionTimeLimit"),
        (Group(sbatch=("--time=3-0",)), "PartitionTimeLimit"),
        (Group(nodes_per_allocation=5), "at most 4 nodes"),
    ],
)
def test_a_hopeless_request_is_refused(flow, group, words):
    with pytest.raises(InputError, match=f"(?s)group 'default'.*{words}"):
        request_check.check_request(flow.order(1, group), flow.layout)


def test_a_good_request_passes_and_creates_nothing(flow):
    layout = Layout(str(flow.root / "not yet"))
    order = msgspec.structs.replace(
        flow.order(1, Group(partition="debug,standard", walltime_s=601)), output=layout.root
    )
    assert request_check.check_request(order, layout) == []
    assert os.listdir(flow.root) == ["environment"]
    assert flow.cluster.queue() == []
    assert "--cpus-per-node" in request_check.check_request(flow.order(1, Group(gres="gpu:1")), layout)[0]


def test_a_qos_may_lift_the_partitions_limit(flow):
    flow.cluster.run("sacctmgr", "-i", "add", "qos", "long", "flags=PartitionTimeLimit")
    flow.cluster.run("sacctmgr", "-i", "modify", "account", "test", "set", "qos+=long")
    probe = ("sbatch", "--test-only", "--qos=long", "--wrap=true")
    flow.cluster.wait_for(lambda: not flow.cluster.run(*probe, check=False).returncode, "the new QOS")
    assert (
        request_check.check_request(
            flow.order(1, Group(partition="debug", qos="long", walltime_s=3600)), flow.layout
        )
        == []
    )


def test_drained_nodes_only_warn(flow):
    flow.cluster.run("scontrol", "update", "nodename=n[1-4]", "state=drain", "reason=maintenance")
    try:
        assert "just now" in request_check.check_request(flow.order(), flow.layout)[0]
        with pytest.raises(InputError):
            request_check.check_request(flow.order(1, Group(cpus_per_node=99)), flow.layout)
    finally:
        flow.cluster.run("scontrol", "update", "nodename=n[1-4]", "state=resume")


def test_a_stopped_controller_only_warns(flow, monkeypatch):
    monkeypatch.setattr(preflight, "REMEMBER_S", 600)
    monkeypatch.setattr(preflight, "_answers", {})
    flow.cluster.stop_controller()
    try:
        (warning,) = request_check.check_request(flow.order(), flow.layout)
        assert preflight.largest_node(Group()) is None
        assert preflight.partition_walltime_s(Group()) is None
    finally:
        flow.cluster.start_controller()
    assert "Unable to contact slurm controller" in warning
