"""The report that a chaotic run on a real Slurm leaves behind, in a real browser."""

import json
import shlex
import sys

import pytest

from chaos.testbed.harness import HANG_S
from tests.reports.browser import chromium

pytestmark = pytest.mark.testbed

PROGRAM = """
import os, sys, time
step, case = sys.argv[1], int(sys.argv[2])
held = b"x" * ((10 + case * 37 % 30) << 20)
end = time.monotonic() + 1 + case * 7 % 10 / 5
while time.monotonic() < end:
    sum(range(20_000))
    time.sleep(0.02)
while step == "solve" and case > 8 and not os.path.exists("killed"):
    time.sleep(0.1)
if step == "solve" and case in (4, 17, 26):
    raise ArithmeticError(f"case {case} did not converge")
if step == "mesh" and case == 2 and os.environ["WALKAWAY_ATTEMPT"] == "1":
    sys.exit("the licence server is busy")
"""
WORKFLOW = """
name = "turbine-study"

[[jobs]]
name = "mesh-{n}"
command = PYTHON mesh {n}"
sweep = { n = "1..6" }
estimate = "4s"
memory = "150M"
retries = 1
priority = 1

[[jobs]]
name = "solve-{n}"
command = PYTHON solve {n}"
sweep = { n = "1..26" }
estimate = "10s"
memory = "200M"

[[jobs]]
name = "fetch"
command = "sleep 600"
timeout = "3s"
priority = 1
"""
OPTIONS = "-A test -t 5 --max-nodes 3 --jobs-per-node 4 --lease 6 --poll 0.2 --queue-poll 2"


def run_chaotically(cluster):
    folder = cluster.folder()
    (folder / "model.py").write_text(PROGRAM)
    (folder / "study.toml").write_text(WORKFLOW.replace("PYTHON", f'"{shlex.quote(sys.executable)} model.py'))
    monitor = ("--monitor", "periodic", "--monitor-interval", "0.5")
    cluster.walkaway("submit", "study.toml", *OPTIONS.split(), *monitor, cwd=folder)

    def query(sql):
        return json.loads(cluster.walkaway("events", "query", sql, "--format", "json", cwd=folder).stdout)

    stuck_beside_the_lease = """
        select host from attempts
        where outcome is null and job like 'solve-%' and try_cast(job[7:] as int) > 8
        and runner = (select arg_max(runner, epoch) from leases)
        and (select count(distinct job) from attempts where outcome in ('failed', 'timeout')) > 2
    """
    victim = cluster.wait_for(lambda: query(stuck_beside_the_lease), "work on the submitter's node")
    cluster.kill_node(victim[0]["host"])
    (folder / "killed").touch()
    cluster.run("scontrol", "update", f"nodename={victim[0]['host']}", "state=down", "reason=killed")
    assert cluster.walkaway("wait", "--timeout", f"{HANG_S}s", cwd=folder, check=False).returncode == 1
    return folder, victim[0]["host"], query


def test_the_report_of_a_chaotic_run(make_cluster):
    cluster = make_cluster(cgroups=True)
    folder, victim, query = run_chaotically(cluster)
    output = folder / "output"
    assert "ArithmeticError" in (output / "errors.txt").read_text()
    assert (output / "results.txt").read_text().startswith("turbine-study: failed. 33 jobs: 4 failed")

    with chromium() as browser:
        browser.open(output / "report.html")
        assert browser.text(".badge") == "failed"
        assert "did not converge" in browser.evaluate("byId('errors').textContent")
        assert "--memory" in browser.text("#use")
        for row in query("select outcome, count(*) as n from attempts where attempt > 0 group by 1"):
            assert f"{row['n']} {row['outcome']}" in browser.text("#timeline .legend")

        assert f"on {victim}: lost" in browser.hover_on_colour("#lanes", "lost")
        assert "attempt 1 on" in browser.hover_on_colour("#lanes", "timeout")
        assert "took lease" in browser.hover_on_colour("#lanes", "accent")
        browser.click(".toggle[value=failed]")  # What is still red is the cross.
        assert f"The runner on {victim} was killed" in browser.hover_on_colour("#lanes", "failed")

        browser.click("#search")
        browser.call("Input.insertText", text="mesh-2")
        outcomes = [row["outcome"] for row in query("from attempts where job = 'mesh-2' and attempt > 0")]
        assert len(outcomes) > 1
        assert browser.text("#found") == f"{len(outcomes) - outcomes.count('failed')} found"
        browser.click(".toggle[value=failed]")
        assert browser.text("#found") == f"{len(outcomes)} found"

        assert "Node CPU" in browser.text("#plots") and "Job memory" in browser.text("#plots")
        assert "offered: " in browser.hover_on_colour("#plots canvas", "#4c84e8")
        whole = browser.picture("#lanes"), browser.picture("#plots canvas")
        browser.drag("#lanes", 0.3, 0.6)
        assert browser.picture("#lanes") != whole[0] and browser.picture("#plots canvas") != whole[1]
        browser.click("#reset")
        assert (browser.picture("#lanes"), browser.picture("#plots canvas")) == whole
        assert browser.complaints() == []

    def accounts(*flags):
        rows = json.loads(cluster.walkaway("accounting", "--format", "json", *flags, cwd=folder).stdout)
        return {row["slurm_id"]: row for row in rows}

    used = [row["slurm_id"] for row in query("select distinct slurm_id from runners")]
    cluster.wait_for(lambda: not cluster.queue(), "an empty queue")
    cluster.wait_for(lambda: all(accounts()[each]["source"] == "sacct" for each in used), "sacct's rows")
    by_slurm, by_events = accounts(), accounts("--no-sacct")
    for slurm_id in used:
        assert by_events[slurm_id]["source"] == "events"
        assert 0 < by_events[slurm_id]["node_hours"] <= by_slurm[slurm_id]["node_hours"] + 3 / 3600
        assert (by_slurm[slurm_id]["energy_joules"], by_slurm[slurm_id]["energy_quality"]) == (
            None,
            "missing",
        )
