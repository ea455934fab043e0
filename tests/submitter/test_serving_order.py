from msgspec import structs

from tests.desk import Desk, flow_of, many
from walkaway.eventstore.format import events as ev


def test_long_jobs_start_first_unless_priority_says_otherwise(tmp_path):
    flow = flow_of(
        short={"estimate": "6m"}, long={"estimate": "40m"}, urgent={"estimate": "6m", "priority": 1}
    )
    assert Desk(tmp_path, flow).grant(cpus=2).jobs == ["urgent", "long"]


def test_a_long_chain_starts_first_and_stays_ahead_across_a_takeover(tmp_path):
    chain = {f"c{link}": {"after": [f"c{link - 1}"]} for link in range(1, 8)}
    desk = Desk(tmp_path, flow_of(a={}, b={}, c0={}, **chain))
    runner = desk.grant(cpus=1)
    for link in range(4):
        assert runner.jobs == [f"c{link}"]
        runner.run(f"c{link}", seconds=600)
        if link == 1:
            desk.take_over()
        desk.step()


def test_the_last_jobs_gather_on_the_fullest_node(tmp_path):
    desk = Desk(tmp_path, many(7, estimate="10m"), cpus_per_node=4)
    first, second = desk.grant(), desk.grant()
    first.run(*first.jobs, seconds=600)
    desk.add(flow_of(late={"estimate": "10m"}))
    assert (first.jobs, second.jobs[-1]) == ([], "late")


def test_a_forecast_is_recorded_only_when_it_moves_much(tmp_path):
    desk = Desk(tmp_path, many(4))
    slurm_id = desk.pending()[0].scheduler_id
    for starts_in_s in (7200, 7100, 7400, 600):
        desk.queue.rows[slurm_id] = structs.replace(desk.queue.rows[slurm_id], starts_in_s=starts_in_s)
        desk.step(3)
    assert [event.starts_in_s for event in desk.all(ev.AllocationObserved)] == [7200, 600]
