"""Jobs that share a node: their GPUs, ranks and CPUs, also inside srun and mpirun."""

import os
import shutil
import subprocess
import sys

import pytest

from chaos.testbed.harness import SLURM_RELEASE
from tests.cluster.support import QUICK, Flow, most_at_once
from tests.conftest import skip_unless_required

pytestmark = pytest.mark.testbed

# Each rank adds up with the others. It prints the size of its world, its threads, its CPUs and their first.
RANK = r"""
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, sum, first = 0;
    cpu_set_t cpus;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    rank++;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    sched_getaffinity(0, sizeof cpus, &cpus);
    while (!CPU_ISSET(first, &cpus)) first++;
    if (sum != size * (size + 1) / 2) return 1;
    printf("%d %s %d %d\n", size, getenv("OMP_NUM_THREADS"), CPU_COUNT(&cpus), first);
    return MPI_Finalize();
}
"""
RANK_WITHOUT_MPI = """
import os
cpus = os.sched_getaffinity(0)
print(os.environ["SLURM_STEP_NUM_TASKS"], os.environ["OMP_NUM_THREADS"], len(cpus), min(cpus))
"""
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
SEEN = "$SLURMD_NODENAME:${CUDA_VISIBLE_DEVICES-unset}:${ROCR_VISIBLE_DEVICES-unset}:$ZE_AFFINITY_MASK"
IN_AND_OUTSIDE_SRUN = f"echo {SEEN}; srun sh -c 'echo {SEEN}'"


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=2, cpus=6, cgroups=True, accounting=False)


@pytest.fixture
def flow(cluster):
    yield Flow(cluster)
    cluster.clear_queue()


@pytest.fixture(scope="module")
def rank_program(tmp_path_factory):
    if not (shutil.which("mpicc") and shutil.which("mpirun")):
        skip_unless_required("Open MPI is not installed")
    path = tmp_path_factory.mktemp("mpi") / "rank"
    subprocess.run(["mpicc", "-x", "c", "-", "-o", path], input=RANK, text=True, check=True)
    return path


@pytest.fixture(scope="module")
def srun_ranks(rank_program):
    """Under srun, Open MPI needs Slurm's PMIx plugin, which works only in the installed Slurm."""
    if not SLURM_RELEASE:
        return f"srun --mpi=pmix {rank_program}"
    path = rank_program.with_suffix(".py")
    path.write_text(RANK_WITHOUT_MPI)
    return f"srun {sys.executable} {path}"


def saving(flow, name, command, **keys):
    """A job whose output `flow.notes` gives under the job's name. With `gate`, it then waits for that."""
    gate = f"; {flow.gate()}" if keys.pop("gate", False) else ""
    return flow.job(name, f"set -e; ({command}) >{flow.side}/{name}{gate}", **keys)


def on_gpu(host, ids):
    return f"{host}:{ids}:{ids}:{ids or -1}"


def test_whole_nodes_in_one_allocation_bring_their_gpus_and_srun_keeps_each_job_to_its_own(flow):
    srun = shutil.which("srun", path=flow.cluster.env["PATH"])
    bypassing = f"PATH=/nowhere; exec {srun} --export=NONE /bin/sh -c 'echo {SEEN}'"
    jobs = [
        saving(flow, f"gpu-{n}", f"{IN_AND_OUTSIDE_SRUN}; {bypassing}", gpus=1, gate=True) for n in range(4)
    ]
    jobs += [
        saving(flow, "none", IN_AND_OUTSIDE_SRUN),
        saving(flow, "wide", f"srun sh -c 'echo {SEEN}' | sort", gpus=2, nodes=2, after=["gpu-*"]),
    ]
    flow.submit(jobs, "--nodes-per-allocation", "2", "--max-nodes", "2")
    flow.until_started(4, "gpu")
    flow.open()
    flow.finish()
    seen = sorted(flow.notes(f"gpu-{n}") for n in range(4))
    assert seen == [[on_gpu(host, gpu)] * 3 for host in ("n1", "n2") for gpu in "01"]
    assert flow.notes("none") == [on_gpu(flow.runs("none")[0].host, "")] * 2
    assert flow.notes("wide") == [on_gpu("n1", "0,1"), on_gpu("n2", "0,1")]
    assert flow.query("select count(*) from runners") == [(2,)]


@pytest.mark.parametrize(
    "request_",
    [["--gres=gpu:2", "--cpus-per-node=4"], ["--gres=gpu:1", "--sbatch=--exclusive"], ["--sbatch=--gpus=1"]],
    ids=["asked for", "one asked for and one given", "asked for with --gpus"],
)
def test_jobs_on_one_node_keep_their_gpus_and_shares_inside_srun(flow, request_):
    prolog = flow.side / "prolog"
    prolog.write_text("#!/bin/sh\necho export MINE=kept\n")
    prolog.chmod(0o755)
    command = f"{IN_AND_OUTSIDE_SRUN}; srun printenv MINE"
    shares = {"a": 0.5, "b": 1, "c": 0.5}
    jobs = [saving(flow, name, command, gpus=share, gate=True) for name, share in shares.items()]
    jobs.append(saving(flow, "whole", command, gpus=2, after=list(shares)))
    groups = {"default": {"preamble": f"export SLURM_TASK_PROLOG={prolog}"}}
    flow.submit(jobs, *request_, "--max-nodes", "1", groups=groups)
    flow.until_started(3)
    flow.open()
    flow.finish()
    [host] = flow.hosts()
    shared, own = ("0", "1") if flow.notes("a")[0] == on_gpu(host, "0") else ("1", "0")
    for name, ids in {"a": shared, "b": own, "c": shared, "whole": "0,1"}.items():
        assert flow.notes(name) == [on_gpu(host, ids), on_gpu(host, ids), "kept"]


def ranks(flow, name):
    return [tuple(map(int, line.split())) for line in flow.notes(name)]


def test_mpi_jobs_are_packed_beside_others_and_start_their_ranks(flow, rank_program, srun_ranks):
    jobs = []
    for launcher, command in (("srun", srun_ranks), ("mpirun", f"mpirun {rank_program}")):
        jobs.append(saving(flow, f"{launcher}-3x1", command, tasks=3, gate=True))
        jobs.append(saving(flow, f"{launcher}-2x2", command, tasks=2, cpus=2, after=["*-3x1"]))
    jobs.append(flow.jobs("plain", 4, flow.gate("later"), after=["*-3x1"], priority=-1))
    flow.submit(jobs, "--max-nodes", "1", env=AS_ROOT)
    flow.until_started(2)
    flow.open()
    flow.until_started(2, "plain")
    flow.open("later")
    flow.finish()
    ours = os.sched_getaffinity(0)
    for launcher in ("srun", "mpirun"):
        assert ranks(flow, f"{launcher}-3x1") == [(3, 1, len(ours), min(ours))] * 3
        assert ranks(flow, f"{launcher}-2x2") == [(2, 2, len(ours), min(ours))] * 2
    assert most_at_once([run for run in flow.runs() if "3x1" in run.job]) == 2
    assert most_at_once([run for run in flow.runs() if "2x2" in run.job]) == 1


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_pinned_jobs_keep_their_cpus_inside_srun_and_mpirun(flow, rank_program, srun_ranks):
    command = f"{srun_ranks}; mpirun -n 2 {rank_program}"
    jobs = [saving(flow, name, command, gate=True) for name in "ab"]
    flow.submit(jobs, "--pin", "--max-nodes", "1", env=AS_ROOT)
    flow.until_started(2)
    flow.open()
    flow.finish()
    first, second = (ranks(flow, name)[0][-1] for name in "ab")
    assert first != second
    for name, cpu in (("a", first), ("b", second)):
        assert ranks(flow, name) == [(1, 1, 1, cpu), (2, 1, 1, cpu), (2, 1, 1, cpu)]


def test_a_local_mpirun_starts_as_many_ranks_as_the_job_has_tasks(shell, rank_program):
    shell.env |= AS_ROOT
    shell("submit", "-", "--local", "-j", "6", "--tasks", "3", "--cpus", "2", input=f"mpirun {rank_program}")
    assert [line.split()[:2] for line in shell("logs", "1").stdout.splitlines()] == [["3", "2"]] * 3


def test_an_array_script_that_resets_its_path_still_reaches_its_own_gpu_and_ranks(flow, rank_program):
    lines = [
        "#!/bin/bash -leu",
        "#SBATCH -a 0,1 -n 2 --gres=gpu:1 -o seen-%a",
        f"export PATH={flow.cluster.env['PATH']}",
        f"mpirun {rank_program} | cut -d ' ' -f 1-2",
        f"touch up-$SLURM_ARRAY_TASK_ID; {flow.gate()}",
        "exec srun printenv CUDA_VISIBLE_DEVICES",
    ]
    (flow.folder / "job.sh").write_text("\n".join(lines))
    flow.walkaway("sbatch", *QUICK, "--max-nodes", "1", "job.sh", env=AS_ROOT)
    flow.until(lambda: len(list(flow.folder.glob("up-*"))) == 2, "both tasks at once")
    flow.open()
    flow.wait()
    seen = sorted((flow.folder / f"seen-{index}").read_text() for index in range(2))
    assert seen == [f"2 1\n2 1\n{gpu}\n{gpu}\n" for gpu in range(2)]
