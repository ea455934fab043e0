import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from walkaway.common.errors import InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm.options import with_overrides
from walkaway.schedulers.slurm.script import batch_script, output_path, render, sbatch_arguments
from walkaway.workflow.model.settings import Group

LAYOUT = Layout("/projects/my study/output")
EXPECTED = Path(__file__).parent / "expected"


def order(group=None, token="7", **fields):
    return Order("3fa9", LAYOUT.root, 7, token, "default", group or Group(), **fields)


ORDERS = {
    "whole-node": order(Group(account="proj", walltime_s=4 * 3600)),
    "shaped-array": order(
        Group(partition="gpu", qos="high", cpus_per_node=8, node_memory_bytes=8 * 1024**3, gres="gpu:2"),
        count=3,
        exclude=("n3", "n9"),
    ),
    "multi-node-standby": order(
        Group(walltime_s=90, nodes_per_allocation=2, sbatch=("-C bigmem",)),
        token="s34_2",
        after=("34_2", "40"),
        generation=2,
    ),
}


@pytest.mark.parametrize("name", ORDERS)
def test_render_equals_the_stored_copy(name, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/venv/bin/python")
    assert render(ORDERS[name], LAYOUT) == (EXPECTED / f"{name}.txt").read_text()


def arguments(*sbatch, **fields):
    return sbatch_arguments(order(Group(sbatch=sbatch, **fields)), LAYOUT)


@pytest.mark.parametrize("theirs", [["--time=9"], ["-t9"], ["-t 9"], ["-t", "9"], ["--time 9"], ["-vt9"]])
def test_a_users_option_replaces_ours_in_every_spelling(theirs):
    assert [each for each in arguments(*theirs, walltime_s=60) if each.startswith("--time")] == ["--time=9"]
    assert with_overrides(Group(walltime_s=60, sbatch=tuple(theirs))).walltime_s == 540


@pytest.mark.parametrize(
    ("theirs", "gone"),
    [
        ("--mem-per-cpu=1G", {"--mem=0"}),
        ("--mem=1G", {"--mem=0"}),
        ("--oversubscribe", {"--exclusive", "--mem=0"}),
        ("--exclusive=user", {"--exclusive", "--mem=0"}),
        ("--requeue", {"--no-requeue"}),
        ("--export=NONE", {"--export=ALL"}),
        ("--part=debug", {"--partition=long"}),
        ("--time-min=5", set()),
        ("--site-plugin=x", set()),
    ],
)
def test_only_ours_of_the_same_meaning_gives_way(theirs, gone):
    fields = {"partition": "long", "walltime_s": 600}
    assert set(arguments(**fields)) - set(arguments(theirs, **fields)) == gone


@pytest.mark.parametrize("shape", [{"cpus_per_node": 2}, {"node_memory_bytes": 10**9}, {"gres": "gpu:1"}])
def test_a_shape_takes_no_whole_node_unless_asked(shape):
    assert not {"--exclusive", "--mem=0"} & set(arguments(**shape))
    assert "--exclusive" in arguments("--exclusive", **shape)


def test_dependencies_and_exclusions_are_merged():
    group = Group(sbatch=("-d after:5+10,afterany:6_1:7", "--exclude=gpu[1-4]"))
    merged = sbatch_arguments(order(group, after=("8", "9_1"), exclude=("n1",)), LAYOUT)
    assert merged[-2:] == ["--dependency=afterany:8:9_1,after:5+10,afterany:6_1:7", "--exclude=n1,gpu[1-4]"]


@pytest.mark.parametrize("kind", ["afterok:5", "afterany:4,afternotok:5", "aftercorr:5", "singleton"])
def test_a_dependency_that_later_allocations_could_not_keep_is_refused(kind):
    with pytest.raises(InputError, match="run `walkaway submit` from a job that has this dependency"):
        arguments(f"--dependency={kind}")


def test_the_runners_step_inherits_no_cpu_count(tmp_path):
    srun = tmp_path / "srun"
    srun.write_text("#!/bin/sh\necho $$; env\n")
    srun.chmod(0o755)
    names = "SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_CPUS_PER_GPU SLURM_JOB_ID"
    env = dict.fromkeys(names.split(), "2") | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    script = batch_script(order(Group(nodes_per_allocation=2)))
    with subprocess.Popen(["bash", "-c", script], env=env, stdout=subprocess.PIPE, text=True) as shell:
        pid, *seen = shell.stdout.read().splitlines()
    assert int(pid) == shell.pid
    assert [line for line in seen if line.startswith(("SLURM_", "SRUN_"))] == ["SLURM_JOB_ID=2"]


@pytest.mark.parametrize(
    ("entry", "wanted"),
    [
        ("--comment=Ann's two words", ["--comment=Ann's two words"]),
        ('--comment="a -b"', ["--comment=a -b"]),
        ("--tmp=1G --nice=5", ["--tmp=1G", "--nice=5"]),
    ],
)
def test_values_stay_text(entry, wanted):
    assert arguments(entry)[-len(wanted) :] == wanted


@pytest.mark.parametrize(
    "theirs",
    [
        *("--job-name=x", "-Jx", "--job-n x", "-a 1-3", "--arr=1", "--wrap=ls", "-W", "--test-only"),
        *("-M other", "-N 2", "--dependency=afterok:1?afterok:2", "script.sh", "--hold x", "--comment"),
        *("-C 'open", "--", "-Z", "--tmp=1G --job-name=x", "--comment=\0"),
    ],
)
def test_options_that_would_break_the_protocol_are_refused(theirs):
    with pytest.raises(InputError, match="sbatch option"):
        arguments(theirs)


def test_the_script_hands_the_order_over_as_text(tmp_path, monkeypatch):
    python = tmp_path / "my python"
    python.write_text('#!/bin/sh\nprintf "%s\\n%s" $$ "$5"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", os.fspath(python))
    preamble = 'it\'s $(touch ran) `x` "é"\n#SBATCH --hold\r\nEND\n'
    script = batch_script(order(Group(preamble=preamble)))
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as shell:
        pid, received = shell.stdout.read().split("\n")
    assert int(pid) == shell.pid
    assert json.loads(received)["group"]["preamble"] == preamble
    assert script.count("\n") == 2
    assert not (tmp_path / "ran").exists()


def test_an_arrays_output_lies_in_the_folder_of_its_first_task():
    assert output_path(Layout("/o"), 1001, "34_2") == "/o/slurm/0/34_2.out"
    assert output_path(Layout("/o"), 1001, "34") == "/o/slurm/1/34.out"


def test_a_shorter_request_replaces_even_the_users_own_time():
    group = Group(walltime_s=4 * 3600, sbatch=("-t 4:00:00",))
    arguments = sbatch_arguments(order(group, count=6, throttle=2, time_s=900, time_min_s=120), LAYOUT)
    assert [each for each in arguments if each.startswith(("--time", "--array"))] == [
        "--array=0-5%2",
        "--time=0:15:00",
        "--time-min=0:02:00",
    ]


@pytest.mark.parametrize(("theirs", "asked"), [("10", "0:10:00"), ("60", "0:15:00")])
def test_the_users_own_least_time_stands_unless_it_is_over_the_request(theirs, asked):
    group = Group(walltime_s=4 * 3600, sbatch=(f"--time-min={theirs}",))
    assert f"--time-min={asked}" in sbatch_arguments(order(group, time_s=900, time_min_s=120), LAYOUT)
