"""The planner with runners in an allocation that it has not ordered."""

from msgspec import structs

from chaos.simulator.story import tell_story
from chaos.simulator.user import User
from chaos.simulator.world import World
from walkaway.workflow.model.settings import Group, Limits, Timing
from walkaway.workflow.read.builder import WorkflowBuilder

TWO_NODES = Group(walltime_s=3600, nodes_per_allocation=2)


def start(world):
    """Returns once two long jobs run in the user's allocation, which a job on both nodes is to follow."""
    builder = WorkflowBuilder()
    builder.group("default", walltime="1h", nodes_per_allocation=2, max_nodes=2)
    for name in ("one", "two"):
        builder.add("work seconds=600", name=name, cpus=world.shape.cpus)
    builder.add("work seconds=10", after=["one", "two"], nodes=2)
    user = User(world)
    user.submit(structs.replace(builder.spec(), limits=Limits(orders_nodes=False)))
    job = world.slurm.accept_users_own(TWO_NODES)
    world.run_for(100)
    assert len(world.runs) == 2
    return user, job


def finish(world, user):
    user.see_to_the_end()
    assert not world.kernel.violations, tell_story(world.kernel)
    assert world.oracle.books.finished == "succeeded"


def test_a_resume_frees_nothing_while_the_allocation_lives_or_slurm_is_down():
    with World() as world:
        user, job = start(world)
        user.resume()
        world.run_for(100)
        world.slurm.down_until_s = world.kernel.now + 300
        user.resume()
        finish(world, user)
        assert [run.attempt for run in world.runs] == [1, 1, 1]
        assert list(world.slurm.jobs) == [job.id]


def test_the_jobs_of_a_killed_allocation_are_free_as_soon_as_the_queue_says_so():
    with World() as world:
        user, job = start(world)
        world.oracle.excuse = "the user's allocation has ended"
        for member in list(job.stint.members):
            member.kill()
        world.run_for(10)
        user.set(orders_nodes=True)
        world.run_for(Timing().lease_s)
        assert [run.attempt for run in world.runs] == [1, 1, 2, 2]
        finish(world, user)


def test_runners_leave_an_allocation_in_which_no_job_can_start():
    builder = WorkflowBuilder()
    builder.group("default", walltime="4h")
    builder.add("work seconds=10", estimate="2h")
    with World() as world:
        world.oracle.excuse = "the user's allocation has ended"
        user = User(world)
        user.submit(structs.replace(builder.spec(), limits=Limits(orders_nodes=False)))
        job = world.slurm.accept_users_own(TWO_NODES)
        world.run_for(300)
        assert (job.state, world.runs) == ("COMPLETED", [])
        user.set(orders_nodes=True)
        finish(world, user)
