"""Sites that refuse, limit, wrap or forbid, and what an administrator sees of us."""

import contextlib
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.support import Flow, once_each
from walkaway.schedulers.slurm.commands import call
from walkaway.schedulers.slurm.refusals import RETRYING

pytestmark = pytest.mark.testbed


@pytest.fixture(scope="module")
def site(make_module_cluster):
    return make_module_cluster(cgroups=True, nodes=3)


@pytest.fixture
def flow(site):
    yield Flow(site)
    site.clear_queue()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-A", "nobodys"], "Invalid account"),
        (["-p", "nowhere"], "Invalid partition"),
        (["--qos", "gold"], "Invalid qos"),
        (["--node-memory", "9G"], "Requested node configuration is not available"),
        (["-p", "debug", "-t", "11"], "debug"),
        (["--cpus", "5"], "needs 5 CPUs"),
    ],
    ids=["account", "partition", "qos", "memory", "walltime", "job"],
)
def test_a_permanent_refusal_exits_2_and_leaves_nothing(flow, options, words):
    assert words.lower() in flow.submit([flow.job("sim")], *options, code=2).stderr.lower()
    assert not flow.output.exists()
    assert flow.queue() == []


def test_a_refusal_that_only_the_real_sbatch_makes_leaves_nothing(flow):
    refuse = "echo 'sbatch: error: Batch job submission failed: Access/permission denied' >&2; exit 1"
    flow.wrap_slurm("sbatch", f'case "$*" in *--test-only*) ;; *) {refuse} ;; esac')
    assert "Access/permission denied" in flow.submit([flow.job("sim")], code=2).stderr
    assert not flow.output.exists()


def test_a_passing_refusal_backs_off_and_is_outlasted(flow):
    flow.wrap_slurm("sbatch", flow.note("sbatch", "$(date +%s.%N)"))
    flow.submit([flow.jobs("sim", 8, flow.gate())], "--max-nodes", "1")
    flow.until_started(4)
    flow.cluster.run("scontrol", "update", "PartitionName=standard", "State=DRAIN")
    try:
        flow.walkaway("set", "--max-nodes", "2")
        before = len(flow.notes("sbatch"))
        flow.until(lambda: len(flow.notes("sbatch")) >= before + 3, "three more tries")
    finally:
        flow.cluster.run("scontrol", "update", "PartitionName=standard", "State=UP")
    first, _, third = map(float, flow.notes("sbatch")[before : before + 3])
    assert third - first >= 5.5
    flow.until_started(8)
    flow.open()
    flow.finish()
    assert flow.starts() == flow.successes() == once_each("sim", 8)


@pytest.fixture
def limit(site):
    yield site.max_submit
    site.max_submit(None)


def test_with_a_submit_limit_of_two_the_standby_keeps_its_place(flow, limit):
    limit(2)
    flow.submit([flow.jobs("sim", 16, flow.gate(), estimate="5m")])
    flow.until_started(4)
    flow.until(flow.standbys, "a standby")
    flow.cluster.kill_allocations()
    flow.until_started(8)
    flow.until(flow.standbys, "the next standby")
    flow.open()
    flow.finish()
    assert flow.successes() == once_each("sim", 16)


def test_with_a_submit_limit_of_one_it_finishes_or_says_what_to_do(flow, limit):
    limit(1)
    said = flow.submit([flow.jobs("sim", 16, flow.gate(), estimate="5m")]).stderr
    assert "resume" in said
    assert "safe to leave" not in said
    flow.until_started(4)
    flow.cluster.kill_allocations()
    flow.wait(code=3)
    assert flow.json("status")["state"] == "stalled"
    status = flow.walkaway("status").stdout
    assert "walkaway resume" in status
    assert "limit" in status.lower()
    flow.open()
    flow.walkaway("resume")
    flow.finish()
    assert flow.successes() == once_each("sim", 16)


def test_an_allocation_that_would_pend_for_ever_is_reported(make_flow):
    flow = make_flow(nodes=1)
    other = flow.occupy("n1")
    flow.submit([flow.job("sim")])
    flow.cluster.run("scontrol", "update", "PartitionName=standard", "MaxTime=5")
    flow.cluster.run("scancel", other)
    flow.let_reason_last("PartitionTimeLimit")
    flow.wait(code=3)
    assert "PartitionTimeLimit" in flow.walkaway("status").stdout
    assert "PartitionTimeLimit" in flow.walkaway("why").stdout
    flow.walkaway("set", "-t", "5")
    flow.finish()
    assert flow.starts() == flow.successes() == {"sim": 1}


def test_five_generations_at_a_hostile_site_share_one_environment_and_spill_no_secret(make_flow):
    flow = make_flow(nodes=1, conf=["PartitionName=secluded Nodes=ALL Hidden=YES"])
    flow.wrap_slurm("sbatch", "echo 'Welcome! 42 days until maintenance'; echo 'Quota: 99 %' >&2")
    flow.wrap_slurm("sacct", "sleep 1000")
    secret = "hunter2-c0ffee"
    flow.env |= {
        "API_TOKEN": secret,
        "ODD": "two\nlines, 'quoted' $(x)",
        "SQUEUE_STATES": "R",
        "SQUEUE_PARTITION": "debug",
        "SQUEUE_USERS": "nobody",
        "SQUEUE_NAMES": "other",
        "SQUEUE_FORMAT": "%u",
        "SACCT_FORMAT": "user",
        "SLURM_TIME_FORMAT": "relative",
        "SBATCH_PARTITION": "debug",
    }
    dump = f"env -0 > {flow.side}/env.{{i}}.$WALKAWAY_ATTEMPT; {flow.gate('{i}')}"
    steps = [
        flow.job(f"step-{n}", dump.replace("{i}", str(n)), after=[f"step-{n - 1}"] * (n > 1))
        for n in range(1, 6)
    ]
    preamble = "export PATH=$PATH:/opt/more"
    flow.submit(steps, "-p", "secluded", groups={"default": {"preamble": preamble}})
    for n in range(1, 5):
        flow.until(lambda n=n: (flow.side / f"env.{n}.1").exists() and flow.standbys(), f"step {n}")
        flow.until_known_to_run(1)
        flow.cluster.kill_allocations()
        flow.open(str(n))
    flow.open("5")
    flow.finish()
    assert flow.successes() == once_each("step", 5)
    assert len({job for (job,) in flow.query("select slurm_id from attempts")}) == 5

    def environment(name):
        return dict(entry.split("=", 1) for entry in (flow.side / name).read_text().split("\0")[:-1])

    first, fifth = environment("env.1.1"), environment("env.5.1")
    assert (first["API_TOKEN"], first["ODD"]) == (secret, flow.env["ODD"])
    assert first["SLURM_JOB_PARTITION"] == "secluded"
    changed = {name for name, _ in first.items() ^ fifth.items()}
    assert {name for name in changed if not name.startswith(("WALKAWAY_", "JADE_"))} <= {
        *("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NAME", "SLURM_JOB_DEPENDENCY", "SLURM_TASK_PID"),
        *("SLURM_SUBMIT_HOST", "SLURM_SUBMIT_DIR", "SLURM_WALKAWAY_JOB_ID"),
        *("SLURM_JOB_START_TIME", "SLURM_JOB_END_TIME", "SLURM_JOB_SLUID"),  # Newer than Slurm 22.05.
    }
    assert (flow.output / "report.html").exists()
    files = [path for path in flow.output.rglob("*") if path.is_file()]
    assert [path.name for path in files if secret.encode() in path.read_bytes()] == ["environment"]
    assert (flow.output / "environment").stat().st_mode & 0o077 == 0


def test_a_chain_finishes_with_no_sbatch_on_the_nodes(make_flow):
    flow = make_flow(nodes=2, fs="nfs")
    forbid = f"{flow.note('forbidden', '$*')}; echo 'sbatch is not allowed here' >&2; exit 1"
    flow.wrap_slurm("sbatch", f"case $(hostname) in n[0-9]) {forbid} ;; esac")
    jobs = [
        flow.jobs("first", 8, flow.gate("first")),
        flow.jobs("second", 8, flow.gate("second"), after=["first-*"]),
    ]
    flow.submit(jobs, "--chain", "4", "--max-nodes", "2")
    assert len(flow.queue()) == 8
    for stage in ("first", "second"):
        flow.until_started(8, stage)
        flow.cluster.kill_allocations()
        flow.open(stage)
    flow.finish()
    assert flow.successes() == once_each("first", 8) + once_each("second", 8)
    assert flow.notes("forbidden") == []
    assert len(flow.started_allocations()) <= 6


def test_default_timing_asks_squeue_about_once_a_minute(make_flow):
    flow = make_flow(nodes=3)
    flow.wrap_slurm("squeue", flow.note("squeue", "$(hostname) $*"))
    other = flow.occupy("n1", "n2", "n3")
    flow.submit([flow.jobs("sim", 12, flow.gate(), estimate="5m")], timing=())
    before = len(flow.notes("squeue"))
    for _ in range(4):
        flow.walkaway("status")
    assert len(flow.notes("squeue")) - before <= 1

    flow.cluster.run("scancel", other)
    flow.until_started(12)
    before, end_s = len(flow.notes("squeue")), time.monotonic() + 125
    answers = []

    def watch():
        while time.monotonic() < end_s:
            answers.append(flow.json("status")["state"])
            time.sleep(min(10, max(end_s - time.monotonic(), 0)))

    with ThreadPoolExecutor() as pool:
        for watcher in [pool.submit(watch) for _ in range(3)]:
            watcher.result()
    calls = flow.notes("squeue")[before:]
    assert 1 <= len(calls) <= 3, calls
    assert len(answers) >= 12
    assert set(answers) == {"running"}
    flow.open()
    flow.finish()


def test_scratch_goes_with_its_attempt_and_a_killed_runners_is_swept(make_flow):
    """Two workflows share a node. Only the dead runner's folder may go."""
    flow = make_flow(nodes=1)
    neighbour = Flow(flow.cluster)
    options = ("--cpus-per-node", "2", "--max-nodes", "1", "--scratch", f"{flow.side}/$SLURMD_NODENAME")
    fill = 'echo "$WALKAWAY_JOB_NAME" > "$WALKAWAY_SCRATCH/data"'

    def in_scratch():
        found = Counter()
        for path in flow.side.glob("n1/*/*/data"):
            with contextlib.suppress(FileNotFoundError):
                found[path.read_text().strip()] += 1
        return found

    neighbour.submit([neighbour.job("live", f"{fill}; {flow.gate()}; cat $WALKAWAY_SCRATCH/data")], *options)
    flow.until(lambda: in_scratch() == {"live": 1}, "the neighbour's scratch")
    [theirs] = flow.queue("RUNNING")
    jobs = [
        flow.job("slow", f"{fill}; sleep 1000", timeout="5s"),
        flow.job("sim", f"[ $WALKAWAY_ATTEMPT = 2 ] || {fill}; {flow.gate()}", after_any=["slow"]),
    ]
    flow.submit(jobs, *options)
    flow.until(lambda: in_scratch() == {"live": 1, "sim": 1}, "the timed-out job's scratch to go")
    flow.until_known_to_run(1)
    flow.cluster.kill_allocations(*(job.id for job in flow.queue("RUNNING") if job.id != theirs.id))
    flow.until_started(2, "sim")
    flow.until(lambda: in_scratch() == {"live": 1}, "the sweep")
    flow.open()
    neighbour.finish()
    flow.finish(code=1)
    assert flow.outcomes("slow") == ["timeout"]
    assert list(flow.side.glob("n1/*")) == []


def test_a_full_controller_is_waited_out(make_flow):
    """Slurm counts an ended job until MinJobAge has passed."""
    flow = make_flow(nodes=1, conf=["MaxJobCount=4", "MinJobAge=2", "SchedulerParameters=sched_interval=1"])
    held = ("sbatch", "--parsable", "--hold", "-J", "other", "-o", "/dev/null", "--wrap", "true")
    others = []
    while (answer := call(held, flow.cluster.env, stop_at=RETRYING)).ok:
        others.append(answer.out.strip())
    refusals = "select count(*) from events where type = 'AllocationEnded' and data->>'refusal' = 'passing'"
    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(flow.submit, [flow.job("sim")])
        flow.until(lambda: (flow.output / "environment").exists(), "the workflow")
        flow.until(lambda: flow.query(refusals)[0][0] >= 3, "as many tries as would pause it")
        flow.cluster.run("scancel", *others)
        assert "sleeping and retrying" in submitting.result().stderr
    flow.finish()
    assert flow.starts() == {"sim": 1}
