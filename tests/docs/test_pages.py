"""Runs the examples of the reference pages. tests/reports/test_queries.py runs the SQL."""

import ast
import csv
import io
import os
import re
import shutil
import subprocess
import sys

import pytest

from docs.tools import reference
from tests.contract.surface import commands
from tests.docs.transcripts import PAGES, ROOT, WALKTHROUGHS, File, fenced_blocks, steps
from tests.reports.asking import ask, query, submit, until_status
from tests.shell import Shell, until

LOCAL_PAGES = ["results.md", "repair.md", "resources.md", "queries.md", "update.md", "archive.md"]
CLUSTER_PAGES = ["cluster.md", "administrators.md", "jade.md", "switching.md"]
NEEDS_NETWORK = ["install.md"]
STUDY = """
[[jobs]]
name = "sim-{case}-{seed}"
command = "echo {case} {seed} >&2"
sweep = { case = ["a", "b"], seed = "1..7" }
[[jobs]]
name = "post"
command = "echo done"
after = ["sim-*"]
"""
# What a test cannot have: ten minutes, or the administrator's paths.
STAND_INS = {
    "--duration 10m": "--duration 1s",
    "--interval 5s": "--interval 5s --duration 1s",
    "/projects/demo/output": "output",
    "/path/to/fold.sql": str(ROOT / "eventstore/sql/fold.sql"),
    "/opt/walkaway/bin/": "",
    ">>/var/log/scratch-epilog.log 2>&1": "2>&1 | grep SLURM_JOB",
}


def blocks(page, *languages):
    """Without those that test_walkthroughs.py uses."""
    found = fenced_blocks(PAGES[page])
    if page in WALKTHROUGHS:
        files = [step.text for step in steps(PAGES[page]) if isinstance(step, File)]
        found = [(language, text) for language, text in found if language != "console" and text not in files]
    return [text for language, text in found if language in languages]


def scripts(page):
    for text in blocks(page, "sh", "bash", "console"):
        for shown, used in STAND_INS.items():
            text = text.replace(shown, used)
        if not text.startswith("make "):
            yield "set -e; shopt -s expand_aliases\n" + re.sub(r"(?m)^\$ ", "", text)


def run_example(shell, page, words, code=0):
    """Runs the one line of the page's examples that has these words, and returns its stdout."""
    [line] = [line for script in scripts(page) for line in script.splitlines() if words in line]
    options = {"cwd": shell.folder, "env": shell.env, "stdout": subprocess.PIPE, "text": True}
    done = subprocess.run(["bash", "-c", line], **options)
    assert done.returncode == code
    return done.stdout


def write_program(shell, name, text):
    (shell.folder / shell.write(name, f"#!/bin/sh\n{text}\n")).chmod(0o755)


def test_every_block_is_of_a_kind_that_runs():
    for page in PAGES:
        languages = {language for language, _ in fenced_blocks(PAGES[page])}
        if page == "queries.md":
            languages.discard("sql")
        assert languages <= {"sh", "bash", "console", "toml", "python", "text"}
        assert not list(scripts(page)) or page in LOCAL_PAGES + CLUSTER_PAGES + NEEDS_NETWORK


@pytest.mark.parametrize("page", PAGES)
def test_commands_flags_and_links_in_the_text_exist(page):
    known, makefile = set(commands()), (ROOT / "Makefile").read_text()
    for shown in re.findall(r"`(walkaway [a-z][^`]*)`", PAGES[page]):
        command = "walkaway"
        for word in shown.split()[1:]:
            if f"command {command} {word}" in known:
                command += f" {word}"
            elif re.fullmatch("--?[a-zA-Z][a-z-]*", word) and word != "--help":
                assert f"flag {command} {word}" in known, shown
        assert command != "walkaway", shown
    for target in re.findall(r"(?m)(?:^|`)make ([a-z-]+)", PAGES[page]):
        assert f"\n{target}:" in makefile
    folder = ROOT if (ROOT / page).exists() else ROOT / "docs"
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[page]):
        assert (folder / link).exists(), link


@pytest.mark.parametrize("page", reference.PAGES)
def test_the_generated_reference_is_current(page):
    is_current = PAGES[page] == reference.PAGES[page]()
    assert is_current, f"docs/{page} is out of date. Run `make reference`, and commit the result."


def test_the_index_lists_every_page():
    listed = re.findall(r"(?m)^- \[.*?\]\((.*?)\)", PAGES["index.md"])
    pages = [path.name for path in ROOT.glob("docs/*.md") if path.name != "index.md"]
    assert sorted(listed) == sorted(pages), "List each page in docs/index.md."


@pytest.mark.parametrize("page", LOCAL_PAGES)
def test_commands_on_a_finished_workflow(page, shell):
    shell("submit", shell.write("study.toml", STUDY), "--local")
    for copy in ("run1", "run2"):
        shutil.copytree(shell.folder / "output", shell.folder / copy)
    shutil.copy(next(ROOT.glob("tests/reports/data/*.txt")), shell.folder / "sacct.txt")
    write_program(shell, "simulate", "sleep 3")
    (shell.folder / ".config/fish/completions").mkdir(parents=True)
    for script in scripts(page):
        if "events emit" in script:
            shell("add", "-", "--wait", input=script.splitlines()[-1])
        else:
            env = shell.env | {"HOME": str(shell.folder)}
            subprocess.run(["bash", "-c", script], cwd=shell.folder, env=env, check=True)


def test_cancel_where_cancels_all_that_it_names_and_no_others(shell):
    sweep = {"case": ["a", "b"], "seed": "1..7"}
    jobs = [{"name": "sim-{case}-{seed}", "command": until("go"), "sweep": sweep}]
    submit(shell, jobs, "-j1", "--max-materialize", 4, "--detach")
    until_status(shell, lambda status: status["jobs"]["running"] and status["jobs"]["unmaterialized"] >= 7)
    run_example(shell, "repair.md", "cancel --where")
    shell.write("go", "")
    shell("wait", code=1)
    ends = [(row["params"]["case"], row["state"], row["attempts"]) for row in ask(shell, "results")]
    assert ends == [("a", "succeeded", 1)] * 7 + [("b", "canceled", 0)] * 7


def test_the_examples_select_and_repair_the_right_jobs(shell):
    fails_once = "echo attempt $WALKAWAY_ATTEMPT >&2; test $WALKAWAY_ATTEMPT != 1"
    jobs = [
        {"name": "sim-a-1", "command": fails_once},
        {"name": "sim-a-7", "command": fails_once, "retries": 1},
        {"name": "sim-b-1", "command": fails_once},
        {"name": "slow", "command": until("go"), "timeout": "1s"},
        {"name": "post", "command": "echo done"},
    ]
    submit(shell, jobs, code=1)

    def listed(words):
        return [line.split()[0] for line in run_example(shell, "results.md", words).splitlines()[2:]]

    assert listed("results --failed") == ["sim-a-1", "sim-b-1", "slow"]
    assert listed("--all-attempts") == ["sim-a-1", "sim-a-7", "sim-a-7"]
    assert listed("--outcome timeout") == ["slow"]
    run_example(shell, "results.md", "retried.csv")
    assert [row["name"] for row in csv.DictReader(io.StringIO(shell.read("retried.csv")))] == ["sim-a-7"]
    assert run_example(shell, "results.md", "--stderr --attempt 1") == "attempt 1\n"
    assert run_example(shell, "results.md", "logs post") == "done\n"

    shell.write("go", "")
    run_example(shell, "repair.md", "walkaway add")
    run_example(shell, "repair.md", "resubmit --outcome timeout")
    run_example(shell, "repair.md", "resubmit 'sim-a-*'", code=1)  # It leaves sim-b-1 failed.
    assert query(shell, "select state, attempts from jobs order by id") == [
        ("succeeded", 2),
        ("succeeded", 2),
        ("failed", 1),
        ("succeeded", 2),
        ("succeeded", 1),
        ("succeeded", 1),
    ]


@pytest.mark.testbed
def test_commands_on_a_cluster(make_cluster):
    cluster = make_cluster(nodes=2, accounting=False)
    for script in (script for page in CLUSTER_PAGES for script in scripts(page)):
        folder = cluster.folder()
        for name in ("jobs.txt", "commands.txt"):
            (folder / name).write_text("echo one\necho two\n")
        (folder / "job.sh").write_text("#!/bin/sh\necho $1 $SLURM_ARRAY_TASK_ID\n")
        (folder / "data").mkdir()
        (folder / "data/a b.txt").write_text("one\n")
        env = {"PATH": f"{os.path.dirname(sys.executable)}:{cluster.env['PATH']}"}
        cluster.run("bash", "-c", script, cwd=folder, env=env)
        if re.search("submit|walkaway (run|sbatch)", script):
            cluster.walkaway("wait", cwd=folder)


@pytest.mark.parametrize(("page", "index"), [(p, i) for p in PAGES for i in range(len(blocks(p, "toml")))])
def test_workflow_files(page, index, shell):
    text = blocks(page, "toml")[index]
    if "[profiles." in text:
        (shell.folder / "walkaway").mkdir()
        shell.write("walkaway/config.toml", text)
        shell.env["XDG_CONFIG_HOME"] = str(shell.folder)
        plan = shell("submit", "-", "--local", "--dry-run", "--profile", "gpu", "--gpus", "0", input="true")
        assert "max_node_hours = 500" in plan.stdout
        return
    if "[[jobs]]" not in text:
        text += '\n[[jobs]]\ncommand = "true"'
    shell.write("cases.csv", "case,site\na,north\n")
    (shell.folder / "data").mkdir()
    shell.write("data/a.txt", "a\n")
    for name in ("python3", "python", "julia", "mail", "module", "prep", "simulate", "mpirun", "apptainer"):
        write_program(shell, name, "exit 0")
    shell.env["PATH"] = f"{shell.folder}:{shell.env['PATH']}"
    shell.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    shell("submit", shell.write("flow.toml", text), "--local", "-j", "8", "--limit", "3")


@pytest.mark.parametrize(("page", "index"), [(p, i) for p in PAGES for i in range(len(blocks(p, "python")))])
def test_python(page, index, tmp_path):
    shell, text = Shell(tmp_path), blocks(page, "python")[index]
    shell.write("shown.py", text)
    if "emit(" in text:
        shell("submit", "-", "--local", input=f"{sys.executable} shown.py")
    else:
        subprocess.run([sys.executable, "shown.py"], cwd=tmp_path, env=shell.env, check=True)


def test_each_guarantee_names_a_test_that_runs_and_asserts():
    page = PAGES["guarantees.md"]
    promises = re.findall(r"(?m)^\| P\d+ \|.*", page)
    assert len(promises) >= 7
    assert all(re.search(r"`test_\w+`", row) for row in promises)

    sources = {path: path.read_text() for path in ROOT.glob("tests/**/test_*.py")}
    node_ids = set()
    for name in set(re.findall(r"`(test_\w+)`", page)):
        [path] = [path for path, text in sources.items() if f"\ndef {name}(" in text]
        [function] = [node for node in ast.parse(sources[path]).body if getattr(node, "name", "") == name]
        assert re.search(r"\bassert |pytest\.fail\(", ast.unparse(function)), name
        node_ids.add(f"{path.relative_to(ROOT)}::{name}")

    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "not (skip or xfail)", *node_ids]
    listing = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert {line.partition("[")[0] for line in listing.splitlines() if "::" in line} == node_ids
