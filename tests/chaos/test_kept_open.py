"""A workflow that an Executor keeps open holds its node between calls, and never for longer than --idle."""

from msgspec import structs

from chaos.simulator.story import tell_story
from chaos.simulator.user import User
from chaos.simulator.world import World
from walkaway.runner.core.sync_timer import SyncTimer
from walkaway.workflow.model.settings import Limits, Timing
from walkaway.workflow.read.builder import WorkflowBuilder

IDLE_S = 200.0


def calls(count=1, *, first=False):
    builder = WorkflowBuilder("calls")
    if first:
        builder.group("default", walltime="2h", max_nodes=1)
    for _ in range(count):
        builder.add("work seconds=1 stores_s=2")
    return structs.replace(builder.spec(), limits=Limits(keeps_open=first), timing=Timing(idle_s=IDLE_S))


def start(world, count=1):
    user = User(world)
    user.submit(calls(count, first=True))
    world.run_for(100)
    return user


def assert_released(world):
    assert not world.kernel.violations, tell_story(world.kernel)
    assert world.oracle.books.finished == "succeeded" and not world.slurm.live


def test_the_node_is_kept_between_calls_and_released_when_the_program_has_died():
    with World() as world:
        user = start(world)
        for _ in range(2):
            user.add(calls())
            world.run_for(IDLE_S - 50)
            assert len(world.slurm.running()) == 1 and not world.oracle.books.finished
        world.run_for(100)  # Nobody asks for more, and nobody shuts it down.
        assert_released(world)
    assert (len(world.runs), len(world.slurm.stints)) == (3, 1)


def test_a_shutdown_releases_the_node_at_once():
    with World() as world:
        start(world).set(keeps_open=False)
        world.run_for(40)
        assert_released(world)


def test_a_node_that_dies_while_it_is_kept_is_not_replaced():
    with World() as world:
        start(world)
        world.slurm.power_off(world.slurm.running()[0], 34, "NODE_FAIL")
        world.run_for(IDLE_S - 20)
        assert_released(world)


def test_history_never_shows_a_node_overfull_while_values_are_stored(monkeypatch):
    def promises_broken():
        with World() as world:
            start(world, count=60).see_to_the_end()
        return {violation.promise for violation in world.kernel.violations}

    assert promises_broken() == set()
    monkeypatch.setattr(SyncTimer, "keep_place", lambda *_: None)
    assert promises_broken() == {"capacity"}
