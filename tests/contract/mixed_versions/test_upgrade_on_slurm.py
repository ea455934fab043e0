"""`pip install` of today's code, into the environment from which a workflow of 1.0 is running on Slurm."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from tests.cluster.support import Flow, once_each
from tests.contract.mixed_versions.releases import CHECKOUT, PipEnvironment
from tests.contract.mixed_versions.support import LINES_TO_PACK, assert_no_errors_logged, emitting

pytestmark = pytest.mark.testbed


def sources(package):
    """Each module's text. `rglob` would not follow the links in the checkout."""
    walk = os.walk(package, followlinks=True)
    paths = [Path(folder, name) for folder, _, names in walk for name in names if name.endswith(".py")]
    return {path.relative_to(package): path.read_bytes() for path in paths}


def count(flow, event):
    return flow.query(f"select count(*) from events where type = '{event}'")[0][0]


def test_an_upgrade_under_a_running_workflow_loses_nothing(release, make_cluster):
    cluster = make_cluster(nodes=2, cpus=2, accounting=False)
    environment = PipEnvironment(cluster.root / "venv", release)
    assert sources(environment.package) == sources(release.package)
    flow = Flow(cluster, python=environment.python)

    # No sweep yet, so that the submitter has not imported the code for sweeps when the upgrade comes.
    early = [flow.job(f"early-{number}") for number in (1, 2, 3)]
    jobs = [
        *early,
        flow.job("across", flow.gate("upgraded"), after=["early-*"]),
        flow.job("holder", flow.gate("end"), after=["early-*"]),
        flow.job("post", after=["holder", "across"]),
    ]
    hooks = {hook: flow.note("hooks", hook) for hook in ("setup", "teardown")}
    flow.submit(jobs, "--max-nodes", 1, "--lease", "30s", notify=flow.notify(), **hooks)
    flow.until_started(5)
    (first,) = flow.queue("RUNNING")
    (standby,) = flow.standbys()
    leases = count(flow, "LeaseAcquired")

    environment.upgrade()
    assert sources(environment.package) == sources(CHECKOUT / "src/walkaway")

    # The submitter of 1.0 expands sweeps, orders an allocation and packs, all with today's modules on disk.
    # The new jobs need both CPUs of a node, so they cannot run beside `holder`.
    flow.open("upgraded")
    added = [
        flow.jobs("sim", 3, cpus=2),
        flow.jobs("plot", 3, after=["sim-{i}"], cpus=2),
        flow.job("talker", emitting(LINES_TO_PACK), after=["plot-*"], cpus=2),
    ]
    (flow.folder / "more.json").write_text(json.dumps({"jobs": added}))
    flow.walkaway("add", "more.json")
    flow.walkaway("set", "--max-nodes", 2)
    flow.until(lambda: any(flow.output.glob("events/packs/*.snapshot")), "a pack")
    flow.until(lambda: count(flow, "Freed") == 1, "the packed commits to be freed")
    flow.until(lambda: flow.json("status")["jobs"]["succeeded"] == 11, "the added jobs' results")
    assert flow.hosts("sim").isdisjoint(first.nodes)
    assert count(flow, "LeaseAcquired") == leases

    # Then every node dies. The standby, which 1.0 queued, starts today's runner and submitter.
    flow.until(lambda: flow.queue("RUNNING") == [first], "the second allocation to end")
    cluster.kill_allocations()
    flow.open("end")
    flow.finish()
    assert flow.query("select slurm_id from attempts where job = 'post'") == [(standby.id,)]

    once = once_each("early", 3) + once_each("sim", 3) + once_each("plot", 3)
    assert flow.successes() == once + Counter(across=1, talker=1, holder=1, post=1)
    assert flow.starts() == flow.successes() + Counter(holder=1)
    assert count(flow, "Noted") == LINES_TO_PACK
    assert flow.notes("hooks") == ["setup", "teardown"]
    assert flow.notes("notified") == ["succeeded "]
    assert (flow.output / "report.html").stat().st_size > 0
    assert_no_errors_logged(flow.output)
