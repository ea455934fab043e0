"""A partition whose allocations are preempted, with a GraceTime."""

import pytest

pytestmark = pytest.mark.testbed


def preemptible_flow(make_flow, mode, grace_s, nodes=1):
    conf = [
        "PreemptType=preempt/partition_prio",
        f"PreemptMode={mode}",
        f"PartitionName=spare Nodes=ALL GraceTime={grace_s}",
        "PartitionName=urgent Nodes=ALL PriorityTier=9",
    ]
    flow = make_flow(nodes=nodes, conf=conf)
    flow.wrap_slurm("squeue", f"case $* in *PreemptTime*) {flow.note('asked', '$3')};; esac")
    return flow


def preempt(flow, nodes=1):
    options = ("-p", "urgent", "-J", "other", "-N", str(nodes), "--exclusive", "-o", "/dev/null")
    flow.cluster.run("sbatch", *options, "--wrap", "true")


def until_watched(flow):
    flow.until(lambda: flow.notes("asked"), "the step that watches for preemption")


@pytest.mark.parametrize(("mode", "nodes"), [("CANCEL", 1), ("REQUEUE", 1), ("CANCEL", 2), ("REQUEUE", 2)])
def test_jobs_get_notice_and_grace_and_none_is_charged(make_flow, mode, nodes):
    flow = preemptible_flow(make_flow, mode, grace_s=300, nodes=nodes)
    ready = f"{flow.note('ready', '$WALKAWAY_JOB_NAME')}; {flow.gate()}"
    # It takes longer to save than the 10 s that it would have after any other signal.
    save = f"{flow.note('signals', 'USR1')}; sleep 12; {flow.note('signals', 'saved')}; exit 85"
    checkpoint = {"signal": "USR1", "before": "1s"}
    jobs = [
        {"name": "saves", "command": f"trap '{save}' USR1; {ready}", "checkpoint": checkpoint},
        flow.job("plain", ready),
        flow.job("step-fails", f"srun -n1 sh -c '{ready}' || exit 1"),
        flow.job("step-quits", f"""srun -n1 sh -c 'trap "exit 0" TERM; {ready}'"""),
        flow.job(
            "later",
            flow.note("later", "$SLURM_JOB_ID $SLURM_RESTART_COUNT"),
            priority=-1,
            cpus=4,
            nodes=nodes,
        ),
    ]
    requeue = ["--sbatch=--requeue"] if mode == "REQUEUE" else []
    flow.submit(
        jobs, "-p", "spare", "--nodes-per-allocation", str(nodes), "--max-nodes", str(nodes), *requeue
    )
    flow.until(lambda: len(flow.notes("ready")) == 4, "the jobs' traps")
    if nodes == 1:
        until_watched(flow)
    [first] = flow.queue("RUNNING")

    preempt(flow, nodes)
    flow.until(lambda: flow.notes("signals") == ["USR1", "saved"], "the checkpoint")
    assert flow.notes("asked").count(f"--jobs={first.id}") == 2  # Twice by one runner, or once by each.
    flow.open()
    flow.wait(timeout_s=300)  # A newer Slurm requeues it even so, and then holds it for two minutes.
    for name in ("saves", "plain", "step-fails", "step-quits"):
        assert flow.outcomes(name) == ["interrupted", "succeeded"], name
    assert flow.query("select cause from attempts where job = 'saves' and attempt = 1") == [("checkpoint",)]
    assert f"{first.id} " not in flow.notes("later")
    preempted = "select count(*) from runners where exit_detail = 'Its allocation was preempted.'"
    assert flow.query(preempted) == [(nodes,)]
    flow.until_queue_is_empty()
    flow.walkaway("replay", "--verify")


@pytest.mark.parametrize(("mode", "nodes"), [("CANCEL", 2), ("REQUEUE", 1)])
def test_a_job_that_is_still_saving_when_the_grace_ends_is_not_charged(make_flow, mode, nodes):
    flow = preemptible_flow(make_flow, mode, grace_s=3, nodes=nodes)
    command = f"trap '' TERM; {flow.note('ready', 'ready')}; {flow.gate()}"
    flow.submit(
        [{"name": "deaf", "command": command, "checkpoint": True}],
        "-p",
        "spare",
        "--nodes-per-allocation",
        str(nodes),
    )
    flow.until(lambda: flow.notes("ready") and flow.standbys(), "the job's trap and a standby")
    flow.until_known_to_run(1)
    preempt(flow, nodes)
    flow.until(lambda: len(flow.notes("ready")) == 2, "its second attempt")
    flow.open()
    flow.wait()
    assert "PREEMPTED" in [job.state for job in flow.started_allocations()]
    assert flow.outcomes("deaf") == ["lost", "succeeded"]
    assert (
        flow.query("select data from events where type = 'Released' and data::varchar like '%unexplained%'")
        == []
    )


def test_allocations_that_leave_within_the_grace_are_not_wasted(make_flow):
    flow = preemptible_flow(make_flow, "CANCEL", grace_s=300)
    flow.submit([flow.job("sim", flow.gate())], "-p", "spare")
    for count in range(1, 4):
        flow.until_started(count)
        flow.until(flow.standbys, "a standby")
        preempt(flow)
    flow.until_started(4)
    flow.open()
    flow.finish()
    assert flow.outcomes("sim") == ["interrupted"] * 3 + ["succeeded"]
    assert flow.query("select data from events where type = 'AllocationEnded' and data->>'barren'") == []


def test_a_preemption_before_the_step_is_there_is_seen(make_flow):
    flow = preemptible_flow(make_flow, "CANCEL", grace_s=300)
    flow.wrap_slurm("srun", f"case $* in *preemption*) {flow.gate('step')};; esac")
    flow.submit([flow.job("sim", flow.gate())], "-p", "spare")
    flow.until_started(1)
    flow.until(flow.standbys, "a standby")
    preempt(flow)
    times = ("squeue", "-h", "-t", "running", "-O", "PreemptTime")
    flow.until(lambda: "N/A" not in flow.cluster.run(*times).stdout, "the grace to begin")
    flow.open("step")
    flow.until_started(2)
    flow.open()
    flow.finish()
    assert flow.outcomes("sim") == ["interrupted", "succeeded"]
