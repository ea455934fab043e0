import os

import pytest

from walkaway.eventstore.format.layout import Layout
from walkaway.schedulers.slurm.saved_environment import save_environment


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script on the PATH in place of a Slurm command. Returns the file that logs its calls."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def install(name, body):
        calls = folder / f"{name}.calls"
        calls.write_text("")
        (folder / name).write_text(f'#!/bin/sh\necho "$*" >>{calls}\n{body}\n')
        (folder / name).chmod(0o755)
        return calls

    return install


@pytest.fixture
def layout(tmp_path, stand_in):
    (tmp_path / "output").mkdir()
    layout = Layout(str(tmp_path / "output"))
    save_environment(layout, os.environ)
    return layout
