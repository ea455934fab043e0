import subprocess
import sys

import pytest

import walkaway
from chaos.testbed.harness import HANG_S


def test_build_submit_wait_query_and_repair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flow = walkaway.Workflow(name="study")
    sims = [flow.add(f"test {i} != 3 -o -e mended", name=f"sim-{i}") for i in range(5)]
    flow.add(
        [sys.executable, "-c", "import walkaway; walkaway.emit('best', {'loss': 0.5})"],
        name="post",
        after=sims,
    )
    run = flow.submit(output="output", local=True)
    assert run.wait() == "failed"
    counts = walkaway.open("output").query("select state, count(*) from jobs group by 1 order by 1")
    assert counts.fetchall() == [("canceled", 1), ("failed", 1), ("succeeded", 4)]

    (tmp_path / "mended").touch()
    assert run.resubmit(failed=True) == 1
    more = walkaway.Workflow()
    more.add("touch after-post", after="post")
    assert run.add(more) == 1
    assert run.wait(timeout=HANG_S) == "succeeded"
    assert run.status()["jobs"]["succeeded"] == 7 and (tmp_path / "after-post").exists()
    assert run.query("select job, data->>'loss' from notes").fetchall() == [("post", "0.5")]
    run.query("select name from jobs where id = 0").write_csv(str(tmp_path / "saved.csv"))
    assert (tmp_path / "saved.csv").read_text() == "name\nsim-0\n"


def test_add_sees_what_happened_since_the_last_add(tmp_path):
    def one_job(name, command="true"):
        flow = walkaway.Workflow()
        flow.add(command, name=name)
        return flow

    output = tmp_path / "output"
    for number in range(2):  # The second workflow has the folder, and the names, of the first.
        run = one_job("long", "sleep 600").submit(output, local=True)
        try:
            assert run.add(one_job("mine")) == 1
            command = [sys.executable, "-m", "walkaway", "add", "-", "-o", output]
            subprocess.run(command, input=b"true", check=True)
            with pytest.raises(walkaway.InputError, match="already has a job named '3'"):
                run.add(one_job("3"))
            assert run.add(one_job("last")) == 1
        finally:
            run.cancel()
        assert run.wait() == "canceled" and run.status()["jobs"]["total"] == 4
        output.rename(tmp_path / f"old-{number}")


def test_mistakes_raise_input_error(tmp_path):
    flow = walkaway.Workflow()
    flow.add("true")
    with pytest.raises(walkaway.InputError, match="walltime"):
        flow.submit(tmp_path / "output", local=True, waltime="1h")
    with pytest.raises(walkaway.InputError, match="holds no workflow"):
        walkaway.open(tmp_path / "output")


@pytest.mark.parametrize(
    "module", ["walkaway.cli.main", "walkaway.cli.runner_process", "walkaway.cli.submitter_process"]
)
def test_start_up_imports_nothing_heavy(module):
    program = f"import sys, {module}; print(sorted({{'duckdb', 'rich', 'psutil'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
