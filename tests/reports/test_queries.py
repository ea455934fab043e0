"""Every example of docs/queries.md, read from the page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.desk import Desk, flow_of, many
from tests.reports.support import finish, rows
from walkaway.eventstore.format import events as ev
from walkaway.eventstore.sql.views import public_views
from walkaway.reports.workflow_view import read

PAGE = (Path(__file__).parents[2] / "docs/queries.md").read_text()
QUERIES = dict(re.findall(r"^### (.*)\n(?s:.*?)```sql\n((?s:.*?))```", PAGE, re.MULTILINE))
WORKFLOW = """
[[jobs]]
name = "sim-{case}"
command = "test {case} = good"
sweep = { case = ["good", "bad"] }
retries = 1

[[jobs]]
name = "shell"
command = "sh emit.sh && sleep 1"
estimate = "0.5s"

[[jobs]]
name = "python"
command = '''python emit.py && until grep -rq rss_bytes.*job output/events/runners; do sleep 0.2; done'''
"""
CHECKS = {
    "Which parameters fail?": lambda found: found[0] == {"case": "bad", "jobs": 1, "failed": 1},
    "Which jobs needed more than one attempt?": lambda found: [row["job"] for row in found] == ["sim-bad"],
    "Which jobs outran their estimate?": lambda found: [row["name"] for row in found] == ["shell"],
    "How many finished in each hour?": lambda found: sum(row["succeeded"] for row in found) == 3,
    "Were the slow runs all on one kind of node?": lambda found: found[0]["runs"] == 3,
    "Do failures gather on one node?": lambda found: (found[0]["runs"], found[0]["failed"]) == (5, 2),
    "How long did allocations wait in the queue?": lambda found: found[0]["waited_seconds"] >= 0,
    "Where did the submitter run, and why did it move?": lambda found: found[0]["reason"] == "released",
    "When did each job's memory peak?": lambda found: found[0]["peak_bytes"] > 100_000,
    "Which jobs converged fastest?": lambda found: (
        [tuple(row.values()) for row in found] == [("python", 97, 2e-9), ("shell", 412, 1e-9)]
    ),
}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    (folder / "study.toml").write_text(WORKFLOW)
    for language, name in (("sh", "emit.sh"), ("python", "emit.py")):
        (folder / name).write_text(re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1])
    command = "walkaway submit study.toml --local -o output -j 2 --monitor periodic --monitor-interval 0.2"
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(command.split(), cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    return folder / "output"


def test_the_page_names_every_view_and_each_query_is_checked():
    assert sorted(re.findall(r"^\| `(\w+)` \|", PAGE, re.MULTILINE)) == sorted(public_views())
    assert QUERIES.keys() == CHECKS.keys() and PAGE.count("```sql") == len(QUERIES)


@pytest.mark.parametrize("question", QUERIES)
def test_a_query_answers_its_question(output, question):
    found = rows("events", "query", QUERIES[question], "-o", output)
    assert CHECKS[question](found), found


def test_slow_runs_are_traced_to_their_kind_of_node(tmp_path):
    desk = Desk(tmp_path, many(8), jobs_per_node=4)
    runners = [desk.grant(rounds=0), desk.grant(rounds=3)]
    for runner, model, seconds, count in zip(runners, ("new", "old"), (2, 7), (3, 2), strict=True):
        runner.write(ev.Described({"cpu_model": model}))
        finish(desk, runner, seconds, *runner.jobs[:count])
    found = rows("events", "query", QUERIES["Were the slow runs all on one kind of node?"], "-o", tmp_path)
    assert [tuple(row.values()) for row in found] == [("old", 2, 2, 3.5), ("new", 3, 0, 1)]


@pytest.mark.parametrize(
    "envs", [[{}, {}], [{"A": "1"}, {"A": "1"}], [{"A": "1"}, {}, {"A": "2"}, {"A": "1"}]]
)
def test_each_definition_has_its_own_environment(tmp_path, envs):
    desk = Desk(tmp_path, flow_of(**{f"j{n}": {"env": env} for n, env in enumerate(envs)}), max_nodes=1)
    runner = desk.grant()
    runner.run(*runner.record.held)
    rows = read(tmp_path).tables.execute("select env->>'A' from definitions order by job_id").fetchall()
    assert rows == [(env.get("A"),) for env in envs]
