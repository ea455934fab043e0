"""Runs the real command in a folder of its own, as a user would."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

from chaos.testbed.harness import HANG_S, wait_for
from walkaway.common.errors import WalkawayError
from walkaway.eventstore.history.reader import History
from walkaway.eventstore.log.store import open_store

COMMAND = [sys.executable, "-P", "-m", "walkaway"]


def _heed_ctrl_c():
    """A suite that was started in the background inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Shell:
    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.python = python
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("WALKAWAY_", "SLURM_", "SBATCH_"))
        }
        self.env["PATH"] = f"{os.path.dirname(sys.executable)}:{self.env['PATH']}"

    def __call__(self, *arguments, code=0, **options):
        done = subprocess.run(
            [self.python, *COMMAND[1:], *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, done.stderr
        return done

    def start(self, *arguments):
        return subprocess.Popen(
            [self.python, *COMMAND[1:], *arguments],
            cwd=self.folder,
            env=self.env,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=_heed_ctrl_c,
        )

    def json(self, *arguments):
        return json.loads(self(*arguments, "--format", "json").stdout)

    def query(self, sql):
        return [tuple(row.values()) for row in self.json("events", "query", sql)]

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def read(self, name):
        return (self.folder / name).read_text()

    def wait_for_file(self, name):
        wait_for(lambda: (self.folder / name).exists() and self.read(name), name)
        return self.read(name)

    def hide_sbatch(self):
        """A PATH with the basic tools and no Slurm."""
        tools = self.folder / "tools"
        tools.mkdir()
        for name in ("bash", "sh", "cat", "sleep"):
            (tools / name).symlink_to(shutil.which(name))
        self.env["PATH"] = str(tools)

    def stop_workflow(self):
        if (self.folder / "output/events/control").exists() and not self._has_finished():
            self("cancel", code=None)
            self("wait", "--timeout", f"{HANG_S}s", code=None)

    def _has_finished(self):
        """It spares most tests two commands. Some tests leave the folder unreadable."""
        with contextlib.suppress(WalkawayError, OSError):
            return History(open_store(self.folder / "output")).state.finished
        return False


def until(name):
    """A shell command that blocks until a file exists."""
    return f"until test -e {name}; do sleep 0.2; done"
