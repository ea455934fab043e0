from walkaway.runner.execute.environment import THREAD_VARIABLES, GroupSetup, build_profile
from walkaway.workflow.model.jobs import Context, Needs

NODE = GroupSetup({b"CUDA_VISIBLE_DEVICES": b"0,1"})


def test_an_unconfined_job_keeps_the_nodes_gpus_and_gets_no_thread_counts():
    env = build_profile(NODE, Context(shell=False, unconfined=True), Needs(), "/").env
    assert env[b"CUDA_VISIBLE_DEVICES"] == b"0,1" and b"ROCR_VISIBLE_DEVICES" not in env
    assert env.keys().isdisjoint(THREAD_VARIABLES)


def test_having_no_shell_does_not_unconfine_a_job():
    env = build_profile(NODE, Context(shell=False), Needs(), "/").env
    assert (env[b"CUDA_VISIBLE_DEVICES"], env[b"OMP_NUM_THREADS"]) == (b"", b"1")
