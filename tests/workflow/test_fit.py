import pytest

from walkaway.common.errors import InputError
from walkaway.workflow.compile.fit import check_fit, group_shape
from walkaway.workflow.model.jobs import Checkpoint, Needs
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group

NODE = Resources(4, 8 << 30)


@pytest.mark.parametrize(
    ("needs", "group", "message"),
    [
        (Needs(cpus=5), Group(largest_node=NODE), "5 CPUs.*4 CPUs"),
        (Needs(cpus=3), Group(largest_node=NODE, slots=2), "3 CPUs.*2 CPUs.*--slots"),
        (Needs(cpus=3), Group(cpus_per_node=2), "--cpus-per-node"),
        (Needs(memory_bytes=9 << 30), Group(largest_node=NODE, node_memory_bytes=0), "9G.*8G"),
        (Needs(gpus=3), Group(gres="tmp:9,gpu:a100:2"), "3 GPUs.*2 GPUs.*--gres"),
        (Needs(nodes=2), Group(), "2 nodes.*has 1"),
        (Needs(), Group(nodes_per_allocation=4, max_nodes=2), "4 nodes.*only 2"),
        (Needs(estimate_s=61), Group(walltime_s=60), "0:01:01.*0:01:00"),
        (Needs(checkpoint=Checkpoint()), Group(walltime_s=60), "0:05:00.*0:01:00"),
    ],
)
def test_a_job_that_never_fits_is_refused_with_both_numbers(needs, group, message):
    with pytest.raises(InputError, match=f"^Job 'a' .*{message}"):
        check_fit({needs: "a"}, {"default": group}, local=False)


def test_slots_may_exceed_the_node_and_a_checkpoint_the_walltime():
    group = Group(largest_node=NODE, slots=64, walltime_s=600)
    needs = Needs(cpus=64, estimate_s=9999, checkpoint=Checkpoint())
    assert check_fit({needs: "a"}, {"default": group}, local=True) == []
    assert (group_shape(group), group_shape(Group())) == (Resources(64, 8 << 30), None)


def test_an_estimate_equal_to_the_walltime_is_warned_of():
    (warning,) = check_fit({Needs(estimate_s=60): "a"}, {"default": Group(walltime_s=60)}, local=False)
    assert "fresh allocation" in warning
