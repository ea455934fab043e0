"""What `walkaway sbatch` makes of a script. tests/cluster/test_array_scripts.py compares it with sbatch."""

import os

import pytest

from walkaway.api.array_script import read_array_script
from walkaway.common.errors import InputError
from walkaway.schedulers.slurm import preflight
from walkaway.schedulers.slurm.array_script.directives import read_command_line
from walkaway.schedulers.slurm.array_script.indexes import read_indexes
from walkaway.workflow.model.resources import Resources
from walkaway.workflow.spec.options import Options

GIB = 1 << 30


@pytest.fixture
def read(tmp_path, monkeypatch):
    """On a cluster whose nodes have 64 CPUs, 256G and 4 GPUs, for at most two days."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if not k.startswith("SBATCH_")})
    monkeypatch.setattr(preflight, "largest_node", lambda group, environ: Resources(64, 256 * GIB, 4))
    monkeypatch.setattr(preflight, "longest_walltime_s", lambda group, environ: 48 * 3600)
    monkeypatch.setattr(preflight, "default_memory", lambda group, environ: {})

    def read(directives, *flags, script=None, local=False, **options):
        (tmp_path / "job.sh").write_bytes(script or f"#!/bin/sh\n#SBATCH {directives}\ntrue\n".encode())
        line = read_command_line([*flags, "job.sh"], {"--max-nodes": True})
        return read_array_script(line, Options(**options), local=local)[0]

    return read


@pytest.mark.parametrize(
    ("text", "parts", "step", "limit"),
    [
        ("0-999999%50", [range(1_000_000)], 1, 50),
        ("[5,3,3,]%0", [[3, 5]], 1, None),
        ("1-7:3,2-4", [[1, 2, 3, 4, 7]], 3, None),
        ("7,20000-99999:2,3", [[3, 7], range(20000, 100000, 2)], 2, None),
    ],
)
def test_indexes_come_once_each_and_long_ranges_stay_lazy(text, parts, step, limit):
    assert read_indexes(text, "--array") == (parts, step, limit)


def test_a_flag_beats_a_variable_which_beats_the_script(read):
    os.environ.update(SBATCH_ACCOUNT="variable", SBATCH_PARTITION="variable", SBATCH_MEM_PER_CPU="1G")
    spec = read("-A script -p script -q script --mem=9G -c 2 -C 'a|b' --site-plugin=1", "-Aflag")
    group = spec.groups["default"]
    assert (group.account, group.partition, group.qos) == ("flag", "variable", "script")
    assert group.sbatch == ("--constraint='a|b'", "--site-plugin=1")
    assert spec.jobs[0].memory == "2097152K"
    assert "SBATCH_MEM_PER_CPU" not in os.environ


@pytest.mark.parametrize(
    ("directives", "needs"),
    [
        ("-n 4 -c 2 --gpus-per-task=1", (8, 4, 1)),
        ("-n 6 --ntasks-per-node=3 --gpus=a100:4", (3, 2, 2)),
        ("-N 2-4 --gres=gpu,nvme:10 --cpus-per-gpu=5", (5, 1, 2)),
    ],
)
def test_cpus_gpus_and_nodes_of_one_task(read, directives, needs):
    (job,) = read(directives).jobs
    assert (job.tasks * job.cpus, job.gpus, job.nodes) == needs


@pytest.mark.parametrize(
    ("directives", "shape"),
    [
        ("-a 1-1000 -c 2", (None, None, None, (), None)),
        ("-a 1-1000%5 -c 2 --mem=1G", (10, 5120, None, (), None)),
        ("-a 1-1000 --gres=gpu:a100:1", (None, None, "gpu:a100:1", ("--exclusive",), None)),
        ("-a 1-2 --gres=gpu:a100:1", (2, None, "gpu:a100:2", (), None)),
        ("-a 1-2 --exclusive", (None, None, None, (), 1)),
    ],
)
def test_allocations_are_whole_nodes_unless_the_array_would_leave_most_of_one_idle(read, directives, shape):
    group = read(directives).groups["default"]
    assert (group.cpus_per_node, group.node_memory, group.gres, group.sbatch, group.slots) == shape


@pytest.mark.parametrize("option", ["--dependency=afterany:7", "--begin=now+1hour"])
def test_a_local_run_warns_that_it_does_not_wait_as_slurm_would(read, option):
    (warning,) = read(option, local=True).warnings
    assert option.partition("=")[0] in warning and "is ignored with --local" in warning
    assert read(option).warnings == read("-c 1", local=True).warnings == []


@pytest.mark.parametrize(("time", "minutes"), [("0:10", 60), ("60", 240), ("1-0", 1445), ("2-0", 2880)])
def test_the_walltime_has_room_for_a_task(read, time, minutes):
    assert read(f"-t {time}").groups["default"].walltime == minutes


def test_a_walltime_that_is_told_stands_with_a_warning(read):
    spec = read("-t 60 --mail-type=END", walltime="30m")
    assert spec.groups["default"].walltime is None
    assert "line 2: --mail-type is ignored" in spec.warnings[0]
    assert "may take 1:00:00, but an allocation lasts 0:30:00" in spec.warnings[1]


@pytest.mark.parametrize(
    ("directives", "words"),
    [
        ("-a 3-1", "line 2: --array: '3-1' is not an index"),
        ("-a 1-$N", "'1-\\$N' is not an index"),
        ("-a 1-9%x", "not a number of tasks"),
        ("-a 0-99999999:2,1-99999999:2", "do not overlap"),
        ("--time 1h", "line 2: --time: '1h' is not a time"),
        ("--time = 10", "'10' is not an option"),
        ("\u2013-time=10", "plain hyphens"),
        ("--time\u00a010", "invisible character"),
        ("-J 'open", "line 2: no closing quotation"),
        ("--mem", "--mem needs a value"),
        ("--mem=lots", "line 2: --mem"),
        ("--partiton=x", "no option --partiton. Did you mean"),
        ("--gpu=1", "could mean"),
        ("--hold", "--hold is not supported"),
        ("--clusters=alps,eiger", "line 2: --clusters: 'alps,eiger' means several clusters"),
        ("hetjob", "heterogeneous"),
        ("--export=A-B=1", "cannot name a variable"),
        ("--chdir=nowhere", "no folder 'nowhere'"),
    ],
)
def test_a_bad_directive_is_refused_with_its_line(read, directives, words):
    with pytest.raises(InputError, match=words):
        read(directives)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (b"#!/bin/sh\r\ntrue\r\n", "line breaks"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
        ("#!/bin/sh\n".encode("utf-16"), "UTF-16"),
        (b"\n#!/bin/sh\n", "must start with"),
        (b"#!/bin/sh\n#PBS -t 1-9\n", "only #SBATCH"),
    ],
)
def test_a_script_that_would_not_run_as_written_is_refused(read, script, words):
    with pytest.raises(InputError, match=words):
        read("", script=script)


def test_a_trial_on_this_machine_shows_why_a_task_failed_and_runs_it_again(shell):
    script = '#!/bin/sh\n#SBATCH -a 1-1000000 -o logs/%a.txt\necho "$1 $SLURM_ARRAY_TASK_COUNT"; cat needed\n'
    shell("sbatch", "--local", "--limit", 2, "--folder=output", shell.write("job.sh", script), "-o", code=1)
    assert "needed: No such file" in shell("errors").stdout
    shell.write("needed", "found\n")
    shell("resubmit", "--wait")
    assert sorted(path.name for path in (shell.folder / "logs").iterdir()) == ["1.txt", "2.txt"]
    assert shell.read("logs/2.txt") == "-o 1000000\nfound\n"


def test_a_wrapper_gets_the_folder_and_srun_outlasts_a_new_path(shell):
    (shell.folder / "bin").mkdir()
    shell.write("bin/srun", '#!/bin/sh\necho "[$SLURM_JOB_ID] [$1]"\n')
    (shell.folder / "bin/srun").chmod(0o755)
    shell.write("job.sh", '#!/bin/bash\n#SBATCH -o said\nPATH=$PWD/bin\nsrun "a b"\n')
    line = ("sbatch", "--local", "--parsable", "--folder", "it's here", "job.sh")
    assert shell(*line).stdout == f"{shell.folder}/it's here\n"
    assert shell.read("said") == "[] [a b]\n"  # The real srun would refuse the task's made-up id.
    assert "Choose another folder with --folder" in shell(*line, code=2).stderr


def test_the_cluster_is_the_workflows_and_no_option_of_its_allocations(read):
    spec = read("--clusters=alps")
    assert (spec.cluster, spec.groups["default"].sbatch) == ("alps", ())
    os.environ["SLURM_CLUSTERS"] = "eiger"
    assert read("-M alps").cluster == "eiger"
    os.environ["SLURM_CLUSTERS"] = "all"
    assert read("-M alps", "-M", "daint").cluster == "daint"
