import os
import stat
from pathlib import Path

import pytest

from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.environment_file import load_environment
from walkaway.schedulers.slurm.saved_environment import save_environment, without_job_variables


def test_values_survive_and_the_parent_job_does_not(tmp_path):
    kept = {
        "SLURM_CONF": "/etc/slurm.conf",
        "SLURM_JWT": "token",
        "SLURM_SACK_SOCKET": "/run/sack.socket",
        "SLURM_MPI_TYPE": "pmix",
        "SBATCH_ACCOUNT": "proj",
        "BASH_FUNC_module%%": "() {  eval a=b\n}",
        "LATIN": os.fsdecode(b"caf\xe9"),
        "EMPTY": "",
    }
    names = "SLURM_JOB_ID SLURM_CLUSTERS SLURMD_NODENAME SBATCH_WAIT WALKAWAY_JOB_NAME WALKAWAY_SCRATCH"
    layout = Layout(str(tmp_path))
    save_environment(layout, kept | dict.fromkeys(names.split(), "1"))
    assert load_environment(layout) == kept


def test_the_file_is_private_before_it_has_its_name(tmp_path, monkeypatch):
    modes = []
    replace = os.replace
    monkeypatch.setattr(
        os, "replace", lambda old, new: (modes.append(os.stat(old).st_mode), replace(old, new))
    )
    umask = os.umask(0)
    try:
        save_environment(Layout(str(tmp_path)), {"TOKEN": "secret"})
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(mode) for mode in modes] == [0o600]
    assert os.listdir(tmp_path) == ["environment"]


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    layout = Layout(str(tmp_path))
    save_environment(layout, {"A": "old"})

    def full(_):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        save_environment(layout, {"A": "new"})
    assert load_environment(layout) == {"A": "old"}
    assert os.listdir(tmp_path) == ["environment"]


@pytest.mark.parametrize("content", [b"", b"A=1\0TOKEN=sec", b"\0\0\0"])
def test_damage_is_named_without_the_content(tmp_path, content):
    layout = Layout(str(tmp_path))
    Path(layout.environment).write_bytes(content)
    with pytest.raises(ValueError, match=r"/environment is damaged$"):
        load_environment(layout)


def test_a_hint_is_kept_unless_it_is_the_parent_jobs():
    hint = {"SLURM_HINT": "nomultithread"}
    assert without_job_variables(hint) == hint
    assert without_job_variables(hint | {"SLURM_JOB_ID": "7"}) == {}
