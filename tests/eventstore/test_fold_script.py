"""fold.sql, run by DuckDB with none of our Python, agrees with the Python fold."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random
from typing import get_args

import duckdb
import pytest

from chaos.simulator.faults import Storm
from chaos.simulator.user import User
from chaos.simulator.workloads import Workload
from chaos.simulator.world import World
from tests.contract.surface import HERE as CONTRACT
from tests.desk import Desk, flow_of
from walkaway.common.errors import DamageError
from walkaway.eventstore.fold.definitions import Definitions
from walkaway.eventstore.fold.state import STATE_NAMES
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.format.commit import TOMBSTONE
from walkaway.eventstore.format.versions import FEATURES
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store
from walkaway.eventstore.log.stream import Stream
from walkaway.eventstore.packs.parquet import ParquetCodec
from walkaway.eventstore.sql.fold import FOLD_SCRIPT, fold_folder, summarize_folder
from walkaway.reports.liveness import recorded_status
from walkaway.reports.summary import summarize
from walkaway.submitter.effects.packer import PackSizes
from walkaway.workflow.read.builder import WorkflowBuilder

SEEDS = 24

BARE_DUCKDB = """
import json, os, sys, duckdb
script, results = open(sys.argv[1]).read(), []
for folder in sys.argv[2:]:
    os.chdir(folder)
    connection = duckdb.connect(config={"threads": 1})
    connection.execute("set enable_progress_bar = false").execute(script)
    summary = connection.sql("from workflow")
    results.append({
        "summary": dict(zip(summary.columns, summary.fetchall()[0])),
        "jobs": connection.sql("select id, name, state, attempts from job_states").fetchall(),
        "order": connection.sql("from (select line, stream, seq from _log where type is null "
            "and position is not null) order by line").fetchall(),
    })
assert not any(name.startswith("walkaway") for name in sys.modules)
print(json.dumps(results))
"""


def by_bare_duckdb(*folders):
    command = [sys.executable, "-I", "-c", BARE_DUCKDB, FOLD_SCRIPT, *folders]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def assert_agrees_with_python(folder, folded):
    store = open_store(folder)
    history = History(store, keep=True)
    history.include_tails()
    state = history.state
    summary = summarize(state, recorded_status(state))
    summary["jobs"].setdefault("removed", 0)  # A struct of DuckDB's always has the same fields.
    assert folded["summary"] == summary, folder

    catalog, names = Definitions(state, store.read_job_file).catalog, {}
    for first in state.chunks.values():
        ref = catalog.locate(first)
        chunk = catalog.chunk(ref)
        names |= {first + offset: chunk.name(offset, first + offset) for offset in range(ref.count)}
    jobs = [
        [job, names.get(job), STATE_NAMES[code], state.starts(job)]
        for job, code in enumerate(state.job_states)
    ]
    assert folded["jobs"] == jobs, folder

    unpacked = [
        [each.line, each.commit.stream, each.commit.number] for each in history.entries() if each.position
    ]
    assert folded["order"][-len(unpacked) :] == unpacked, folder
    return history


def write_simulated_folder(seed, folder):
    """Two seeds in three are cut off just after a runner's commit, which no cut covers yet."""
    rng = Random(f"plan {seed}")
    with World(seed, local=rng.random() < 0.15) as world:
        user, workload = User(world), Workload(rng, local=world.local)
        if workload.setup_fails:
            world.oracle.true_causes.add("setup_failed")
        storm = Storm(world, user, workload, rng)
        storm.begin()
        world.pack_sizes = PackSizes(rng.choice((8, 20, 2000)), 10_000, 0, 0)
        files, cut_off_at = {}, rng.randint(3, 30)

        def cut_off(call):
            nonlocal cut_off_at
            if call.op == "link" and call.done and "/runners/" in call.subject:
                cut_off_at -= 1
                if cut_off_at == 0:
                    files.update(world.fs.files)
                    world.kernel.pause()

        if seed % 3:
            world.kernel.hooks.append(cut_off)
        user.submit(workload.spec)
        if not files:
            world.run_for(storm.until_s)
        if not files:
            user.see_to_the_end()
        assert files or not world.kernel.violations  # A run that is cut off counts as one that never ends.
        for name, data in (files or world.fs.files).items():
            path = folder / Path(name).relative_to(world.root)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return folder


def test_it_agrees_on_the_simulators_histories(tmp_path, monkeypatch):
    for module in ("world", "user"):
        monkeypatch.setattr(f"chaos.simulator.{module}.MemoryCodec", ParquetCodec)
    folders = [write_simulated_folder(seed, tmp_path / str(seed)) for seed in range(SEEDS)]
    histories = list(map(assert_agrees_with_python, folders, by_bare_duckdb(*folders)))

    # The seeds must go on covering the cases that are hard for a reader.
    assert {bool(history.packed) for history in histories} == {True, False}
    assert any(history.state.freed for history in histories)
    assert any(history.packed and history.entries()[-1].position is None for history in histories)
    seen = {STATE_NAMES[code] for history in histories for code in history.state.job_states}
    assert seen == set(STATE_NAMES)


def test_it_agrees_on_a_folder_of_1_0_and_on_dropped_jobs_with_no_runner(tmp_path):
    flow = WorkflowBuilder(name="it's a sweep")
    flow.add("true")
    flow.sweep("cases", n="1..9000")
    flow.add("true", name="sim-{n}", sweep="cases")
    desk = Desk(tmp_path, flow, max_materialize=4)
    desk.request(ev.CancelRequested, ((2, 3), (8000, 8010)))
    desk.request(ev.ResubmitRequested, ((8005, 8007),))
    assert [event.undo for event in desk.all(ev.Dropped)] == [False, True]

    folders = [CONTRACT / "format-1", desk.store.layout.root]
    old, new = by_bare_duckdb(*folders)
    assert_agrees_with_python(folders[0], old)
    assert_agrees_with_python(folders[1], new)
    assert new["jobs"][0] == [0, "1", "ready", 0]
    assert new["jobs"][8004:8006] == [[8004, None, "canceled", 0], [8005, None, "unmaterialized", 0]]


@pytest.fixture
def old(tmp_path):
    """It has 28 control commits. Number 24 holds the newest Packed, which reaches through 20."""
    return shutil.copytree(CONTRACT / "format-1", tmp_path / "output")


def control(folder, number):
    return folder / f"events/control/000000/{number:09d}.jsonl"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def job_states(folder):
    return fold_folder(folder).sql("from job_states").fetchall()


@pytest.mark.parametrize("name", ["it's [a] *földer?/jobs/k=v", "back\\slash"])
def test_debris_and_the_folders_name_change_nothing(old, name):
    expected = job_states(old)
    folder = shutil.copytree(old, old.parent / name)
    (runner,) = folder.glob("events/runners/0/*")
    shutil.copytree(runner, runner.with_name(f".{runner.name}"))
    for debris in (
        "control/000000/.000000029.jsonl",
        "control/000000/29 copy.jsonl",
        "packs/000009-000000027.parquet",
    ):
        (folder / "events" / debris).write_text("debris")
    assert job_states(folder) == expected
    assert [tuple(row) for row in by_bare_duckdb(folder)[0]["jobs"]] == expected


def test_a_named_folder_is_not_taken_for_a_pattern(old):
    folder = old.rename(old.with_name("it's [a] *folder?"))
    connection = duckdb.connect().execute("set variable output = ?", [str(folder)])
    assert connection.execute(FOLD_SCRIPT.read_text()).sql("select count(name) from job_states").fetchall()[
        0
    ] == (10,)


DAMAGE = {
    "000000025.jsonl is missing": lambda folder: control(folder, 25).unlink(),
    "000000028.jsonl is missing": lambda folder: control(folder, 28).unlink(),
    "000000025.jsonl is damaged": lambda folder: control(folder, 25).write_bytes(
        control(folder, 25).read_bytes()[:-5]
    ),
    "000000024.jsonl is damaged": lambda folder: control(folder, 24).write_bytes(b""),
    "000000025.jsonl was packed": lambda folder: control(folder, 25).write_bytes(TOMBSTONE),
    "000000024.jsonl was packed": lambda folder: control(folder, 24).write_bytes(TOMBSTONE),
    "000000025.jsonl does not follow": lambda folder: edit(
        control(folder, 25), '"previous":"', '"previous":"x'
    ),
    "000000025.jsonl has a newer format": lambda folder: edit(
        control(folder, 25), '"format":1', '"format":2'
    ),
    "000000025.jsonl holds an event": lambda folder: edit(control(folder, 25), '"type":"', '"type":"New'),
    "too old .* uses warp": lambda folder: edit(
        control(folder, 28), '"note":{', '"note":{"requires":["warp"],'
    ),
    "000000011.parquet": lambda folder: (folder / "events/packs/000002-000000011.parquet").unlink(),
    "not the output folder": lambda folder: shutil.rmtree(folder / "events"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(old, message):
    DAMAGE[message](old)
    with pytest.raises(DamageError, match=message):
        summarize_folder(old)


def test_a_runner_that_has_read_a_lost_control_commit_shows_the_gap(tmp_path):
    desk = Desk(tmp_path, flow_of(only={}))
    desk.grant().start("only")
    root = Path(desk.store.layout.root)
    for path in (control(root, desk.state.position), *root.glob("events/control/reached-*")):
        path.unlink()
    with pytest.raises(DamageError, match=f"{desk.state.position:09d}.jsonl is missing"):
        summarize_folder(root)


def test_it_reads_a_history_that_the_python_fold_refuses(old):
    store = open_store(old)
    history = History(store)
    stream = Stream(store, "control", history.state.position, history.state.last_id)
    stream.append(stream.draft([ev.Unblocked(((8, 9),))], "test", 0.0, note=history.note))
    with pytest.raises(DamageError, match="cannot be folded"):
        History(store)
    (old / "jobs/dbd98eb160e4/0.json").unlink()
    assert job_states(old)[::8] == [(0, None, "succeeded", 1), (8, "broken", "ready", 1)]


def test_the_script_knows_this_releases_features_and_events(old):
    known = "select getvariable('known_features'), getvariable('known_events')"
    features, events = fold_folder(old).sql(known).fetchall()[0]
    assert set(features) == set(FEATURES)
    assert set(events) == {kind.__name__ for kind in get_args(ev.ControlEvent | ev.RunnerEvent)}
