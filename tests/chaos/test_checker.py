"""Each check, on a history written by hand to break it."""

import json
import os
import subprocess
import sys
import zlib
from dataclasses import replace

import duckdb
import pytest

from chaos.checker import Run, check_folder, read_runs, recorded_command

NODE = {"cpus": 2, "memory_bytes": 1000, "gpus": 1}
A, B, ONCE, RETRIED = range(4)  # B waits for A.
NEEDS = [{}, {}, {"rerun": False}, {"retries": 1}]
CHUNK = {
    "commands": ["record_run"] * 4,
    "names": ["a", "b", "once", "retried"],
    "needs": NEEDS,
    "needs_index": [0, 1, 2, 3],
    "gates": [{"own": [[A, A + 1]]}],
    "gate_indexes": [[], [0], [], []],
}
TOMBSTONE = b'{"format":1,"tombstone":true}\n'


def event(kind, **fields):
    return {"type": kind, **fields}


def one(job):
    return [[job, job + 1]]


def intent(number, **more):
    fields = {"number": number, "token": str(number), "group": "default", "nodes": 1, "walltime_s": 3600}
    return event("AllocationIntended", **fields | more)


class Script:
    """An output folder with four jobs, and runners r1 and r2 admitted on allocations 1 and 2."""

    def __init__(self, root, **limits):
        self.root, self.heads, self.uncut, self.order, self.requests = root, {}, {}, [], 0
        (root / "jobs/batch").mkdir(parents=True)
        (root / "jobs/batch/0.json").write_text(json.dumps(CHUNK))
        groups = {"default": {"max_nodes": 2, "walltime_s": 3600}}
        self.decide(
            event("Created", settings={"backend": "slurm", "groups": groups, "limits": limits}), epoch=0
        )
        self.decide(
            event("LeaseAcquired", epoch=1),
            event("Added", batch="batch", first=0, counts=[4]),
            event("Materialized", first=0, count=4, chunk="batch/0.json", chunk_first=0),
        )
        for number in (1, 2):
            self.decide(intent(number))
            self.join(f"r{number}", number)

    def path(self, stream, number):
        folder = "control" if stream == "control" else f"runners/0/{stream}"
        return self.root / f"events/{folder}/000000/{number:09d}.jsonl"

    def write(self, stream, *events, **fields):
        number = self.heads[stream] = self.heads.get(stream, 0) + 1
        previous = f"{stream}{number - 1}" if number > 1 else ""
        header = {"id": f"{stream}{number}", "previous": previous, "writer": stream, "count": len(events)}
        lines = (json.dumps(each, separators=(",", ":")) + "\n" for each in (header | fields, *events))
        covered = "".join(lines).encode()[1:]
        self.path(stream, number).parent.mkdir(parents=True, exist_ok=True)
        self.path(stream, number).write_bytes(
            b'{"format":1,"checksum":"%08x",%s' % (zlib.crc32(covered), covered)
        )
        if stream != "control":
            self.uncut[stream] = number
        self.order.append((stream, number))

    def decide(self, *events, **fields):
        cut, self.uncut = self.uncut, {}
        self.write("control", *events, **{"epoch": 1, "cut": cut} | fields)

    def join(self, runner, allocation):
        self.write(runner, event("Joined", process={"host": runner}, node=NODE, token=str(allocation)))
        self.decide(event("Admitted", runner=runner, slots=2, allocation=allocation))

    def ask(self, kind, *effects, seen=None, **fields):
        self.requests += 1
        self.write("control", event(kind, id=str(self.requests), seen=seen or {}, **fields))
        self.decide(*effects, event("Acknowledged", request=str(self.requests)))

    def assign(self, job, runner="r1", attempt=1, **more):
        usual = {"needs": NEEDS[job], "chunk": "batch/0.json"}
        self.decide(event("Assigned", runner=runner, jobs=one(job), attempt=attempt, **usual | more))

    def start(self, job, runner="r1", attempt=1, **more):
        self.assign(job, runner, attempt, **more)
        self.write(runner, event("Started", job=job, attempt=attempt))

    def end(self, job, outcome="succeeded", runner="r1", attempt=1):
        self.write(runner, event("Ended", job=job, attempt=attempt, outcome=outcome))
        self.decide()

    def run(self, job, outcome="succeeded", runner="r1", attempt=1):
        self.start(job, runner, attempt)
        self.end(job, outcome, runner, attempt)

    def requeue(self, job, reason):
        self.decide(event("Requeued", jobs=one(job), reason=reason))

    def seal(self, runner, reason="dead", detail=""):
        self.write(runner, event("Sealed", by_runner=False, reason=reason, detail=detail), writer="epoch 1")

    def lose(self, job, reason="dead", detail=""):
        self.start(job)
        self.seal("r1", reason, detail)
        self.decide(event("Released", runner="r1", lost=one(job)))
        self.requeue(job, "interrupted")

    def pack(self, spoil=lambda rows: rows):
        lines = [(*key, line) for key in self.order for line in self.path(*key).read_text().splitlines()]
        rows = spoil([(number, *line) for number, line in enumerate(lines)])
        path = self.root / "events/packs/1.parquet"
        path.parent.mkdir()
        with duckdb.connect() as database:
            database.execute("create table pack (line int, stream text, seq int, data text)")
            database.executemany("insert into pack values (?, ?, ?, ?)", rows)
            database.table("pack").write_parquet(str(path))
        for key in self.order[1:]:
            self.path(*key).write_bytes(TOMBSTONE)
        self.decide(event("Packed", packs=[{"name": path.name, "checksum": zlib.crc32(path.read_bytes())}]))

    def complete(self):
        for job in range(4):
            self.run(job)
        self.decide(event("Finished", verdict="succeeded"))
        return [Run(name, 1, "r1", 1, job, job + 0.5, 0) for job, name in enumerate(CHUNK["names"])]

    def check(self, runs=(), must_finish=False):
        return [str(each) for each in check_folder(self.root, runs, must_finish=must_finish)]


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


def assert_found(violations, promise, words):
    assert any(each.startswith(promise) and words in each for each in violations), violations


def test_a_sound_history_passes_before_and_after_packing(script):
    runs = script.complete()
    assert script.check(runs, must_finish=True) == []
    script.pack()
    assert script.check(runs, must_finish=True) == []


def test_reruns_that_are_asked_for_or_earned_pass(script):
    script.run(RETRIED, "failed")
    script.requeue(RETRIED, "retry")
    script.run(RETRIED, "failed", attempt=2)
    script.decide(event("Failed", jobs=one(RETRIED)))
    script.run(A, "failed")
    script.decide(event("Failed", jobs=one(A)), event("Canceled", jobs=one(B), reason="dependency"))
    script.ask("ResubmitRequested", event("Requeued", jobs=[[A, B + 1]], reason="resubmit"), jobs=one(A))
    assert script.check() == []


def drop_a_line(rows):
    return [(line + (line > 3), *rest) for line, *rest in rows]


def move_a_commit_last(rows):
    rows = sorted(rows, key=lambda row: row[1:3] == ("r1", 1))
    return [(line, *row[1:]) for line, row in enumerate(rows)]


def rewrite(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))


OWN_SEAL = event("Sealed", by_runner=True, reason="idle")
MATERIALIZED = event("Materialized", first=0, count=1, chunk="batch/0.json", chunk_first=0)

BROKEN = {
    "P5 checksum": lambda s: rewrite(s.path("control", 2), b'"epoch":1', b'"epoch":7'),
    "P5 should hold": lambda s: s.decide(count=3),
    "P5 number is missing": lambda s: s.path("control", 3).unlink(),
    "P5 does not name the commit before": lambda s: s.decide(previous="other"),
    "P5 no pack has it": lambda s: s.path("control", 3).write_bytes(TOMBSTONE),
    "P5 free again": lambda s: (s.pack(), s.path("control", 3).unlink()),
    "P5 differs from its copy": lambda s: (s.pack(), s.path("control", 3).write_bytes(b"stale\n")),
    "P5 missing or damaged": lambda s: (s.pack(), (s.root / "events/packs/1.parquet").unlink()),
    "P5 skips or repeats": lambda s: s.pack(drop_a_line),
    "P5 another order": lambda s: s.pack(move_a_commit_last),
    "P5 after losing the lease": lambda s: (s.decide(event("LeaseAcquired", epoch=2), epoch=2), s.decide()),
    "P5 follows epoch": lambda s: s.decide(event("LeaseAcquired", epoch=3), epoch=3),
    "P5 without the lease": lambda s: s.decide(event("Resumed"), epoch=0),
    "P5 its cut takes": lambda s: s.decide(cut={"r1": 9}),
    "P5 whose cut covers it": lambda s: (s.write("r1", position=99), s.decide()),
    "P5 history does not have": lambda s: s.assign(A, "stranger"),
    "P5 before what its user saw": lambda s: s.ask("ResumeRequested", seen={"r1": 5}),
    "P5 is called attempt": lambda s: s.run(A, attempt=2),
    "P5 not materialized": lambda s: s.requeue(9, "retry"),
    "P4 follows a seal": lambda s: (s.seal("r1"), s.write("r1")),
    "P4 handed out while r1 has it": lambda s: (s.assign(A), s.assign(A, "r2")),
    "P4 without a seal": lambda s: s.decide(event("Released", runner="r1")),
    "P4 put back in line": lambda s: (s.assign(A), s.requeue(A, "interrupted")),
    "P4 starts unassigned": lambda s: (s.write("r1", event("Started", job=A, attempt=1)), s.decide()),
    "P4 ends without running": lambda s: s.end(A),
    "P4 returned though it started": lambda s: (
        s.start(A),
        s.write("r1", event("Returned", jobs=one(A))),
        s.decide(),
    ),
    "P4 while jobs run": lambda s: (s.start(A), s.write("r1", OWN_SEAL), s.decide()),
    "P3 handed out again unasked": lambda s: (s.run(A), s.assign(A, attempt=2)),
    "P3 handed out after it started": lambda s: (s.lose(ONCE), s.assign(ONCE, "r2", 2)),
    "P3 'resubmit' rerun": lambda s: (s.run(A), s.requeue(A, "resubmit")),
    "P3 'retry' rerun": lambda s: (s.run(A, "failed"), s.requeue(A, "retry")),
    "P3 'interrupted' rerun": lambda s: (s.run(A, "failed"), s.requeue(A, "interrupted")),
    "P3 'bad_node' rerun": lambda s: (s.run(A, "failed"), s.requeue(A, "bad_node")),
    "P3 with a retry left": lambda s: (
        s.run(RETRIED, "failed"),
        s.decide(event("Failed", jobs=one(RETRIED))),
    ),
    "P3 succeeded, and is declared failed": lambda s: (s.run(A), s.decide(event("Failed", jobs=one(A)))),
    "P3 canceled without cause": lambda s: s.decide(event("Canceled", jobs=one(B), reason="dependency")),
    "P3 ends as canceled": lambda s: s.run(A, "canceled"),
    "P3 stopped unasked": lambda s: s.decide(event("Stopped", runner="r1", jobs=one(A), then="cancel")),
    "P3 other jobs than it holds": lambda s: (
        s.assign(A),
        s.seal("r1"),
        s.decide(event("Released", runner="r1")),
    ),
    "P3 sealed or was never admitted": lambda s: (s.seal("r1"), s.assign(A)),
    "P3 applied twice": lambda s: (s.ask("PauseRequested"), s.decide(event("Acknowledged", request="1"))),
    "P3 added twice": lambda s: s.decide(event("Added", batch="batch", first=4, counts=[4])),
    "P3 materialized twice": lambda s: s.decide(MATERIALIZED),
    "P3 finishes with jobs": lambda s: s.decide(event("Finished", verdict="succeeded")),
    "P3 said to have succeeded": lambda s: (
        s.ask("CancelRequested", event("Canceled", jobs=[[0, 4]], reason="workflow")),
        s.decide(event("Finished", verdict="succeeded")),
    ),
    "P6 max_nodes is 2": lambda s: s.decide(intent(3)),
    "P6 condemned or over": lambda s: (s.decide(event("Condemned", numbers=[1])), s.assign(A)),
    "P6 not on record": lambda s: s.join("r3", None),
    "P6 handed out while the workflow is paused": lambda s: (
        s.decide(event("Paused", cause="x")),
        s.assign(A),
    ),
    "P6 ordered while the workflow is paused": lambda s: s.decide(
        event("Paused", cause="x"), intent(3, after=[1])
    ),
    "P6 resumes unasked": lambda s: s.decide(event("Resumed")),
    "P2 'requested'": lambda s: s.decide(event("Paused", cause="requested")),
    "P2 'max_failures'": lambda s: s.decide(event("Paused", cause="max_failures")),
    "P2 'max_node_hours'": lambda s: s.decide(event("Paused", cause="max_node_hours")),
    "P2 'no_progress'": lambda s: s.decide(event("Paused", cause="no_progress")),
    "P3 a definition that it has no more": lambda s: s.assign(A, chunk="old/0.json"),
    "P3 redefined unasked": lambda s: s.decide(event("Redefined", batch="batch")),
    "P3 removed without cause": lambda s: s.decide(event("Removed", jobs=one(A))),
    "P3 with the old settings": lambda s: (
        s.decide(event("NodesReconfigured", change={"file": "nodes.json"})),
        s.assign(A),
    ),
    "P8 of the pool db": lambda s: s.assign(A, needs={"uses": [["db", 1]]}),
    "P7 another than the runner": lambda s: s.write("r1", writer="r2"),
    "order blocker 0 is waiting": lambda s: s.assign(B),
    "order starts before blocker": lambda s: (s.assign(A), s.start(B, after=[[A, 1]]), s.decide()),
    "capacity [3, 0, 0]": lambda s: (s.start(A), s.start(ONCE), s.start(RETRIED), s.decide()),
    "capacity [1, 0, 2]": lambda s: (s.start(A, needs={"gpus": 2}), s.decide()),
    "capacity whole nodes": lambda s: (s.assign(A, alone=True, partners=["r2"]), s.assign(ONCE, "r2")),
}


@pytest.mark.parametrize("expected", BROKEN)
def test_a_broken_history_is_named(script, expected):
    assert script.check() == []
    BROKEN[expected](script)
    assert_found(script.check(), *expected.split(" ", 1))


def test_limits_on_hours_and_failures(tmp_path):
    script = Script(tmp_path, max_node_hours=2.5, max_failures=1)
    script.run(A, "failed")
    script.decide(event("Failed", jobs=one(A)))
    assert script.check() == []
    script.decide(intent(3, after=[1]))
    script.assign(ONCE)
    assert_found(script.check(), "P6", "3 node-hours")
    assert_found(script.check(), "P6", "max_failures is 1")


def test_what_must_hold_at_the_end(script):
    assert_found(script.check(must_finish=True), "P1", "not finished")
    runs = script.complete()
    script.write("control", event("PauseRequested", id="late", seen={}))
    script.write("r2", event("Ended", job=A, attempt=2, outcome="succeeded"))
    assert_found(script.check(runs, must_finish=True), "P1", "never answered")
    assert_found(script.check(runs, must_finish=True), "P3", "never became history")


FALSE_RECORDS = {
    "P3 history does not have it": lambda runs: [*runs, replace(runs[A], job="ghost")],
    "P3 unassigned": lambda runs: [*runs, replace(runs[A], started=9, ended=10)],
    "P3 was not: None": lambda runs: runs[:-1],
    "P3 exit_code=1": lambda runs: [*runs[:-1], replace(runs[-1], exit_code=1)],
    "P3 signalled=True": lambda runs: [*runs[:-1], replace(runs[-1], signalled=True)],
    "order before a had succeeded": lambda runs: [replace(runs[A], ended=1.2), *runs[1:]],
    "capacity really used": lambda runs: [runs[A], *(replace(run, ended=9) for run in runs[1:])],
}


@pytest.mark.parametrize("expected", FALSE_RECORDS)
def test_runs_that_belie_history_are_named(script, expected):
    assert_found(script.check(FALSE_RECORDS[expected](script.complete())), *expected.split(" ", 1))


@pytest.mark.parametrize(
    ("reason", "detail", "void"),
    [("dead", "FAILED", False), ("dead", "NODE_FAIL", True), ("silent", "", True)],
)
def test_two_live_attempts_pass_only_where_the_first_was_cut_off(script, reason, detail, void):
    script.lose(A, reason, detail)
    script.run(A, runner="r2", attempt=2)
    found = script.check([Run("a", 1, "r1", 1, 0, 10, 0), Run("a", 2, "r2", 2, 5, 15, 0)])
    assert ["twice at once" in each for each in found] == ([] if void else [True])


def test_a_second_real_start_of_a_job_that_may_not_rerun(script):
    script.assign(ONCE)
    script.seal("r1")
    script.decide(event("Released", runner="r1", returned=one(ONCE)))
    script.run(ONCE, runner="r2")
    second = Run("once", 1, "r2", 2, 5, 6, 0)
    assert script.check([second]) == []
    assert_found(script.check([Run("once", 1, "r1", 1, 0), second]), "P3", "ran 2 times")


def test_jobs_that_really_ran_on_too_many_nodes(script):
    script.decide(intent(3, adopted=True))
    script.join("r3", 3)
    places = {A: "r1", ONCE: "r2", RETRIED: "r3"}
    for job, runner in places.items():
        script.run(job, runner=runner)
    runs = [Run(CHUNK["names"][job], 1, runner, 1, 0, 1, 0) for job, runner in places.items()]
    assert_found(script.check(runs), "P6", "really ran on 3 nodes")


def test_a_real_job_records_its_start_and_end(tmp_path):
    folder = tmp_path / "it's here"
    folder.mkdir()
    for attempt, body in enumerate(("exit 3", "kill -9 $$"), 1):
        names = {"WALKAWAY_JOB_NAME": "a $b 'c'", "WALKAWAY_ATTEMPT": str(attempt), "SLURMD_NODENAME": "n7"}
        subprocess.run(["bash", "-c", recorded_command(folder, body)], env=os.environ | names, check=False)
    (folder / "cut-short.start").write_text("1\nn7\n")
    ended, killed = read_runs(folder)
    assert (ended.job, ended.attempt, ended.host, ended.exit_code) == ("a $b 'c'", 1, "n7", 3)
    assert ended.started <= ended.ended <= killed.started
    assert (killed.attempt, killed.ended, killed.exit_code) == (2, None, None)


def test_a_real_local_workflow_passes(tmp_path):
    command = recorded_command(tmp_path)
    jobs = [
        {"name": "first-{i}", "command": command, "sweep": {"i": "1..3"}},
        {"name": "last", "command": command, "after": ["first-*"]},
    ]
    (tmp_path / "flow.json").write_text(json.dumps({"jobs": jobs}))
    submit = [sys.executable, "-m", "walkaway", "submit", "flow.json", "--local", "-o", "output"]
    subprocess.run(submit, cwd=tmp_path, check=True, capture_output=True)
    runs = read_runs(tmp_path)
    assert len(runs) == 4
    assert check_folder(tmp_path / "output", runs) == []
    assert [each.promise for each in check_folder(tmp_path / "output", runs[:-1])] == ["P3"]


def test_the_checker_imports_nothing_of_the_product(pytestconfig):
    code = "import sys, chaos.checker; sys.exit('walkaway' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=False).returncode == 0
    )
