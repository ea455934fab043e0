"""Declared files between two nodes whose clients cache names and misses."""

import pytest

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
