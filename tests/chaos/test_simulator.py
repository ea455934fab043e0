"""The quick part of the simulation, the mutants, and the simulator's own rules."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from chaos.simulator.__main__ import main
from chaos.simulator.disk import SimDisk
from chaos.simulator.kernel import Machine
from chaos.simulator.mutants import MUTANTS
from chaos.simulator.seeds import run_seed, run_seeds
from chaos.simulator.story import tell_story
from chaos.simulator.user import User
from chaos.simulator.world import World
from walkaway.runner.core.attempts import Attempts
from walkaway.runner.core.store_sync import StoreSync
from walkaway.schedulers.base import Order
from walkaway.submitter.effects import scheduler_calls
from walkaway.submitter.planning import lifecycle
from walkaway.submitter.planning.fleet import reconcile
from walkaway.workflow.model.settings import Group
from walkaway.workflow.read.builder import WorkflowBuilder

QUICK_SEEDS = range(1, 201)
MUTANT_SEEDS = range(1, 61)
CAUGHT_AS = {
    "fencing": "P5",
    "gpus": "capacity",
    "seal": "P4",
    "intent": "P6",
    "standby": "P2",
    "tombstones": "P5",
    "pools": "P8",
    "proof": "P9",
    "rerun": "P3",
}


@pytest.mark.parametrize("quarter", range(4))  # As one test, they can time out on a busy machine.
def test_the_quick_seeds_keep_every_promise(quarter):
    tally = run_seeds(QUICK_SEEDS[quarter::4])
    assert not tally.failures, f"python -m chaos.simulator --story --seed {min(tally.failures)}"
    assert len(tally.faults) >= 40


@pytest.mark.parametrize("mutant", MUTANTS)
def test_without_a_safeguard_the_checks_fail(mutant):
    for seed in MUTANT_SEEDS:
        if run_seed(seed, mutant=mutant).violations[CAUGHT_AS[mutant]] and not run_seed(seed).failures:
            return
    pytest.fail(f"no seed misses the {mutant}")


def test_seeds_replay_exactly_whatever_the_hash_seed(pytestconfig):
    code = (
        "import zlib; from chaos.simulator.seeds import run_seed;"
        "print([zlib.crc32(run_seed(seed, story=True).story.encode()) for seed in range(1, 21)])"
    )
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=pytestconfig.rootpath, env=os.environ | {"PYTHONHASHSEED": salt}
        )
        for salt in ("1", "2")
    }
    assert len(printed) == 1


def test_the_command_tells_the_story_of_a_failure():
    result = CliRunner().invoke(main, ["--seeds", "1..3", "--without", "intent"])
    assert result.exit_code == 1
    assert "VIOLATION: P6" in result.output
    assert "--story --without intent" in result.output


# --- The world's own rules


def run_alone(world, machine, body):
    process = world.new_process(machine, "test", None)
    world.start(process, lambda: body(SimDisk(world.fs, process), process))
    world.run_for(5)
    assert world.kernel.violations == []


def test_a_killed_process_has_no_effect_even_from_finally():
    def body(disk, process):
        try:
            disk.write_new("/first", b"")
        finally:
            disk.write_new("/second", b"")

    with World() as world:
        world.once(lambda call: call.done, lambda call: call.process.kill())
        run_alone(world, world.login, body)
    assert list(world.fs.files) == ["/first"]


def test_only_a_listing_clears_a_cached_miss_and_nothing_clears_old_content():
    def body(disk, process):
        other = SimDisk(world.fs, world.new_process(Machine("other"), "test", None))
        with pytest.raises(FileNotFoundError):
            disk.read("/name")
        for path in ("/name", "/next"):
            other.write_new(path, path.encode())
        with pytest.raises(FileExistsError):
            disk.link("/next", "/name")
        with pytest.raises(FileNotFoundError):
            disk.read("/name")
        disk.list("")
        seen.append(disk.read("/name"))
        other.rename("/next", "/name")
        disk.list("")
        seen.append(disk.read("/name"))
        process.sleep(2)
        seen.append(disk.read("/name"))

    seen = []
    with World() as world:
        world.fs.cache_s = 2
        run_alone(world, world.login, body)
    assert seen == [b"/name", b"/name", b"/next"]


# --- Scripted races


def flow(seconds=100, jobs=2, walltime="1h"):
    builder = WorkflowBuilder("race")
    builder.group("default", walltime=walltime, max_nodes=1)
    for _ in range(jobs):
        builder.add(f"work seconds={seconds}")
    return builder.spec()


def play(script, spec=None, **options):
    with World(**options) as world:
        user = User(world)
        user.submit(spec or flow())
        script(world)
        user.see_to_the_end()
    return world


def assert_sound(world):
    assert not world.kernel.violations, tell_story(world.kernel)
    assert world.oracle.books.finished == "succeeded"


def power_off(world):
    world.run_for(40)
    world.slurm.power_off(world.slurm.running()[0], 34, "NODE_FAIL")


def test_the_standby_carries_on_when_the_only_node_dies():
    world = play(power_off)
    assert_sound(world)
    assert [run.attempt for run in world.runs] == [1, 1, 2, 2]
    assert not world.oracle.halts


def test_a_job_on_a_runner_that_was_slow_to_boot_has_not_outlasted_the_allocation():
    def script(world):
        world.once(lambda call: call.process.role == "runner", lambda call: call.process.sleep(200))

    assert_sound(play(script, flow(seconds=140, jobs=1, walltime="5m")))


def test_a_runner_that_boots_after_its_walltime_leaves_cleanly():
    def script(world):
        world.once(lambda call: call.process.role == "runner", lambda call: call.process.sleep(322))

    assert_sound(play(script, flow(walltime="5m")))


def test_a_holder_that_wakes_after_a_takeover_loses_its_commit():
    def script(world):
        world.once(
            lambda call: call.op == "link" and b'"Assigned"' in call.data,
            lambda call: call.process.sleep(200),
        )
        world.run_for(30)
        world.start_worker(Machine("desk"))

    world = play(script)
    assert_sound(world)
    assert len(world.runs) == 2


def test_scancel_me_stays_canceled_until_resume():
    def script(world):
        world.run_for(40)
        world.oracle.user_canceled_everything()
        for job in list(world.slurm.live.values()):
            world.slurm.cancel(job)
        world.run_for(3600)
        assert world.quiet
        assert len(world.runs) == 2

    assert_sound(play(script))


def test_resume_ends_local_orphans_before_it_reruns_them():
    def script(world):
        world.run_for(20)
        for process in list(world.processes.values()):
            process.kill()

    world = play(script, flow(seconds=1000), local=True)
    assert_sound(world)
    assert [run.exit_code for run in world.runs] == [-9, -9, 0, 0]


# --- What only the simulator can check, each with a fault in the product that it must notice


def first_violation(world):
    return str(world.kernel.violations[0])


def test_an_exception_in_the_product_is_a_violation(monkeypatch):
    monkeypatch.setattr(Attempts, "begin", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in first_violation(play(lambda world: None))


def test_a_workflow_that_never_ends_is_a_runaway(monkeypatch):
    monkeypatch.setattr(lifecycle, "close_if_done", lambda turn: None)
    world = play(lambda world: world.run_until_quiet(600), local=True)
    assert first_violation(world).startswith("runaway")


def test_a_pause_with_a_false_cause(monkeypatch):
    monkeypatch.setattr(lifecycle, "pause_at_limits", lambda turn: turn.pause("scancel", ""))
    assert "which never happened" in first_violation(play(lambda world: None))


def test_a_passing_reason_that_is_believed_at_once(monkeypatch):
    def script(world):
        world.slurm.false_reason_until_s = 80

    assert_sound(play(script))
    monkeypatch.setattr(reconcile, "believed", lambda row, *_: row)
    assert "pauses for 'never_starts'" in first_violation(play(script))


def test_a_preemption_with_a_grace_that_counts_as_wasted(monkeypatch):
    def script(world):
        world.run_for(40)
        world.slurm.preempt(world.slurm.running()[0], 120, "PREEMPTED")

    world = play(script)
    assert_sound(world)
    assert world.slurm.stints[0].ending == "COMPLETED"
    monkeypatch.setattr(reconcile, "_was_wasted", lambda state, allocation, row: allocation.signalled)
    assert "was preempted, and counts as wasted" in first_violation(play(script))


def test_polling_slurm_too_often(monkeypatch):
    ask = scheduler_calls.SchedulerCalls.poll_queue
    monkeypatch.setattr(
        scheduler_calls.SchedulerCalls, "poll_queue", lambda *args, **_: ask(*args, early=True, now=True)
    )
    assert "called squeue" in first_violation(play(lambda world: None))


def test_a_runner_that_reads_another_runners_stream(monkeypatch):
    monkeypatch.setattr(
        StoreSync, "_read", lambda self, _: self._store.disk.list("/output/events/runners/0/0-x")
    )
    assert "another runner's stream" in first_violation(play(lambda world: None))


def test_scancel_of_an_allocation_that_is_not_condemned():
    def script(world):
        world.run_for(40)
        world.oracle.scancel_called(list(world.slurm.live))

    assert "not all of them are condemned" in first_violation(play(script))


def test_sbatch_after_scancel_me():
    def script(world):
        world.run_for(40)
        submitter = next(each for each in world.processes.values() if each.role == "submitter")
        world.oracle.user_canceled_everything()
        world.run_for(5)
        world.oracle.sbatch_called(submitter, Order("w", world.root, 1, "1", "default", Group()))

    assert "after `scancel --me`" in first_violation(play(script))


def test_a_void_attempt_that_runs_on(monkeypatch):
    def script(world):
        world.run_for(40)
        world.slurm.cut_off(world.slurm.running()[0], 5000, "NODE_FAIL")

    assert_sound(play(script, flow(seconds=1200)))
    monkeypatch.setattr(Attempts, "stop_all", lambda *_: None)
    assert "void attempt" in first_violation(play(script, flow(seconds=1200)))


def test_jobs_freed_while_their_runner_lives(monkeypatch):
    def script(world):
        world.run_for(40)
        monkeypatch.setattr("chaos.simulator.seams.SimHost.end_leftovers", lambda *_: True)
        world.local_runners[0][1].kill()

    assert "twice at once" in first_violation(play(script, flow(seconds=300), local=True))


def calls_of_busiest_runner(nodes):
    builder = WorkflowBuilder("fleet")
    builder.group("default", walltime="1h", max_nodes=nodes, jobs_per_node=4)
    builder.add("work seconds=200", name="job-{i}", sweep={"i": f"1..{4 * nodes}"})
    with World(nodes=nodes, checked=False) as world:
        User(world).submit(builder.spec())
        world.run_for(60)
        runners = [each for each in world.processes.values() if each.role == "runner"]
        before = [runner.calls.total() for runner in runners]
        world.run_for(60)
        assert len(runners) == nodes
        return max(runner.calls.total() - calls for runner, calls in zip(runners, before, strict=True))


def test_a_runners_calls_do_not_grow_with_the_fleet():
    # It reads every control commit, and those come at most once a poll, however many runners there are.
    assert calls_of_busiest_runner(40) <= 1.25 * calls_of_busiest_runner(10)
