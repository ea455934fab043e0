"""The pages that show what their commands print."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.cluster.test_containers import make_image
from tests.cluster.test_node_sharing import AS_ROOT
from tests.cluster.test_walking_away import python_for
from tests.conftest import skip_unless_required
from tests.docs.transcripts import LOCAL_WALKTHROUGHS, PAGES, Command, File, steps

ON_SLURM = "## Run it on Slurm"
SIMULATE = """#!/bin/sh
test $(($1 % 300)) != 0 || test $WALKAWAY_ATTEMPT != 1 ||
    { echo cannot reach the licence server >&2; exit 1; }
"""


def follow(text, folder, env):
    for step in steps(text):
        if isinstance(step, File):
            step.save(folder)
        elif mismatch := step.mismatch(run(step, folder, env), folder):
            pytest.fail(mismatch, pytrace=False)


def run(command, folder, env):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(["bash", "-c", command.line], cwd=folder, env=env, text=True, **options)


@pytest.mark.parametrize("page", LOCAL_WALKTHROUGHS)
def test_on_this_machine(page, shell):
    text = PAGES[page].partition(ON_SLURM)[0]
    assert any(isinstance(step, Command) and step.shown for step in steps(text))
    follow(text, shell.folder, shell.env)


def test_the_mpi_page(shell):
    if not shutil.which("mpirun"):
        skip_unless_required("Open MPI is not installed")
    follow(PAGES["mpi.md"], shell.folder, shell.env | AS_ROOT)


@pytest.mark.testbed
@pytest.mark.skipif(not shutil.which("apptainer"), reason="Apptainer is not installed")
def test_the_containers_page(make_cluster):
    """As an ordinary user, because Apptainer asks root for capabilities that it may lack in a container."""
    cluster = make_cluster(nodes=1, accounting=False)
    folder, python = cluster.folder(), python_for("nobody", cluster)
    shutil.chown(folder, "nobody")
    make_image(folder / "image.sif")
    for step in steps(PAGES["containers.md"]):
        if isinstance(step, File):
            step.save(folder)
            continue
        line = f'walkaway() {{ {python} -m walkaway "$@" 2>&1; }}; {step.line}'
        done = cluster.run("bash", "-c", line, cwd=folder, user="nobody", check=False)
        if mismatch := step.mismatch(done, folder):
            pytest.fail(mismatch, pytrace=False)


@pytest.fixture
def login_node(make_cluster):
    cluster = make_cluster(nodes=1, accounting=False)
    env = cluster.env | {"PATH": f"{os.path.dirname(sys.executable)}:{cluster.env['PATH']}"}
    return cluster, cluster.folder(), env


@pytest.mark.testbed
def test_the_readme_on_slurm(login_node):
    _, folder, env = login_node
    (folder / "simulate").write_text(SIMULATE)
    (folder / "simulate").chmod(0o755)
    follow(PAGES["README.md"], folder, env)


@pytest.mark.testbed
def test_the_tutorial_on_slurm(login_node):
    cluster, folder, env = login_node
    before, _, after = PAGES["tutorial.md"].partition(ON_SLURM)
    for step in steps(before):
        if isinstance(step, File):
            step.save(folder)
        elif step.line.startswith("sed "):
            run(step, folder, env).check_returncode()

    def has_reason(reason):
        return any(job.reason == reason for job in cluster.queue())

    # The page shows the queue while the workflow waits, so another user holds the node until `wait`.
    for step in steps(after):
        if step.line.startswith("walkaway submit"):
            options = ["--parsable", "--exclusive", "--time=10", "--output=/dev/null"]
            other = cluster.run("sbatch", *options, "--wrap=sleep 600", user="nobody").stdout.strip()
            cluster.wait_for(lambda: any(job.nodes for job in cluster.queue()), "the other user's job")
        elif step.line.startswith("squeue"):
            cluster.wait_for(lambda: has_reason("Resources") and has_reason("Dependency"), "the reasons")
        elif step.line.startswith("walkaway wait"):
            cluster.run("scancel", other)
        if mismatch := step.mismatch(run(step, folder, env), folder):
            pytest.fail(mismatch, pytrace=False)


@pytest.mark.parametrize(
    ("printed", "code", "matches"),
    [
        ("7 succeeded\nx\ny\nin 3 s\n", 0, True),
        ("7  succeeded\nin 3 s\n", 0, True),
        ("6 succeeded\nin 3 s\n", 0, False),
        ("7 succeeded\nin 3 s\nWarning\n", 0, False),
        ("7 succeeded\nin 3 s\n", 1, False),
    ],
)
def test_other_output_or_another_exit_code_is_noticed(printed, code, matches):
    [command] = steps("```console\n$ true\n7 succeeded\n...\nin ...\n```\n")
    done = subprocess.CompletedProcess([], code, printed)
    assert (command.mismatch(done, "/folder") is None) == matches
