import os

import pytest

from tests.desk import Desk, flow_of
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.sql.views import QueryError, Tables, views
from walkaway.submitter.effects.packer import PackSizes
from walkaway.workflow.model.jobs import Resize
from walkaway.workflow.read.builder import WorkflowBuilder


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """It has packs, in a folder whose name means something to SQL and to a glob."""
    folder = tmp_path_factory.mktemp("tables") / "it's [a] *folder?" / "k=v"
    flow = flow_of(good={"memory": "1G"}, bad={"retries": 1}, doomed={"after": ["bad"]}, lost={}, spare={})
    desk = Desk(folder, flow, PackSizes(commits=6, commits_per_runner=0), max_nodes=1)
    runner = desk.grant()
    runner.run("good", seconds=2.5, cpu_seconds=2.0, max_rss_bytes=5)
    for _ in range(2):
        runner.run("bad", outcome="failed", exit_code=7)
        desk.step()
    runner.start("lost")
    runner.die()
    desk.step(6)
    desk.request(ev.ResubmitRequested, desk.jobs("spare"), Resize(cpus=3))
    assert desk.state.packed
    return desk


@pytest.fixture
def tables(desk):
    return Tables(History(desk.store, keep=True))


def test_jobs(tables):
    assert tables.query(
        "select name, state, attempts, exit_code, cpus, memory_bytes, reason from jobs order by id"
    ).fetchall() == [
        ("good", "succeeded", 1, 0, 1, 1 << 30, None),
        ("bad", "failed", 2, 7, 1, None, None),
        ("doomed", "canceled", 0, None, 1, None, "dependency"),
        ("lost", "ready", 1, None, 1, None, None),
        ("spare", "ready", 0, None, 3, None, None),
    ]


def test_attempts(tables):
    columns = "job, attempt, outcome, host, allocation, seconds, ended is not null"
    assert tables.query(f"select {columns} from attempts order by job_id, attempt").fetchall() == [
        ("good", 1, "succeeded", "n1", 1, 2.5, True),
        ("bad", 1, "failed", "n1", 1, 1.0, True),
        ("bad", 2, "failed", "n1", 1, 1.0, True),
        ("lost", 1, "lost", "n1", 1, None, True),
        ("spare", None, "returned", "n1", 1, None, False),
    ]


def test_runners_allocations_and_leases(tables):
    assert tables.query("select host, exit_reason, exit_detail from runners").fetchall() == [
        ("n1", "dead", "NODE_FAIL")
    ]
    assert tables.query("select number, standby, state from allocations order by 1").fetchall() == [
        (1, False, "ended"),
        (2, True, "pending"),
        (3, True, "pending"),
    ]
    assert tables.query("select epoch, host, ended from leases").fetchall() == [(1, "head", None)]


@pytest.mark.parametrize(
    "statement",
    [
        "copy jobs to '{jobs}/x.csv'",
        "select 1; select 2",
        "create table t as select 1",
        "drop view jobs",
        "attach '{jobs}/x.db'",
        "install httpfs",
        "set enable_external_access = true",
        "export database '{jobs}/x'",
        "call checkpoint()",
        "with gone as (delete from _recent returning *) select * from gone",
        "select * from read_text('/etc/hostname')",
        "select * from read_text('{jobs}/first/batch.json')",
        "select * from '{jobs}/first/batch.json'",
        "select (select count(*) from glob('/*'))",
        "select * from query('select 1')",
        "select * from enable_logging(storage = 'file', storage_path = '{jobs}/log')",
        "",
    ],
)
def test_a_query_reads_the_views_and_nothing_else(desk, tables, statement):
    jobs = desk.store.layout.jobs
    before = sorted(os.listdir(jobs))
    with pytest.raises(QueryError):
        list(tables.fetch(tables.query(statement.format(jobs=jobs.replace("'", "''")))))
    assert sorted(os.listdir(jobs)) == before
    assert tables.query("select count(*) from jobs").fetchall() == [(5,)]


@pytest.mark.parametrize(
    "statement",
    [
        "describe jobs",
        "summarize attempts",
        "from JOBS;",
        "show tables",
        "select * from range(3), events limit 1",
    ],
)
def test_other_ways_of_reading_work(tables, statement):
    assert tables.query(statement).fetchall()


def test_a_wrong_query_gives_duckdbs_own_message(tables):
    with pytest.raises(QueryError, match=r"Binder Error.*nmae"):
        tables.query("select nmae from jobs").fetchall()


def test_slurms_variables_do_not_reach_duckdb(desk, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "128")
    threads = len(os.listdir("/proc/self/task"))
    tables = Tables(History(desk.store, keep=True))
    assert tables.query("select count(*) from jobs").fetchall() == [(5,)]
    assert len(os.listdir("/proc/self/task")) - threads < 8


def test_a_chunk_larger_than_duckdb_reads_by_default(tmp_path):
    flow = WorkflowBuilder()
    flow.add("true {n} " + "x" * 119_000, sweep={"n": "1..400"})
    tables = Tables(Desk(tmp_path, flow).history())
    assert tables.rows("select count(*) as jobs, max(length(command)) as longest from jobs") == [
        {"jobs": 400, "longest": 119_009}
    ]


@pytest.mark.parametrize("name", views())
def test_a_view_lists_all_that_it_needs(name):
    assert Tables(None).rows(f"from {name}") == []
