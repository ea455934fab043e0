"""`walkaway sbatch` against the real sbatch: the same script must leave the same files."""

import re

import pytest

from tests.cluster.support import QUICK, Flow, most_at_once

pytestmark = pytest.mark.testbed

SHOW = r"""
env | sort |
    grep -E '^(SLURM_(ARRAY_TASK|CPUS|MEM|GPUS|NTASKS|NPROCS|NNODES|TASKS|JOB_(NAME|CPUS|NUM|PART))|MY_)'
echo "in ${PWD##*/}, submitted from ${SLURM_SUBMIT_DIR##*/}, with $# arguments: $(printf '<%s>' "$@")"
echo "GPUs: $(echo $CUDA_VISIBLE_DEVICES | tr 0-9 x)"
echo "a complaint" >&2
"""
PRECEDENCE = r"""#!/bin/bash
# A comment, and then an empty line.

#SBATCH -J "it's 50% $done" -c 4  # -n 2
#SBATCH --array=3-9:3,6,10%2 --mem 3G --part=debug
#SBATCH --output="A%A-j%j-%3a %x %u %n%t%s %% %q.out"
#SBATCH -eerrors-%a
#SBATCH --chdir=sub --input=../input --time=1
  #SBATCH --ntasks=2
cat; ls "A$SLURM_ARRAY_JOB_ID-j$SLURM_JOB_ID-"* | wc -l
#SBATCH --gres=gpu:1
"""
RANKS = """#!/bin/sh
#SBATCH -a 0,1 -n 2 --gres=gpu:1
#SBATCH --export=MY_KEPT,MY_SET=a=b
srun --export=ALL sh -c 'test "$CUDA_VISIBLE_DEVICES" = "$0" && echo the same GPU' "$CUDA_VISIBLE_DEVICES"
"""
CASES = {
    "precedence": (
        PRECEDENCE + SHOW + "exit $((SLURM_ARRAY_TASK_ID % 6))",
        ["-c2", "job.sh", "two words", "--local", "{task}", "$(x)'\n", ""],
        {"SBATCH_MEM_PER_NODE": "700M", "SBATCH_PARTITION": "standard", "MY_VALUE": "1"},
        4,
    ),
    "ranks": (RANKS + SHOW, ["job.sh"], {"MY_KEPT": "yes", "MY_DROPPED": "no"}, 0),
    "login shell": ("#!/bin/bash -l\n#SBATCH -a 1\nsrun printenv SLURM_JOB_NAME\n" + SHOW, ["job.sh"], {}, 0),
    "no array": ("", ["--mem-per-cpu=100", "-o", r"plain\%j", "-e", "e%a", "--wrap", SHOW], {}, 0),
}


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=2, cgroups=True, accounting=False)


def project(cluster, script):
    folder = cluster.folder() / "project"
    (folder / "sub").mkdir(parents=True)
    (folder / "job.sh").write_text(script)
    (folder / "input").write_text("from standard input\n")
    return folder


def files(folder):
    """With job ids left out of their names."""
    paths = [path for path in [*folder.glob("*"), *folder.glob("sub/*")] if path.is_file()]
    return {
        re.sub(r"(A|-j|slurm-)\d+", r"\1", str(path.relative_to(folder))): path.read_text() for path in paths
    }


@pytest.mark.parametrize("case", CASES)
def test_tasks_see_and_leave_what_they_do_under_sbatch(cluster, case):
    script, arguments, env, exit_code = CASES[case]
    theirs, ours = project(cluster, script), project(cluster, script)
    real = cluster.run("sbatch", "--wait", *arguments, cwd=theirs, env=env, check=False)
    done = cluster.walkaway("sbatch", "--wait", *QUICK, *arguments, cwd=ours, env=env, check=False)
    assert done.returncode == real.returncode == exit_code, done.stderr + real.stderr
    assert "SLURM_JOB_NAME" in "".join(text for name, text in files(theirs).items() if name != "job.sh")
    assert files(ours) == files(theirs)
    cluster.wait_for(lambda: not cluster.queue(), "an empty queue")


def test_more_tasks_than_slurm_allows_are_packed_limited_and_copied(cluster):
    flow = Flow(cluster)
    body = flow.recorded(f"{flow.gate()}; {flow.note('ids', '$SLURM_JOB_ID')}")
    (flow.folder / "job.sh").write_text(f"#!/bin/bash\n#SBATCH -J screen -t 5 -p debug\n{body}\n")
    array = "--array=5000001-5000012%3"
    assert cluster.run("sbatch", array, "job.sh", cwd=flow.folder, check=False).returncode

    assert "safe to leave" in flow.walkaway("sbatch", array, *QUICK, "job.sh").stderr
    (flow.folder / "job.sh").write_text("#!/bin/bash\nexit 1\n")
    flow.until_started(3)
    assert set(cluster.run("squeue", "-h", "-o", "%.8j %P %l").stdout.splitlines()) == {
        "screen:w debug 10:00"
    }
    flow.open()
    flow.finish()
    assert flow.successes() == {f"screen_{index}": 1 for index in range(5000001, 5000013)}
    assert most_at_once(flow.runs()) == 3
    assert len(set(flow.notes("ids"))) == len(list(flow.folder.glob("slurm-*_50000??.out"))) == 12
