"""Declared files between two nodes whose clients cache names and misses."""

import pytest

from walkaway.machine.fresh_files import FreshFiles

pytestmark = pytest.mark.testbed


def test_a_job_sees_what_another_node_has_just_written(make_flow):
    flow = make_flow(nodes=2, fs="nfs")
    (flow.folder / "replaced").write_text("old\n")
    groups = {node: {"sbatch": [f"--nodelist={node}"], "max_nodes": 2} for node in ("n1", "n2")}
    # Until the writer is done, the reader's node keeps the old file and the missing folder in its cache.
    peek = f"cat replaced new/file > /dev/null 2>&1; touch {flow.side}/peeked"
    write = f"{flow.gate('peeked')}; echo newer > tmp; mv tmp replaced; echo fresh > new/file"
    files = ["replaced", "new/file"]
    jobs = [
        flow.job("peek", f"until {peek}; [ -e {flow.side}/written ]; do sleep 0.1; done", group="n2"),
        flow.job("write", f"{write}; touch {flow.side}/written", group="n1", outputs=files),
        flow.job("read", "cat replaced new/file > both", group="n2", inputs=files, outputs="both"),
    ]
    flow.submit(jobs, groups=groups)
    flow.finish()
    assert flow.hosts("write") != flow.hosts("read")
    stamps = "select path, size_bytes, modified from files where job = '{}' and role = '{}' order by path"
    assert flow.query(stamps.format("read", "input")) == flow.query(stamps.format("write", "output"))
    assert [row[:2] for row in flow.query(stamps.format("read", "output"))] == [("both", 12)]
    assert "stale" not in flow.walkaway("why", "read").stdout


def test_a_look_gets_past_caches_that_would_outlast_any_wait(make_cluster):
    cluster = make_cluster(nodes=1, fs="nfs", cache_s=600, accounting=False)
    writer, reader = cluster.fs_dir / "mnt1", cluster.fs_dir / "mnt2"
    for folder in ("a", "b"):
        (writer / folder).mkdir()
    (writer / "a/replaced").write_text("old")
    assert (reader / "a/replaced").read_text() == "old"
    assert not (reader / "b/new/file").exists()
    (writer / "a/next").write_text("newer")
    (writer / "a/next").rename(writer / "a/replaced")
    (writer / "b/new").mkdir()
    (writer / "b/new/file").write_text("fresh!")
    assert (reader / "a/replaced").stat().st_size == 3
    assert not (reader / "b/new/file").exists()
    assert [FreshFiles().find(f"{reader}/{path}").st_size for path in ("a/replaced", "b/new/file")] == [5, 6]
