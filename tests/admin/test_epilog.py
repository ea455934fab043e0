import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from walkaway.admin import removal

EPILOG = [sys.executable, "-P", "-m", "walkaway", "epilog"]
# Raw id, array id, task and state. Task 3 has the array's own id.
PLAIN = ["34|34|N/A|COMPLETING"]
ARRAY = ["35|34|1|RUNNING", "36|34|2|COMPLETING", "34|34|3|COMPLETING"]


class Node:
    """An Epilog's view of a node: no PATH, a scratch root, and a stand-in for squeue."""

    def __init__(self, folder):
        self.folder = folder.resolve()
        self.home = self.folder / "work/ann"
        self.home.mkdir(parents=True)
        self.answer(PLAIN)

    def squeue(self, body):
        (self.folder / "squeue").write_text(f"#!/bin/sh\ntouch {self.folder}/asked\n{body}\n")
        (self.folder / "squeue").chmod(0o755)

    def answer(self, rows):
        lines = ["A banner", "JOBID|ARRAY_JOB_ID|ARRAY_TASK_ID|STATE|", *(f"{row}|" for row in rows)]
        self.squeue(f"printf '%s\\n' {shlex.join(lines)}")

    def make(self, *names):
        for name in names:
            (self.home / name / "deep").mkdir(parents=True)
            (self.home / name / "deep/data").write_text("data")

    def left(self):
        return sorted(os.listdir(self.home))

    def epilog(self, *options, root="{folder}/work/{{user}}", launch=(), preexec_fn=None, **environ):
        command = [*launch, *EPILOG, "--root", root.format(folder=self.folder), *options]
        job = {"SLURM_JOB_ID": "34", "SLURM_JOB_USER": "ann", "SLURM_JOB_UID": str(os.getuid())}
        done = subprocess.run(
            [*command, "--squeue", self.folder / "squeue"],
            env=job | environ,
            cwd=self.folder,
            capture_output=True,
            text=True,
            preexec_fn=preexec_fn,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_a_plain_job_loses_its_own_folder_only(node):
    others = ["134", "340", "34_1", "34x", "35", "results"]
    node.make("34", *others)
    assert node.epilog("--dry-run") == f"would remove {node.home}/34\n"
    assert (node.home / "34/deep/data").exists()
    assert node.epilog() == f"removed {node.home}/34\n"
    assert node.left() == others


def test_tasks_spare_running_siblings_and_the_last_takes_the_shared_folder(node):
    node.make("34", "34_1", "34_2", "34_3", "35", "35_1", "36", "36_2")
    node.answer(ARRAY)
    node.epilog(SLURM_JOB_ID="34")
    assert node.left() == ["34", "34_1", "34_2", "35", "35_1", "36", "36_2"]
    node.epilog(SLURM_JOB_ID="36")
    assert node.left() == ["34", "34_1", "35", "35_1"]
    assert "has not ended" in node.epilog(SLURM_JOB_ID="35")
    node.answer([row.replace("RUNNING", "COMPLETING") for row in ARRAY])
    node.epilog(SLURM_JOB_ID="35")
    assert node.left() == []


@pytest.mark.parametrize("body", ["exit 1", "true", "echo nonsense"])
def test_nothing_goes_while_slurm_cannot_tell(node, body):
    node.make("34", "34_1")
    node.squeue(body)
    assert "removed nothing" in node.epilog()
    assert node.left() == ["34", "34_1"]


def test_a_job_that_slurm_forgot_has_no_siblings_left(node):
    node.make("34", "34_1", "35_1")
    node.squeue("echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1")
    node.epilog()
    assert node.left() == ["35_1"]


def test_slurm_is_not_asked_when_there_is_nothing_to_remove(node):
    node.make("results")
    assert node.epilog() == node.epilog(SLURM_JOB_USER="bob") == ""
    assert not (node.folder / "asked").exists()


def test_it_gives_up_in_time(node):
    node.make("34")
    node.squeue("exec sleep 5")
    assert "gave up after 0.5 s" in node.epilog("--timeout", "0.5s")


@pytest.mark.parametrize(
    "environ",
    [
        *({"SLURM_JOB_ID": job} for job in ("", "*", "../34", "34\n", "0", "٣٤")),
        *({"SLURM_JOB_USER": user} for user in ("", ".", "..", "bob/../ann", "-ann")),
        {"SLURM_JOB_UID": "ann"},
        {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd"},
    ],
    ids=repr,
)
def test_odd_ids_and_names_are_refused(node, environ):
    node.make("34", "../34")
    assert "removed nothing" in node.epilog(**environ)
    assert (node.home / "34/deep/data").exists()
    assert (node.home / "../34/deep/data").exists()


@pytest.mark.parametrize("root", ["", "work/ann", "{folder}/work/../work/ann", "{folder}/work/{{name}}"])
def test_odd_roots_are_refused(node, root):
    node.make("34")
    assert "removed nothing" in node.epilog(root=root)
    assert node.left() == ["34"]


@pytest.mark.parametrize("options", [["--dryrun"], ["--timeout", "soon"]])
def test_a_mistyped_option_does_not_fail_the_epilog(node, options):
    node.make("34")
    assert "removed nothing" in node.epilog(*options)
    assert node.left() == ["34"]


def test_no_symbolic_link_is_followed(node):
    node.make("precious", "34")
    (node.home / "34/deep/link").symlink_to(node.home / "precious")
    (node.home / "34/file").symlink_to(node.home / "precious/deep/data")
    os.mkfifo(node.home / "34/fifo")
    (node.folder / "work/bob").symlink_to(node.home)
    assert "symbolic link" in node.epilog(SLURM_JOB_USER="bob")
    assert node.left() == ["34", "precious"]
    node.epilog()
    assert node.left() == ["precious"]
    (node.home / "34").symlink_to(node.home / "precious")
    assert "symbolic link" in node.epilog()
    assert (node.home / "precious/deep/data").read_text() == "data"


def test_no_depth_is_too_deep(node):
    folder = os.open(node.home, os.O_RDONLY)
    for name in ["34", *[os.fsdecode(b"caf\xe9\n")] * 1500]:
        os.mkdir(name, dir_fd=folder)
        outer, folder = folder, os.open(name, os.O_RDONLY, dir_fd=folder)
        os.close(outer)
    os.close(folder)
    node.epilog(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert node.left() == []


@pytest.mark.parametrize("change", ["link", "move"])
def test_a_tree_that_changes_under_it_leads_nowhere_else(node, monkeypatch, change):
    node.make("34/a", "34/b", "precious/a", "precious/b")
    open_folder = removal.open_folder
    changed = []

    def meddle(parent, name, **guards):
        if name not in ("a", "b") or changed:
            return open_folder(parent, name, **guards)
        changed.append(name)
        if change == "link":
            (node.home / "34" / name).rename(node.home / "aside")
            (node.home / "34" / name).symlink_to(node.home / "precious")
        opened = open_folder(parent, name, **guards)
        (node.home / "34" / name).rename(node.home / "precious/moved")
        return opened

    monkeypatch.setattr(removal, "open_folder", meddle)
    home = os.open(node.home, os.O_RDONLY)
    with pytest.raises(removal.Refused if change == "move" else OSError):
        removal.remove_tree(home, "34", None, print)
    os.close(home)
    assert len(list((node.home / "precious").glob("[ab]/deep/data"))) == 2


@pytest.mark.testbed
@pytest.mark.parametrize("point", ["34", "34/deep"])
def test_no_mount_is_crossed(node, point):
    node.make("34", "precious")
    bind = f'mount --bind {node.home}/precious {node.home}/{point} && exec "$@"'
    assert "is a mount point" in node.epilog(
        launch=["/usr/bin/unshare", "--mount", "/bin/sh", "-c", bind, "sh"]
    )
    assert (node.home / "precious/deep/data").exists()


@pytest.mark.testbed
def test_another_users_folder_stays(node):
    node.make("34/theirs", "34/mine")
    os.chown(node.home / "34/theirs", 2001, 2001)
    os.chown(node.home / "34/mine", 2000, 2000)
    assert "belongs to another user" in node.epilog(SLURM_JOB_UID="2000")
    assert os.listdir(node.home / "34") == ["theirs"]
    assert (node.home / "34/theirs/deep/data").exists()


@pytest.mark.testbed
def test_a_real_array_with_a_real_epilog(make_cluster):
    cluster = make_cluster(nodes=3, accounting=False)
    work, signals = cluster.folder(), cluster.folder()
    # One root is shared by the nodes. The other stands for each node's own disk.
    shared, local = f"{work}/shared/{{user}}", f"{work}/$SLURMD_NODENAME/{{user}}"
    epilog = shlex.join(EPILOG)
    cluster.add_hook(
        "epilog",
        "50-scratch",
        f"#!/bin/sh\nset -e\n{epilog} --root {shared}\n{epilog} --node-local --root {local}\n"
        f"/bin/touch {signals}/cleaned-$SLURM_JOB_ID\n",
    )
    task = f"""#!/bin/bash
        array=$SLURM_ARRAY_JOB_ID job=$SLURM_JOB_ID task=$SLURM_ARRAY_TASK_ID
        mkdir -p {work}/{{shared,$SLURMD_NODENAME}}/root/{{$job,${{job}}_$task,${{array}}_$task,$array}}/data
        touch {signals}/started-$task
        until [ -e {signals}/end-$task ]; do sleep 0.2; done
    """
    cluster.run("sbatch", "--array=1-3", "--exclusive", "--output=/dev/null", input=task)
    cluster.wait_for(lambda: len(list(signals.glob("started-*"))) == 3, "three tasks")
    jobs = {job.id: job for job in cluster.queue()}
    assert [jobs[f"1_{task}"].raw_id for task in (1, 2, 3)] == ["2", "3", "1"]

    def end(task):
        job = jobs[f"1_{task}"]
        (signals / f"end-{task}").touch()
        cluster.wait_for((signals / f"cleaned-{job.raw_id}").exists, "the Epilog")
        assert os.listdir(Path(work, job.nodes[0], "root")) == []
        return sorted(os.listdir(work / "shared/root"))

    assert end(3) == ["1", "1_1", "1_2", "2", "2_1", "3", "3_2"]
    assert end(1) == ["1", "1_2", "3", "3_2"]
    assert end(2) == []
    cluster.wait_for(lambda: cluster.run("sinfo", "-h", "-o", "%T").stdout == "idle\n", "undrained nodes")
