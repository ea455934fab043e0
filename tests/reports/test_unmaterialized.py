"""--where reaches jobs that are not materialized, and sees them as the `jobs` view will."""

import pytest

from walkaway.common.errors import InputError
from walkaway.common.ranges import ids_in
from walkaway.reports import unmaterialized
from walkaway.reports.selection import Selection, select_jobs
from walkaway.reports.workflow_view import read

FLOW = """
[[jobs]]
name = "first-{n}"
command = "until [ -e go ]; do sleep 0.1; done"
sweep = { n = "1..4" }

[[jobs]]
name = "sim-{case}-{n:02d}"
command = "echo {case} {text} {z} >> ran"
sweep = { case = ["a", "b"], n = "1..2", z = "08..08", text = ["it's \\"é\\""] }
cpus = "{n}"
memory = "1M"
timeout = "1h"

[[jobs]]
command = "true {n}"
sweep = { n = "1..2" }
after = ["sim-a-0{n}"]
retries = 2

[[jobs]]
name = "last"
command = "true"
after = ["first-*"]
priority = -1
"""


def test_a_condition_means_the_same_before_and_after_jobs_are_materialized(shell, monkeypatch):
    def chosen(condition, *names):
        return list(ids_in(select_jobs(read(shell.folder / "output"), Selection(names, where=condition))))

    monkeypatch.setattr(unmaterialized, "BLOCK_JOBS", 3)
    shell(
        "submit", shell.write("flow.toml", FLOW), "--local", "--detach", "-j", "2", "--max-materialize", "2"
    )
    try:
        assert chosen("state = 'unmaterialized' and id > 3") == list(range(4, 11))
        assert chosen("state = 'ready' and id > 3") == [4, 5, 6, 7]
        assert chosen("state = 'blocked'") == [8, 9, 10]
        assert chosen("exit_code <> 0 or reason is not null or (attempts > 0 and id > 3)") == []
        assert chosen("cpus = 2", "sim-b-*") == [7]

        reading = read(shell.folder / "output")
        unmaterialized.matching_unmaterialized(reading, "jobs.id > 0", ((10, 11),))
        assert reading.tables.rows("describe _unmaterialized") == reading.tables.rows("describe jobs")
        defined = "name, command, group_name, params, cpus, memory_bytes, gpus, estimate_seconds, "
        defined += "timeout_seconds, nodes, priority, retries, kind"
        before = {}
        for job in range(4, 11):
            unmaterialized.matching_unmaterialized(reading, f"row({defined}) is null", ((job, job + 1),))
            before[job] = reading.tables.rows(f"select {defined} from _unmaterialized")

        with monkeypatch.context() as patch:
            patch.setattr(unmaterialized, "JOBS_MAX", 4)
            with pytest.raises(InputError, match="Narrow the choice"):
                chosen("true")
            assert chosen("true", "last") == [10]
            patch.setattr(unmaterialized, "RANGES_MAX", 1)
            with pytest.raises(InputError, match="a part at a time"):
                chosen("cpus = 2", "sim-*")

        shell("cancel", "--where", "params->>'case' = 'b'")
        assert chosen("state = 'canceled' and reason = 'requested'") == [6, 7]
    finally:
        shell.write("go", "")
        shell("wait", code=1)
    assert [line[0] for line in shell.read("ran").splitlines()] == ["a", "a"]
    shell("resubmit", "--where", "state = 'canceled'", "--wait")
    assert [line[0] for line in shell.read("ran").splitlines()] == ["a", "a", "b", "b"]
    tables = read(shell.folder / "output").tables
    assert before == {job: tables.rows(f"select {defined} from jobs where id = {job}") for job in before}
