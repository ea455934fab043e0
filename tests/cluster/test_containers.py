"""`wrap` with the real Apptainer, which is tested only where it is installed."""

import re
import shutil
import subprocess

import pytest

from tests.cluster.support import Flow
from tests.cluster.test_walking_away import python_for

pytestmark = [
    pytest.mark.testbed,
    pytest.mark.skipif(not shutil.which("apptainer"), reason="Apptainer is not installed"),
]


def make_image(folder):
    """A folder with a few of this machine's programs, which Apptainer runs with no FUSE."""
    for name in ("etc", "tmp", "var/tmp", "proc", "sys", "dev"):
        (folder / name).mkdir(parents=True)
    (folder / "etc/inside").write_text("the image\n")
    for program in ("/bin/sh", "/bin/bash", "/bin/cat", "/bin/sleep", "/usr/bin/nproc"):
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
        subprocess.run(["cp", "--parents", "--dereference", program, *libraries, folder], check=True)


def test_jobs_keep_their_gpus_cpus_scratch_and_ends_inside_apptainer(make_cluster):
    cluster = make_cluster(nodes=1, cgroups=True, accounting=False)
    flow = Flow(cluster, user="nobody", python=python_for("nobody", cluster))
    make_image(flow.folder / "image")
    show = "cat /etc/inside > $WALKAWAY_SCRATCH/f; cat $WALKAWAY_SCRATCH/f; echo $CUDA_VISIBLE_DEVICES"
    jobs = [
        {"name": "shell", "command": f"{show} $OMP_NUM_THREADS", "gpus": 0.5, "cpus": 2},
        {"name": "pinned", "command": "unset OMP_NUM_THREADS; nproc", "pin": True},
        {"name": "plain", "command": "cat /etc/inside /missing"},
        {"name": "slow", "command": "sleep 1000", "timeout": "3s"},
    ]
    wrap = 'apptainer --silent exec --no-home --bind "$WALKAWAY_OUTPUT,$WALKAWAY_SCRATCH" image'
    flow.submit(jobs, groups={"default": {"wrap": wrap}})
    flow.wait(code=1)
    printed = [flow.walkaway("logs", name).stdout for name in ("shell", "pinned", "plain")]
    assert printed == ["the image\n0 2\n", "1\n", "the image\n"]
    assert (flow.outcomes("plain"), flow.outcomes("slow")) == (["failed"], ["timeout"])
