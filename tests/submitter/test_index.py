"""The index is kept up change by change. After every round it must equal one that is built anew."""

import random

import pytest

from tests.desk import Desk, flow_of
from walkaway.common.ranges import ids_in, to_ranges
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import BLOCKED, DROPPED, READY
from walkaway.eventstore.format import events as ev
from walkaway.submitter.planning import policy
from walkaway.submitter.planning.index import dependencies, dependents, reach
from walkaway.submitter.planning.index.job_index import JobIndex
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.read.builder import WorkflowBuilder
from walkaway.workflow.update import matching


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """So that a few dozen jobs take the paths of a million."""
    for module in (reach, dependencies, dependents):
        monkeypatch.setattr(module, "BUCKET_BITS", 2)
    monkeypatch.setattr(dependencies, "SMALL_GATE", 3)
    monkeypatch.setattr(matching, "SPELLED_OUT_MAX", 4)
    monkeypatch.setattr(policy, "REACH_SAVED_FROM_JOBS", 1)
    monkeypatch.setattr(policy, "REACH_UNSAVED_JOBS_MIN", 1)


def queued(index):
    """Each ready job's place. A chain's rank is left out, since it depends on when the job was looked at."""
    return sorted(
        (job, queue.needs, queue.placement.at_least_s, queue.placement.failed_on)
        for line in index.ready._lines.values()
        for queue in line._queues.values()
        for job in ids_in(queue._spans)
    )


def watched(index):
    """For each blocked job, the gates that still hold it, each with the member whose end would move it."""
    tracker = index.dependencies
    return {
        job: {
            (wait.members, wait.any_outcome, wait.cursor)
            for wait in waits
            if wait.status == BLOCKED and job in wait.jobs and wait in tracker._watchers[wait.cursor]
        }
        for job, waits in tracker._blocked.items()
    }


def all_dependents(state, definitions, job):
    waits_for = {}
    for each in ids_in(state.select(*range(BLOCKED, DROPPED))):
        ref = definitions.locate(each)
        gates = definitions.metadata(ref).gates_of(each - ref.first)
        waits_for[each] = {one for gate in gates for one in ids_in(definitions.catalog.members(gate, ref))}
    found = set()
    while more := {each for each, blockers in waits_for.items() if blockers & {job, *found}} - found:
        found |= more
    return to_ranges(found)


class CheckedDesk(Desk):
    def validate(self):
        self.definitions = Definitions(self.state, self.store.read_job_file)
        super().validate()
        state, index = self.state, self.submitter._jobs
        anew = JobIndex(state, self.store.read_job_file)
        anew.ready.push(state.select(READY))
        anew.dependencies.classify(state.select(BLOCKED))
        assert queued(index) == queued(anew)
        assert watched(index) == watched(anew)
        job = state.position % len(state.job_states)
        expected = all_dependents(state, self.definitions, job)
        assert index.dependents.find(((job, job + 1),)) == anew.dependents.find(((job, job + 1),)) == expected


class EditedFile:
    """Listed jobs, two sweeps over a table, and a job behind those."""

    def __init__(self, chance):
        self.chance = chance
        self.order = [f"job{number}" for number in range(14)]  # A job waits only for those before it here.
        self.listed = {name: self.keys(name) for name in self.order[:10]}
        self.rows = {f"r{number}": self.row() for number in range(7)}
        self.first_keys, self.second_keys = {}, {"after": ["first-{row}"]}

    def row(self):
        return {"size": self.chance.choice("12"), "behind": self.chance.choice(self.order[:2])}

    def keys(self, name):
        earlier = self.order[: self.order.index(name)]
        blockers = self.chance.sample(earlier, min(len(earlier), self.chance.choice([0, 1, 1, 2, 5])))
        return {"command": "true", "cpus": 1, "key": "after", "blockers": blockers}

    def edit(self):
        chance = self.chance
        name, row = chance.choice(self.order[2:]), f"r{chance.randrange(9)}"
        keys = self.listed.setdefault(name, self.keys(name))
        match chance.randrange(11):
            case 0:
                keys["command"] += " again"
            case 1:
                keys["cpus"] = 3 - keys["cpus"]
            case 2:
                keys["key"] = "after" if keys["key"] == "after_any" else "after_any"
            case 3:
                keys["blockers"] = keys["blockers"][1:]
            case 4:
                self.order[2:] = chance.sample(self.order[2:], len(self.order) - 2)
                self.listed = {each: self.keys(each) for each in self.listed}
            case 5:
                del self.listed[name]
            case 6 if len(self.rows) > 5:
                self.rows.pop(row, None)
            case 7 | 8:
                self.rows[row] = self.row()
            case 9:
                self.first_keys = chance.choice(
                    [{}, {"cpus": 2}, {"after": ["{behind}"]}, {"after": ["job0"]}]
                )
            case 10:
                key, target = chance.choice(["after", "after_any"]), chance.choice(["first-{row}", "first-*"])
                self.second_keys = {key: [target]}

    def flow(self):
        flow = WorkflowBuilder(name="test")
        for name, keys in self.listed.items():
            waits = {keys["key"]: [each for each in keys["blockers"] if each in self.listed]}
            flow.add(keys["command"], name=name, cpus=keys["cpus"], **waits)
        table = flow.sweep("table", rows=[{"row": name, **row} for name, row in self.rows.items()])
        flow.add("true {size}", name="first-{row}", sweep=table, **self.first_keys)
        flow.add("true", name="second-{row}", sweep=table, **self.second_keys)
        flow.add("true", name="last", after=["second-*"])
        return flow


def work(desk, chance, failing):
    if desk.state.unfinished and not any(each.alive for each in desk.runners):
        desk.join_worker()
    for runner in (each for each in desk.runners if each.alive):
        if runner.record.dismissed and not runner.record.held:
            runner.write(ev.Sealed(True, "finished", ""))
            runner.alive = False
        # A job that was sent behind its blockers is handed back, as a runner does if one of them fails.
        elif bound := [job for job, each in runner.record.constrained_assignments.items() if each.after]:
            runner.give_back(*bound)
        elif held := list(runner.record.held):
            outcome = "failed" if chance.random() < failing else "succeeded"
            runner.run(
                *chance.sample(held, min(len(held), 2)), outcome=outcome, seconds=chance.choice([0.1, 400])
            )
    desk.step()


@pytest.mark.parametrize("seed", range(30))
def test_the_index_equals_a_rebuilt_one_after_every_request(tmp_path, seed):
    chance = random.Random(seed)
    file = EditedFile(chance)
    desk = CheckedDesk(tmp_path, file.flow(), max_materialize=chance.choice([None, None, 12]))
    for _ in range(25):
        jobs = to_ranges([chance.choice([*ids_in(desk.state.present)])])
        match chance.choice(["update"] * 4 + ["work"] * 4 + ["cancel", "resubmit", "resubmit", "take over"]):
            case "update":
                file.edit()
                desk.update(file.flow(), rounds=1)
            case "work":
                work(desk, chance, failing=0.25)
            case "cancel":
                desk.request(ev.CancelRequested, jobs, rounds=1)
            case "resubmit":
                desk.request(ev.ResubmitRequested, jobs, chance.choice([None, Resize(cpus=2)]), rounds=1)
            case "take over":
                desk.take_over()
                desk.step()
    assert not any(event.error for event in desk.all(ev.Acknowledged))
    for _ in range(200):
        if not desk.state.unfinished:
            break
        work(desk, chance, failing=0)
    assert not desk.state.unfinished


def count_chunk_reads(desk, monkeypatch):
    names, read = [], desk.store.read_job_file
    monkeypatch.setattr(desk.store, "read_job_file", lambda name: names.append(name) or read(name))
    desk.take_over()
    found = desk.submitter._jobs.dependents.find(desk.jobs("a3-1"))
    assert found == desk.jobs("b3-1")
    return len([name for name in names if name[-6].isdigit() and name != reach.REACH_FILE])


@pytest.mark.parametrize(
    ("content", "reads"), [(None, 1), (b"", 12), (b'{"checksum":"00000000","chunks":[]}', 12)]
)
def test_a_new_submitter_reads_only_the_chunks_that_wait_for_a_job(tmp_path, monkeypatch, content, reads):
    jobs = {f"a{n}-{{i}}": {"sweep": {"i": "1..4"}} for n in range(6)}
    jobs |= {f"b{n}-{{i}}": {"sweep": {"i": "1..4"}, "after": f"a{n}-{{i}}"} for n in range(6)}
    desk = Desk(tmp_path, flow_of(**jobs))
    desk.host.retiring = True
    desk.step()
    if content is not None:
        (tmp_path / "jobs" / reach.REACH_FILE).write_bytes(content)
    assert count_chunk_reads(desk, monkeypatch) == reads
