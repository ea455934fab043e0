"""`tasks`, `pin` and shares of a GPU, from what is typed to what is stored."""

import pytest

from tests.workflow.support import Store, job, rows_of
from walkaway.common.errors import InputError
from walkaway.workflow.compile.fit import check_fit, group_shape
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group
from walkaway.workflow.spec.options import Options


def sizes(jobs, **options):
    needs = [row.needs for row in rows_of(jobs, **options).values()]
    return [(each.cpus, each.tasks, each.gpus, each.gpu_share, each.pin) for each in needs]


def test_flags_fill_what_a_job_leaves_unset():
    jobs = [job("a"), job("b", gpus=2, tasks=1, pin=False), job("c", cpus=3), job("d", nodes=2, tasks=1)]
    assert sizes(jobs, cpus="2", tasks="4", gpus=".25", pin=True) == [
        (8, 4, 1, 0.25, True),
        (2, 1, 2, 1, False),
        (12, 4, 1, 0.25, True),
        (2, 1, 1, 0.25, False),
    ]


def test_the_keys_may_be_columns_of_a_spreadsheet(tmp_path):
    (tmp_path / "rows.csv").write_text("g,t,p\n0.5,2,TRUE\n1.0,,no\n,3.0,\n5E-02,1,1\n")
    swept = job(gpus="{g}", tasks="{t}", pin="{p}", cpus=2, sweep={"rows": str(tmp_path / "rows.csv")})
    assert sizes([swept]) == [
        (4, 2, 1, 0.5, True),
        (2, 1, 1, 1, False),
        (6, 3, 0, 1, False),
        (2, 1, 1, 0.05, True),
    ]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        *(({"gpus": bad}, "gpus: .* such as 0.5") for bad in (1.5, -0.5, 0.0001, "0,5", "1/2", "50%", "nan")),
        ({"tasks": 0}, "tasks: must be at least 1"),
        ({"tasks": 2**20, "cpus": 2**20}, "`tasks` times `cpus`: must be at most"),
        ({"tasks": 2, "nodes": 2}, "`tasks` is for a job on one node"),
        ({"pin": "cores"}, "pin: expected true or false"),
        ({"ntasks": 2}, "Did you mean 'tasks'"),
    ],
)
def test_a_bad_value_is_refused_with_its_job(keys, words):
    with pytest.raises(InputError, match=f"job 'a'.*{words}"):
        rows_of([job("a", **keys)])


def test_only_the_new_keys_need_the_new_feature():
    assert Store().write([job(gpus=1.0, tasks=1, pin=False)]).features == ()
    for keys in ({"gpus": 0.5}, {"tasks": 2}, {"pin": True}):
        assert Store().write([job(**keys)]).features == ("node_sharing",)


def test_a_sweep_that_may_reach_one_task_is_warned_about_a_plain_mpirun():
    def warnings(command):
        return Store().write([job(command=command, tasks="{n}", sweep={"n": [1, 2]})]).warnings

    assert "mpirun -n $WALKAWAY_TASKS" in warnings("mpirun ./solve")[0]
    assert warnings("mpirun -n $WALKAWAY_TASKS ./solve") == []


def test_resubmit_changes_a_share_and_the_cpus_of_each_task():
    old = Needs(cpus=4, tasks=4, gpus=1, gpu_share=0.5)
    assert Options(cpus="2", gpus="0.25").resize().applied_to(old) == Needs(
        cpus=8, tasks=4, gpus=1, gpu_share=0.25
    )
    assert Options(gpus="1").resize().applied_to(old).gpu_share == 1
    with pytest.raises(InputError, match="walkaway update"):
        Options(tasks=2).resize()


@pytest.mark.parametrize(
    ("needs", "words"),
    [
        (Needs(cpus=6, tasks=3), "needs 6 CPUs for its 3 tasks, .* Lower its `tasks` or `cpus`"),
        (Needs(gpus=1, gpu_share=0.5), "needs 0.5 of a GPU, .* at most 0 GPUs.*--gres"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_in_its_own_terms(needs, words):
    with pytest.raises(InputError, match=words):
        check_fit({needs: "a"}, {"default": Group(largest_node=Resources(4, 0))}, local=False)


@pytest.mark.parametrize(("gres", "gpus"), [("shard:4", 1), ("tmp:1,gres/mps:50", 1), ("sharded:1", 0)])
def test_shards_and_mps_count_as_one_gpu(gres, gpus):
    assert group_shape(Group(cpus_per_node=2, gres=gres)).gpus == gpus
