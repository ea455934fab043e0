import os
import subprocess
import sys

import pytest

from tests.runner.real_node import make_rig_fixture, rig_fixture, until  # noqa: F401
from walkaway.runner.execute.scratch import Scratch, scratch_base

OWNER = """
import sys
from walkaway.runner.execute.scratch import Scratch
path = Scratch(sys.argv[1], sys.argv[2]).make("1.1")
open(path + "/data", "w").close()
print(path, flush=True)
sys.stdin.read()
"""


def test_each_attempt_has_an_empty_folder_that_goes_with_it(rig):
    (rig.folder / "precious").mkdir()
    (rig.folder / "precious/data").touch()
    seen = set()
    for mess in (
        ":",
        "mkdir -p a/b; touch a/b/c; ln -s $OLDPWD/precious a/link; chmod 0 a/b a",
        "chmod 500 .",
        "rmdir $PWD; ln -s $OLDPWD/precious $PWD",
        "rm -r $OLDPWD/scratch",
        ":",
    ):
        path = rig.output(
            f'cd "$WALKAWAY_SCRATCH" && touch probe && rm probe && ls -A && pwd && {{ {mess}; }}'
        )
        assert path.startswith(f"{rig.folder}/scratch/")
        assert path not in seen
        seen.add(path)
        until(lambda path=path: not os.path.lexists(path))
    rig.close()
    assert os.listdir(rig.folder / "scratch") == []
    assert (rig.folder / "precious/data").exists()


def test_the_next_runner_sweeps_only_what_a_dead_one_of_this_node_left(tmp_path):
    def owner(**env):
        command = [sys.executable, "-c", OWNER, str(tmp_path), f"0-{os.urandom(8).hex()}"]
        process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=os.environ | env)
        return process, process.stdout.readline().strip()

    owners = [owner(), owner(), owner(SLURMD_NODENAME="elsewhere")]
    for process, _ in owners[1:]:
        process.kill()
        process.communicate()
    Scratch(str(tmp_path), "0-next").close()
    assert [os.path.exists(f"{path}/data") for _, path in owners] == [True, False, True]
    assert len(os.listdir(tmp_path)) == 2
    owners[0][0].communicate()


def test_the_base_is_resolved_on_the_node(tmp_path):
    assert scratch_base("/local/${USER}/$ID", {"USER": "me", "ID": "7"}, "/cwd") == "/local/me/7"
    assert scratch_base(None, {"SLURM_TMPDIR": "/missing", "TMPDIR": str(tmp_path)}, "/") == str(tmp_path)
    with pytest.raises(ValueError, match=r"\$LOCAL, which is not set"):
        scratch_base("$LOCAL/x", {}, "/cwd")


def test_an_unusable_base_is_a_failure_to_prepare(make_rig):
    assert "--scratch" in make_rig(scratch="/dev/null/scratch").failure
