import pytest

from tests.desk import GIB, Desk, flow_of, many
from walkaway.eventstore.format import events as ev


def outcomes_until_failure(desk, runner, **ending):
    """How many attempts the job `a` gets if each ends in this way."""
    while runner.jobs:
        runner.run("a", **ending)
        desk.step()
    assert desk.state_of("a") == "failed"
    return desk.state.starts(0)


@pytest.mark.parametrize(
    ("keys", "ending", "attempts"),
    [
        ({}, {"outcome": "failed"}, 1),
        ({"retries": 2}, {"outcome": "failed"}, 3),
        ({"retries": 2}, {"outcome": "timeout"}, 3),
        ({"retries": 2, "retry_on": [9]}, {"outcome": "failed", "exit_code": 9}, 3),
        ({"retries": 2, "retry_on": [9]}, {"outcome": "failed", "exit_code": 1}, 1),
        ({"retries": 1, "retry_on": [137]}, {"outcome": "failed", "exit_code": -9}, 2),
        ({"retries": 1, "retry_on": [-9]}, {"outcome": "failed", "exit_code": 137}, 2),
        ({"retries": 1, "retry_on": [9]}, {"outcome": "failed", "exit_code": -9}, 1),
        ({"rerun": False}, {"outcome": "interrupted", "cause": "terminated"}, 1),
        ({"retries": 5}, {"outcome": "interrupted", "cause": "outlasted"}, 1),
        ({"checkpoint": {"before": "1m", "max": 2}}, {"outcome": "interrupted", "cause": "checkpoint"}, 3),
    ],
)
def test_attempts_are_bounded_by_cause(tmp_path, keys, ending, attempts):
    desk = Desk(tmp_path, flow_of(a=keys))
    assert outcomes_until_failure(desk, desk.grant(), **ending) == attempts


@pytest.mark.parametrize(
    ("saves", "exit_code", "further_attempts", "reason"),
    [
        (0, -15, 1, "outlasted a whole allocation"),
        (2, -9, 2, "outlasted a whole allocation"),
        (0, 0, 2, "must save its work and exit with 85"),
        (2, 0, 2, "must save its work and exit with 85"),
    ],
)
def test_a_job_that_has_saved_before_or_may_have_finished_can_miss_one_checkpoint(
    tmp_path, saves, exit_code, further_attempts, reason
):
    desk = Desk(tmp_path, flow_of(a={"checkpoint": {"before": "1m"}}))
    runner = desk.grant()
    for _ in range(saves):
        runner.run("a", outcome="interrupted", cause="checkpoint", exit_code=85)
        desk.step()
    ending = {"outcome": "interrupted", "cause": "outlasted", "exit_code": exit_code}
    assert outcomes_until_failure(desk, runner, **ending) == saves + further_attempts
    assert reason in desk.all(ev.Failed)[0].reason


def test_an_interruption_spends_no_retry(tmp_path):
    desk = Desk(tmp_path, flow_of(a={"retries": 1}))
    runner = desk.grant()
    for _ in range(3):
        runner.run("a", outcome="interrupted", cause="terminated")
        desk.step()
    assert outcomes_until_failure(desk, runner, outcome="failed") == 5


def test_memory_doubles_up_to_the_nodes(tmp_path):
    desk = Desk(tmp_path, flow_of(a={"memory": "3G"}))
    outcomes_until_failure(desk, desk.grant(memory_bytes=8 * GIB), outcome="out_of_memory")
    assert [event.needs.memory_bytes for event in desk.all(ev.Assigned)] == [3 * GIB, 6 * GIB, 8 * GIB]
    assert "all of the node's 8G" in desk.all(ev.Failed)[0].reason


def test_a_job_that_kills_its_runner_is_alone_at_the_third_death_and_then_fails(tmp_path):
    desk = Desk(tmp_path, flow_of(a={}, b={}, c={}, d={}, e={}, f={}), max_nodes=1)
    for death in range(3):
        runner = desk.grant(cpus=2, rounds=3)
        others = runner.jobs[1:]
        assert (runner.jobs[0], len(others)) == ("a", death < 2)
        runner.run(*others, seconds=1000)
        if death:  # The first time, the runner dies before it can report the start.
            assert desk.all(ev.Assigned)[-1 - len(others)].announce
            runner.start("a")
        runner.die()
        desk.step(8)
    assert "3 unexplained runner deaths" in desk.all(ev.Failed)[0].reason


@pytest.mark.parametrize(("killers", "paused"), [(1, False), (2, True)])
def test_finding_a_killer_is_progress_but_not_twice_in_a_row(tmp_path, killers, paused):
    desk = Desk(tmp_path, many(9), max_nodes=1)
    while len(desk.all(ev.Failed)) < killers and not desk.state.paused:
        runner = desk.grant(cpus=1, rounds=3)
        runner.start(*runner.jobs)
        runner.die()
        desk.step(8)
    assert (desk.state.paused is not None) == paused


def test_an_assignment_that_never_started_may_run_even_with_rerun_false(tmp_path):
    desk = Desk(tmp_path, flow_of(begun={"rerun": False}, unbegun={"rerun": False}))
    runner = desk.grant()
    runner.start("begun")
    runner.die("PREEMPTED")
    desk.step(5)
    assert (desk.state_of("begun"), desk.state_of("unbegun")) == ("failed", "ready")


@pytest.mark.parametrize(("warned", "death"), [(True, "explained"), (False, "unexplained")])
def test_a_warned_runner_whose_process_is_found_gone_counts_against_no_job(tmp_path, warned, death):
    desk = Desk(tmp_path, flow_of(a={}))
    runner = desk.grant()
    runner.start("a")
    runner.write(*[ev.Leaving()] * warned, ev.Sealed(False, "dead", "its process is gone"))
    runner.die("PREEMPTED")
    desk.step(3)
    assert [event.death for event in desk.events if isinstance(event, ev.Released)] == [death]


def fail_until_suspected(desk, runner):
    for _ in range(10):
        if runner.id not in desk.state.suspects and runner.jobs:
            runner.run(*runner.jobs, outcome="failed", seconds=0.1)
        desk.step()


def test_a_bad_node_is_excluded_and_the_retries_are_given_back(tmp_path):
    desk = Desk(tmp_path, many(30, retries=1), jobs_per_node=10)
    bad = desk.grant(host="bad")
    fail_until_suspected(desk, bad)
    assert bad.jobs == [] and desk.state.job_counts()["failed"] == 0
    good = desk.grant()
    good.run("j1")
    desk.step(20)
    assert desk.state.excluded == ["bad"]
    assert not any(trouble.failures for trouble in desk.state.failure_history.values())
    assert bad.record.dismissed
    bad.leave()
    good.die()
    desk.step(8)
    assert desk.queue.orders[-1].exclude == ("bad",)


def test_jobs_that_fail_everywhere_blame_no_node(tmp_path):
    desk = Desk(tmp_path, many(400), jobs_per_node=10)
    first, second = desk.grant(), desk.grant()
    fail_until_suspected(desk, first)
    assert first.jobs == []
    second.run(*second.jobs, outcome="failed", seconds=0.1)
    desk.step()
    second.run(*second.jobs, outcome="failed", seconds=0.1)
    desk.step(2)
    assert first.jobs and second.jobs and not desk.state.excluded


def test_a_suspected_node_that_slurm_grants_again_gets_no_job(tmp_path):
    desk = Desk(tmp_path, many(500))
    first = desk.grant(host="bad")
    fail_until_suspected(desk, first)
    assert desk.queue.orders[-1].exclude == ("bad",)
    assert desk.grant(host="bad", rounds=3).jobs == []
    assert desk.state.job_counts()["failed"] == 8


def test_every_quick_failure_on_an_excluded_host_is_given_back(tmp_path):
    desk = Desk(tmp_path, many(60, retries=3), jobs_per_node=10)
    bad = desk.grant(host="bad")
    bad.run("j1", outcome="failed")
    bad.run("j2")  # This ends the first streak.
    desk.step()
    for _ in range(12):
        if bad.jobs:
            bad.run(*bad.jobs, outcome="failed", seconds=0.1)
        desk.step()
    good = desk.grant()
    good.run(good.jobs[-1])
    desk.step(2)
    assert desk.state.excluded == ["bad"] and desk.state.failure_history[0].failures == 0
    desk.request(ev.ResumeRequested)
    assert desk.state.excluded == ["bad"]
    desk.request(ev.ResumeRequested, True)
    assert "bad" not in desk.state.avoided_hosts()
