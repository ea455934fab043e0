"""A group's own sbatch options count as ours do. The real Slurm says what each of them grants."""

import os
import subprocess

import pytest

from chaos.testbed.harness import SLURM_RELEASE
from walkaway.api.preflight import check_budget, survey_group
from walkaway.common.errors import InputError
from walkaway.eventstore.format.layout import Layout
from walkaway.machine.gpus import gpu_ids
from walkaway.schedulers.base import Order
from walkaway.schedulers.slurm.saved_environment import save_environment
from walkaway.schedulers.slurm.script import MEBIBYTE, sbatch_arguments
from walkaway.workflow.compile.fit import check_fit, group_shape
from walkaway.workflow.model.jobs import Needs
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.model.settings import Group, Limits, Settings

pytestmark = pytest.mark.testbed

CONF = [
    "PartitionName=endless Nodes=ALL DefaultTime=10",
    "PartitionName=unshared Nodes=ALL OverSubscribe=EXCLUSIVE",
    "PartitionName=generous Nodes=ALL DefCpuPerGPU=2",
    "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0",
]
SMALL = {"node_memory_bytes": 100 * MEBIBYTE}


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(conf=CONF, accounting=False)


@pytest.fixture
def layout(cluster, monkeypatch):
    folder = cluster.folder("100% it's")
    monkeypatch.chdir(folder)
    for name, value in (cluster.env | {"PWD": str(folder)}).items():
        monkeypatch.setenv(name, value)
    layout = Layout(str(folder / "output"))
    os.makedirs(layout.allocation_logs(1))
    return layout


def survey(layout, group, **options):
    settings = Settings("flow", os.getcwd(), "slurm", {"default": group})
    return survey_group(layout, "3fa9", settings, "default", group, **options)[0]


def refused_from(version):
    reason = f"from Slurm {version}, `sbatch --test-only` refuses these options"
    return pytest.mark.xfail(version <= SLURM_RELEASE, reason=reason, raises=InputError, strict=True)


def run_in_allocation(cluster, layout, group, command):
    """From another folder, as a later allocation may be ordered."""
    arguments = sbatch_arguments(Order("3fa9", layout.root, 1, "1", "default", group), layout)
    script = f"#!/bin/sh\n{command}\ntouch done\n"
    subprocess.run(["sbatch", *arguments], input=script, text=True, check=True, cwd="/")
    cluster.wait_for(lambda: any("done" in files for _, _, files in os.walk(".")), "the allocation")


@pytest.mark.parametrize(
    ("fields", "sbatch", "variables"),
    [
        ({"cpus_per_node": 2}, "--mem-per-cpu=300M", {}),
        ({"cpus_per_node": 1, **SMALL}, "-c3 --mem=1g", {}),
        ({"cpus_per_node": 2, **SMALL}, "-n2", {}),
        pytest.param({"cpus_per_node": 2, **SMALL}, "-n2 --overcommit", {}, marks=refused_from("24.11")),
        ({"cpus_per_node": 1}, "--mincpus=3 --mem-per-cpu=100", {}),
        ({}, "--mem-per-cpu=200", {}),
        ({"gres": "gpu:1"}, "--gres=gpu:2 --cpus-per-gpu=2 --mem-per-gpu=150", {}),
        (SMALL, "--tasks-per-node=2 --gpus-per-task=1", {}),
        (SMALL, "-G1 --ntasks-per-gpu=3", {}),
        pytest.param({"gres": "gpu:1", **SMALL}, "--gpus-per-node=2", {}, marks=refused_from("26.05")),
        ({"cpus_per_node": 2}, "", {"SBATCH_MEM_PER_CPU": "70", "SBATCH_GPUS_PER_NODE": "1"}),
        (SMALL, "", {"SBATCH_MEM_PER_CPU": "70", "SBATCH_EXCLUSIVE": "exclusive"}),
        (SMALL, "", {}),
        (SMALL, "-p unshared", {}),
        ({"gres": "gpu:1", **SMALL}, "-p generous", {}),
    ],
)
def test_the_plan_counts_what_slurm_grants(cluster, layout, monkeypatch, fields, sbatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    group = survey(layout, Group(sbatch=tuple(sbatch.split()), **fields))
    run_in_allocation(cluster, layout, group, "env -0 > granted")
    with open(f"{layout.root}/granted") as file:
        seen = dict(entry.split("=", 1) for entry in file.read().split("\0") if entry)
    cpus, gpus = int(seen["SLURM_CPUS_ON_NODE"]), len(gpu_ids(seen))
    units = {"NODE": 1, "CPU": cpus, "GPU": gpus}
    memory = sum(int(seen.get(f"SLURM_MEM_PER_{unit}", 0)) * count for unit, count in units.items())
    assert group_shape(group) == Resources(cpus, memory * MEBIBYTE, gpus)


def test_a_job_larger_than_the_options_grant_is_refused(layout):
    group = survey(layout, Group(cpus_per_node=2, sbatch=("--mem-per-cpu=300M",)))
    with pytest.raises(InputError, match=r"1G.*600M.*--sbatch"):
        check_fit({Needs(memory_bytes=1 << 30): "a"}, {"default": group}, local=False)


def test_a_shape_without_cpus_gets_those_of_its_jobs_or_refuses_them(layout):
    assert survey(layout, Group(**SMALL), needs=[Needs(cpus=2), Needs(group="b", cpus=4)]).cpus_per_node == 2
    with pytest.raises(InputError, match=r"2 CPUs.*1 CPU.*--cpus-per-node"):
        check_fit({Needs(cpus=2): "a"}, {"default": survey(layout, Group(**SMALL))}, local=False)


def test_set_counts_the_variables_of_submit_and_not_its_own(layout, monkeypatch):
    save_environment(layout, {**os.environ, "SBATCH_MEM_PER_CPU": "70"})
    monkeypatch.setenv("SBATCH_GPUS", "1")
    group = survey(layout, Group(cpus_per_node=2), submitted=True)
    assert group.largest_node == Resources(2, 140 * MEBIBYTE, 0)


def test_no_time_limit_is_not_counted_as_the_default_one(layout):
    group = survey(layout, Group(partition="endless", walltime_s=60, sbatch=("--time=0",)))
    settings = Settings("flow", "/", "slurm", {"default": group}, Limits(max_node_hours=5))
    with pytest.raises(InputError, match="needs a walltime"):
        check_budget(settings, ["default"])


@pytest.mark.parametrize(("chdir", "folder"), [((), "."), (("-D sub",), "sub")])
def test_relative_paths_start_where_they_would_for_sbatch(cluster, layout, chdir, folder):
    os.makedirs(f"{folder}/logs")
    for path, text in {f"{folder}/in": "hello\n", "hosts": "n2\n", "bad": "n1 # slow\nn3\n"}.items():
        with open(path, "w") as file:
            file.write(text)
    written = ("-o logs/%u.out", "--err=logs/err", "-i in", "--nodef=hosts", "-x ./bad", *chdir)
    group = survey(layout, Group(sbatch=written))
    assert set(written) <= set(group.sbatch)
    assert survey(layout, group) == group
    run_in_allocation(cluster, layout, group, "cat; echo $SLURMD_NODENAME >&2")

    def logged():
        return subprocess.check_output(f"cat {folder}/logs/*.out {folder}/logs/err", shell=True, text=True)

    cluster.wait_for(lambda: logged() == "hello\nn2\n", "Slurm's output")


@pytest.mark.parametrize(
    "option",
    [
        *("-o nowhere/out", "-e /nowhere/%u/err", "-o %j/out", "-o output", "-i nothing", "-D nowhere"),
        *("-F nothing", "-w ./nothing", "-x ./nothing", "--export-file=nothing", "--export-file=3"),
        *("--bbf=nothing", "--container=nothing"),
    ],
)
def test_a_path_that_cannot_work_is_refused(layout, option):
    with pytest.raises(InputError, match="group 'default': sbatch option"):
        survey(layout, Group(sbatch=(option,)))
