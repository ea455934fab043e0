"""Processes of 1.0 and of today's code work on one running workflow."""

from collections import Counter

import pytest

from chaos.testbed.harness import HANG_S, wait_for
from tests.cluster.support import once_each


@pytest.mark.parametrize(("submitting", "joining"), [("new", "old"), ("old", "new")])
def test_a_runner_works_under_the_submitter_of_the_other_release(project, submitting, joining):
    submitting, joining = getattr(project, submitting), getattr(project, joining)
    # The first runner has one slot, which `holder` fills, so all else falls to the worker.
    submitting("submit", project.file(project.job("holder", project.gate())), "--local", "--detach", "-j", 1)
    project.until_counts(running=1)
    submitter = project.lease_holder()
    assert submitter.cmdline()[0] == submitting.python

    worker = joining.start("worker", "-j", "2")
    file = project.file(
        project.jobs("sim", 6, "echo result {i}"),
        project.job("flaky", 'test "$WALKAWAY_ATTEMPT" = 2', retries=1),
        project.job("endless", project.gate("never"), after=["sim-*", "flaky"]),
    )
    submitting("add", file)
    project.until_started("endless")
    submitting("cancel", "endless")
    project.until_counts(succeeded=7, canceled=1)
    assert project.lease_holder() == submitter

    project.open()
    submitting("wait", code=1)
    errors = worker.communicate(timeout=HANG_S)[1]
    assert worker.returncode == 0, errors
    project.check()
    assert project.starts() == once_each("sim", 6) + Counter(holder=1, flaky=2, endless=1)
    ran_by = """
        select distinct pid from attempts join runners on runner = runners.id
        where attempt is not null and job != 'holder'
    """
    assert project.new.query(ran_by) == [(worker.pid,)]
    assert submitting("logs", "sim-6").stdout == "result 6\n"


def test_todays_commands_change_a_live_run_of_1_0(project):
    file = project.file(
        project.job("holder", project.gate()),
        project.job("endless", project.gate("never")),
        project.job("picky", "test -e input"),
    )
    project.old("submit", file, "--local", "--detach", "-j", 3)
    project.until_counts(running=2, failed=1)
    project.until_started("holder", "endless")
    submitter = project.lease_holder()
    assert submitter.cmdline()[0] == project.old.python

    project.new("add", project.file(project.jobs("sim", 3), project.jobs("plot", 3, after=["sim-{i}"])))
    project.new("cancel", "endless")
    project.open("input")
    project.new("resubmit", "picky")
    project.new("set", "--max-failures", 7)
    project.until_counts(succeeded=7, canceled=1, running=1)
    limits = "select data->'limits'->>'max_failures' from events where type = 'Configured'"
    assert project.old.query(limits) == [("7",)]
    status = project.new.json("status")
    assert (status["state"], status["submitter_alive"]) == ("running", True)
    assert project.lease_holder() == submitter

    project.open()
    project.new("wait", code=1)
    project.check()
    expected = once_each("sim", 3) + once_each("plot", 3) + Counter(holder=1, endless=1, picky=2)
    assert project.starts() == expected


def test_after_an_upgrade_a_runner_of_1_0_starts_todays_submitter(project, old_environment):
    file = project.file(project.job("holder", project.gate()), project.jobs("sim", 4, after=["holder"]))
    waiting = project.old.start("submit", file, "--local")
    project.until_started("holder")
    project.until_counts(running=1)
    submitter = project.lease_holder()
    runner = submitter.parent()

    old_environment.upgrade()
    submitter.kill()
    wait_for(lambda: set(project.processes(".submitter_process")) - {submitter}, "the next submitter")
    project.open()

    errors = waiting.communicate(timeout=HANG_S)[1]
    assert waiting.returncode == 0, errors
    project.check()
    assert project.starts() == once_each("sim", 4) + Counter(holder=1)
    assert project.new.query("select pid from runners") == [(runner.pid,)]


@pytest.mark.parametrize(("submitting", "looking"), [("new", "old"), ("old", "new")])
def test_each_release_finds_the_local_runner_of_the_other(project, submitting, looking):
    """The local queue is the process table, where a runner is known by the end of its command line."""
    submitting, looking = getattr(project, submitting), getattr(project, looking)
    submitting("submit", project.file(project.job("holder", project.gate())), "--local", "--detach")
    project.until_counts(running=1)
    submitter = project.lease_holder()
    runner = submitter.parent()
    assert runner.cmdline()[-3:-1] == ["-m", "walkaway.cli.runner_process"]
    assert submitter.cmdline()[-3:-1] == ["-m", "walkaway.cli.submitter_process"]

    # Commands look at the queue only when there is no submitter, and a stopped runner starts no other.
    runner.suspend()
    submitter.kill()
    wait_for(lambda: not project.processes(".submitter_process"), "the submitter's end")
    assert [row["state"] for row in looking.json("allocations")] == ["running"]
    project.kill()
    assert [row["state"] for row in looking.json("allocations")] == ["ended"]


def test_a_batch_that_needs_a_feature_replaces_the_live_processes_of_1_0(project):
    holder = project.job("holder", project.gate())
    project.old("submit", project.file(holder), "--local", "--detach", "-j", 2, "--max-materialize", 1000)
    project.until_counts(running=1)
    project.until_started("holder")
    old_runner = project.lease_holder().parent()

    # The a and b jobs alternate, so "a-*" is 400 ranges of ids, too many to repeat in each chunk.
    # To keep the test cheap, nothing can start before `first`, and most jobs are canceled meanwhile.
    first = project.job("first", after=["holder"])
    pairs = [project.job(f"{letter}-{i}", after=["first"]) for i in range(1, 401) for letter in "ab"]
    pairs[0] = project.job("a-1", "touch a-1.done", after=["first"])
    sweep = project.jobs("post", 9000, "test -e a-1.done", after_any=["a-*"])
    adding = project.new.start("add", project.file(first, *pairs, sweep))
    dismissed = "select count(*) from events where type = 'Dismissed'"
    wait_for(lambda: project.new.query(dismissed) == [(1,)], "the dismissal of the old runner", poll_s=0.5)
    assert project.new.query("select data->>'features' from events where type = 'FeatureEnabled'") == [
        ('["shared_gates"]',)
    ]
    kept = "name in ('holder', 'first', 'a-1', 'post-1', 'post-9000')"
    canceling = project.new.start("cancel", "--where", f"not {kept}")
    project.until_counts(running=1, canceled=9797)
    assert project.starts() == Counter(holder=1)

    project.open()
    for command in (adding, canceling):
        errors = command.communicate(timeout=HANG_S)[1]
        assert command.returncode == 0, errors
    project.new("wait", code=1)
    project.until_idle()
    expected = Counter(["holder", "first", "a-1", "post-1", "post-9000"])
    assert project.starts() == project.successes() == expected
    ran_by = (
        "select job from attempts join runners on runner = runners.id where attempt is not null and pid = "
    )
    assert project.new.query(f"{ran_by}{old_runner.pid}") == [("holder",)]
    assert project.new.query("select count(*) from runners") == [(2,)]
    assert "upgrade" in project.old("status", code=2).stderr.lower()
    # Nothing was restarted in a loop, and no submitter of 1.0 took the lease again.
    assert project.new.query("select count(*) from allocations") == [(2,)]
    old_leases = """
        select line from events where type = 'LeaseAcquired' and (data->'features') is null
        and line > (select line from events where type = 'FeatureEnabled')
    """
    assert project.new.query(old_leases) == []
    project.check()
