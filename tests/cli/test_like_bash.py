"""A job's whole environment, against the same line typed in the bash that submitted it."""

import json
import shlex
import subprocess
import sys

import pytest

from walkaway.common.job_variables import GPU_VARIABLES, JOB_VARIABLES
from walkaway.runner.execute.environment import THREAD_VARIABLES
from walkaway.schedulers.slurm.saved_environment import without_job_variables

WALKAWAY = f"{shlex.quote(sys.executable)} -P -m walkaway"
PROBE = """#!/bin/bash
env -0 > "$1.env"
exec > "$1.rest"
declare -f greet; umask; pwd; pwd -P; ls /proc/self/fd
printf 'caf\\351\\n' | grep -c 'caf.'
{ ulimit -Sa; ulimit -Ha; } | grep -vF -- "-m)"  # Slurm sets this limit to the memory that it grants.
# The C library keeps signals 32 and 33 for itself, so only those below them are compared.
sed -nE 's/^(SigIgn|SigBlk):.*(.{8})$/\\1 \\2/p' /proc/self/status |
    while read -r name mask; do echo "$name $((0x$mask & 0x7fffffff))"; done
"""
SESSION = """
cd link
unset LC_ALL LC_CTYPE OMP_NUM_THREADS PYTHONUNBUFFERED
export LANG=C MKL_NUM_THREADS=7 EMPTY= ODD=$'two\\nlines, \\351 and $(this)' {exports}
greet() {{ echo "hello $1"; }}
export -f greet
umask 027; ulimit -Sn 777; ulimit -Ss 4000
env --default-signal odd.name=1 ./probe bash
env odd.name=1 {walkaway} submit flow.json {options} && {walkaway} wait
"""
OURS = {*JOB_VARIABLES, *GPU_VARIABLES, *(name.decode() for name in THREAD_VARIABLES)} - {"MKL_NUM_THREADS"}
# Unlike in bash, this is set unless the user has set it. Without it, prints would reach `logs -f` late.
OURS.add("PYTHONUNBUFFERED")
OF_EACH_SHELL = {"_", "SHLVL", "OLDPWD"}
OF_SLURM = ("SLURM", "ENVIRONMENT", "HOSTNAME", "TMPDIR", "ZE_AFFINITY_MASK")
OF_NEWER_SLURM = (
    "HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "OMPI_MCA_plm_slurm_args", "PRTE_MCA_plm_slurm_args",
)  # fmt: skip


def variables(path, ignored_prefixes=()):
    entries = path.read_bytes().decode(errors="surrogateescape").split("\0")[:-1]
    pairs = (entry.split("=", 1) for entry in entries)
    return {n: v for n, v in pairs if n not in OF_EACH_SHELL and not n.startswith(ignored_prefixes)}


def compare(folder, run, options, exports="", ignored_prefixes=()):
    real = folder / "real"
    real.mkdir()
    (folder / "link").symlink_to("real")
    (real / "probe").write_text(PROBE)
    (real / "probe").chmod(0o755)
    inner = {"jobs": [{"command": "./probe inner", "cpus": 2}]}
    nest = f"{WALKAWAY} submit inner.json -o inner {options} && {WALKAWAY} wait -o inner"
    outer = {
        "jobs": [{"command": command} for command in ("./probe direct", "true; ./probe shell", nest)],
        "setup": "./probe setup",
        "node_setup": "./probe node_setup",
        "teardown": "./probe teardown",
    }
    (real / "inner.json").write_text(json.dumps(inner))
    (real / "flow.json").write_text(json.dumps(outer))
    run(SESSION.format(walkaway=WALKAWAY, options=options, exports=exports))

    expected = variables(real / "bash.env", ignored_prefixes)
    assert expected["PWD"].endswith("/link")
    for name in ("direct", "shell", "inner", "setup", "node_setup", "teardown"):
        seen = variables(real / f"{name}.env", ignored_prefixes)
        ours = set(OURS)
        if name in ("setup", "teardown"):
            ours.update(variable for variable in seen if variable.startswith("WALKAWAY_"))
        differing = {each for each in seen | expected if seen.get(each) != expected.get(each)}
        assert differing - ours == set(), name
        if name in ("direct", "shell", "inner"):
            assert (real / f"{name}.rest").read_text() == (real / "bash.rest").read_text(), name
    assert variables(real / "inner.env")["OMP_NUM_THREADS"] == "2"
    assert variables(real / "direct.env")["PYTHONUNBUFFERED"] == expected.get("PYTHONUNBUFFERED", "1")
    assert without_job_variables(variables(real / "direct.env")).keys() & OURS == expected.keys() & OURS


@pytest.mark.parametrize("exports", ["", "LC_CTYPE=POSIX PYTHONUNBUFFERED="])
def test_a_local_job_starts_as_it_would_in_bash(shell, exports):
    def run(script):
        subprocess.run(["bash", "-ec", script], cwd=shell.folder, env=shell.env, check=True)

    compare(shell.folder, run, "--local --slots 2", exports)


@pytest.mark.testbed
def test_a_job_on_slurm_starts_as_it_would_in_bash(make_cluster):
    cluster = make_cluster(accounting=False, nodes=2)
    folder = cluster.folder("work")

    def run(script):
        cluster.run("bash", "-ec", script, cwd=folder)

    # These are excused only where a plain batch job gets them too.
    run("sbatch --wait -o /dev/null --wrap 'env -0 > plain.env'")
    for_mpirun = variables(folder / "plain.env").keys() & OF_NEWER_SLURM
    options = "-A test -t 10 --max-nodes 1 --queue-poll 3s --idle 3s --poll 0.5s"
    compare(folder, run, options, ignored_prefixes=(*OF_SLURM, *for_mpirun))


@pytest.mark.parametrize(
    ("path", "kept"),
    [
        ("/scratch/me/tmp", True),
        ("/scratch/me/47110", True),
        ("/lscratch/4711", False),
        ("/scratch/job4711/tmp", False),
        ("/local/me/sub", False),
        ("/tmp/tmp.Ab3dEf9hIj", False),
    ],
)
def test_only_a_parent_jobs_own_temporary_folder_is_left_behind(path, kept):
    environ = {"TMPDIR": path, "SLURM_JOB_ID": "4711", "SLURM_TMPDIR": "/local/me"}
    assert ("TMPDIR" in without_job_variables(environ)) == kept
    assert without_job_variables({"TMPDIR": path}) == {"TMPDIR": path}


def test_a_default_that_the_outer_job_changed_is_the_users_own():
    defaults = {"WALKAWAY_DEFAULTS": "OMP_NUM_THREADS=1 MKL_NUM_THREADS=1"}
    assert without_job_variables(defaults | {"OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": "1"}) == {
        "OMP_NUM_THREADS": "4"
    }


def test_a_success_whose_leftovers_were_killed_is_not_quiet(shell):
    shell("submit", shell.write("jobs.txt", "sleep 100 & true\ntrue\n"), "--local")
    assert shell.query("select leftovers_killed from attempts order by job") == [(1,), (0,)]
    assert "1 had to be killed" in shell("why", "1").stdout
    assert "1 job  succeeded, but left processes" in shell("errors").stdout
