"""The SQL fold, the Python fold, a snapshot and a replay agree on random histories."""

import random

import pytest
from msgspec import structs

from tests.desk import Desk
from walkaway.common.ranges import to_ranges
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.packs.packs import encode_snapshot
from walkaway.eventstore.sql.views import Tables
from walkaway.reports.verify import fold_differences, verify
from walkaway.submitter.effects.packer import PackSizes
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.read.builder import WorkflowBuilder

OUTCOMES = ["succeeded"] * 8 + ["failed", "failed", "timeout", "out_of_memory", "interrupted"]


def random_flow(chance):
    flow, names = WorkflowBuilder(name="random"), []
    for index in range(chance.randint(3, 25)):
        blockers = {
            chance.choice(["after", "after_any"]): chance.sample(names, min(len(names), chance.randint(0, 2)))
        }
        keys = {"cpus": chance.randint(1, 3), "retries": chance.randint(0, 2)}
        flow.add(
            "true", name=f"job{index}", **blockers, **(keys if chance.random() < 0.8 else {"rerun": False})
        )
        names.append(f"job{index}")
    flow.sweep("cases", n=f"1..{chance.randint(2, 12)}")
    flow.add("true", name="prep-{n}", sweep="cases", estimate="0.1s")
    flow.add("true", name="sim-{n}", sweep="cases", after=["prep-{n}"], estimate="0.1s")
    flow.add("true", name="post", after=["sim-*"])
    return flow


def act_as_runner(desk, runner, chance):
    record = runner.record
    if record is None or not runner.alive:
        return
    waiting = [job for job in record.held if job not in record.running]
    free = [
        job
        for job in waiting
        if job not in record.constrained_assignments or not record.constrained_assignments[job].after
    ]
    bound = any(each.after for each in record.constrained_assignments.values())
    move = chance.random()
    if move < 0.04:
        runner.die(chance.choice(["NODE_FAIL", "TIMEOUT", "OUT_OF_MEMORY"]))
    elif record.dismissed and not record.held:
        runner.leave(record.dismissed.reason)
    elif waiting and (move < 0.12 or (bound and not free)):
        runner.give_back(*waiting)
    elif free and move < 0.4:
        runner.start(*free[:2])
    elif jobs := [*record.running, *free][: chance.randint(1, 3)]:
        runner.run(*jobs, outcome=chance.choice(OUTCOMES))


def act_as_user(desk, chance):
    jobs = to_ranges(chance.sample(range(len(desk.state.job_states)), 2))
    requests = [
        (ev.CancelRequested, jobs),
        (ev.ResubmitRequested, jobs, chance.choice([None, Resize(cpus=2)])),
        (ev.PauseRequested,),
        (ev.ResumeRequested,),
        (ev.ResumeRequested,),
    ]
    desk.request(*chance.choice(requests), rounds=0)


def random_desk(folder, chance):
    sizes = PackSizes(commits=chance.choice([40, 2000]), commits_per_runner=0)
    desk = Desk(folder, random_flow(chance), sizes, max_materialize=chance.choice([5, 1000]), jobs_per_node=8)
    desk.grant()
    return desk


def play(desk, chance, rounds):
    for _ in range(rounds):
        if desk.pending() and chance.random() < 0.3:
            desk.grant(rounds=0)
        if chance.random() < 0.1:
            act_as_user(desk, chance)
        if chance.random() < 0.04:
            desk.take_over()
        desk.step()
        for runner in desk.runners:
            act_as_runner(desk, runner, chance)


@pytest.mark.parametrize("seed", range(25))
def test_every_fold_agrees(seed, tmp_path):
    chance = random.Random(seed)
    desk = random_desk(tmp_path, chance)
    play(desk, chance, chance.randint(20, 90))
    assert desk.all(ev.Assigned)

    loaded, replayed = History(desk.store), History(desk.store, stop=lambda *_: False)
    assert encode_snapshot(loaded.state) == encode_snapshot(replayed.state)
    # The live submitter's clock moves on in rounds that commit nothing, and only it keeps an index.
    live = structs.replace(desk.state, time=loaded.state.time, index_changes=None)
    assert structs.asdict(loaded.state) == structs.asdict(live)
    # One of these checks compares the SQL fold with the Python fold.
    assert [check for check in verify(desk.store) if not check.passed] == []


def test_the_comparison_notices_a_difference(tmp_path):
    desk = Desk(tmp_path, random_flow(random.Random(0)))
    history = History(desk.store, keep=True)
    history.state.job_states[0] += 1
    assert list(fold_differences(history.state, Tables(history))) == [
        "job (0, 'ready', 0) in SQL is (0, 'assigned', 0) in Python"
    ]
